//! The changes to a partition that a mirror fills. `cluster::metadata::Lineage` has the invariant.

use cluster::metadata::{Election, Lineage};
use wire::mirror::{CopyPoint, Fork};
use wire::{LeaderEpoch, Offset};

use super::Transition;

impl Transition<'_> {
    /// Makes the partition a copy, and voids what the source does not share with it.
    pub fn fail_back(&mut self, fork: &Fork, level_ms: i64) {
        self.renew_epoch(
            Lineage::epoch_above(fork.source_leader_epoch).max(self.old.leader_epoch.next().next()),
        );
        let epoch = self.next.leader_epoch;
        let lineage = &mut self.next.lineage;
        // Own writes have followed the old stretches, so those only void records from now on.
        lineage.stretches.iter_mut().for_each(|stretch| stretch.source_epoch = None);
        lineage.cut(fork.shared_end, epoch, fork.starts_over);
        lineage.foreign_from = self.old.leader_epoch.next();
        lineage.foreign_to = epoch;
        lineage.promoted_in = None;
        lineage.source_leader_epoch = Some(fork.source_leader_epoch);
        lineage.level_ms = level_ms;
        self.next.least_start =
            self.next.least_start.min(if fork.starts_over { Offset(0) } else { fork.shared_end });
    }

    /// Makes the partition writable. The new leader epoch fences the mirror's appends.
    pub fn promote(&mut self, copied: Offset, now_ms: i64) {
        self.renew_epoch(LeaderEpoch(0));
        self.next.lineage.promoted_in = Some(self.next.leader_epoch);
        self.next.lineage.promoted_at = copied;
        self.next.lineage.level_ms = now_ms;
    }

    pub(super) fn record_copy(&mut self, point: &CopyPoint) {
        let passed = point.source_leader_epoch.filter(|&epoch| epoch >= self.old.lineage.foreign_to);
        if let Some(least) = passed.map(Lineage::epoch_above).filter(|&least| least > self.old.leader_epoch) {
            self.renew_epoch(least);
            self.next.lineage.foreign_to = least;
        }
        self.next.lineage.record(point, self.next.leader_epoch);
    }

    /// The new leader epoch has the followers compare their logs with the leader's again.
    pub(super) fn cut_copy(&mut self, from: Offset) {
        self.renew_epoch(LeaderEpoch(0));
        self.next.lineage.cut(from, self.next.leader_epoch, false);
    }

    pub(super) fn renew_epoch(&mut self, least: LeaderEpoch) {
        self.next.leader_epoch = self.old.leader_epoch.next().max(least);
        if self.next.leader.is_some() {
            self.next.election = Election::Continued;
        }
    }
}
