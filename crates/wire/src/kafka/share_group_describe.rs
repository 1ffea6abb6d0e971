//! Describes share groups and their members.

use super::DescribedAssignment;
use crate::{ErrorCode, message, request};

request!("ShareGroupDescribe", key 77, versions 1..=1, flexible from 0,
    ShareGroupDescribeRequest => ShareGroupDescribeResponse);

message! {
    pub struct ShareGroupDescribeRequest {
        group_ids: Vec<String>,
        include_authorized_operations: bool,
    }

    pub struct ShareGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedShareGroup>,
    }

    pub struct DescribedShareGroup {
        error_code: ErrorCode,
        error_message: Option<String>,
        group_id: String,
        group_state: String,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: String,
        members: Vec<DescribedShareMember>,
        authorized_operations: i32 = i32::MIN,
    }

    pub struct DescribedShareMember {
        member_id: String,
        rack_id: Option<String>,
        member_epoch: i32,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        assignment: DescribedAssignment,
    }
}
