//! Deleting topics. A deleted topic is hidden and kept, until it is restored or purged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::config::{self, DELETION_PROTECTION, Settings};
use cluster::metadata::{CATALOG_TOPIC, Deletion, Event, Image, MirrorState, Record, Topic, is_internal};
use wire::peer::Outcome;
use wire::{ApiError, ErrorCode, NodeId, PartitionId, TopicId};

use super::administer::MAX_TEXT_BYTES;
use super::topics::{MAX_PARTITIONS, check_name_is_free, outcome};
use super::{Controller, Draft};

/// A topic remembers each name that it has had, because groups' offsets and open transactions go by name.
const MAX_NAMES: usize = 16;

/// For how long brokers make producers refresh their metadata after a restore under another name. It is twice the time
/// after which clients refresh by default.
const RENAMING: Duration = Duration::from_secs(600);

/// Bounds the batch, if many topics were deleted together.
const MAX_GRACES_RECORDED: usize = 100;

/// How much of a deleted topic's grace had passed when this controller first saw the deletion.
#[derive(Clone, Copy)]
pub(super) struct Grace {
    since: Instant,
    passed_ms: i64,
}

impl Controller {
    pub(super) fn delete_topic(&self, draft: &mut Draft, id: TopicId) -> Result<Outcome, ApiError> {
        let image = draft.image();
        let topic = self.deletable(image, id)?.clone();
        let deleted = outcome(image, id);
        let replicas = image.partitions[&PartitionId { topic: id, index: 0 }].assignment();
        let grace_ms = image.deletion_grace_ms(&topic, replicas[0], &self.config.explicit);
        if grace_ms == 0 {
            remove(draft, &topic, "deleted");
            return Ok(deleted);
        }
        let name = &topic.name;
        let text =
            format!("topic {name} was deleted; `highwater topics restore {name}` undoes that for a while");
        draft.explain(Event::of_topic(Event::TOPIC, name, text));
        let mut topic = Topic::clone(&topic);
        topic.deletion = Deletion { time_ms: draft.time_ms, grace_ms, passed_ms: 0 };
        topic.former_names.insert(topic.name.clone(), draft.version());
        self.write_in_new_epoch(draft, topic);
        Ok(deleted)
    }

