//! Appends record batches.

use crate::{ErrorCode, LeaderEpoch, NodeId, Offset, Records, TopicId, message, request};

request!("Produce", key 0, versions 3..=13, flexible from 9,
    ProduceRequest => ProduceResponse);

message! {
    pub struct ProduceRequest {
        transactional_id: Option<String>,
        acks: i16,
        timeout_ms: i32,
        topic_data: Vec<TopicProduceData>,
    }

    pub struct TopicProduceData {
        name: String [3..=12],
        topic_id: TopicId [13..],
        partition_data: Vec<PartitionProduceData>,
    }

    pub struct PartitionProduceData {
        index: i32,
        records: Records,
    }
}

message! {
    pub struct ProduceResponse {
        responses: Vec<TopicProduceResponse>,
        throttle_time_ms: i32,
        node_endpoints: Vec<NodeEndpoint> [10..] tag 0,
    }

    pub struct TopicProduceResponse {
        name: String [3..=12],
        topic_id: TopicId [13..],
        partition_responses: Vec<PartitionProduceResponse>,
    }

    pub struct PartitionProduceResponse {
        index: i32,
        error_code: ErrorCode,
        base_offset: Option<Offset>,
        log_append_time_ms: i64 = -1,
        log_start_offset: Option<Offset> [5..],
        record_errors: Vec<BatchIndexAndErrorMessage> [8..],
        error_message: Option<String> [8..],
        current_leader: LeaderIdAndEpoch [10..] tag 0,
    }

    pub struct BatchIndexAndErrorMessage {
        batch_index: i32,
        batch_index_error_message: Option<String>,
    }

    pub struct LeaderIdAndEpoch {
        leader_id: Option<NodeId>,
        leader_epoch: Option<LeaderEpoch>,
    }

    pub struct NodeEndpoint {
        node_id: NodeId,
        host: String,
        port: i32,
        rack: Option<String>,
    }
}
