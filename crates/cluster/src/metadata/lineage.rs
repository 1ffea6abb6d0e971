//! How a mirrored partition's log relates to its source's.
//!
//! A copy's batches carry the copy's own leader epochs, so replication treats them as any others. The source's epochs
//! are kept here instead, and show whether the source has truncated what was copied (KIP-320).
//!
//! The invariant: a record that a leader holds has the source epoch of the stretch in which it lies. A leader has a
//! stretch recorded before it appends to the stretch, and the stretch voids what earlier leaders wrote from there on.
//!
//! For example, broker 1 copies offsets 7 to 9 of source epoch 5, and dies before they are committed. The source loses
//! those records too. Broker 2 takes over in epoch 41, and records "from offset 7, epoch 41, source epoch 6". If broker 1
//! is now elected again, its three records are older than epoch 41, so it cuts them off before it leads.

use wire::mirror::CopyPoint;
use wire::{LeaderEpoch, Offset, message};

/// A copy's own leader epochs begin this far above its source's. Consumers ignore a leader whose epoch is lower than
/// one that they have seen, and the source goes on electing leaders that the copy never hears of.
const EPOCH_MARGIN: i32 = 100_000;
/// Leaves room for elections, whatever epoch a source claims.
const HIGHEST_FIRST_EPOCH: i32 = i32::MAX - (1 << 24);
const MAX_STRETCHES: usize = 16;
const MAX_CUTS: usize = 8;

message! {
    /// Empty for a partition that has never been a copy.
    #[derive(Eq, Hash)]
    pub struct Lineage {
        /// This range of leader epochs is left to the source. Consumers that come from there still carry its epochs.
        foreign_from: LeaderEpoch,
        foreign_to: LeaderEpoch,
        /// The first leader epoch in which the partition took writes of its own again.
        promoted_in: Option<LeaderEpoch>,
        /// The copy held at least this much of the source when it was promoted.
        promoted_at: Offset,
        /// The newest leader of the source that has been copied from. An older one may lack committed records.
        source_leader_epoch: Option<LeaderEpoch>,
        /// When the copy last lacked nothing, or began from nothing. It is recorded only now and then.
        level_ms: i64,
        /// The latest few, in order.
        stretches: Vec<Stretch>,
        /// The latest few cuts, in order: each one's leader epoch, and the first offset that the source lacked.
        cuts: Vec<(LeaderEpoch, Offset)>,
    }

    /// The offsets from `from` up to the next stretch.
    #[derive(Copy, Eq, Hash)]
    pub struct Stretch {
        from: Offset,
        /// Records at or above `from` are void if they were appended before this leader epoch of the copy.
        epoch: LeaderEpoch,
        /// `None` if it is not known, as after a cut.
        source_epoch: Option<LeaderEpoch>,
    }
}

impl Lineage {
    /// Whether a mirror fills the partition, and clients may not write to it.
    pub fn is_copy(&self) -> bool {
        self.foreign_to > self.foreign_from && self.promoted_in.is_none()
    }

    pub fn is_foreign(&self, epoch: LeaderEpoch) -> bool {
        (self.foreign_from..self.foreign_to).contains(&epoch)
    }

    /// The lowest leader epoch for a copy whose source has reached `source`.
    pub fn epoch_above(source: LeaderEpoch) -> LeaderEpoch {
        LeaderEpoch(source.0.saturating_add(EPOCH_MARGIN).min(HIGHEST_FIRST_EPOCH))
    }

    /// The source's epoch of the last record of a copy that ends at `end`.
    pub fn source_epoch_before(&self, end: Offset) -> Option<LeaderEpoch> {
        self.stretches.iter().rfind(|stretch| stretch.from < end)?.source_epoch
    }

    /// The epoch whose end on the source shows how much of such a copy the source still has. No record can be newer than
    /// the last leader that it was copied from.
    pub fn epoch_to_ask(&self, end: Offset) -> Option<LeaderEpoch> {
        self.source_epoch_before(end).or(self.source_leader_epoch).filter(|_| end > Offset(0))
    }

    /// Whether the leader may append the source's batches up to `end`, without having `point` recorded first.
    pub fn covers(&self, point: &CopyPoint, end: Offset) -> bool {
        let last = self.stretches.iter().rfind(|stretch| stretch.from < end);
        self.source_leader_epoch >= point.source_leader_epoch
            && last.is_some_and(|last| last.from <= point.from && last.source_epoch == point.source_epoch)
    }

    /// How much of a copy that ends at `end` can still match the source, whose `epoch` ends at `epoch_end`. The logs may
    /// differ further back, so the caller asks again until the answer is `end` (KIP-279).
    pub fn shared_end(&self, end: Offset, (epoch, epoch_end): (LeaderEpoch, Offset)) -> Offset {
        let later = self.stretches.iter().find(|stretch| stretch.source_epoch > Some(epoch));
        later.map_or(end, |stretch| stretch.from.min(end)).min(epoch_end)
    }

