//! Commits a group's offsets.

use crate::{ErrorCode, LeaderEpoch, Offset, TopicId, message, request};

request!("OffsetCommit", key 8, versions 2..=10, flexible from 8,
    OffsetCommitRequest => OffsetCommitResponse);

message! {
    pub struct OffsetCommitRequest {
        group_id: String,
        /// Negative if the client is not a member of the group.
        generation_id_or_member_epoch: i32 = -1,
        member_id: String,
        group_instance_id: Option<String> [7..],
        retention_time_ms: i64 [..=4] = -1,
        topics: Vec<OffsetCommitRequestTopic>,
    }

    pub struct OffsetCommitRequestTopic {
        name: String [..=9],
        topic_id: TopicId [10..],
        partitions: Vec<OffsetCommitRequestPartition>,
    }

    pub struct OffsetCommitRequestPartition {
        partition_index: i32,
        committed_offset: Offset,
        committed_leader_epoch: Option<LeaderEpoch> [6..],
        committed_metadata: Option<String>,
    }
}

message! {
    pub struct OffsetCommitResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<OffsetCommitResponseTopic>,
    }

    pub struct OffsetCommitResponseTopic {
        name: String [..=9],
        topic_id: TopicId [10..],
        partitions: Vec<PartitionError>,
    }

    pub struct PartitionError {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
