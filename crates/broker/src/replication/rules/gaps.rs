//! The one rule for a gap in a producer's sequence: the producer is asked to retry until the gap has lasted 10 s.
//!
//! Most gaps close by themselves, because the earlier batch is on its way again after a refusal or a failover.
//! If librdkafka gets OUT_OF_ORDER_SEQUENCE_NUMBER, it takes a new producer epoch and sends all unanswered batches again,
//! and the log then cannot recognise those that it holds.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use log::{REMEMBERED_PRODUCERS, Sequence};
use wire::batch::BatchHeader;
use wire::{ApiError, ErrorCode, ProducerId};

const PATIENCE: Duration = Duration::from_secs(10);

/// What a broker knows of a batch that the log does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Doubts {
    /// The log does not know this producer, and would accept any sequence number. But an earlier batch on the same
    /// connection was refused, and could never be written after this one.
    pub overtakes_its_first: bool,
    /// Another leader may hold the batches that are missing here.
    pub may_be_deposed: bool,
}

/// The open gaps of one leadership.
#[derive(Default)]
pub struct Gaps(BTreeMap<ProducerId, Gap>);

struct Gap {
    epoch: i16,
    /// The lowest sequence number that has arrived beyond the gap.
    sequence: i32,
    since: Instant,
}

impl Gaps {
    /// Turns what the log says of a batch into the answer for its producer.
    pub fn judge(
        &mut self,
        header: &BatchHeader,
        checked: Result<Sequence, ApiError>,
        doubts: Doubts,
        now: Instant,
    ) -> Result<Sequence, ApiError> {
        let Some(id) = header.producer_id else { return checked };
        let why = match checked {
            Err(error) if error.code == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER => error.message,
            _ if doubts.overtakes_its_first => format!("an earlier batch of producer {id} is missing"),
            Ok(sequence) => {
                self.restart(header);
                return Ok(sequence);
            }
            refused => return refused,
        };
        if self.0.len() >= REMEMBERED_PRODUCERS && !self.0.contains_key(&id) {
            self.0.pop_first();
        }
        let new = || Gap { epoch: header.producer_epoch, sequence: header.base_sequence, since: now };
        let gap = self.0.entry(id).or_insert_with(new);
        if doubts.may_be_deposed || gap.epoch != header.producer_epoch || header.base_sequence < gap.sequence
        {
            *gap = new();
        }
        Err(match now < gap.since + PATIENCE {
            true => ErrorCode::NOT_LEADER_OR_FOLLOWER
                .because(format!("{why}; send the earlier batch again first")),
            false => ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER.because(why),
        })
    }

    /// Restarts the gap's clock, because the producer has made progress or was given no chance to.
    pub fn restart(&mut self, header: &BatchHeader) {
        if let Some(id) = header.producer_id {
            self.0.remove(&id);
        }
    }
}
