//! Makes the quorum forget a controller that does not vote.

use crate::{ErrorCode, NodeId, message, request};

request!("UnregisterController", key 94, versions 0..=0, flexible from 0,
    UnregisterControllerRequest => UnregisterControllerResponse);

message! {
    pub struct UnregisterControllerRequest {
        controller_id: NodeId,
    }
}

message! {
    pub struct UnregisterControllerResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