    /// Where the void records of a log begin. `end_before` says where the log's records from before an epoch end, if the
    /// log has any.
    pub fn void_from(&self, end_before: impl Fn(LeaderEpoch) -> Option<Offset>) -> Option<Stretch> {
        self.stretches.iter().copied().find(|stretch| end_before(stretch.epoch) > Some(stretch.from))
    }

    /// Takes what the leader of `epoch` is about to copy.
    pub fn record(&mut self, point: &CopyPoint, epoch: LeaderEpoch) {
        self.source_leader_epoch = self.source_leader_epoch.max(point.source_leader_epoch);
        self.level_ms = point.level_ms;
        let CopyPoint { from, source_epoch, .. } = *point;
        if !self.stretches.last().is_some_and(|last| last.from <= from && last.source_epoch == source_epoch) {
            self.begin(Stretch { from, epoch, source_epoch });
        }
    }

    /// Voids the records from `from` on that were appended before `epoch`. With `starts_over`, it voids all of them.
    pub fn cut(&mut self, from: Offset, epoch: LeaderEpoch, starts_over: bool) {
        self.begin(Stretch { from: if starts_over { Offset(0) } else { from }, epoch, source_epoch: None });
        self.cuts.push((epoch, from));
        if self.cuts.len() > MAX_CUTS {
            self.cuts.remove(0);
        }
    }

    /// The last leader epoch from which on other records took the place of some that a consumer may have read.
    pub fn last_break(&self) -> Option<LeaderEpoch> {
        self.cuts.last().map(|&(epoch, _)| epoch).max(self.promoted_in)
    }

    /// The lowest offset whose record a cut or a promotion since `epoch` has replaced.
    pub fn break_since(&self, epoch: Option<LeaderEpoch>) -> Option<Offset> {
        let promotion = (self.promoted_in > epoch).then_some(self.promoted_at);
        self.cut_since(epoch).map(|(_, from)| from).into_iter().chain(promotion).min()
    }

    /// The deepest of the cuts since `epoch`. From its offset on, what was known in that epoch is no longer true.
    pub fn cut_since(&self, epoch: Option<LeaderEpoch>) -> Option<(LeaderEpoch, Offset)> {
        self.cuts.iter().copied().filter(|&(cut_in, _)| Some(cut_in) > epoch).min_by_key(|&(_, from)| from)
    }

    fn begin(&mut self, new: Stretch) {
        // The new stretch voids all that the dropped ones did.
        self.stretches.retain(|stretch| stretch.from < new.from);
        self.stretches.push(new);
        if self.stretches.len() > MAX_STRETCHES {
            self.stretches.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(from: i64, source_epoch: i32) -> CopyPoint {
        let source_epoch = Some(LeaderEpoch(source_epoch));
        CopyPoint { from: Offset(from), source_epoch, source_leader_epoch: source_epoch, level_ms: 0 }
    }

    #[test]
    fn a_source_that_lacks_an_epoch_shares_only_what_came_before_it() {
        let mut lineage = Lineage::default();
        [point(0, 3), point(7, 5)].iter().for_each(|point| lineage.record(point, LeaderEpoch(40)));
        assert_eq!(lineage.source_epoch_before(Offset(10)), Some(LeaderEpoch(5)));
        assert_eq!(lineage.shared_end(Offset(10), (LeaderEpoch(5), Offset(12))), Offset(10));
        assert_eq!(lineage.shared_end(Offset(10), (LeaderEpoch(5), Offset(8))), Offset(8));
        assert_eq!(lineage.shared_end(Offset(10), (LeaderEpoch(3), Offset(12))), Offset(7));
    }

    #[test]
    fn records_from_before_a_failback_are_checked_against_the_sources_leader_of_that_time() {
        let mut lineage = Lineage { source_leader_epoch: Some(LeaderEpoch(7)), ..Lineage::default() };
        lineage.cut(Offset(20), LeaderEpoch(40), false);
        assert_eq!([20, 0].map(|end| lineage.epoch_to_ask(Offset(end))), [Some(LeaderEpoch(7)), None]);
        assert_eq!(lineage.shared_end(Offset(20), (LeaderEpoch(7), Offset(3))), Offset(3));
    }

    #[test]
    fn the_stretches_are_bounded_and_one_epoch_takes_one() {
        let mut lineage = Lineage::default();
        (0..5).for_each(|from| lineage.record(&point(from, 1), LeaderEpoch(40)));
        assert_eq!(lineage.stretches.len(), 1);
        (5..100).for_each(|from| lineage.record(&point(from, from as i32), LeaderEpoch(40)));
        assert_eq!(lineage.stretches.len(), MAX_STRETCHES);
        assert!(lineage.covers(&point(99, 99), Offset(120)) && !lineage.covers(&point(98, 98), Offset(120)));
    }
}
