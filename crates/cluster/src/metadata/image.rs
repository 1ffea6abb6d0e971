//! The cluster's metadata at one version. The maps share structure, so a clone is cheap and a change copies
//! only what it touches.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use wire::access::Scram;
use wire::{ApiError, BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, PartitionId, ProducerId, TopicId};

use super::{
    Access, AccessItem, Batch, Broker, BrokerState, Cluster, Deleted, Durability, History, Impairment, Loss,
    MaintenanceState, Mirror, MirrorState, OFFSETS_TOPIC, Partition, Record, Recovery, TRANSACTIONS_TOPIC,
    Topic, TopicSource, is_internal,
};
use crate::config::{Layers, Settings, TieredTopic, TopicConfig, is_compacted};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// Rises by one with each batch, and jumps at a quorum recovery.
    pub version: u64,
    pub cluster: Cluster,
    cluster_name: Option<String>,
    pub brokers: OrdMap<NodeId, Arc<Broker>>,
    pub topics: OrdMap<TopicId, Arc<Topic>>,
    /// Never holds a deleted topic.
    pub topics_by_name: OrdMap<String, Arc<Topic>>,
    pub deleted: Deleted,
    pub partitions: OrdMap<PartitionId, Arc<Partition>>,
    /// The partitions that are being reassigned.
    pub moving: OrdSet<PartitionId>,
    /// Dynamic broker settings. The key `None` holds the cluster-wide defaults.
    settings: OrdMap<Option<NodeId>, Settings>,
    /// Group settings, only for the groups that have any.
    pub groups: OrdMap<String, Settings>,
    pub next_producer_id: ProducerId,
    pub history: History,
    pub losses: OrdMap<(PartitionId, LeaderEpoch), Arc<Loss>>,
    /// Only the nodes that are not in service.
    pub maintenance_states: OrdMap<NodeId, MaintenanceState>,
    pub recovery: Recovery,
    pub access: Access,
    pub mirrors: OrdMap<String, Arc<Mirror>>,
    /// The size of the topics' names and of all topic, broker and group settings.
    text_bytes: usize,
}

static NO_SETTINGS: Settings = Settings::new();

impl Image {
    /// Applies a batch, unless it was decided on another version.
    #[must_use]
    pub fn replay(&mut self, batch: Batch) -> bool {
        let follows = batch.version == self.version + 1;
        if follows {
            self.version = batch.version;
            batch.records.into_iter().for_each(|record| self.apply(record));
        }
        follows
    }

