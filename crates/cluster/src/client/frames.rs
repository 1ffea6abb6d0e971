//! Reads the size-prefixed frames of a node's responses.

use std::io;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use wire::frame::{self, READ_AHEAD, SizeError};

/// The most that is allocated on the strength of a frame's size prefix. Beyond this, the buffer grows only as
/// bytes arrive.
const TRUSTED: usize = 4 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the connection was closed")]
    Closed,
    #[error(transparent)]
    Size(#[from] SizeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Frames {
    source: Box<dyn AsyncRead + Send + Unpin>,
    buffer: BytesMut,
    limit: usize,
}

impl Frames {
    pub fn new(source: Box<dyn AsyncRead + Send + Unpin>, limit: usize) -> Self {
        Self { source, buffer: BytesMut::new(), limit }
    }

    /// The next frame, without its size. Safe to cancel.
    pub async fn next(&mut self) -> Result<Bytes, FrameError> {
        loop {
            let missing = frame::missing_bytes(&self.buffer, self.limit)?;
            if missing == 0 {
                return Ok(frame::take_first(&mut self.buffer));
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
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn frames_are_whole_however_the_bytes_arrive() {
        let sent = [vec![], vec![1; 3], vec![2; 100_000], vec![3; 5]];
        for pipe_size in [1, 7, 1 << 20] {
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
                    assert_eq!(frames.next().await.unwrap(), frame[..]);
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
            assert!(matches!(frames.next().await, Err(FrameError::Size(_))));
        }
    }
}
