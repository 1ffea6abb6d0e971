//! Turns a failed call into one line. A store's own text is never shown, as it can quote the signed request.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::{fmt, iter};

use hyper::{HeaderMap, StatusCode};
use object_store::client::{HttpError, HttpErrorKind};

const MAX_CODE_BYTES: usize = 64;

/// An answer other than success.
#[derive(Debug, thiserror::Error)]
pub struct Refusal {
    server: String,
    status: StatusCode,
    /// Such as `NoSuchKey`. Empty if the answer has none.
    code: String,
}

impl Refusal {
    pub fn new(server: String, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let in_body = || Some(body.split_once("<Code>")?.1.split_once("</Code>")?.0);
        let code = headers.get("x-ms-error-code").and_then(|it| it.to_str().ok()).or_else(in_body);
        let code =
            code.filter(|it| it.len() <= MAX_CODE_BYTES && it.bytes().all(|it| it.is_ascii_alphanumeric()));
        Self { server, status, code: code.unwrap_or_default().into() }
    }

    /// A 404 alone is not enough: a missing bucket gives one, and so does a proxy that has lost its server.
    fn kind(&self) -> ErrorKind {
        match (self.status.as_u16(), self.code.as_str()) {
            (404, "NoSuchKey" | "BlobNotFound") => ErrorKind::NotFound,
            (401 | 403, _) => ErrorKind::PermissionDenied,
            _ => ErrorKind::Other,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} answered {}", self.server, self.status)?;
        if !self.code.is_empty() {
            write!(f, " ({})", self.code)?;
        }
        f.write_str(match (self.status.as_u16(), self.code.as_str()) {
            _ if self.kind() == ErrorKind::NotFound => "",
            (_, "RequestTimeTooSkewed") => "; set this machine's clock",
            (300..=399, _) | (_, "AuthorizationHeaderMalformed") => {
                "; check remote.storage.region and remote.storage.endpoint"
            }
            (401 | 403, _) => "; check the credentials, and what they may do in the bucket",
            (404, _) => "; create the bucket, or check remote.storage.url and remote.storage.endpoint",
            _ => "",
        })
    }
}

impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        // `object_store` tries again after the first kind, and not after the second.
        let may_pass = matches!(refusal.status.as_u16(), 408 | 429 | 500 | 502..=504);
        Self::new(if may_pass { HttpErrorKind::Request } else { HttpErrorKind::Unknown }, refusal)
    }
}

/// A call that got no whole answer.
#[derive(Debug, thiserror::Error)]
#[error("the call to {server} failed: {why}")]
pub struct Breakdown {
    pub server: String,
    pub why: String,
}

pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&it| it.source())
}

pub fn explain(error: impl Error + 'static) -> io::Error {
    let cause = causes(&error).last().expect("it begins with the error");
    if let Some(refusal) = cause.downcast_ref::<Refusal>() {
        io::Error::new(refusal.kind(), refusal.to_string())
    } else if cause.is::<Breakdown>() {
        io::Error::other(cause.to_string())
    } else {
        // A parser quotes what it could not read, which can be a token.
        let text = cause.to_string();
        let start =
            text.split(['"', '`', '\n', '\r']).next().unwrap_or_default().trim_end_matches([' ', ':']);
        io::Error::other(format!("the call to the store failed: {start:.160}"))
    }
}
