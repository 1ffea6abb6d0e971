//! The rules that move a partition: grow to both assignments, catch up, then drop the old replicas.

use cluster::metadata::{Election, Reassignment};
use wire::NodeId;

use super::Transition;

impl Transition<'_> {
    /// Starts a move, or gives the one under way another end.
    pub fn move_to(&mut self, to: Vec<NodeId>) {
        let others = self.next.replicas_where(|id| !to.contains(id));
        let from = self.next.assignment().to_vec();
        self.set_replicas([&to[..], &others].concat());
        self.next.reassignment = Reassignment { from, to, rate: 0 };
    }

    /// Limits the move that is under way.
    pub fn throttle(&mut self, rate: u64) {
        self.next.reassignment.rate = rate;
    }

    /// Makes a replica of a broker that turns out to hold a log. An election must then hear from it.
    pub fn adopt(&mut self, broker: NodeId) {
        if !self.next.replicas.contains(&broker) {
            self.next.replicas.push(broker);
            self.next.reassignment = Reassignment::default();
        }
        let next = &mut self.next;
        if next.leader.is_none() && next.elr.is_empty() {
            next.last_known = next.replicas_where(|id| *id == broker || next.last_known.contains(id));
        }
    }

    /// Turns back to where the move began, or says why not.
    pub fn cancel_move(&mut self) -> Result<(), String> {
        let from = self.next.assignment().to_vec();
        let holders = self.next.replicas_where(|&id| !from.contains(&id) && self.is_counted_on(id));
        if !holders.is_empty() && !from.iter().any(|id| self.next.isr.contains(id)) {
            return Err(format!(
                "none of its former replicas {from:?} is in sync, so brokers {holders:?} may hold its only \
                 copy; bring one of them back first"
            ));
        }
        self.move_to(from);
        Ok(())
    }

    /// Takes whatever steps of the move are safe now.
    pub(super) fn advance_move(&mut self) {
        if !self.next.is_moving() {
            return;
        }
        let Reassignment { from, to, .. } = self.next.reassignment.clone();
        // What an earlier target added goes as soon as nothing rests on it.
        let stays = |&id: &NodeId| to.contains(&id) || from.contains(&id) || self.is_counted_on(id);
        self.set_replicas(self.next.replicas_where(stays));

        let (isr, adding) = (&self.next.isr, self.next.adding());
        if !adding.iter().all(|id| isr.contains(id)) {
            return;
        }
        let only_reorders = adding.is_empty() && self.next.replicas == to;
        // A drained broker may stop at any moment.
        let in_sync: Vec<_> =
            to.iter().copied().filter(|&id| isr.contains(&id) && !self.around.is_drained(id)).collect();
        let min_isr = self.around.min_isr_on(&to);
        if in_sync.len() < min_isr.into() && !only_reorders {
            return;
        }
        if !self.next.spread.is_met_by(in_sync.iter().copied()) && !only_reorders {
            return;
        }
        if self.next.leader.is_some_and(|leader| !to.contains(&leader)) {
            // It may hold acks=1 writes that nobody else does, so it leaves by a handover.
            if self.next.successor.is_none() && !self.is_called_off {
                self.next.successor = in_sync.first().copied();
            }
            return;
        }
        self.set_replicas(to);
        self.next.reassignment = Reassignment::default();
        self.set_min_isr(min_isr);
        self.set_isr(self.next.isr.clone());
    }

    /// Whether it may hold a commit that no other replica does.
    fn is_counted_on(&self, broker: NodeId) -> bool {
        self.next.trusts(broker) || self.next.last_known.contains(&broker)
    }

    fn set_replicas(&mut self, replicas: Vec<NodeId>) {
        let next = &mut self.next;
        // A removed replica deletes its log. Should it return, nothing that it said before may count.
        if next.replicas.iter().any(|id| !replicas.contains(id)) && next.leader_epoch == self.old.leader_epoch
        {
            next.leader_epoch = self.old.leader_epoch.next();
            if next.leader.is_some() {
                next.election = Election::Continued;
            }
        }
        for set in [&mut next.isr, &mut next.elr, &mut next.last_known] {
            *set = replicas.iter().copied().filter(|id| set.contains(id)).collect();
        }
        next.successor = next.successor.filter(|id| replicas.contains(id));
        next.replicas = replicas;
    }
}
