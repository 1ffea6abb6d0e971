//! The HTTP/1.1 client: one request on one connection.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
pub use hyper::StatusCode;
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use wire::platform::{Address, Connection, Network, Task};

const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// Sends a GET, or a POST if there is a body, and reads the whole response. The caller sets the time limit.
pub async fn exchange(
    connection: Connection,
    host: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: Option<Vec<u8>>,
) -> io::Result<Response<Bytes>> {
    let stream = TokioIo::new(tokio::io::join(connection.source, connection.sink));
    let (mut sender, driver) = http1::handshake(stream).await.map_err(io::Error::other)?;
    let _driver = Task::spawn(driver);
    let method = if body.is_some() { Method::POST } else { Method::GET };
    let mut request = Request::builder().method(method).uri(path).header(HOST, host);
    for &(name, value) in headers {
        request = request.header(name, value);
    }
    let request = request.body(Full::new(Bytes::from(body.unwrap_or_default()))).map_err(io::Error::other)?;
    let (head, body) = sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
    let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(io::Error::other)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

/// Connects without TLS, and makes one [`exchange`].
pub async fn call(
    network: &dyn Network,
    address: &Address,
    path: &str,
    headers: &[(&str, &str)],
    body: Option<Vec<u8>>,
) -> io::Result<(StatusCode, Bytes)> {
    let connection = network.connect(address).await?;
    let response = exchange(connection, &address.to_string(), path, headers, body).await?;
    Ok((response.status(), response.into_body()))
}
