//! One partition on one broker: its log, its role, and what follows from each change of either.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::config::{NodeConfig, TopicConfig};
use cluster::metadata::Partition;
use cluster::metrics::Traffic;
use log::{Log, LogConfig};
use parking_lot::RwLock;
use tokio::sync::Mutex;
use wire::inspect::ReplicaDescription;
use wire::peer::LogReport;
use wire::platform::{self, Task};
use wire::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId};

use super::follower::Epochs;
use super::gaps::Gaps;
use super::inbox::{Inbox, Watchers};
use super::leader::{Ends, Leader, Limits};
use super::reports::Report;
use super::shared::Shared;
use super::waiters::Waiters;

/// A new controller has not heard what the old one was told, so a report that stands is repeated.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct Replica {
    pub id: PartitionId,
    /// As in `orders:0`.
    pub name: String,
    pub traffic: Arc<Traffic>,
    pub(super) shared: Arc<Shared>,
    /// Outside the lock, so that batches are checked outside it.
    pub(super) config: RwLock<TopicConfig>,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub log: Log,
    pub partition: Arc<Partition>,
    pub role: Role,
    pub high_watermark: Offset,
    /// Consumers, which wait for the high watermark.
    pub readers: Watchers,
    pub has_served_as_follower: bool,
    /// Followers, which wait for the log's end too.
    pub feeds: Watchers,
    /// The sync that the topic's settings have called for, while it runs.
    pub sync: Option<Task>,
    /// What the last leader that it followed said.
    pub leader_needs_sync: bool,
    /// Bytes appended since the last checkpoint began.
    pub growth: usize,
    /// When the steady write-back last gave it one.
    pub written_back_at: Option<Instant>,
    /// Whether it is in `Shared::dirty`, and in `Shared::restless`.
    pub is_dirty: bool,
    is_restless: bool,
    reported: Option<(Report, Instant)>,
}

pub(super) enum Role {
    /// The partition has no leader, or this replica's disk has failed.
    Idle,
    Leader(Box<Leadership>),
    /// With the inbox of the task that fetches from the leader.
    Follower(NodeId, Arc<Inbox>),
    /// The node is stopping, or no longer has this replica.
    Closed,
}

pub(super) struct Leadership {
    pub rules: Leader,
    pub awaiting_commit: Waiters,
    pub awaiting_sync: Waiters,
    pub awaiting_start: Waiters,
    pub gaps: Gaps,
}

impl Epochs for Log {
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        self.end_of_epoch(epoch)
    }
}

pub(super) fn log_config(topic: &TopicConfig, node: &NodeConfig) -> LogConfig {
    LogConfig {
        segment_bytes: topic.segment_bytes,
        segment_ms: topic.segment_ms,
        segment_jitter_ms: topic.segment_jitter_ms,
        index_interval_bytes: topic.index_interval_bytes.into(),
        producer_expiry_ms: node.producer_id_expiration.as_millis() as i64,
    }
}

impl State {
    pub fn ends(&self) -> Ends {
        Ends { end: self.log.end(), synced: self.log.synced_end() }
    }

    /// Refuses a client whose idea of the leader epoch, if it has one, is not this replica's.
    pub fn check(&self, epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        match epoch {
            _ if self.log.dir().is_failed() => Err(ErrorCode::KAFKA_STORAGE_ERROR),
            Some(epoch) if epoch < self.partition.leader_epoch => Err(ErrorCode::FENCED_LEADER_EPOCH),
            Some(epoch) if epoch > self.partition.leader_epoch => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ => Ok(()),
        }
    }

    pub fn leader(&self, epoch: Option<LeaderEpoch>) -> Result<&Leader, ErrorCode> {
        self.check(epoch)?;
        match &self.role {
            Role::Leader(leadership) => Ok(&leadership.rules),
            _ => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        }
    }

    /// Why the replica cannot do all its work, if it cannot.
    fn problem(&self) -> Option<String> {
        let dir = self.log.dir();
        if dir.is_failed() {
            Some(format!("{} has failed; mend or replace it, and restart the broker", dir.path().display()))
        } else if let Some(damage) = self.log.damage() {
            let (first, last) = (damage.start, damage.end + -1);
            Some(format!("offsets {first} to {last} are damaged, and no replica has given a good copy yet"))
        } else {
            dir.is_full().then(|| format!("{} is nearly full; free some space", dir.path().display()))
        }
    }
}

