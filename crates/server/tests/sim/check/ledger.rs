//! What clients have been told about one partition, and whether all of it can be true.

use std::collections::{BTreeMap, BTreeSet};

pub use log::sim::records;
use wire::batch::batches;
use wire::{LeaderEpoch, Offset};

use super::History;

/// A committed record: acknowledged with acks=all, or read by a consumer.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub offset: Offset,
    pub value: String,
    /// The leader epoch that the client knew of.
    pub epoch: LeaderEpoch,
}

#[derive(Default)]
pub struct Ledger {
    name: String,
    /// The values of which some attempt may have been appended.
    possible: BTreeSet<String>,
    sightings: BTreeMap<Offset, Sighting>,
    /// Sightings by clients that had not heard of one of those elections.
    doubtful: BTreeMap<Offset, String>,
    /// Elections that were entitled to drop the records from an offset on.
    excuses: Vec<(LeaderEpoch, Offset)>,
    has_losses: bool,
    /// How many elections have lost records.
    pub losses: usize,
}

impl Ledger {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Returns whether this is the value's first attempt.
    pub fn sending(&mut self, value: &str) -> bool {
        self.possible.insert(value.into())
    }

    /// The only attempt was refused with an error that promises that nothing was appended.
    pub fn refused(&mut self, value: &str) {
        self.possible.remove(value);
    }

    pub(super) fn saw(&mut self, new: Sighting) {
        assert!(self.possible.contains(&new.value), "{}: {new:?} was refused, or never sent", self.name);
        if self.is_excused(&new) {
            self.doubtful.insert(new.offset, new.value);
            return;
        }
        if let Some(old) = self.sightings.get(&new.offset).filter(|old| !self.is_excused(old)) {
            assert!(old.value == new.value, "{}: one offset has two values: {old:?} and {new:?}", self.name);
        }
        self.sightings.insert(new.offset, new);
    }

    pub(super) fn excuse(&mut self, epoch: LeaderEpoch, from: Offset, is_loss: bool) {
        self.excuses.push((epoch, from));
        self.has_losses |= is_loss;
        self.losses += usize::from(is_loss);
    }

    /// A mirror has voided the records from `from` on.
    pub(super) fn cut(&mut self, epoch: LeaderEpoch, from: Offset) {
        self.excuses.push((epoch, from));
        self.has_losses = true;
    }

    fn is_excused(&self, sighting: &Sighting) -> bool {
        self.excuses.iter().any(|&(epoch, from)| sighting.epoch < epoch && sighting.offset >= from)
    }

    pub fn has_excuses(&self) -> bool {
        !self.excuses.is_empty()
    }

    pub(super) fn last_excuse(&self) -> LeaderEpoch {
        self.excuses.last().map_or(LeaderEpoch(0), |&(epoch, _)| epoch)
    }

    /// Whether committed records are gone, through faults beyond the budget.
    pub fn has_losses(&self) -> bool {
        self.has_losses
    }

    pub(super) fn note_loss(&mut self) {
        self.has_losses = true;
    }

    /// Every committed record that a client has heard of.
    pub fn committed(&self) -> BTreeMap<Offset, String> {
        let certain = self.sightings.values().filter(|it| !self.is_excused(it) || !self.has_losses);
        let doubtful = self.doubtful.clone().into_iter().filter(|_| !self.has_losses);
        doubtful.chain(certain.map(|it| (it.offset, it.value.clone()))).collect()
    }

    /// Checks the final log.
    pub(super) fn audit(&self, stored: &[u8], committed: &History) {
        let (name, mut values, mut sequences) = (&self.name, Vec::new(), BTreeMap::new());
        for batch in batches(stored).map(Result::unwrap) {
            let (header, at) = (batch.header, Offset(values.len() as i64));
            assert!(batch.has_valid_crc() && header.base_offset == at, "{name}: offset {at} is damaged");
            assert_eq!(Some(header.leader_epoch), committed.epoch_at(at), "{name}: the epoch at offset {at}");
            if let Some(producer) = header.producer_id {
                let expected = sequences.insert(producer, header.last_sequence() + 1).unwrap_or(0);
                let is_in_order = header.base_sequence == expected || self.has_losses;
                assert!(is_in_order, "{name}: producer {producer} is out of sequence at offset {at}");
            }
            values.extend(records(&batch).into_iter().map(|(_, value)| value));
        }
        assert_eq!(Offset(values.len() as i64), committed.end(), "{name}: the end of the stored log");
        let mut seen = BTreeSet::new();
        for value in &values {
            assert!(self.possible.contains(value), "{name}: {value} was refused, or never sent");
            assert!(seen.insert(value) || self.has_losses, "{name}: {value} is stored twice");
        }
        for sighting in self.sightings.values().filter(|it| !self.is_excused(it)) {
            let stored = values.get(sighting.offset.0 as usize);
            assert!(stored == Some(&sighting.value), "{name}: {sighting:?} is lost; the log has {stored:?}");
        }
    }
}
