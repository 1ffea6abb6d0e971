//! Gives a replica the role that the metadata names. A change of role takes the log lock, so no append or truncation
//! of the old role is in progress when the new one begins.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cluster::config::{NodeConfig, TopicConfig};
use cluster::metadata::Partition;
use log::LogConfig;
use wire::{LeaderEpoch, Offset, platform};

use super::{Appender, Following, Leadership, Replica, Role, State, Writer};
use crate::replication::Inbox;
use crate::replication::rules::leader::{Leader, Limits};

pub fn log_config(topic: &TopicConfig, node: &NodeConfig) -> LogConfig {
    LogConfig {
        segment_bytes: topic.segment_bytes,
        segment_ms: topic.segment_ms,
        segment_jitter_ms: topic.segment_jitter_ms,
        index_interval_bytes: topic.index_interval_bytes.into(),
        producer_expiry_ms: node.producer_id_expiration.as_millis() as i64,
    }
}

impl Replica {
    /// `fetcher` is set if another broker leads.
    pub(in crate::replication) async fn take_role(
        self: &Arc<Self>,
        partition: Arc<Partition>,
        config: TopicConfig,
        fetcher: Option<Arc<Inbox>>,
    ) {
        let mut writer = self.writer().await;
        if !writer.is_open() {
            return;
        }
        writer.configure(log_config(&config, &self.shared.config));
        *self.config.write() = config;
        writer.truncate_impossible_epochs(partition.leader_epoch).await;
        self.assume_role(writer, partition, fetcher).await;
    }

    pub(super) async fn assume_role(
        self: &Arc<Self>,
        mut writer: Writer<'_>,
        partition: Arc<Partition>,
        fetcher: Option<Arc<Inbox>>,
    ) {
        let leads = partition.leader == Some(self.shared.config.node_id);
        // Setting records aside takes time, so the replica stays idle until a task has made the cut.
        let must_cut = leads && partition.lineage.void_from(|epoch| writer.end_before_epoch(epoch)).is_some();
        if leads && !must_cut {
            writer.hide_deleted(partition.least_start).await;
        }
        writer.publish(|state| {
            if must_cut {
                state.role = Role::Idle;
                self.shared.cutting.post(self.id);
            } else {
                self.change_role(state, &partition, fetcher);
            }
            self.count_isr_change(&state.partition, &partition);
            state.partition = partition.clone();
            if state.log.needs_repair() {
                self.shared.damaged.post(self.id);
            }
            if state.log.synced_end() < state.log.end() {
                self.mark_dirty(state);
            }
            state.wake_all(self.id);
        });
        if let Some(promoted_in) = partition.lineage.promoted_in.filter(|_| leads && !must_cut) {
            Appender { writer, epoch: partition.leader_epoch }.abort_mirrored(promoted_in).await;
        }
    }

    /// Ends the replica's service for good. The log stays as it is.
    pub(in crate::replication) async fn close(self: &Arc<Self>) {
        self.writer().await.publish(|state| {
            state.role = Role::Closed;
            state.wake_all(self.id);
        });
    }

    fn change_role(&self, state: &mut State, partition: &Arc<Partition>, fetcher: Option<Arc<Inbox>>) {
        let node = &self.shared.config;
        let now = platform::now();
        if let Some((leader, fetcher)) = partition.leader.zip(fetcher) {
            fetcher.post(self.id);
            let leader_needs_sync = matches!(&state.role, Role::Follower(before) if before.leader_needs_sync);
            state.role = Role::Follower(Following {
                leader,
                fetcher,
                leader_high_watermark: Offset(0),
                leader_needs_sync,
            });
            return;
        }
        if partition.leader != Some(node.node_id) {
            state.role = Role::Idle;
            return;
        }
        let limits = Limits { lag: node.replica_lag_time_max, session: node.session_timeout };
        let ends = state.ends();
        let elected = || Leader::new(partition.clone(), ends, state.high_watermark, limits, now);
        let epoch_before = state.partition.leader_epoch;
        match &mut state.role {
            Role::Leader(leadership) if epoch_before == partition.leader_epoch => {
                leadership.rules.update(partition.clone(), now);
            }
            // Nobody led in between, so the waiting producers' records are where they were.
            Role::Leader(leadership) if epoch_before.next() == partition.leader_epoch => {
                let wanted_start = leadership.rules.wanted_start();
                leadership.rules = elected();
                leadership.rules.want_start(wanted_start);
            }
            role => {
                *role = Role::Leader(Box::new(Leadership {
                    rules: elected(),
                    awaiting_commit: Default::default(),
                    awaiting_sync: Default::default(),
                    awaiting_start: Default::default(),
                    gaps: Default::default(),
                    pace: Default::default(),
                    tier: None,
                }));
            }
        }
    }

    fn count_isr_change(&self, old: &Partition, new: &Partition) {
        if new.leader == Some(self.shared.config.node_id) && !old.isr.is_empty() {
            let has_others =
                |one: &Partition, other: &Partition| one.isr.iter().any(|id| !other.isr.contains(id));
            self.shared.meters.isr_shrinks.fetch_add(has_others(old, new).into(), Ordering::Relaxed);
            self.shared.meters.isr_expands.fetch_add(has_others(new, old).into(), Ordering::Relaxed);
        }
    }
}

impl Writer<'_> {
    /// No checksum covers a batch's epoch, and recovery cannot know which epochs have existed.
    async fn truncate_impossible_epochs(&mut self, current: LeaderEpoch) {
        if self.last_epoch() > Some(current) {
            let (_, end) = self.end_of_epoch(current);
            let name = &self.replica.name;
            tracing::error!("{name}: the batch at offset {end} has a damaged epoch; cutting the log there");
            if let Err(error) = self.truncate(end).await {
                self.dir().fail(&error);
            }
            self.publish(|_| ());
        }
    }

    /// A new leader may have been away while records were deleted. The leader hides those records before it
    /// serves reads.
    async fn hide_deleted(&mut self, start: Offset) {
        let start = start.min(self.end());
        if start > self.start() {
            self.raise_start(start);
            if let Err(error) = self.checkpoint().await {
                self.dir().fail(&error);
            }
            self.publish(|_| ());
        }
    }
}
