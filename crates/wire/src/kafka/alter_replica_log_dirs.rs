//! Says in which of a broker's directories replicas should be.

use crate::{ErrorCode, message, request};

request!("AlterReplicaLogDirs", key 34, versions 1..=2, flexible from 2,
    AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse);

message! {
    pub struct AlterReplicaLogDirsRequest {
        dirs: Vec<AlterReplicaLogDir>,
    }

    pub struct AlterReplicaLogDir {
        path: String,
        topics: Vec<AlterReplicaLogDirTopic>,
    }

    pub struct AlterReplicaLogDirTopic {
        name: String,
        partitions: Vec<i32>,
    }
}

message! {
    pub struct AlterReplicaLogDirsResponse {
        throttle_time_ms: i32,
        results: Vec<AlterReplicaLogDirTopicResult>,
    }

    pub struct AlterReplicaLogDirTopicResult {
        topic_name: String,
        partitions: Vec<AlterReplicaLogDirPartitionResult>,
    }

    pub struct AlterReplicaLogDirPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
