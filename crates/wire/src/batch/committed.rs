//! A reader's part in `read_committed`: the broker sends aborted records too, and says which they are.

use std::collections::BTreeSet;

use super::BatchHeader;
use crate::ProducerId;
use crate::kafka::AbortedTransaction;

/// For the batches of one partition in one response.
pub struct Sieve {
    /// The next to begin is last.
    upcoming: Vec<AbortedTransaction>,
    aborting: BTreeSet<ProducerId>,
}

impl Sieve {
    pub fn new(aborted: Option<Vec<AbortedTransaction>>) -> Self {
        Self { upcoming: aborted.into_iter().flatten().rev().collect(), aborting: BTreeSet::new() }
    }

    /// Whether the batch's records are for the application. It must be shown every batch, in order.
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
