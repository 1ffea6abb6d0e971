//! The audit behind `highwater check`: risks to the cluster's data or service, and the fix for each.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use cluster::config::TopicConfig;
use cluster::metadata::{
    BrokerState, Event, FORMAT, Health, Image, Loss, MaintenanceState, Partition, Topic,
};
use serde::Serialize;
use wire::{NodeId, PartitionId};

use super::{ClusterSnapshot, bytes};

const HOUR_MS: i64 = 3_600_000;
/// With a lower lag limit, a single pause of a follower or of its disk drops the follower from the ISR.
const LOWEST_LAG_LIMIT_MS: u64 = 2000;
const EVICTIONS_THAT_FLAP: usize = 3;
const FULL_PERCENT: u64 = 85;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Names the kind of finding, for programs.
    pub code: &'static str,
    pub problem: String,
    /// The remedy, as a command if a command is enough.
    pub fix: String,
}

struct Audit<'a> {
    snapshot: &'a ClusterSnapshot,
    image: &'a Image,
    findings: Vec<Finding>,
}

/// Returns the findings: current faults first, and then risks.
pub fn check(snapshot: &ClusterSnapshot, now_ms: i64) -> Vec<Finding> {
    let mut audit = Audit { snapshot, image: &snapshot.image, findings: Vec::new() };
    snapshot.image.losses.values().for_each(|loss| audit.loss(loss));
    audit.nodes();
    audit.health();
    audit.addresses();
    audit.disks();
    snapshot.image.topics_by_name.values().for_each(|topic| audit.topic(topic));
    audit.voters();
    audit.writers();
    audit.flapping(now_ms);
    audit.leaders();
    audit.findings
}

