//! What cleaning may remove from a partition, and what it may not.

use std::collections::{BTreeMap, BTreeSet};

use highwater::wire::Offset;
use highwater::wire::batch::BatchBuilder;

use super::View;
use crate::world::trace;

/// A day before a run begins, so that no broker's skewed clock takes it for the future.
const TIMESTAMP: i64 = crate::world::EPOCH_MS - 86_400_000;

/// The key of a value that is written `key:rest`, and whether it is a tombstone, written `key:-rest`.
fn key_of(value: &str) -> Option<(&str, bool)> {
    value.split_once(':').map(|(key, rest)| (key, rest.starts_with('-')))
}

/// A tombstone carries its text in a header, so that every record can be told from every other.
pub fn push_record(batch: &mut BatchBuilder, value: &str) {
    let (key, text) = (key_of(value).map(|(key, _)| key.as_bytes()), Some(value.as_bytes()));
    match key_of(value) {
        Some((_, true)) => batch.push(TIMESTAMP, key, None, &[(b"text", text)]),
        _ => batch.push(TIMESTAMP, key, text, &[]),
    };
}

/// How far a partition's start has risen.
#[derive(Default)]
pub struct Starts {
    /// No replica that can be elected may start below it.
    pub promised: Offset,
    /// The most that a client has asked to delete.
    pub requested: Offset,
}

impl Starts {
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
    if let Some((offset, value)) = held.iter().find(|&(offset, value)| committed.get(offset) != Some(value)) {
        return Err(format!("it has {value} at offset {offset}, not {:?}", committed.get(offset)));
    }
    let (mut later_keys, mut forgotten_keys) = (BTreeSet::new(), BTreeSet::new());
    for (offset, value) in committed.range(start..).rev() {
        let (key, is_tombstone) = key_of(value).unwrap_or_default();
        let (is_held, is_last) = (held.contains_key(offset), later_keys.insert(key));
        if !is_held && (!is_compacted || is_last && !is_tombstone) {
            return Err(format!("{value} at offset {offset} is lost"));
        }
        if is_held && forgotten_keys.contains(key) {
            return Err(format!("{value} at offset {offset} is back, after its key was deleted"));
        }
        if !is_held {
            trace::reach(if is_last { "tombstone dropped" } else { "record compacted away" });
        }
        if is_last && !is_held {
            forgotten_keys.insert(key);
        }
    }
    Ok(())
}

#[test]
fn only_a_lost_last_value_or_a_returned_key_is_a_fault() {
    let committed: BTreeMap<_, _> =
        (0..).map(Offset).zip(["a:1", "b:1", "a:2", "b:-"].map(String::from)).collect();
    let passes = |held: &[i64], is_compacted| {
        let held = held.iter().map(|&it| (Offset(it), committed[&Offset(it)].clone())).collect();
        compare(&held, &committed, Offset(0), is_compacted).is_ok()
    };
    assert!(passes(&[2], true) && passes(&[1, 2, 3], true) && passes(&[0, 1, 2, 3], false));
    assert!(!passes(&[0, 3], true) && !passes(&[1, 2], true) && !passes(&[1, 2, 3], false));
}