impl Replica {
    pub(super) fn new(
        id: PartitionId,
        name: String,
        log: Log,
        config: TopicConfig,
        shared: Arc<Shared>,
    ) -> Self {
        let state = State {
            high_watermark: log.stored_high_watermark().clamp(log.start(), log.end()),
            log,
            partition: Arc::default(),
            role: Role::Idle,
            readers: Watchers::default(),
            has_served_as_follower: false,
            feeds: Watchers::default(),
            sync: None,
            leader_needs_sync: false,
            growth: 0,
            written_back_at: None,
            is_dirty: false,
            is_restless: false,
            reported: None,
        };
        let traffic = shared.meters.traffic.of(id.topic);
        Self { id, name, traffic, shared, config: RwLock::new(config), state: Mutex::new(state) }
    }

    /// Takes the role that the controller has given it. `fetcher` is that of another broker that leads.
    pub(super) async fn assume(
        self: &Arc<Self>,
        partition: Arc<Partition>,
        config: TopicConfig,
        fetcher: Option<Arc<Inbox>>,
    ) {
        let state = &mut *self.state.lock().await;
        let (node, now) = (&self.shared.config, platform::now());
        state.log.configure(log_config(&config, node));
        *self.config.write() = config;
        // No checksum covers a batch's epoch, and recovery cannot know which have existed.
        if state.log.last_epoch() > Some(partition.leader_epoch) {
            let (_, end) = state.log.end_of_epoch(partition.leader_epoch);
            tracing::error!(
                "{}: the batch at offset {end} has a damaged epoch; cutting the log there",
                self.name
            );
            if let Err(error) = state.log.truncate(end).await {
                state.log.dir().fail(&error);
            }
            state.high_watermark = state.high_watermark.min(state.log.end());
        }
        if partition.leader == Some(node.node_id) && !matches!(state.role, Role::Closed) {
            self.hide_deleted(state, partition.least_start).await;
        }
        let is_same_epoch = state.partition.leader_epoch == partition.leader_epoch;
        match (&mut state.role, partition.leader.zip(fetcher)) {
            (Role::Closed, _) => return,
            (Role::Leader(leadership), _) if is_same_epoch => leadership.rules.update(partition.clone(), now),
            (_, Some((leader, fetcher))) => {
                fetcher.post(self.id);
                state.role = Role::Follower(leader, fetcher);
            }
            _ if partition.leader == Some(node.node_id) => {
                let limits = Limits { lag: node.replica_lag_time_max, session: node.session_timeout };
                let mut rules =
                    Leader::new(partition.clone(), state.ends(), state.high_watermark, limits, now);
                match &mut state.role {
                    // Nobody led in between, so the waiting producers' records are where they were.
                    Role::Leader(leadership)
                        if state.partition.leader_epoch.next() == partition.leader_epoch =>
                    {
                        rules.want_start(leadership.rules.wanted_start());
                        leadership.rules = rules;
                    }
                    role => {
                        let [awaiting_commit, awaiting_sync, awaiting_start] = <[Waiters; 3]>::default();
                        *role = Role::Leader(Box::new(Leadership {
                            rules,
                            awaiting_commit,
                            awaiting_sync,
                            awaiting_start,
                            gaps: Gaps::default(),
                        }));
                    }
                }
            }
            _ => state.role = Role::Idle,
        }
        self.count_isr_change(&state.partition, &partition);
        state.partition = partition;
        if state.log.damage().is_some() {
            self.shared.damaged.post(self.id);
        }
        if state.log.synced_end() < state.log.end() {
            self.mark_dirty(state);
        }
        self.wake_all(state);
        self.settle(state, now);
    }

    /// Ends its service for good. The log stays as it is.
    pub(super) async fn close(&self) {
        let state = &mut *self.state.lock().await;
        state.role = Role::Closed;
        self.wake_all(state);
    }

    /// Acts on the time that has passed.
    pub(super) async fn tick(self: &Arc<Self>) {
        let state = &mut *self.state.lock().await;
        state.is_restless = false;
        if let Role::Leader(leadership) = &mut state.role {
            leadership.awaiting_commit.forget_departed();
        }
        self.settle(state, platform::now());
    }

