//! A replica whose disk is full would stop every commit, so it leaves the ISR if the minimum holds without it. A full
//! leader first hands over, and then leaves as a follower.

use wire::NodeId;
use wire::peer::Proposed;

use super::Leader;
use super::proposals::Wanted;

impl Leader {
    pub fn acknowledge_room(&mut self, follower: NodeId, is_full: bool) {
        if let Some(progress) = self.followers.get_mut(&follower) {
            progress.is_full = is_full;
        }
    }

    /// Whether any follower's disk is full, in the ISR or not.
    pub fn has_full_follower(&self) -> bool {
        self.followers.values().any(|follower| follower.is_full)
    }

    /// The followers in the ISR whose disk is full.
    pub fn full_followers(&self) -> impl Iterator<Item = NodeId> {
        let full = self
            .followers
            .iter()
            .filter(|(id, follower)| follower.is_full && self.partition.isr.contains(id));
        full.map(|(&id, _)| id)
    }

    /// Whether the ISR has full followers that it cannot do without.
    pub fn is_held_up_by_full_followers(&self) -> bool {
        self.full_followers().next().is_some() && !self.partition.can_commit_with(self.isr_with_room())
    }

    pub(super) fn leave_out_full_followers(&self) -> Wanted {
        let full = Vec::from_iter(self.full_followers());
        (!full.is_empty() && self.partition.can_commit_with(self.isr_with_room())).then(|| {
            let reasons = Vec::from_iter(full.iter().map(|id| format!("the disk of broker {id} is full")));
            (Proposed::Shrink(full), reasons.join(" and "))
        })
    }

    /// Only followers that have reported count, or two full replicas would hand the partition back and forth.
    pub(super) fn step_down_if_full(&self) -> Wanted {
        let mut successors = self.isr_with_room().filter(|&id| self.ends_of(id).is_some());
        let can_step_down = self.is_full
            && self.partition.successor.is_none()
            && self.partition.can_commit_with(successors.clone());
        let successor = successors.next().filter(|_| can_step_down)?;
        Some((Proposed::StepDown(successor), format!("the disk of broker {} is full", self.me)))
    }

    fn isr_with_room(&self) -> impl Iterator<Item = NodeId> + Clone {
        let is_full = |id| self.followers.get(&id).map_or(self.is_full, |follower| follower.is_full);
        self.partition.isr.iter().copied().filter(move |&id| !is_full(id))
    }
}
