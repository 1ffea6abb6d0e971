//! Describes KIP-848's groups.

use crate::{ErrorCode, TopicId, message, request};

request!("ConsumerGroupDescribe", key 69, versions 0..=1, flexible from 0,
    ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse);

message! {
    pub struct ConsumerGroupDescribeRequest {
        group_ids: Vec<String>,
        include_authorized_operations: bool,
    }

    pub struct ConsumerGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedConsumerGroup>,
    }

    pub struct DescribedConsumerGroup {
        error_code: ErrorCode,
        error_message: Option<String>,
        group_id: String,
        group_state: String,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: String,
        members: Vec<DescribedConsumer>,
        authorized_operations: i32 = i32::MIN,
    }

    pub struct DescribedConsumer {
        member_id: String,
        instance_id: Option<String>,
        rack_id: Option<String>,
        member_epoch: i32,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
        subscribed_topic_regex: Option<String>,
        assignment: DescribedAssignment,
        target_assignment: DescribedAssignment,
        /// 0 for a member that uses the classic protocol, and 1 for the consumer protocol.
        member_type: i8 [1..] = -1,
    }

    pub struct DescribedAssignment {
        topic_partitions: Vec<DescribedPartitions>,
    }

    pub struct DescribedPartitions {
        topic_id: TopicId,
        topic_name: String,
        partitions: Vec<i32>,
    }
}
