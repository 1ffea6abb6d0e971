//! An operator's orders for mirrors. `mirrors/copies.rs` has those by which brokers copy topics, ACLs and quotas.

mod copies;

use std::sync::Arc;

use cluster::metadata::{
    Event, Image, Loss, Mirror, MirrorState, Record, Topic, TopicSource, check_topic_name, is_internal,
};
use wire::mirror::{Failback, MirrorOrder, MirrorSettings, NewMirror, Promotion};
use wire::{ApiError, ErrorCode, Offset, PartitionId};

use super::topics::Additions;
use super::{Controller, Draft, deletion};

/// Every broker keeps connections and tasks for each mirror.
const MAX_MIRRORS: usize = 32;

impl Controller {
    pub(super) fn order_mirror(
        &self,
        draft: &mut Draft,
        name: &str,
        order: &MirrorOrder,
        added: &mut Additions,
    ) -> Result<(), ApiError> {
        draft.image().require_format(2)?;
        match order {
            MirrorOrder::Create(new) => self.create_mirror(draft, name, new),
            MirrorOrder::Alter(settings) => alter(draft, name, settings),
            MirrorOrder::Pause => set_state(draft, name, MirrorState::Paused),
            MirrorOrder::Resume => set_state(draft, name, MirrorState::Running),
            MirrorOrder::Promote(promotion) => self.promote(draft, name, promotion),
            &MirrorOrder::Delete(with_topics) => self.delete_mirror(draft, name, with_topics),
            MirrorOrder::CopyTopic(copy) => self.copy_topic(draft, name, copy, added),
            MirrorOrder::CopyAccess(copy) => copies::copy_access(draft, name, copy),
            &MirrorOrder::Advance((id, point)) => copies::advance(draft, name, id, point),
            MirrorOrder::Hold => hold(draft, name),
        }
    }

    fn create_mirror(&self, draft: &mut Draft, name: &str, new: &NewMirror) -> Result<(), ApiError> {
        let image = draft.image();
        match image.mirrors.get(name) {
            Some(known) if known.id == new.id => return Ok(()),
            Some(known) => {
                let state = known.state.name();
                let why = format!(
                    "mirror {name} exists, and is {state}; choose another name, or `highwater mirrors delete {name}`"
                );
                return Err(ErrorCode::DUPLICATE_RESOURCE.because(why));
            }
            None => {}
        }
        if check_topic_name(name).is_err() {
            return Err(invalid(
                "a mirror's name has up to 249 letters, digits, dots, underscores and hyphens",
            ));
        }
        if image.mirrors.len() >= MAX_MIRRORS {
            let why = format!("a cluster has at most {MAX_MIRRORS} mirrors; delete those that are promoted");
            return Err(ErrorCode::POLICY_VIOLATION.because(why));
        }
        check_patterns(&new.settings)?;
        new.failbacks.iter().try_for_each(|failback| check_failback(image, failback))?;
        let (id, settings, source_cluster) = (new.id, new.settings.clone(), new.source_cluster.clone());
        let (since, is_failback) = (draft.version(), !new.failbacks.is_empty());
        let mirror = Mirror {
            name: name.into(),
            id,
            settings,
            source_cluster,
            since,
            is_failback,
            point: new.point,
            ..Mirror::default()
        };
        write(draft, mirror, &format!("was created, to copy cluster {:?}", new.source_cluster));
        new.failbacks.iter().for_each(|failback| self.fail_back(draft, name, &new.source_cluster, failback));
        Ok(())
    }

    fn fail_back(&self, draft: &mut Draft, mirror: &str, cluster: &str, failback: &Failback) {
        let source = TopicSource {
            mirror: mirror.into(),
            cluster: cluster.into(),
            topic: failback.source_topic,
            since: draft.version(),
            is_promoted: false,
        };
        let topic = Topic { source, ..Topic::clone(&draft.image().topics[&failback.topic]) };
        let text = format!("topic {} is now a copy, which mirror {mirror} fills", topic.name);
        draft.explain(Event::of_topic(Event::MIRROR, &topic.name, text));
        draft.write(Record::Topic(Arc::new(topic)));
        for (index, fork) in (0..).zip(&failback.partitions) {
            let id = PartitionId { topic: failback.topic, index };
            self.change(draft, id, "it fails back", |next| next.fail_back(fork, failback.promoted_ms));
            if fork.shared_end < fork.own_end {
                Self::report_cut(draft, id, fork.shared_end);
            }
        }
    }

    /// Leaves a receipt for the records from `from` on, which the partition's latest leader epoch has voided.
    pub(super) fn report_cut(draft: &mut Draft, id: PartitionId, from: Offset) {
        let text = format!(
            "its records from offset {from} on are cut off and set aside, because its source lacks them"
        );
        draft.explain(draft.event_of(id, Event::LOSS, Vec::new(), &text));
        let leader_epoch = draft.image().partitions[&id].leader_epoch;
        Self::open_receipt(
            draft,
            Loss { partition: id, leader_epoch, from, is_of_mirror: true, ..Loss::default() },
        );
    }

