//! Takes slow and silent brokers out of one partition's ISR. This is as safe as fencing them, but is done only
//! where the partition can go on without them.

use cluster::metadata::Impairment;
use wire::NodeId;

use super::Transition;

impl Transition<'_> {
    /// A slow leader is not removed here. It hands over first, and then leaves as a follower.
    pub(super) fn leave_out_impaired(&mut self) {
        for id in self.next.replicas_where(|&id| self.around.impairment(id).leaves_isrs()) {
            let leaves = match self.next.leader == Some(id) {
                true => self.around.impairment(id) == Impairment::Silent && self.can_replace_leader(),
                false => {
                    self.next.isr.contains(&id) && self.next.can_spare(id, |member| self.around.rack(member))
                }
            };
            if leaves {
                self.remove_from_isr(|member| member == id);
            }
        }
    }

    /// Replicas outside the ISR count too, because a silent leader would never let them join.
    fn can_replace_leader(&self) -> bool {
        let answers =
            |&id: &NodeId| self.around.is_active(id) && self.around.impairment(id) != Impairment::Silent;
        self.next.isr.iter().any(answers)
            && self.next.can_commit_with(self.next.replicas.iter().copied().filter(answers))
    }
}
