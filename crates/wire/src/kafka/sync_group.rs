//! The second half of a classic group's rebalance: the leader's assignment reaches every member.

use bytes::Bytes;

use crate::{ErrorCode, message, request};

request!("SyncGroup", key 14, versions 0..=5, flexible from 4, SyncGroupRequest => SyncGroupResponse);

message! {
    pub struct SyncGroupRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignments: Vec<SyncGroupRequestAssignment>,
    }

    pub struct SyncGroupRequestAssignment {
        member_id: String,
        assignment: Bytes,
    }

    pub struct SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignment: Bytes,
    }
}
