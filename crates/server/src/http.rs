//! The HTTP/1.1 server behind the metrics, the probes, the console and the lab.
//!
//! Callers are not trusted, so their connections, bytes and time are all bounded.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full, Limited};
pub use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use wire::platform::{Connection, Listener};

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_BODY_BYTES: usize = 16 << 10;
/// How long a request may take to arrive, and so also how long a connection may stay idle.
const READ_LIMIT: Duration = Duration::from_secs(30);
/// The longest time from one request to the next. This closes a connection whose client reads no answers.
const EXCHANGE_LIMIT: Duration = Duration::from_secs(60);

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub struct Request {
    head: Parts,
    pub body: Bytes,
}

impl Request {
    /// HEAD counts as GET.
    pub fn route(&self) -> (&str, &str) {
        let method = self.head.method.as_str();
        (if method == "HEAD" { "GET" } else { method }, self.head.uri.path())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|it| it.to_str().unwrap_or_default())
    }

    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = self.head.uri.query()?.split('&').filter_map(|it| it.split_once('='));
        pairs.find(|(key, _)| *key == name).map(|(_, value)| unescape(value))
    }
}

fn unescape(text: &str) -> String {
    let text = text.replace('+', " ");
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        match piece.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
            None => bytes.extend(b"%".iter().chain(piece.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

pub struct Response(hyper::Response<Full<Bytes>>);

impl Response {
    pub fn new(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        let response = hyper::Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, content_type)
            .header(header::CACHE_CONTROL, "no-store")
            .header(header::CONTENT_SECURITY_POLICY, POLICY)
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(header::REFERRER_POLICY, "same-origin")
            .header("cross-origin-resource-policy", "same-origin");
        Self(response.body(Full::new(body.into())).expect("the headers are constants"))
    }

    pub fn text(status: StatusCode, line: impl std::fmt::Display) -> Self {
        Self::new(status, "text/plain; charset=utf-8", format!("{line}\n"))
    }

    pub fn json(value: &impl Serialize) -> Self {
        Self::new(StatusCode::OK, "application/json", serde_json::to_vec(value).expect("keys are strings"))
    }

    pub fn with_cookie(mut self, cookie: &str) -> Self {
        let cookie = HeaderValue::from_str(cookie).expect("the cookie is ours, and plain");
        self.0.headers_mut().insert(header::SET_COOKIE, cookie);
        self
    }
}

pub trait Site: Send + Sync + 'static {
    fn answer(&self, request: Request) -> BoxFuture<'_, Response>;

    /// Gives a new connection its TLS, if the site has any.
    fn secure(&self, connection: Connection) -> BoxFuture<'_, io::Result<Connection>> {
        Box::pin(async { Ok(connection) })
    }
}

/// Closes the oldest connection when there are too many, so that idle connections cannot lock a probe out.
pub async fn serve(listener: Box<dyn Listener>, site: Arc<dyn Site>) {
    let (mut tasks, mut open) = (JoinSet::new(), Vec::<AbortHandle>::new());
    loop {
        match listener.accept().await {
            Ok(connection) => open.push(tasks.spawn(converse(connection, site.clone()))),
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}; check the limit on open files");
                sleep(Duration::from_millis(100)).await;
            }
        }
        while tasks.try_join_next().is_some() {}
        open.retain(|it| !it.is_finished());
        if open.len() > MAX_CONNECTIONS {
            open.remove(0).abort();
        }
    }
}

async fn converse(connection: Connection, site: Arc<dyn Site>) {
    let Ok(Ok(Connection { source, sink, .. })) = timeout(READ_LIMIT, site.secure(connection)).await else {
        return;
    };
    let asked = Notify::new();
    let answer = service_fn(|request: hyper::Request<Incoming>| {
        asked.notify_one();
        let site = site.clone();
        async move {
            let (head, body) = request.into_parts();
            let response = match timeout(READ_LIMIT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
                Ok(Ok(body)) => site.answer(Request { head, body: body.to_bytes() }).await,
                _ => Response::text(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body is over {} KiB, or too slow", MAX_BODY_BYTES >> 10),
                ),
            };
            Ok::<_, Infallible>(response.0)
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(READ_LIMIT).max_buf_size(MAX_HEAD_BYTES);
    tokio::select! {
        biased;
        _ = http.serve_connection(TokioIo::new(tokio::io::join(source, sink)), answer) => {}
        () = async { while timeout(EXCHANGE_LIMIT, asked.notified()).await.is_ok() {} } => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_query_is_unescaped_and_a_stray_percent_sign_kept() {
        assert_eq!(super::unescape("a+b%2B%C3%BC%zz%é%"), "a b+ü%zz%é%");
    }
}
