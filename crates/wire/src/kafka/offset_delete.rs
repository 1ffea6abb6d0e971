//! Removes some of a group's offsets.

use super::PartitionError;
use crate::{ErrorCode, message, request};

request!("OffsetDelete", key 47, versions 0..=0, flexible from i16::MAX,
    OffsetDeleteRequest => OffsetDeleteResponse);

message! {
    pub struct OffsetDeleteRequest {
        group_id: String,
        topics: Vec<OffsetDeleteRequestTopic>,
    }

    pub struct OffsetDeleteRequestTopic {
        name: String,
        partitions: Vec<OffsetDeleteRequestPartition>,
    }

    pub struct OffsetDeleteRequestPartition {
        partition_index: i32,
    }

    pub struct OffsetDeleteResponse {
        error_code: ErrorCode,
        throttle_time_ms: i32,
        topics: Vec<OffsetDeleteResponseTopic>,
    }

    pub struct OffsetDeleteResponseTopic {
        name: String,
        partitions: Vec<PartitionError>,
    }
}
