//! How a task learns which partitions need its attention, without looking at those that do not.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;
use wire::PartitionId;

/// A set of partitions, with one reader.
#[derive(Default)]
pub struct Inbox {
    partitions: Mutex<BTreeSet<PartitionId>>,
    arrived: Notify,
}

impl Inbox {
    pub fn post(&self, partition: PartitionId) {
        if self.partitions.lock().insert(partition) {
            self.arrived.notify_one();
        }
    }

    pub fn take(&self) -> BTreeSet<PartitionId> {
        std::mem::take(&mut self.partitions.lock())
    }

    /// Ends the reader's present or next `stirred`, without posting anything.
    pub fn stir(&self) {
        self.arrived.notify_one();
    }

    /// Returns after a post or a stir, or for no reason. Safe to cancel.
    pub async fn stirred(&self) {
        self.arrived.notified().await;
    }

    pub fn is_empty(&self) -> bool {
        self.partitions.lock().is_empty()
    }

    /// Returns once there is something to take. Safe to cancel.
    pub async fn filled(&self) {
        while self.is_empty() {
            self.arrived.notified().await;
        }
    }
}

/// The inboxes to tell of a partition's next change. Each is told once, and must then ask again.
#[derive(Default)]
pub struct Watchers(Vec<Weak<Inbox>>);

impl Watchers {
    pub fn add(&mut self, inbox: &Arc<Inbox>) {
        if !self.0.iter().any(|known| known.as_ptr() == Arc::as_ptr(inbox)) {
            self.0.retain(|known| known.strong_count() > 0);
            self.0.push(Arc::downgrade(inbox));
        }
    }

    pub fn wake(&mut self, partition: PartitionId) {
        self.0.drain(..).filter_map(|inbox| inbox.upgrade()).for_each(|inbox| inbox.post(partition));
    }
}