    /// Returns the topic, if it exists and may be deleted.
    pub(super) fn deletable<'a>(&self, image: &'a Image, id: TopicId) -> Result<&'a Arc<Topic>, ApiError> {
        if !self.config.delete_topic_enable {
            return Err(
                ErrorCode::TOPIC_DELETION_DISABLED.because("the controller has delete.topic.enable=false")
            );
        }
        let topic = image.topics.get(&id).filter(|topic| !topic.is_deleted());
        let topic =
            topic.ok_or_else(|| ErrorCode::UNKNOWN_TOPIC_ID.because(format!("no topic has the id {id}")))?;
        let name = &topic.name;
        if name == CATALOG_TOPIC {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION
                .because(format!("{name} lists the bucket's objects, and must stay")));
        }
        if config::is_on(&topic.settings, DELETION_PROTECTION) {
            return Err(ErrorCode::POLICY_VIOLATION.because(format!(
                "topic {name} is protected; to delete it, first run `highwater topics alter {name} --config \
                 {DELETION_PROTECTION}=false`"
            )));
        }
        Ok(topic)
    }

    /// Destroys a topic at once, whether it is deleted already or not.
    pub(super) fn purge(&self, draft: &mut Draft, id: TopicId) -> Result<(), ApiError> {
        let image = draft.image().clone();
        match image.topics.get(&id) {
            // An earlier attempt has succeeded.
            None => {}
            Some(topic) if topic.is_deleted() => remove(draft, topic, "purged, because an operator asked"),
            Some(_) => remove(draft, self.deletable(&image, id)?, "deleted and purged"),
        }
        Ok(())
    }

    /// The topic may have been restored since the broker asked, and then stays.
    pub(super) fn free_space(draft: &mut Draft, id: TopicId, broker: NodeId) {
        if let Some(topic) = draft.image().deleted.get(id).cloned() {
            remove(
                draft,
                &topic,
                &format!("purged early, because a disk of broker {broker} is short of space"),
            );
        }
    }

    pub(super) fn restore_topic(&self, draft: &mut Draft, id: TopicId, name: &str) -> Result<(), ApiError> {
        let image = draft.image();
        let gone =
            || ErrorCode::UNKNOWN_TOPIC_ID.because("the topic has been purged; `highwater events` says why");
        let topic = image.topics.get(&id).ok_or_else(gone)?;
        if !topic.is_deleted() {
            let why = format!("the topic has been restored already, as {}", topic.name);
            return if topic.name == name { Ok(()) } else { Err(ErrorCode::INVALID_REQUEST.because(why)) };
        }
        check_name_is_free(image, name)?;
        check_new_name(topic, name)?;
        check_mirror(image, topic, name)?;
        let text = match topic.name == name {
            true => format!("topic {name} was restored"),
            false => format!("topic {} was restored as {name}", topic.name),
        };
        let renamed_ms = if topic.name == name { topic.renamed_ms } else { draft.time_ms.max(1) };
        let restored =
            Topic { name: name.into(), deletion: Deletion::default(), renamed_ms, ..Topic::clone(topic) };
        draft.explain(Event::of_topic(Event::TOPIC, name, text));
        self.write_in_new_epoch(draft, restored);
        Ok(())
    }

    /// A new leader epoch ends the work that a leader does for clients, such as uploads and share locks, or begins it.
    fn write_in_new_epoch(&self, draft: &mut Draft, topic: Topic) {
        let id = topic.id;
        draft.write(Record::Topic(Arc::new(topic)));
        for partition in Vec::from_iter(draft.image().partitions_of(id).map(|(partition, _)| partition)) {
            draft.quietly(|draft| self.change(draft, partition, "", |next| next.continue_in_new_epoch()));
        }
    }

    /// Clears `renamed_ms` once no client can know the topic's id by its old name. A new controller counts afresh.
    pub(super) fn end_renamings(&mut self, draft: &mut Draft, now: Instant) {
        let known = std::mem::take(&mut self.renamings);
        let renamed = draft.image().topics_by_name.values().filter(|topic| topic.renamed_ms != 0);
        for topic in Vec::from_iter(renamed.cloned()) {
            let key = (topic.id, topic.renamed_ms);
            let since = known.get(&key).copied().unwrap_or(now);
            if now - since < RENAMING {
                self.renamings.insert(key, since);
            } else {
                draft.write(Record::Topic(Arc::new(Topic { renamed_ms: 0, ..Topic::clone(&topic) })));
            }
        }
    }

    /// Counts on the monotonic clock, because a wall clock that is ahead would destroy topics early. The count goes into
    /// the metadata now and then, and the next controller goes on from there.
    pub(super) fn purge_expired(&mut self, draft: &mut Draft, now: Instant) {
        let (known, mut recorded) = (std::mem::take(&mut self.graces), 0);
        for topic in draft.image().deleted.oldest_first() {
            let (key, deletion) = ((topic.id, topic.former_names[&topic.name]), topic.deletion);
            let grace =
                known.get(&key).copied().unwrap_or(Grace { since: now, passed_ms: deletion.passed_ms });
            let passed_ms = grace.passed_ms + (now - grace.since).as_millis() as i64;
            if passed_ms >= deletion.grace_ms {
                remove(draft, &topic, "purged, because its deletion.grace.ms has passed");
                continue;
            }
            self.graces.insert(key, grace);
            if passed_ms - deletion.passed_ms >= deletion.step_ms() && recorded < MAX_GRACES_RECORDED {
                let deletion = Deletion { passed_ms, ..deletion };
                draft.write(Record::Topic(Arc::new(Topic { deletion, ..Topic::clone(&topic) })));
                recorded += 1;
            }
        }
    }

    /// Deleted topics give way to whatever else needs room in the metadata.
    pub(super) fn purge_beyond_limits(draft: &mut Draft) {
        let is_over =
            |image: &Image| image.partitions.len() > MAX_PARTITIONS || image.text_bytes() >= MAX_TEXT_BYTES;
        if !is_over(draft.image()) {
            return;
        }
        for topic in draft.image().deleted.oldest_first() {
            remove(draft, &topic, "purged early, because the metadata is at its limit");
            if !is_over(draft.image()) {
                break;
            }
        }
    }

    /// Takes a broker that leaves the cluster out of these partitions of deleted topics. A topic that cannot do
    /// without the broker is purged.
    pub(super) fn release_deleted(&self, draft: &mut Draft, broker: NodeId, hosted: Vec<PartitionId>) {
        for &id in &hosted {
            let why = format!("broker {broker} leaves the cluster");
            if self.change(draft, id, &why, |next| next.drop_replica(broker)) == Some(false) {
                let topic = draft.image().topics[&id.topic].clone();
                remove(draft, &topic, &format!("purged early, because {why}"));
            }
        }
        let kept = hosted.into_iter().filter(|id| draft.image().partitions.contains_key(id)).collect();
        self.apply_settings(draft, kept);
    }
}

pub(super) fn remove(draft: &mut Draft, topic: &Topic, how: &str) {
    let which = if topic.is_deleted() { "the deleted topic" } else { "topic" };
    draft.explain(Event::of_topic(Event::TOPIC, &topic.name, format!("{which} {} was {how}", topic.name)));
    draft.write(Record::RemoveTopic(topic.id));
}

/// A controller of the release before would not know of the protection, and would delete the topic.
pub(super) fn check_protection(image: &Image, settings: &Settings) -> Result<(), ApiError> {
    if config::is_on(settings, DELETION_PROTECTION) { image.require_format(2) } else { Ok(()) }
}

fn check_new_name(topic: &Topic, name: &str) -> Result<(), ApiError> {
    let why = if is_internal(name) {
        format!("{name} is reserved; choose another name")
    } else if topic.former_names.len() >= MAX_NAMES && !topic.former_names.contains_key(name) {
        format!("the topic has had {MAX_NAMES} names; restore it under one of those, such as {}", topic.name)
    } else {
        return Ok(());
    };
    Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because(why))
}

/// Only its mirror can fill a copy, or promote it.
fn check_mirror(image: &Image, topic: &Topic, name: &str) -> Result<(), ApiError> {
    let Some(mirror) = topic.source.mirror() else { return Ok(()) };
    let is_at_work = image.mirrors.get(mirror).is_some_and(|mirror| {
        mirror.state != MirrorState::Promoted && mirror.source_cluster == topic.source.cluster
    });
    let why = if !is_at_work {
        format!("it is a copy, and its mirror {mirror} has ended; mirror the topic from its source again")
    } else if topic.name != name {
        format!("it is a copy that mirror {mirror} fills, and must keep its name")
    } else {
        return Ok(());
    };
    Err(ErrorCode::POLICY_VIOLATION.because(format!("topic {} cannot be restored: {why}", topic.name)))
}
