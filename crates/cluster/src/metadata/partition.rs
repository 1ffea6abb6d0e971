//! A partition's state, as the controller decides it.

use std::collections::{BTreeMap, BTreeSet};

use wire::{LeaderEpoch, NodeId, Offset, PartitionEpoch, message, wire_enum};

use super::Lineage;

message! {
    #[derive(Eq, Hash)]
    pub struct Partition {
        /// The first is the preferred leader. The sets below keep this order.
        replicas: Vec<NodeId>,
        leader: Option<NodeId>,
        leader_epoch: LeaderEpoch,
        /// Rises with every change of this record.
        epoch: PartitionEpoch,
        /// The in-sync replicas: a record is committed once all of them hold it.
        isr: Vec<NodeId>,
        /// The eligible leader replicas (KIP-966). They left the ISR when commits had stopped, so they hold
        /// every committed record.
        elr: Vec<NodeId>,
        /// The last known ELR: replicas that would be in the ELR, but may have lost data, as in an
        /// unclean shutdown.
        last_known: Vec<NodeId>,
        /// Nothing commits while the ISR is smaller than this. Stored with the ISR, so that the leader and
        /// the controller always judge an ISR by the same minimum.
        min_isr: u16,
        /// The replica to which the leader is asked to hand over.
        successor: Option<NodeId>,
        /// How the latest leader was chosen.
        election: Election = Election::Created,
        /// During a reassignment, `replicas` holds both the original and the target replicas.
        reassignment: Reassignment [0..] tag 0,
        spread: Spread [0..] tag 1,
        /// The lowest log start offset that the leader may use. Set by an election that compared logs,
        /// because the winner may have missed a deletion that other replicas applied.
        least_start: Offset [2..] tag 2,
        /// Former members of the three sets above, whose disks may hold synced copies of a commit that the ISR has
        /// yet to sync. They stay here until the leader confirms that the ISR has synced every commit.
        departed: Vec<NodeId> [2..] tag 3,
        /// Those of the last known and the departed that have lost records which they had synced.
        depleted: Vec<NodeId> [2..] tag 4,
        lineage: Lineage [2..] tag 5,
        /// Unless it is 0, earlier commits may be synced on only this many replicas, after a raised minimum, an unclean
        /// election or a quorum recovery. It is below `min_isr`, and stays until the leader confirms that the ISR has
        /// synced every commit.
        fewest_copies: u16 [2..] tag 6,
    }

    /// The racks that the ISR must span. Empty unless `min.insync.racks` is above 1.
    #[derive(Eq, Hash)]
    pub struct Spread {
        min_racks: u16,
        /// Each replica's rack, stored here for the same reason as `min_isr`. Brokers without a rack
        /// count as one rack.
        racks: BTreeMap<NodeId, Option<String>>,
    }

    /// A move of a partition to other brokers. Both lists are empty if there is none.
    #[derive(Eq, Hash)]
    pub struct Reassignment {
        /// The assignment before the move, to which a cancellation returns.
        from: Vec<NodeId>,
        to: Vec<NodeId>,
        /// The throttle in bytes a second for each broker, or 0 for none.
        rate: u64 [0..] tag 0,
        /// The move completes once the leader confirms that the target replicas have synced every commit.
        awaits_sync: bool [2..] tag 1,
    }
}

wire_enum! {
    #[derive(Copy, Eq, Hash, PartialOrd, Ord)]
    pub enum Election {
        0 => Created,
        1 => Handover,
        /// The leader is unchanged. The leader epoch rose because a replica was removed, or for a mirror.
        6 => Continued,
        2 => InSync,
        3 => Eligible,
        /// The most complete log among the last known replicas.
        4 => MostComplete,
        /// The most complete log among the live replicas. Committed records may be gone.
        5 => Unclean,
    }
}

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Offline,
    UnderMinIsr,
    /// The metadata shows nothing wrong, and yet writes are not being committed.
    Stalled,
    UnderReplicated,
    Whole,
}

impl Spread {
    pub fn of(min_racks: u16, replicas: &[NodeId], rack: impl Fn(NodeId) -> Option<String>) -> Self {
        match min_racks {
            0 | 1 => Self::default(),
            _ => Self { min_racks, racks: replicas.iter().map(|&id| (id, rack(id))).collect() },
        }
    }

    pub fn is_met_by(&self, members: impl Iterator<Item = NodeId>) -> bool {
        self.min_racks <= 1
            || BTreeSet::from_iter(members.filter_map(|id| self.racks.get(&id))).len()
                >= self.min_racks.into()
    }
}

impl Partition {
    /// Whether copies on these replicas are enough for a commit.
    pub fn can_commit_with(&self, members: impl Iterator<Item = NodeId> + Clone) -> bool {
        members.clone().count() >= self.min_isr.into() && self.spread.is_met_by(members)
    }

    /// Whether the ISR can do without a slow replica. It must keep its minimum, two members, and two racks if it would
    /// span two with that replica.
    pub fn can_spare<R: Ord>(&self, slow: NodeId, rack_of: impl Fn(NodeId) -> R) -> bool {
        let others = self.isr.iter().copied().filter(|&id| id != slow);
        let racks = BTreeSet::from_iter(others.clone().map(&rack_of));
        others.clone().count() >= 2
            && self.can_commit_with(others)
            && (racks.len() >= 2 || racks.contains(&rack_of(slow)))
    }

