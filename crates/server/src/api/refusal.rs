//! The reasons for closing a connection without an answer.

use wire::DecodeError;

/// Why a connection is closed without an answer.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("its request cannot be read: {0}")]
    Malformed(#[from] DecodeError),
    #[error("this listener does not serve version {version} of request {key}")]
    Unsupported { key: i16, version: i16 },
    #[error("it sent request {0} without logging in; check its security.protocol")]
    NotLoggedIn(i16),
    #[error("its session has ended, and it has not logged in again")]
    Expired,
    #[error("it may not act as a node; if it is one, add its principal to super.users")]
    NoPeer,
}
