//! Fetches committed offsets. From version 8 on, one request can name many groups.

use crate::{ErrorCode, LeaderEpoch, Offset, TopicId, message, request};

request!("OffsetFetch", key 9, versions 1..=10, flexible from 6, OffsetFetchRequest => OffsetFetchResponse);

message! {
    pub struct OffsetFetchRequest {
        group_id: String [..=7],
        topics: Option<Vec<OffsetFetchRequestTopic>> [..=7] nullable from 2,
        groups: Vec<OffsetFetchRequestGroup> [8..],
        require_stable: bool [7..],
    }

    pub struct OffsetFetchRequestGroup {
        group_id: String,
        member_id: Option<String> [9..],
        member_epoch: i32 [9..] = -1,
        /// `None` means every partition that has an offset.
        topics: Option<Vec<OffsetFetchRequestTopic>>,
    }

    pub struct OffsetFetchRequestTopic {
        name: String [..=9],
        topic_id: TopicId [10..],
        partition_indexes: Vec<i32>,
    }
}

message! {
    pub struct OffsetFetchResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<OffsetFetchResponseTopic> [..=7],
        error_code: ErrorCode [2..=7],
        groups: Vec<OffsetFetchResponseGroup> [8..],
    }

    pub struct OffsetFetchResponseGroup {
        group_id: String,
        topics: Vec<OffsetFetchResponseTopic>,
        error_code: ErrorCode,
    }

    pub struct OffsetFetchResponseTopic {
        name: String [..=9],
        topic_id: TopicId [10..],
        partitions: Vec<OffsetFetchResponsePartition>,
    }

    pub struct OffsetFetchResponsePartition {
        partition_index: i32,
        committed_offset: Offset = Offset(-1),
        committed_leader_epoch: Option<LeaderEpoch> [5..],
        metadata: Option<String> = Some(String::new()),
        error_code: ErrorCode,
    }
}
