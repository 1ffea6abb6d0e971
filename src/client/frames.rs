//! Cuts a stream of bytes into size-prefixed frames.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

/// What one read asks for at least, so that pipelined small frames cost one system call.
const READ_AHEAD: usize = 16 * 1024;
/// What a claimed size alone can make the buffer grow by. Beyond it, the buffer follows the bytes.
const TRUSTED: usize = 4 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the connection was closed")]
    Closed,
    #[error("a frame claims {size} bytes, and the limit is {limit}")]
    Size { size: i32, limit: usize },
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
            let missing = self.missing()?;
            if missing == 0 {
                let size = self.buffer.get_u32() as usize;
                let frame = self.buffer.split_to(size).freeze();
                if size > READ_AHEAD && self.buffer.is_empty() {
                    // An idle connection must not pin the memory of its largest frame.
                    self.buffer = BytesMut::new();
                }
                return Ok(frame);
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
            assert!(matches!(frames.next().await, Err(FrameError::Size { .. })));
        }
    }
}
