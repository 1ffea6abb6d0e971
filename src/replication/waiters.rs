//! Producers that wait for a mark to pass their records.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use crate::wire::Offset;

/// They belong to one leadership. Dropping them fails them all, so that none is answered by records
/// that another leader put at the same offsets.
#[derive(Default)]
pub struct Waiters(VecDeque<(Offset, oneshot::Sender<()>)>);

impl Waiters {
    pub fn add(&mut self, end: Offset) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.0.insert(self.0.partition_point(|(other, _)| *other <= end), (end, sender));
        receiver
    }

    pub fn release(&mut self, mark: Offset) {
        while let Some((_, waiter)) = self.0.pop_front_if(|(end, _)| *end <= mark) {
            _ = waiter.send(());
        }
    }

    pub fn forget_departed(&mut self) {
        self.0.retain(|(_, waiter)| !waiter.is_closed());
    }
}
