//! A log, told by its leader epochs. An epoch and an offset name one record.

use std::fmt;

use log::Log;
use wire::{LeaderEpoch, Offset};

/// Each epoch that has records, and where they end.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct History(Vec<(LeaderEpoch, Offset)>);

impl History {
    /// A log forgets the epochs of deleted records. `before` gives what precedes the first that it knows.
    pub fn of(log: &Log, before: impl FnOnce(Option<LeaderEpoch>, Offset) -> Self) -> Self {
        let first = log.end_of_epoch(LeaderEpoch(-1)).1;
        assert!(first <= log.start(), "a log has lost the epochs of its beginning");
        let mut history =
            if first == Offset(0) { Self::default() } else { before(log.epoch_at(first), first) };
        history.0.retain(|&(epoch, _)| log.epoch_at(first).is_none_or(|known| epoch < known));
        while history.end() < log.end() && first < log.end() {
            let epoch = log.epoch_at(history.end().max(first)).expect("every record has an epoch");
            let end = log.end_of_epoch(epoch).1;
            assert!(Some(epoch) > history.last_epoch() && end > history.end(), "a log's epochs fall");
            history.0.push((epoch, end));
        }
        history
    }

    pub fn end(&self) -> Offset {
        self.0.last().map_or(Offset(0), |&(_, end)| end)
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    /// Where the records from before `epoch` end, if there are any.
    pub fn end_before(&self, epoch: LeaderEpoch) -> Option<Offset> {
        self.0.iter().rfind(|&&(earlier, _)| earlier < epoch).map(|&(_, end)| end)
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.iter().find(|&&(_, end)| offset < end).map(|&(epoch, _)| epoch)
    }

    /// Where the two part, or the shorter one ends.
    pub fn shared_with(&self, other: &Self) -> Offset {
        let mut shared = Offset(0);
        for (ours, theirs) in self.0.iter().zip(&other.0).take_while(|(ours, theirs)| ours.0 == theirs.0) {
            shared = ours.1.min(theirs.1);
            if ours.1 != theirs.1 {
                break;
            }
        }
        shared
    }

    pub fn below(&self, limit: Offset) -> Self {
        let mut below = Self::default();
        for &(epoch, end) in &self.0 {
            if below.end() < limit {
                below.0.push((epoch, end.min(limit)));
            }
        }
        below
    }

    pub fn before_last_epoch(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(1)].to_vec())
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs: Vec<_> = self.0.iter().map(|(epoch, end)| format!("epoch {epoch} up to {end}")).collect();
        write!(f, "[{}]", runs.join(", "))
    }
}
