//! The quorum's election timer: when a voter stands for election, and when it may vote for another.
//!
//! Openraft's timeouts are fixed, and also limit its calls, so on a slow disk or link no election would ever
//! finish. They are therefore set very long, and this clock times elections instead.
//!
//! Invariant: for one timeout after hearing a leader or a candidate (the lease), a voter neither stands nor
//! supports another candidate, unless the leader is known to be dead or transfers its leadership. The timeout
//! doubles while elections fail, and resets once a leader has lasted. The clock affects only liveness: Raft's
//! safety does not depend on it.
//!
//! Example: the timeout is 500 ms, and syncing a vote is so slow that rivals keep interrupting each other.
//! The third term in a row without a lasting leader waits 1 s, the fourth 2 s, and so on up to 8 s, until an
//! election has time to finish.

use std::time::{Duration, Instant};

use super::types::Vote;

const MAX_DOUBLINGS: u32 = 4;

pub struct Clock {
    election_timeout: Duration,
    vote: Vote,
    /// When this node last heard from a leader or a candidate.
    heard_at: Option<Instant>,
    /// How many requests from a leader or a candidate this node is handling, usually waiting for its disk.
    pub attending: usize,
    /// How many consecutive terms, including the current term, have had no lasting leader.
    leaderless_terms: u32,
    /// When a leader was first heard in this term.
    led_since: Option<Instant>,
}

impl Clock {
    pub fn new(election_timeout: Duration) -> Self {
        let vote = Vote::new(0, Default::default());
        Self { election_timeout, vote, heard_at: None, attending: 0, leaderless_terms: 0, led_since: None }
    }

    pub fn timeout(&self) -> Duration {
        // A single failed election can be bad luck, so the doubling starts after the second.
        self.election_timeout * (1 << self.leaderless_terms.saturating_sub(2).min(MAX_DOUBLINGS))
    }

    pub fn vote(&self) -> Vote {
        self.vote
    }

    /// Restores the vote from disk at start-up. This starts no lease, because nobody has been heard.
    pub fn resume(&mut self, vote: Vote) {
        self.vote = vote;
    }

    /// Records the vote that this node holds. A higher vote starts a new lease.
    pub fn observe(&mut self, vote: Vote, now: Instant) {
        if vote.leader_id.term > self.vote.leader_id.term {
            (self.led_since, self.leaderless_terms) = (None, self.leaderless_terms.saturating_add(1));
        }
        if vote > self.vote {
            (self.vote, self.heard_at) = (vote, Some(now));
        }
    }

    /// Renews the lease: the leader of `vote` was known to be leading at `at`.
    pub fn hear(&mut self, vote: Vote, at: Instant) {
        self.observe(vote, at);
        if vote == self.vote {
            self.heard_at = self.heard_at.max(Some(at));
            if at >= *self.led_since.get_or_insert(at) + self.election_timeout * 2 {
                self.leaderless_terms = 0;
            }
        }
    }

    /// Ends the lease, because the leader of `vote` is known to be dead.
    pub fn release(&mut self, vote: Vote) {
        if vote == self.vote {
            self.heard_at = None;
        }
    }

    /// How much longer this node refuses to stand or to support another candidate.
    pub fn lease(&self, now: Instant) -> Duration {
        match self.heard_at {
            _ if self.attending > 0 => self.timeout(),
            Some(at) => (at + self.timeout()).saturating_duration_since(now),
            None => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(500);

    #[tokio::test]
    async fn the_timeout_widens_while_elections_fail_and_narrows_once_a_leader_lasts() {
        let (mut clock, now) = (Clock::new(TIMEOUT), wire::platform::now());
        let timeouts = [1, 2, 3, 4, 5, 6, 7].map(|term| {
            clock.observe(Vote::new(term, Default::default()), now);
            clock.lease(now).as_millis()
        });
        assert_eq!(timeouts, [500, 500, 1000, 2000, 4000, 8000, 8000]);

        let (elected, later) = (Vote::new_committed(7, Default::default()), now + TIMEOUT * 2);
        clock.hear(elected, now);
        assert_eq!(clock.timeout(), TIMEOUT * 16);
        clock.hear(elected, later);
        assert_eq!(clock.lease(later), TIMEOUT);
        clock.release(elected);
        assert_eq!(clock.lease(later), Duration::ZERO);
    }
}
