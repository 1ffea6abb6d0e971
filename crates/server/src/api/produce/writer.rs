//! What a connection remembers of the producers that write through it.
//!
//! A partition takes an unknown producer's word for where its sequence begins, so a first batch that was refused
//! and then overtaken could never be written. Only the connection sees both.

use std::collections::BTreeMap;

use wire::peer::Identity;
use wire::{ApiError, ErrorCode, PartitionId, ProducerId};

use super::write::Write;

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
    /// With the lowest sequence number that is to come again.
    refused: BTreeMap<PartitionId, (Identity, i32)>,
}

impl Writer {
    pub(super) fn is_overtaken_by(&self, write: &Write) -> bool {
        self.refused.get(&write.replica.id).is_some_and(|&(producer, first)| {
            Some(producer) == write.producer() && first < write.batch.header().base_sequence
        })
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
