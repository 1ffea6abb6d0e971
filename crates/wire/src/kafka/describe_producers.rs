//! The idempotent producers that a replica remembers.

use crate::{ErrorCode, Offset, ProducerId, message, request};

request!("DescribeProducers", key 61, versions 0..=0, flexible from 0,
    DescribeProducersRequest => DescribeProducersResponse);

message! {
    pub struct DescribeProducersRequest {
        topics: Vec<DescribeProducersTopic>,
    }

    pub struct DescribeProducersTopic {
        name: String,
        partition_indexes: Vec<i32>,
    }
}

message! {
    pub struct DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<DescribeProducersTopicResult>,
    }

    pub struct DescribeProducersTopicResult {
        name: String,
        partitions: Vec<DescribeProducersPartitionResult>,
    }

    pub struct DescribeProducersPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        active_producers: Vec<ProducerState>,
    }

    pub struct ProducerState {
        producer_id: ProducerId,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        current_txn_start_offset: Option<Offset>,
    }
}
