//! Applies what a broker has read from a mirror's source: topics, ACLs and quotas.

use std::sync::Arc;

use cluster::config::{self, is_mirrored};
use cluster::metadata::{
    AccessItem, AccessRecord, Event, Image, Lineage, Mirror, MirrorState, Partition, Record, Topic,
    TopicSource, is_internal,
};
use wire::access::{Quota, QuotaEdit, UserEdit};
use wire::mirror::{AccessCopy, TopicCopy};
use wire::peer::Growth;
use wire::tiering::PointId;
use wire::{ApiError, ErrorCode, LeaderEpoch, PartitionId, Uuid};

use super::invalid;
use crate::controller::tiering::tiered_since;
use crate::controller::topics::Additions;
use crate::controller::{Controller, Draft, access};

/// A broker's order can arrive after the mirror has been paused, promoted or replaced.
fn running(image: &Image, name: &str, id: Uuid) -> Result<Arc<Mirror>, ApiError> {
    let mirror =
        image.mirrors.get(name).filter(|mirror| mirror.id == id && mirror.state == MirrorState::Running);
    mirror.cloned().ok_or_else(|| invalid(format!("mirror {name} is not running")))
}

impl Controller {
    pub(super) fn copy_topic(
        &self,
        draft: &mut Draft,
        name: &str,
        copy: &TopicCopy,
        added: &mut Additions,
    ) -> Result<(), ApiError> {
        let mirror = running(draft.image(), name, copy.mirror_id)?;
        let wanted = &copy.topic;
        let known = draft.image().topics_by_name.get(&wanted.name).cloned();
        let is_copy =
            |topic: &Topic| topic.source.mirror() == Some(name) && topic.source.topic == copy.source_topic;
        let is_taken =
            known.as_ref().map_or(draft.image().topics.contains_key(&wanted.id), |topic| !is_copy(topic));
        if is_taken || is_internal(&wanted.name) {
            return Err(
                ErrorCode::TOPIC_ALREADY_EXISTS.because(format!("topic {} is not this copy", wanted.name))
            );
        }
        let mut settings =
            config::for_new_topic(&wanted.settings).map_err(|why| ErrorCode::INVALID_CONFIG.because(why))?;
        if let Some(topic) = &known {
            settings.extend(topic.settings.clone().into_iter().filter(|(name, _)| !is_mirrored(name)));
            // A tiered copy cannot follow its source in becoming compacted.
            tiered_since(draft, topic, &settings)?;
        }
        match &known {
            None => _ = self.create_topic(draft, wanted, added)?,
            Some(topic) if topic.partitions < wanted.partitions => {
                let growth =
                    Growth { topic: topic.name.clone(), partitions: wanted.partitions, assignments: None };
                self.grow_topic(draft, &growth, added)?;
            }
            Some(_) => {}
        }
        let mut topic = Topic::clone(&draft.image().topics_by_name[&wanted.name]);
        // The new partitions are in the same batch, so nobody sees them before they are copies.
        for index in known.as_ref().map_or(0, |topic| topic.partitions)..topic.partitions {
            let id = PartitionId { topic: topic.id, index };
            let leader_epoch = Lineage::epoch_above(copy.source_leader_epoch.max(LeaderEpoch(0)));
            let lineage = Lineage { foreign_to: leader_epoch, ..Lineage::default() };
            let partition =
                Partition { leader_epoch, lineage, ..Partition::clone(&draft.image().partitions[&id]) };
            draft.write(Record::Partition((id, Arc::new(partition))));
        }
        if std::mem::replace(&mut topic.settings, settings) != topic.settings {
            let text = format!(
                "the settings of topic {} are now {:?}, as on its source",
                topic.name, topic.settings
            );
            draft.explain(Event::of_topic(Event::SETTINGS, &topic.name, text));
        }
        if known.is_none() {
            let (cluster, since) = (mirror.source_cluster.clone(), draft.version());
            topic.source = TopicSource {
                mirror: name.into(),
                cluster,
                topic: copy.source_topic,
                since,
                is_promoted: false,
            };
        }
        if topic != *draft.image().topics[&topic.id] {
            draft.write(Record::Topic(Arc::new(topic)));
        }
        Ok(())
    }
}

/// It leaves no event, since a source has a new point every minute.
pub(super) fn advance(draft: &mut Draft, name: &str, id: Uuid, point: PointId) -> Result<(), ApiError> {
    let mirror = running(draft.image(), name, id)?;
    if mirror.follows_bucket() && point > mirror.point {
        draft.write(Record::Mirror(Arc::new(Mirror { point, ..Mirror::clone(&mirror) })));
    }
    Ok(())
}

pub(super) fn copy_access(draft: &mut Draft, name: &str, copy: &AccessCopy) -> Result<(), ApiError> {
    let mirror = running(draft.image(), name, copy.mirror_id)?;
    copy.added.iter().try_for_each(|acl| acl.check().map_err(invalid))?;
    let known = &draft.image().access;
    access::check_room(known.acls.len() + copy.added.len(), "ACLs")?;
    access::check_room(known.quotas.len() + copy.quotas.len(), "quotas")?;
    access::check_room(known.credentials.len() + copy.set_passwords.len(), "SCRAM passwords")?;

    let is_its =
        |draft: &Draft, item: &AccessItem| draft.image().access.mirrored.get(item) == Some(&mirror.id);
    let adopt = |draft: &mut Draft, item: AccessItem| {
        if !is_its(draft, &item) {
            draft.write(Record::Access(AccessRecord::Mirrored((item, mirror.id))));
        }
    };
    for acl in &copy.removed {
        if is_its(draft, &AccessItem::Acl(acl.clone().into())) {
            access::remove_acl(draft, acl);
        }
    }
    for acl in &copy.added {
        let item = AccessItem::Acl(acl.clone().into());
        if !draft.image().access.acls.contains(acl) || draft.image().may_adopt(&mirror, &item) {
            access::add_acl(draft, acl)?;
            adopt(draft, item);
        }
    }
    for (subject, quota) in &copy.quotas {
        let item = AccessItem::Quota(subject.clone());
        if !draft.image().access.quotas.contains_key(subject) || draft.image().may_adopt(&mirror, &item) {
            access::edit_quota(draft, &QuotaEdit::replacing(subject.clone(), *quota))?;
            if *quota != Quota::default() {
                adopt(draft, item);
            }
        }
    }
    for key in &copy.removed_passwords {
        if is_its(draft, &AccessItem::Password(key.clone())) {
            access::edit_user(
                draft,
                &UserEdit { user: key.0.clone(), removed: vec![key.1], set: Vec::new() },
            )?;
        }
    }
    for (key, credential) in &copy.set_passwords {
        let item = AccessItem::Password(key.clone());
        if draft.image().may_set_password(&mirror, key) {
            let set = vec![(key.1, credential.clone())];
            access::edit_user(draft, &UserEdit { user: key.0.clone(), removed: Vec::new(), set })?;
            adopt(draft, item);
        }
    }
    draft.explain(Event::new(
        Event::MIRROR,
        format!("mirror {name} has copied changes of users, ACLs or quotas"),
    ));
    Ok(())
}
