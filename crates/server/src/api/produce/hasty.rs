//! Remembers who writes without waiting for replicas, so that `highwater check` can name them.

use std::collections::BTreeMap;
use std::time::Instant;

use cluster::metadata::Image;
use parking_lot::Mutex;
use wire::inspect::HastyWriter;
use wire::{TopicId, platform};

const MAX_CLIENT_ID: usize = 100;

/// The last of each topic: its client id, its acks, and when.
#[derive(Default)]
pub struct HastyWriters(Mutex<BTreeMap<TopicId, (String, i16, Instant)>>);

impl HastyWriters {
    pub fn saw(&self, image: &Image, topic: TopicId, client_id: &str, acks: i16) {
        let (mut writers, now) = (self.0.lock(), platform::now());
        if writers.len() > image.topics.len() {
            writers.retain(|id, _| image.topics.contains_key(id));
        }
        let last = writers.entry(topic).or_insert_with(|| (String::new(), acks, now));
        client_id[..client_id.floor_char_boundary(MAX_CLIENT_ID)].clone_into(&mut last.0);
        (last.1, last.2) = (acks, now);
    }

    pub fn describe(&self) -> Vec<HastyWriter> {
        let describe = |(&topic, (client_id, acks, at)): (&TopicId, &(String, i16, Instant))| HastyWriter {
            topic,
            client_id: client_id.clone(),
            acks: *acks,
            age_ms: (platform::now() - *at).as_millis() as u64,
        };
        self.0.lock().iter().map(describe).collect()
    }
}
