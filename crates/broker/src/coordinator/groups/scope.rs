//! What a group works with during one write batch.

use std::time::{Duration, Instant};

use cluster::config::GroupConfig;

use crate::coordinator::WriteBatch;

/// A write batch, as one group sees it.
pub struct Scope<'a> {
    pub(super) id: &'a str,
    pub(super) batch: &'a mut WriteBatch,
    pub(super) config: &'a GroupConfig,
    pub(super) alarm: Option<Instant>,
}

impl Scope<'_> {
    /// Starts a timeout, and returns its deadline.
    pub(super) fn after(&mut self, delay: Duration) -> Instant {
        let deadline = self.batch.now + delay;
        self.wake_by(deadline);
        deadline
    }

    /// Whether the deadline has passed. If not, the group will be woken at the deadline.
    pub(super) fn has_passed(&mut self, deadline: Instant) -> bool {
        if deadline > self.batch.now {
            self.wake_by(deadline);
        }
        deadline <= self.batch.now
    }

    pub(super) fn wake_by(&mut self, deadline: Instant) {
        self.alarm = Some(self.alarm.map_or(deadline, |alarm| alarm.min(deadline)));
    }
}

pub fn millis(wire: i32) -> Duration {
    Duration::from_millis(wire.max(0).cast_unsigned().into())
}
