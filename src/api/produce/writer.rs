//! What a connection remembers of the producers that write through it.
//!
//! When a batch is refused for now, the ones in flight behind it must be too. A partition takes an unknown
//! producer's word for where its sequence begins, so a first batch that was overtaken could never be written.
//! They are refused with an error that is retried: told of a gap, librdkafka can write records twice.

use std::collections::BTreeMap;

use super::write::Write;
use crate::wire::peer::Identity;
use crate::wire::{ApiError, ErrorCode, PartitionId, ProducerId};

const MAX_REFUSED: usize = 4096;
const RETRIED: [ErrorCode; 4] = [
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::KAFKA_STORAGE_ERROR,
];

#[derive(Default)]
pub struct Writer {
    /// It has been counted as a new producer, if it was one.
    pub(super) last: Option<ProducerId>,
    refused: BTreeMap<PartitionId, Refused>,
}

struct Refused {
    producer: Identity,
    /// The lowest sequence number that is to come again.
    first: i32,
    /// The highest whose gap has been excused.
    last: i32,
}

impl Refused {
    fn is_overtaken_by(&self, write: &Write) -> bool {
        Some(self.producer) == write.producer() && self.first < write.batch.header().base_sequence
    }
}

impl Writer {
    pub(super) fn is_overtaken_by(&self, write: &Write) -> bool {
        self.refused.get(&write.replica.id).is_some_and(|it| it.is_overtaken_by(write))
    }

    /// Notes what became of a write, and returns what its producer is told.
    pub(super) fn answer<T>(&mut self, write: &Write, outcome: Result<T, ApiError>) -> Result<T, ApiError> {
        let (Some(producer), id) = (write.producer(), write.replica.id) else { return outcome };
        let Err(mut error) = outcome else {
            self.refused.remove(&id);
            return outcome;
        };
        let sequence = write.batch.header().base_sequence;
        match self.refused.get_mut(&id).filter(|it| it.is_overtaken_by(write)) {
            // Once for each batch, since a producer that has given up on the earlier one must learn of the gap.
            Some(refused)
                if error.code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER && sequence > refused.last =>
            {
                refused.last = sequence;
                error =
                    ErrorCode::NOT_LEADER_OR_FOLLOWER.because("an earlier batch must be sent again first");
            }
            None if RETRIED.contains(&error.code) => {
                if self.refused.len() >= MAX_REFUSED {
                    self.refused.pop_first();
                }
                self.refused.insert(id, Refused { producer, first: sequence, last: sequence });
            }
            _ => {}
        }
        Err(error)
    }
}
