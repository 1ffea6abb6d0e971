//! What a connection remembers of the producers that write through it.
//!
//! A partition accepts any sequence number from a producer that it does not know. If that producer's first batch is
//! refused and its second is accepted, the first can never be written. Only the connection sees both batches.

use std::collections::BTreeMap;

use wire::batch::BatchHeader;
use wire::peer::Identity;
use wire::{ApiError, ErrorCode, PartitionId, ProducerId};

use super::renamed::Renamed;
use super::weak_acks::Reported;

const MAX_REFUSED: usize = 4096;
const RETRIED: [ErrorCode; 5] = [
    ErrorCode::LEADER_NOT_AVAILABLE,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::KAFKA_STORAGE_ERROR,
];

#[derive(Default)]
pub struct Writer {
    pub(super) weak_acks: Reported,
    pub(super) renamed: Renamed,
    /// The producer of the last batch. A new producer has already been counted against the rate limit.
    pub(super) last: Option<ProducerId>,
    /// For each partition, the producer and sequence number of the earliest refused batch, which will be retried.
    refused: BTreeMap<PartitionId, (Identity, i32)>,
}

fn producer_of(batch: &BatchHeader) -> Option<Identity> {
    batch.producer_id.map(|id| Identity { id, epoch: batch.producer_epoch })
}

impl Writer {
    /// Whether an earlier batch of the same producer was refused, and has not been retried yet.
    pub(super) fn overtakes(&self, id: PartitionId, batch: &BatchHeader) -> bool {
        let is_earlier =
            |&(producer, sequence)| Some(producer) == producer_of(batch) && sequence < batch.base_sequence;
        self.refused.get(&id).is_some_and(is_earlier)
    }

    pub(super) fn note<T>(&mut self, id: PartitionId, batch: &BatchHeader, outcome: &Result<T, ApiError>) {
        let Some(producer) = producer_of(batch) else { return };
        match outcome {
            Ok(_) => _ = self.refused.remove(&id),
            Err(error) if RETRIED.contains(&error.code) && !self.overtakes(id, batch) => {
                if self.refused.len() >= MAX_REFUSED {
                    self.refused.pop_first();
                }
                self.refused.insert(id, (producer, batch.base_sequence));
            }
            Err(_) => {}
        }
    }
}
