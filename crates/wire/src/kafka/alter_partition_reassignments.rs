//! Starts, redirects and cancels moves of replicas.

use crate::{ErrorCode, NodeId, message, request};

request!("AlterPartitionReassignments", key 45, versions 0..=1, flexible from 0,
    AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse);

message! {
    pub struct AlterPartitionReassignmentsRequest {
        timeout_ms: i32 = 60000,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<ReassignableTopic>,
    }

    pub struct ReassignableTopic {
        name: String,
        partitions: Vec<ReassignablePartition>,
    }

    pub struct ReassignablePartition {
        partition_index: i32,
        /// `None` cancels the move that is under way.
        replicas: Option<Vec<NodeId>>,
    }
}

message! {
    pub struct AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        error_code: ErrorCode,
        error_message: Option<String>,
        responses: Vec<ReassignableTopicResponse>,
    }

    pub struct ReassignableTopicResponse {
        name: String,
        partitions: Vec<ReassignablePartitionResponse>,
    }

    pub struct ReassignablePartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
