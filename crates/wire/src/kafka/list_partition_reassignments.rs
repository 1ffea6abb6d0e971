//! The moves of replicas that are under way.

use crate::{ErrorCode, NodeId, message, request};

request!("ListPartitionReassignments", key 46, versions 0..=0, flexible from 0,
    ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse);

message! {
    pub struct ListPartitionReassignmentsRequest {
        timeout_ms: i32 = 60000,
        /// `None` means every topic.
        topics: Option<Vec<ListPartitionReassignmentsTopics>>,
    }

    pub struct ListPartitionReassignmentsTopics {
        name: String,
        partition_indexes: Vec<i32>,
    }
}

message! {
    pub struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        topics: Vec<OngoingTopicReassignment>,
    }

    pub struct OngoingTopicReassignment {
        name: String,
        partitions: Vec<OngoingPartitionReassignment>,
    }

    pub struct OngoingPartitionReassignment {
        partition_index: i32,
        replicas: Vec<NodeId>,
        adding_replicas: Vec<NodeId>,
        removing_replicas: Vec<NodeId>,
    }
}
