//! A partition's state, as the controller decides it.

use crate::wire::{LeaderEpoch, NodeId, PartitionEpoch, message, wire_enum};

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
    }

    /// A move of a partition to other brokers. Both lists are empty if there is none.
    #[derive(Eq, Hash)]
    pub struct Reassignment {
        /// The assignment before the move, to which a cancellation returns.
        from: Vec<NodeId>,
        to: Vec<NodeId>,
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

impl Partition {
    pub fn is_under_min_isr(&self) -> bool {
        self.isr.len() < usize::from(self.min_isr)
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
