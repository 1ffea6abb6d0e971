//! A network in memory. Whatever address an input names, nothing leaves the process.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, WriteHalf};
use tokio::sync::mpsc;
use wire::platform::{Address, Connection, Listener, Network, Sink, Task};

#[derive(Default)]
pub struct MemoryNetwork(Mutex<BTreeMap<Address, mpsc::Sender<Connection>>>);

struct Backlog(tokio::sync::Mutex<mpsc::Receiver<Connection>>);

struct Writer(WriteHalf<DuplexStream>);

pub fn loopback(port: u16) -> Address {
    Address::new("127.0.0.1", port)
}

impl MemoryNetwork {
    /// An HTTP server that has one answer for every request.
    pub async fn with_server(port: u16, answer: &[u8]) -> (Arc<Self>, Task) {
        let (network, answer) = (Arc::<Self>::default(), answer.to_vec());
        let listener = network.listen(&loopback(port)).await.unwrap();
        let serve = async move {
            while let Ok(Connection { mut source, mut sink, .. }) = listener.accept().await {
                _ = source.read(&mut [0; 4096]).await;
                _ = sink.write_all(&answer).await;
                _ = sink.shutdown().await;
                _ = tokio::io::copy(&mut source, &mut tokio::io::sink()).await;
            }
        };
        (network, Task::spawn(serve))
    }
}

#[async_trait::async_trait]
impl Network for MemoryNetwork {
    async fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        let (sender, receiver) = mpsc::channel(64);
        self.0.lock().insert(address.clone(), sender);
        Ok(Box::new(Backlog(receiver.into())))
    }

    async fn connect(&self, address: &Address) -> io::Result<Connection> {
        let backlog = self.0.lock().get(address).cloned().ok_or(io::ErrorKind::ConnectionRefused)?;
        let [near, far] = <[_; 2]>::from(tokio::io::duplex(1 << 20)).map(|stream| {
            let (source, sink) = tokio::io::split(stream);
            Connection {
                source: Box::new(source),
                sink: Box::new(Writer(sink)),
                peer: ([127, 0, 0, 1], 1).into(),
            }
        });
        backlog.send(far).await.map_err(|_| io::ErrorKind::ConnectionRefused)?;
        Ok(near)
    }
}

#[async_trait::async_trait]
impl Listener for Backlog {
    async fn accept(&self) -> io::Result<Connection> {
        Ok(self.0.lock().await.recv().await.ok_or(io::ErrorKind::NotConnected)?)
    }
}

impl Sink for Writer {}

impl AsyncWrite for Writer {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
