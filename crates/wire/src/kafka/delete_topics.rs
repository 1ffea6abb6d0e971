//! Deletes topics, by name or by id.

use crate::{ErrorCode, TopicId, message, request};

request!("DeleteTopics", key 20, versions 1..=6, flexible from 4,
    DeleteTopicsRequest => DeleteTopicsResponse);

message! {
    pub struct DeleteTopicsRequest {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<String> [1..=5],
        timeout_ms: i32,
    }

    pub struct DeleteTopicState {
        name: Option<String>,
        topic_id: TopicId,
    }
}

message! {
    pub struct DeleteTopicsResponse {
        throttle_time_ms: i32,
        responses: Vec<DeletableTopicResult>,
    }

    pub struct DeletableTopicResult {
        name: Option<String> [1..] nullable from 6,
        topic_id: TopicId [6..],
        error_code: ErrorCode,
        error_message: Option<String> [5..],
    }
}
