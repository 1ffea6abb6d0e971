//! What of a share partition's state outlives its leader. Locks and keys do not.

use std::time::{Duration, Instant};

use cluster::config::SharePolicy;
use wire::share::{ShareState, Stage, Unfinished};
use wire::{LeaderEpoch, Offset};

use super::{Deliveries, EVERYTHING, Fate, Key, Phase, Run};

impl Deliveries {
    /// The log may have lost records since `state` was stored. It still has those below `shared_end`, and other records
    /// will get the offsets from there on.
    pub fn restore(
        state: &ShareState,
        shared_end: Offset,
        policy: &SharePolicy,
        now: Instant,
        now_ms: i64,
    ) -> Self {
        let run = |&Unfinished { first, count, deliveries, stage, due_ms }: &Unfinished| {
            // The response may never have left, so as in Kafka this delivery does not count.
            let deliveries = deliveries - i16::from(stage == Stage::Acquired);
            // Another clock may have set the time, so it counts for no more than a whole delay.
            let delay =
                Duration::from_millis((due_ms - now_ms).max(0) as u64).min(policy.delay_after(deliveries));
            let phase = match stage {
                Stage::Available | Stage::Acquired => Phase::after(delay, now),
                Stage::Rejected | Stage::Exhausted => Phase::Dead(stage),
            };
            (first, Run { end: first + count.into(), deliveries, phase, key: Key::Unread, is_suspect: true })
        };
        let mut restored =
            Self { next: state.next.min(shared_end), runs: state.unfinished.iter().map(run).collect() };
        restored.change(shared_end..EVERYTHING.end, |_| Fate::Finished);
        restored
    }

    pub fn to_store(&self, leader_epoch: LeaderEpoch, now: Instant, now_ms: i64) -> ShareState {
        let mut unfinished = Vec::<Unfinished>::new();
        for (&first, run) in &self.runs {
            let (stage, deliveries) = match run.phase {
                Phase::Available | Phase::Delayed(_) => (Stage::Available, run.deliveries),
                Phase::Reserved(_) => (Stage::Acquired, run.deliveries + 1),
                Phase::Acquired(..) => (Stage::Acquired, run.deliveries),
                Phase::Dead(cause) => (cause, run.deliveries),
            };
            let due_ms = match run.phase {
                Phase::Delayed(until) => now_ms + until.saturating_duration_since(now).as_millis() as i64,
                _ => 0,
            };
            let count = (run.end - first) as i32;
            match unfinished.last_mut() {
                Some(last)
                    if last.first + last.count.into() == first
                        && (last.stage, last.deliveries, last.due_ms) == (stage, deliveries, due_ms) =>
                {
                    last.count += count;
                }
                _ => unfinished.push(Unfinished { first, count, deliveries, stage, due_ms }),
            }
        }
        ShareState { next: self.next, unfinished, leader_epoch: Some(leader_epoch), problem: String::new() }
    }
}
