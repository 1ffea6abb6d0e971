//! Asks for preferred or unclean elections.

use crate::{ErrorCode, message, request};

request!("ElectLeaders", key 43, versions 0..=2, flexible from 2,
    ElectLeadersRequest => ElectLeadersResponse);

message! {
    pub struct ElectLeadersRequest {
        /// 0 for preferred, 1 for unclean.
        election_type: i8 [1..],
        /// `None` means every partition.
        topic_partitions: Option<Vec<TopicPartitions>>,
        timeout_ms: i32 = 60000,
    }

    pub struct TopicPartitions {
        topic: String,
        partitions: Vec<i32>,
    }
}

message! {
    pub struct ElectLeadersResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ReplicaElectionResult>,
    }

    pub struct ReplicaElectionResult {
        topic: String,
        partition_result: Vec<PartitionResult>,
    }

    pub struct PartitionResult {
        partition_id: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
