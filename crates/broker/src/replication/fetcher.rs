//! Fetches from one leader, over one connection, for every partition that follows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cluster::client::{CallError, Connection};
use cluster::config::Side;
use futures_util::{StreamExt, stream};
use log::CONCURRENT_SYNCS;
use tokio::time::{sleep, sleep_until, timeout};
use wire::peer::{NudgeRequest, Position, ReplicaFetchRequest, ReplicaFetchResponse};
use wire::{BrokerEpoch, NodeId, PartitionId, platform};

use super::copy::Next;
use super::shared::Shared;
use super::{Inbox, Replicas};

/// Most refusals mean that the leader is a moment behind on the metadata.
const FIRST_DELAY: Duration = Duration::from_millis(2);

pub struct Fetcher {
    replicas: Weak<Replicas>,
    shared: Arc<Shared>,
    leader: NodeId,
    broker_epoch: BrokerEpoch,
    /// Partitions whose position is news to the leader.
    inbox: Arc<Inbox>,
    /// Those that the last response or nudge named, which the next request must name too.
    answered: BTreeSet<PartitionId>,
    /// What the leader was told and has not answered.
    stated: BTreeMap<PartitionId, Position>,
    setbacks: BTreeMap<PartitionId, Setback>,
    /// How long a response may take beyond its wait. It grows on a link too slow for it.
    patience: Duration,
    reconnect_delay: Duration,
    /// The first failure since the last response.
    failed_at: Option<Instant>,
}

struct Setback {
    delay: Duration,
    /// `None` once it is being tried again.
    retry_at: Option<Instant>,
    got_damage: bool,
}

impl Fetcher {
    pub fn new(
        replicas: &Arc<Replicas>,
        leader: NodeId,
        broker_epoch: BrokerEpoch,
        inbox: Arc<Inbox>,
    ) -> Self {
        Self {
            replicas: Arc::downgrade(replicas),
            shared: replicas.shared.clone(),
            leader,
            broker_epoch,
            inbox,
            answered: BTreeSet::new(),
            stated: BTreeMap::new(),
            setbacks: BTreeMap::new(),
            patience: replicas.shared.config.session_timeout,
            reconnect_delay: FIRST_DELAY,
            failed_at: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            if self.answered.is_empty() && self.setbacks.is_empty() {
                self.inbox.filled().await;
            }
            let Some(replicas) = self.replicas.upgrade() else { return };
            if let Err(error) = self.session(&replicas).await {
                tracing::debug!("fetching from broker {} failed: {error}", self.leader);
                if matches!(error, CallError::TimedOut) && !self.stated.is_empty() {
                    self.patience = (self.patience * 2).min(self.shared.config.replica_socket_timeout);
                }
                let failed_at = *self.failed_at.get_or_insert_with(platform::now);
                self.shared.peers.write().enter(self.leader).lost_at = Some(failed_at);
                // A new connection is a new session, which knows no position.
                self.answered.extend(std::mem::take(&mut self.stated).into_keys());
                sleep(self.reconnect_delay).await;
                self.reconnect_delay = self.longer(self.reconnect_delay);
            }
        }
    }

    /// The leader takes a follower that is silent for a session to be gone.
    fn longest_silence(&self) -> Duration {
        self.shared.config.session_timeout / 4
    }

    fn longer(&self, delay: Duration) -> Duration {
        (delay * 2).min(self.shared.config.replica_fetch_backoff).min(self.longest_silence()).max(FIRST_DELAY)
    }

    /// Returns when nothing follows this leader any more.
    async fn session(&mut self, replicas: &Replicas) -> Result<(), CallError> {
        let shared = self.shared.clone();
        let (config, mut connection) = (&shared.config, None);
        loop {
            let positions = self.positions(replicas).await;
            if self.stated.is_empty() && self.setbacks.is_empty() {
                return Ok(());
            }
            let connection = match &mut connection {
                Some(connection) => connection,
                None => {
                    let made = replicas.connect(self.leader).await?;
                    shared.peers.write().enter(self.leader).lost_at = None;
                    connection.insert(made)
                }
            };
            let (allowance, delay) = {
                let (mut throttle, now) = (shared.throttles[Side::Follower].lock(), platform::now());
                (throttle.allowance(now), throttle.delay(now))
            };
            let mut wait = config.replica_fetch_wait_max.min(self.longest_silence());
            if allowance == 0 {
                wait = wait.min(delay.max(FIRST_DELAY));
            }
            let request = ReplicaFetchRequest {
                follower: config.node_id,
                broker_epoch: self.broker_epoch,
                wait_ms: wait.as_millis() as u32,
                min_bytes: config.replica_fetch_min_bytes as u32,
                max_bytes: config.replica_fetch_response_max_bytes as u32,
                partition_max_bytes: config.replica_fetch_max_bytes as u32,
                positions,
                allowance: allowance.try_into().unwrap_or(u32::MAX),
            };
            let asked_at = platform::now();
            let exchange = timeout(wait + self.patience, self.exchange(replicas, connection, &request));
            let response = exchange.await.map_err(|_| CallError::TimedOut)??;
            let now = platform::now();
            shared.peers.write().enter(self.leader).answered_at = Some(now);
            (self.reconnect_delay, self.failed_at) = (FIRST_DELAY, None);
            if now < asked_at + wait + config.session_timeout / 2 {
                self.patience = config.session_timeout;
            }
            self.deliver(replicas, response).await;
        }
    }

