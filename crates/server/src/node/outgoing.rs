//! Sends a connection's replies.

use std::io;
use std::net::SocketAddr;

use cluster::client::{Loan, Purpose};
use tokio::io::AsyncWriteExt;
use tokio::sync::{SemaphorePermit, mpsc};
use tokio::time::{Instant, timeout};
use wire::Chunk;
use wire::platform::{COPY_STEP, Sink};

use super::terms::Terms;
use crate::api::Reply;

/// Smaller pieces are gathered into one write, which costs less than a system call for each.
const GATHER_BELOW: usize = 16 << 10;
const GATHER_UP_TO: usize = 128 << 10;

/// A reply, with its share of the connection's budget and of the node's memory.
pub type Queued<'a> = (Reply<Vec<Chunk>>, (SemaphorePermit<'a>, Option<Loan>));

pub struct Outgoing<'a> {
    pub sink: Box<dyn Sink>,
    pub gathered: Vec<u8>,
    pub peer: SocketAddr,
    pub terms: &'a Terms,
}

impl Outgoing<'_> {
    /// Replies that are ready together leave in one write, and no reply waits for a later reply.
    pub async fn send_all(&mut self, queue: &mut mpsc::UnboundedReceiver<Queued<'_>>) -> io::Result<()> {
        while let Some((reply, _permit)) = self.flush_unless_ready(queue.recv()).await? {
            let chunks = match reply {
                Reply::Now(chunks) => chunks,
                Reply::Later(_, chunks) => self.flush_unless_ready(chunks).await?,
                Reply::Silent | Reply::Close => unreachable!("they are not queued"),
            };
            if chunks.is_empty() {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            for chunk in chunks {
                let copied = if let Chunk::File(range) = &chunk { range.length.min(COPY_STEP) } else { 0 };
                patiently(self.terms, self.peer, self.gathered.capacity() + copied, self.add(chunk)).await?;
            }
        }
        self.flush().await
    }

    async fn flush_unless_ready<T>(&mut self, next: impl Future<Output = T>) -> io::Result<T> {
        let mut next = std::pin::pin!(next);
        tokio::select! {
            biased;
            ready = &mut next => return Ok(ready),
            () = std::future::ready(()) => {}
        }
        // `next` may hold a partition's lock, so it must go on even if the client does not read.
        let (flushed, ready) = tokio::join!(biased; self.flush(), next);
        flushed.map(|()| ready)
    }

    async fn add(&mut self, chunk: Chunk) -> io::Result<()> {
        let is_small = chunk.size() < GATHER_BELOW;
        if !is_small || self.gathered.len() >= GATHER_UP_TO {
            self.sink.send_prefix(&self.gathered).await?;
            self.gathered.clear();
        }
        match chunk {
            Chunk::Memory(bytes) if is_small => self.gathered.extend_from_slice(&bytes),
            Chunk::File(range) if is_small => self.gathered.extend_from_slice(&range.read().await?),
            Chunk::Memory(bytes) => self.sink.write_all(&bytes).await?,
            Chunk::File(range) => self.sink.send_file(&range).await?,
        }
        Ok(())
    }

    async fn flush(&mut self) -> io::Result<()> {
        if !self.gathered.is_empty() {
            patiently(self.terms, self.peer, self.gathered.capacity(), self.sink.write_all(&self.gathered))
                .await?;
            self.gathered.clear();
            self.gathered.shrink_to(GATHER_BELOW);
        }
        Ok(())
    }
}

/// Runs `write`, and gives up on a client that reads nothing for too long. `held` is the bytes of memory that
/// only this write keeps.
async fn patiently(
    terms: &Terms,
    peer: SocketAddr,
    held: usize,
    write: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let give_up = async {
        let _loan = terms.pool.force(Purpose::Reply, held);
        if timeout(terms.limits.idle, terms.pool.recalls(Instant::now())).await.is_ok() {
            tracing::warn!(
                "closing the connection from {peer}: memory is short (queued.max.request.bytes), and it does \
                 not read its replies"
            );
        }
    };
    tokio::select! {
        biased;
        written = write => written,
        () = give_up => Err(io::ErrorKind::TimedOut.into()),
    }
}
