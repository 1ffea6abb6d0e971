//! Recovery from a lost quorum: builds the new quorum's metadata from a copy that may be out of date.
//!
//! Invariant: no replica is elected or deleted on the word of the copy alone. The copy's leaders and ISRs may
//! be stale, and it may lack whole topics. So every partition starts leaderless, every counter jumps beyond
//! any value that the lost metadata can have reached, and brokers report the logs that they hold. Each
//! partition then elects its most complete log.
//!
//! Example: a backup says that broker 1 leads with the ISR `[1,2]`. After the backup, broker 2 took over and
//! accepted more writes. Electing broker 1 would truncate those writes. Instead both brokers report their
//! logs, and broker 2 wins because its last leader epoch is higher.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use cluster::config::Settings;
use cluster::metadata::{
    Broker, BrokerState, CATALOG_PARTITIONS, CATALOG_TOPIC, Cluster, Deletion, Event, Image,
    MaintenanceState, Mirror, MirrorState, OFFSETS_TOPIC, Partition, Record, Recovery, SHARE_STATE_TOPIC,
    TRANSACTIONS_TOPIC, Topic, check_topic_name,
};
use wire::{BrokerEpoch, LeaderEpoch, NodeId, PartitionEpoch, PartitionId, ProducerId};

use super::{Controller, Draft};

/// 2026-01-01. Counters jump to at least a value derived from the time since this day, so that two recoveries
/// from the same backup do not reuse epochs or ids.
const FIRST_DAY_MS: i64 = 1_767_225_600_000;
const EPOCH_MARGIN: i32 = 100_000;
const MAX_ADOPTED_INDEX: i32 = 100_000;

/// Builds the new quorum's image. Elections do not wait for the logs of the `lost` nodes. The
/// `returning_voters` become voters again once they have copied the metadata.
pub fn renew(old: &Image, lost: &[NodeId], returning_voters: Vec<NodeId>, now_ms: i64) -> Image {
    let elapsed_ms = (now_ms - FIRST_DAY_MS).max(0);
    let highest = old.partitions.values().map(|it| it.leader_epoch.0.max(it.epoch.0)).max().unwrap_or(0);
    let epoch = highest.saturating_add(EPOCH_MARGIN).max((elapsed_ms / 1000) as i32);
    let mut image = old.clone();
    image.version = (old.version + (1 << 32)).max(elapsed_ms.cast_unsigned() << 10);
    let generation = (old.cluster.generation + 1).max(elapsed_ms.cast_unsigned());
    image.apply(Record::Cluster(Cluster { generation, ..old.cluster }));
    let first_producer_id = if old.cluster.format >= 2 { old.cluster.first_producer_id().0 } else { 0 };
    let next_producer_id = (old.next_producer_id.0 + (1 << 32)).max(first_producer_id + (elapsed_ms << 10));
    image.apply(Record::NextProducerId(ProducerId(next_producer_id)));
    for broker in old.brokers.values() {
        // Reset the broker epoch, so that a broker that is still running must register again and report its
        // logs before its heartbeats count.
        let (state, epoch) = (BrokerState::Fenced, BrokerEpoch(0));
        image.apply(Record::Broker(Arc::new(Broker { state, epoch, ..Broker::clone(broker) })));
    }
    old.maintenance_states
        .keys()
        .for_each(|&id| image.apply(Record::MaintenanceState((id, MaintenanceState::InService))));
    // The lost metadata may have promoted a mirror. That mirror would cut off the topics' own writes.
    for mirror in old.mirrors.values().filter(|mirror| mirror.state == MirrorState::Running) {
        image.apply(Record::Mirror(Arc::new(Mirror { state: MirrorState::Paused, ..Mirror::clone(mirror) })));
    }
    // The lost metadata may have restored a deleted topic, which must then not be purged.
    for topic in old.deleted.oldest_first() {
        let (name, deletion) = (free_name(&image, &topic.name), Deletion::default());
        let text = format!(
            "the deleted topic {} is back as {name}; delete it again if it is not needed",
            topic.name
        );
        let event = Event::of_topic(Event::TOPIC, &name, text);
        image.apply(Record::Event(Arc::new(Event { version: image.version, time_ms: now_ms, ..event })));
        image.apply(Record::Topic(Arc::new(Topic { name, deletion, ..Topic::clone(&topic) })));
    }
    for (&id, partition) in &old.partitions {
        let surviving = partition.replicas_where(|id| !lost.contains(id));
        let lost_copies = lost.iter().filter(|&&id| partition.relies_on(id)).count() as u16;
        let copies = partition.synced_copies().saturating_sub(lost_copies).max(1);
        let leaderless = Partition {
            leader: None,
            leader_epoch: LeaderEpoch(epoch),
            epoch: PartitionEpoch(epoch),
            isr: Vec::new(),
            elr: Vec::new(),
            last_known: if surviving.is_empty() { partition.replicas.clone() } else { surviving },
            departed: Vec::new(),
            fewest_copies: if copies < partition.min_isr && old.cluster.format >= 2 { copies } else { 0 },
            successor: None,
            ..Partition::clone(partition)
        };
        image.apply(Record::Partition((id, Arc::new(leaderless))));
    }
    let awaited = old.brokers.keys().copied().filter(|id| !lost.contains(id)).collect();
    let (first_epoch, in_doubt) = (LeaderEpoch(epoch), in_doubt(old, lost));
    image.apply(Record::Recovery(Recovery { awaited, returning_voters, first_epoch, in_doubt }));
    let text = format!("an operator made a new quorum, from version {} of the metadata", old.version);
    let event = Event { version: image.version, time_ms: now_ms, ..Event::new(Event::CONTROLLER, text) };
    image.apply(Record::Event(Arc::new(event)));
    image
}

