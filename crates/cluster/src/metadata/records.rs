//! What the metadata log holds. Each record replaces one whole item of the image.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use wire::platform::Address;
use wire::{
    BrokerEpoch, DecodeError, LeaderEpoch, NodeId, PartitionId, ProducerId, Reader, TopicId, Uuid, Wire,
    Writer, message, wire_enum,
};

use super::{AccessRecord, Event, Impairment, Loss, Mirror, Partition, TopicSource};
use crate::config::Settings;

/// The newest format of records, and of messages between nodes, that this release reads.
pub const FORMAT: i16 = 2;
/// The format of the first release.
pub const OLDEST_FORMAT: i16 = 1;

/// Metadata travels between nodes in pieces of about this size, so that none holds up a heartbeat.
pub const PIECE_BYTES: usize = 1 << 20;

wire_enum! {
    pub enum Record {
        0 => Cluster(Cluster),
        1 => Broker(Arc<Broker>),
        2 => Topic(Arc<Topic>),
        /// Removes a topic and its partitions.
        3 => RemoveTopic(TopicId),
        4 => Partition((PartitionId, Arc<Partition>)),
        /// Settings changed at run time, for one broker or as the default of all.
        5 => Settings((Option<NodeId>, Settings)),
        6 => NextProducerId(ProducerId),
        /// Removes a broker and its settings. The broker must have no replicas.
        7 => RemoveBroker(NodeId),
        /// A group's settings. The group need not exist.
        8 => GroupSettings((String, Settings)),
        9 => Event(Arc<Event>),
        10 => Loss(Arc<Loss>),
        11 => RemoveLoss((PartitionId, LeaderEpoch)),
        12 => MaintenanceState((NodeId, MaintenanceState)),
        13 => Recovery(Recovery),
        /// The cluster id that clients see, if the configured `cluster.id` is not a `Uuid` in canonical form.
        14 => ClusterName(String),
        15 => Mirror(Arc<Mirror>),
        16 => RemoveMirror(String),
        20 => Access(AccessRecord),
    }
}

impl Record {
    /// The oldest format that can hold this record.
    pub fn format(&self) -> i16 {
        match self {
            Self::Cluster(cluster) => cluster.format,
            Self::Partition((_, partition)) => partition.format(),
            Self::Broker(broker) if broker.times_impaired > 0 => 2,
            Self::Loss(loss) if loss.is_final || loss.is_of_mirror => 2,
            Self::Topic(topic) if topic.source != TopicSource::default() || topic.tiered_since > 0 => 2,
            Self::Topic(topic) if !topic.former_names.is_empty() => 2,
            Self::Mirror(_) | Self::RemoveMirror(_) => 2,
            Self::ClusterName(_) | Self::Access(AccessRecord::Deletion(_) | AccessRecord::Mirrored(_)) => 2,
            Self::Access(AccessRecord::Quota((subject, quota))) => wire::access::quota_format(subject, quota),
            Self::Broker(_)
            | Self::Topic(_)
            | Self::RemoveTopic(_)
            | Self::Settings(_)
            | Self::NextProducerId(_)
            | Self::RemoveBroker(_)
            | Self::GroupSettings(_)
            | Self::Event(_)
            | Self::Loss(_)
            | Self::RemoveLoss(_)
            | Self::MaintenanceState(_)
            | Self::Recovery(_)
            | Self::Access(_) => OLDEST_FORMAT,
        }
    }
}

wire_enum! {
    /// What an operator means to do with a node.
    #[derive(Copy, Eq)]
    pub enum MaintenanceState {
        0 => InService,
        /// The node may be stopped. It hands over its leaderships, and counts as down when another node is
        /// to be drained.
        1 => Drained,
        /// The node gets no new replicas, and is unregistered once it is empty and has stopped.
        2 => Retired,
    }
}

