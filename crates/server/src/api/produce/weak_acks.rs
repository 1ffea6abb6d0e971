//! Remembers the producers that write with acks=0 or acks=1, so that `highwater check` can name them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use cluster::metadata::Image;
use parking_lot::Mutex;
use wire::inspect::WeakAcksProducer;
use wire::{TopicId, platform};

const MAX_CLIENT_ID: usize = 100;
const BETWEEN_REPORTS: Duration = Duration::from_secs(1);

/// For each topic, the last such producer: its client id, its acks, and when it wrote.
#[derive(Default)]
pub struct WeakAcksProducers(Mutex<BTreeMap<TopicId, (String, i16, Instant)>>);

/// The topics that one connection has reported lately, so that most produces need not take the broker-wide
/// lock.
#[derive(Default)]
pub struct Reported {
    topics: BTreeSet<TopicId>,
    until: Option<Instant>,
}

impl Reported {
    pub fn is_due(&mut self, topic: TopicId, now: Instant) -> bool {
        if self.until.is_none_or(|until| now >= until) {
            *self = Self { topics: BTreeSet::new(), until: Some(now + BETWEEN_REPORTS) };
        }
        self.topics.insert(topic)
    }
}

impl WeakAcksProducers {
    pub fn saw(&self, image: &Image, topic: TopicId, client_id: &str, acks: i16) {
        let (mut producers, now) = (self.0.lock(), platform::now());
        if producers.len() > image.topics.len() {
            producers.retain(|id, _| image.topics.contains_key(id));
        }
        let last = producers.entry(topic).or_insert_with(|| (String::new(), acks, now));
        client_id[..client_id.floor_char_boundary(MAX_CLIENT_ID)].clone_into(&mut last.0);
        (last.1, last.2) = (acks, now);
    }

    pub fn describe(&self) -> Vec<WeakAcksProducer> {
        let describe =
            |(&topic, (client_id, acks, at)): (&TopicId, &(String, i16, Instant))| WeakAcksProducer {
                topic,
                client_id: client_id.clone(),
                acks: *acks,
                age_ms: (platform::now() - *at).as_millis() as u64,
            };
        self.0.lock().iter().map(describe).collect()
    }
}
