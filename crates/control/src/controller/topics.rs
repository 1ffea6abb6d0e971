//! Creating and growing topics.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::config::{self, Settings};
use cluster::metadata::{
    Event, Image, MaintenanceState, Partition, Record, Spread, Topic, check_topic_name, is_internal,
};
use wire::peer::{Growth, NewTopic, Outcome};
use wire::{ApiError, ErrorCode, NodeId, PartitionId, TopicId};

use super::deletion::check_protection;
use super::partitions::min_racks;
use super::placement::Placer;
use super::tiering::tiered_since;
use super::{Controller, Draft};

pub(super) const DEFAULT_COPIES: usize = 3;
/// The most partitions that one request may add. This bounds the size of a metadata batch.
const MAX_NEW_PARTITIONS: usize = 10_000;
/// The most partitions in a cluster. Bounded because a failover rewrites every partition of the lost broker;
/// `bench/run limit` times a failover at this size.
pub(super) const MAX_PARTITIONS: usize = 100_000;

/// The partitions that one request has added so far.
#[derive(Default)]
pub(super) struct Additions {
    count: usize,
    /// Created once per request, because counting the brokers' load visits every partition.
    placer: Option<Placer>,
}

impl Controller {
    /// Whether a topic with the default replication factor should wait, because more brokers may
    /// register soon.
    pub fn awaits_brokers(&self, image: &Image, now: Instant) -> bool {
        let wanted = self.config.default_replication_factor.map_or(DEFAULT_COPIES, |copies| copies as usize);
        // A combined node that is the only voter is probably the whole cluster, so wait less.
        let is_alone =
            self.config.is_broker && self.config.voters.len().max(self.config.quorum_bootstrap.len()) == 1;
        let patience = Duration::from_secs(if is_alone { 1 } else { 5 });
        image.brokers.len() < wanted && self.grew_at.is_some_and(|at| now < at + patience)
    }

    pub(super) fn create_topic(
        &self,
        draft: &mut Draft,
        new: &NewTopic,
        request: &mut Additions,
    ) -> Result<Outcome, ApiError> {
        let image = draft.image();
        if image.topics.contains_key(&new.id) {
            return Ok(outcome(image, new.id));
        }
        check_name_is_free(image, &new.name)?;
        let settings =
            config::for_new_topic(&new.settings).map_err(|why| ErrorCode::INVALID_CONFIG.because(why))?;
        check_protection(image, &settings)?;
        let assignments = if new.assignments.is_empty() {
            let count =
                if new.partitions == -1 { self.config.num_partitions.unwrap_or(1) } else { new.partitions };
            let count = usize::try_from(count).ok().filter(|&count| count > 0).ok_or_else(|| {
                ErrorCode::INVALID_PARTITIONS
                    .because(format!("a topic needs at least 1 partition, not {count}"))
            })?;
            check_room(image, &new.name, count, request)?;
            place(image, request, new.id, count, self.copies(image, new.replication_factor)?)?
        } else {
            check_room(image, &new.name, new.assignments.len(), request)?;
            check_assignments(image, &new.assignments, new.assignments[0].len())?;
            new.assignments.clone()
        };
        assignments.iter().try_for_each(|it| check_racks(image, &settings, it))?;
        let blank = Topic { id: new.id, name: new.name.clone(), ..Topic::default() };
        let topic = Topic { tiered_since: tiered_since(draft, &blank, &settings)?, settings, ..blank };
        request.count += assignments.len();
        self.add_partitions(draft, topic, assignments);
        let made = outcome(draft.image(), new.id);
        let text = format!(
            "topic {} was created: partitions={}, replicas={}, min.insync.replicas={}",
            new.name, made.partitions, made.replication_factor, made.min_isr
        );
        draft.explain(Event::of_topic(Event::TOPIC, &new.name, text));
        Ok(made)
    }