    /// Does all that follows from the present state. Every change ends with it.
    pub(super) fn settle(self: &Arc<Self>, state: &mut State, now: Instant) {
        if state.log.dir().is_failed() && matches!(state.role, Role::Leader(_) | Role::Follower(..)) {
            state.role = Role::Idle;
            self.wake_all(state);
        }
        let (ends, mut high_watermark) = (state.ends(), state.high_watermark);
        let (report, is_at_rest) = match &mut state.role {
            Role::Leader(leadership) => {
                let (rules, peers) = (&mut leadership.rules, &*self.shared.peers.read());
                rules.needs_sync = self.needs_sync();
                rules.log_changed(ends, now);
                high_watermark = rules.advance(peers, now);
                let waits = self.shared.meters.timings.as_ref().map(|it| &it.replication);
                leadership.awaiting_commit.release_timed(high_watermark, waits);
                leadership.awaiting_sync.release(ends.synced);
                (rules.propose(peers, now).cloned().map(Report::Propose), rules.is_at_rest(peers, now))
            }
            Role::Idle => (self.report_when_idle(state), true),
            Role::Follower(..) => (None, true),
            Role::Closed => return,
        };
        self.set_high_watermark(state, high_watermark);
        if (report.is_some() || !is_at_rest) && !std::mem::replace(&mut state.is_restless, true) {
            self.shared.restless.post(self.id);
        }
        let is_fresh =
            |(last, at): &(Report, Instant)| Some(last) == report.as_ref() && now < *at + REPORT_INTERVAL;
        if !state.reported.as_ref().is_some_and(is_fresh) {
            state.reported = report.clone().map(|report| (report, now));
            report.into_iter().for_each(|report| self.shared.outbox.post(self.id, report));
        }
        self.settle_start(state);
        self.settle_tombstones(state);
        self.sync_if_due(state);
    }

    fn report_when_idle(&self, state: &State) -> Option<Report> {
        let State { log, partition, .. } = state;
        if log.dir().is_failed() {
            return Report::of_failure(partition, self.shared.config.node_id);
        }
        // Followers could not get past damage that may have no other copy, so only what precedes it is on offer.
        let end = log.damage_above(state.high_watermark).map_or(log.end(), |damage| damage.start);
        Some(Report::Log(LogReport {
            leader_epoch: partition.leader_epoch,
            last_epoch: log.epoch_at(end + -1),
            end,
            start: log.start(),
        }))
    }

    pub(super) fn set_high_watermark(&self, state: &mut State, high_watermark: Offset) {
        if std::mem::replace(&mut state.high_watermark, high_watermark) != high_watermark {
            self.mark_dirty(state);
            self.wake_all(state);
        }
    }

    fn wake_all(&self, state: &mut State) {
        state.readers.wake(self.id);
        state.feeds.wake(self.id);
    }

    pub(super) fn needs_sync(&self) -> bool {
        self.config.read().flush_messages == Some(1)
    }

    /// Takes the log's directory out of service, unless it is only full.
    pub(super) fn disk_failed(self: &Arc<Self>, state: &mut State, error: &io::Error) -> ApiError {
        // The files of a deleted topic vanish under whatever still used them.
        if !matches!(state.role, Role::Closed) {
            state.log.dir().fail(error);
            self.settle(state, platform::now());
        }
        ErrorCode::KAFKA_STORAGE_ERROR.because(format!("the broker's disk refused: {error}"))
    }

    /// Shows the log, the state acted on, the high watermark and the leader's rules, unless they are in use.
    pub fn try_inspect<T>(
        &self,
        look: impl FnOnce(&Log, &Partition, Offset, Option<&Leader>) -> T,
    ) -> Option<T> {
        let state = self.state.try_lock().ok()?;
        Some(look(&state.log, &state.partition, state.high_watermark, state.leader(None).ok()))
    }

    pub async fn describe(&self) -> ReplicaDescription {
        let state = self.state.lock().await;
        ReplicaDescription {
            partition: self.id,
            log_start: state.log.start(),
            log_end: state.log.end(),
            high_watermark: state.high_watermark,
            size_bytes: state.log.size(),
            problem: state.problem(),
            last_epoch: state.log.last_epoch(),
            compacted_to: state.log.compaction().rewritten,
        }
    }
}
