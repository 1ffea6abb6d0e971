//! Replication throttles (KIP-73): limits the bytes that replicas copy while they catch up.
//!
//! The leader enforces both sides' throttles, because only the leader knows which followers the high
//! watermark waits for. A follower says which of its replicas are throttled and how many bytes it will take
//! for them, and goes on acknowledging meanwhile.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cluster::config::{NodeConfig, Settings, Side};
use cluster::metadata::{Image, Partition};
use cluster::token_bucket::TokenBucket;
use parking_lot::Mutex;
use wire::PartitionId;

/// Bytes are let through in portions of this much time, and at most two portions are saved up.
const PORTION: Duration = Duration::from_millis(100);

/// One side's rate, which all its throttled replicas on a broker share.
#[derive(Default)]
pub struct Throttle {
    partitions: BTreeSet<PartitionId>,
    /// Counts bytes, and is `None` while no rate is set. A batch is never split, so it can leave a debt.
    bucket: Option<TokenBucket>,
}

impl Throttle {
    pub fn set_rate(&mut self, rate: Option<u64>, now: Instant) {
        match (rate, &mut self.bucket) {
            (Some(rate), Some(bucket)) => bucket.set_rate(rate as f64, now),
            (Some(rate), None) => self.bucket = Some(TokenBucket::new(rate as f64, PORTION * 2, now)),
            (None, _) => self.bucket = None,
        }
    }

    pub fn enlist(&mut self, partition: PartitionId, is_listed: bool) {
        match is_listed {
            true => self.partitions.insert(partition),
            false => self.partitions.remove(&partition),
        };
    }

    pub fn covers(&self, partition: PartitionId) -> bool {
        self.bucket.is_some() && self.partitions.contains(&partition)
    }

    /// How many bytes may pass now.
    pub fn allowance(&mut self, now: Instant) -> usize {
        let is_due = self.delay(now).is_zero();
        match &self.bucket {
            None => usize::MAX,
            Some(bucket) if is_due => bucket.balance(now).ceil() as usize,
            Some(_) => 0,
        }
    }

    /// How long until there is an allowance, if the rate stays.
    pub fn delay(&mut self, now: Instant) -> Duration {
        self.bucket.map_or(Duration::ZERO, |bucket| bucket.time_until_saved(PORTION, now))
    }

    pub fn spend(&mut self, bytes: usize, now: Instant) {
        if let Some(bucket) = &mut self.bucket {
            bucket.take(bytes as f64, now);
        }
    }
}

#[derive(Default)]
pub struct Throttles {
    sides: [Mutex<Throttle>; 2],
    /// Whether each side covers any replica. Fetches take that side's lock only if it does.
    is_limiting: [AtomicBool; 2],
}

impl Throttles {
    pub fn is_limiting(&self, side: Side) -> bool {
        self.is_limiting[side as usize].load(Ordering::Relaxed)
    }

    /// A replica is throttled if its topic's settings list it, or if a plan moves it. The lowest rate holds.
    pub fn follow(&self, image: &Image, changed: &BTreeSet<PartitionId>, node: &NodeConfig, now: Instant) {
        let me = node.node_id;
        let layers = |topic| image.layers(topic, Some(me), &node.explicit);
        let no_topic = Settings::new();
        for side in [Side::Leader, Side::Follower] {
            let planned_rate = |it: &Partition| {
                let takes_part =
                    if side == Side::Leader { it.leader == Some(me) } else { it.is_newcomer(me) };
                Some(it.reassignment.rate).filter(|&rate| rate > 0 && takes_part)
            };
            let planned = image.moving.iter().filter_map(|id| planned_rate(&image.partitions[id]));
            let mut throttle = self[side].lock();
            throttle.set_rate(planned.chain(side.rate(&layers(&no_topic))).min(), now);
            for &id in changed {
                let hosted = image.partitions.get(&id).filter(|it| it.replicas.contains(&me));
                let is_listed = || side.throttles(&layers(&image.topics[&id.topic].settings), id.index, me);
                throttle.enlist(id, hosted.is_some_and(|it| planned_rate(it).is_some() || is_listed()));
            }
            let is_limiting = throttle.partitions.first().is_some_and(|&id| throttle.covers(id));
            self.is_limiting[side as usize].store(is_limiting, Ordering::Relaxed);
        }
    }
}

impl std::ops::Index<Side> for Throttles {
    type Output = Mutex<Throttle>;

    fn index(&self, side: Side) -> &Mutex<Throttle> {
        &self.sides[side as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes that pass in ten seconds, if there is always a batch waiting.
    fn passed(throttle: &mut Throttle, now: &mut Instant, batch: usize) -> usize {
        let mut passed = 0;
        for _ in 0..10_000 {
            *now += Duration::from_millis(1);
            let allowance = throttle.allowance(*now);
            let bytes = if allowance == 0 { 0 } else { (allowance / batch).max(1) * batch };
            throttle.spend(bytes, *now);
            passed += bytes;
        }
        passed
    }

    #[test]
    fn the_rate_holds_whatever_the_size_of_a_batch_and_however_long_it_was_unused() {
        for batch in [1, 70, 2000] {
            let (mut throttle, mut now) = (Throttle::default(), wire::platform::now());
            throttle.set_rate(Some(1000), now);
            now += Duration::from_secs(3600);
            let passed = passed(&mut throttle, &mut now, batch);
            assert!((9900..=10_200 + batch).contains(&passed), "{passed} bytes in batches of {batch}");
        }
    }

    #[test]
    fn zero_stops_all_and_a_higher_rate_pays_off_a_debt_at_its_own_pace() {
        let (mut throttle, mut now) = (Throttle::default(), wire::platform::now());
        throttle.set_rate(Some(0), now);
        assert_eq!((passed(&mut throttle, &mut now, 1), throttle.delay(now)), (0, Duration::MAX));
        throttle.set_rate(Some(1), now);
        assert_eq!(passed(&mut throttle, &mut now, 1_000_000), 1_000_000);
        throttle.set_rate(Some(10_000_000), now);
        assert!(throttle.delay(now) < PORTION * 3);
    }
}
