//! What partitions and a transaction's coordinator tell each other.

use crate::{ErrorCode, LeaderEpoch, Offset, ProducerId, message, request};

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

    /// Where a coordinator's log stood when it said something. It orders all that is said of one producer,
    /// however late any of it arrives.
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

    /// Comes before a transaction's first write to these partitions.
    pub struct VerifyTransactionRequest {
        transactional_id: String,
        producer: Identity,
        partitions: Vec<NamedPartition>,
        /// Or else the producer must have added them to the transaction itself.
        may_add: bool,
    }

    pub struct VerifyTransactionResponse {
        error_code: ErrorCode,
        error_message: String,
        /// The transaction was open then.
        coordinator_position: CoordinatorPosition,
    }

    pub struct WriteMarkersRequest {
        result: TransactionResult,
        partitions: Vec<NamedPartition>,
    }

    pub struct WriteMarkersResponse {
        /// Those that are not known to have committed the marker.
        unmarked: Vec<NamedPartition>,
    }
}
