//! TCP connections.

use std::net::SocketAddr;
use std::str::FromStr;
use std::{fmt, io};

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::FileRange;

#[async_trait]
pub trait Network: Send + Sync {
    /// An empty host means every interface.
    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>>;

    /// Resolves the host anew. Fails with `ConnectionRefused` only if nothing listens there.
    async fn connect(&self, address: &Address) -> io::Result<Connection>;
}

#[async_trait]
pub trait Listener: Send + Sync {
    /// Safe to cancel.
    async fn accept(&self) -> io::Result<Connection>;

    /// Shuts down every accepted connection, even if its task is stuck on a blocked thread.
    fn sever(&self) {}
}

pub struct Connection {
    pub source: Box<dyn AsyncRead + Send + Unpin>,
    pub sink: Box<dyn Sink>,
    pub peer: SocketAddr,
}

/// The writing half of a connection.
#[async_trait]
pub trait Sink: AsyncWrite + Send + Unpin {
    async fn send_file(&mut self, range: &FileRange) -> io::Result<()> {
        copy_file(self, range).await
    }

    /// Writes bytes with a hint that more follow at once, so that they need no packet of their own.
    async fn send_prefix(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes).await
    }
}

/// The most that sending a file holds in memory.
pub const COPY_STEP: usize = 256 * 1024;

/// Sends a file's bytes through a bounded buffer: the portable path beside `sendfile`.
pub(super) async fn copy_file<S: Sink + ?Sized>(sink: &mut S, range: &FileRange) -> io::Result<()> {
    for start in (0..range.length).step_by(COPY_STEP) {
        let step = FileRange {
            file: range.file.clone(),
            position: range.position + start as u64,
            length: COPY_STEP.min(range.length - start),
        };
        sink.write_all(&step.read().await?).await?;
    }
    Ok(())
}

/// A host name or IP address, and a port.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("'{text}' is not host:port, such as localhost:9092 or [::1]:9092");
        let (host, port) = text.rsplit_once(':').ok_or_else(malformed)?;
        let host = match host.strip_prefix('[') {
            Some(rest) => rest.strip_suffix(']').ok_or_else(malformed)?,
            None if host.contains(':') => return Err(malformed()),
            None => host,
        };
        if host.contains(|c: char| c.is_whitespace() || c == '/') {
            return Err(malformed());
        }
        Ok(Self::new(host, port.parse().map_err(|_| malformed())?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_were_written() {
        for text in ["localhost:9092", "[::1]:9093", ":9092"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_addresses_are_refused() {
        for text in ["localhost", "::1:9092", "host:99999", "[::1:9092", "a b:1", "http://host:1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
