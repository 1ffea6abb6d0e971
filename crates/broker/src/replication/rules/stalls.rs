//! Judges a follower's broker by the readings of all the partitions that it follows from this broker.
//!
//! One partition can be late for reasons of its own, such as a truncation. So a broker is blamed at the stall limit
//! only if it has meanwhile been prompt on no partition. Otherwise it must be far slower for several seconds.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use wire::NodeId;

use super::pace::Reading;

/// A follower that has been far slower than another for this many stall limits is blamed.
const PERSISTENT: u32 = 15;

/// The worst and the best that some partitions show of each follower.
#[derive(Default)]
pub struct Readings(BTreeMap<NodeId, Reading>);

impl Extend<Reading> for Readings {
    fn extend<I: IntoIterator<Item = Reading>>(&mut self, readings: I) {
        for reading in readings {
            let known = self.0.entry(reading.follower).or_insert(reading);
            known.holding_for = known.holding_for.max(reading.holding_for);
            known.prompt_at = known.prompt_at.max(reading.prompt_at);
            (known.slow_for, known.lag) = (known.slow_for, known.lag).max((reading.slow_for, reading.lag));
        }
    }
}

#[derive(Default)]
pub struct Stalls {
    prompt_at: BTreeMap<NodeId, Instant>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    /// The followers to complain of, each with the wait that it has caused.
    pub blamed: Vec<(NodeId, Duration)>,
    /// The longest that a follower which is not blamed yet has been stalling.
    pub longest_stall: Duration,
}

impl Stalls {
    /// `awake_for` is how long this broker is known not to have been paused. Its own pause is no follower's fault.
    pub fn judge(
        &mut self,
        readings: Readings,
        awake_for: Duration,
        limit: Duration,
        now: Instant,
    ) -> Judgement {
        let mut judgement = Judgement::default();
        for (follower, reading) in readings.0 {
            let prompt_at = self.prompt_at.get(&follower).copied().max(reading.prompt_at);
            self.prompt_at.extend(prompt_at.map(|at| (follower, at)));
            let since_prompt = prompt_at.map_or(Duration::MAX, |at| now.saturating_duration_since(at));
            let stall = reading.holding_for.min(since_prompt).min(awake_for);
            if stall >= limit {
                judgement.blamed.push((follower, stall));
            } else if reading.slow_for.min(awake_for) >= limit * PERSISTENT {
                judgement.blamed.push((follower, reading.lag));
            } else {
                judgement.longest_stall = judgement.longest_stall.max(stall);
            }
        }
        judgement
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_millis(200);

    #[test]
    fn one_late_partition_blames_a_broker_only_if_it_stays_far_slower() {
        let earlier = wire::platform::now();
        let now = earlier + LIMIT * 100;
        let is_blamed = |readings: &[Reading], awake_for| {
            let mut all = Readings::default();
            all.extend(readings.iter().copied());
            !Stalls::default().judge(all, awake_for, LIMIT, now).blamed.is_empty()
        };
        let late = Reading {
            follower: NodeId(3),
            holding_for: LIMIT,
            prompt_at: Some(earlier),
            slow_for: LIMIT,
            lag: LIMIT,
        };
        let prompt = Reading { holding_for: Duration::ZERO, prompt_at: Some(now), ..late };
        assert!(is_blamed(&[late], Duration::MAX));
        assert!(!is_blamed(&[late], LIMIT / 2), "the leader has just been paused");
        assert!(!is_blamed(&[late, prompt], Duration::MAX));
        assert!(is_blamed(&[Reading { slow_for: LIMIT * PERSISTENT, ..late }, prompt], Duration::MAX));
    }
}
