//! Finds a group's offset in a topic that has been deleted, and perhaps restored under another name.
//!
//! An offset's key has its topic's name, as in Kafka. Invariant: a group has at most one offset for each partition, and
//! that offset is under one of the partition's [`keys`].
//!
//! Example: `orders` is deleted, and a producer creates a new `orders`. The group's first commit there needs the key
//! `orders`, so the old offset moves to a key with the old topic's id. If the old topic is then restored as `orders-old`,
//! the offset is found there, and the next commit moves it to the key `orders-old`.

use cluster::metadata::{Image, Topic};
use wire::TopicId;

use super::records::{Committed, NamedPartition, Stored};
use super::{Group, Scope};

/// No topic can have this name.
fn key_by_id(topic: TopicId, index: i32) -> NamedPartition {
    (format!("@{topic}"), index)
}

/// Where a partition's offset may be. A new offset goes under the first key.
pub(super) fn keys(topic: &Topic, index: i32) -> impl Iterator<Item = NamedPartition> {
    let current = (!topic.is_deleted()).then(|| (topic.name.clone(), index));
    let by_id = (!topic.former_names.is_empty()).then(|| key_by_id(topic.id, index));
    let former = topic.former_names.keys().filter(|&name| topic.is_deleted() || *name != topic.name);
    current.into_iter().chain(by_id).chain(former.map(move |name| (name.clone(), index)))
}

impl Group {
    pub(super) fn offset(&self, topic: &Topic, index: i32) -> Option<&Committed> {
        keys(topic, index).find_map(|key| self.offsets.get(&key).filter(|it| it.topic_id == topic.id))
    }

    /// The offsets in the topics that exist, each with its topic and its partition's index.
    pub(super) fn current_offsets<'a>(
        &'a self,
        image: &'a Image,
    ) -> impl Iterator<Item = (&'a Topic, i32, &'a Committed)> {
        self.offsets.iter().filter_map(|(&(_, index), committed)| {
            Some((&**image.topics.get(&committed.topic_id)?, index, committed))
        })
    }

    /// Sets or deletes a partition's offset. All of its records are in one batch, which keeps the invariant.
    pub(super) fn set_offset(
        &mut self,
        scope: &mut Scope,
        topic: &Topic,
        index: i32,
        mut committed: Option<Committed>,
    ) {
        for key in keys(topic, index) {
            let known = self.offsets.get(&key);
            let new = committed.take();
            if new.is_none() && known.is_none_or(|known| known.topic_id != topic.id) {
                continue;
            }
            let is_of_another = |known: &&Committed| {
                known.topic_id != topic.id && scope.batch.image.kept_topic(known.topic_id).is_some()
            };
            if let Some(displaced) = known.filter(is_of_another).cloned() {
                self.put_offset(scope, key_by_id(displaced.topic_id, index), Some(displaced));
            }
            self.put_offset(scope, key, new);
        }
    }

    /// Deletions need not be atomic, and all of a group's deletions could outgrow one batch.
    pub(super) fn remove_offset(&mut self, scope: &mut Scope, key: NamedPartition) {
        if self.offsets.contains_key(&key) {
            self.put_offset(scope, key, None);
            scope.batch.part();
        }
    }

    fn put_offset(&mut self, scope: &mut Scope, key: NamedPartition, committed: Option<Committed>) {
        let key = (scope.id.into(), key);
        Committed::write_under(&key, committed.as_ref(), scope.batch);
        self.apply_offset(key.1, committed);
    }
}
