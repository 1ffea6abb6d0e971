//! The network as a process sees it.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use bytes::Bytes;
use rand::Rng;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use wire::NodeId;
use wire::platform::{Address, Connection, Listener, Network, Sink};

use super::{End, Net, Packet, Phase, Port};

pub struct Adapter {
    pub net: Net,
    pub host: NodeId,
}

#[async_trait]
impl Network for Adapter {
    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        let port = (self.host, address.port);
        assert!(self.net.0.lock().ports.insert(port, Port::default()).is_none(), "{address} is bound twice");
        Ok(Box::new(Bound { net: self.net.clone(), port }))
    }

    async fn connect(&self, address: &Address) -> io::Result<Connection> {
        let target = address.host.strip_prefix("node-").and_then(|id| id.parse().ok()).map(NodeId);
        let target = target.ok_or(ErrorKind::HostUnreachable)?;
        let (_, setup) = self.net.0.lock().distance;
        if setup > 0 && self.host != super::CLIENTS {
            tokio::time::sleep(std::time::Duration::from_millis(setup)).await;
        }
        let socket = {
            let mut state = self.net.0.lock();
            let end = state.ends.len();
            state.ends.extend([self.host, target].map(|host| End { host, ..End::default() }));
            state.send(end, Packet::Open(address.port));
            Socket { net: self.net.clone(), end }
        };
        let answer = |context: &mut Context<'_>| {
            let end = &mut self.net.0.lock().ends[socket.end];
            end.reader = Some(context.waker().clone());
            match end.phase {
                Phase::Connecting => Poll::Pending,
                Phase::Open => Poll::Ready(Ok(())),
                Phase::Refused => Poll::Ready(Err(ErrorKind::ConnectionRefused)),
                Phase::Reset | Phase::Gone => Poll::Ready(Err(ErrorKind::ConnectionReset)),
            }
        };
        poll_fn(answer).await?;
        Ok(socket.into_connection())
    }
}

struct Bound {
    net: Net,
    port: (NodeId, u16),
}

#[async_trait]
impl Listener for Bound {
    async fn accept(&self) -> io::Result<Connection> {
        let next = |context: &mut Context<'_>| {
            let mut state = self.net.0.lock();
            let port = state.ports.get_mut(&self.port).expect("a listener has its port");
            port.acceptor = Some(context.waker().clone());
            port.backlog.pop_front().map_or(Poll::Pending, Poll::Ready)
        };
        let end = poll_fn(next).await;
        Ok(Socket { net: self.net.clone(), end }.into_connection())
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        let mut state = self.net.0.lock();
        for end in state.ports.remove(&self.port).unwrap_or_default().backlog {
            state.release(end);
        }
    }
}

struct Socket {
    net: Net,
    end: usize,
}

impl Socket {
    fn into_connection(self) -> Connection {
        let peer = self.net.0.lock().ends[self.end ^ 1].host;
        let (peer, socket) = (SocketAddr::from(([10, 0, 0, peer.0 as u8], 0)), Arc::new(self));
        Connection { source: Box::new(Reading(socket.clone())), sink: Box::new(Writing(socket)), peer }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.net.0.lock().release(self.end);
    }
}

struct Reading(Arc<Socket>);

impl AsyncRead for Reading {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let end = &mut self.0.net.0.lock().ends[self.0.end];
        if end.received.is_empty() && !end.is_at_end {
            if end.phase != Phase::Open {
                return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
            }
            end.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        while out.remaining() > 0
            && let Some(bytes) = end.received.front_mut()
        {
            out.put_slice(&bytes.split_to(bytes.len().min(out.remaining())));
            end.received.pop_front_if(|bytes| bytes.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}

struct Writing(Arc<Socket>);

impl AsyncWrite for Writing {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, mut bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (mut state, end) = (self.0.net.0.lock(), self.0.end);
        if state.ends[end].phase != Phase::Open {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        if let [_, _, _, _, high, low, ..] = *bytes {
            state.ends[end].key.get_or_insert(i16::from_be_bytes([high, low]));
        }
        // Now and then a write is short, so that a fault can fall inside a frame.
        if bytes.len() > 1 && state.random.random_ratio(1, 20) {
            bytes = &bytes[..state.random.random_range(1..bytes.len())];
        }
        state.send(end, Packet::Data(Bytes::copy_from_slice(bytes)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.shut_down();
        Poll::Ready(Ok(()))
    }
}

impl Socket {
    fn shut_down(&self) {
        let mut state = self.net.0.lock();
        if state.ends[self.end].phase == Phase::Open {
            state.send(self.end, Packet::Close);
        }
    }
}

impl Sink for Writing {}

impl Drop for Writing {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}
