//! Predicts what the failure of some nodes would do: the answer to `what-if`, by topic.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use cluster::metadata::{Durability, Health, OFFSETS_TOPIC, SHARE_STATE_TOPIC, TRANSACTIONS_TOPIC};
use control::controller::what_if::{Fate, Question, Service, forecast};
use serde::Serialize;
use wire::NodeId;

use super::{ClusterSnapshot, Verdict};

/// `3` or `rack:b`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Node(NodeId),
    Rack(String),
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("rack:") {
            Some(rack) => Ok(Self::Rack(rack.into())),
            None => text
                .parse()
                .map(|id| Self::Node(NodeId(id)))
                .map_err(|_| "write a node as 3, and a rack as rack:b".into()),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct FailurePrediction {
    pub nodes: BTreeSet<NodeId>,
    pub power_cut: bool,
    /// No service stops, and no data can be lost.
    pub survives: bool,
    pub quorum: QuorumPrediction,
    pub writable: usize,
    pub read_only: usize,
    pub offline: usize,
    /// These partitions are also counted as writable, read-only or offline.
    pub may_lose_data: usize,
    /// The partitions, grouped by topic and outcome, the worst first.
    pub partitions: Vec<Alike>,
    pub coordinators: Vec<CoordinatorPrediction>,
}

#[derive(Debug, Serialize)]
pub struct QuorumPrediction {
    pub voters: usize,
    pub left: usize,
    pub survives: bool,
}

#[derive(Debug, Serialize)]
pub struct Alike {
    pub topic: String,
    pub partitions: Vec<i32>,
    /// "writable", "read-only" or "offline".
    pub service: &'static str,
    pub may_lose_data: bool,
    pub reason: &'static str,
}

/// Each partition of an internal topic coordinates a share of the groups or transactions.
#[derive(Debug, Serialize)]
pub struct CoordinatorPrediction {
    /// "groups" or "transactions".
    pub of: &'static str,
    pub shares: usize,
    pub moved: usize,
    pub stopped: usize,
}

impl FailurePrediction {
    /// With no targets, every node fails.
    pub fn of(
        snapshot: &ClusterSnapshot,
        verdict: Verdict,
        targets: &[Target],
        is_power_cut: bool,
    ) -> Result<Self, String> {
        let nodes = resolve(snapshot, targets)?;
        let defaults = snapshot.quorum.as_ref().map(|it| it.defaults.clone()).unwrap_or_default();
        let image = &snapshot.image;
        let unanswered = BTreeSet::from_iter(verdict.observation.unanswered.iter().copied());
        let mut voters = snapshot.voter_liveness();
        voters.iter_mut().for_each(|(id, runs)| *runs &= !unanswered.contains(id));
        let stalled = image
            .partitions
            .iter()
            .filter(|(id, partition)| verdict.health(**id, partition) == Health::Stalled);
        let question = Question {
            nodes,
            is_power_cut,
            voters,
            lacks_quorum: verdict.observation.lacks_controller,
            unanswered,
            stalled: stalled.map(|(&id, _)| id).collect(),
            defaults,
        };
        let forecast = forecast(image, &question);
        let count =
            |holds: &dyn Fn(&Fate) -> bool| forecast.partitions.values().filter(|it| holds(it)).count();
        let mut alike = BTreeMap::<_, Vec<i32>>::new();
        for (id, fate) in &forecast.partitions {
            let key = (!fate.may_lose, fate.service, &image.topics[&id.topic].name, fate.reason);
            alike.entry(key).or_default().push(id.index);
        }
        let row = |((is_safe, service, topic, reason), partitions): ((bool, _, &String, _), _)| {
            let service = match service {
                Service::Writable => "writable",
                Service::ReadOnly => "read-only",
                Service::Offline => "offline",
            };
            Alike { topic: topic.clone(), partitions, service, may_lose_data: !is_safe, reason }
        };
        let coordinator = |(of, topic)| {
            let topic = image.topics_by_name.get::<str>(topic)?;
            let (mut moved, mut stopped) = (0, 0);
            for (id, before) in image.partitions_of(topic.id) {
                let fate = &forecast.partitions[&id];
                stopped += usize::from(fate.service != Service::Writable);
                moved += usize::from(fate.service == Service::Writable && fate.leader != before.leader);
            }
            Some(CoordinatorPrediction { of, shares: topic.partitions as usize, moved, stopped })
        };
        let (writable, may_lose_data) =
            (count(&|it| it.service == Service::Writable), count(&|it| it.may_lose));
        Ok(Self {
            survives: forecast.has_quorum && writable == image.partitions.len() && may_lose_data == 0,
            quorum: QuorumPrediction {
                voters: question.voters.len(),
                left: forecast.voters_left,
                survives: forecast.has_quorum,
            },
            writable,
            read_only: count(&|it| it.service == Service::ReadOnly),
            offline: count(&|it| it.service == Service::Offline),
            may_lose_data,
            partitions: alike.into_iter().map(row).collect(),
            coordinators: [
                ("groups", OFFSETS_TOPIC),
                ("transactions", TRANSACTIONS_TOPIC),
                ("share groups", SHARE_STATE_TOPIC),
            ]
            .into_iter()
            .filter_map(coordinator)
            .collect(),
            nodes: question.nodes,
            power_cut: is_power_cut,
        })
    }
}

fn resolve(snapshot: &ClusterSnapshot, targets: &[Target]) -> Result<BTreeSet<NodeId>, String> {
    let (all, mut nodes) = (snapshot.nodes(), BTreeSet::new());
    for target in targets {
        let named = Vec::from_iter(all.iter().filter(|&&id| match target {
            Target::Node(node) => id == *node,
            Target::Rack(rack) => snapshot.rack_of(id) == Some(rack),
        }));
        match target {
            _ if !named.is_empty() => nodes.extend(named),
            Target::Node(node) => return Err(format!("there is no node {node}; see `highwater nodes list`")),
            Target::Rack(rack) => {
                return Err(format!("no node is in rack {rack}; see `highwater nodes list`"));
            }
        }
    }
    Ok(if targets.is_empty() { all.into_iter().collect() } else { nodes })
}

/// Describes the failures that a topic survives with acks=all. `racks` has, for each partition, the number of
/// replicas in each rack.
pub fn survives(
    copies: usize,
    min_isr: usize,
    min_racks: usize,
    racks: &[Vec<usize>],
    durability: Durability,
) -> Vec<String> {
    let any = |count: usize, noun: &str| match count {
        1 => format!("any one {noun}"),
        _ => format!("any {count} {noun}s"),
    };
    // The worst case loses the smallest racks first, since that takes the fewest brokers.
    let spare_for_racks = |counts: &Vec<usize>| {
        let mut counts = counts.clone();
        counts.sort();
        counts.iter().take((counts.len() + 1).saturating_sub(min_racks)).sum::<usize>().saturating_sub(1)
    };
    let spare = racks.iter().map(spare_for_racks).fold(copies - min_isr, usize::min);
    let outlasts_rack = !racks.is_empty()
        && racks
            .iter()
            .all(|counts| counts.len() > min_racks && counts.iter().all(|most| copies - most >= min_isr));
    let writes = match spare {
        0 => "Writes stop when any one of its brokers is down.".into(),
        _ if outlasts_rack => format!("Writes go on without {}, or any one rack.", any(spare, "broker")),
        _ => format!("Writes go on without {}.", any(spare, "broker")),
    };
    let disks = match min_isr.max(min_racks) - 1 {
        0 if copies == 1 => "One lost disk loses its records.".into(),
        0 => "One lost disk can lose acknowledged records, because min.insync.replicas is 1.".into(),
        disks => format!("Records acknowledged with acks=all survive the loss of {}.", any(disks, "disk")),
    };
    let power = match durability.is_synced() {
        true => "They survive a power cut of every broker.",
        false => {
            "A power cut of all its brokers at once can lose the last seconds, because of write.caching=true."
        }
    };
    vec![writes, disks, power.into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_topic_is_promised_no_more_than_its_worst_partition_survives() {
        let writes = |copies, min_isr, min_racks, racks: &[Vec<usize>]| {
            survives(copies, min_isr, min_racks, racks, Durability::Cached).remove(0)
        };
        assert_eq!(
            writes(3, 2, 1, &[vec![1, 1, 1]]),
            "Writes go on without any one broker, or any one rack."
        );
        assert_eq!(writes(3, 2, 1, &[vec![1, 1, 1], vec![2, 1]]), "Writes go on without any one broker.");
        assert_eq!(writes(5, 3, 1, &[]), "Writes go on without any 2 brokers.");
        assert_eq!(writes(3, 2, 2, &[vec![2, 1]]), "Writes stop when any one of its brokers is down.");
        assert!(survives(3, 1, 1, &[], Durability::MinimumSynced)[1].starts_with("One lost disk can lose"));
    }
}