    async fn positions(&mut self, replicas: &Replicas) -> Vec<(PartitionId, Position)> {
        let (mut due, now) = (std::mem::take(&mut self.answered), platform::now());
        due.append(&mut self.inbox.take());
        due.extend(
            self.setbacks.iter().filter(|(_, it)| it.retry_at.is_some_and(|at| at <= now)).map(|(id, _)| id),
        );
        let mut positions = Vec::with_capacity(due.len());
        for id in due {
            let position = match replicas.get(id) {
                Some(replica) => replica.position(self.leader).await,
                None => None,
            };
            let Some(mut position) = position else {
                self.stated.remove(&id);
                self.setbacks.remove(&id);
                continue;
            };
            if let Some(setback) = self.setbacks.get_mut(&id) {
                (setback.retry_at, position.got_damage) = (None, setback.got_damage);
            }
            position.is_throttled = self.shared.throttles[Side::Follower].lock().covers(id);
            self.stated.insert(id, position);
            positions.push((id, position));
        }
        positions
    }

    async fn exchange(
        &mut self,
        replicas: &Replicas,
        connection: &mut Connection,
        request: &ReplicaFetchRequest,
    ) -> Result<ReplicaFetchResponse, CallError> {
        connection.send(0, request).await?;
        let retry_at = self.setbacks.values().filter_map(|it| it.retry_at).min();
        loop {
            let retry = async {
                match retry_at {
                    Some(at) => sleep_until(at.into()).await,
                    None => std::future::pending().await,
                }
            };
            let synced = tokio::select! {
                biased;
                response = connection.receive::<ReplicaFetchRequest>(0) => return response,
                () = retry => None,
                () = self.inbox.filled() => self.syncs(replicas).await,
            };
            let Some(synced) = synced else { break };
            let nudge = NudgeRequest { follower: request.follower, broker_epoch: self.broker_epoch, synced };
            connection.interject(0, &nudge).await?;
        }
        connection.interject(0, &NudgeRequest::default()).await?;
        connection.receive::<ReplicaFetchRequest>(0).await
    }

    /// The new positions, if only syncs have changed them. Those need no new fetch, which saves a round trip.
    async fn syncs(&mut self, replicas: &Replicas) -> Option<Vec<(PartitionId, Position)>> {
        let (changed, mut synced) = (self.inbox.take(), Vec::new());
        self.answered.extend(&changed);
        for id in changed {
            let stated = Position { got_damage: false, is_throttled: false, ..*self.stated.get(&id)? };
            let position = replicas.get(id)?.position(self.leader).await?;
            let is_a_sync = position.synced_end > stated.synced_end
                && position == Position { synced_end: position.synced_end, ..stated };
            synced.push(is_a_sync.then_some((id, position))?);
        }
        Some(synced)
    }

    async fn deliver(&mut self, replicas: &Replicas, response: ReplicaFetchResponse) {
        let mut copies = Vec::with_capacity(response.partitions.len());
        for (id, news) in response.partitions {
            if news.is_throttled {
                self.shared.throttles[Side::Follower].lock().spend(news.records.len(), platform::now());
            }
            let last = self.setbacks.remove(&id);
            if let Some((position, replica)) = self.stated.remove(&id).zip(replicas.get(id)) {
                copies.push(async move { (id, last, replica.copy(&position, news).await) });
            }
        }
        // Appends finish at once, but each truncation waits for a sync.
        let mut copies = stream::iter(copies).buffer_unordered(CONCURRENT_SYNCS);
        while let Some((id, last, next)) = copies.next().await {
            match next {
                Next::Now => _ = self.answered.insert(id),
                next => {
                    let delay = last.map_or(FIRST_DELAY, |last| self.longer(last.delay));
                    let (retry_at, got_damage) = (Some(platform::now() + delay), next == Next::AfterDamage);
                    self.setbacks.insert(id, Setback { delay, retry_at, got_damage });
                }
            }
        }
    }
}
