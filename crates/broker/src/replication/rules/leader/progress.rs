//! What a leader knows of one follower.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use wire::{BrokerEpoch, Offset};

use crate::replication::rules::OPEN_FETCHES;

/// The wait before rejoining the ISR, after a second eviction for lag. Each further eviction doubles it.
const FIRST_PENALTY: Duration = Duration::from_secs(1);
/// After this many lag limits in good standing, a follower's evictions are forgotten.
const MEMORY: u32 = 10;

/// How far a log reaches, and how much of it would survive a power cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ends {
    pub end: Offset,
    pub synced: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Progress {
    /// The process that reported `ends`.
    pub broker_epoch: BrokerEpoch,
    pub ends: Option<Ends>,
    /// The log start that the follower has on disk.
    pub start: Offset,
    /// The cleaner checkpoint that the follower has on disk.
    pub cleaner_checkpoint: Offset,
    /// The follower's disk has no room for more records.
    pub is_full: bool,
    /// The last moment at which the follower is known to have held the leader's whole log.
    pub caught_up_at: Option<Instant>,
    /// The committed offset at the time when the follower first caught up with it, from outside the ISR.
    pub arrived_at: Option<Offset>,
    /// The leader's log end at each of the follower's last few fetches, if the follower has yet to reach it.
    targets: VecDeque<(Instant, Offset)>,
    evictions: u32,
    banned_until: Option<Instant>,
}

impl Progress {
    pub fn end(&self) -> Option<Offset> {
        self.ends.map(|it| it.end)
    }

    pub fn fetched(&mut self, broker_epoch: BrokerEpoch, ends: Ends, leader_end: Offset, now: Instant) {
        if broker_epoch < self.broker_epoch {
            return;
        }
        // A restarted follower may have an empty disk, so the position of its previous process is void.
        if broker_epoch > self.broker_epoch && self.ends.is_some() {
            self.forget_position();
        }
        // A leader never has a follower truncate records that the leader has counted, so a lower position is
        // stale.
        let known = self.ends.unwrap_or(ends);
        self.ends = Some(Ends { end: ends.end.max(known.end), synced: ends.synced.max(known.synced) });
        self.broker_epoch = broker_epoch;
        // Under constant writes a healthy follower is always behind, by the responses that are on their way to it.
        // It counts as caught up at the time of a recent fetch, once it has all that the leader had then.
        if ends.end > known.end || ends.end >= leader_end || self.targets.is_empty() {
            self.targets.push_back((now, leader_end));
        }
        while let Some((at, _)) = self.targets.pop_front_if(|(_, end)| *end <= ends.end) {
            self.caught_up_at = self.caught_up_at.max(Some(at));
        }
        if self.targets.len() > OPEN_FETCHES + 1 {
            self.targets.pop_front();
        }
    }

    pub fn lags(&self, leader_end: Offset, limit: Duration, now: Instant) -> bool {
        self.end() != Some(leader_end) && self.caught_up_at.is_none_or(|at| now > at + limit)
    }

    /// The follower must fetch again before it can rejoin the ISR.
    pub fn forget_position(&mut self) {
        self.ends = None;
        self.caught_up_at = None;
        self.targets.clear();
        self.arrived_at = None;
    }

    /// A slow replica stalls the partition for the lag limit each time it is in the ISR, so it must wait ever
    /// longer to rejoin.
    pub fn evicted_for_lag(&mut self, limit: Duration, now: Instant) {
        if self.banned_until.is_some_and(|until| now > until + limit * MEMORY) {
            self.evictions = 0;
        }
        let penalty = self.evictions.checked_sub(1).map(|n| FIRST_PENALTY * (1 << n.min(16)));
        self.banned_until = Some(now + penalty.unwrap_or_default().min(limit));
        self.evictions += 1;
    }

    pub fn is_banned(&self, now: Instant) -> bool {
        self.banned_until.is_some_and(|until| now < until)
    }
}
