//! What lasts as long as a connection.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::login::Session;
use super::produce;
use crate::controller::Presence;
use crate::metadata::Image;
use crate::replication::Feed;
use crate::security::sasl::Authenticator;
use crate::security::{Guard, Policy, Principal};

/// What one listener demands of its callers.
pub struct Gate {
    pub listener: Arc<str>,
    /// Other nodes use this listener, so it takes their requests too.
    pub may_be_peer: bool,
    pub policy: Arc<Policy>,
    pub sasl: Option<Authenticator>,
    pub failed_login_delay: Duration,
}

pub struct Caller {
    pub(super) principal: Principal,
    pub host: IpAddr,
    /// As its latest request gave it.
    pub client_id: String,
    /// The listener's name. Addresses in responses are those of the same listener.
    pub listener: Arc<str>,
    pub(super) gate: Arc<Gate>,
    /// `None` on a listener without SASL.
    pub(super) session: Option<Box<Session>>,
    /// Whether ACLs apply to it.
    pub(super) is_bound: bool,
    /// How long a quota keeps its next request waiting.
    pub(super) pause: Option<Duration>,
    pub(super) writer: produce::Writer,
    pub(super) feed: Option<Arc<Feed>>,
    pub(super) presence: Option<Presence>,
}

impl Caller {
    pub fn new(gate: Arc<Gate>, principal: Principal, host: IpAddr) -> Self {
        Self {
            is_bound: gate.policy.binds(&principal),
            principal,
            host,
            client_id: String::new(),
            listener: gate.listener.clone(),
            session: gate.sasl.as_ref().map(|_| Box::default()),
            gate,
            pause: None,
            writer: Default::default(),
            feed: None,
            presence: None,
        }
    }

    /// It has logged in, or need not.
    pub fn is_admitted(&self) -> bool {
        self.session.as_ref().is_none_or(|it| it.has_logged_in())
    }

    /// The connection ends once its replies have left.
    pub fn is_turned_away(&self) -> bool {
        self.session.as_ref().is_some_and(|it| it.has_failed())
    }

    pub fn take_pause(&mut self) -> Option<Duration> {
        self.pause.take()
    }

    /// Returns the pause as responses report it.
    pub(super) fn throttle(&mut self, pause: Duration) -> i32 {
        self.pause = Some(pause).filter(|it| !it.is_zero());
        pause.as_millis().try_into().unwrap_or(i32::MAX)
    }

    pub(super) fn guard(&self, image: &Arc<Image>, request: &'static str) -> Guard {
        Guard::new(self.gate.policy.clone(), image.clone(), (self.principal.clone(), self.host), request)
    }

    /// Logs an administrative change.
    pub(super) fn audit(&self, what: impl Display) {
        tracing::info!("audit: {} at {} {what}", self.principal, self.host);
    }
}
