//! What a leader does with its followers' positions, and what it has for them.

use std::sync::Arc;

use cluster::config::Side;
use log::View;
use tokio::sync::oneshot;
use wire::inspect::Obstacle;
use wire::peer::{Compaction, PartitionResponse, Position};
use wire::{BrokerEpoch, ErrorCode, NodeId, Offset, platform};

use super::{Replica, Role, State};
use crate::replication::Inbox;
use crate::replication::rules::follower::find_divergence;
use crate::replication::rules::leader::Ends;
use crate::replication::rules::pace::Reading;

/// What a leader makes of a follower's position.
pub enum Acknowledged {
    /// The follower's log is a prefix of the leader's.
    Counted,
    /// The follower gets this answer, and no records.
    Refused(PartitionResponse),
    /// The follower ends below the leader's start, and the leader must first read where its first batch begins.
    NeedsFirstBatch,
    /// The follower cannot continue its log, and must start over.
    OutOfRange,
}

/// What a follower has been sent since it stated its position.
#[derive(Clone, Copy)]
pub struct Sent {
    pub end: Offset,
    pub high_watermark: Offset,
    /// A response has named the partition, so the follower will state its position again.
    pub is_answered: bool,
}

/// How much of one partition a response may take.
pub struct Room {
    /// 0 while the follower has too many responses to acknowledge.
    pub max_bytes: usize,
    /// What is left of the follower's allowance for its throttled replicas.
    pub allowance: usize,
}

/// What a leader has for a follower.
pub enum Offer {
    Nothing,
    /// Only the high watermark has moved, and nobody waits for the follower to hear that.
    HighWatermark(PartitionResponse),
    /// An answer without records, which must leave at once.
    Urgent(PartitionResponse),
    /// There are records, and a throttle holds them back.
    Throttled(Side),
    Records(OfferedRecords),
}

/// The caller reads the records from `log`, and adds them to the response.
pub struct OfferedRecords {
    pub response: PartitionResponse,
    pub log: Arc<View>,
    pub max_bytes: usize,
    /// Commits wait for this follower.
    pub is_awaited: bool,
    /// The records count against the leader's throttle.
    pub throttles_leader: bool,
}

impl OfferedRecords {
    pub fn throttled_by(&self) -> Option<Side> {
        self.throttles_leader.then_some(Side::Leader).or(self.response.is_throttled.then_some(Side::Follower))
    }
}

impl State {
    /// A leader that was elected halfway through its own copy has heard of tombstones beyond what it has compacted.
    /// No follower could come that far by copying this leader, so the leader does not demand it.
    fn compaction_for_followers(&self) -> Compaction {
        let own = self.log.compaction();
        let tombstone_removal = own.tombstone_removal.max(self.decided.tombstone_removal);
        Compaction { tombstone_removal: tombstone_removal.min(own.cleaner_checkpoint), ..own }
    }
}

