//! What the command line asks about topics that are deleted, and can still be restored.

use crate::{ErrorCode, NodeId, TopicId, message, request};

request!("ListDeletedTopics", key 10170, versions 0..=0, flexible from 0,
    ListDeletedTopicsRequest => ListDeletedTopicsResponse);

message! {
    pub struct ListDeletedTopicsRequest {
        /// A topic that is about to be deleted, if any.
        candidate: TopicId,
    }

    pub struct ListDeletedTopicsResponse {
        error_code: ErrorCode,
        /// The oldest deletion first.
        topics: Vec<DeletedTopic>,
        /// The brokers with a replica of any deleted topic, also of one that the caller may not see.
        holders: Vec<NodeId>,
        /// Those from which such a replica is moving to brokers that are up.
        leavers: Vec<NodeId>,
        /// For how long the candidate would be kept.
        grace_ms: i64,
    }

    pub struct DeletedTopic {
        id: TopicId,
        name: String,
        partitions: i32,
        deleted_ms: i64,
        kept_until_ms: i64,
        /// The brokers that have any of its replicas.
        brokers: Vec<NodeId>,
    }
}
