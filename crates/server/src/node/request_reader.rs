//! Reads the frames of a client's requests. A client is not trusted, so a large frame borrows its memory.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use cluster::client::{Loan, Pool, Purpose};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::Instant;
use wire::frame::{self, READ_AHEAD, SizeError};

/// A frame that arrives at least this fast keeps its loan, whoever else waits for memory.
const BYTES_PER_SECOND: f64 = (1 << 20) as f64;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the connection was closed")]
    Closed,
    #[error(transparent)]
    Size(#[from] SizeError),
    #[error("memory is short (queued.max.request.bytes), and a large request is not arriving in time")]
    Crowded,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct RequestReader {
    source: Box<dyn AsyncRead + Send + Unpin>,
    buffer: BytesMut,
    /// The loan for the frame that is being read, and when the loan was taken.
    loan: Option<(Loan, Instant)>,
}

impl RequestReader {
    pub fn new(source: Box<dyn AsyncRead + Send + Unpin>) -> Self {
        Self { source, buffer: BytesMut::new(), loan: None }
    }

    /// The next frame without its size, and the frame's loan if it needed one. Safe to cancel.
    pub async fn next(&mut self, limit: usize, pool: &Arc<Pool>) -> Result<(Bytes, Option<Loan>), ReadError> {
        loop {
            let missing = frame::missing_bytes(&self.buffer, limit)?;
            if missing == 0 {
                let frame = frame::take_first(&mut self.buffer);
                let loan = self.loan.take().map(|(loan, _)| loan);
                if loan.is_some() {
                    // The bytes that were read ahead must not keep the borrowed allocation alive.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok((frame, loan));
            }
            // A client must send part of a frame before any memory is borrowed for the size that the frame
            // claims.
            let read = self.buffer.len();
            let wanted = missing.min(if read < READ_AHEAD / 2 { READ_AHEAD / 2 } else { missing });
            if self.loan.is_none() && self.buffer.capacity() - read < wanted.max(READ_AHEAD / 8) {
                self.make_room(wanted + READ_AHEAD, pool).await;
            }
            let earned = Duration::from_secs_f64(read as f64 / BYTES_PER_SECOND);
            let since = self.loan.as_ref().map(|(_, since)| *since + earned);
            let count = tokio::select! {
                biased;
                count = self.source.read_buf(&mut self.buffer) => count?,
                () = async { pool.recalls(since.expect("it has a loan")).await }, if since.is_some() => return Err(ReadError::Crowded),
            };
            if count == 0 {
                return Err(ReadError::Closed);
            }
        }
    }

    /// Returns once the client has closed the connection. If the client sends much first, this never returns.
    pub async fn closed(&mut self) {
        while self.buffer.len() < READ_AHEAD / 2 {
            self.buffer.reserve(READ_AHEAD / 8);
            if !matches!(self.source.read_buf(&mut self.buffer).await, Ok(1..)) {
                return;
            }
        }
        std::future::pending().await
    }

    /// Borrows for the whole frame at once. Connections that each borrowed a part could deadlock.
    async fn make_room(&mut self, more: usize, pool: &Arc<Pool>) {
        let total = self.buffer.len() + more;
        if total <= 3 * READ_AHEAD {
            return self.buffer.reserve(more);
        }
        self.loan = Some((pool.borrow(Purpose::Request, total).await, Instant::now()));
        // `reserve` could take twice what was lent.
        let earlier = std::mem::replace(&mut self.buffer, BytesMut::with_capacity(total));
        self.buffer.extend_from_slice(&earlier);
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn frames_are_whole_however_the_bytes_arrive_and_only_large_ones_borrow() {
        let sent = [vec![], vec![1; 3], vec![2; 100_000], vec![3; 5]];
        let pool = Pool::new(1);
        for pipe_size in [1, 7, 1 << 20] {
            let (mut near, far) = tokio::io::duplex(pipe_size);
            let mut reader = RequestReader::new(Box::new(far));
            let write = async {
                for frame in &sent {
                    near.write_u32(frame.len() as u32).await.unwrap();
                    near.write_all(frame).await.unwrap();
                }
                drop(near);
            };
            let read = async {
                for expected in &sent {
                    let (frame, loan) = reader.next(100_000, &pool).await.unwrap();
                    assert_eq!(frame, expected[..]);
                    assert_eq!(loan.is_some(), frame.len() == 100_000);
                }
                assert!(matches!(reader.next(100_000, &pool).await, Err(ReadError::Closed)));
            };
            tokio::join!(write, read);
        }
    }

    #[tokio::test]
    async fn an_impossible_size_is_refused_before_its_bytes_are_awaited() {
        for size in [-5, 101] {
            let mut reader = RequestReader::new(Box::new(io::Cursor::new(i32::to_be_bytes(size))));
            assert!(matches!(reader.next(100, &Pool::new(1)).await, Err(ReadError::Size(_))));
        }
    }
}