impl Replica {
    /// Counts a follower's position. `first_batch` is what `Acknowledged::NeedsFirstBatch` asked for, if it is known.
    pub(in crate::replication) fn acknowledge(
        self: &Arc<Self>,
        follower: NodeId,
        broker_epoch: BrokerEpoch,
        position: &Position,
        first_batch: Option<(&View, Offset)>,
    ) -> Acknowledged {
        let refuse = |code| Acknowledged::Refused(PartitionResponse::refusal(code));
        self.update(|state| {
            if let Err(code) = state.leader(Some(position.leader_epoch)) {
                return refuse(code);
            }
            if !state.partition.replicas.contains(&follower) {
                return refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER);
            }
            if broker_epoch < self.shared.peers.load().get(follower).epoch {
                return refuse(ErrorCode::STALE_BROKER_EPOCH);
            }
            let log = &*state.log;
            let log_start = match first_batch.filter(|(read_from, _)| read_from.start() == log.start()) {
                _ if position.end >= log.start() => log.start(),
                Some((_, first_batch)) => first_batch,
                None => return Acknowledged::NeedsFirstBatch,
            };
            if position.end >= log_start
                && let Some(divergence) = find_divergence(log, position.last_epoch, position.end)
            {
                return Acknowledged::Refused(PartitionResponse {
                    diverging_epoch: divergence.epoch,
                    diverging_end: Some(divergence.end),
                    log_start,
                    ..PartitionResponse::default()
                });
            }
            if !(log_start..=log.end()).contains(&position.end) {
                return Acknowledged::OutOfRange;
            }
            self.count_position(state, follower, broker_epoch, position);
            Acknowledged::Counted
        })
    }

    fn count_position(
        &self,
        state: &mut State,
        follower: NodeId,
        broker_epoch: BrokerEpoch,
        position: &Position,
    ) {
        // Until the follower has heard which tombstones are gone, it may yet have to discard its log, and must not join.
        let may_start_over = position.tombstone_removal < state.compaction_for_followers().tombstone_removal;
        let Role::Leader(leadership) = &mut state.role else { return };
        let rules = &mut leadership.rules;
        // This position may be stale, from an abandoned connection. The current session must ask the follower again.
        if !rules.has_heard(follower, position) {
            state.followers.wake(self.id);
        }
        rules.acknowledge_cleaning(follower, position.start, position.cleaner_checkpoint);
        rules.acknowledge_room(follower, position.is_full);
        // This finishes a deletion that an earlier leader began. With no epoch, nothing shows that the logs match.
        if position.last_epoch.is_some() && rules.want_start(position.next_start) {
            state.followers.wake(self.id);
        }
        if !may_start_over || rules.maximal_isr_holds(follower) {
            let ends = Ends { end: position.end, synced: position.synced_end };
            rules.acknowledge(follower, broker_epoch, ends, platform::now());
        }
    }

    /// What the follower has not heard yet. `inbox` is told of the replica's next change.
    pub(in crate::replication) fn offer(
        &self,
        follower: NodeId,
        position: &Position,
        sent: Sent,
        room: Room,
        inbox: &Arc<Inbox>,
    ) -> Offer {
        let state = &mut *self.state.lock();
        state.followers.add(inbox);
        let leader = match state.leader(Some(position.leader_epoch)) {
            Ok(leader) if state.partition.replicas.contains(&follower) => leader,
            Ok(_) => return Offer::Urgent(PartitionResponse::refusal(ErrorCode::NOT_LEADER_OR_FOLLOWER)),
            Err(code) => return Offer::Urgent(PartitionResponse::refusal(code)),
        };
        let mut response = PartitionResponse {
            log_start: leader.wanted_start(),
            high_watermark: state.high_watermark,
            compaction: state.compaction_for_followers(),
            needs_sync: self.durability().is_synced(),
            ..PartitionResponse::default()
        };
        if sent.end < state.log.end() {
            if room.max_bytes == 0 {
                return Offer::Nothing;
            }
            let now = platform::now();
            let is_awaited = leader.awaits(follower, &self.shared.peers.load(), now);
            let throttle = &self.shared.throttles[Side::Leader];
            let throttles_leader = !is_awaited && throttle.lock().covers(self.id);
            response.is_throttled = !is_awaited && position.is_throttled;
            response.idle_end = state.log.idle_end();
            let allowances = [
                throttles_leader.then(|| (throttle.lock().allowance(now), Side::Leader)),
                response.is_throttled.then_some((room.allowance, Side::Follower)),
            ];
            let max_bytes = match allowances.into_iter().flatten().min_by_key(|&(bytes, _)| bytes) {
                Some((0, side)) => return Offer::Throttled(side),
                Some((bytes, _)) => bytes.min(room.max_bytes),
                None => room.max_bytes,
            };
            return Offer::Records(OfferedRecords {
                response,
                log: state.log.clone(),
                max_bytes,
                is_awaited,
                throttles_leader,
            });
        }
        // The leader forgets the position of a follower that leaves the ISR, and must ask for it again.
        let known = leader.ends_of(follower);
        let is_forgotten =
            known.is_none_or(|known| known.end < position.end || known.synced < position.synced_end);
        let is_out_of_step = is_forgotten
            || position.next_start < response.log_start
            || !leader.has_heard(follower, position)
            || position.tombstone_removal < response.compaction.tombstone_removal;
        let has_moved = sent.high_watermark < state.high_watermark;
        if is_out_of_step && !sent.is_answered && sent.end == position.end
            || has_moved && position.has_readers
        {
            Offer::Urgent(response)
        } else if has_moved {
            Offer::HighWatermark(response)
        } else {
            Offer::Nothing
        }
    }

    /// Deletes the records below an offset, or else all that are committed (KIP-107). The receiver hears once every
    /// replica that could be elected has stored the new start. It fails if this leadership ends first.
    pub fn delete_records(
        self: &Arc<Self>,
        below: Option<Offset>,
    ) -> Result<oneshot::Receiver<()>, ErrorCode> {
        let config = self.config();
        self.update(|state| {
            let high_watermark = state.high_watermark;
            let is_copy = state.partition.lineage.is_copy();
            let leadership = state.leadership(None)?;
            if config.compacted && !config.deletes || is_copy {
                return Err(ErrorCode::POLICY_VIOLATION);
            }
            let is_certain = leadership.rules.knows_high_watermark();
            let offset = match below {
                Some(offset) if (Offset(0)..=high_watermark).contains(&offset) => offset,
                None if is_certain => high_watermark,
                Some(offset) if is_certain || offset < Offset(0) => {
                    return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
                }
                // Clients retry this error.
                _ => return Err(ErrorCode::LEADER_NOT_AVAILABLE),
            };
            leadership.awaiting_start.forget_abandoned();
            let done = leadership.awaiting_start.add(offset);
            self.want_start(state, offset);
            Ok(done)
        })
    }

    /// Has a leader delete the records below `offset`, for retention or for a mirror.
    pub(crate) fn expire(self: &Arc<Self>, offset: Offset) {
        self.update(|state| self.want_start(state, offset));
    }

    /// Call it after trying to repair. A leader resigns if it still has damage that stops its followers.
    pub(in crate::replication) fn resign_if_unfit(self: &Arc<Self>) {
        self.update(|state| {
            if let Role::Leader(leadership) = &mut state.role {
                leadership.rules.is_unfit = state.log.damage_above(state.high_watermark).is_some();
            }
        });
    }

    /// What a leader has seen of its followers' pace since it was last asked.
    pub(in crate::replication) fn read_pace(&self) -> Vec<Reading> {
        let Role::Leader(leadership) = &mut self.state.lock().role else { return Vec::new() };
        leadership.pace.read(
            &leadership.rules,
            &self.shared.peers.load(),
            self.shared.config.stall.limit,
            platform::now(),
        )
    }

    /// If this leader is its whole ISR and has records to commit, the receiver hears once its sync has committed them.
    pub fn lone_commit(&self) -> Option<oneshot::Receiver<()>> {
        let state = &mut *self.state.lock();
        let end = state.log.end();
        let is_lone = state.partition.isr.len() == 1 && !state.partition.is_under_min_isr();
        let is_pending = is_lone && state.high_watermark < end;
        Some(state.leadership(None).ok().filter(|_| is_pending)?.awaiting_commit.add(end))
    }

    /// What keeps this replica from taking writes, if the metadata makes it the leader.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let state = self.state.lock();
        let me = self.shared.config.node_id;
        let Role::Leader(leadership) = &state.role else {
            return (state.partition.leader == Some(me)).then_some(Obstacle::NoLog);
        };
        let now = platform::now();
        let unheard = leadership.rules.unheard_isr(&self.shared.peers.load(), now);
        let commit_wait = leadership.pace.commit_wait(now);
        if state.log.dir().is_full() {
            Some(Obstacle::FullDisks(vec![me]))
        } else if leadership.rules.is_held_up_by_full_followers() {
            Some(Obstacle::FullDisks(leadership.rules.full_followers().collect()))
        } else if !unheard.is_empty() {
            Some(Obstacle::Unheard(unheard))
        } else {
            (commit_wait > self.shared.config.session_timeout).then_some(Obstacle::SlowCommit)
        }
    }

    /// By how many offsets the slowest follower that has fetched from this leader trails it.
    pub fn longest_lag(&self) -> i64 {
        let state = self.state.lock();
        let followers =
            state.partition.replicas.iter().filter_map(|&id| state.leader(None).ok()?.ends_of(id));
        followers.map(|ends| state.log.end() - ends.end).max().unwrap_or(0)
    }
}
