//! Topics that are deleted, and are kept for a while so that they can be restored.
//!
//! The controller and replication treat such a topic's partitions as any others, so its records stay as safe as before.
//! Everything else works on an image [without them](Image::without_deleted), where only `Image::deleted` tells of them.

use std::sync::Arc;

use imbl::OrdMap;
use wire::{NodeId, PartitionId, TopicId};

use super::{Image, Topic, is_internal};
use crate::config::{self, Settings};

/// An index of the topics that are deleted, or have been.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deleted {
    topics: OrdMap<TopicId, Arc<Topic>>,
    /// `Topic::former_names` of every topic, by name.
    former_names: OrdMap<(String, TopicId), u64>,
    partitions: usize,
}

impl Deleted {
    pub fn get(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn contains(&self, id: TopicId) -> bool {
        self.topics.contains_key(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn partition_count(&self) -> usize {
        self.partitions
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    pub fn oldest_first(&self) -> Vec<Arc<Topic>> {
        let mut topics = Vec::from_iter(self.topics().cloned());
        topics.sort_by_key(|topic| topic.former_names.get(&topic.name).copied());
        topics
    }

    /// The topics that have been deleted under `name` after the metadata `version`. Some may be restored by now.
    pub fn named_since(&self, name: &str, version: u64) -> Vec<TopicId> {
        if self.former_names.is_empty() {
            return Vec::new();
        }
        let from = self.former_names.range((name.to_owned(), TopicId::ZERO)..);
        let named = from.take_while(|((former, _), _)| former == name);
        named.filter(|&(_, &deleted_in)| deleted_in > version).map(|(&(_, id), _)| id).collect()
    }

    pub(super) fn add(&mut self, topic: &Arc<Topic>) {
        for (name, &version) in &topic.former_names {
            self.former_names.insert((name.clone(), topic.id), version);
        }
        if topic.is_deleted() {
            self.partitions += topic.partitions as usize;
            self.topics.insert(topic.id, topic.clone());
        }
    }

    pub(super) fn remove(&mut self, topic: &Topic) {
        for name in topic.former_names.keys() {
            self.former_names.remove(&(name.clone(), topic.id));
        }
        if topic.is_deleted() {
            self.partitions -= topic.partitions as usize;
            self.topics.remove(&topic.id);
        }
    }
}

impl Topic {
    pub fn is_deleted(&self) -> bool {
        self.deletion != Default::default()
    }
}

impl Image {
    /// A topic that exists, or is deleted and can still be restored.
    pub fn kept_topic(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id).or_else(|| self.deleted.get(id))
    }

    /// For how long the topic would be kept after its deletion. `node` holds the asking node's static settings, and the
    /// file of the broker with the `first` replica comes after those.
    pub fn deletion_grace_ms(&self, topic: &Topic, first: NodeId, node: &Settings) -> i64 {
        // A coordinator creates its topic anew at once, so the old state could not come back.
        if self.cluster.format < 2 || is_internal(&topic.name) {
            return 0;
        }
        let files = [node].into_iter().chain(self.brokers.get(&first).map(|broker| &broker.defaults));
        config::deletion_grace_ms(files.map(|file| self.layers(&topic.settings, None, file)))
    }

    /// The cluster as clients see it.
    pub fn without_deleted(&self) -> Self {
        let hidden = self.deleted.topics().flat_map(|topic| self.partitions_of(topic.id));
        self.without_deleted_from(self, hidden.map(|(id, _)| id))
    }

    /// As `without_deleted`, at a cost that follows the change. `earlier` is the result for an earlier version, since
    /// which the `changed` partitions have changed.
    pub fn without_deleted_from(&self, earlier: &Self, changed: impl Iterator<Item = PartitionId>) -> Self {
        let mut shown = self.clone();
        if self.deleted.is_empty() {
            return shown;
        }
        shown.topics = earlier.topics.clone();
        shown.partitions = earlier.partitions.clone();
        for id in changed {
            let topic = self.topics.get(&id.topic).filter(|topic| !topic.is_deleted());
            put(&mut shown.topics, id.topic, topic);
            put(&mut shown.partitions, id, topic.and(self.partitions.get(&id)));
        }
        for id in self.moving.iter().filter(|id| self.deleted.contains(id.topic)) {
            shown.moving.remove(id);
        }
        for key in self.losses.keys().filter(|(id, _)| self.deleted.contains(id.topic)) {
            shown.losses.remove(key);
        }
        shown
    }
}

fn put<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<&V>) {
    match value {
        Some(value) => map.insert(key, value.clone()),
        None => map.remove(&key),
    };
}
