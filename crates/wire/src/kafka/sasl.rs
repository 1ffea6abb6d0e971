//! Chooses a SASL mechanism, and carries the messages of the login.

use bytes::Bytes;

use crate::{ErrorCode, message, request};

request!("SaslHandshake", key 17, versions 0..=1, flexible from i16::MAX,
    SaslHandshakeRequest => SaslHandshakeResponse);
request!("SaslAuthenticate", key 36, versions 0..=2, flexible from 2,
    SaslAuthenticateRequest => SaslAuthenticateResponse);

message! {
    pub struct SaslHandshakeRequest {
        mechanism: String,
    }

    pub struct SaslHandshakeResponse {
        error_code: ErrorCode,
        mechanisms: Vec<String>,
    }

    pub struct SaslAuthenticateRequest {
        auth_bytes: Bytes,
    }

    pub struct SaslAuthenticateResponse {
        error_code: ErrorCode,
        error_message: Option<String>,
        auth_bytes: Bytes,
        session_lifetime_ms: i64 [1..],
    }
}
