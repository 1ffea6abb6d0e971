//! Deletes groups that have no members, with their offsets.

use crate::{ErrorCode, message, request};

request!("DeleteGroups", key 42, versions 0..=3, flexible from 2,
    DeleteGroupsRequest => DeleteGroupsResponse);

message! {
    pub struct DeleteGroupsRequest {
        groups_names: Vec<String>,
    }

    pub struct DeleteGroupsResponse {
        throttle_time_ms: i32,
        results: Vec<DeletableGroupResult>,
    }

    pub struct DeletableGroupResult {
        group_id: String,
        error_code: ErrorCode,
        error_message: Option<String> [3..],
    }
}
