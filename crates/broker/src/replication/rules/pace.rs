//! How long each follower of one partition takes to copy a record, beside the other followers.
//!
//! A stopwatch starts when the log grows beyond a follower, and stops when the follower has that much of the log. It
//! times one record at a time, so a write costs two comparisons here.

use std::time::{Duration, Instant};

use wire::{NodeId, Offset};

use super::leader::Leader;
use super::peers::Peers;

/// A follower is far slower than another if it takes this many times as long, and a quarter of the stall limit.
const FAR_SLOWER: u32 = 10;

#[derive(Default)]
pub struct Pace {
    followers: Vec<(NodeId, Stopwatch)>,
    commits: Stopwatch,
    read_at: Option<Instant>,
}

#[derive(Default)]
struct Stopwatch {
    /// The offset that is awaited, and since when.
    running: Option<(Offset, Instant)>,
    /// The last time that was taken, and when it ended.
    last: Option<(Duration, Instant)>,
    /// The shortest time since the last reading.
    shortest: Option<Duration>,
    /// For how long the follower has been far slower than another at every reading.
    slow_for: Duration,
}

/// What one partition shows of one follower. The times leave out the follower's distance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub follower: NodeId,
    /// How long it has now been lacking a record that another follower has.
    pub holding_for: Duration,
    /// When it last copied a record within the stall limit.
    pub prompt_at: Option<Instant>,
    pub slow_for: Duration,
    pub lag: Duration,
}

impl Stopwatch {
    fn update(&mut self, reached: Offset, log_end: Offset, now: Instant) {
        if let Some((_, since)) = self.running.take_if(|(awaited, _)| *awaited <= reached) {
            let took = now - since;
            self.last = Some((took, now));
            self.shortest = Some(self.shortest.map_or(took, |shortest| shortest.min(took)));
        }
        if reached < log_end {
            self.running.get_or_insert((log_end, now));
        }
    }

    fn elapsed(&self, now: Instant) -> Duration {
        self.running.map_or(Duration::ZERO, |(_, since)| now - since)
    }

    fn lag(&self, now: Instant) -> Duration {
        self.elapsed(now).max(self.last.map_or(Duration::ZERO, |(took, _)| took))
    }
}

impl Pace {
    /// Call it after every change of the leader.
    pub fn update(&mut self, leader: &Leader, high_watermark: Offset, log_end: Offset, now: Instant) {
        self.commits.update(high_watermark, log_end, now);
        // Both lists are in the order of the ids.
        for (place, (id, held)) in leader.held_by_followers().enumerate() {
            if self.followers.get(place).is_none_or(|(known, _)| *known != id) {
                self.followers.truncate(place);
                self.followers.push((id, Stopwatch::default()));
            }
            let stopwatch = &mut self.followers[place].1;
            match held {
                Some(held) => stopwatch.update(held, log_end, now),
                None => *stopwatch = Stopwatch::default(),
            }
        }
    }

    /// For how long a record has now been waiting for its commit.
    pub fn commit_wait(&self, now: Instant) -> Duration {
        self.commits.elapsed(now)
    }

    /// A reading for each follower that is being judged, and that has another member of the ISR to compare with.
    pub fn read(
        &mut self,
        leader: &Leader,
        peers: &Peers,
        stall_limit: Duration,
        now: Instant,
    ) -> Vec<Reading> {
        let since_last = self.read_at.replace(now).map_or(Duration::ZERO, |at| now - at).min(stall_limit);
        let mut readings = Vec::new();
        for place in 0..self.followers.len() {
            let shortest = self.followers[place].1.shortest.take();
            let follower = self.followers[place].0;
            let distance = peers.get(follower).distance.filter(|_| leader.judges(follower, peers, now));
            let Some((distance, others_lag)) = distance.zip(self.quickest_other(place, leader, now)) else {
                self.followers[place].1.slow_for = Duration::ZERO;
                continue;
            };
            // A record can wait one round trip for an open fetch, and takes another to be acknowledged.
            let allowance = distance * 2;
            let stopwatch = &mut self.followers[place].1;
            let elapsed = stopwatch.elapsed(now).saturating_sub(allowance);
            let is_far_slower = |lag: Duration| lag >= (stall_limit / 4).max(others_lag * FAR_SLOWER);
            let lag = shortest
                .map(|took| took.saturating_sub(allowance))
                .or(Some(elapsed).filter(|&it| is_far_slower(it)));
            stopwatch.slow_for = match lag {
                Some(lag) if is_far_slower(lag) => stopwatch.slow_for + since_last,
                Some(_) => Duration::ZERO,
                None => stopwatch.slow_for,
            };
            readings.push(Reading {
                follower,
                holding_for: elapsed.saturating_sub(others_lag),
                prompt_at: stopwatch
                    .last
                    .filter(|&(took, _)| took < allowance + stall_limit)
                    .map(|(_, at)| at),
                slow_for: lag.map_or(Duration::ZERO, |_| stopwatch.slow_for),
                lag: lag.unwrap_or_default(),
            });
        }
        readings
    }

    /// The lag of the quickest other member of the ISR that has what this follower is awaited for.
    fn quickest_other(&self, place: usize, leader: &Leader, now: Instant) -> Option<Duration> {
        let (follower, stopwatch) = &self.followers[place];
        let awaited = stopwatch.running.map(|(offset, _)| offset);
        let others = self.followers.iter().zip(leader.held_by_followers());
        let ahead = others.filter(|(_, (id, held))| {
            id != follower && leader.maximal_isr_holds(*id) && held.is_some() && *held >= awaited
        });
        ahead.map(|((_, other), _)| other.lag(now)).min()
    }
}
