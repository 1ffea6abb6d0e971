//! The network of a node of the lab, whose links `dev` can cut or slow.
//!
//! A cut link holds its bytes back, as TCP does while packets are dropped. Nothing is refused, and a
//! connection that is still open goes on when the link heals.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::time::{Sleep, sleep};
use wire::platform::{Address, Connection, FileRange, Listener, Network, Sink};

/// A slow link carries this many bytes for each delay.
const SLOW_CHUNK: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub is_cut: bool,
    pub delay: Duration,
}

/// The faults that a node applies to itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wiring {
    /// By destination port. A port is enough, since all nodes of a lab are on one machine.
    pub links: BTreeMap<u16, Link>,
    pub disk: DiskFaults,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DiskFaults {
    pub sync_delay: Duration,
    pub is_full: bool,
}

pub struct LabNetwork {
    pub inner: Arc<dyn Network>,
    pub wiring: watch::Receiver<Wiring>,
}

#[async_trait]
impl Network for LabNetwork {
    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        let inner = self.inner.listen(address).await?;
        Ok(Box::new(LabListener { inner, wiring: self.wiring.clone(), port: address.port }))
    }

    async fn connect(&self, address: &Address) -> io::Result<Connection> {
        let gate = || Gate { wiring: self.wiring.clone(), port: address.port, healed: None };
        gate().pass().await;
        let Connection { source, sink, peer } = self.inner.connect(address).await?;
        let source = Box::new(Source { inner: source, gate: gate(), held: Bytes::new(), due: None });
        Ok(Connection { source, sink: Box::new(GatedSink { inner: sink, gate: gate() }), peer })
    }
}

struct LabListener {
    inner: Box<dyn Listener>,
    wiring: watch::Receiver<Wiring>,
    port: u16,
}

#[async_trait]
impl Listener for LabListener {
    async fn accept(&self) -> io::Result<Connection> {
        let Connection { source, sink, peer } = self.inner.accept().await?;
        let gate = Gate { wiring: self.wiring.clone(), port: self.port, healed: None };
        Ok(Connection {
            source: Box::new(Source { inner: source, gate, held: Bytes::new(), due: None }),
            sink,
            peer,
        })
    }

    fn sever(&self) {
        self.inner.sever();
    }
}

struct Gate {
    wiring: watch::Receiver<Wiring>,
    port: u16,
    healed: Option<BoxFuture<'static, ()>>,
}

impl Gate {
    fn poll_open(&mut self, context: &mut Context<'_>) -> Poll<Link> {
        let link = self.wiring.borrow().links.get(&self.port).copied().unwrap_or_default();
        if link.is_cut {
            let (mut wiring, port) = (self.wiring.clone(), self.port);
            let healed = async move {
                _ = wiring.wait_for(|it| it.links.get(&port).is_none_or(|it| !it.is_cut)).await
            };
            ready!(self.healed.get_or_insert_with(|| Box::pin(healed)).as_mut().poll(context));
        }
        self.healed = None;
        Poll::Ready(link)
    }

    async fn pass(&mut self) {
        std::future::poll_fn(|context| self.poll_open(context)).await;
    }
}

struct Source {
    inner: Box<dyn AsyncRead + Send + Unpin>,
    gate: Gate,
    /// What a slow link has received, and when it is handed on.
    held: Bytes,
    due: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Source {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Link { delay, .. } = ready!(self.gate.poll_open(context));
        if self.held.is_empty() {
            if delay.is_zero() {
                return Pin::new(&mut self.inner).poll_read(context, out);
            }
            let mut chunk = Vec::with_capacity(SLOW_CHUNK);
            let mut received = ReadBuf::uninit(chunk.spare_capacity_mut());
            ready!(Pin::new(&mut self.inner).poll_read(context, &mut received))?;
            self.held = Bytes::copy_from_slice(received.filled());
            self.due = (!self.held.is_empty()).then(|| Box::pin(sleep(delay)));
        }
        if let Some(due) = &mut self.due {
            ready!(due.as_mut().poll(context));
        }
        let count = self.held.len().min(out.remaining());
        out.put_slice(&self.held[..count]);
        self.held.advance(count);
        Poll::Ready(Ok(()))
    }
}

struct GatedSink {
    inner: Box<dyn Sink>,
    gate: Gate,
}

impl AsyncWrite for GatedSink {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.gate.poll_open(context));
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}

#[async_trait]
impl Sink for GatedSink {
    async fn send_file(&mut self, range: &FileRange) -> io::Result<()> {
        self.gate.pass().await;
        self.inner.send_file(range).await
    }
}