message! {
    #[derive(Copy, Eq)]
    pub struct Cluster {
        id: Uuid,
        /// Identifies this history of the metadata. An operator can reuse `id`, but `origin` is
        /// always random.
        origin: Uuid,
        /// The format that every node is known to read.
        format: i16 = OLDEST_FORMAT,
        /// Rises with each `quorum recover`, which fences the quorum of the older generation.
        generation: u64 [0..] tag 0,
        /// Under format 1 the cluster counted producer ids from 0, as Kafka does, and got this far. A mirrored log may
        /// hold the same ids for other producers.
        shared_ids_below: ProducerId [2..] tag 1,
    }

    /// The state of the latest quorum recovery.
    pub struct Recovery {
        /// The brokers that must report their logs before elections resume. Emptied once all of
        /// them are active.
        awaited: Vec<NodeId>,
        /// Former voters, which vote again once they have copied the metadata.
        returning_voters: Vec<NodeId>,
        /// Above every leader epoch that the lost metadata can have held.
        first_epoch: LeaderEpoch,
        /// The partitions that had no surviving replica in sync, sorted. Their first election leaves a
        /// loss receipt.
        in_doubt: Vec<PartitionId>,
    }

    /// One registration, and so one process, of a broker.
    pub struct Broker {
        id: NodeId,
        epoch: BrokerEpoch,
        state: BrokerState = BrokerState::Fenced,
        incarnation: Uuid,
        directory: Uuid,
        rack: Option<String>,
        listeners: BTreeMap<String, Address>,
        peer_address: Address,
        defaults: Settings,
        format: i16,
        release: String [0..] tag 0,
        impairment: Impairment [2..] tag 1 = Impairment::None,
        /// How often this process has lately been found impaired. Each time doubles its probation.
        times_impaired: u16 [2..] tag 2,
    }

    pub struct Topic {
        id: TopicId,
        name: String,
        partitions: i32,
        settings: Settings,
        source: TopicSource [2..] tag 0,
        /// The metadata version in which the topic got `remote.storage.enable`, or 0 while it lacks that.
        tiered_since: u64 [2..] tag 1,
        /// Set while the topic is deleted, and kept.
        deletion: Deletion [2..] tag 2,
        /// Each name under which the topic has been deleted, with the metadata version of the latest such deletion.
        former_names: BTreeMap<String, u64> [2..] tag 3,
        /// When the topic was restored under another name, for the ten minutes that follow. Otherwise 0.
        renamed_ms: i64 [2..] tag 4,
    }

    #[derive(Copy, Eq)]
    pub struct Deletion {
        time_ms: i64,
        /// Above 0.
        grace_ms: i64,
        /// How much of the grace controllers have counted so far.
        passed_ms: i64 [2..] tag 0,
    }

    /// Records that take effect together.
    pub struct Batch {
        /// The version of the image after this batch. The batch applies only to the previous version.
        version: u64,
        records: Vec<Record>,
    }
}

wire_enum! {
    #[derive(Copy, Eq)]
    pub enum BrokerState {
        /// The broker leads nothing, is in no ISR, and is hidden from clients.
        0 => Fenced,
        1 => Active,
        /// The broker is in controlled shutdown: it hands over its leaderships, and gets no new work.
        2 => Stopping,
    }
}

impl Cluster {
    /// Where this cluster's producer ids begin, from format 2 on. The place is random, so that a mirror's source has
    /// other ids. All ids stay below 2^53, which JavaScript's numbers can hold.
    pub fn first_producer_id(&self) -> ProducerId {
        ProducerId((1 << 48) + (self.origin.0 % (1 << 52)) as i64)
    }
}

impl Deletion {
    /// How often the controller records `passed_ms`.
    pub fn step_ms(&self) -> i64 {
        (self.grace_ms / 8).max(1000)
    }

    /// The earliest end of the grace. Time without an active controller does not count.
    pub fn kept_until_ms(&self, now_ms: i64) -> i64 {
        let least_left_ms = (self.grace_ms - self.passed_ms - self.step_ms()).max(0);
        self.time_ms.saturating_add(self.grace_ms).max(now_ms.saturating_add(least_left_ms))
    }
}

impl fmt::Display for BrokerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fenced => "down",
            Self::Active => "up",
            Self::Stopping => "stopping",
        })
    }
}

impl Batch {
    /// Encodes the batch in the oldest format that holds its records, so that older nodes can read it
    /// during an upgrade.
    pub fn encode(&self) -> Bytes {
        self.encode_up_to(FORMAT)
    }

    /// For a tool that reads no format beyond `newest`. Fields of later formats are left out.
    pub fn encode_up_to(&self, newest: i16) -> Bytes {
        let format = self.records.iter().map(Record::format).max().unwrap_or(OLDEST_FORMAT).min(newest);
        let mut writer = Writer::new(format, true);
        format.write(&mut writer);
        self.write(&mut writer);
        writer.into_bytes()
    }

    /// A header below `OLDEST_FORMAT` is accepted, because the first release writes 0 for some
    /// format 1 batches.
    pub fn decode(bytes: Bytes) -> Result<Self, DecodeError> {
        let reader = &mut Reader::of_stored(bytes, 0);
        reader.version = i16::read(reader)?;
        if reader.version > FORMAT {
            return Err(DecodeError::Invalid("format, from a newer release; upgrade this node"));
        }
        let batch = Self::read(reader)?;
        if batch.records.iter().any(|record| record.format() < OLDEST_FORMAT) {
            return Err(DecodeError::Invalid("format, from before the first release"));
        }
        if batch.records.iter().any(|record| matches!(record, Record::Topic(topic) if topic.partitions < 0)) {
            return Err(DecodeError::Invalid("number of partitions"));
        }
        Ok(batch)
    }
}
