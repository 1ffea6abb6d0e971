//! The metadata quorum, described as if its log were a partition.

use crate::{ErrorCode, NodeId, Uuid, message, request};

request!("DescribeQuorum", key 55, versions 0..=2, flexible from 0,
    DescribeQuorumRequest => DescribeQuorumResponse);

message! {
    pub struct DescribeQuorumRequest {
        topics: Vec<QuorumTopic>,
    }

    pub struct QuorumTopic {
        topic_name: String,
        partitions: Vec<QuorumPartition>,
    }

    pub struct QuorumPartition {
        partition_index: i32,
    }
}

message! {
    pub struct DescribeQuorumResponse {
        error_code: ErrorCode,
        error_message: Option<String> [2..],
        topics: Vec<QuorumTopicResult>,
        nodes: Vec<QuorumNode> [2..],
    }

    pub struct QuorumTopicResult {
        topic_name: String,
        partitions: Vec<QuorumPartitionResult>,
    }

    pub struct QuorumPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String> [2..],
        leader_id: Option<NodeId>,
        leader_epoch: i32,
        high_watermark: i64,
        current_voters: Vec<QuorumReplica>,
        observers: Vec<QuorumReplica>,
    }

    pub struct QuorumReplica {
        replica_id: NodeId,
        replica_directory_id: Uuid [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    pub struct QuorumNode {
        node_id: NodeId,
        listeners: Vec<QuorumListener>,
    }

    pub struct QuorumListener {
        name: String,
        host: String,
        port: u16,
    }
}
