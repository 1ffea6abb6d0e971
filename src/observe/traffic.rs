//! What clients have written and read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::wire::TopicId;
use crate::wire::inspect::TopicTraffic;

/// Shared by a topic's replicas, so that a total does not fall when one of them moves away.
#[derive(Default)]
pub struct Traffic {
    records_in: AtomicU64,
    bytes_in: AtomicU64,
    bytes_out: AtomicU64,
}

impl Traffic {
    pub fn written(&self, records: u64, bytes: usize) {
        self.records_in.fetch_add(records, Ordering::Relaxed);
        self.bytes_in.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn read(&self, bytes: usize) {
        self.bytes_out.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub struct TrafficByTopic(Mutex<BTreeMap<TopicId, Arc<Traffic>>>);

impl TrafficByTopic {
    pub fn of(&self, topic: TopicId) -> Arc<Traffic> {
        let mut all = self.0.lock();
        // Now and then, it forgets the topics of which no replica is left.
        if !all.contains_key(&topic) && all.len().is_power_of_two() {
            all.retain(|_, it| Arc::strong_count(it) > 1);
        }
        all.entry(topic).or_default().clone()
    }

    pub fn totals(&self) -> Vec<TopicTraffic> {
        let total = |(&topic, it): (&TopicId, &Arc<Traffic>)| TopicTraffic {
            topic,
            records_in: it.records_in.load(Ordering::Relaxed),
            bytes_in: it.bytes_in.load(Ordering::Relaxed),
            bytes_out: it.bytes_out.load(Ordering::Relaxed),
        };
        self.0.lock().iter().map(total).collect()
    }
}
