//! Which syncs a commit waits for.
//!
//! The invariant: every commit is synced on `min.insync.replicas` of the replicas that an election would wait for
//! after a power cut of them all. Those are the ISR, the ELR, the last known ELR and the departed. Where earlier
//! commits may have fewer copies, `Partition::fewest_copies` says so.
//!
//! For example, with the ISR `[1,2,3]`, brokers 1 and 2 sync a record, broker 3 only writes it, and it commits. Broker 2
//! is then fenced. The ISR `[1,3]` has only one synced copy, so the controller keeps broker 2 among the departed. Once
//! broker 3 has synced the record, the leader says so, and the controller forgets broker 2.

use wire::{NodeId, Offset};

use super::{Ends, Leader};

impl Leader {
    /// The offset below which enough of the ISR has synced the log. A proposed member does not count, because the
    /// controller may refuse it.
    pub(super) fn synced_by_minimum(&self) -> Offset {
        let isr = self.partition.isr.iter().copied();
        let synced = self.synced_among(isr.clone());
        if !self.partition.reassignment.awaits_sync {
            return synced;
        }
        // The controller may delete the other replicas at any moment.
        synced.min(self.synced_among(isr.filter(|id| self.partition.target().contains(id))))
    }

    /// If `members` are too few for a commit, all of them must have synced.
    fn synced_among(&self, members: impl Iterator<Item = NodeId> + Clone) -> Offset {
        let is_enough = |&offset: &Offset| {
            self.partition.can_commit_with(members.clone().filter(|&id| self.synced_on(id) >= offset))
        };
        let synced_ends = members.clone().map(|id| self.synced_on(id));
        synced_ends.clone().filter(is_enough).max().or_else(|| synced_ends.min()).unwrap_or_default()
    }

    fn synced_on(&self, id: NodeId) -> Offset {
        let Ends { end, synced } =
            if id == self.me { self.log } else { self.ends_of(id).unwrap_or_default() };
        if self.durability.is_synced() { synced } else { end }
    }

    /// Whether the controller is waiting to hear that the minimum ISR has synced every commit, and it now has.
    pub(super) fn can_confirm_sync(&self) -> bool {
        let partition = &self.partition;
        let is_asked =
            partition.reassignment.awaits_sync || partition.may_lack_syncs() && !partition.is_under_min_isr();
        is_asked && self.synced_by_minimum() >= self.possibly_committed()
    }
}