    /// The approximate size of the names, settings, ACLs and users, whose lengths operators choose.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes + self.access.text_bytes()
    }

    /// The size of the item that `record` replaces or removes.
    fn text_bytes_of(&self, record: &Record) -> usize {
        let of = |name: &str, settings: &Settings| {
            name.len() + settings.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
        };
        let of_topic = |id| {
            self.topics.get(id).map_or(0, |it: &Arc<Topic>| {
                of(&it.name, &it.settings) + it.former_names.keys().map(String::len).sum::<usize>()
            })
        };
        match record {
            Record::Topic(topic) => of_topic(&topic.id),
            Record::RemoveTopic(id) => of_topic(id),
            Record::Settings((broker, _)) => of("", self.settings(*broker)),
            Record::RemoveBroker(id) => of("", self.settings(Some(*id))),
            Record::GroupSettings((id, _)) => self.groups.get(id).map_or(0, |it| of(id, it)),
            _ => 0,
        }
    }

    pub fn apply(&mut self, record: Record) {
        self.text_bytes -= self.text_bytes_of(&record);
        self.replace(record.clone());
        self.text_bytes += self.text_bytes_of(&record);
    }

    fn replace(&mut self, record: Record) {
        match record {
            Record::Cluster(cluster) => self.cluster = cluster,
            Record::ClusterName(name) => self.cluster_name = Some(name),
            Record::Broker(broker) => _ = self.brokers.insert(broker.id, broker),
            Record::Topic(topic) => {
                self.remove_topic(topic.id);
                if !topic.is_deleted() {
                    self.topics_by_name.insert(topic.name.clone(), topic.clone());
                }
                self.deleted.add(&topic);
                self.topics.insert(topic.id, topic);
            }
            Record::RemoveTopic(id) => {
                self.remove_topic(id);
                let losses = self.losses.clone();
                losses.keys().filter(|it| it.0.topic == id).for_each(|key| _ = self.losses.remove(key));
                for partition in Vec::from_iter(self.partitions_of(id).map(|(partition, _)| partition)) {
                    self.partitions.remove(&partition);
                    self.moving.remove(&partition);
                }
            }
            Record::Partition((id, partition)) => {
                if partition.is_moving() {
                    self.moving.insert(id);
                } else if self.moving.contains(&id) {
                    self.moving.remove(&id);
                }
                self.partitions.insert(id, partition);
            }
            Record::Settings((broker, settings)) => _ = self.settings.insert(broker, settings),
            Record::GroupSettings((id, settings)) if settings.is_empty() => _ = self.groups.remove(&id),
            Record::GroupSettings((id, settings)) => _ = self.groups.insert(id, settings),
            Record::NextProducerId(next) => self.next_producer_id = next,
            Record::RemoveBroker(id) => {
                self.brokers.remove(&id);
                self.settings.remove(&Some(id));
                self.maintenance_states.remove(&id);
            }
            Record::Event(event) => self.history.push(event),
            Record::Loss(loss) => _ = self.losses.insert((loss.partition, loss.leader_epoch), loss),
            Record::RemoveLoss(key) => _ = self.losses.remove(&key),
            Record::MaintenanceState((id, MaintenanceState::InService)) => {
                _ = self.maintenance_states.remove(&id)
            }
            Record::MaintenanceState((id, maintenance_state)) => {
                _ = self.maintenance_states.insert(id, maintenance_state)
            }
            Record::Recovery(recovery) => self.recovery = recovery,
            Record::Access(record) => self.access.apply(record),
            Record::Mirror(mirror) => _ = self.mirrors.insert(mirror.name.clone(), mirror),
            Record::RemoveMirror(name) => _ = self.mirrors.remove(&name),
        }
    }

    fn remove_topic(&mut self, id: TopicId) {
        let Some(topic) = self.topics.remove(&id) else { return };
        if !topic.is_deleted() {
            self.topics_by_name.remove(&topic.name);
        }
        self.deleted.remove(&topic);
    }

    pub fn snapshot(&self) -> Batch {
        let records = [Record::Cluster(self.cluster), Record::NextProducerId(self.next_producer_id)]
            .into_iter()
            .chain(self.cluster_name.clone().map(Record::ClusterName))
            .chain(self.brokers.values().cloned().map(Record::Broker))
            .chain(self.topics.values().cloned().map(Record::Topic))
            .chain(self.partitions.clone().into_iter().map(Record::Partition))
            .chain(self.settings.clone().into_iter().map(Record::Settings))
            .chain(self.groups.clone().into_iter().map(Record::GroupSettings))
            .chain(self.access.records().map(Record::Access))
            .chain(self.mirrors.values().cloned().map(Record::Mirror))
            .chain(self.history.after(0).into_iter().cloned().map(Record::Event))
            .chain(self.losses.values().cloned().map(Record::Loss))
            .chain(self.maintenance_states.clone().into_iter().map(Record::MaintenanceState))
            .chain((self.cluster.generation > 0).then(|| Record::Recovery(self.recovery.clone())));
        Batch { version: self.version, records: records.collect() }
    }

    pub fn from_snapshot(snapshot: Batch) -> Self {
        let mut image = Self { version: snapshot.version, ..Self::default() };
        snapshot.records.into_iter().for_each(|record| image.apply(record));
        image
    }

    /// The cluster id that clients and operators see.
    pub fn cluster_id(&self) -> String {
        self.cluster_name.clone().unwrap_or_else(|| self.cluster.id.to_string())
    }

    pub fn topic_named(&self, name: &str) -> Result<&Arc<Topic>, ApiError> {
        let unknown = || ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(format!("there is no topic {name}"));
        self.topics_by_name.get(name).ok_or_else(unknown)
    }

    pub fn mirror_named(&self, name: &str) -> Result<&Arc<Mirror>, ApiError> {
        let why = || format!("there is no mirror {name}; see `highwater mirrors list`");
        self.mirrors.get(name).ok_or_else(|| ErrorCode::RESOURCE_NOT_FOUND.because(why()))
    }

    /// The topics that a mirror fills, by name. Scans every topic.
    pub fn copies_of<'a>(&'a self, mirror: &'a str) -> impl Iterator<Item = &'a Arc<Topic>> {
        self.topics_by_name.values().filter(move |topic| topic.source.mirror() == Some(mirror))
    }

    pub fn promoted_by<'a>(&'a self, mirror: &'a Mirror) -> impl Iterator<Item = &'a Arc<Topic>> {
        let is_its =
            |it: &TopicSource| it.is_promoted && it.mirror == mirror.name && it.since >= mirror.since;
        self.topics_by_name.values().filter(move |topic| is_its(&topic.source))
    }

    /// Whether a mirror may take charge of an ACL or a quota that exists here. This cluster's own are left alone, unless
    /// a failback has made the source their home.
    pub fn may_adopt(&self, mirror: &Mirror, item: &AccessItem) -> bool {
        let is_at_work =
            |id| self.mirrors.values().any(|it| it.id == id && it.state != MirrorState::Promoted);
        self.access.mirrored.get(item).map_or(mirror.is_failback, |&id| id == mirror.id || !is_at_work(id))
    }

    /// A mirror never gives one of this cluster's own users another password.
    pub fn may_set_password(&self, mirror: &Mirror, (user, _): &(String, Scram)) -> bool {
        [Scram::Sha256, Scram::Sha512].into_iter().map(|scram| (user.clone(), scram)).all(|key| {
            !self.access.credentials.contains_key(&key)
                || self.access.mirrored.get(&AccessItem::Password(key)) == Some(&mirror.id)
        })
    }

    /// Newer versions of a request name a topic by its id, and leave the name empty.
    pub fn find_topic(&self, name: &str, id: TopicId) -> Result<&Arc<Topic>, ErrorCode> {
        if name.is_empty() && id != TopicId::ZERO {
            self.topics.get(&id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
        } else {
            self.topics_by_name.get(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
        }
    }

    pub fn partition_named(
        &self,
        topic: &str,
        index: i32,
    ) -> Result<(PartitionId, &Arc<Partition>), ApiError> {
        let id = PartitionId { topic: self.topic_named(topic)?.id, index };
        let unknown =
            || ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(format!("{topic} has no partition {index}"));
        Ok((id, self.partitions.get(&id).ok_or_else(unknown)?))
    }

    pub fn partitions_of(&self, topic: TopicId) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        let all = PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX };
        self.partitions.range(all).map(|(id, partition)| (*id, partition))
    }

    /// The partitions that have a replica on `broker`. Scans every partition.
    pub fn partitions_on(&self, broker: NodeId) -> Vec<PartitionId> {
        self.partitions.iter().filter(|(_, it)| it.replicas.contains(&broker)).map(|(id, _)| *id).collect()
    }

    /// As the command line writes it: `orders:0`.
    pub fn name_of(&self, id: PartitionId) -> String {
        match self.topics.get(&id.topic) {
            Some(topic) if topic.is_deleted() => format!("{}:{} (deleted)", topic.name, id.index),
            Some(topic) => format!("{}:{}", topic.name, id.index),
            None => format!("{}:{}", id.topic, id.index),
        }
    }

    /// The names of the first few partitions, for a message.
    pub fn names_of(&self, ids: &[PartitionId]) -> String {
        const SHOWN: usize = 8;
        let mut sorted = Vec::from_iter(ids);
        let name = |id: &PartitionId| self.topics.get(&id.topic).map(|it| &*it.name).unwrap_or_default();
        sorted.sort_by_key(|id| (is_internal(name(id)), name(id), id.index));
        let names = Vec::from_iter(sorted.into_iter().take(SHOWN).map(|&id| self.name_of(id))).join(", ");
        if ids.len() > SHOWN { format!("{names} and {} more", ids.len() - SHOWN) } else { names }
    }

    pub fn state_of(&self, broker: NodeId) -> BrokerState {
        self.brokers.get(&broker).map_or(BrokerState::Fenced, |broker| broker.state)
    }

    pub fn is_active(&self, broker: NodeId) -> bool {
        self.state_of(broker) == BrokerState::Active
    }

    pub fn impairment_of(&self, broker: NodeId) -> Impairment {
        self.brokers.get(&broker).map_or(Impairment::None, |broker| broker.impairment)
    }

    /// Whether the broker has a replica of a leaderless internal partition, and so may be a coordinator that
    /// has no successor yet.
    pub fn is_awaited(&self, broker: NodeId) -> bool {
        let internal =
            [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].into_iter().filter_map(|it| self.topics_by_name.get(it));
        internal
            .flat_map(|it| self.partitions_of(it.id))
            .any(|(_, it)| it.leader.is_none() && it.replicas.contains(&broker))
    }

    pub fn maintenance_state_of(&self, node: NodeId) -> MaintenanceState {
        self.maintenance_states.get(&node).copied().unwrap_or(MaintenanceState::InService)
    }

    pub fn rack_of(&self, broker: NodeId) -> Option<&str> {
        self.brokers.get(&broker)?.rack.as_deref()
    }

    /// How many racks the brokers span. All brokers without a rack count as one rack.
    pub fn racks_among(&self, brokers: &[NodeId]) -> usize {
        BTreeSet::from_iter(brokers.iter().map(|&id| self.rack_of(id))).len()
    }

    /// The oldest first.
    pub fn losses_of(&self, id: PartitionId) -> impl DoubleEndedIterator<Item = &Arc<Loss>> {
        self.losses.range((id, LeaderEpoch(0))..=(id, LeaderEpoch(i32::MAX))).map(|(_, loss)| loss)
    }

    /// Fails if the cluster's format is below `format`, because older nodes would not understand the feature.
    pub fn require_format(&self, format: i16) -> Result<(), ApiError> {
        if self.cluster.format >= format {
            return Ok(());
        }
        Err(ErrorCode::UNSUPPORTED_VERSION.because(format!(
            "this needs format {format}, and the cluster still uses {}; upgrade every node, then run \
             `highwater nodes finalize`",
            self.cluster.format
        )))
    }

    pub fn epoch_of(&self, broker: NodeId) -> Option<BrokerEpoch> {
        self.brokers.get(&broker).map(|broker| broker.epoch)
    }

    /// Whether the broker is active with this broker epoch, and so may join an ISR (KIP-841, KIP-903).
    pub fn is_active_in(&self, broker: NodeId, epoch: BrokerEpoch) -> bool {
        self.brokers.get(&broker).is_some_and(|it| it.state == BrokerState::Active && it.epoch == epoch)
    }

    pub fn settings(&self, broker: Option<NodeId>) -> &Settings {
        self.settings.get(&broker).unwrap_or(&NO_SETTINGS)
    }

    pub fn group_settings(&self, id: &str) -> &Settings {
        self.groups.get(id).unwrap_or(&NO_SETTINGS)
    }

    /// Everything that decides a topic's settings, on one broker or on none in particular.
    pub fn layers<'a>(
        &'a self,
        topic: &'a Settings,
        broker: Option<NodeId>,
        node: &'a Settings,
    ) -> Layers<'a> {
        let broker = if broker.is_some() { self.settings(broker) } else { &NO_SETTINGS };
        Layers { topic, broker, cluster: self.settings(None), node }
    }

    /// A topic's effective settings on `broker`, whose static settings are `node`.
    pub fn topic_config(&self, topic: &Topic, broker: NodeId, node: &Settings) -> TopicConfig {
        let layers = self.layers(&topic.settings, Some(broker), node);
        let mut config = TopicConfig::resolve(&layers);
        config.tiered =
            (topic.tiered_since > 0).then(|| TieredTopic::resolve(&layers, topic.tiered_since, &config));
        // Compaction does not reach the bucket, so a new default must not begin it.
        config.compacted &= config.tiered.is_none() || is_compacted(&topic.settings);
        // Synced records would be of little use if the offsets and transaction results that refer to them were lost.
        if is_internal(&topic.name) && !config.durability.is_synced() {
            config.durability = Durability::MinimumSynced;
        }
        config
    }

    /// Whether the topic commits without a sync under any of these brokers.
    pub fn caches_writes(&self, topic: TopicId, brokers: &[NodeId]) -> bool {
        let mut brokers = brokers.iter().filter_map(|id| self.brokers.get(id));
        brokers.any(|broker| {
            !self.topic_config(&self.topics[&topic], broker.id, &broker.defaults).durability.is_synced()
        })
    }

    /// The partitions that were added or removed, or whose state or settings differ from `old`'s.
    pub fn changed_since(&self, old: &Self) -> BTreeSet<PartitionId> {
        let mut changed: BTreeSet<_> = changed_keys(&old.partitions, &self.partitions).collect();
        if self.settings != old.settings {
            changed.extend(self.partitions.keys());
        }
        for topic in changed_keys(&old.topics, &self.topics) {
            changed.extend(self.partitions_of(topic).map(|(id, _)| id));
        }
        changed
    }
}

