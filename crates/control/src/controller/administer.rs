//! Applies the changes in an admin request. Each change succeeds or fails alone, and a failed change
//! writes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use cluster::config::{self, CLUSTER_WIDE, Scope, Settings};
use cluster::metadata::{Cluster, Event, Record, Topic, is_internal};
use wire::peer::{AdministerRequest, Change, Configuration, Edit, ElectionOrder, Order, Outcome, Subject};
use wire::{ApiError, ErrorCode, NodeId, ProducerId};

use super::brokers::registered;
use super::deletion::check_protection;
use super::partitions::min_racks;
use super::tiering::tiered_since;
use super::topics::{Additions, check_racks};
use super::{Controller, Draft, Voters};

/// Bounded because every node keeps all group settings in memory.
const MAX_GROUPS_WITH_SETTINGS: usize = 10_000;
/// The limit on the image's names, settings, ACLs and users. Partitions and history have their own limits.
pub(super) const MAX_TEXT_BYTES: usize = 64 << 20;

impl Controller {
    pub fn administer(
        &self,
        draft: &mut Draft,
        request: &AdministerRequest,
        voters: &Voters,
    ) -> Vec<Outcome> {
        let mut rehearsal = request.validate_only.then(|| draft.clone());
        let draft = rehearsal.as_mut().unwrap_or(draft);
        let mut added = Additions::default();
        let make = |draft: &mut Draft, change: &Change, added: &mut Additions| match change {
            Change::CreateTopic(new) => self.create_topic(draft, new, added),
            Change::DeleteTopic(id) => self.delete_topic(draft, *id),
            Change::DeleteTopicNamed(name) => {
                let id = draft.image().topic_named(name)?.id;
                self.delete_topic(draft, id)
            }
            Change::AddPartitions(growth) => {
                refuse_if_copy(draft.image().topic_named(&growth.topic)?, "partitions")?;
                self.grow_topic(draft, growth, added).map(|()| Outcome::default())
            }
            Change::Configure(change) => self.configure(draft, change).map(|()| Outcome::default()),
            Change::Elect(order) => self.elect(draft, order).map(|()| Outcome::default()),
            Change::Reassign(order) => self.reassign(draft, order).map(|()| Outcome::default()),
            Change::Unregister(id) => self.unregister(draft, *id).map(|()| Outcome::default()),
            Change::Access(change) => super::access::change(draft, change),
            Change::Operate(order) => self.operate(draft, order, voters, added).map(|()| Outcome::default()),
        };
        let make = |draft: &mut Draft, change: &Change, added: &mut Additions| {
            make(draft, change, added).inspect(|_| Self::purge_beyond_limits(draft))
        };
        let mut make_within_limit = |change: &Change| {
            let bytes = draft.image().text_bytes();
            // At the limit, only changes that add bytes are refused, so an operator can still free space or
            // revoke a password. Internal topics are always created.
            let is_vital = matches!(change, Change::CreateTopic(new) if is_internal(&new.name));
            if bytes >= MAX_TEXT_BYTES && !is_vital {
                let mut rehearsal = Draft::new(draft.image().clone(), draft.time_ms);
                make(&mut rehearsal, change, &mut Additions::default())?;
                if rehearsal.image().text_bytes() > bytes {
                    return Err(ErrorCode::POLICY_VIOLATION.because(format!(
                        "a cluster's names, settings, ACLs and users take at most {} MiB; remove some first",
                        MAX_TEXT_BYTES >> 20
                    )));
                }
            }
            make(draft, change, &mut added)
        };
        request.changes.iter().map(|change| make_within_limit(change).unwrap_or_else(Outcome::from)).collect()
    }

