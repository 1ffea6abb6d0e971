//! The consumer's side of `read_committed`: drops the batches of the aborted transactions that a fetch
//! response lists.

use std::collections::BTreeSet;

use super::BatchHeader;
use crate::ProducerId;
use crate::kafka::AbortedTransaction;

/// Filters the batches of one partition in one fetch response.
pub struct Sieve {
    /// The aborted transactions that have not begun yet, in reverse order.
    upcoming: Vec<AbortedTransaction>,
    aborting: BTreeSet<ProducerId>,
}

impl Sieve {
    pub fn new(aborted: Option<Vec<AbortedTransaction>>) -> Self {
        Self { upcoming: aborted.into_iter().flatten().rev().collect(), aborting: BTreeSet::new() }
    }

    /// Whether the batch's records are for the application. Must be called for every batch, in order.
    pub fn passes(&mut self, batch: &BatchHeader) -> bool {
        while let Some(begun) = self.upcoming.pop_if(|it| it.first_offset <= batch.last_offset()) {
            self.aborting.insert(begun.producer_id);
        }
        let Some(producer) = batch.producer_id.filter(|_| batch.is_transactional) else { return true };
        if batch.is_control {
            self.aborting.remove(&producer);
        }
        !batch.is_control && !self.aborting.contains(&producer)
    }
}
