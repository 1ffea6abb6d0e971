//! The heartbeat by which a member joins a share group, gets its partitions and leaves (KIP-932).

use super::NewAssignment;
use crate::{ErrorCode, message, request};

request!("ShareGroupHeartbeat", key 76, versions 1..=1, flexible from 0,
    ShareGroupHeartbeatRequest => ShareGroupHeartbeatResponse);

message! {
    /// A field that is `None` has not changed since the member's last heartbeat.
    pub struct ShareGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        /// 0 joins and -1 leaves.
        member_epoch: i32,
        rack_id: Option<String>,
        subscribed_topic_names: Option<Vec<String>>,
    }

    pub struct ShareGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<NewAssignment>,
    }
}
