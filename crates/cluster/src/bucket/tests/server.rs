//! A network in memory, on which every address is one scripted HTTP server.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::io::{
    AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream, WriteHalf,
};
use wire::platform::{Address, Connection, Listener, Network, Platform, Sink, os};

#[derive(Default)]
pub struct Script {
    /// In order. An empty answer, or none, closes the connection.
    pub answers: VecDeque<String>,
    pub dialled: Vec<String>,
    /// The head of each request.
    pub requests: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Server(pub Arc<Mutex<Script>>);

impl Server {
    pub fn platform(&self) -> Platform {
        Platform { network: Arc::new(self.clone()), ..os::platform() }
    }

    pub fn answer(&self, status: u16, headers: &str, body: &str) {
        let usual = "etag: \"1\"\r\nlast-modified: Thu, 01 Jan 2026 00:00:00 GMT";
        let answer = format!(
            "HTTP/1.1 {status} X\r\n{usual}\r\n{headers}content-length: {}\r\n\r\n{body}",
            body.len()
        );
        self.0.lock().answers.push_back(answer);
    }

    async fn serve(self, stream: DuplexStream) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if stream.read_line(&mut head).await? == 0 {
                    return Ok(());
                }
            }
            let length = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
            stream.read_exact(&mut vec![0; length.unwrap_or(0)]).await?;
            self.0.lock().requests.push(head);
            let Some(answer) = self.0.lock().answers.pop_front().filter(|it| !it.is_empty()) else {
                return Ok(());
            };
            stream.write_all(answer.as_bytes()).await?;
        }
    }
}

#[async_trait]
impl Network for Server {
    async fn listen(&self, _: &Address) -> io::Result<Box<dyn Listener>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn connect(&self, address: &Address) -> io::Result<Connection> {
        self.0.lock().dialled.push(address.to_string());
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(self.clone().serve(far));
        let (source, sink) = tokio::io::split(near);
        Ok(Connection {
            source: Box::new(source),
            sink: Box::new(Pipe(sink)),
            peer: ([127, 0, 0, 1], 1).into(),
        })
    }
}

struct Pipe(WriteHalf<DuplexStream>);

impl Sink for Pipe {}

impl AsyncWrite for Pipe {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