fn changed_keys<'a, K: Ord + Copy, V: PartialEq>(
    old: &'a OrdMap<K, V>,
    new: &'a OrdMap<K, V>,
) -> impl Iterator<Item = K> + 'a {
    old.diff(new).map(|item| match item {
        DiffItem::Add(key, _) | DiffItem::Remove(key, _) | DiffItem::Update { new: (key, _), .. } => *key,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use wire::{PartitionEpoch, Uuid};

    use super::*;
    use crate::metadata::{Event, FORMAT, Reassignment};

    fn id(topic: u128, index: i32) -> PartitionId {
        PartitionId { topic: TopicId(Uuid(topic)), index }
    }

    fn partition(id: PartitionId, epoch: i32) -> Record {
        Record::Partition((id, Arc::new(Partition { epoch: PartitionEpoch(epoch), ..Partition::default() })))
    }

    fn with_topic(mut image: Image, topic: u128, partitions: i32) -> Image {
        let name = format!("topic-{topic}");
        image.apply(Record::Topic(Arc::new(Topic {
            id: id(topic, 0).topic,
            name,
            partitions,
            ..Topic::default()
        })));
        (0..partitions).for_each(|index| image.apply(partition(id(topic, index), 0)));
        image
    }

    #[test]
    fn a_batch_decided_on_another_version_changes_nothing() {
        let mut image = Image::default();
        let batch =
            |version, next| Batch { version, records: vec![Record::NextProducerId(ProducerId(next))] };
        assert!(image.replay(batch(1, 10)));
        assert!(!image.replay(batch(1, 20)));
        assert!(!image.replay(batch(3, 30)));
        assert_eq!((image.version, image.next_producer_id), (1, ProducerId(10)));
    }

    #[test]
    fn a_snapshot_rebuilds_the_image() {
        let mut image = with_topic(Image { version: 7, ..Image::default() }, 1, 3);
        image.apply(Record::Broker(Arc::new(Broker { id: NodeId(2), ..Broker::default() })));
        image.apply(Record::Settings((None, [("a".into(), "b".into())].into())));
        image.apply(Record::NextProducerId(ProducerId(1000)));
        image.apply(Record::GroupSettings(("billing".into(), [("c".into(), "d".into())].into())));
        let reassignment =
            Reassignment { from: vec![NodeId(1)], to: vec![NodeId(2)], rate: 5, awaits_sync: true };
        image.apply(Record::Mirror(Arc::new(Mirror { name: "move".into(), ..Mirror::default() })));
        image.apply(Record::Event(Arc::new(Event { version: 3, ..Event::default() })));
        image.apply(Record::Loss(Arc::new(Loss { partition: id(1, 0), ..Loss::default() })));
        image.apply(Record::MaintenanceState((NodeId(2), MaintenanceState::Drained)));
        image.apply(Record::Partition((
            id(1, 2),
            Arc::new(Partition { reassignment, ..Partition::default() }),
        )));
        assert!(image.moving.iter().eq([&id(1, 2)]));
        assert_eq!(Image::from_snapshot(Batch::decode(image.snapshot().encode()).unwrap()), image);
    }

    #[test]
    fn a_batch_of_a_newer_format_is_refused() {
        let mut bytes = Batch::default().encode().to_vec();
        bytes[1] = FORMAT as u8 + 1;
        assert!(Batch::decode(bytes.into()).unwrap_err().to_string().contains("upgrade"));
    }

    #[test]
    fn a_batch_of_format_1_says_so_and_is_read_with_a_header_of_0_too() {
        let batch = Batch { version: 1, records: vec![partition(id(1, 0), 3)] };
        let mut bytes = batch.encode().to_vec();
        assert_eq!(bytes[..2], [0, 1]);
        bytes[1] = 0;
        assert_eq!(Batch::decode(bytes.into()).unwrap(), batch);
    }

    #[test]
    fn a_cluster_of_a_format_before_the_first_release_is_refused() {
        let records = vec![Record::Cluster(Cluster { format: 0, ..Cluster::default() })];
        let error = Batch::decode(Batch { version: 1, records }.encode()).unwrap_err();
        assert!(error.to_string().contains("before the first release"));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn every_changed_partition_is_found_and_no_other(
            touched in prop::collection::btree_set((1..4u128, 0..700i32), 0..20),
            removed in prop::option::of(1..4u128),
            added in 0..300i32,
        ) {
            let old = (1..4).fold(Image::default(), |image, topic| with_topic(image, topic * 2, 700));
            let mut new = with_topic(old.clone(), 3, added);
            let mut expected: BTreeSet<_> = touched.iter().map(|&(topic, index)| id(topic * 2, index)).collect();
            expected.iter().for_each(|&id| new.apply(partition(id, 1)));
            expected.extend((0..added).map(|index| id(3, index)));
            if let Some(topic) = removed {
                new.apply(Record::RemoveTopic(id(topic * 2, 0).topic));
                expected.extend((0..700).map(|index| id(topic * 2, index)));
            }
            prop_assert_eq!(new.changed_since(&old), expected);
        }
    }
}
