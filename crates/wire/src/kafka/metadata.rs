//! The brokers, and who leads each partition.

use crate::{ErrorCode, LeaderEpoch, NodeId, TopicId, message, request};

request!("Metadata", key 3, versions 0..=13, flexible from 9,
    MetadataRequest => MetadataResponse);

message! {
    pub struct MetadataRequest {
        /// `None` asks for every topic. So does an empty list at version 0.
        topics: Option<Vec<MetadataRequestTopic>> [0..] nullable from 1,
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }

    pub struct MetadataRequestTopic {
        topic_id: TopicId [10..],
        name: Option<String> [0..] nullable from 10,
    }
}

message! {
    pub struct MetadataResponse {
        throttle_time_ms: i32 [3..],
        brokers: Vec<MetadataResponseBroker>,
        cluster_id: Option<String> [2..],
        controller_id: Option<NodeId> [1..],
        topics: Vec<MetadataResponseTopic>,
        cluster_authorized_operations: i32 [8..=10] = i32::MIN,
        error_code: ErrorCode [13..],
    }

    pub struct MetadataResponseBroker {
        node_id: NodeId,
        host: String,
        port: i32,
        rack: Option<String> [1..],
    }

    pub struct MetadataResponseTopic {
        error_code: ErrorCode,
        name: Option<String> [0..] nullable from 12,
        topic_id: TopicId [10..],
        is_internal: bool [1..],
        partitions: Vec<MetadataResponsePartition>,
        topic_authorized_operations: i32 [8..] = i32::MIN,
    }

    pub struct MetadataResponsePartition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: Option<NodeId>,
        leader_epoch: Option<LeaderEpoch> [7..],
        replica_nodes: Vec<NodeId>,
        isr_nodes: Vec<NodeId>,
        offline_replicas: Vec<NodeId> [5..],
    }
}
