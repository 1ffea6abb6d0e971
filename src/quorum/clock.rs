//! When a voter stands for election, and when it lets another.
//!
//! Openraft's timeouts are fixed, and each also limits a call, so on a slow disk or link no election would
//! ever end. They are set out of reach, and this clock keeps the time instead.

use std::time::{Duration, Instant};

use super::types::Vote;

const MAX_STRETCH: u32 = 16;

pub struct Clock {
    election_timeout: Duration,
    vote: Vote,
    /// The last sign of a leader or a candidate.
    heard_at: Option<Instant>,
    /// Their calls that wait for this node's disk.
    pub attending: usize,
    /// Doubles with each term in a row that had no lasting leader.
    stretch: u32,
    /// When a leader was first heard in this term.
    led_since: Option<Instant>,
    has_lasted: bool,
}

impl Clock {
    pub fn new(election_timeout: Duration) -> Self {
        let vote = Vote::new(0, Default::default());
        Self {
            election_timeout,
            vote,
            heard_at: None,
            attending: 0,
            stretch: 1,
            led_since: None,
            has_lasted: true,
        }
    }

    pub fn timeout(&self) -> Duration {
        self.election_timeout * self.stretch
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
            self.stretch = if self.has_lasted { 1 } else { (self.stretch * 2).min(MAX_STRETCH) };
            (self.led_since, self.has_lasted) = (None, false);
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
            if at >= *self.led_since.get_or_insert(at) + self.timeout() * 2 {
                (self.stretch, self.has_lasted) = (1, true);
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
        let (mut clock, now) = (Clock::new(TIMEOUT), crate::platform::now());
        let timeouts = [1, 2, 3, 4, 5, 6].map(|term| {
            clock.observe(Vote::new(term, Default::default()), now);
            clock.lease(now).as_millis()
        });
        assert_eq!(timeouts, [500, 1000, 2000, 4000, 8000, 8000]);

        let (elected, later) = (Vote::new_committed(6, Default::default()), now + TIMEOUT * 32);
        clock.hear(elected, now);
        assert_eq!(clock.timeout(), TIMEOUT * 16);
        clock.hear(elected, later);
        assert_eq!(clock.lease(later), TIMEOUT);
        clock.release(elected);
        assert_eq!(clock.lease(later), Duration::ZERO);
    }
}
