//! Connections to the other controllers. They are kept here because openraft makes a new client for each vote.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cluster::client::{CallError, Connection, Dialer};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use wire::platform::{Address, Network};

use super::messages::{RaftRequest, RaftResponse};

/// The time limit of any call, long enough for the slowest disk and link on which a quorum can work.
pub const LONGEST_CALL: Duration = Duration::from_secs(30);
/// The longest time limit of a retry, in multiples of `interval`. A longer limit would delay noticing that a
/// peer is back.
const LONGEST_RENEWAL: u32 = 4;
/// Idle connections to one peer: for heartbeats, entries, a vote and a spare.
const MAX_IDLE: usize = 4;

pub struct Connections {
    pub network: Arc<dyn Network>,
    /// After this long without an answer, a call is made again.
    interval: Duration,
    peers: Mutex<BTreeMap<Address, Peer>>,
    /// The peers that have yet to answer this node's pre-vote.
    polled: Mutex<BTreeSet<Address>>,
    /// The round trip of the last heartbeat that was answered.
    pub round_trip: Mutex<Duration>,
}

#[derive(Default)]
struct Peer {
    dialer: Option<Arc<Dialer>>,
    idle: Vec<Connection>,
    failure: Option<String>,
}

impl Connections {
    pub fn new(network: Arc<dyn Network>, interval: Duration) -> Self {
        Self {
            network,
            interval,
            peers: Mutex::default(),
            polled: Mutex::default(),
            round_trip: Mutex::default(),
        }
    }

    /// Calls a peer. Silence can mean a slow peer or a lost connection, so the first attempt keeps running
    /// while retries run beside it on new connections. The first answer wins.
    pub async fn call(&self, address: &Address, request: &RaftRequest) -> Result<RaftResponse, CallError> {
        let renewed = async {
            let mut limit = self.interval;
            sleep(limit).await;
            self.peers.lock().entry(address.clone()).or_default().failure =
                Some(CallError::TimedOut.to_string());
            loop {
                if let Ok(answer) = timeout(limit, self.exchange(address, None, request)).await {
                    return answer;
                }
                limit = (limit * 2).min(self.interval * LONGEST_RENEWAL);
            }
        };
        let answer = tokio::select! {
            biased;
            answer = self.call_once(address, request) => answer,
            answer = pin!(renewed) => answer,
        };
        self.note(address, answer.as_ref().err());
        answer
    }

    /// Like `call`, for a pre-vote. A candidate asks several times a second, so this returns `None` while the
    /// previous pre-vote to the same peer is unanswered.
    pub async fn poll(
        &self,
        address: &Address,
        request: &RaftRequest,
    ) -> Option<Result<RaftResponse, CallError>> {
        struct Open<'a>(&'a Connections, &'a Address);
        impl Drop for Open<'_> {
            fn drop(&mut self) {
                self.0.polled.lock().remove(self.1);
            }
        }
        let _open = self.polled.lock().insert(address.clone()).then(|| Open(self, address))?;
        Some(self.call(address, request).await)
    }

    pub async fn call_once(
        &self,
        address: &Address,
        request: &RaftRequest,
    ) -> Result<RaftResponse, CallError> {
        let kept = self.peers.lock().get_mut(address).and_then(|peer| {
            peer.idle.retain_mut(|it| it.closed().now_or_never().is_none());
            peer.idle.pop()
        });
        let was_kept = kept.is_some();
        match self.exchange(address, kept, request).await {
            // The idle connection may be stale, if the peer's machine restarted without closing it.
            Err(CallError::Broken(_)) if was_kept => self.exchange(address, None, request).await,
            answer => answer,
        }
    }

    async fn exchange(
        &self,
        address: &Address,
        kept: Option<Connection>,
        request: &RaftRequest,
    ) -> Result<RaftResponse, CallError> {
        let mut connection = match kept {
            Some(connection) => connection,
            None => self.dialer(address).open(LONGEST_CALL).await?,
        };
        let response = connection.call(request, LONGEST_CALL).await?;
        let mut peers = self.peers.lock();
        let idle = &mut peers.entry(address.clone()).or_default().idle;
        idle.truncate(MAX_IDLE - 1);
        idle.push(connection);
        Ok(response)
    }

    fn dialer(&self, address: &Address) -> Arc<Dialer> {
        let new = || Arc::new(Dialer::new(self.network.clone(), address.clone()));
        self.peers.lock().entry(address.clone()).or_default().dialer.get_or_insert_with(new).clone()
    }

    fn note(&self, address: &Address, failure: Option<&CallError>) {
        let mut peers = self.peers.lock();
        let peer = peers.entry(address.clone()).or_default();
        peer.failure = failure.map(CallError::to_string);
        if failure.is_some() {
            peer.idle.clear();
        }
    }

    /// How the last call to each controller failed, if it did.
    pub fn failures(&self) -> Vec<String> {
        let peers = self.peers.lock();
        peers
            .iter()
            .filter_map(|(address, it)| Some(format!("at {address} {}", it.failure.as_ref()?)))
            .collect()
    }
}
