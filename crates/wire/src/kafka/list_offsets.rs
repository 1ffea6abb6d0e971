//! Finds an offset by time, or at either end of a log.

use crate::{ErrorCode, LeaderEpoch, Offset, message, request};

request!("ListOffsets", key 2, versions 1..=11, flexible from 6,
    ListOffsetsRequest => ListOffsetsResponse);

/// In place of a timestamp, these ask for a log's end and for its start.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

message! {
    pub struct ListOffsetsRequest {
        /// -1 for a consumer, and -2 for a tool that may also ask a follower.
        replica_id: i32,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
        timeout_ms: i32 [10..],
    }

    pub struct ListOffsetsTopic {
        name: String,
        partitions: Vec<ListOffsetsPartition>,
    }

    pub struct ListOffsetsPartition {
        partition_index: i32,
        current_leader_epoch: Option<LeaderEpoch> [4..],
        /// A timestamp, or a negative code such as -1 for the latest offset and -2 for the earliest.
        timestamp: i64,
    }
}

message! {
    pub struct ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListOffsetsTopicResponse>,
    }

    pub struct ListOffsetsTopicResponse {
        name: String,
        partitions: Vec<ListOffsetsPartitionResponse>,
    }

    pub struct ListOffsetsPartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        timestamp: i64 = -1,
        offset: Option<Offset>,
        leader_epoch: Option<LeaderEpoch> [4..],
    }
}
