//! An administrator's changes. Each succeeds or fails alone, and one that fails changes nothing.

use std::sync::Arc;

use super::brokers::registered;
use super::topics::Additions;
use super::{Controller, Draft};
use crate::config::{self, CLUSTER_WIDE, Scope, Settings};
use crate::metadata::{Record, Topic};
use crate::wire::peer::{AdministerRequest, Change, Configuration, Edit, ElectionOrder, Outcome, Subject};
use crate::wire::{ApiError, ErrorCode, NodeId, ProducerId};

/// Every node keeps them in memory.
const MAX_GROUPS_WITH_SETTINGS: usize = 10_000;

impl Controller {
    pub fn administer(&self, draft: &mut Draft, request: &AdministerRequest) -> Vec<Outcome> {
        let mut rehearsal = request.validate_only.then(|| draft.clone());
        let draft = rehearsal.as_mut().unwrap_or(draft);
        let mut added = Additions::default();
        let mut make = |change: &Change| match change {
            Change::CreateTopic(new) => self.create_topic(draft, new, &mut added),
            Change::DeleteTopic(id) => self.delete_topic(draft, *id),
            Change::DeleteTopicNamed(name) => {
                let id = draft.image().topic_named(name)?.id;
                self.delete_topic(draft, id)
            }
            Change::AddPartitions(growth) => {
                self.grow_topic(draft, growth, &mut added).map(|()| Outcome::default())
            }
            Change::Configure(change) => self.configure(draft, change).map(|()| Outcome::default()),
            Change::Elect(order) => self.elect(draft, order).map(|()| Outcome::default()),
            Change::Reassign(order) => self.reassign(draft, order).map(|()| Outcome::default()),
            Change::Unregister(id) => Self::unregister(draft, *id).map(|()| Outcome::default()),
        };
        request.changes.iter().map(|change| make(change).unwrap_or_else(Outcome::from)).collect()
    }

    pub fn allocate_producer_ids(draft: &mut Draft, count: u32) -> ProducerId {
        let first = draft.image().next_producer_id;
        draft.write(Record::NextProducerId(ProducerId(first.0 + i64::from(count))));
        first
    }

    fn configure(&self, draft: &mut Draft, change: &Configuration) -> Result<(), ApiError> {
        match &change.subject {
            Subject::Topic(name) => {
                let mut topic = Topic::clone(draft.image().topic_named(name)?);
                topic.settings = edited(Scope::Topic, &topic.settings, change)?;
                draft.explain(format!("the settings of topic {name} are now {:?}", topic.settings));
                let partitions = draft.image().partitions_of(topic.id).map(|(id, _)| id).collect();
                draft.write(Record::Topic(Arc::new(topic)));
                self.apply_settings(draft, partitions);
            }
            Subject::Cluster => {
                let settings = edited(Scope::Broker, draft.image().settings(None), change)?;
                draft.explain(format!("the cluster's settings are now {settings:?}"));
                draft.write(Record::Settings((None, settings)));
                self.apply_settings(draft, draft.image().partitions.keys().copied().collect());
            }
            Subject::Group(id) => configure_group(draft, id, change)?,
            &Subject::Broker(id) => configure_broker(draft, id, change)?,
        }
        Ok(())
    }

    fn elect(&self, draft: &mut Draft, order: &ElectionOrder) -> Result<(), ApiError> {
        let (id, partition) = draft.image().partition_named(&order.topic, order.index)?;
        let (leader, first) = (partition.leader, partition.replicas[0]);
        if let Some(leader) = leader.filter(|&leader| order.unclean || leader == first) {
            return Err(ErrorCode::ELECTION_NOT_NEEDED.because(format!("broker {leader} already leads")));
        }
        if order.unclean {
            self.elect_uncleanly(draft, id);
            let why = "no replica is up and has said how far its log reaches; start one";
            draft.image().partitions[&id]
                .leader
                .ok_or(ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE.because(why))?;
        } else if self.change(draft, id, "an operator asked", |next| next.prefer_first_replica())
            != Some(true)
        {
            let why = format!("broker {first} is not in sync; wait until it is");
            return Err(ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE.because(why));
        }
        Ok(())
    }
}

fn configure_broker(draft: &mut Draft, id: NodeId, change: &Configuration) -> Result<(), ApiError> {
    registered(draft.image(), id)?;
    let settings = edited(Scope::Broker, draft.image().settings(Some(id)), change)?;
    if let Some(name) = CLUSTER_WIDE.iter().find(|&&name| settings.contains_key(name)) {
        let why = format!("{name} cannot differ between brokers; set it for the cluster or for a topic");
        return Err(ErrorCode::INVALID_CONFIG.because(why));
    }
    draft.explain(format!("the settings of broker {id} are now {settings:?}"));
    draft.write(Record::Settings((Some(id), settings)));
    Ok(())
}

fn configure_group(draft: &mut Draft, id: &str, change: &Configuration) -> Result<(), ApiError> {
    let settings = edited(Scope::Group, draft.image().group_settings(id), change)?;
    let groups = &draft.image().groups;
    if groups.len() >= MAX_GROUPS_WITH_SETTINGS && !groups.contains_key(id) {
        let why =
            format!("at most {MAX_GROUPS_WITH_SETTINGS} groups can have settings; unset those of others");
        return Err(ErrorCode::POLICY_VIOLATION.because(why));
    }
    draft.explain(format!("the settings of group {id:?} are now {settings:?}"));
    draft.write(Record::GroupSettings((id.into(), settings)));
    Ok(())
}

fn edited(scope: Scope, current: &Settings, change: &Configuration) -> Result<Settings, ApiError> {
    let invalid = |why: String| ErrorCode::INVALID_CONFIG.because(why);
    let mut settings = if change.replaces_all { Settings::new() } else { current.clone() };
    for (name, edit) in &change.edits {
        let list = |items, append| {
            config::edit_list(scope, name, settings.get(name).map(String::as_str), items, append)
        };
        let value = match edit {
            Edit::Set(value) => value.clone(),
            Edit::Append(items) => list(items, true).map_err(invalid)?,
            Edit::Subtract(items) => list(items, false).map_err(invalid)?,
            Edit::Delete => {
                settings.remove(name);
                continue;
            }
        };
        // Kafka has one code for a topic's bad value, and another for a broker's.
        let code =
            if scope == Scope::Broker { ErrorCode::INVALID_REQUEST } else { ErrorCode::INVALID_CONFIG };
        config::validate(scope, name, &value).map_err(|why| code.because(why))?;
        settings.insert(name.clone(), value);
    }
    config::check_together(&settings).map_err(invalid)?;
    Ok(settings)
}