impl Audit<'_> {
    fn find(&mut self, code: &'static str, problem: impl Into<String>, fix: impl Into<String>) {
        self.findings.push(Finding { code, problem: problem.into(), fix: fix.into() });
    }

    fn loss(&mut self, loss: &Loss) {
        let name = self.image.name_of(loss.partition);
        let extent = match loss.to {
            Some(to) => format!("lost offsets {} to {}", loss.from, to + -1),
            None => format!("lost whatever its former leader held from offset {} on", loss.from),
        };
        let groups = Vec::from_iter(
            loss.groups.iter().map(|(id, offset)| format!("{} (to {offset})", id.escape_debug())),
        );
        let readers = match groups.is_empty() {
            true => "no group is known to have read them".into(),
            false => format!(
                "these groups had read them, and may skip the records written in their place: {}",
                groups.join(", ")
            ),
        };
        let fix = match loss.set_aside_on.is_empty() {
            true => format!(
                "start its other replicas, which set the records aside; or highwater partitions salvage {name} --dismiss"
            ),
            false => format!("highwater partitions salvage {name}; then the same with --dismiss"),
        };
        self.find(
            "lost-records",
            format!("{name} {extent} in the election of epoch {}; {readers}", loss.leader_epoch),
            fix,
        );
    }

    fn nodes(&mut self) {
        if self.snapshot.quorum.is_none() {
            let fix = "start most of the voters; if their disks are gone, highwater quorum recover";
            self.find("no-quorum", "no controller is active, so no leader can be elected", fix);
        }
        let (image, liveness) = (self.image, self.snapshot.voter_liveness());
        let awaited = Vec::from_iter(image.recovery.awaited.iter().filter(|&&id| !image.is_active(id)));
        if !awaited.is_empty() {
            let problem = format!(
                "the new quorum elects no leader until brokers {awaited:?} have said which logs they hold"
            );
            self.find(
                "recovering",
                problem,
                "restart them; if they are gone, highwater quorum recover again, naming them in --lost",
            );
        }
        for node in self.snapshot.nodes() {
            let is_down = match image.brokers.get(&node) {
                Some(broker) => broker.state == BrokerState::Fenced,
                None => self.snapshot.quorum.is_some() && liveness.get(&node) == Some(&false),
            };
            match image.maintenance_state_of(node) {
                MaintenanceState::Retired => {
                    let problem = format!("broker {node} is being decommissioned");
                    self.find(
                        "node-retired",
                        problem,
                        format!("highwater nodes decommission {node}, then stop it"),
                    );
                }
                _ if is_down && liveness.contains_key(&node) => {
                    self.find("node-down", format!("node {node} is down"), "start it")
                }
                _ if is_down => {
                    self.find(
                        "node-down",
                        format!("node {node} is down"),
                        format!("start it, or highwater nodes decommission {node}"),
                    );
                }
                MaintenanceState::Drained => {
                    self.find(
                        "node-drained",
                        format!("node {node} is drained"),
                        format!("restart it, or highwater nodes undrain {node}"),
                    );
                }
                MaintenanceState::InService => {}
            }
        }
        let controllers = self.snapshot.quorum.iter().flat_map(|it| it.profiles.values()).map(|it| it.format);
        if image.cluster.format
            < image.brokers.values().map(|it| it.format).chain(controllers).fold(FORMAT, i16::min)
        {
            let problem =
                format!("every node is upgraded, and the cluster still uses format {}", image.cluster.format);
            self.find("not-finalized", problem, "highwater nodes finalize");
        }
    }

    fn health(&mut self) {
        let image = self.image;
        let those = |test: &dyn Fn(&Partition) -> bool| {
            let ids = Vec::from_iter(image.partitions.iter().filter(|(_, it)| test(it)).map(|(id, _)| *id));
            let out = ids
                .iter()
                .map(|id| &image.partitions[id])
                .flat_map(|it| it.replicas_where(|id| !it.isr.contains(id)));
            let wait = Vec::from_iter(
                BTreeSet::from_iter(out).iter().map(|id| format!("highwater nodes wait {id}")),
            );
            (!ids.is_empty()).then(|| (image.names_of(&ids), ids[0], wait.join("; ")))
        };
        if let Some((names, first, _)) = those(&|it| it.health() == Health::Offline) {
            let fix = format!(
                "start their brokers; if those are gone, highwater partitions recover {}",
                image.name_of(first)
            );
            self.find("offline", format!("no leader: {names}"), fix);
        }
        if let Some((names, _, wait)) = those(&|it| it.health() == Health::UnderMinIsr) {
            let problem = format!("under their minimum, and refusing acks=all writes: {names}");
            self.find("under-min-isr", problem, format!("start what is down, then {wait}"));
        }
        let has_no_spare = |it: &Partition| {
            it.isr.iter().any(|gone| !it.can_commit_with(it.isr.iter().copied().filter(|id| id != gone)))
        };
        if let Some((names, _, wait)) =
            those(&|it| it.health() == Health::UnderReplicated && has_no_spare(it))
        {
            let problem = format!("at their minimum, so that one more failure stops writes: {names}");
            self.find("at-min-isr", problem, format!("start what is down, then {wait}"));
        }
    }

    fn addresses(&mut self) {
        let image = self.image;
        let mut complaints = BTreeMap::<NodeId, String>::new();
        for (&id, answer) in &self.snapshot.brokers {
            match answer {
                Err(why) => {
                    _ = complaints.insert(
                        id,
                        format!("this client cannot reach broker {id} at its advertised address: {why}"),
                    )
                }
                Ok(report) => {
                    for (peer, why) in
                        report.unreachable.iter().filter(|(peer, _)| image.brokers.contains_key(peer))
                    {
                        let address = &image.brokers[peer].peer_address;
                        complaints
                            .entry(*peer)
                            .or_insert(format!("broker {id} cannot reach broker {peer} at {address}: {why}"));
                    }
                }
            }
        }
        let is_local =
            |host: &str| host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        for broker in image.brokers.values() {
            for (name, address) in broker.listeners.iter().filter(|(_, it)| is_local(&it.host)) {
                if image
                    .brokers
                    .values()
                    .any(|other| other.listeners.get(name).is_some_and(|it| !is_local(&it.host)))
                {
                    let problem = format!(
                        "broker {} advertises {name}://{address}, which only its own machine reaches",
                        broker.id
                    );
                    complaints.entry(broker.id).or_insert(problem);
                }
            }
        }
        for (id, problem) in complaints {
            self.find(
                "unreachable",
                problem,
                format!("correct advertised.listeners on broker {id}, or open the way to it"),
            );
        }
    }

    fn disks(&mut self) {
        for (id, report) in &self.snapshot.brokers {
            for disk in report.iter().flat_map(|it| &it.disks) {
                let (path, free) = (&disk.path, disk.available_bytes);
                let percent =
                    100 - (u128::from(free) * 100 / u128::from(disk.total_bytes.max(1))).min(100) as u64;
                if disk.is_failed {
                    self.find(
                        "disk-failed",
                        format!("{path} on broker {id} has failed"),
                        "replace the disk, and restart the broker",
                    );
                } else if percent >= FULL_PERCENT {
                    let own = self.snapshot.replicas.iter().filter(|((_, node), _)| node == id);
                    let largest = own
                        .max_by_key(|(_, it)| it.size_bytes)
                        .and_then(|((id, _), _)| self.image.topics.get(&id.topic));
                    let fix = largest.map_or("free some space".into(), |topic| {
                        format!("highwater topics alter {} --config retention.bytes=BYTES, or add a broker and rebalance", topic.name)
                    });
                    self.find(
                        "disk-filling",
                        format!("{path} on broker {id} is {percent}% full, with {} left", bytes(free)),
                        fix,
                    );
                }
            }
        }
    }

    fn topic(&mut self, topic: &Topic) {
        let (image, name) = (self.image, &topic.name);
        let partitions = Vec::from_iter(image.partitions_of(topic.id));
        let Some((_, weakest)) = partitions.iter().min_by_key(|(_, it)| it.target().len()) else { return };
        let (copies, min_isr) = (weakest.target().len(), usize::from(weakest.min_isr));
        let alter = format!("highwater topics alter {name}");
        let grow = format!(
            "{}{alter} --replication-factor 3",
            if image.brokers.len() < 3 { "have three brokers, then " } else { "" }
        );
        if copies == 1 {
            self.find("single-copy", format!("topic {name} has one copy, which a lost disk destroys"), grow);
        } else if min_isr >= copies {
            let problem = format!(
                "topic {name} needs all {copies} of its replicas in sync, so any restart stops its writes"
            );
            self.find(
                "min-isr-too-high",
                problem,
                if copies < 3 {
                    grow
                } else {
                    format!("{alter} --config min.insync.replicas={}", copies - 1)
                },
            );
        } else if min_isr == 1 && weakest.spread.min_racks <= 1 {
            let problem = format!(
                "topic {name} has min.insync.replicas=1, so an acknowledged record can have one copy"
            );
            let fix = if copies < 3 { grow } else { alter.clone() };
            self.find("min-isr-1", problem, format!("{fix} --config min.insync.replicas=2"));
        }

        let files = self
            .snapshot
            .quorum
            .iter()
            .map(|it| &it.defaults)
            .chain([&image.brokers[&weakest.replicas[0]].defaults]);
        let mut unclean = files.filter_map(|it| {
            TopicConfig::resolve(&image.layers(&topic.settings, None, it)).unclean_leader_election
        });
        if unclean.next() == Some(true) && !self.snapshot.lacks_settings {
            let problem = format!("topic {name} allows unclean elections, which drop acknowledged records");
            self.find(
                "unclean-election",
                problem,
                format!("{alter} --config unclean.leader.election.enable=false"),
            );
        }
        let caches = |id: &NodeId| {
            let config = image.brokers.get(id).map(|broker| image.topic_config(topic, *id, &broker.defaults));
            config.is_some_and(|config| !config.durability.is_synced())
        };
        if weakest.replicas.iter().any(caches) && !self.snapshot.lacks_settings {
            let problem = format!(
                "topic {name} caches writes, so a power cut of its brokers can lose acknowledged records"
            );
            self.find("write-caching", problem, format!("{alter} --config write.caching=false"));
        }
        self.racks(&partitions);
    }

    fn racks(&mut self, partitions: &[(PartitionId, &std::sync::Arc<Partition>)]) {
        let image = self.image;
        if image.brokers.values().all(|it| it.rack.is_none()) {
            return;
        }
        let racks = image.racks_among(&Vec::from_iter(image.brokers.keys().copied()));
        let (mut narrow, mut exposed) = (Vec::new(), Vec::new());
        for (id, partition) in partitions {
            let replicas = partition.target();
            let outside =
                |of: &NodeId| replicas.iter().filter(|&&it| image.rack_of(it) != image.rack_of(*of)).count();
            if image.racks_among(replicas) < racks.min(replicas.len()) {
                narrow.push(*id);
            } else if replicas
                .iter()
                .map(outside)
                .any(|left| left < partition.min_isr.into() && left + 1 < replicas.len())
            {
                exposed.push(*id);
            }
        }
        for (ids, fix) in [
            (narrow, "highwater partitions rebalance"),
            (exposed, "add a broker in another rack, then highwater partitions rebalance"),
        ] {
            if !ids.is_empty() {
                self.find(
                    "replicas-share-rack",
                    format!("replicas share a rack: {}", image.names_of(&ids)),
                    fix,
                );
            }
        }
    }

    fn voters(&mut self) {
        let (liveness, mut racks) = (self.snapshot.voter_liveness(), BTreeMap::<_, Vec<_>>::new());
        for &id in liveness.keys() {
            self.snapshot.rack_of(id).into_iter().for_each(|rack| racks.entry(rack).or_default().push(id));
        }
        for (rack, voters) in
            racks.into_iter().filter(|(_, it)| it.len() > 1 && it.len() * 2 >= liveness.len())
        {
            let problem = format!("voters {voters:?} share rack {rack}, whose loss would cost the quorum");
            self.find(
                "voters-share-rack",
                problem,
                "kafka-metadata-quorum.sh add-controller for one in another rack, then remove-controller",
            );
        }
    }

    fn writers(&mut self) {
        let recent = self
            .snapshot
            .brokers
            .values()
            .flatten()
            .flat_map(|it| &it.weak_acks_producers)
            .filter(|it| it.age_ms < HOUR_MS as u64);
        for (id, writer) in BTreeMap::from_iter(recent.map(|it| (it.topic, it))) {
            let is_replicated = self.image.partitions_of(id).any(|(_, it)| it.replicas.len() > 1);
            if let Some(topic) = self.image.topics.get(&id).filter(|_| is_replicated) {
                let (client, acks) = (&writer.client_id, writer.acks);
                let problem = format!(
                    "client {client:?} writes to {} with acks={acks}, so a leader's crash loses records",
                    topic.name
                );
                self.find("weak-acks", problem, "set acks=all in that producer");
            }
        }
    }

    fn flapping(&mut self, now_ms: i64) {
        let mut evictions = BTreeMap::<_, usize>::new();
        for event in self
            .image
            .history
            .of_partitions()
            .filter(|it| it.kind == Event::LAG && it.time_ms > now_ms - HOUR_MS)
        {
            event
                .nodes
                .iter()
                .for_each(|&node| *evictions.entry((node, &event.topic, event.index)).or_default() += 1);
        }
        let flapping = BTreeSet::from_iter(
            evictions.iter().filter(|(_, it)| **it >= EVICTIONS_THAT_FLAP).map(|(key, _)| key.0),
        );
        let fix = "raise replica.lag.time.max.ms in the brokers' files (the default is 30000), and restart them in turn";
        for node in flapping {
            let problem = format!("broker {node} keeps leaving ISRs for lag; see `highwater events {node}`");
            self.find("isr-flaps", problem, format!("mend its disk or network, or {fix}"));
        }
        let limits = self.snapshot.brokers.values().flatten().map(|it| it.lag_limit_ms);
        if let Some(limit) = limits.min().filter(|&it| it < LOWEST_LAG_LIMIT_MS) {
            self.find(
                "lag-limit-low",
                format!("replica.lag.time.max.ms is {limit}, so a short pause evicts a follower"),
                fix,
            );
        }
    }

    fn leaders(&mut self) {
        let image = self.image;
        let is_open = |&id: &NodeId| {
            image.is_active(id) && image.maintenance_state_of(id) == MaintenanceState::InService
        };
        let mut led =
            BTreeMap::from_iter(image.brokers.keys().copied().filter(is_open).map(|id| (id, 0usize)));
        let mut are_displaced = false;
        for partition in image.partitions.values() {
            partition.leader.and_then(|id| led.get_mut(&id)).into_iter().for_each(|count| *count += 1);
            let first = partition.replicas[0];
            are_displaced |=
                partition.leader != Some(first) && partition.isr.contains(&first) && is_open(&first);
        }
        let (Some((idlest, least)), Some((busiest, most))) =
            (led.iter().min_by_key(|it| it.1), led.iter().max_by_key(|it| it.1))
        else {
            return;
        };
        if most - least > 1 + most / 5 && led.len() == image.brokers.len() {
            let problem =
                format!("broker {busiest} leads {most} partitions, and broker {idlest} leads {least}");
            self.find(
                "uneven-leaders",
                problem,
                if are_displaced { "highwater partitions elect" } else { "highwater partitions rebalance" },
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use cluster::metadata::Record;
    use wire::inspect::{DescribeBrokerResponse, DiskDescription};

    use super::*;

    fn finds(snapshot: &ClusterSnapshot, now_ms: i64, code: &str) -> bool {
        check(snapshot, now_ms).iter().any(|it| it.code == code)
    }

    #[test]
    fn a_disk_is_filling_from_85_percent_on() {
        for (available_bytes, is_filling) in [(16, false), (15, true)] {
            let disks = vec![DiskDescription { total_bytes: 100, available_bytes, ..Default::default() }];
            let brokers = [(NodeId(1), Ok(DescribeBrokerResponse { disks, ..Default::default() }))].into();
            assert_eq!(
                finds(&ClusterSnapshot { brokers, ..ClusterSnapshot::default() }, 0, "disk-filling"),
                is_filling
            );
        }
    }

    #[test]
    fn three_evictions_within_an_hour_are_flapping() {
        let mut snapshot = ClusterSnapshot::default();
        for time_ms in 1..=3 {
            assert!(!finds(&snapshot, HOUR_MS, "isr-flaps"));
            let event = Event::of_topic(Event::LAG, "orders", String::new());
            snapshot.image.apply(Record::Event(Arc::new(Event {
                time_ms,
                index: 0,
                nodes: vec![NodeId(3)],
                ..event
            })));
        }
        assert!(finds(&snapshot, HOUR_MS, "isr-flaps") && !finds(&snapshot, HOUR_MS + 1, "isr-flaps"));
    }
}
