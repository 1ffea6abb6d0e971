//! What `__transaction_state` holds: one record for each transactional id, in Kafka's format.

use std::collections::BTreeMap;

use wire::peer::{Identity, NamedPartition};
use wire::{ProducerId, message, wire_enum};

use crate::coordinator::stored::Stored;

wire_enum! {
    /// Kafka's names, which tools show.
    #[derive(Copy, Default, Eq)]
    pub enum State {
        #[default]
        0 => Empty,
        1 => Ongoing,
        2 => PrepareCommit,
        3 => PrepareAbort,
        4 => CompleteCommit,
        5 => CompleteAbort,
    }
}

message! {
    pub struct Transaction {
        /// While the transaction is ending, its markers carry this producer id and `epoch`.
        producer_id: ProducerId,
        epoch: i16,
        timeout_ms: i32,
        state: State,
        /// By topic.
        partitions: BTreeMap<String, Indexes>,
        updated_ms: i64,
        started_ms: i64 = -1,
        /// Set when the epochs have run out. This id replaces `producer_id` once the markers are written.
        next_producer_id: Option<ProducerId> [0..] tag 1,
        /// The producer id and epoch before the last change. A producer that missed the response may retry
        /// with them.
        previous_id: Option<ProducerId> [0..] tag 10_000,
        previous_epoch: i16 [0..] tag 10_001,
        /// The metadata version when the transaction began. Its topics may have been deleted or renamed since.
        started_in: u64 [0..] tag 10_002,
    }

    pub struct Indexes {
        sorted: Vec<i32>,
    }
}

impl Stored for Transaction {
    type Key = String;
    const KIND: i16 = 0;
    const VERSION: i16 = 1;
}

impl State {
    pub fn is_ending(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }

    pub fn is_idle(self) -> bool {
        self != Self::Ongoing && !self.is_ending()
    }

    /// Whether the latest transaction commits, once that is decided.
    pub fn outcome(self) -> Option<bool> {
        match self {
            Self::Empty | Self::Ongoing => None,
            Self::PrepareCommit | Self::CompleteCommit => Some(true),
            Self::PrepareAbort | Self::CompleteAbort => Some(false),
        }
    }
}

impl Transaction {
    /// The producer id and epoch that the producer must use from now on.
    pub fn owner(&self) -> Identity {
        match self.next_producer_id {
            Some(id) => Identity { id, epoch: 0 },
            None => Identity { id: self.producer_id, epoch: self.epoch },
        }
    }

    pub fn previous(&self) -> Option<Identity> {
        self.previous_id.map(|id| Identity { id, epoch: self.previous_epoch })
    }

    pub fn set_previous(&mut self, previous: Option<Identity>) {
        (self.previous_id, self.previous_epoch) =
            (previous.map(|it| it.id), previous.map_or(0, |it| it.epoch));
    }

    pub fn has(&self, (topic, index): &NamedPartition) -> bool {
        self.partitions.get(topic).is_some_and(|it| it.sorted.binary_search(index).is_ok())
    }

    pub fn add(&mut self, (topic, index): &NamedPartition) {
        let indexes = &mut self.partitions.entry(topic.clone()).or_default().sorted;
        if let Err(place) = indexes.binary_search(index) {
            indexes.insert(place, *index);
        }
    }

    pub fn all_partitions(&self) -> Vec<NamedPartition> {
        let topics = self.partitions.iter();
        topics.flat_map(|(topic, it)| it.sorted.iter().map(|&index| (topic.clone(), index))).collect()
    }
}
