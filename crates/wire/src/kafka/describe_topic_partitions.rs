//! Each partition's replicas, the eligible leaders included, a page at a time.

use crate::{DecodeError, ErrorCode, LeaderEpoch, NodeId, Reader, TopicId, Wire, Writer, message, request};

request!("DescribeTopicPartitions", key 75, versions 0..=0, flexible from 0,
    DescribeTopicPartitionsRequest => DescribeTopicPartitionsResponse);

message! {
    pub struct DescribeTopicPartitionsRequest {
        topics: Vec<TopicRequest>,
        response_partition_limit: i32 = 2000,
        cursor: Option<Cursor>,
    }

    pub struct TopicRequest {
        name: String,
    }

    pub struct Cursor {
        topic_name: String,
        partition_index: i32,
    }
}

message! {
    pub struct DescribeTopicPartitionsResponse {
        throttle_time_ms: i32,
        topics: Vec<DescribeTopicPartitionsResponseTopic>,
        next_cursor: Option<Cursor>,
    }

    pub struct DescribeTopicPartitionsResponseTopic {
        error_code: ErrorCode,
        name: Option<String>,
        topic_id: TopicId,
        is_internal: bool,
        partitions: Vec<DescribeTopicPartitionsResponsePartition>,
        topic_authorized_operations: i32 = i32::MIN,
    }

    pub struct DescribeTopicPartitionsResponsePartition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: Option<NodeId>,
        leader_epoch: Option<LeaderEpoch>,
        replica_nodes: Vec<NodeId>,
        isr_nodes: Vec<NodeId>,
        eligible_leader_replicas: Option<Vec<NodeId>>,
        last_known_elr: Option<Vec<NodeId>>,
        offline_replicas: Vec<NodeId>,
    }
}

/// A nullable structure is preceded by a byte: -1 for null, and 1 otherwise.
impl Wire for Option<Cursor> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        (i8::read(reader)? >= 0).then(|| Cursor::read(reader)).transpose()
    }

    fn write(&self, writer: &mut Writer) {
        match self {
            Some(cursor) => {
                1i8.write(writer);
                cursor.write(writer);
            }
            None => (-1i8).write(writer),
        }
    }
}
