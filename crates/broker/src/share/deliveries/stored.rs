//! What of a share partition's state outlives its leader. Locks, delays and keys do not.

use std::time::Instant;

use cluster::config::SharePolicy;
use wire::share::{ShareState, Stage, Unfinished};
use wire::{LeaderEpoch, Offset};

use super::{Deliveries, EVERYTHING, Fate, Key, Phase, Run};

impl Deliveries {
    /// The log may have lost records since `state` was stored. It still has those below `shared_end`, and other records
    /// will get the offsets from there on.
    pub fn restore(state: &ShareState, shared_end: Offset, policy: &SharePolicy, now: Instant) -> Self {
        let run = |&Unfinished { first, count, deliveries, stage }: &Unfinished| {
            // The response may never have left, so as in Kafka this delivery does not count.
            let deliveries = deliveries - i16::from(stage == Stage::Acquired);
            let phase = match stage {
                Stage::Available | Stage::Acquired => Phase::after(deliveries, policy, now),
                Stage::Rejected | Stage::Exhausted => Phase::Dead(stage),
            };
            (first, Run { end: first + count.into(), deliveries, phase, key: Key::Unread, is_suspect: true })
        };
        let mut restored =
            Self { next: state.next.min(shared_end), runs: state.unfinished.iter().map(run).collect() };
        restored.change(shared_end..EVERYTHING.end, |_| Fate::Finished);
        restored
    }

    pub fn to_store(&self, leader_epoch: LeaderEpoch) -> ShareState {
        let mut unfinished = Vec::<Unfinished>::new();
        for (&first, run) in &self.runs {
            let (stage, deliveries) = match run.phase {
                Phase::Available | Phase::Delayed(_) => (Stage::Available, run.deliveries),
                Phase::Reserved(_) => (Stage::Acquired, run.deliveries + 1),
                Phase::Acquired(..) => (Stage::Acquired, run.deliveries),
                Phase::Dead(cause) => (cause, run.deliveries),
            };
            let count = (run.end - first) as i32;
            match unfinished.last_mut() {
                Some(last)
                    if (last.first + last.count.into(), last.stage, last.deliveries)
                        == (first, stage, deliveries) =>
                {
                    last.count += count;
                }
                _ => unfinished.push(Unfinished { first, count, deliveries, stage }),
            }
        }
        ShareState { next: self.next, unfinished, leader_epoch: Some(leader_epoch), problem: String::new() }
    }
}
