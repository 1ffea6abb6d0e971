//! Describing, altering and deleting a share group's start offsets.

use crate::{ErrorCode, LeaderEpoch, Offset, TopicId, message, request};

request!("DescribeShareGroupOffsets", key 90, versions 0..=1, flexible from 0,
    DescribeShareGroupOffsetsRequest => DescribeShareGroupOffsetsResponse);
request!("AlterShareGroupOffsets", key 91, versions 0..=0, flexible from 0,
    AlterShareGroupOffsetsRequest => AlterShareGroupOffsetsResponse);
request!("DeleteShareGroupOffsets", key 92, versions 0..=0, flexible from 0,
    DeleteShareGroupOffsetsRequest => DeleteShareGroupOffsetsResponse);

message! {
    pub struct DescribeShareGroupOffsetsRequest {
        groups: Vec<ShareOffsetsQuestion>,
    }

    pub struct ShareOffsetsQuestion {
        group_id: String,
        /// `None` asks for all.
        topics: Option<Vec<ShareOffsetsQuestionTopic>>,
    }

    pub struct ShareOffsetsQuestionTopic {
        topic_name: String,
        partitions: Vec<i32>,
    }

    pub struct DescribeShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        groups: Vec<ShareGroupOffsets>,
    }

    pub struct ShareGroupOffsets {
        group_id: String,
        topics: Vec<ShareTopicOffsets>,
        error_code: ErrorCode,
        error_message: Option<String>,
    }

    pub struct ShareTopicOffsets {
        topic_name: String,
        topic_id: TopicId,
        partitions: Vec<SharePartitionOffset>,
    }

    pub struct SharePartitionOffset {
        partition_index: i32,
        start_offset: Option<Offset>,
        leader_epoch: Option<LeaderEpoch>,
        lag: i64 [1..] = -1,
        error_code: ErrorCode,
        error_message: Option<String>,
    }

    pub struct AlterShareGroupOffsetsRequest {
        group_id: String,
        topics: Vec<NewShareOffsets>,
    }

    pub struct NewShareOffsets {
        topic_name: String,
        partitions: Vec<NewShareOffset>,
    }

    pub struct NewShareOffset {
        partition_index: i32,
        start_offset: Offset,
    }

    pub struct AlterShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        responses: Vec<AlteredShareTopic>,
    }

    pub struct AlteredShareTopic {
        topic_name: String,
        topic_id: TopicId,
        partitions: Vec<AlteredSharePartition>,
    }

    pub struct AlteredSharePartition {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }

    pub struct DeleteShareGroupOffsetsRequest {
        group_id: String,
        topics: Vec<DoomedShareTopic>,
    }

    pub struct DoomedShareTopic {
        topic_name: String,
    }

    pub struct DeleteShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        responses: Vec<DeletedShareTopic>,
    }

    pub struct DeletedShareTopic {
        topic_name: String,
        topic_id: TopicId,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