    pub fn is_under_min_isr(&self) -> bool {
        !self.can_commit_with(self.isr.iter().copied())
    }

    /// The minimum for a commit, written as settings, for messages.
    pub fn minimum(&self) -> String {
        match self.spread.min_racks {
            0 | 1 => format!("min.insync.replicas={}", self.min_isr),
            racks => format!("min.insync.replicas={} and min.insync.racks={racks}", self.min_isr),
        }
    }

    /// Whether the replica is in the ISR or the ELR, and so holds every committed record.
    pub fn trusts(&self, broker: NodeId) -> bool {
        self.isr.contains(&broker) || self.elr.contains(&broker)
    }

    /// The replicas whose logs an election must compare, once the ISR and the ELR are empty.
    pub fn to_compare(&self) -> Vec<NodeId> {
        self.replicas_where(|id| self.last_known.contains(id) || self.departed.contains(id))
    }

    /// Whether the replica may hold a copy of a commit that the partition cannot do without.
    pub fn relies_on(&self, broker: NodeId) -> bool {
        self.trusts(broker) || self.last_known.contains(&broker) || self.departed.contains(&broker)
    }

    /// On how many of the replicas that the partition relies on each commit was synced, at least.
    pub fn synced_copies(&self) -> u16 {
        if self.fewest_copies == 0 { self.min_isr } else { self.fewest_copies }
    }

    /// Whether the minimum ISR may not have synced every commit yet.
    pub fn may_lack_syncs(&self) -> bool {
        !self.departed.is_empty() || self.fewest_copies > 0
    }

    /// Whether the replica can be removed at once, with no reassignment.
    pub fn can_drop(&self, broker: NodeId) -> bool {
        self.leader.is_some() && !self.relies_on(broker) && !self.is_moving()
    }

    /// The oldest metadata format that can hold this state.
    pub(super) fn format(&self) -> i16 {
        let is_new = self.least_start.0 > 0
            || self.may_lack_syncs()
            || !self.depleted.is_empty()
            || self.reassignment.awaits_sync
            || self.lineage != Lineage::default();
        if is_new { 2 } else { 1 }
    }

    pub fn is_moving(&self) -> bool {
        !self.reassignment.to.is_empty()
    }

    /// The assignment that is in force. Replicas that a move adds count only once it is complete.
    pub fn assignment(&self) -> &[NodeId] {
        if self.is_moving() { &self.reassignment.from } else { &self.replicas }
    }

    /// The assignment after the reassignment in progress, or the current assignment if there is none.
    pub fn target(&self) -> &[NodeId] {
        if self.is_moving() { &self.reassignment.to } else { &self.replicas }
    }

    pub fn adding(&self) -> Vec<NodeId> {
        self.replicas_where(|id| self.target().contains(id) && !self.assignment().contains(id))
    }

    /// Whether a reassignment is adding the replica, and the replica is not in the ISR yet.
    pub fn is_newcomer(&self, broker: NodeId) -> bool {
        self.is_moving() && !self.assignment().contains(&broker) && !self.isr.contains(&broker)
    }

    pub fn removing(&self) -> Vec<NodeId> {
        self.replicas_where(|id| !self.target().contains(id))
    }

    pub fn health(&self) -> Health {
        if self.leader.is_none() {
            Health::Offline
        } else if self.is_under_min_isr() {
            Health::UnderMinIsr
        } else if self.isr.len() < self.assignment().len() {
            Health::UnderReplicated
        } else {
            Health::Whole
        }
    }

    /// The replicas that pass a test, in the order of the assignment.
    pub fn replicas_where(&self, test: impl Fn(&NodeId) -> bool) -> Vec<NodeId> {
        self.replicas.iter().copied().filter(test).collect()
    }

    /// Tells an operator what is wrong with the partition, and which brokers it is waiting for.
    pub fn trouble(&self) -> Option<String> {
        let missing = self.replicas_where(|id| !self.isr.contains(id));
        Some(match self.health() {
            Health::Offline if self.elr.is_empty() && self.to_compare().is_empty() => "no leader".into(),
            Health::Offline if self.elr.is_empty() => format!(
                "no leader: waiting for brokers {:?}, any of which may hold the only copy of a commit, to compare their logs",
                self.to_compare()
            ),
            Health::Offline => {
                format!("no leader: waiting for one of brokers {:?}, which hold every commit", self.elr)
            }
            Health::UnderMinIsr if self.isr.len() >= self.min_isr.into() => format!(
                "refusing acks=all writes: the ISR {:?} spans fewer than {} racks; brokers {missing:?} are missing",
                self.isr, self.spread.min_racks
            ),
            Health::UnderMinIsr => format!(
                "refusing acks=all writes: {} in sync and {} needed; brokers {missing:?} are missing",
                self.isr.len(),
                self.min_isr
            ),
            Health::UnderReplicated => format!("brokers {missing:?} are out of sync"),
            Health::Stalled | Health::Whole => return None,
        })
    }
}
