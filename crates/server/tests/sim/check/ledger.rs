//! What clients have been told about one partition, and whether all of it can be true.

use std::collections::{BTreeMap, BTreeSet};

pub use log::sim::records;
use wire::batch::batches;
use wire::{LeaderEpoch, Offset};

use super::History;
use super::budget::SPARED;
use crate::world::trace;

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
    /// Elections that were entitled to drop the records from an offset on, and have dropped none so far. They excuse
    /// nothing yet. But a leader that one has deposed can still commit more, and those records are then lost.
    entitlements: Vec<(LeaderEpoch, Offset)>,
    /// The elections and cuts that have dropped the records from an offset on.
    excuses: Vec<(LeaderEpoch, Offset)>,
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
            return;
        }
        if let Some(old) = self.sightings.get(&new.offset).filter(|old| !self.is_excused(old)) {
            assert!(old.value == new.value, "{}: one offset has two values: {old:?} and {new:?}", self.name);
        }
        self.sightings.insert(new.offset, new);
    }

    pub(super) fn entitle(&mut self, epoch: LeaderEpoch, from: Offset) {
        self.entitlements.push((epoch, from));
    }

    /// Whether that epoch lies before an election that is still entitled to lose commits.
    pub(super) fn is_deposed(&self, epoch: LeaderEpoch) -> bool {
        self.entitlements.iter().any(|&(election, _)| epoch < election)
    }

    /// An entitled election has lost commits, or may have done so unseen.
    pub(super) fn lose(&mut self) {
        let (_, from) = self.entitlements.last().expect("an election was entitled to");
        trace::note(format_args!("{}: beyond the fault budget, offsets from {from} may be lost", self.name));
        trace::reach(SPARED);
        self.losses += 1;
        self.excuses.append(&mut self.entitlements);
    }

    /// A mirror has voided the records from `from` on.
    pub(super) fn cut(&mut self, epoch: LeaderEpoch, from: Offset) {
        self.excuses.append(&mut self.entitlements);
        self.excuses.push((epoch, from));
    }

    fn is_excused(&self, sighting: &Sighting) -> bool {
        self.excuses.iter().any(|&(epoch, from)| sighting.epoch < epoch && sighting.offset >= from)
    }

    pub(super) fn last_excuse(&self) -> LeaderEpoch {
        self.excuses.last().map_or(LeaderEpoch(0), |&(epoch, _)| epoch)
    }

    /// Whether committed records are gone, through faults beyond the budget.
    pub fn has_losses(&self) -> bool {
        !self.excuses.is_empty()
    }

    /// Every committed record that a client has heard of.
    pub fn committed(&self) -> BTreeMap<Offset, String> {
        let certain = self.sightings.values().filter(|it| !self.is_excused(it));
        certain.map(|it| (it.offset, it.value.clone())).collect()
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
                let is_in_order = header.base_sequence == expected || self.has_losses();
                assert!(is_in_order, "{name}: producer {producer} is out of sequence at offset {at}");
            }
            values.extend(records(&batch).into_iter().map(|(_, value)| value));
        }
        assert_eq!(Offset(values.len() as i64), committed.end(), "{name}: the end of the stored log");
        let mut seen = BTreeSet::new();
        for value in &values {
            assert!(self.possible.contains(value), "{name}: {value} was refused, or never sent");
            assert!(seen.insert(value) || self.has_losses(), "{name}: {value} is stored twice");
        }
        for sighting in self.sightings.values().filter(|it| !self.is_excused(it)) {
            let stored = values.get(sighting.offset.0 as usize);
            assert!(stored == Some(&sighting.value), "{name}: {sighting:?} is lost; the log has {stored:?}");
        }
    }
}
