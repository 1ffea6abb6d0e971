//! How a follower copies from its leader.
//!
//! The connection is the fetch session. A request names only the partitions whose position has changed, and a response
//! only those for which the leader has something new. The follower states a partition's position again after every
//! response that names the partition, except for a notice.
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
        /// The most bytes that the response may hold for throttled replicas that no commit waits for.
        allowance: u32 [0..] tag 0 = u32::MAX,
    }

    /// The state of a follower's replica. A position acknowledges every record below `end`.
    #[derive(Copy, Eq, Hash)]
    pub struct Position {
        leader_epoch: LeaderEpoch,
        /// The leader epoch of the follower's last batch.
        last_epoch: Option<LeaderEpoch>,
        end: Offset,
        synced_end: Offset,
        high_watermark: Offset,
        /// The records that the leader last sent for this position failed the follower's checks.
        got_damage: bool,
        /// The follower's throttle covers this replica.
        is_throttled: bool [0..] tag 0,
        /// The log start offset on the follower's disk. `next_start` is the value for its next checkpoint.
        start: Offset [0..] tag 1,
        next_start: Offset [0..] tag 2,
        /// As in [`Compaction`]. The follower's disk holds this cleaner checkpoint.
        cleaner_checkpoint: Offset [0..] tag 3,
        tombstone_removal: Offset [0..] tag 4,
        /// Consumers have fetched from this follower, and wait for its high watermark to advance.
        has_readers: bool [0..] tag 5,
        stream: u32 [0..] tag 6,
        /// The follower's disk has no room for more records.
        is_full: bool [0..] tag 7,
    }

    /// How far compaction has come in one log.
    #[derive(Copy, Eq)]
    pub struct Compaction {
        /// Below this offset, the log holds only the latest record for each key.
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
        /// The log start offset that the follower should adopt. The leader adopts it after the followers.
        log_start: Offset,
        high_watermark: Offset,
        /// Set if the logs have diverged: where `diverging_epoch` ends in the leader's log.
        diverging_end: Option<Offset>,
        diverging_epoch: Option<LeaderEpoch>,
        records: Records,
        /// The records were taken out of the request's allowance.
        is_throttled: bool [0..] tag 0,
        /// With `OFFSET_OUT_OF_RANGE`: the log state from which the follower starts over, encoded by the log.
        origin: Bytes [0..] tag 1,
        compaction: Compaction [0..] tag 2,
        /// The leader's commits wait for syncs, so the follower syncs at once, whatever its own settings say.
        needs_sync: bool [0..] tag 3,
        /// The stream number of the position that this answers.
        stream: u32 [0..] tag 4,
        /// Only the high watermark has moved, so the follower need not state its position again. Never set for stream 0.
        is_notice: bool [0..] tag 5,
        /// With records: the batches that start below this offset reached the partition too long ago to be retried.
        idle_end: Offset [0..] tag 6,
    }

    /// Sends a follower's positions between fetches, for example after a sync. There is no response.
    ///
    /// Before format 2 the request holds no positions. It only makes the leader answer the open fetch, so
    /// that the follower can send its positions in the next fetch. Tag 2 is taken: release 0.1.0 sends
    /// positions there, and repeats them in the next fetch.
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
