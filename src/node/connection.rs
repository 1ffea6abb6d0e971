//! One connection: requests are begun in order, and their replies leave in that order.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, mpsc, watch};
use tokio::time::{sleep, timeout};

use crate::api::{Caller, Reply, Service};
use crate::client::{FrameError, Frames};
use crate::platform::{Connection, Sink};
use crate::wire::Chunk;

/// What the unsent replies of one connection may hold. Beyond it, no further request is read.
const REPLY_BUDGET: usize = 1 << 20;
const REPLY_OVERHEAD: usize = 1 << 10;
/// Smaller pieces are gathered into one write, which costs less than a system call for each.
const GATHER_BELOW: usize = 16 << 10;
const GATHER_UP_TO: usize = 128 << 10;

#[derive(Clone, Copy)]
pub struct Limits {
    pub request_bytes: usize,
    pub idle: Duration,
}

type Queued<'a> = (Reply<Vec<Chunk>>, SemaphorePermit<'a>);

pub async fn serve(
    connection: Connection,
    service: Arc<impl Service>,
    caller: Caller,
    limits: Limits,
    mut dismissal: watch::Receiver<bool>,
) {
    let Connection { source, sink, peer } = connection;
    let (budget, has_left) = (Semaphore::new(REPLY_BUDGET), Notify::new());
    let (replies, mut queue) = mpsc::unbounded_channel();
    // Never cancelled, because a handler may be halfway through an append.
    let read = async {
        let requests =
            Requests { frames: Frames::new(source, limits.request_bytes), peer, idle: limits.idle };
        if requests.answer(&service, caller, replies, &budget).await.is_err() {
            has_left.notify_one();
        }
    };
    let write = async {
        let stands = *dismissal.borrow();
        let mut outgoing = Outgoing { sink, gathered: Vec::new(), idle: limits.idle };
        tokio::select! {
            biased;
            true = async { stands || dismissal.changed().await.is_ok() } => {}
            _ = outgoing.send_all(&mut queue) => {}
            () = has_left.notified() => {}
        }
        drop(queue);
        budget.close();
    };
    tokio::join!(biased; read, write);
}

struct Requests {
    frames: Frames,
    peer: SocketAddr,
    idle: Duration,
}

impl Requests {
    /// An error means that nobody is left to read the replies that are still due.
    async fn answer<'a>(
        mut self,
        service: &Arc<impl Service>,
        mut caller: Caller,
        replies: mpsc::UnboundedSender<Queued<'a>>,
        budget: &'a Semaphore,
    ) -> Result<(), FrameError> {
        let mut idle = std::pin::pin!(sleep(self.idle));
        let mut active_at = tokio::time::Instant::now();
        loop {
            let frame = tokio::select! {
                biased;
                frame = self.frames.next(), if !replies.is_closed() => frame,
                () = replies.closed() => return Ok(()),
                () = &mut idle => {
                    if idle.deadline() >= active_at + self.idle {
                        return Err(FrameError::Closed);
                    }
                    idle.as_mut().reset(active_at + self.idle);
                    continue;
                }
            };
            let answer = match frame {
                Ok(frame) => service.answer(&mut caller, frame).await.map_err(|it| it.to_string()),
                Err(error @ FrameError::Size { .. }) => Err(format!("{error} (socket.request.max.bytes)")),
                Err(error) => return Err(error),
            };
            active_at = tokio::time::Instant::now();
            let (size, reply) = match answer {
                Ok(Reply::Silent) => continue,
                Ok(Reply::Close) => return Ok(()),
                Ok(Reply::Now(chunks)) => (chunks.iter().map(Chunk::size).sum(), Reply::Now(chunks)),
                Ok(reply @ Reply::Later(size, _)) => (size, reply),
                Err(why) => {
                    tracing::warn!("closing the connection from {}: {why}", self.peer);
                    return Ok(());
                }
            };
            let cost = (size + REPLY_OVERHEAD).min(REPLY_BUDGET) as u32;
            let Ok(permit) = budget.acquire_many(cost).await else { return Ok(()) };
            _ = replies.send((reply, permit));
        }
    }
}

struct Outgoing {
    sink: Box<dyn Sink>,
    gathered: Vec<u8>,
    /// A client that reads nothing for this long is idle too.
    idle: Duration,
}

impl Outgoing {
    /// Replies that are ready together leave in one write, and none waits for a later one.
    async fn send_all(&mut self, queue: &mut mpsc::UnboundedReceiver<Queued<'_>>) -> io::Result<()> {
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
                timeout(self.idle, self.add(chunk)).await??;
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
            timeout(self.idle, self.sink.write_all(&self.gathered)).await??;
            self.gathered.clear();
            self.gathered.shrink_to(GATHER_BELOW);
        }
        Ok(())
    }
}
