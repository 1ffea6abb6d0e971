//! What a browser sends: paths, queries, the headers that the guard reads, cookies and logins.
//!
//! An input is an HTTP request for a node that runs on the fixture's data.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use server::console::{Console, Entry, Logins};
use server::http::{self, Request, Response, Site};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::rig::network::loopback;
use crate::rig::node::{HTTP_PORT, Node, reusing};
use crate::rig::{Target, choose, chosen};

const LOGIN_PORT: u16 = 1080;
const PATHS: [&str; 21] = [
    "/",
    "/main.js",
    "/readyz",
    "/metrics",
    "/api/overview",
    "/api/topics?search=O%72d+&from=1&size=2&internal=1",
    "/api/topic?topic=archive",
    "/api/partitions?topic=orders&index=0",
    "/api/partitions?troubled=1&glimpse=1&size=3",
    "/api/groups?id=billing&topic=orders",
    "/api/groups?id=mailers",
    "/api/events?topic=orders&index=0&kind=topic",
    "/api/check?code=few-replicas&nth=1",
    "/api/mirrors?name=standby",
    "/api/backups",
    "/api/clients?topic=orders&writes=1",
    "/api/what-if?lose=[%221%22,%22rack:b%22]&power_cut=1",
    "/api/records?topic=prices&key=0x746561&size=1",
    "/api/records?topic=payments&partition=0-0&offset=1",
    "/api/records?topic=archive&time=5&at=3.",
    "/api/records?topic=orders&at=2.",
];

/// A node's own console takes logins only over TLS.
struct WithLogins(Console);

impl Site for WithLogins {
    fn answer(&self, request: Request) -> BoxFuture<'_, Response> {
        Box::pin(self.0.answer(request))
    }
}

async fn start() -> Node {
    let node = Node::stocked().await;
    let console =
        Console::new(Entry::Login(Logins::new(node.platform.clone(), Vec::new(), LOGIN_PORT)), None);
    let listener = node.platform.network.listen(&loopback(LOGIN_PORT)).await.unwrap();
    tokio::spawn(http::serve(listener, Arc::new(WithLogins(console))));
    node
}

async fn browse(node: &Node, input: &[u8]) -> bool {
    let (port, request) = match choose(input, 3) {
        (0, path) => (HTTP_PORT, [b"GET ", path, b" HTTP/1.1\r\nhost: localhost"].concat()),
        (1, request) => (HTTP_PORT, request.into()),
        (_, request) => (LOGIN_PORT, request.into()),
    };
    let mut connection = node.platform.network.connect(&loopback(port)).await.unwrap();
    _ = connection.sink.write_all(&[&request[..], b"\r\n\r\n"].concat()).await;
    let mut status = [0; 12];
    _ = timeout(Duration::from_millis(100), connection.source.read_exact(&mut status)).await;
    status.ends_with(b" 200")
}

pub fn target() -> Target {
    let mut seeds = Vec::from(PATHS.map(|path| chosen(0, path)));
    seeds.extend([
        chosen(
            1,
            "HEAD /api/topics HTTP/1.1\r\nhost: [::1]:80\r\norigin: http://[::1]:80\r\nsec-fetch-site: none",
        ),
        chosen(
            2,
            "POST /api/login HTTP/1.1\r\ncontent-length: 31\r\n\r\n{\"name\":\"a\",\"password\":\"b\"}",
        ),
        chosen(2, "POST /api/logout HTTP/1.1\r\ncookie: a=b; __Host-highwater-1080=c"),
        chosen(2, "GET /api/topics HTTP/1.1\r\ncookie: __Host-highwater-1080=c"),
    ]);
    let words = &[
        "&from=",
        "&size=",
        "&search=",
        "&index=",
        "&time=",
        "&offset=",
        "&at=",
        "&key=",
        "&partition=",
        "%",
        "%c3%a9",
        "-1",
        "2147483647",
        "9223372036854775807",
        "18446744073709551615",
        "__consumer_offsets",
        "refunds",
    ];
    Target { seeds, memory: 256 << 20, words, parse: reusing(start, browse) }
}
