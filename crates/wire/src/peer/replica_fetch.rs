//! How a follower copies from its leader.
//!
//! The connection is the session. A request names only the partitions whose position is news to the
//! leader, and a response only those with news for the follower. A partition that a response names
//! gets nothing more until a request has named it again.

use bytes::Bytes;

use crate::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, Records, message, request};

request!("ReplicaFetch", key 10020, versions 0..=0, flexible from 0,
    ReplicaFetchRequest => ReplicaFetchResponse);
request!("Nudge", key 10021, versions 0..=0, flexible from 0, NudgeRequest => NudgeRequest);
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
        /// What it was last sent for this position failed its checks.
        got_damage: bool,
        /// The follower's throttle covers this replica.
        is_throttled: bool [0..] tag 0,
        /// The start that its disk holds, and the one that it is about to.
        start: Offset [0..] tag 1,
        next_start: Offset [0..] tag 2,
        /// As in [`Compaction`]. Its disk holds the first.
        cleaned: Offset [0..] tag 3,
        purged: Offset [0..] tag 4,
        /// Consumers have read from it, and wait for its high watermark.
        has_readers: bool [0..] tag 5,
    }

    /// How far compaction has come in one log.
    #[derive(Copy, Eq)]
    pub struct Compaction {
        /// The log holds no record that a later one below this offset replaces.
        cleaned: Offset,
        /// Every replica has been cleaned up to here, so tombstones below it may have gone.
        purged: Offset,
        /// Below it, the batches may differ from those that were written.
        rewritten: Offset,
    }

    pub struct ReplicaFetchResponse {
        partitions: Vec<(PartitionId, News)>,
    }

    pub struct News {
        error_code: ErrorCode,
        /// The start that the follower should take. The leader takes it last.
        log_start: Offset,
        high_watermark: Offset,
        /// Set if the logs have forked: where `diverging_epoch` ends in the leader's log.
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
    }

    /// Ends the wait of the fetch before it, because the follower has news. It gets no response.
    pub struct NudgeRequest {
        follower: NodeId [0..] tag 0,
        broker_epoch: BrokerEpoch [0..] tag 1,
        /// If syncs are its only news, they are here, and the wait may go on. The next fetch repeats them.
        synced: Vec<(PartitionId, Position)> [0..] tag 2,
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
