//! Asks for a leader epoch's end offset, by which a consumer detects truncation (KIP-320).

use crate::{ErrorCode, LeaderEpoch, Offset, message, request};

request!("OffsetForLeaderEpoch", key 23, versions 2..=4, flexible from 4,
    OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse);

message! {
    pub struct OffsetForLeaderEpochRequest {
        /// -1 for a consumer, and -2 for a tool that may also ask a follower.
        replica_id: i32 [3..] = -2,
        topics: Vec<OffsetForLeaderTopic>,
    }

    pub struct OffsetForLeaderTopic {
        topic: String,
        partitions: Vec<OffsetForLeaderPartition>,
    }

    pub struct OffsetForLeaderPartition {
        partition: i32,
        current_leader_epoch: Option<LeaderEpoch>,
        leader_epoch: Option<LeaderEpoch>,
    }
}

message! {
    pub struct OffsetForLeaderEpochResponse {
        throttle_time_ms: i32,
        topics: Vec<OffsetForLeaderTopicResult>,
    }

    pub struct OffsetForLeaderTopicResult {
        topic: String,
        partitions: Vec<EpochEndOffset>,
    }

    pub struct EpochEndOffset {
        error_code: ErrorCode,
        partition: i32,
        leader_epoch: Option<LeaderEpoch>,
        end_offset: Option<Offset>,
    }
}
