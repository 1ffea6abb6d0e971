//! The requests between partition leaders and a transaction coordinator: verification (KIP-890) and markers.

use crate::{ErrorCode, LeaderEpoch, Offset, ProducerId, TopicId, message, request};

request!("VerifyTransaction", key 10030, versions 0..=0, flexible from 0, VerifyTransactionRequest => VerifyTransactionResponse);
request!("WriteMarkers", key 10031, versions 0..=0, flexible from 0, WriteMarkersRequest => WriteMarkersResponse);

/// A topic's name and a partition's index.
pub type NamedPartition = (String, i32);

message! {
    #[derive(Copy, Eq)]
    pub struct Identity {
        id: ProducerId,
        epoch: i16,
    }

    /// The coordinator's epoch and log offset when it sent a message. This orders all the messages about a
    /// producer, however late they arrive.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct CoordinatorPosition {
        epoch: LeaderEpoch,
        offset: Offset,
    }

    /// How a transaction has ended.
    #[derive(Copy, Eq)]
    pub struct TransactionResult {
        /// Older epochs are fenced from now on.
        producer: Identity,
        is_commit: bool,
        coordinator_position: CoordinatorPosition,
    }

    /// Sent by a partition's leader before a transaction's first write to these partitions.
    pub struct VerifyTransactionRequest {
        transactional_id: String,
        producer: Identity,
        partitions: Vec<NamedPartition>,
        /// Whether the coordinator may add the partitions to the transaction, as in transaction version 2. If
        /// false, the producer must have added them already.
        may_add: bool,
        /// The topic of each partition, as the sender knows it. A name may have passed to another topic.
        topic_ids: Vec<TopicId> [0..] tag 0,
    }

    pub struct VerifyTransactionResponse {
        error_code: ErrorCode,
        error_message: String,
        /// A position of the coordinator at which the transaction was open.
        coordinator_position: CoordinatorPosition,
    }

    pub struct WriteMarkersRequest {
        result: TransactionResult,
        partitions: Vec<NamedPartition>,
        /// The topic of each partition. Without these, the names decide.
        topic_ids: Vec<TopicId> [0..] tag 0,
    }

    pub struct WriteMarkersResponse {
        /// The partitions that are not known to have committed the marker.
        unmarked: Vec<NamedPartition>,
    }
}
