//! The steps of a partition reassignment (KIP-455), which this code calls a move: add the target replicas,
//! wait until they are in sync, then remove the old replicas.
//!
//! Invariant: no replica of the original assignment is removed until every added replica is in the ISR, and
//! the target's in-sync replicas alone meet the minimum ISR and the minimum of racks, and have synced every commit.
//!
//! Example: to move from `[1,2,3]` to `[2,3,4]`, the replicas first become `[2,3,4,1]`. When broker 4 has
//! joined the ISR, leader 1 hands over to broker 2. Broker 2 confirms the sync, and only then is broker 1 removed.

use cluster::metadata::{Election, Reassignment};
use wire::NodeId;

use super::Transition;

impl Transition<'_> {
    /// Starts a reassignment, or changes the target of the reassignment in progress.
    pub fn move_to(&mut self, to: Vec<NodeId>) {
        let others = self.next.replicas_where(|id| !to.contains(id));
        let from = self.next.assignment().to_vec();
        self.set_replicas([&to[..], &others].concat());
        self.next.reassignment = Reassignment { from, to, ..Reassignment::default() };
    }

    /// Sets the throttle of the reassignment in progress, in bytes a second.
    pub fn throttle(&mut self, rate: u64) {
        self.next.reassignment.rate = rate;
    }

    /// Adds a broker as a replica because it reported a log after a quorum recovery. An election by log
    /// comparison then waits for this broker too.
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

    /// Returns to the original assignment. Fails if the added replicas may hold the only copy of a record.
    pub fn cancel_move(&mut self) -> Result<(), String> {
        let from = self.next.assignment().to_vec();
        let holders = self.next.replicas_where(|&id| !from.contains(&id) && self.next.relies_on(id));
        if !holders.is_empty() && !from.iter().any(|id| self.next.isr.contains(id)) {
            return Err(format!(
                "none of its former replicas {from:?} is in sync, so brokers {holders:?} may hold its only \
                 copy; bring one of them back first"
            ));
        }
        self.move_to(from);
        Ok(())
    }

    /// Returns false, and changes nothing, if the partition cannot do without the replica.
    pub fn drop_replica(&mut self, broker: NodeId) -> bool {
        let can_drop = self.next.can_drop(broker);
        if can_drop {
            self.set_replicas(self.next.replicas_where(|&id| id != broker));
        }
        can_drop
    }

    /// Takes whatever steps of the move are safe now.
    pub(super) fn advance_move(&mut self) {
        if !self.next.is_moving() {
            return;
        }
        self.next.reassignment.awaits_sync = false;
        let Reassignment { from, to, .. } = self.next.reassignment.clone();
        // Remove the replicas that an abandoned target added, unless they may hold the only copy of a commit.
        let stays = |&id: &NodeId| to.contains(&id) || from.contains(&id) || self.next.relies_on(id);
        self.set_replicas(self.next.replicas_where(stays));

        let (isr, adding) = (&self.next.isr, self.next.adding());
        if !adding.iter().all(|id| isr.contains(id)) {
            return;
        }
        let only_reorders = adding.is_empty() && self.next.replicas == to;
        // A drained broker may stop at any moment, so it does not count as in sync.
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
            // The leader may hold acks=1 writes that no follower has yet, so it leaves by a handover.
            if self.next.successor.is_none() && !self.is_called_off {
                self.next.successor = in_sync.first().copied();
            }
            return;
        }
        let removes_copies = self.next.removing().into_iter().any(|id| self.next.relies_on(id));
        if removes_copies && self.around.tracks_syncs() && !self.is_target_synced {
            self.next.reassignment.awaits_sync = true;
            return;
        }
        self.set_replicas(to);
        self.next.reassignment = Reassignment::default();
        self.set_min_isr(min_isr);
        self.set_isr(self.next.isr.clone());
    }

    fn set_replicas(&mut self, replicas: Vec<NodeId>) {
        let next = &mut self.next;
        // A removed replica deletes its log. A new leader epoch voids its earlier fetches and log reports, in
        // case the replica is added again.
        if next.replicas.iter().any(|id| !replicas.contains(id)) && next.leader_epoch == self.old.leader_epoch
        {
            next.leader_epoch = self.old.leader_epoch.next();
            if next.leader.is_some() {
                next.election = Election::Continued;
            }
        }
        for set in [&mut next.isr, &mut next.elr, &mut next.last_known, &mut next.departed] {
            *set = replicas.iter().copied().filter(|id| set.contains(id)).collect();
        }
        next.successor = next.successor.filter(|id| replicas.contains(id));
        next.replicas = replicas;
    }
}
