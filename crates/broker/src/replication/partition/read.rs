//! A consumer's read: only records below the high watermark, or below the last stable offset.

use std::sync::Arc;

use bytes::Bytes;
use log::{FileSlice, View};
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId, platform};

use super::tier::Remote;
use super::{Archive, Replica, Role, State, check_epoch};
use crate::replication::Inbox;
use crate::replication::rules::follower::Divergence;
use crate::replication::rules::foreign::consumers_divergence;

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

pub struct ReadOrder<'a> {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the last batch that the consumer has read.
    pub last_epoch: Option<LeaderEpoch>,
    pub isolation: Isolation,
    pub max_bytes: usize,
    /// The first batch is sent even if it is larger, so that the consumer is never stuck (KIP-74).
    pub at_least_one: bool,
    /// `None` if the consumer is too old to read from followers; empty if it names no rack.
    pub rack: Option<&'a str>,
    /// Another leader may have given the consumer records that this broker lacks.
    pub may_be_deposed: bool,
    /// This inbox is told of the replica's next change.
    pub inbox: &'a Arc<Inbox>,
}

#[derive(Default)]
pub struct Read {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub records: Option<Records>,
    /// The records are only in this archive, up to this offset. The caller reads them there.
    pub archive: Option<(Archive, Offset)>,
    /// More records are visible, beyond the limit or in the next segment.
    pub is_partial: bool,
    /// For a reader of committed records: where each transaction that it must skip begins.
    pub aborted: Vec<(Offset, ProducerId)>,
    pub divergence: Option<Divergence>,
    /// The consumer should read from this replica instead (KIP-392).
    pub nearer: Option<NodeId>,
    /// A follower served the read. It loses that right if it stops hearing from its leader, which wakes no inbox.
    pub is_from_follower: bool,
}

/// Batches that a read has found.
pub struct Records {
    pub slice: FileSlice,
    log: Arc<View>,
}

impl Replica {
    pub async fn read(self: &Arc<Self>, order: &ReadOrder<'_>) -> Result<Read, ErrorCode> {
        let mut may_retry = true;
        loop {
            let (mut read, log, remote) = {
                let state = &mut *self.state.lock();
                let remote = self.remote(state);
                (self.admit_read(state, &remote, order)?, state.log.clone(), remote)
            };
            let end = match order.isolation {
                Isolation::Uncommitted => read.high_watermark,
                Isolation::Committed => read.last_stable,
            };
            if read.divergence.is_some() || read.nearer.is_some() || order.offset >= end {
                return Ok(read);
            }
            let from = match remote {
                _ if order.offset >= log.start() => order.offset,
                // Only the loss of records can leave a gap between the archive and the log.
                Remote::Known(archive) if order.offset >= archive.manifest.sealed_end() => log.start(),
                Remote::Known(archive) => return Ok(Read { archive: Some((archive, log.start())), ..read }),
                // The inbox hears when the archive is known.
                Remote::Unknown | Remote::Nowhere => return Ok(read),
            };
            let found = async {
                let Some(slice) =
                    log.read_for_consumer(from, end, order.max_bytes, order.at_least_one).await?
                else {
                    return Ok(());
                };
                if order.isolation == Isolation::Committed {
                    read.aborted = log.aborted_in(&slice).await?;
                }
                read.is_partial = slice.end() < end;
                read.records = Some(Records { slice, log: log.clone() });
                Ok(())
            };
            match self.finish_read(&log, found.await) {
                // Compaction or retention has deleted a segment meanwhile.
                Err(ErrorCode::NOT_LEADER_OR_FOLLOWER) if may_retry => may_retry = false,
                outcome => return outcome.map(|()| read),
            }
        }
    }

    fn admit_read(
        &self,
        state: &mut State,
        remote: &Remote,
        order: &ReadOrder<'_>,
    ) -> Result<Read, ErrorCode> {
        check_epoch(&state.log, &state.partition, order.leader_epoch)?;
        state.consumers.add(order.inbox);
        let end = state.log.end();
        let is_remote = order.offset < state.log.start() && !matches!(remote, Remote::Nowhere);
        let mut read = Read {
            log_start: remote.start(state.log.start()).unwrap_or_default(),
            high_watermark: state.high_watermark,
            last_stable: state.last_stable(),
            ..Read::default()
        };
        match &state.role {
            // The log has forgotten these epochs, and only the leader reads from the bucket.
            Role::Leader(_) if is_remote => {}
            Role::Leader(leadership) => {
                read.divergence = consumers_divergence(
                    &*state.log,
                    &state.partition.lineage,
                    order.last_epoch,
                    order.offset,
                );
                if order.may_be_deposed && (read.divergence.is_some() || order.offset > end) {
                    return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
                }
                if let Some(rack) =
                    order.rack.filter(|rack| self.shared.config.follower_reads && !rack.is_empty())
                {
                    let peers = self.shared.peers.load();
                    read.nearer =
                        leadership.rules.nearby_replica(rack, order.offset, &peers, platform::now());
                }
            }
            // Only the leader can tell an offset that is too high from one that has not arrived here yet.
            Role::Follower(following)
                if order.rack.is_some()
                    && !is_remote
                    && self.is_in_touch(state, following.leader)
                    && order.offset <= end =>
            {
                read.is_from_follower = true;
                state.has_served_as_follower = true;
            }
            _ => return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        }
        // A consumer that comes from a mirror's source waits for the copy to reach its position.
        let is_too_high =
            order.offset > end && read.divergence.is_none() && !state.partition.lineage.is_copy();
        if order.offset < read.log_start || is_too_high {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        Ok(read)
    }

    fn is_in_touch(&self, state: &State, leader: NodeId) -> bool {
        let config = &self.shared.config;
        let answered_at = self.shared.peers.load().get(leader).answered_at;
        state.partition.isr.contains(&config.node_id)
            && answered_at.is_some_and(|at| platform::now() <= at + config.session_timeout)
    }

    /// Tells `inbox` of the replica's next change, as a read would.
    pub(crate) fn watch(&self, inbox: &Arc<Inbox>) {
        self.state.lock().consumers.add(inbox);
    }

    /// What a read has found, checked and in memory.
    pub(crate) async fn load(self: &Arc<Self>, records: &Records) -> Result<Bytes, ErrorCode> {
        match self.check(records, usize::MAX).await? {
            wire::Records::Memory(bytes) => Ok(bytes),
            wire::Records::File(range) => {
                self.finish_read(&records.log, range.read().await.map_err(Into::into))
            }
        }
    }

    /// Checks what a read has found, just before it is sent. `max_copied` is as for `FileSlice::checked`.
    pub async fn check(
        self: &Arc<Self>,
        records: &Records,
        max_copied: usize,
    ) -> Result<wire::Records, ErrorCode> {
        let checked = records.slice.checked(max_copied).await;
        self.finish_read(&records.log, self.unless_damaged(checked))
    }
}