    fn operate(
        &self,
        draft: &mut Draft,
        order: &Order,
        voters: &Voters,
        added: &mut Additions,
    ) -> Result<(), ApiError> {
        match *order {
            Order::Move(ref planned) => self.start_move(draft, planned),
            Order::Drain(node) => self.drain(draft, node, voters),
            Order::Retire(node) => Self::retire(draft, node),
            Order::Restore(node) => Self::restore(draft, node, voters),
            Order::ForgetLosses(partition) => Self::forget_losses(draft, partition),
            Order::Finalize(format) => finalize(draft, format, voters),
            Order::Mirror((ref name, ref order)) => self.order_mirror(draft, name, order, added),
            Order::RestoreTopic((topic, ref name)) => self.restore_topic(draft, topic, name),
            Order::PurgeTopic(topic) => self.purge(draft, topic),
            Order::FreeSpace((topic, broker)) => {
                Self::free_space(draft, topic, broker);
                Ok(())
            }
            Order::MoveDeleted((broker, rate)) => {
                self.move_deleted(draft, broker, rate);
                Ok(())
            }
        }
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
                let settings = edited(Scope::Topic, &topic.settings, change)?;
                let is_changed = |name: &&String| {
                    config::is_mirrored(name) && settings.get(*name) != topic.settings.get(*name)
                };
                if let Some(name) = settings.keys().chain(topic.settings.keys()).find(is_changed) {
                    refuse_if_copy(&topic, name)?;
                }
                check_protection(draft.image(), &settings)?;
                topic.tiered_since = tiered_since(draft, &topic, &settings)?;
                // MirrorMaker resends unchanged settings for ever. An event for each would flood the history.
                if std::mem::replace(&mut topic.settings, settings) == topic.settings {
                    return Ok(());
                }
                for (_, partition) in draft.image().partitions_of(topic.id) {
                    // Check the racks only if the minimum rises, so that a renamed rack does not block
                    // other changes.
                    if min_racks(&topic.settings) > partition.spread.min_racks {
                        check_racks(draft.image(), &topic.settings, partition.assignment())?;
                        check_racks(draft.image(), &topic.settings, partition.target())?;
                    }
                }
                let text = format!("the settings of topic {name} are now {:?}", topic.settings);
                draft.explain(Event::of_topic(Event::SETTINGS, name, text));
                let partitions = draft.image().partitions_of(topic.id).map(|(id, _)| id).collect();
                draft.write(Record::Topic(Arc::new(topic)));
                self.apply_settings(draft, partitions);
            }
            Subject::Cluster => {
                let settings = edited(Scope::Broker, draft.image().settings(None), change)?;
                draft.explain(Event::new(
                    Event::SETTINGS,
                    format!("the cluster's settings are now {settings:?}"),
                ));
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

/// `what` is the thing that a change would make differ from the source.
fn refuse_if_copy(topic: &Topic, what: &str) -> Result<(), ApiError> {
    let Some(mirror) = topic.source.mirror() else { return Ok(()) };
    Err(ErrorCode::POLICY_VIOLATION.because(format!(
        "topic {} takes its {what} from the source of mirror {mirror}; change it there, or promote the topic",
        topic.name
    )))
}

/// Raises the cluster's format, like finalizing Kafka's `metadata.version`. Releases that cannot read the new
/// format can no longer join.
fn finalize(draft: &mut Draft, format: i16, voters: &Voters) -> Result<(), ApiError> {
    let image = draft.image();
    if format <= image.cluster.format {
        return Ok(());
    }
    let brokers = image.brokers.values().map(|it| (it.id, Some(it.format)));
    let controllers = voters.members.iter().map(|id| (*id, voters.formats.get(id).copied()));
    let behind =
        BTreeSet::from_iter(brokers.chain(controllers).filter(|it| it.1 < Some(format)).map(|it| it.0));
    if !behind.is_empty() {
        return Err(ErrorCode::FEATURE_UPDATE_FAILED.because(format!(
            "nodes {:?} are not known to read format {format}; upgrade and start them, or remove them from the \
             cluster",
            Vec::from_iter(behind)
        )));
    }
    let cluster = Cluster { format, shared_ids_below: image.next_producer_id, ..image.cluster };
    draft.write(Record::Cluster(cluster));
    draft.write(Record::NextProducerId(cluster.first_producer_id().max(cluster.shared_ids_below)));
    draft.explain(Event::new(Event::SETTINGS, format!("the cluster now uses format {format}")));
    Ok(())
}

fn configure_broker(draft: &mut Draft, id: NodeId, change: &Configuration) -> Result<(), ApiError> {
    registered(draft.image(), id)?;
    let settings = edited(Scope::Broker, draft.image().settings(Some(id)), change)?;
    if let Some(name) = CLUSTER_WIDE.iter().find(|&&name| settings.contains_key(name)) {
        let why = format!("{name} cannot differ between brokers; set it for the cluster or for a topic");
        return Err(ErrorCode::INVALID_CONFIG.because(why));
    }
    draft.explain(Event::of_node(
        Event::SETTINGS,
        id,
        format!("the settings of broker {id} are now {settings:?}"),
    ));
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
    draft.explain(Event::new(Event::SETTINGS, format!("{} {id:?} are now {settings:?}", Event::OF_GROUP)));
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
        // Kafka reports a bad value as INVALID_REQUEST for a broker, and as INVALID_CONFIG otherwise.
        let code =
            if scope == Scope::Broker { ErrorCode::INVALID_REQUEST } else { ErrorCode::INVALID_CONFIG };
        settings
            .insert(name.clone(), config::validate(scope, name, &value).map_err(|why| code.because(why))?);
    }
    config::check_together(&settings).map_err(invalid)?;
    Ok(settings)
}
