//! What a connection remembers of the producers that write through it.
//!
//! A partition takes an unknown producer's word for where its sequence begins. So if a first batch is
//! refused for now, the ones in flight behind it must be too, or it could never be written.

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
    /// The lowest sequence number that is to come again.
    refused: BTreeMap<PartitionId, (Identity, i32)>,
}

impl Writer {
    pub(super) fn is_overtaken_by(&self, write: &Write) -> bool {
        let is_earlier = |&(producer, sequence): &(Identity, i32)| {
            Some(producer) == write.producer() && sequence < write.batch.header().base_sequence
        };
        self.refused.get(&write.replica.id).is_some_and(is_earlier)
    }

    pub(super) fn note<T>(&mut self, write: &Write, outcome: &Result<T, ApiError>) {
        let (Some(producer), id) = (write.producer(), write.replica.id) else { return };
        match outcome {
            Ok(_) => _ = self.refused.remove(&id),
            Err(error) if RETRIED.contains(&error.code) && !self.is_overtaken_by(write) => {
                if self.refused.len() >= MAX_REFUSED {
                    self.refused.pop_first();
                }
                self.refused.insert(id, (producer, write.batch.header().base_sequence));
            }
            Err(_) => {}
        }
    }
}
