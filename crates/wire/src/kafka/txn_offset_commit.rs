//! Commits a group's offsets as part of a transaction.

use super::PartitionError;
use crate::{LeaderEpoch, Offset, ProducerId, TopicId, message, request};

request!("TxnOffsetCommit", key 28, versions 0..=6, flexible from 3,
    TxnOffsetCommitRequest => TxnOffsetCommitResponse);

message! {
    pub struct TxnOffsetCommitRequest {
        transactional_id: String,
        group_id: String,
        producer_id: ProducerId,
        producer_epoch: i16,
        /// The classic group's generation, or the member epoch in a consumer group.
        generation_id: i32 [3..] = -1,
        member_id: String [3..],
        group_instance_id: Option<String> [3..],
        topics: Vec<TxnOffsetCommitRequestTopic>,
    }

    pub struct TxnOffsetCommitRequestTopic {
        name: String [..=5],
        topic_id: TopicId [6..],
        partitions: Vec<TxnOffsetCommitRequestPartition>,
    }

    pub struct TxnOffsetCommitRequestPartition {
        partition_index: i32,
        committed_offset: Offset,
        committed_leader_epoch: Option<LeaderEpoch> [2..],
        committed_metadata: Option<String>,
    }
}

message! {
    pub struct TxnOffsetCommitResponse {
        throttle_time_ms: i32,
        topics: Vec<TxnOffsetCommitResponseTopic>,
    }

    pub struct TxnOffsetCommitResponseTopic {
        name: String [..=5],
        topic_id: TopicId [6..],
        partitions: Vec<PartitionError>,
    }
}
