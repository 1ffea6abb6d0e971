//! The rules by which a partition's start rises, and by which its tombstones go.
//!
//! Followers take a new start first and the leader last. So no client hears of a start that the next
//! leader might not have.

use wire::peer::Position;
use wire::{NodeId, Offset};

use super::Leader;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Start {
    /// What retention or a client has asked for.
    wanted: Offset,
    /// What the leader's log has taken. No follower with less may join the ISR.
    pub(super) taken: Offset,
}

impl Leader {
    pub fn wanted_start(&self) -> Offset {
        self.start.wanted
    }

    /// Only what is committed can be deleted. Says whether the followers have something new to hear.
    pub fn want_start(&mut self, offset: Offset) -> bool {
        let wanted = self.start.wanted.max(offset.min(self.high_watermark));
        std::mem::replace(&mut self.start.wanted, wanted) != wanted
    }

    pub fn acknowledge_cleaning(&mut self, follower: NodeId, start: Offset, cleaner_checkpoint: Offset) {
        if let Some(progress) = self.followers.get_mut(&follower) {
            (progress.start, progress.cleaner_checkpoint) = (start, cleaner_checkpoint.max(start));
        }
    }

    /// Whether this is what the leader last heard of the follower's disk.
    pub fn has_heard(&self, follower: NodeId, position: &Position) -> bool {
        let told = (position.start, position.cleaner_checkpoint.max(position.start), position.is_full);
        self.followers.get(&follower).is_none_or(|it| (it.start, it.cleaner_checkpoint, it.is_full) == told)
    }

    /// The log start that every electable follower has on its disk. `None` below the minimum ISR, when some
    /// electable replicas are out of reach.
    pub fn replicated_start(&self) -> Option<Offset> {
        (!self.partition.is_under_min_isr()).then(|| self.start_in_isr())
    }

    /// Returns the new start for the leader's log, whose start is now `own`. On a full disk, the start rises
    /// even below the minimum ISR: room to write matters more than the chance that an election shows expired
    /// records again.
    pub fn take_start(&mut self, own: Offset, is_disk_full: bool) -> Offset {
        self.start.wanted = self.start.wanted.max(own);
        let agreed = self.replicated_start().or(is_disk_full.then(|| self.start_in_isr()));
        self.start.taken = agreed.map_or(own, |agreed| agreed.max(own));
        self.start.taken
    }

    /// The lowest cleaner checkpoint of all replicas, in sync or not. A replica that is down holds this back.
    pub fn cleaned_by_all(&self, own: Offset) -> Offset {
        let others = self.partition.replicas.iter().filter(|&&id| id != self.me);
        others
            .map(|id| self.followers.get(id).map(|it| it.cleaner_checkpoint).unwrap_or_default())
            .fold(own, Offset::min)
    }

    fn start_in_isr(&self) -> Offset {
        let members = self.followers.iter().filter(|&(&id, _)| self.maximal_isr_holds(id));
        members.map(|(_, it)| it.start).fold(self.start.wanted, Offset::min)
    }
}
