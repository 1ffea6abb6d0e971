//! What clients have written and read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use wire::TopicId;
use wire::inspect::TopicTraffic;

/// A topic's counters. The topic's replicas share them, so a total does not fall when a replica moves away.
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

    fn add_to(&self, sum: &mut TopicTraffic) {
        sum.records_in += self.records_in.load(Ordering::Relaxed);
        sum.bytes_in += self.bytes_in.load(Ordering::Relaxed);
        sum.bytes_out += self.bytes_out.load(Ordering::Relaxed);
    }
}

/// Each topic's counters, and the sum for the topics that have been pruned.
#[derive(Default)]
pub struct TrafficByTopic(Mutex<(BTreeMap<TopicId, Arc<Traffic>>, TopicTraffic)>);

impl TrafficByTopic {
    pub fn of(&self, topic: TopicId) -> Arc<Traffic> {
        let (all, forgotten) = &mut *self.0.lock();
        // Occasionally prune the topics that no longer have a replica on this broker.
        if !all.contains_key(&topic) && all.len() % 64 == 0 {
            all.extract_if(.., |_, it| Arc::strong_count(it) == 1).for_each(|(_, it)| it.add_to(forgotten));
        }
        all.entry(topic).or_default().clone()
    }

    pub fn totals(&self) -> Vec<TopicTraffic> {
        let total = |(&topic, it): (&TopicId, &Arc<Traffic>)| {
            let mut total = TopicTraffic { topic, ..TopicTraffic::default() };
            it.add_to(&mut total);
            total
        };
        self.0.lock().0.iter().map(total).collect()
    }

    /// The total over all topics, including pruned topics, so that the total never falls.
    pub fn total(&self) -> TopicTraffic {
        let (all, forgotten) = &*self.0.lock();
        let mut total = forgotten.clone();
        all.values().for_each(|it| it.add_to(&mut total));
        total
    }
}
