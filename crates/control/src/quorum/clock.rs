//! When a voter stands for election, and when it lets another.
//!
//! Openraft's timeouts are fixed, and each also limits a call, so on a slow disk or link no election would
//! ever end. They are set out of reach, and this clock keeps the time instead.

use std::time::{Duration, Instant};

use super::types::Vote;

const MAX_DOUBLINGS: u32 = 4;

pub struct Clock {
    election_timeout: Duration,
    vote: Vote,
    /// The last sign of a leader or a candidate.
    heard_at: Option<Instant>,
    /// Their calls that wait for this node's disk.
    pub attending: usize,
    /// The terms in a row, with this one, that have had no lasting leader.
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
        // One failed election can be chance.
        self.election_timeout * (1 << self.leaderless_terms.saturating_sub(2).min(MAX_DOUBLINGS))
    }

    pub fn vote(&self) -> Vote {
        self.vote
    }

    /// The vote that the node finds on its disk is no sign of anyone.
    pub fn resume(&mut self, vote: Vote) {
        self.vote = vote;
    }

    /// Takes note of the vote that this node holds.
    pub fn observe(&mut self, vote: Vote, now: Instant) {
        if vote.leader_id.term > self.vote.leader_id.term {
            (self.led_since, self.leaderless_terms) = (None, self.leaderless_terms.saturating_add(1));
        }
        if vote > self.vote {
            (self.vote, self.heard_at) = (vote, Some(now));
        }
    }

    /// The leader of that vote had a following at that time.
    pub fn hear(&mut self, vote: Vote, at: Instant) {
        self.observe(vote, at);
        if vote == self.vote {
            self.heard_at = self.heard_at.max(Some(at));
            if at >= *self.led_since.get_or_insert(at) + self.election_timeout * 2 {
                self.leaderless_terms = 0;
            }
        }
    }

    /// The leader of that vote is known to be gone.
    pub fn release(&mut self, vote: Vote) {
        if vote == self.vote {
            self.heard_at = None;
        }
    }

    /// For how long this node will yet support no other.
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