/// The partitions in which no surviving replica was in the ISR or the ELR, sorted by id.
pub fn in_doubt(image: &Image, lost: &[NodeId]) -> Vec<PartitionId> {
    let is_doubtful = |id: &PartitionId, it: &Partition| match it.leader_epoch == image.recovery.first_epoch {
        // An earlier recovery cleared this partition's ISR and ELR, so use that recovery's result.
        true if image.cluster.generation > 0 => image.recovery.in_doubt.binary_search(id).is_ok(),
        _ => it.replicas.iter().all(|&id| lost.contains(&id) || !it.trusts(id)),
    };
    image.partitions.iter().filter(|(id, it)| is_doubtful(id, it)).map(|(id, _)| *id).collect()
}

impl Controller {
    /// Adds the logs that a broker reports after a recovery to the metadata, with their topics if necessary.
    /// Otherwise the broker would delete those logs as strays.
    pub(super) fn adopt(&self, draft: &mut Draft, broker: NodeId, found: &[(PartitionId, String)]) {
        let mut counts = BTreeMap::new();
        let found = Vec::from_iter(found.iter().filter(|(id, _)| (0..MAX_ADOPTED_INDEX).contains(&id.index)));
        for (id, name) in &found {
            let count = &mut counts.entry(id.topic).or_insert((name, 0)).1;
            *count = (id.index + 1).max(*count);
        }
        for (id, (name, count)) in counts {
            let known = draft.image().topics.get(&id).map(|it| Topic::clone(it));
            let mut topic = known.unwrap_or_else(|| Topic { id, ..unknown_topic(draft.image(), name) });
            let count = match &*topic.name {
                OFFSETS_TOPIC if topic.partitions == 0 => count.max(self.config.groups.topic_partitions),
                TRANSACTIONS_TOPIC if topic.partitions == 0 => {
                    count.max(self.config.transactions.topic_partitions)
                }
                SHARE_STATE_TOPIC if topic.partitions == 0 => count.max(self.config.share.topic_partitions),
                CATALOG_TOPIC => count.max(CATALOG_PARTITIONS),
                _ => count,
            };
            if count <= topic.partitions {
                continue;
            }
            let epoch = draft.image().recovery.first_epoch;
            for index in topic.partitions..count {
                let (replicas, last_known) = (vec![broker], vec![broker]);
                let partition =
                    Partition { replicas, last_known, leader_epoch: epoch, min_isr: 1, ..Default::default() };
                draft.write(Record::Partition((PartitionId { topic: id, index }, Arc::new(partition))));
            }
            topic.partitions = count;
            let text = format!(
                "topic {} has {count} partitions, since broker {broker} holds logs that the metadata lacked; \
                 check its settings",
                topic.name
            );
            draft.explain(Event::of_topic(Event::TOPIC, &topic.name, text));
            draft.write(Record::Topic(Arc::new(topic)));
        }
        let ids = Vec::from_iter(found.iter().map(|(id, _)| *id));
        for &id in &ids {
            self.change(draft, id, &format!("broker {broker} holds a log of it"), |next| next.adopt(broker));
        }
        self.apply_settings(draft, ids);
    }

    /// Allows elections again, once every awaited broker is active.
    pub(super) fn end_recovery(&self, draft: &mut Draft, now: Instant) {
        let image = draft.image();
        // Wait at least one session timeout, so that brokers missing from the metadata can register too.
        if image.recovery.awaited.is_empty() || now < self.began_at + self.config.session_timeout {
            return;
        }
        if image.recovery.awaited.iter().all(|&id| image.is_active(id)) {
            draft.write(Record::Recovery(Recovery { awaited: Vec::new(), ..image.recovery.clone() }));
            for id in Vec::from_iter(draft.image().partitions.keys().copied()) {
                self.change(draft, id, "the quorum was made anew", |_| ());
            }
        }
    }

    pub fn note_returned_voter(draft: &mut Draft, node: NodeId) {
        let mut recovery = draft.image().recovery.clone();
        if recovery.returning_voters.contains(&node) {
            recovery.returning_voters.retain(|&id| id != node);
            draft.write(Record::Recovery(recovery));
        }
    }
}

/// Recreates a topic that the metadata lacks. The topic's settings are lost, so retention deletes nothing.
fn unknown_topic(image: &Image, name: &str) -> Topic {
    let name = free_name(image, if check_topic_name(name).is_ok() { name } else { "recovered" });
    let setting = match cluster::metadata::is_internal(&name) {
        true => vec![("cleanup.policy", "compact")],
        false => vec![("retention.ms", "-1"), ("retention.bytes", "-1")],
    };
    let settings = Settings::from_iter(setting.into_iter().map(|(name, value)| (name.into(), value.into())));
    Topic { name, settings, ..Topic::default() }
}

fn free_name(image: &Image, name: &str) -> String {
    let names = [name.to_owned()].into_iter().chain((1..).map(|number| format!("{name}-recovered-{number}")));
    names.into_iter().find(|it| !image.topics_by_name.contains_key(it)).expect("some name is free")
}
