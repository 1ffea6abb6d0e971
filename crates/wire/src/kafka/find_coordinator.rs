//! Asks which broker coordinates a group or a transactional id.

use crate::{ErrorCode, NodeId, message, request};

request!("FindCoordinator", key 10, versions 0..=6, flexible from 3,
    FindCoordinatorRequest => FindCoordinatorResponse);

message! {
    pub struct FindCoordinatorRequest {
        key: String [..=3],
        /// 0 for a group, 1 for a transactional id.
        key_type: i8 [1..],
        coordinator_keys: Vec<String> [4..],
    }
}

message! {
    pub struct FindCoordinatorResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode [..=3],
        error_message: Option<String> [1..=3],
        node_id: Option<NodeId> [..=3] = Some(NodeId(0)),
        host: String [..=3],
        port: i32 [..=3],
        coordinators: Vec<FoundCoordinator> [4..],
    }

    pub struct FoundCoordinator {
        key: String,
        node_id: Option<NodeId>,
        host: String,
        port: i32 = -1,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
