//! The producers that come to a leader from the one before it.
//!
//! librdkafka can send a new leader a later batch before it has queued an unanswered one again. Told of
//! the gap, it takes a new epoch, and writes again what it has sent to any partition and not heard back on.

use std::collections::BTreeSet;

use crate::log::{Log, Sequence};
use crate::wire::{ApiError, ErrorCode, Offset, ProducerId};

pub(super) struct Arrivals {
    /// Where the log ended when this leadership began.
    inherited_end: Offset,
    /// Only those that the inherited log knows, which bounds it.
    answered: BTreeSet<ProducerId>,
}

impl Arrivals {
    pub fn new(inherited_end: Offset) -> Self {
        Self { inherited_end, answered: BTreeSet::new() }
    }

    /// Asks for a retry if the first that this leader hears from a producer is a gap. A real one comes again.
    pub fn excuse(
        &mut self,
        log: &Log,
        producer: Option<ProducerId>,
        verdict: Result<Sequence, ApiError>,
    ) -> Result<Sequence, ApiError> {
        let Some(id) = producer else { return verdict };
        let mut is_first_word =
            || log.latest_batch_of(id).is_some_and(|at| at < self.inherited_end) && self.answered.insert(id);
        match &verdict {
            // The producer has taken up its unanswered batches, so a gap from now on is reported as Kafka does.
            Ok(Sequence::Repeat { .. }) => _ = is_first_word(),
            Err(error) if error.code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER && is_first_word() => {
                return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER
                    .because("the batches that the last leader did not answer must be sent again first"));
            }
            _ => {}
        }
        verdict
    }
}
