//! The first half of a classic group's rebalance: every member says what it wants.

use bytes::Bytes;

use crate::{ErrorCode, message, request};

request!("JoinGroup", key 11, versions 0..=9, flexible from 6, JoinGroupRequest => JoinGroupResponse);

message! {
    pub struct JoinGroupRequest {
        group_id: String,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        member_id: String,
        group_instance_id: Option<String> [5..],
        protocol_type: String,
        protocols: Vec<JoinGroupRequestProtocol>,
        reason: Option<String> [8..],
    }

    pub struct JoinGroupRequestProtocol {
        name: String,
        metadata: Bytes,
    }
}

message! {
    pub struct JoinGroupResponse {
        throttle_time_ms: i32 [2..],
        error_code: ErrorCode,
        generation_id: i32 = -1,
        protocol_type: Option<String> [7..],
        protocol_name: Option<String> [0..] nullable from 7,
        leader: String,
        skip_assignment: bool [9..],
        member_id: String,
        /// Empty except in the response to the group's leader.
        members: Vec<JoinGroupResponseMember>,
    }

    pub struct JoinGroupResponseMember {
        member_id: String,
        group_instance_id: Option<String> [5..],
        metadata: Bytes,
    }
}
