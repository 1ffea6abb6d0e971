//! Cuts a stream of bytes into size-prefixed frames.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::Instant;

use super::{Loan, Pool, Purpose};

/// What one read asks for at least, so that pipelined small frames cost one system call.
const READ_AHEAD: usize = 16 * 1024;
/// What a claimed size alone can make the buffer grow by. Beyond it, the buffer follows the bytes.
const TRUSTED: usize = 4 * 1024 * 1024;
/// A frame that arrives at least this fast keeps its loan, whoever else waits for one.
const BYTES_PER_SECOND: f64 = (1 << 20) as f64;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the connection was closed")]
    Closed,
    #[error("a frame claims {size} bytes, and the limit is {limit}")]
    Size { size: i32, limit: usize },
    #[error("memory is short (queued.max.request.bytes), and a large request is not arriving in time")]
    Crowded,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Frames {
    source: Box<dyn AsyncRead + Send + Unpin>,
    buffer: BytesMut,
    pub limit: usize,
    /// For the frame that is being read, and when it was taken.
    loan: Option<(Loan, Instant)>,
}

impl Frames {
    pub fn new(source: Box<dyn AsyncRead + Send + Unpin>, limit: usize) -> Self {
        Self { source, buffer: BytesMut::new(), limit, loan: None }
    }

    /// The next frame, without its size. Safe to cancel.
    pub async fn next(&mut self) -> Result<Bytes, FrameError> {
        loop {
            let missing = self.missing()?;
            if missing == 0 {
                return Ok(self.cut());
            }
            let wanted = missing.min(TRUSTED.max(self.buffer.len()));
            if self.buffer.capacity() - self.buffer.len() < wanted.max(READ_AHEAD / 8) {
                self.buffer.reserve(wanted + READ_AHEAD);
            }
            if self.source.read_buf(&mut self.buffer).await? == 0 {
                return Err(FrameError::Closed);
            }
        }
    }

    /// As `next`, for a peer that is not trusted: a large frame takes its memory from the pool.
    pub async fn next_within(&mut self, pool: &Arc<Pool>) -> Result<(Bytes, Option<Loan>), FrameError> {
        loop {
            let (missing, read) = (self.missing()?, self.buffer.len());
            if missing == 0 {
                let (frame, loan) = (self.cut(), self.loan.take().map(|(loan, _)| loan));
                if loan.is_some() {
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok((frame, loan));
            }
            // A size alone earns no memory.
            let wanted = missing.min(if read < READ_AHEAD / 2 { READ_AHEAD / 2 } else { missing });
            if self.loan.is_none() && self.buffer.capacity() - read < wanted.max(READ_AHEAD / 8) {
                self.make_room(wanted + READ_AHEAD, pool).await;
            }
            let earned = Duration::from_secs_f64(read as f64 / BYTES_PER_SECOND);
            let since = self.loan.as_ref().map(|(_, since)| *since + earned);
            let count = tokio::select! {
                biased;
                count = self.source.read_buf(&mut self.buffer) => count?,
                () = async { pool.recalls(since.expect("it has a loan")).await }, if since.is_some() => return Err(FrameError::Crowded),
            };
            if count == 0 {
                return Err(FrameError::Closed);
            }
        }
    }

    /// Returns once the peer has closed the connection. It reads ahead only a little, and then never returns.
    pub async fn closed(&mut self) {
        while self.buffer.len() < READ_AHEAD / 2 {
            self.buffer.reserve(READ_AHEAD / 8);
            if !matches!(self.source.read_buf(&mut self.buffer).await, Ok(1..)) {
                return;
            }
        }
        std::future::pending().await
    }

    /// The loan is for the whole frame, or several that each had a part could wait for each other.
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

    fn cut(&mut self) -> Bytes {
        let size = self.buffer.get_u32() as usize;
        let frame = self.buffer.split_to(size).freeze();
        if size > READ_AHEAD && self.buffer.is_empty() {
            // An idle connection must not pin the memory of its largest frame.
            self.buffer = BytesMut::new();
        }
        frame
    }

    /// How many more bytes the next frame is known to need.
    fn missing(&self) -> Result<usize, FrameError> {
        let Some(&prefix) = self.buffer.first_chunk() else { return Ok(4 - self.buffer.len()) };
        let size = i32::from_be_bytes(prefix);
        match usize::try_from(size) {
            Ok(length) if length <= self.limit => Ok((4 + length).saturating_sub(self.buffer.len())),
            _ => Err(FrameError::Size { size, limit: self.limit }),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn frames_are_whole_however_the_bytes_arrive() {
        let sent = [vec![], vec![1; 3], vec![2; 100_000], vec![3; 5]];
        for (pipe_size, pool) in
            [1, 7, 1 << 20].into_iter().flat_map(|it| [(it, None), (it, Some(Pool::new(1)))])
        {
            let (mut near, far) = tokio::io::duplex(pipe_size);
            let mut frames = Frames::new(Box::new(far), 100_000);
            let write = async {
                for frame in &sent {
                    near.write_u32(frame.len() as u32).await.unwrap();
                    near.write_all(frame).await.unwrap();
                }
                drop(near);
            };
            let read = async {
                for frame in &sent {
                    match &pool {
                        Some(pool) => assert_eq!(frames.next_within(pool).await.unwrap().0, frame[..]),
                        None => assert_eq!(frames.next().await.unwrap(), frame[..]),
                    }
                }
                assert!(matches!(frames.next().await, Err(FrameError::Closed)));
            };
            tokio::join!(write, read);
        }
    }

    #[tokio::test]
    async fn an_impossible_size_is_refused_before_its_bytes_are_awaited() {
        for size in [-5, 101] {
            let mut frames = Frames::new(Box::new(io::Cursor::new(i32::to_be_bytes(size))), 100);
            assert!(matches!(frames.next().await, Err(FrameError::Size { .. })));
        }
    }
}
