//! Keeps a member in its classic group, and tells it of a rebalance.

use crate::{ErrorCode, message, request};

request!("Heartbeat", key 12, versions 0..=4, flexible from 4,
    GroupHeartbeatRequest => GroupHeartbeatResponse);

message! {
    pub struct GroupHeartbeatRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
    }

    pub struct GroupHeartbeatResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
    }
}
