//! What consumers may see of a replica: only records below the high watermark, or the last stable offset.

use std::sync::Arc;

use log::{Excerpt, ReadError};
use wire::batch::Decompressor;
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId, platform};

use super::Inbox;
use super::follower::{Fork, find_fork};
use super::replica::{Replica, Role, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted,
    /// Nothing from the first open transaction on.
    Committed,
}

impl From<i8> for Isolation {
    fn from(level: i8) -> Self {
        if level == 1 { Self::Committed } else { Self::Uncommitted }
    }
}

impl State {
    fn visible_end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark,
            Isolation::Committed => self.log.last_stable(self.high_watermark),
        }
    }
}

pub struct ReadOrder<'a> {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the last batch that the consumer has read.
    pub last_epoch: Option<LeaderEpoch>,
    pub isolation: Isolation,
    pub max_bytes: usize,
    /// The first batch is sent even if it is larger, so that the consumer is never stuck.
    pub at_least_one: bool,
    /// `None` if the consumer is too old to read from followers; empty if it names no rack.
    pub rack: Option<&'a str>,
    /// Another leader may have given the consumer records that this one lacks.
    pub may_be_deposed: bool,
    /// Is told of the replica's next change.
    pub inbox: &'a Arc<Inbox>,
}

#[derive(Default)]
pub struct Read {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub records: Option<Excerpt>,
    /// There are more to see, beyond the limit or in the next segment.
    pub is_partial: bool,
    /// For a reader of committed records: where each transaction that it must skip begins.
    pub aborted: Vec<(Offset, ProducerId)>,
    pub fork: Option<Fork>,
    /// The consumer should read from this replica instead.
    pub nearer: Option<NodeId>,
    /// A follower served it, and time alone can end its right to.
    pub is_from_follower: bool,
}

/// An offset that a client can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Earliest,
    Latest,
    LatestTimestamp,
    AtOrAfter(i64),
}

/// An offset, its record's timestamp if that was asked about, and its leader epoch.
pub type Found = (Offset, Option<i64>, Option<LeaderEpoch>);

impl Replica {
    pub async fn read(self: &Arc<Self>, order: &ReadOrder<'_>) -> Result<Read, ErrorCode> {
        let state = &mut *self.state.lock().await;
        state.check(order.leader_epoch)?;
        state.readers.add(order.inbox);
        let mut read = Read {
            log_start: state.log.start(),
            high_watermark: state.high_watermark,
            last_stable: state.visible_end(Isolation::Committed),
            ..Read::default()
        };
        match &state.role {
            Role::Leader(leadership) => {
                read.fork = find_fork(&state.log, order.last_epoch, order.offset);
                if order.may_be_deposed && (read.fork.is_some() || order.offset > state.log.end()) {
                    return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
                }
                let rack = order.rack.filter(|rack| self.shared.config.follower_reads && !rack.is_empty());
                let (rules, peers) = (&leadership.rules, self.shared.peers.read());
                read.nearer =
                    rack.and_then(|rack| rules.nearby_replica(rack, order.offset, &peers, platform::now()));
            }
            // Only the leader can tell an offset that is too high from one that has not arrived here.
            &Role::Follower(leader, _)
                if order.rack.is_some()
                    && self.is_in_touch(state, leader)
                    && order.offset <= state.log.end() =>
            {
                (read.is_from_follower, state.has_served_as_follower) = (true, true);
            }
            _ => return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        }
        if order.offset < read.log_start || order.offset > state.log.end() && read.fork.is_none() {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let end = state.visible_end(order.isolation);
        if read.fork.is_none() && read.nearer.is_none() && order.offset < end {
            let records = state.log.excerpt(order.offset, end, order.max_bytes, order.at_least_one).await;
            read.records = records.map_err(|error| self.read_failed(state, &error))?;
            read.is_partial = read.records.as_ref().is_some_and(|it| it.end() < end);
        }
        if let Some(excerpt) = read.records.as_ref().filter(|_| order.isolation == Isolation::Committed) {
            read.aborted =
                state.log.aborted_in(excerpt).await.map_err(|error| self.read_failed(state, &error))?;
        }
        Ok(read)
    }

    /// Looks over what a read has found, just before it is sent.
    pub async fn vouch_for(self: &Arc<Self>, excerpt: &Excerpt) -> Result<(), ErrorCode> {
        let Some(found) = excerpt.find_damage().await.transpose() else { return Ok(()) };
        let state = &mut *self.state.lock().await;
        match found {
            _ if state.log.has_overtaken(excerpt) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Ok(suspect) => {
                // One step may cover no more than the suspect, when the batch after it is to blame.
                if let Some(next) = self.verify(state, suspect).await {
                    self.verify(state, next).await;
                }
                Err(ErrorCode::KAFKA_STORAGE_ERROR)
            }
            Err(error) => Err(self.read_failed(state, &error.into())),
        }
    }

    fn is_in_touch(&self, state: &State, leader: NodeId) -> bool {
        let (config, answered_at) = (&self.shared.config, self.shared.peers.read().get(leader).answered_at);
        state.partition.isr.contains(&config.node_id)
            && answered_at.is_some_and(|at| platform::now() <= at + config.session_timeout)
    }

    pub async fn find_offset(
        self: &Arc<Self>,
        bound: Bound,
        isolation: Isolation,
        epoch: Option<LeaderEpoch>,
        decompressor: &impl Decompressor,
    ) -> Result<Option<Found>, ErrorCode> {
        let state = &mut *self.state.lock().await;
        let is_certain = state.leader(epoch)?.knows_high_watermark();
        let (start, end) = (state.log.start(), state.visible_end(isolation));
        let current = Some(state.partition.leader_epoch);
        let stamped = match bound {
            Bound::Earliest => return Ok(Some((start, None, state.log.epoch_at(start).or(current)))),
            Bound::Latest | Bound::LatestTimestamp if !is_certain => {
                return Err(ErrorCode::OFFSET_NOT_AVAILABLE);
            }
            Bound::Latest => return Ok(Some((end, None, current))),
            Bound::LatestTimestamp => state.log.offset_of_max_timestamp(end, decompressor).await,
            Bound::AtOrAfter(timestamp) => state.log.offset_for_time(timestamp, end, decompressor).await,
        };
        match stamped.map_err(|error| self.read_failed(state, &error))? {
            None if !is_certain => Err(ErrorCode::OFFSET_NOT_AVAILABLE),
            found => Ok(found.map(|it| (it.offset, Some(it.timestamp), Some(it.leader_epoch)))),
        }
    }

    /// Where `asked` ends, so that a consumer can tell whether what it has read was overwritten.
    pub async fn end_of_epoch(
        &self,
        asked: Option<LeaderEpoch>,
        epoch: Option<LeaderEpoch>,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
        let state = self.state.lock().await;
        state.leader(epoch)?;
        let current = state.partition.leader_epoch;
        Ok(asked.filter(|&asked| asked <= current).map(|asked| {
            let (found, end) = state.log.end_of_epoch(asked);
            (found.filter(|_| asked < current).unwrap_or(asked), end)
        }))
    }

    /// Clients retry this error, so they go on once the log is repaired or another broker leads.
    pub(super) fn read_failed(self: &Arc<Self>, state: &mut State, error: &ReadError) -> ErrorCode {
        match error {
            ReadError::Damaged => self.shared.damaged.post(self.id),
            ReadError::Io(error) => _ = self.disk_failed(state, error),
        }
        ErrorCode::KAFKA_STORAGE_ERROR
    }
}
