//! The follower's end of a connection: it fetches one shard's partitions from one leader.
//! `wire::peer::ReplicaFetchRequest` describes the protocol.

mod delays;
mod streams;

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cluster::client::{CallError, Connection};
use cluster::config::Side;
use delays::{FIRST_DELAY, back_off, longest_silence};
use streams::Streams;
use tokio::time::sleep;
use wire::peer::{ReplicaAckRequest, ReplicaFetchRequest, ReplicaFetchResponse};
use wire::{BrokerEpoch, NodeId, platform};

use super::rules::OPEN_FETCHES;
use super::shared::Shared;
use super::{Inbox, ReplicaMap};

pub struct Fetcher {
    shared: Arc<Shared>,
    leader: NodeId,
    broker_epoch: BrokerEpoch,
    streams: Streams,
    /// How long a response may take beyond the fetch's maximum wait. This grows on a slow link.
    patience: Duration,
    reconnect_delay: Duration,
    /// The first failure since the last response.
    failed_at: Option<Instant>,
    /// When the leader's entry among the peers was last refreshed.
    noted_at: Option<Instant>,
}

impl Fetcher {
    pub fn new(
        shared: Arc<Shared>,
        replicas: Weak<ReplicaMap>,
        leader: NodeId,
        broker_epoch: BrokerEpoch,
        inbox: Arc<Inbox>,
    ) -> Self {
        Self {
            leader,
            broker_epoch,
            streams: Streams::new(shared.clone(), replicas, leader, inbox),
            patience: shared.config.session_timeout,
            shared,
            reconnect_delay: FIRST_DELAY,
            failed_at: None,
            noted_at: None,
        }
    }

    pub async fn run(mut self) {
        loop {
            while self.streams.is_empty() {
                self.streams.changed().await;
                self.streams.forget_unfollowed();
            }
            let Err(error) = self.session().await else { continue };
            tracing::debug!("fetching from broker {} failed: {error}", self.leader);
            if matches!(error, CallError::TimedOut) {
                self.patience = (self.patience * 2).min(self.shared.config.replica_socket_timeout);
            }
            let failed_at = *self.failed_at.get_or_insert_with(platform::now);
            self.shared.update_peer(self.leader, |peer| peer.lost_at = Some(failed_at));
            sleep(self.reconnect_delay).await;
            self.reconnect_delay = back_off(self.reconnect_delay, &self.shared);
            self.streams.restate_all();
        }
    }

    /// Returns when no partition of this shard follows the leader any more, or when the cluster's format has changed.
    async fn session(&mut self) -> Result<(), CallError> {
        let mut connection = self.shared.connect(self.leader).await?;
        self.shared.update_peer(self.leader, |peer| peer.lost_at = None);
        let is_pipelined = self.may_pipeline();
        let longest_wait = self.shared.config.replica_fetch_wait_max.min(longest_silence(&self.shared));
        let mut open = 0;
        let mut heard_at = platform::now();
        let mut overdue = pin!(sleep(longest_wait + self.patience));
        let mut has_interrupted = false;
        while !self.streams.is_empty() && is_pipelined == self.may_pipeline() {
            let asked = async {
                if is_pipelined || open == 0 {
                    return self.ask(&mut connection, &mut open, is_pipelined, longest_wait).await;
                }
                has_interrupted = true;
                connection.interject(0, &ReplicaAckRequest::default()).await
            };
            tokio::select! {
                biased;
                asked = asked => asked?,
                () = &mut overdue => return Err(CallError::TimedOut),
            }
            let response = tokio::select! {
                biased;
                response = connection.receive_oldest::<ReplicaFetchRequest>(0, open) => response?,
                () = self.streams.changed(), if !has_interrupted => continue,
                () = &mut overdue => return Err(CallError::TimedOut),
            };
            open -= 1;
            has_interrupted = false;
            let now = platform::now();
            let was_prompt = now - heard_at < longest_wait + self.shared.config.session_timeout / 2;
            self.note_response(&response, now, was_prompt);
            self.streams.deliver(response).await;
            heard_at = platform::now();
            overdue.as_mut().reset((heard_at + longest_wait + self.patience).into());
        }
        self.streams.restate_all();
        Ok(())
    }

    fn may_pipeline(&self) -> bool {
        self.shared.image.load().cluster.format >= 2
    }

    /// States the positions that have changed, and opens as many fetches as there should be.
    async fn ask(
        &mut self,
        connection: &mut Connection,
        open: &mut usize,
        is_pipelined: bool,
        longest_wait: Duration,
    ) -> Result<(), CallError> {
        let config = &self.shared.config;
        let mut positions = self.streams.positions(is_pipelined).await;
        // The next fetch can carry the acknowledgement that is about to follow.
        let may_wait = positions.is_empty() && self.streams.is_holding();
        let mut wanted = if is_pipelined && !may_wait { OPEN_FETCHES } else { 1 };
        let mut wait = longest_wait;
        let mut allowance = u32::MAX;
        if self.shared.throttles.is_limiting(Side::Follower) {
            // The allowance is renewed with each fetch, so none may queue behind another.
            wanted = 1;
            let mut throttle = self.shared.throttles[Side::Follower].lock();
            let now = platform::now();
            allowance = throttle.allowance(now).try_into().unwrap_or(u32::MAX);
            if allowance == 0 {
                wait = wait.min(throttle.delay(now).max(FIRST_DELAY));
            }
        }
        if *open >= wanted && !positions.is_empty() {
            let follower = config.node_id;
            let request =
                ReplicaAckRequest { follower, broker_epoch: self.broker_epoch, positions, allowance };
            return connection.interject(0, &request).await;
        }
        while *open < wanted {
            let request = ReplicaFetchRequest {
                follower: config.node_id,
                broker_epoch: self.broker_epoch,
                wait_ms: wait.as_millis() as u32,
                min_bytes: config.replica_fetch_min_bytes as u32,
                max_bytes: config.replica_fetch_response_max_bytes as u32,
                partition_max_bytes: config.replica_fetch_max_bytes as u32,
                positions: std::mem::take(&mut positions),
                allowance,
            };
            connection.send(0, &request).await?;
            *open += 1;
        }
        Ok(())
    }

    fn note_response(&mut self, response: &ReplicaFetchResponse, now: Instant, was_prompt: bool) {
        self.reconnect_delay = FIRST_DELAY;
        self.failed_at = None;
        if was_prompt {
            self.patience = self.shared.config.session_timeout;
        }
        if self.noted_at.is_none_or(|at| now >= at + self.shared.peer_precision()) {
            self.noted_at = Some(now);
            let has_records = response.partitions.iter().any(|(_, answer)| !answer.records.is_empty());
            self.shared.update_peer(self.leader, |peer| {
                peer.answered_at = peer.answered_at.max(Some(now));
                peer.copied_at = peer.copied_at.max(has_records.then_some(now));
            });
        }
    }
}
