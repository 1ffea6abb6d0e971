//! Real TCP.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use parking_lot::Mutex;
use rustix::net::{Shutdown, shutdown, sockopt};
use tokio::io::AsyncWrite;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::resolver::{self, Found};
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
            bind((resolver::SYSTEM.resolve(&address.host).await?.addresses[0], address.port).into())
        };
        Ok(Box::new(OsListener { listener: listener?, accepted: Mutex::default() }))
    }

    async fn connect(&self, address: &Address) -> io::Result<Connection> {
        let Found { addresses, is_stale } = resolver::SYSTEM.resolve(&address.host).await?;
        // Callers take a refusal as proof that a node is dead, so report one only if the
        // addresses are current.
        let mut failure = match is_stale {
            true => io::Error::other(format!(
                "{} cannot be looked up, and its last address refuses",
                address.host
            )),
            false => io::ErrorKind::ConnectionRefused.into(),
        };
        for candidate in addresses.into_iter().map(|it| SocketAddr::new(it, address.port)) {
            match TcpStream::connect(candidate).await {
                // Skip a connection to itself: the kernel may pick a stopped local node's port as
                // the source port.
                Ok(stream) if stream.local_addr()? == candidate => {}
                Ok(stream) => return Ok(connection(stream, candidate)?.0),
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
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

fn connection(stream: TcpStream, peer: SocketAddr) -> io::Result<(Connection, Weak<OwnedWriteHalf>)> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    let (source, sink) = stream.into_split();
    let sink = Arc::new(sink);
    let handle = Arc::downgrade(&sink);
    Ok((Connection { source: Box::new(source), sink: Box::new(OsSink(sink)), peer }, handle))
}

struct OsListener {
    listener: TcpListener,
    accepted: Mutex<Vec<Weak<OwnedWriteHalf>>>,
}

#[async_trait]
impl Listener for OsListener {
    async fn accept(&self) -> io::Result<Connection> {
        let (stream, peer) = self.listener.accept().await?;
        let (connection, handle) =
            connection(stream, SocketAddr::new(peer.ip().to_canonical(), peer.port()))?;
        let mut accepted = self.accepted.lock();
        if accepted.len() == accepted.capacity() {
            accepted.retain(|it| it.strong_count() > 0);
        }
        accepted.push(handle);
        Ok(connection)
    }

    fn sever(&self) {
        for sink in self.accepted.lock().drain(..).filter_map(|it| it.upgrade()) {
            _ = shutdown(OsSink(sink).socket(), Shutdown::Both);
        }
    }
}

/// The socket is shared, so that `sever` can shut it down from another thread.
struct OsSink(Arc<OwnedWriteHalf>);

impl OsSink {
    fn socket(&self) -> &TcpStream {
        (*self.0).as_ref()
    }
}

impl AsyncWrite for OsSink {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.socket().poll_write_ready(context))?;
            match self.socket().try_write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(shutdown(self.socket(), Shutdown::Write)?))
    }
}

/// Whether the error means that `sendfile` is unsupported, as on some file systems and sandboxes. Logs the
/// first occurrence.
#[cfg(target_os = "linux")]
fn lacks_sendfile(error: &io::Error) -> bool {
    use rustix::io::Errno;
    static LOGGED: std::sync::Once = std::sync::Once::new();
    let lacks = matches!(Errno::from_io_error(error), Some(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP));
    if lacks {
        LOGGED.call_once(|| {
            tracing::warn!("sendfile does not work here ({error}), so records are copied, which is slower")
        });
    }
    lacks
}

#[cfg(not(target_os = "linux"))]
impl Sink for OsSink {}

#[cfg(target_os = "linux")]
#[async_trait]
impl Sink for OsSink {
    async fn send_file(&mut self, range: &crate::platform::FileRange) -> io::Result<()> {
        use crate::platform::FileRange;
        let (mut position, end) = (range.position, range.position + range.length as u64);
        // `sendfile` would wait for the device on this thread, so cold data is copied instead.
        let Some(file) = range.cached_descriptor() else {
            return crate::platform::net::copy_file(self, range).await;
        };
        let socket = self.socket();
        while position < end {
            let send = || {
                let count = (end - position) as usize;
                Ok(rustix::fs::sendfile(socket, file, Some(&mut position), count)?)
            };
            match socket.async_io(tokio::io::Interest::WRITABLE, send).await {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) => {}
                Err(error) if lacks_sendfile(&error) => {
                    let rest = FileRange { position, length: (end - position) as usize, ..range.clone() };
                    return crate::platform::net::copy_file(self, &rest).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn send_prefix(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        use rustix::net::{SendFlags, send};
        let socket = self.socket();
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

    async fn pair() -> io::Result<(OsListener, Connection, Connection)> {
        let listener = bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let near = OsNetwork.connect(&Address::new("127.0.0.1", listener.local_addr()?.port())).await?;
        let listener = OsListener { listener, accepted: Mutex::default() };
        let far = listener.accept().await?;
        Ok((listener, near, far))
    }

    #[tokio::test]
    async fn a_severed_connection_ends_though_its_owner_still_holds_it() {
        let (listener, mut near, _far) = pair().await.unwrap();
        listener.sever();
        assert_eq!(near.source.read(&mut [0]).await.unwrap(), 0);
    }

    /// What the peer receives of a range of `contents`, by `sendfile` or by the portable path.
    async fn sent(contents: &[u8], position: u64, length: usize, portable: bool) -> io::Result<Vec<u8>> {
        let dir = tempfile::tempdir()?;
        let file = OsDisk::default().create(&dir.path().join("file")).await?;
        file.write_at(0, &[io::IoSlice::new(contents)]).await?;
        let (_, mut near, mut far) = pair().await?;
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

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_range_is_copied_where_sendfile_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let file = OsDisk::default().create(&dir.path().join("file")).await.unwrap();
        file.write_at(0, &[io::IoSlice::new(b"some records")]).await.unwrap();
        let (near, mut far) = {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
            (
                TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(),
                listener.accept().await.unwrap().0,
            )
        };
        // `sendfile` answers EINVAL for a target that is open for appending.
        rustix::fs::fcntl_setfl(&near, rustix::fs::OFlags::APPEND | rustix::fs::OFlags::NONBLOCK).unwrap();
        let mut sink = OsSink(Arc::new(near.into_split().1));
        sink.send_file(&FileRange { file, position: 5, length: 7 }).await.unwrap();
        let mut received = [0; 7];
        far.read_exact(&mut received).await.unwrap();
        assert_eq!(&received, b"records");
    }

    #[tokio::test]
    async fn a_range_that_was_cut_off_is_an_error() {
        for portable in [false, true] {
            let error = sent(b"short", 2, 10, portable).await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::UnexpectedEof);
        }
    }
}
