//! Remembers the producers that write with acks=0 or acks=1, so that `highwater check` can name them.

use std::collections::BTreeMap;
use std::time::Instant;

use cluster::metadata::Image;
use parking_lot::Mutex;
use wire::inspect::WeakAcksProducer;
use wire::{TopicId, platform};

const MAX_CLIENT_ID: usize = 100;

/// For each topic, the last such producer: its client id, its acks, and when it wrote.
#[derive(Default)]
pub struct WeakAcksProducers(Mutex<BTreeMap<TopicId, (String, i16, Instant)>>);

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
