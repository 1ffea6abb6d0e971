//! HTTP requests, written out so that a test can choose every header.

use std::io::{Read, Write};
use std::net::TcpStream;

#[derive(Debug, Default)]
pub struct Answer {
    /// 0 if nothing answered.
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub fn get(address: &str, path: &str) -> Answer {
    send(address, &format!("GET {path}"), &[], "")
}

pub fn send(address: &str, line: &str, headers: &[&str], body: &str) -> Answer {
    TcpStream::connect(address).map(|it| send_on(it, address, line, headers, body)).unwrap_or_default()
}

pub fn send_on(
    mut stream: impl Read + Write,
    address: &str,
    line: &str,
    headers: &[&str],
    body: &str,
) -> Answer {
    let mut request = format!("{line} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
    if !headers.iter().any(|it| it.starts_with("Host:")) {
        request += &format!("Host: {address}\r\n");
    }
    request.extend(headers.iter().map(|it| format!("{it}\r\n")));
    let mut text = Vec::new();
    _ = stream
        .write_all(format!("{request}\r\n{body}").as_bytes())
        .and_then(|()| stream.read_to_end(&mut text));
    let text = String::from_utf8_lossy(&text);
    let Some((head, body)) = text.split_once("\r\n\r\n") else { return Answer::default() };
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// The value of one series of /metrics, named as it is written there.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.body.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}
