//! The state of one connection: who the caller is, its login, its throttle and its borrowed memory.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use broker::replication::FetchSession;
use bytes::Bytes;
use cluster::client::{Loan, Pool, Purpose, Secured};
use cluster::metadata::Image;
use cluster::security::sasl::{Authenticator, Grant};
use cluster::security::{Guard, Policy, Principal};
use control::controller::Presence;
use tokio::sync::SetOnce;
use wire::access::QuotaKind;
use wire::{DecodeError, Request, frame, platform};

use super::metering::{Meters, Stopwatch};
use super::produce;
use super::session::Session;
use super::share::OpenedSession;
use crate::clients::Line;

/// How one listener authenticates and authorizes its callers.
pub struct ListenerSecurity {
    pub listener: Arc<str>,
    /// Other nodes use this listener, so it also serves the requests between nodes.
    pub may_be_peer: bool,
    pub policy: Arc<Policy>,
    pub sasl: Option<Authenticator>,
    /// On a controller's listener: how to call the other voters.
    pub to_voters: Option<Arc<Secured>>,
    pub failed_login_delay: Duration,
}

/// What a connection's reading and writing sides tell each other.
#[derive(Default)]
pub struct Signs {
    /// Set when nobody is left to read a reply.
    pub is_gone: SetOnce<()>,
    /// The SCRAM password with which the caller logged in.
    pub grant: OnceLock<Grant>,
    pub stopwatch: Stopwatch,
}

/// A request that needs no more memory than this does not borrow from the pool.
const FREE_WORK_BYTES: usize = 16 << 10;

pub struct Caller {
    pub(super) principal: Principal,
    pub host: IpAddr,
    /// The client id of the latest request.
    pub client_id: String,
    /// The listener's name. Addresses in responses are those of the same listener.
    pub listener: Arc<str>,
    pub(super) listener_security: Arc<ListenerSecurity>,
    /// `None` on a listener without SASL.
    pub(super) session: Option<Box<Session>>,
    /// Whether ACLs apply to this caller.
    pub(super) is_bound: bool,
    /// How long a quota delays the caller's next request.
    pub(super) pause: Option<(QuotaKind, Duration)>,
    pub(super) meters: Meters,
    /// Where the caller's requests are counted. `None` if the caller is a node.
    pub line: Option<Arc<Line>>,
    /// Whether `line` has been told a client id.
    pub(super) is_identified: bool,
    /// Whether the connection has counted against its address's quota.
    pub is_connection_charged: bool,
    /// Judged by the software name and version in the caller's ApiVersions request (KIP-511).
    pub(super) is_librdkafka: bool,
    /// The caller connected soon after the broker's start, and has sent only what a stalled producer sends.
    /// See `stall`.
    pub may_be_stalled: bool,
    pub signs: Arc<Signs>,
    pub(super) pool: Arc<Pool>,
    /// Memory borrowed for the current request and its reply.
    pub loan: Option<Loan>,
    pub(super) writer: produce::Writer,
    /// When the connection opened, or the broker last answered a step of a transaction on it.
    pub(super) last_step_at: Instant,
    /// Set if the caller is a follower.
    pub(super) fetch_session: Option<Arc<FetchSession>>,
    /// The share sessions that end with this connection.
    pub(super) share_sessions: Vec<OpenedSession>,
    pub(super) presence: Option<Presence>,
}

impl Caller {
    pub fn new(
        listener_security: Arc<ListenerSecurity>,
        principal: Principal,
        host: IpAddr,
        pool: Arc<Pool>,
    ) -> Self {
        Self {
            is_bound: listener_security.policy.binds(&principal),
            principal,
            host,
            client_id: String::new(),
            listener: listener_security.listener.clone(),
            session: listener_security.sasl.as_ref().map(|_| Box::default()),
            listener_security,
            pause: None,
            meters: Meters::default(),
            line: None,
            is_identified: false,
            is_connection_charged: false,
            is_librdkafka: false,
            may_be_stalled: false,
            signs: Arc::default(),
            pool,
            loan: None,
            writer: Default::default(),
            last_step_at: platform::now(),
            fetch_session: None,
            share_sessions: Vec::new(),
            presence: None,
        }
    }

