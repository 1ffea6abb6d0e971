//! Records that are written as text, and which of them cleaning may remove.

use std::collections::{BTreeMap, BTreeSet};

use wire::Offset;
use wire::batch::{Batch, BatchBuilder};

/// The wall clock at the start of a simulation.
pub const EPOCH_MS: i64 = 1_800_000_000_000;
/// A day before a run begins, so that no broker's skewed clock takes it for the future.
const TIMESTAMP: i64 = EPOCH_MS - 86_400_000;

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

pub fn records(batch: &Batch<'_>) -> Vec<(Offset, String)> {
    let block = batch.records().expect("a batch with a good CRC holds records");
    let text = |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or_default()).into_owned();
    // A tombstone has its text in a header.
    block
        .iter()
        .map(Result::unwrap)
        .map(|mut it| (it.offset, text(it.value.or_else(|| it.headers.next()?.1))))
        .collect()
}

/// What compaction has rightly removed.
#[derive(Debug, Default)]
pub struct Removed {
    pub records: usize,
    pub tombstones: usize,
}

/// Compares a replica's records from `start` on with all that were ever committed.
pub fn compare(
    held: &BTreeMap<Offset, String>,
    committed: &BTreeMap<Offset, String>,
    start: Offset,
    is_compacted: bool,
) -> Result<Removed, String> {
    if let Some((offset, value)) = held.iter().find(|&(offset, value)| committed.get(offset) != Some(value)) {
        return Err(format!("it has {value} at offset {offset}, not {:?}", committed.get(offset)));
    }
    let (mut later_keys, mut forgotten_keys) = (BTreeSet::new(), BTreeSet::new());
    let mut removed = Removed::default();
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
            *(if is_last { &mut removed.tombstones } else { &mut removed.records }) += 1;
        }
        if is_last && !is_held {
            forgotten_keys.insert(key);
        }
    }
    Ok(removed)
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