    fn promote(&self, draft: &mut Draft, name: &str, promotion: &Promotion) -> Result<(), ApiError> {
        let mut mirror = Mirror::clone(draft.image().mirror_named(name)?);
        let mut promoted = Vec::new();
        for topic in draft.image().copies_of(name) {
            match promotion.topics.iter().find(|(id, _)| *id == topic.id) {
                Some((_, ends)) if ends.len() == topic.partitions as usize => {
                    promoted.push((Topic::clone(topic), ends))
                }
                None if !promotion.is_final => {}
                _ => {
                    return Err(invalid(format!(
                        "topic {} has just gained partitions; run this again",
                        topic.name
                    )));
                }
            }
        }
        for (mut topic, ends) in promoted {
            let now_ms = draft.time_ms;
            let how = if promotion.is_forced {
                "by force, and may lack its source's newest records"
            } else {
                "with no records missing"
            };
            let text = format!("topic {} was promoted {how}; it takes writes now", topic.name);
            draft.explain(Event::of_topic(Event::MIRROR, &topic.name, text));
            for (index, &from) in (0..).zip(ends) {
                let partition = PartitionId { topic: topic.id, index };
                self.change(draft, partition, "it is promoted", |next| next.promote(from, now_ms));
                if promotion.is_forced {
                    let text = format!("whatever its source held from offset {from} on is missing here");
                    draft.explain(draft.event_of(partition, Event::LOSS, Vec::new(), &text));
                    let leader_epoch = draft.image().partitions[&partition].leader_epoch;
                    let loss = Loss { partition, leader_epoch, from, ..Loss::default() };
                    Self::open_receipt(draft, Loss { is_final: true, is_of_mirror: true, ..loss });
                }
            }
            topic.source.is_promoted = true;
            draft.write(Record::Topic(Arc::new(topic)));
        }
        if promotion.is_final && mirror.state != MirrorState::Promoted {
            mirror.settings.security.clear();
            let mirror = Mirror { state: MirrorState::Promoted, ..mirror };
            write(draft, mirror, "is promoted, and copies nothing any more");
        } else if mirror.is_held {
            write(draft, Mirror { is_held: false, ..mirror }, "follows its bucket again");
        }
        Ok(())
    }

    fn delete_mirror(&self, draft: &mut Draft, name: &str, with_topics: bool) -> Result<(), ApiError> {
        if !draft.image().mirrors.contains_key(name) {
            return Ok(());
        }
        let copies = Vec::from_iter(draft.image().copies_of(name).cloned());
        if let Some(first) = copies.first().filter(|_| !with_topics) {
            return Err(ErrorCode::POLICY_VIOLATION.because(format!(
                "mirror {name} still fills topics, such as {}; keep them with `highwater mirrors promote {name}`, or \
                 add --with-topics to delete them too",
                first.name
            )));
        }
        copies.iter().try_for_each(|topic| self.deletable(draft.image(), topic.id).map(drop))?;
        // A copy cannot be restored without its mirror.
        copies.iter().for_each(|topic| deletion::remove(draft, topic, "deleted with its mirror"));
        draft.write(Record::RemoveMirror(name.into()));
        draft.explain(Event::new(Event::MIRROR, format!("mirror {name} was deleted")));
        Ok(())
    }
}

fn invalid(why: impl Into<String>) -> ApiError {
    ErrorCode::INVALID_REQUEST.because(why)
}

fn write(draft: &mut Draft, mirror: Mirror, what: &str) {
    draft.explain(Event::new(Event::MIRROR, format!("mirror {} {what}", mirror.name)));
    draft.write(Record::Mirror(Arc::new(mirror)));
}

fn unpromoted(image: &Image, name: &str) -> Result<Mirror, ApiError> {
    match image.mirror_named(name)? {
        mirror if mirror.state == MirrorState::Promoted => Err(invalid(format!(
            "mirror {name} is promoted, and has ended; see `highwater mirrors create --help`"
        ))),
        mirror => Ok(Mirror::clone(mirror)),
    }
}

fn set_state(draft: &mut Draft, name: &str, state: MirrorState) -> Result<(), ApiError> {
    let mirror = unpromoted(draft.image(), name)?;
    if mirror.state != state || mirror.is_held {
        write(draft, Mirror { state, is_held: false, ..mirror }, &format!("is {}", state.name()));
    }
    Ok(())
}

fn hold(draft: &mut Draft, name: &str) -> Result<(), ApiError> {
    let mirror = unpromoted(draft.image(), name)?;
    if mirror.follows_bucket() {
        write(draft, Mirror { is_held: true, ..mirror }, "stays at its restore point, to be promoted");
    }
    Ok(())
}

fn alter(draft: &mut Draft, name: &str, given: &MirrorSettings) -> Result<(), ApiError> {
    let mirror = unpromoted(draft.image(), name)?;
    check_patterns(given)?;
    let source = if given.bootstrap.is_empty() && given.bucket.is_empty() { &mirror.settings } else { given };
    if source.bucket.is_empty() != mirror.settings.bucket.is_empty() {
        return Err(invalid("a mirror cannot change between a cluster and a bucket"));
    }
    let MirrorSettings { bootstrap, security, bucket, .. } = source.clone();
    let settings =
        MirrorSettings { bootstrap, security, bucket, is_pinned: mirror.settings.is_pinned, ..given.clone() };
    if settings != mirror.settings {
        write(draft, Mirror { settings, ..mirror }, "has new settings");
    }
    Ok(())
}

fn check_patterns(settings: &MirrorSettings) -> Result<(), ApiError> {
    [&settings.topics, &settings.groups].into_iter().try_for_each(|pattern| {
        let refusal =
            |error| ErrorCode::INVALID_REGULAR_EXPRESSION.because(format!("{pattern:?} is invalid: {error}"));
        cluster::regex::compile(pattern).map(drop).map_err(refusal)
    })
}

fn check_failback(image: &Image, failback: &Failback) -> Result<(), ApiError> {
    let is_unchanged = |topic: &Arc<Topic>| {
        topic.partitions as usize == failback.partitions.len()
            && topic.source.mirror().is_none()
            && !topic.is_deleted()
            && !is_internal(&topic.name)
    };
    match image.topics.get(&failback.topic).is_some_and(is_unchanged) {
        true => Ok(()),
        false => Err(invalid("a topic has changed since the failback was planned; run this again")),
    }
}
