//! Asks a broker for the groups that it coordinates.

use crate::{ErrorCode, message, request};

request!("ListGroups", key 16, versions 0..=5, flexible from 3, ListGroupsRequest => ListGroupsResponse);

message! {
    pub struct ListGroupsRequest {
        states_filter: Vec<String> [4..],
        types_filter: Vec<String> [5..],
    }

    pub struct ListGroupsResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        groups: Vec<ListedGroup>,
    }

    pub struct ListedGroup {
        group_id: String,
        protocol_type: String,
        group_state: String [4..],
        group_type: String [5..],
    }
}
