//! A TLS stream as the two halves of a connection.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, WriteHalf};
use wire::platform::{Connection, Sink};

pub fn split(stream: impl AsyncRead + AsyncWrite + Send + 'static, peer: SocketAddr) -> Connection {
    let (source, half) = tokio::io::split(stream);
    Connection { source: Box::new(source), sink: Box::new(Flushing { half, taken: None }), peer }
}

/// Flushes TLS after every write, because the users of a `Sink` never flush.
struct Flushing<S> {
    half: WriteHalf<S>,
    /// How much of the write that is under way has been encrypted.
    taken: Option<usize>,
}

impl<S: AsyncWrite> AsyncWrite for Flushing<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.taken.is_none() {
            self.taken = Some(ready!(Pin::new(&mut self.half).poll_write(context, bytes))?);
        }
        ready!(Pin::new(&mut self.half).poll_flush(context))?;
        Poll::Ready(Ok(self.taken.take().expect("it was just set")))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.half).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.half).poll_shutdown(context)
    }
}

impl<S: AsyncWrite + Send> Sink for Flushing<S> {}