    pub(super) fn grow_topic(
        &self,
        draft: &mut Draft,
        growth: &Growth,
        request: &mut Additions,
    ) -> Result<(), ApiError> {
        let image = draft.image();
        let topic = Topic::clone(image.topic_named(&growth.topic)?);
        if is_internal(&topic.name) {
            return Err(ErrorCode::INVALID_PARTITIONS.because(format!(
                "{} cannot grow: its coordinators would look for their state in other partitions",
                topic.name
            )));
        }
        if growth.partitions <= topic.partitions {
            return Err(ErrorCode::INVALID_PARTITIONS.because(format!(
                "topic {} already has {} partitions, and the count can only rise",
                topic.name, topic.partitions
            )));
        }
        let count = (growth.partitions - topic.partitions) as usize;
        check_room(image, &topic.name, count, request)?;
        let copies = image.partitions[&PartitionId { topic: topic.id, index: 0 }].target().len();
        let assignments = match &growth.assignments {
            None => place(image, request, topic.id, count, copies)?,
            Some(given) if given.len() == count => {
                check_assignments(image, given, copies).map(|()| given.clone())?
            }
            Some(given) => {
                let why = format!("{count} partitions are added, but {} are assigned", given.len());
                return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(why));
            }
        };
        assignments.iter().try_for_each(|it| check_racks(image, &topic.settings, it))?;
        request.count += count;
        let text = format!("topic {} grew to {} partitions", topic.name, growth.partitions);
        draft.explain(Event::of_topic(Event::TOPIC, &topic.name, text));
        self.add_partitions(draft, topic, assignments);
        Ok(())
    }

    fn copies(&self, image: &Image, asked: i16) -> Result<usize, ApiError> {
        match if asked == -1 { self.config.default_replication_factor } else { Some(asked) } {
            None => Ok(Placer::room(image).clamp(1, DEFAULT_COPIES)),
            Some(copies @ 1..) => Ok(copies as usize),
            Some(copies) => Err(ErrorCode::INVALID_REPLICATION_FACTOR
                .because(format!("the replication factor must be at least 1, not {copies}"))),
        }
    }

    fn add_partitions(&self, draft: &mut Draft, mut topic: Topic, assignments: Vec<Vec<NodeId>>) {
        let mut impaired = Vec::new();
        for replicas in assignments {
            let image = draft.image();
            let isr: Vec<_> = replicas.iter().copied().filter(|&id| image.is_active(id)).collect();
            let min_isr = self.min_isr(image, &topic.settings, &replicas);
            let leader = isr.iter().copied().min_by_key(|&id| {
                (image.impairment_of(id), image.maintenance_state_of(id) == MaintenanceState::Drained)
            });
            let spread =
                Spread::of(min_racks(&topic.settings), &replicas, |id| image.rack_of(id).map(String::from));
            let partition = Partition { leader, replicas, isr, min_isr, spread, ..Partition::default() };
            let id = PartitionId { topic: topic.id, index: topic.partitions };
            impaired.extend(
                partition.isr.iter().any(|&member| image.impairment_of(member).is_some()).then_some(id),
            );
            draft.write(Record::Partition((id, Arc::new(partition))));
            topic.partitions += 1;
        }
        draft.write(Record::Topic(Arc::new(topic)));
        for id in impaired {
            self.change(draft, id, "one of its brokers is slow", |_| ());
        }
    }
}

pub(super) fn outcome(image: &Image, id: TopicId) -> Outcome {
    let (topic, first) = (&image.topics[&id], &image.partitions[&PartitionId { topic: id, index: 0 }]);
    Outcome {
        topic_id: id,
        topic_name: topic.name.clone(),
        partitions: topic.partitions,
        replication_factor: first.replicas.len() as i16,
        min_isr: first.min_isr,
        ..Outcome::default()
    }
}

pub(super) fn check_name_is_free(image: &Image, name: &str) -> Result<(), ApiError> {
    check_topic_name(name)?;
    if image.topics_by_name.contains_key(name) {
        return Err(ErrorCode::TOPIC_ALREADY_EXISTS.because(format!("topic {name} already exists")));
    }
    let blur = |c: u8| if c == b'.' { b'_' } else { c };
    let collides =
        |other: &&String| other.len() == name.len() && other.bytes().map(blur).eq(name.bytes().map(blur));
    let stem = name.split(['.', '_']).next().unwrap_or(name).to_owned();
    let akin = image.topics_by_name.range(stem.clone() + "."..=stem + "`");
    match akin.map(|(other, _)| other).find(collides) {
        Some(other) => Err(ErrorCode::INVALID_TOPIC_EXCEPTION
            .because(format!("{name} collides with topic {other}: metric names do not tell '.' from '_'"))),
        None => Ok(()),
    }
}

