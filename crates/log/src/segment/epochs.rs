//! The leader epoch cache (KIP-101): the offset at which each leader's batches start.

use std::ops::Range;

use wire::{LeaderEpoch, Offset, message};

message! {
    pub struct Epochs {
        /// Sorted by epoch, and so by offset too.
        starts: Vec<(LeaderEpoch, Offset)>,
    }
}

impl Epochs {
    pub fn last(&self) -> Option<LeaderEpoch> {
        self.starts.last().map(|&(epoch, _)| epoch)
    }

    pub fn push(&mut self, epoch: LeaderEpoch, base_offset: Offset) {
        assert!(self.last() < Some(epoch), "leader epochs rise along a log");
        self.starts.push((epoch, base_offset));
    }

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let later = self.starts.partition_point(|&(_, start)| start <= offset);
        self.starts[..later].last().map(|&(epoch, _)| epoch)
    }

    /// The epochs of the offsets from `start` up to `end`. The first is taken to begin at `start`.
    pub fn between(&self, start: Offset, end: Offset) -> Self {
        let first = self.starts.partition_point(|&(_, at)| at <= start).saturating_sub(1);
        let within = self.starts[first..].iter().take_while(|&&(_, at)| at < end);
        Self { starts: within.map(|&(epoch, at)| (epoch, at.max(start))).collect() }
    }

    /// The epoch at `offset`, and the offsets that it covers. The last one has no end.
    pub fn span_at(&self, offset: Offset) -> Option<(LeaderEpoch, Range<Offset>)> {
        let later = self.starts.partition_point(|&(_, start)| start <= offset);
        let &(epoch, start) = self.starts[..later].last()?;
        Some((epoch, start..self.starts.get(later).map_or(Offset(i64::MAX), |&(_, end)| end)))
    }

    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> (Option<LeaderEpoch>, Offset) {
        let (up_to, later) = self.starts.split_at(self.starts.partition_point(|&(known, _)| known <= epoch));
        (up_to.last().map(|&(epoch, _)| epoch), later.first().map_or(log_end, |&(_, start)| start))
    }

    /// The epoch of the record before `offset` stays, since it shows whether another log has diverged.
    pub fn forget_below(&mut self, offset: Offset) {
        let begun = self.starts.partition_point(|&(_, start)| start < offset);
        self.starts.drain(..begun.saturating_sub(1));
    }

    pub fn truncate(&mut self, end: Offset) {
        self.starts.retain(|&(_, start)| start < end);
    }
}
