//! Reads record batches.

use super::{LeaderIdAndEpoch, NodeEndpoint};
use crate::{
    BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId, Records, TopicId, Uuid, message, request,
};

request!("Fetch", key 1, versions 4..=18, flexible from 12,
    FetchRequest => FetchResponse);

message! {
    pub struct FetchRequest {
        cluster_id: Option<String> [12..] tag 0,
        replica_id: Option<NodeId> [4..=14],
        replica_state: ReplicaState [15..] tag 1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        /// 1 reads only committed transactions.
        isolation_level: i8,
        session_id: i32 [7..],
        /// -1 for no session, and 0 to open one.
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: String [11..],
    }

    pub struct ReplicaState {
        replica_id: Option<NodeId>,
        replica_epoch: Option<BrokerEpoch>,
    }

    pub struct FetchTopic {
        topic: String [4..=12],
        topic_id: TopicId [13..],
        partitions: Vec<FetchPartition>,
    }

    pub struct FetchPartition {
        partition: i32,
        current_leader_epoch: Option<LeaderEpoch> [9..],
        fetch_offset: Offset,
        last_fetched_epoch: Option<LeaderEpoch> [12..],
        log_start_offset: Option<Offset> [5..],
        partition_max_bytes: i32,
        replica_directory_id: Uuid [17..] tag 0,
        high_watermark: Option<Offset> [18..] tag 1 = Some(Offset(i64::MAX)),
    }

    pub struct ForgottenTopic {
        topic: String [4..=12],
        topic_id: TopicId [13..],
        partitions: Vec<i32>,
    }
}

message! {
    pub struct FetchResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [7..],
        session_id: i32 [7..],
        responses: Vec<FetchableTopicResponse>,
        node_endpoints: Vec<NodeEndpoint> [16..] tag 0,
    }

    pub struct FetchableTopicResponse {
        topic: String [4..=12],
        topic_id: TopicId [13..],
        partitions: Vec<PartitionData>,
    }

    pub struct PartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        high_watermark: Option<Offset>,
        last_stable_offset: Option<Offset>,
        log_start_offset: Option<Offset> [5..],
        diverging_epoch: FetchEpochEndOffset [12..] tag 0,
        current_leader: LeaderIdAndEpoch [12..] tag 1,
        snapshot_id: SnapshotId [12..] tag 2,
        aborted_transactions: Option<Vec<AbortedTransaction>>,
        preferred_read_replica: Option<NodeId> [11..],
        records: Records,
    }

    pub struct FetchEpochEndOffset {
        epoch: Option<LeaderEpoch>,
        end_offset: Option<Offset>,
    }

    pub struct SnapshotId {
        end_offset: Option<Offset>,
        epoch: Option<LeaderEpoch>,
    }

    pub struct AbortedTransaction {
        producer_id: ProducerId,
        first_offset: Offset,
    }
}
