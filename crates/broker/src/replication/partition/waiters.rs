//! Producers that wait for an offset, such as the high watermark, to pass their records.

use std::collections::VecDeque;
use std::time::Instant;

use cluster::metrics::Histogram;
use tokio::sync::oneshot;
use wire::{Offset, platform};

/// The waiters belong to one leadership. Dropping them fails them all, so that none is answered by records
/// that another leader put at the same offsets.
#[derive(Default)]
pub struct Waiters(VecDeque<(Offset, oneshot::Sender<()>, Option<Instant>)>);

impl Waiters {
    pub fn add(&mut self, end: Offset) -> oneshot::Receiver<()> {
        self.add_timed(end, None)
    }

    pub fn add_timed(&mut self, end: Offset, since: Option<Instant>) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.0.insert(self.0.partition_point(|(other, ..)| *other <= end), (end, sender, since));
        receiver
    }

    pub fn release(&mut self, reached: Offset) {
        self.release_timed(reached, None);
    }

    pub fn release_timed(&mut self, reached: Offset, waits: Option<&Histogram>) {
        while let Some((_, waiter, since)) = self.0.pop_front_if(|(end, ..)| *end <= reached) {
            if let Some((waits, since)) = waits.zip(since) {
                waits.record(platform::now() - since);
            }
            _ = waiter.send(());
        }
    }

    pub fn forget_abandoned(&mut self) {
        self.0.retain(|(_, waiter, _)| !waiter.is_closed());
    }
}
