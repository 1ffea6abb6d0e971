//! The one judgement of whether each partition can take writes, and of what else is wrong now. `status`, `check`,
//! `what-if`, `topics describe`, the console and the metrics all ask here.
//!
//! The metadata alone is not enough: without a quorum it stays as it was, and it knows nothing of full disks. So a
//! partition counts as writable only if its leader has just said so.

use cluster::metadata::{BrokerState, Health, Image, Partition};
use wire::inspect::{Observation, Obstacle};
use wire::{NodeId, PartitionId};

#[derive(Clone, Copy)]
pub struct Verdict<'a> {
    pub image: &'a Image,
    pub observation: &'a Observation,
}

/// What is wrong with a partition, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trouble {
    pub cause: String,
    pub remedy: String,
}

/// A partition is counted only under its worst condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub total: u32,
    pub offline: u32,
    pub under_min_isr: u32,
    pub stalled: u32,
    pub under_replicated: u32,
}

impl Counts {
    pub fn unwritable(&self) -> u32 {
        self.offline + self.under_min_isr + self.stalled
    }
}

impl FromIterator<Health> for Counts {
    fn from_iter<I: IntoIterator<Item = Health>>(partitions: I) -> Self {
        let mut counts = Self::default();
        for health in partitions {
            counts.total += 1;
            match health {
                Health::Offline => counts.offline += 1,
                Health::UnderMinIsr => counts.under_min_isr += 1,
                Health::Stalled => counts.stalled += 1,
                Health::UnderReplicated => counts.under_replicated += 1,
                Health::Whole => {}
            }
        }
        counts
    }
}

impl Verdict<'_> {
    pub fn health(&self, id: PartitionId, partition: &Partition) -> Health {
        let observed = if partition.leader.is_some_and(|leader| !self.answers(leader)) {
            Health::Offline
        } else if self.obstacle(id, partition).is_some() {
            Health::Stalled
        } else {
            Health::Whole
        };
        observed.min(partition.health())
    }

    pub fn counts(&self) -> Counts {
        self.image.partitions.iter().map(|(&id, partition)| self.health(id, partition)).collect()
    }

    /// `None` for a partition that is whole.
    pub fn trouble(&self, id: PartitionId, partition: &Partition) -> Option<Trouble> {
        let (cause, remedy) = match (self.health(id, partition), partition.leader) {
            (Health::Offline, Some(leader)) => {
                (format!("its leader, broker {leader}, does not answer"), self.revive(&[leader]))
            }
            (Health::Offline, None) => (partition.trouble()?, self.revive(&partition.replicas)),
            (Health::Stalled, leader) => self.stall(self.obstacle(id, partition)?, leader?),
            _ => (
                partition.trouble()?,
                self.revive(&partition.replicas_where(|id| !partition.isr.contains(id))),
            ),
        };
        Some(Trouble { cause, remedy })
    }

    /// What is wrong with the cluster besides the health of its partitions, one line for each problem.
    pub fn problems(&self) -> Vec<String> {
        let Observation { lacks_controller, full_disks, failed_disks, .. } = self.observation;
        let mut problems = Vec::new();
        if *lacks_controller {
            problems.push(
                "no controller is active, so no leader can be elected; start a majority of the voters".into(),
            );
        }
        for broker in self.image.brokers.values() {
            let id = broker.id;
            if broker.state != BrokerState::Active {
                problems.push(format!("broker {id} is {}", broker.state));
            } else if !self.answers(id) {
                problems.push(format!("broker {id} does not answer"));
            } else if broker.impairment.is_some() {
                problems.push(format!("broker {id} is {}; see `highwater events {id}`", broker.impairment));
            }
        }
        problems.extend(full_disks.iter().map(|(id, path)| format!("{path} on broker {id} is full")));
        problems.extend(failed_disks.iter().map(|(id, path)| format!("{path} on broker {id} has failed")));
        if !self.image.losses.is_empty() {
            problems.push("committed records are lost, or may be; `highwater check` says which".into());
        }
        problems
    }

    /// False if the metadata counts the broker as running, and it has not answered.
    pub fn answers(&self, broker: NodeId) -> bool {
        !self.observation.unanswered.contains(&broker)
    }

    fn obstacle(&self, id: PartitionId, partition: &Partition) -> Option<Obstacle> {
        // The leader takes a session timeout to miss a follower. With a controller, the ISR shrinks sooner than that.
        let stranded = || {
            let gone = Vec::from_iter(partition.isr.iter().copied().filter(|&member| !self.answers(member)));
            (self.observation.lacks_controller && !gone.is_empty()).then_some(Obstacle::Unheard(gone))
        };
        self.observation.obstacles.get(&id).cloned().or_else(stranded)
    }

    fn stall(&self, obstacle: Obstacle, leader: NodeId) -> (String, String) {
        match obstacle {
            Obstacle::NoLog => (
                format!("its leader, broker {leader}, cannot use its log"),
                format!("mend the disk of broker {leader}, and restart it"),
            ),
            Obstacle::FullDisks(brokers) => {
                (format!("refusing writes: the disks of brokers {brokers:?} are full"), FREE_SPACE.into())
            }
            Obstacle::Unheard(brokers) => (
                format!(
                    "nothing commits: its leader does not hear from brokers {brokers:?}, which are in the ISR"
                ),
                self.revive(&brokers),
            ),
            Obstacle::SlowCommit => (
                "a write has waited for its commit for longer than a session timeout".into(),
                "look for a slow disk or link on its brokers".into(),
            ),
        }
    }

    /// What brings these replicas back.
    fn revive(&self, brokers: &[NodeId]) -> String {
        let those = |test: &dyn Fn(NodeId) -> bool| {
            Some(Vec::from_iter(brokers.iter().copied().filter(|&id| test(id)))).filter(|ids| !ids.is_empty())
        };
        let is_among = |disks: &[(NodeId, String)], id| disks.iter().any(|&(broker, _)| broker == id);
        if let Some(down) = those(&|id| !self.image.is_active(id) || !self.answers(id)) {
            let quorum =
                if self.observation.lacks_controller { ", and a majority of the voters" } else { "" };
            format!("start brokers {down:?}{quorum}")
        } else if let Some(failed) = those(&|id| is_among(&self.observation.failed_disks, id)) {
            format!("mend the disks of brokers {failed:?}, and restart them")
        } else if those(&|id| is_among(&self.observation.full_disks, id)).is_some() {
            FREE_SPACE.into()
        } else if let Some(slow) = those(&|id| self.image.impairment_of(id).is_some()) {
            format!("find out what slows brokers {slow:?}; they return by themselves")
        } else {
            format!("wait for brokers {brokers:?} to catch up, and check the network to them if they do not")
        }
    }
}

const FREE_SPACE: &str = "free some space, or lower a topic's retention.bytes";
