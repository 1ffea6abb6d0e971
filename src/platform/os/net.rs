//! Real TCP.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use async_trait::async_trait;
use rustix::net::sockopt;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};

use crate::platform::{Address, Connection, Listener, Network, Sink};

const BACKLOG: u32 = 4096;

pub struct OsNetwork;

#[async_trait]
impl Network for OsNetwork {
    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        let listener = if address.host.is_empty() {
            match bind((Ipv6Addr::UNSPECIFIED, address.port).into()) {
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    bind((Ipv4Addr::UNSPECIFIED, address.port).into())
                }
                both_families => both_families,
            }
        } else {
            bind(resolve(address).await?[0])
        };
        Ok(Box::new(listener?))
    }

    async fn connect(&self, address: &Address) -> io::Result<Connection> {
        let mut failure = io::Error::from(io::ErrorKind::ConnectionRefused);
        for candidate in resolve(address).await? {
            match TcpStream::connect(candidate).await {
                // The kernel may pick the very port that a stopped local node left free.
                Ok(stream) if stream.local_addr()? == candidate => {}
                Ok(stream) => return connection(stream, candidate),
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// At least one address, IPv4 first as in Kafka.
async fn resolve(address: &Address) -> io::Result<Vec<SocketAddr>> {
    let mut found: Vec<_> = lookup_host((address.host.as_str(), address.port)).await?.collect();
    found.sort_by_key(SocketAddr::is_ipv6);
    if found.is_empty() {
        return Err(io::Error::other(format!("{} has no address", address.host)));
    }
    Ok(found)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() && address.ip().is_unspecified() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn connection(stream: TcpStream, peer: SocketAddr) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    let (source, sink) = stream.into_split();
    Ok(Connection { source: Box::new(source), sink: Box::new(sink), peer })
}

#[async_trait]
impl Listener for TcpListener {
    async fn accept(&self) -> io::Result<Connection> {
        let (stream, peer) = TcpListener::accept(self).await?;
        connection(stream, SocketAddr::new(peer.ip().to_canonical(), peer.port()))
    }
}

#[cfg(not(target_os = "linux"))]
impl Sink for OwnedWriteHalf {}

#[cfg(target_os = "linux")]
#[async_trait]
impl Sink for OwnedWriteHalf {
    async fn send_file(&mut self, range: &crate::platform::FileRange) -> io::Result<()> {
        let (mut position, end) = (range.position, range.position + range.length as u64);
        // `sendfile` would wait for the device on this thread, so cold data is copied instead.
        let is_cached = |file: &_| {
            let has = |at| super::disk::read_cached(*file, &mut [0], at).is_ok_and(|read| read == 1);
            position < end && has(position) && has(end - 1)
        };
        let Some(file) = range.file.descriptor().filter(is_cached) else {
            return crate::platform::net::copy_file(self, range).await;
        };
        let socket: &TcpStream = self.as_ref();
        while position < end {
            let send = || {
                let count = (end - position) as usize;
                Ok(rustix::fs::sendfile(socket, file, Some(&mut position), count)?)
            };
            if socket.async_io(tokio::io::Interest::WRITABLE, send).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    async fn send_prefix(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        use rustix::net::{SendFlags, send};
        let socket: &TcpStream = self.as_ref();
        while !bytes.is_empty() {
            let send = || Ok(send(socket, bytes, SendFlags::MORE | SendFlags::NOSIGNAL)?);
            bytes = &bytes[socket.async_io(tokio::io::Interest::WRITABLE, send).await?..];
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;
    use crate::platform::net::copy_file;
    use crate::platform::os::OsDisk;
    use crate::platform::{Disk, FileRange};

    /// What the peer receives of a range of `contents`, by `sendfile` or by the portable path.
    async fn sent(contents: &[u8], position: u64, length: usize, portable: bool) -> io::Result<Vec<u8>> {
        let dir = tempfile::tempdir()?;
        let file = OsDisk.create(&dir.path().join("file")).await?;
        file.write_at(0, &[io::IoSlice::new(contents)]).await?;
        let listener = bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let mut near = OsNetwork.connect(&Address::new("127.0.0.1", listener.local_addr()?.port())).await?;
        let mut far = Listener::accept(&listener).await?;
        let range = FileRange { file, position, length };
        let send = async move {
            let sink = &mut *near.sink;
            let sent = if portable { copy_file(sink, &range).await } else { sink.send_file(&range).await };
            drop(near);
            sent
        };
        let mut received = Vec::new();
        tokio::try_join!(send, far.source.read_to_end(&mut received))?;
        Ok(received)
    }

    #[tokio::test]
    async fn both_paths_send_exactly_the_range() {
        let contents: Vec<u8> = (0..9_000_000u32).map(|n| (n % 251) as u8).collect();
        for portable in [false, true] {
            assert!(sent(&contents, 7, 8_000_000, portable).await.unwrap() == contents[7..8_000_007]);
        }
    }

    #[tokio::test]
    async fn a_range_that_was_cut_off_is_an_error() {
        for portable in [false, true] {
            let error = sent(b"short", 2, 10, portable).await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        }
    }
}
