//! The invariants of reassignment, and the replicas that it takes away.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use broker::replication::{Replica, Replicas};
use cluster::metadata::{Election, Partition};
use wire::{NodeId, PartitionId};

use crate::world::trace;

/// The replicas that each broker had when it was last seen.
#[derive(Default)]
pub struct Tenants(BTreeMap<NodeId, BTreeMap<PartitionId, Weak<Replica>>>);

impl Tenants {
    /// Those that it has dropped since, even if it has been given them again.
    pub fn departed(&mut self, node: NodeId, replicas: &Replicas) -> Vec<PartitionId> {
        let present = replicas.all().iter().map(|it| (it.id, Arc::downgrade(it))).collect();
        let former = self.0.insert(node, present).unwrap_or_default();
        let stays = |id, replica: &Weak<Replica>| self.0[&node].get(id).is_some_and(|it| it.ptr_eq(replica));
        former.iter().filter(|(id, replica)| !stays(id, replica)).map(|(id, _)| *id).collect()
    }
}

/// The controller has replaced one state by the other.
pub fn check_step(name: &str, old: &Partition, new: &Partition) {
    let demand = |holds: bool, why: &str| assert!(holds, "{name}: {why}\n  from {old:?}\n  to {new:?}");
    let is_placed = new.assignment().iter().chain(new.target()).all(|id| new.replicas.contains(id));
    demand(is_placed, "a move has lost a replica of one of its ends");
    demand(
        usize::from(new.min_isr) <= new.assignment().len(),
        "the minimum ISR counts replicas that may never come",
    );

    let dropped = old.replicas_where(|id| !new.replicas.contains(id));
    demand(dropped.is_empty() || new.leader_epoch > old.leader_epoch, "a replica went within a leader epoch");
    // An unclean election gives up all that the other replicas hold.
    let is_unclean = old.leader.is_none() && new.leader.is_some() && new.election == Election::Unclean;
    let was_needed = |id: &NodeId| old.relies_on(*id) && !is_unclean;
    demand(!dropped.iter().any(was_needed) || !new.is_under_min_isr(), "a move has thinned the ISR");
    let gained = new.replicas_where(|id| new.assignment().contains(id) && !old.assignment().contains(id));
    demand(gained.iter().all(|id| new.isr.contains(id)), "a move ended before its new replicas were in sync");

    let is_leaving = |state: &Partition| state.leader.is_some_and(|id| !old.target().contains(&id));
    for (what, has_happened) in [
        ("move completed", !gained.is_empty()),
        ("move cancelled", old.is_moving() && !new.is_moving() && new.replicas == old.assignment()),
        ("move redirected", old.is_moving() && new.is_moving() && old.target() != new.target()),
        ("leader moved away", old.is_moving() && is_leaving(old) && new.leader.is_some() && !is_leaving(new)),
    ] {
        has_happened.then(|| trace::reach(what));
    }
}
