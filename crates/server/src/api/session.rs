//! How far a connection's SASL login has come, and which requests it may send meanwhile.

use std::time::Instant;

use cluster::config::Mechanism;
use cluster::security::scram::Challenge;
use wire::kafka::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use wire::{Request, platform};

use super::Refusal;

/// A login takes at most five requests, counting a second ApiVersions for an older broker.
const MAX_REQUESTS_BEFORE_LOGIN: u8 = 10;

#[derive(Default)]
pub struct Session {
    pub(super) stage: Stage,
    /// The mechanism of the last successful login.
    pub(super) mechanism: Option<Mechanism>,
    pub(super) ends_at: Option<Instant>,
    requests_before_login: u8,
}

#[derive(Default)]
pub(super) enum Stage {
    #[default]
    Idle,
    /// After a handshake of version 0, the messages come without Kafka's header.
    Exchange {
        mechanism: Mechanism,
        challenge: Option<Box<Challenge>>,
        is_bare: bool,
    },
    Failed,
}

impl Session {
    pub fn has_logged_in(&self) -> bool {
        self.mechanism.is_some()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.stage, Stage::Failed)
    }

    pub fn awaits_bare_token(&self) -> bool {
        matches!(self.stage, Stage::Exchange { is_bare: true, .. })
    }

    pub fn admit(&mut self, key: i16) -> Result<(), Refusal> {
        let is_login = [SaslHandshakeRequest::KEY, SaslAuthenticateRequest::KEY].contains(&key);
        if self.has_logged_in() {
            let has_ended = !is_login && self.ends_at.is_some_and(|at| platform::now() >= at);
            return if has_ended { Err(Refusal::Expired) } else { Ok(()) };
        }
        self.requests_before_login += 1;
        match (is_login || key == ApiVersionsRequest::KEY)
            && self.requests_before_login <= MAX_REQUESTS_BEFORE_LOGIN
        {
            true => Ok(()),
            false => Err(Refusal::NotLoggedIn(key)),
        }
    }
}