/// Enforces the limits on partitions. Internal topics are exempt from the cluster's limit, or the first group
/// or transaction on a full cluster would fail. Deleted topics do not count, since they give way.
fn check_room(image: &Image, topic: &str, count: usize, request: &Additions) -> Result<(), ApiError> {
    let why = if request.count + count > MAX_NEW_PARTITIONS {
        format!("one request may add at most {MAX_NEW_PARTITIONS} partitions; add them in steps")
    } else if image.partitions.len() - image.deleted.partition_count() + count > MAX_PARTITIONS
        && !is_internal(topic)
    {
        format!("a cluster holds at most {MAX_PARTITIONS} partitions; delete topics that are not needed")
    } else {
        return Ok(());
    };
    Err(ErrorCode::POLICY_VIOLATION.because(why))
}

fn place(
    image: &Image,
    request: &mut Additions,
    topic: TopicId,
    count: usize,
    copies: usize,
) -> Result<Vec<Vec<NodeId>>, ApiError> {
    let brokers = Placer::room(image);
    let why = if copies > brokers {
        format!("{copies} replicas need {copies} brokers, and the cluster has {brokers}; ask for fewer")
    } else if !image
        .brokers
        .keys()
        .any(|&id| image.is_active(id) && image.maintenance_state_of(id) != MaintenanceState::Retired)
    {
        "every broker is down; start one".into()
    } else {
        let placer = request.placer.get_or_insert_with(|| Placer::new(image));
        placer.begin(image, topic);
        return Ok((0..count).map(|_| placer.place(copies)).collect());
    };
    Err(ErrorCode::INVALID_REPLICATION_FACTOR.because(why))
}

fn check_assignments(image: &Image, assignments: &[Vec<NodeId>], copies: usize) -> Result<(), ApiError> {
    for replicas in assignments {
        if replicas.len() != copies {
            return Err(unfit(
                replicas,
                &format!("does not have {copies} replicas, as the first partition does"),
            ));
        }
        check_assignment(image, replicas)?;
        check_not_retired(image, replicas)?;
        if !replicas.iter().any(|&id| image.is_active(id)) {
            return Err(unfit(replicas, "names no broker that is up"));
        }
    }
    Ok(())
}

pub(super) fn check_assignment(image: &Image, replicas: &[NodeId]) -> Result<(), ApiError> {
    if replicas.is_empty() {
        Err(unfit(replicas, "names no broker"))
    } else if replicas.iter().collect::<BTreeSet<_>>().len() != replicas.len() {
        Err(unfit(replicas, "names a broker twice"))
    } else if let Some(stranger) = replicas.iter().find(|id| !image.brokers.contains_key(*id)) {
        Err(unfit(replicas, &format!("names broker {stranger}, which is not in the cluster")))
    } else {
        Ok(())
    }
}

pub(super) fn check_not_retired(image: &Image, added: &[NodeId]) -> Result<(), ApiError> {
    match added.iter().find(|&&id| image.maintenance_state_of(id) == MaintenanceState::Retired) {
        Some(id) => Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(format!(
            "broker {id} is being decommissioned; choose another, or `highwater nodes undrain {id}`"
        ))),
        None => Ok(()),
    }
}

/// Refuses replicas that span fewer racks than `min.insync.racks`. Unlike `min.insync.replicas`, the setting
/// is never capped, because the topic would then be less safe than it claims.
pub(super) fn check_racks(image: &Image, topic: &Settings, replicas: &[NodeId]) -> Result<(), ApiError> {
    let (needed, racks) = (min_racks(topic), image.racks_among(replicas));
    if racks >= needed.into() {
        return Ok(());
    }
    Err(ErrorCode::INVALID_CONFIG.because(format!(
        "min.insync.racks is {needed}, and the replicas {replicas:?} are in {racks}; lower it, or use brokers \
         with different broker.rack"
    )))
}

fn unfit(replicas: &[NodeId], fault: &str) -> ApiError {
    ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(format!("the assignment {replicas:?} {fault}"))
}
