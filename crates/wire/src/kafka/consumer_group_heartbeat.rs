//! The heartbeat of the consumer group protocol (KIP-848), by which a member joins, acknowledges and receives
//! assignments, and leaves.

use crate::{DecodeError, ErrorCode, Reader, TopicId, Wire, Writer, message, request};

request!("ConsumerGroupHeartbeat", key 68, versions 0..=1, flexible from 0,
    ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse);

message! {
    /// A field that is `None` has not changed since the member's last heartbeat.
    pub struct ConsumerGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        /// 0 joins and -1 leaves. -2 is a static member's temporary leave.
        member_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<String>>,
        subscribed_topic_regex: Option<String> [1..],
        server_assignor: Option<String>,
        /// The partitions that the member owns.
        topic_partitions: Option<Vec<TopicIdPartitions>>,
    }

    pub struct TopicIdPartitions {
        topic_id: TopicId,
        partitions: Vec<i32>,
    }

    pub struct ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<NewAssignment>,
    }

    pub struct NewAssignment {
        topic_partitions: Vec<TopicIdPartitions>,
    }
}

impl Wire for Option<NewAssignment> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        (i8::read(reader)? >= 0).then(|| Wire::read(reader)).transpose()
    }

    fn write(&self, writer: &mut Writer) {
        self.as_ref().map_or(-1i8, |_| 1).write(writer);
        self.iter().for_each(|assignment| assignment.write(writer));
    }
}
