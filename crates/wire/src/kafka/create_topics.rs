//! Creates topics.

use crate::{ErrorCode, NodeId, TopicId, message, request};

request!("CreateTopics", key 19, versions 2..=7, flexible from 5,
    CreateTopicsRequest => CreateTopicsResponse);

message! {
    pub struct CreateTopicsRequest {
        topics: Vec<CreatableTopic>,
        timeout_ms: i32 = 60000,
        validate_only: bool,
    }

    pub struct CreatableTopic {
        name: String,
        /// -1 for the default, or when there are assignments.
        num_partitions: i32,
        /// -1 for the default, or when there are assignments.
        replication_factor: i16,
        assignments: Vec<CreatableReplicaAssignment>,
        configs: Vec<CreatableTopicConfig>,
    }

    pub struct CreatableReplicaAssignment {
        partition_index: i32,
        broker_ids: Vec<NodeId>,
    }

    pub struct CreatableTopicConfig {
        name: String,
        value: Option<String>,
    }
}

message! {
    pub struct CreateTopicsResponse {
        throttle_time_ms: i32,
        topics: Vec<CreatableTopicResult>,
    }

    pub struct CreatableTopicResult {
        name: String,
        topic_id: TopicId [7..],
        error_code: ErrorCode,
        error_message: Option<String>,
        topic_config_error_code: ErrorCode [5..] tag 0,
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatableTopicConfigs>> [5..],
    }

    pub struct CreatableTopicConfigs {
        name: String,
        value: Option<String>,
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
    }
}
