//! What cleaning may remove from a partition, and what it may not.

use std::collections::BTreeMap;

pub use log::sim::push_record;
use wire::Offset;

use super::View;
use super::budget::SPARED;
use crate::world::trace;

/// How far a partition's start has risen.
#[derive(Default)]
pub struct Starts {
    /// No replica that can be elected may start below it.
    pub promised: Offset,
    /// The most that a client has asked to delete.
    pub requested: Offset,
    /// The most that a client has been told is deleted. A tiered log's own start can be higher.
    pub deleted: Offset,
    /// An election beyond the fault budget may have undone a deletion.
    may_fall: bool,
}

impl Starts {
    pub(super) fn excuse(&mut self) {
        trace::reach(SPARED);
        self.may_fall = true;
    }

    /// Whether a replica that starts there shows no record that was deleted.
    pub(super) fn allow(&self, start: Offset) -> bool {
        start >= self.promised || self.may_fall
    }

    /// A start that a leader takes is one that clients can hear of.
    pub(super) fn saw(&mut self, old: &View, new: &View) {
        let is_sound = |it: &View| it.is_leader && !it.is_stale && !it.state.is_under_min_isr();
        let is_same_term = old.state.leader_epoch == new.state.leader_epoch;
        let was_level = old.start == old.next_start;
        if is_sound(old) && is_sound(new) && is_same_term && was_level && new.start > old.start {
            self.promised = self.promised.max(new.start);
        }
    }
}

/// Compares a replica's records from `start` on with all that were ever committed.
pub fn compare(
    held: &BTreeMap<Offset, String>,
    committed: &BTreeMap<Offset, String>,
    start: Offset,
    is_compacted: bool,
) -> Result<(), String> {
    let removed = log::sim::compare(held, committed, start, is_compacted)?;
    (0..removed.tombstones).for_each(|_| trace::reach("tombstone dropped"));
    (0..removed.records).for_each(|_| trace::reach("record compacted away"));
    Ok(())
}
