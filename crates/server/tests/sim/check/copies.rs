//! Whether what a mirror's copy shows can be true of its source.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wire::Offset;

use super::cleaning::compare;

/// What one replica has shown of some offsets.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub offsets: Range<Offset>,
    /// As a consumer with `read_uncommitted` sees them.
    pub all: BTreeMap<Offset, String>,
    /// As one with `read_committed` does, up to `stable_end`.
    pub committed: BTreeMap<Offset, String>,
    pub stable_end: Offset,
}

/// Everything that was ever read from a source. Its cleaner may have removed some of that since.
pub struct Source {
    /// What it holds in the end, once no transaction is open.
    pub held: Contents,
    pub is_compacted: bool,
    /// The transactions that have committed, if the topic is written in transactions.
    pub commits: Option<BTreeSet<String>>,
}

/// A value of a transaction is written `key:number.part`.
pub fn transaction_of(value: &str) -> String {
    value.split([':', '.']).nth(1).expect("a relay wrote it").into()
}

fn within(records: &BTreeMap<Offset, String>, offsets: &Range<Offset>) -> BTreeMap<Offset, String> {
    records
        .iter()
        .filter(|(offset, _)| offsets.contains(offset))
        .map(|(&offset, value)| (offset, value.clone()))
        .collect()
}

impl Source {
    /// The copy showed only the source's records, at their offsets, and none that was aborted. With `is_whole`, it also
    /// showed every committed one.
    pub fn check_prefix(&self, copy: &Contents, is_whole: bool) -> Result<(), String> {
        let source = &self.held;
        if copy.offsets.end > source.offsets.end {
            return Err(format!(
                "the copy reaches offset {}, and the source only {}",
                copy.offsets.end, source.offsets.end
            ));
        }
        let both = copy.offsets.start.max(source.offsets.start)..copy.offsets.end;
        for (offset, value) in within(&copy.all, &both).iter().chain(&within(&copy.committed, &both)) {
            let theirs = source.all.get(offset);
            if theirs.map_or(!self.is_compacted, |theirs| theirs != value) {
                return Err(format!("the copy has {value} at offset {offset}, and the source {theirs:?}"));
            }
        }
        let is_aborted =
            |value: &&String| self.commits.as_ref().is_some_and(|it| !it.contains(&transaction_of(value)));
        if let Some(value) = copy.committed.values().find(is_aborted) {
            return Err(format!("{value} was read from the copy, and its transaction did not commit"));
        }
        let stable = both.start..copy.stable_end.min(both.end);
        let lacks = |theirs, ours, offsets| within(theirs, offsets) != within(ours, offsets);
        if !self.is_compacted
            && (lacks(&source.all, &copy.all, &both)
                || is_whole && lacks(&source.committed, &copy.committed, &stable))
        {
            return Err(format!("the copy lacks records: it shows {copy:?}, and the source {source:?}"));
        }
        Ok(())
    }

    /// A copy that has caught up with a compacted source gives each key the same last value.
    pub fn check_same_state(&self, copy: &Contents) -> Result<(), String> {
        let (start, source) = (copy.offsets.start.max(self.held.offsets.start), &self.held);
        let all = source
            .committed
            .iter()
            .chain(&copy.committed)
            .map(|(&offset, value)| (offset, value.clone()))
            .collect();
        [&copy.committed, &source.committed]
            .into_iter()
            .try_for_each(|held| compare(held, &all, start, self.is_compacted))
            .map_err(|fault| format!("{fault}: the copy shows {copy:?}, and the source {source:?}"))
    }
}
