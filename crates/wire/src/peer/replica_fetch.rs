//! How a follower copies from its leader.
//!
//! The connection is the fetch session. A request names only the partitions whose position has changed, and a response
//! only those for which the leader has something new. The follower states a partition's position again after every
//! response that names the partition.
//!
//! From format 2 on, fetches are pipelined. The follower keeps several fetches open, and gives each position a stream
//! number. The leader goes on from the last record that it sent for as long as that number stays the same, without
//! waiting for the acknowledgement. A follower that could not take a response picks a new number, and ignores the
//! responses that still carry the old one. With stream number 0, the leader sends one response for each position.

use bytes::Bytes;

use crate::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, Records, message, request};

request!("ReplicaFetch", key 10020, versions 0..=0, flexible from 0,
    ReplicaFetchRequest => ReplicaFetchResponse);
request!("ReplicaAck", key 10021, versions 0..=0, flexible from 0, ReplicaAckRequest => ReplicaAckRequest);
request!("ReadCopy", key 10022, versions 0..=0, flexible from 0, ReadCopyRequest => ReadCopyResponse);

message! {
    pub struct ReplicaFetchRequest {
        follower: NodeId,
        broker_epoch: BrokerEpoch,
        wait_ms: u32,
        min_bytes: u32,
        max_bytes: u32,
        partition_max_bytes: u32,
        positions: Vec<(PartitionId, Position)>,
        /// How much the response may hold for throttled positions that no commit waits for.
        allowance: u32 [0..] tag 0 = u32::MAX,
    }

    /// Where a follower stands. It acknowledges everything below `end`.
    #[derive(Copy, Eq, Hash)]
    pub struct Position {
        leader_epoch: LeaderEpoch,
        /// The epoch of its last batch.
        last_epoch: Option<LeaderEpoch>,
        end: Offset,
        synced_end: Offset,
        high_watermark: Offset,
        /// The records that the leader last sent for this position failed the follower's checks.
        got_damage: bool,
        /// The follower's throttle covers this replica.
        is_throttled: bool [0..] tag 0,
        /// The log start that the follower's disk holds, and the one that its next checkpoint will hold.
        start: Offset [0..] tag 1,
        next_start: Offset [0..] tag 2,
        /// As in [`Compaction`]. The follower's disk holds this cleaner checkpoint.
        cleaner_checkpoint: Offset [0..] tag 3,
        tombstone_removal: Offset [0..] tag 4,
        /// Consumers have read from it, and wait for its high watermark.
        has_readers: bool [0..] tag 5,
        stream: u32 [0..] tag 6,
    }

    /// How far compaction has come in one log.
    #[derive(Copy, Eq)]
    pub struct Compaction {
        /// The log holds no record that a later one below this offset replaces.
        cleaner_checkpoint: Offset,
        /// Every replica has been compacted up to this offset, so tombstones below it may have been removed.
        tombstone_removal: Offset,
        /// Below this offset, the batches may differ from those that were written.
        rewritten: Offset,
    }

    pub struct ReplicaFetchResponse {
        partitions: Vec<(PartitionId, PartitionResponse)>,
    }

    pub struct PartitionResponse {
        error_code: ErrorCode,
        /// The start that the follower should take. The leader takes it last.
        log_start: Offset,
        high_watermark: Offset,
        /// Set if the logs have diverged: where `diverging_epoch` ends in the leader's log.
        diverging_end: Option<Offset>,
        diverging_epoch: Option<LeaderEpoch>,
        records: Records,
        /// The records were taken out of the request's allowance.
        is_throttled: bool [0..] tag 0,
        /// With `OFFSET_OUT_OF_RANGE`: the state with which to start over, as the log encodes it.
        origin: Bytes [0..] tag 1,
        compaction: Compaction [0..] tag 2,
        /// The leader commits only what is synced, whatever the follower's own settings say.
        needs_sync: bool [0..] tag 3,
        /// The stream number of the position that this answers.
        stream: u32 [0..] tag 4,
    }

    /// States positions between fetches, for example after a sync. It gets no response.
    ///
    /// Before format 2 it holds no positions. It then ends the wait of the open fetch, so that the follower can send
    /// them with the next one. Tag 2 is taken: release 0.1.0 sends positions in it, and repeats them in that fetch.
    pub struct ReplicaAckRequest {
        follower: NodeId [0..] tag 0,
        broker_epoch: BrokerEpoch [0..] tag 1,
        positions: Vec<(PartitionId, Position)> [0..] tag 3,
        allowance: u32 [0..] tag 4 = u32::MAX,
    }

    /// Asks any replica for batches with which to repair a damaged log.
    pub struct ReadCopyRequest {
        partition: PartitionId,
        from: Offset,
    }

    pub struct ReadCopyResponse {
        /// Empty if this replica has no good copy.
        records: Records,
        compaction: Compaction [0..] tag 0,
    }
}

impl PartitionResponse {
    pub fn refusal(error_code: ErrorCode) -> Self {
        Self { error_code, ..Self::default() }
    }
}
