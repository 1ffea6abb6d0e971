//! Highwater's own requests for the command line. Any broker answers from what it knows itself, so
//! they work while the quorum is down.

use super::{ErrorCode, NodeId, Offset, PartitionId, TopicId, Uuid, message, request};
use crate::platform::Address;

request!("DescribeReplicas", key 10100, versions 0..=0, flexible from 0,
    DescribeReplicasRequest => DescribeReplicasResponse);

message! {
    /// Asks a broker about its own replicas of these topics.
    pub struct DescribeReplicasRequest {
        topics: Vec<TopicId>,
    }

    pub struct DescribeReplicasResponse {
        error_code: ErrorCode,
        replicas: Vec<ReplicaDescription>,
    }

    pub struct ReplicaDescription {
        partition: PartitionId,
        log_start: Offset,
        log_end: Offset,
        high_watermark: Offset,
        size_bytes: u64,
        /// Why the replica cannot serve or follow, if it cannot.
        problem: Option<String>,
    }
}

request!("DescribeStatus", key 10101, versions 0..=0, flexible from 0,
    DescribeStatusRequest => DescribeStatusResponse);

message! {
    pub struct DescribeStatusRequest {}

    /// A partition counts in at most one of `offline`, `under_min_isr` and `under_replicated`: the worst.
    pub struct DescribeStatusResponse {
        error_code: ErrorCode,
        cluster_id: Uuid,
        answered_by: NodeId,
        /// `None` if this broker cannot reach an active controller, so that its view may be stale.
        active_controller: Option<NodeId>,
        voters: Vec<(NodeId, Address)>,
        brokers: Vec<BrokerStatus>,
        topics: u32,
        partitions: u32,
        offline: u32,
        under_min_isr: u32,
        under_replicated: u32,
        /// The worst first. The list is bounded, so it may be shorter than the counts.
        troubled: Vec<TroubledPartition>,
    }

    pub struct BrokerStatus {
        id: NodeId,
        rack: Option<String>,
        address: Address,
        /// "up", "stopping" or "down".
        state: String,
        leaders: u32,
        replicas: u32,
    }

    pub struct TroubledPartition {
        topic: String,
        index: i32,
        reason: String,
    }
}
