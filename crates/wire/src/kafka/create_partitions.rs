//! Adds partitions to topics.

use crate::{ErrorCode, NodeId, message, request};

request!("CreatePartitions", key 37, versions 0..=3, flexible from 2,
    CreatePartitionsRequest => CreatePartitionsResponse);

message! {
    pub struct CreatePartitionsRequest {
        topics: Vec<CreatePartitionsTopic>,
        timeout_ms: i32,
        validate_only: bool,
    }

    pub struct CreatePartitionsTopic {
        name: String,
        /// The new total.
        count: i32,
        assignments: Option<Vec<CreatePartitionsAssignment>>,
    }

    pub struct CreatePartitionsAssignment {
        broker_ids: Vec<NodeId>,
    }
}

message! {
    pub struct CreatePartitionsResponse {
        throttle_time_ms: i32,
        results: Vec<CreatePartitionsTopicResult>,
    }

    pub struct CreatePartitionsTopicResult {
        name: String,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
