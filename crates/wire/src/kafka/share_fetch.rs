//! ShareFetch and ShareAcknowledge, by which a share group's member acquires records and says what became of them.

use super::{LeaderIdAndEpoch, NodeEndpoint, TopicIdPartitions};
use crate::{ErrorCode, Offset, Records, TopicId, message, request};

request!("ShareFetch", key 78, versions 1..=2, flexible from 0, ShareFetchRequest => ShareFetchResponse);
request!("ShareAcknowledge", key 79, versions 1..=2, flexible from 0,
    ShareAcknowledgeRequest => ShareAcknowledgeResponse);

message! {
    pub struct ShareFetchRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        /// 0 opens a session and -1 closes it.
        share_session_epoch: i32,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        max_records: i32,
        batch_size: i32,
        /// With 0 a response may exceed `max_records`, to end with a whole batch. With 1 it may not (KIP-1206).
        share_acquire_mode: i8 [2..],
        is_renew_ack: bool [2..],
        topics: Vec<ShareTopic>,
        forgotten_topics_data: Vec<TopicIdPartitions>,
    }

    pub struct ShareAcknowledgeRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        is_renew_ack: bool [2..],
        topics: Vec<ShareTopic>,
    }

    pub struct ShareTopic {
        topic_id: TopicId,
        partitions: Vec<SharePartitionAcknowledgements>,
    }

    pub struct SharePartitionAcknowledgements {
        partition_index: i32,
        acknowledgement_batches: Vec<AcknowledgementBatch>,
    }

    pub struct AcknowledgementBatch {
        first_offset: Offset,
        last_offset: Offset,
        /// One for all of the offsets, or one for each.
        acknowledge_types: Vec<i8>,
    }

    pub struct ShareFetchResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32,
        responses: Vec<ShareFetchedTopic>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    pub struct ShareFetchedTopic {
        topic_id: TopicId,
        partitions: Vec<ShareFetchedPartition>,
    }

    pub struct ShareFetchedPartition {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        acknowledge_error_code: ErrorCode,
        acknowledge_error_message: Option<String>,
        current_leader: LeaderIdAndEpoch,
        records: Records,
        acquired_records: Vec<AcquiredRecords>,
    }

    #[derive(Copy)]
    pub struct AcquiredRecords {
        first_offset: Offset,
        last_offset: Offset,
        delivery_count: i16,
    }

    pub struct ShareAcknowledgeResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32 [2..],
        responses: Vec<ShareAcknowledgedTopic>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    pub struct ShareAcknowledgedTopic {
        topic_id: TopicId,
        partitions: Vec<ShareAcknowledgedPartition>,
    }

    pub struct ShareAcknowledgedPartition {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        current_leader: LeaderIdAndEpoch,
    }
}

impl AcknowledgementBatch {
    /// The offset has no record.
    pub const GAP: i8 = 0;
    pub const ACCEPT: i8 = 1;
    pub const RELEASE: i8 = 2;
    pub const REJECT: i8 = 3;
    pub const RENEW: i8 = 4;
}