    /// Whether the caller has logged in, or needs no login.
    pub fn is_admitted(&self) -> bool {
        self.session.as_ref().is_none_or(|it| it.has_logged_in())
    }

    /// After this much silence, closing the connection may wake its client.
    pub fn stall_limit(&self) -> Option<Duration> {
        (self.is_librdkafka && self.may_be_stalled).then_some(super::stall::SILENCE)
    }

    /// Whether the login has failed. The connection then closes once its replies are sent.
    pub fn is_turned_away(&self) -> bool {
        self.session.as_ref().is_some_and(|it| it.has_failed())
    }

    /// Runs `work`, and cancels it if the connection closes first. `work` must be safe to cancel.
    pub(super) async fn unless_gone<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.signs.is_gone.wait() => None,
            outcome = work => Some(outcome),
        }
    }

    /// Waits for the memory that the present request needs. False if the connection closes first.
    pub(super) async fn borrow(&mut self, bytes: usize) -> bool {
        if bytes > FREE_WORK_BYTES {
            self.loan = self.unless_gone(self.pool.borrow(Purpose::Work, bytes)).await;
        }
        bytes <= FREE_WORK_BYTES || self.loan.is_some()
    }

    /// Decodes a request, and borrows the memory that the decoded form takes. `None` if the connection closes first.
    pub(super) async fn decode<R: Request>(
        &self,
        body: Bytes,
        version: i16,
    ) -> Result<Option<(R, Option<Loan>)>, DecodeError> {
        let (request, bytes) = frame::decode_measured_request(body.clone(), version)?;
        if bytes <= FREE_WORK_BYTES {
            return Ok(Some((request, None)));
        }
        if let Some(loan) = self.pool.try_borrow(Purpose::Decoded, bytes) {
            return Ok(Some((request, Some(loan))));
        }
        // The decoded request would hold its memory during the wait, so drop it and decode again afterwards.
        drop(request);
        let Some(loan) = self.unless_gone(self.pool.borrow(Purpose::Decoded, bytes)).await else {
            return Ok(None);
        };
        Ok(Some((frame::decode_request(body, version)?, Some(loan))))
    }

    pub(super) fn guard(&self, image: &Arc<Image>, request: &'static str) -> Guard {
        Guard::new(
            self.listener_security.policy.clone(),
            image.clone(),
            (self.principal.clone(), self.host),
            request,
        )
    }

    /// Logs an administrative change.
    pub(super) fn audit(&self, what: impl Display) {
        tracing::info!("audit: {} at {} {what}", self.principal, self.host);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use wire::kafka::DeleteGroupsRequest;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_decodes_to_much_waits_for_memory_until_its_connection_closes() {
        let listener_security = ListenerSecurity {
            listener: "CLIENT".into(),
            may_be_peer: false,
            policy: Arc::default(),
            sasl: None,
            to_voters: None,
            failed_login_delay: Duration::ZERO,
        };
        let host = [127, 0, 0, 1].into();
        let caller =
            Caller::new(Arc::new(listener_security), Principal::anonymous(), host, Pool::new(1 << 20));
        let request = DeleteGroupsRequest { groups_names: vec![String::new(); 10_000] };
        let encoded = frame::encode_request(&request, 2, 0, "");
        let (_, body) = frame::RequestHeader::split(encoded.slice(4..)).unwrap();
        let decode = || caller.decode::<DeleteGroupsRequest>(body.clone(), 2);

        let first = decode().await.unwrap().unwrap();
        assert!(decode().now_or_never().is_none());
        drop(first);
        let _second = decode().await.unwrap().unwrap();
        caller.signs.is_gone.set(()).unwrap();
        assert!(decode().await.unwrap().is_none());
    }
}
