//! A partition's state, as the controller decides it.

use std::collections::{BTreeMap, BTreeSet};

use wire::{LeaderEpoch, NodeId, Offset, PartitionEpoch, message, wire_enum};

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
        /// Eligible leader replicas: they left the ISR after commits stopped, so they miss none.
        elr: Vec<NodeId>,
        /// Those that would be eligible, had they not stopped in a way that can lose data.
        last_known: Vec<NodeId>,
        /// Nothing commits while the ISR is smaller. It is kept here so that the leader and the
        /// controller never pair an ISR with different minimums.
        min_isr: u16,
        /// The replica to which the leader is asked to hand over.
        successor: Option<NodeId>,
        /// How the latest leader was chosen.
        election: Election = Election::Created,
        /// While it is under way, `replicas` holds the replicas of both its ends.
        reassignment: Reassignment [0..] tag 0,
        spread: Spread [0..] tag 1,
        /// Where the replicas that compared their logs knew records to be deleted. The winner may not have heard.
        least_start: Offset [2..] tag 2,
    }

    /// The racks that the ISR must span. It is empty unless the topic asks for more than one.
    #[derive(Eq, Hash)]
    pub struct Spread {
        min_racks: u16,
        /// Kept here for the same reason as `min_isr`. Brokers without a rack count as one rack.
        racks: BTreeMap<NodeId, Option<String>>,
    }

    /// A move of a partition to other brokers. Both lists are empty if there is none.
    #[derive(Eq, Hash)]
    pub struct Reassignment {
        /// The assignment before the move, to which a cancellation returns.
        from: Vec<NodeId>,
        to: Vec<NodeId>,
        /// The bytes a second to which its brokers limit their copying, or 0.
        rate: u64 [0..] tag 0,
    }
}

wire_enum! {
    #[derive(Copy, Eq, Hash, PartialOrd, Ord)]
    pub enum Election {
        0 => Created,
        1 => Handover,
        /// The leader stayed, and began an epoch because a replica was removed.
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

    pub fn is_under_min_isr(&self) -> bool {
        !self.can_commit_with(self.isr.iter().copied())
    }

    /// What a commit needs, in the words of the settings.
    pub fn minimum(&self) -> String {
        match self.spread.min_racks {
            0 | 1 => format!("min.insync.replicas={}", self.min_isr),
            racks => format!("min.insync.replicas={} and min.insync.racks={racks}", self.min_isr),
        }
    }

    /// Whether that replica is counted on to hold every commit.
    pub fn trusts(&self, broker: NodeId) -> bool {
        self.isr.contains(&broker) || self.elr.contains(&broker)
    }

    pub fn is_moving(&self) -> bool {
        !self.reassignment.to.is_empty()
    }

    /// The assignment that is in force. Replicas that a move adds count only once it is complete.
    pub fn assignment(&self) -> &[NodeId] {
        if self.is_moving() { &self.reassignment.from } else { &self.replicas }
    }

    /// The assignment that it will have once it has stopped moving.
    pub fn target(&self) -> &[NodeId] {
        if self.is_moving() { &self.reassignment.to } else { &self.replicas }
    }

    pub fn adding(&self) -> Vec<NodeId> {
        self.replicas_where(|id| self.target().contains(id) && !self.assignment().contains(id))
    }

    /// Whether a move has added that replica, and it is not in sync.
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

    /// What is wrong, and what would mend it, for an operator.
    pub fn trouble(&self) -> Option<String> {
        let missing = self.replicas_where(|id| !self.isr.contains(id));
        Some(match self.health() {
            Health::Offline if self.elr.is_empty() => format!(
                "no leader: waiting for brokers {:?}, which all stopped uncleanly, to compare their logs",
                self.last_known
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
            Health::Whole => return None,
        })
    }
}
