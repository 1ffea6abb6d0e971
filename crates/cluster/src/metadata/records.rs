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

use super::{AccessRecord, Event, Loss, Partition};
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
        /// Removes its partitions too.
        3 => RemoveTopic(TopicId),
        4 => Partition((PartitionId, Arc<Partition>)),
        /// Settings changed at run time, for one broker or as the default of all.
        5 => Settings((Option<NodeId>, Settings)),
        6 => NextProducerId(ProducerId),
        /// Removes its settings too. No partition may have a replica on it.
        7 => RemoveBroker(NodeId),
        /// The group need not exist.
        8 => GroupSettings((String, Settings)),
        9 => Event(Arc<Event>),
        10 => Loss(Arc<Loss>),
        11 => RemoveLoss((PartitionId, LeaderEpoch)),
        12 => MaintenanceState((NodeId, MaintenanceState)),
        13 => Recovery(Recovery),
        /// The id that clients are told, where the operator gave one that no `Uuid` is written as.
        14 => ClusterName(String),
        20 => Access(AccessRecord),
    }
}

impl Record {
    /// The oldest format that can hold it.
    pub fn format(&self) -> i16 {
        match self {
            Self::Cluster(cluster) => cluster.format,
            Self::Partition((_, partition)) if partition.least_start.0 > 0 => 2,
            Self::ClusterName(_) | Self::Access(AccessRecord::Deletion(_)) => 2,
            Self::Broker(_)
            | Self::Topic(_)
            | Self::RemoveTopic(_)
            | Self::Partition(_)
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
        /// The node may be stopped. It leads nothing, and counts as gone when another node asks to stop.
        1 => Drained,
        /// The node gets no new replica, and is forgotten once it has no replica and has stopped.
        2 => Retired,
    }
}

message! {
    #[derive(Copy, Eq)]
    pub struct Cluster {
        id: Uuid,
        /// Names this history of the metadata. An operator can reuse an id; this is always random.
        origin: Uuid,
        /// The format that every node is known to read.
        format: i16 = OLDEST_FORMAT,
        /// Rises each time that the quorum is made anew from a survivor. The older quorum is then void.
        generation: u64 [0..] tag 0,
    }

    /// What is left to do since the quorum was made anew.
    pub struct Recovery {
        /// Brokers that have yet to say which logs they hold. Elections wait for them.
        awaited: Vec<NodeId>,
        /// Former voters, which vote again once they have copied the metadata.
        returning_voters: Vec<NodeId>,
        /// Above every leader epoch that the lost metadata can have held.
        first_epoch: LeaderEpoch,
        /// Their first election leaves a receipt, since no surviving replica was in sync. They are sorted.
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
    }

    pub struct Topic {
        id: TopicId,
        name: String,
        partitions: i32,
        settings: Settings,
    }

    /// Records that take effect together.
    pub struct Batch {
        /// The version of the image that they produce, from the one before it.
        version: u64,
        records: Vec<Record>,
    }
}

wire_enum! {
    #[derive(Copy, Eq)]
    pub enum BrokerState {
        /// It leads nothing, is in no ISR, and clients are not told of it.
        0 => Fenced,
        1 => Active,
        /// It is handing its leaderships over, and gets no new work.
        2 => Stopping,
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
    /// In the oldest format that holds its records, so that older nodes read it during an upgrade.
    pub fn encode(&self) -> Bytes {
        let format = self.records.iter().map(Record::format).max().unwrap_or(OLDEST_FORMAT);
        let mut writer = Writer::new(format, true);
        format.write(&mut writer);
        self.write(&mut writer);
        writer.into_bytes()
    }

    /// The header has no lower limit: the first release writes 0 there for some batches of format 1.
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
        Ok(batch)
    }
}
