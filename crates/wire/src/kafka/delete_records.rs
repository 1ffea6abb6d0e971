//! Raises partitions' log start offsets.

use crate::{ErrorCode, Offset, message, request};

request!("DeleteRecords", key 21, versions 0..=2, flexible from 2,
    DeleteRecordsRequest => DeleteRecordsResponse);

message! {
    pub struct DeleteRecordsRequest {
        topics: Vec<DeleteRecordsTopic>,
        timeout_ms: i32,
    }

    pub struct DeleteRecordsTopic {
        name: String,
        partitions: Vec<DeleteRecordsPartition>,
    }

    pub struct DeleteRecordsPartition {
        partition_index: i32,
        /// Records below this offset are deleted. -1 stands for the high watermark.
        offset: i64,
    }
}

message! {
    pub struct DeleteRecordsResponse {
        throttle_time_ms: i32,
        topics: Vec<DeleteRecordsTopicResult>,
    }

    pub struct DeleteRecordsTopicResult {
        name: String,
        partitions: Vec<DeleteRecordsPartitionResult>,
    }

    pub struct DeleteRecordsPartitionResult {
        partition_index: i32,
        low_watermark: Option<Offset>,
        error_code: ErrorCode,
    }
}
