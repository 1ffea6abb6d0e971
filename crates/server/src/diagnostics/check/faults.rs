//! Findings about what is wrong now.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use cluster::metadata::{BrokerState, Event, FORMAT, Health, Loss, MaintenanceState, Partition, is_internal};
use wire::{NodeId, PartitionId};

use super::Audit;
use crate::diagnostics::{Trouble, bytes};

const FULL_PERCENT: u64 = 85;

impl Audit<'_> {
    pub(super) fn losses(&mut self) {
        let image = self.image;
        let mut final_by_topic = BTreeMap::<_, Vec<&Loss>>::new();
        for loss in image.losses.values() {
            match loss.is_final {
                true => {
                    let topic = &image.topics[&loss.partition.topic].name;
                    final_by_topic.entry((topic, loss.is_of_mirror)).or_default().push(loss)
                }
                false => self.loss(loss),
            }
        }
        // A power cut can touch every partition, so these are told by topic.
        for ((topic, is_of_mirror), losses) in final_by_topic {
            let mut ids = Vec::from_iter(losses.iter().map(|loss| loss.partition));
            ids.dedup();
            let groups = BTreeSet::from_iter(losses.iter().flat_map(|loss| loss.groups.keys()));
            let readers = readers(groups.into_iter().map(|id| id.escape_debug().to_string()).collect());
            let cause = match is_of_mirror {
                true => "they were promoted by force",
                false => "no replica is known to have kept them",
            };
            let problem = format!(
                "{} may have lost their newest records, since {cause}; {readers}",
                image.names_of(&ids)
            );
            let fix = format!(
                "see `highwater events {topic}` for the offsets, write the records again if you have them, then highwater \
                 partitions salvage {topic} --dismiss"
            );
            self.find_in(&ids, "lost-records", problem, fix);
        }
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
        let readers = readers(groups);
        let fix = match loss.set_aside_on.is_empty() {
            true => format!(
                "start its other replicas, which set the records aside; or highwater partitions salvage {name} --dismiss"
            ),
            false => format!("highwater partitions salvage {name}; then the same with --dismiss"),
        };
        let occasion = match loss.is_of_mirror {
            true => "when it was cut back to match its mirror's source".into(),
            false => format!("in the election of epoch {}", loss.leader_epoch),
        };
        self.find_in(
            &[loss.partition],
            "lost-records",
            format!("{name} {extent} {occasion}; {readers}"),
            fix,
        );
    }

    pub(super) fn nodes(&mut self) {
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
                Some(broker) => broker.state != BrokerState::Stopping && !self.snapshot.is_up(node),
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

    pub(super) fn slow_nodes(&mut self) {
        let image = self.image;
        for broker in
            image.brokers.values().filter(|it| it.impairment.is_some() && self.snapshot.is_up(it.id))
        {
            let (id, events) = (broker.id, image.history.after(0));
            let latest = events
                .iter()
                .rfind(|event| event.kind == Event::SLOW && event.text.starts_with(&format!("broker {id} ")));
            let problem = latest
                .map_or_else(|| format!("broker {id} is {}", broker.impairment), |event| event.text.clone());
            self.find(
                "slow-node",
                problem,
                "mend its disk, CPU or network; it returns by itself once it keeps pace",
            );
        }
    }

    pub(super) fn health(&mut self) {
        self.stoppages();
        let (image, verdict) = (self.image, self.snapshot.verdict());
        let those = |health: Health, test: &dyn Fn(&Partition) -> bool| {
            let found =
                image.partitions.iter().filter(|(id, it)| verdict.health(**id, it) == health && test(it));
            let found = Vec::from_iter(found);
            let ids = Vec::from_iter(found.iter().map(|(id, _)| **id));
            let out = BTreeSet::from_iter(
                found.iter().flat_map(|(_, it)| it.replicas_where(|id| !it.isr.contains(id))),
            );
            let wait = Vec::from_iter(out.iter().map(|id| format!("highwater nodes wait {id}")));
            (!ids.is_empty()).then(|| (image.names_of(&ids), ids, wait.join("; ")))
        };
        if let Some((names, ids, wait)) = those(Health::UnderMinIsr, &|_| true) {
            let problem = format!("under their minimum, and refusing acks=all writes: {names}");
            self.find_in(&ids, "under-min-isr", problem, format!("mend their nodes, then {wait}"));
        }
        let has_no_spare = |it: &Partition| {
            it.isr.iter().any(|gone| !it.can_commit_with(it.isr.iter().copied().filter(|id| id != gone)))
        };
        if let Some((names, ids, wait)) = those(Health::UnderReplicated, &has_no_spare) {
            let problem = format!("at their minimum, so that one more failure stops writes: {names}");
            self.find_in(&ids, "at-min-isr", problem, format!("mend their nodes, then {wait}"));
        }
    }

    /// Partitions that are offline or stalled. Those with the same cause share a finding.
    fn stoppages(&mut self) {
        let (image, verdict) = (self.image, self.snapshot.verdict());
        let mut leaderless = Vec::new();
        let mut by_cause = BTreeMap::<(Health, Trouble), Vec<PartitionId>>::new();
        for (&id, partition) in &image.partitions {
            let health = verdict.health(id, partition);
            if partition.leader.is_none() {
                leaderless.push(id);
            } else if let Health::Offline | Health::Stalled = health
                && let Some(trouble) = verdict.trouble(id, partition)
            {
                by_cause.entry((health, trouble)).or_default().push(id);
            }
        }
        let order = |id: &&PartitionId| {
            let topic = &image.topics[&id.topic].name;
            (is_internal(topic), topic, id.index)
        };
        if let Some(&first) = leaderless.iter().min_by_key(order) {
            let fix = format!(
                "start their brokers; if those are gone, highwater partitions recover {}",
                image.name_of(first)
            );
            self.find_in(&leaderless, "offline", format!("no leader: {}", image.names_of(&leaderless)), fix);
        }
        for ((health, trouble), ids) in by_cause {
            let code = if health == Health::Offline { "offline" } else { "stalled" };
            self.find_in(&ids, code, format!("{}: {}", image.names_of(&ids), trouble.cause), trouble.remedy);
        }
    }

    pub(super) fn addresses(&mut self) {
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
                        report.unreachable.iter().filter(|(peer, _)| self.snapshot.is_up(*peer))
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

    pub(super) fn disks(&mut self) {
        for (id, report) in &self.snapshot.brokers {
            for disk in report.iter().flat_map(|it| &it.disks) {
                let (path, free) = (&disk.path, disk.available_bytes);
                let percent =
                    100 - (u128::from(free) * 100 / u128::from(disk.total_bytes.max(1))).min(100) as u64;
                let is_full = self.snapshot.observation.full_disks.contains(&(*id, path.clone()));
                if disk.is_failed {
                    self.find(
                        "disk-failed",
                        format!("{path} on broker {id} has failed"),
                        "replace the disk, and restart the broker",
                    );
                } else if percent >= FULL_PERCENT || is_full {
                    let own = self.snapshot.replicas.iter().filter(|((_, node), _)| node == id);
                    let largest = own
                        .max_by_key(|(_, it)| it.size_bytes)
                        .and_then(|((id, _), _)| self.image.topics.get(&id.topic));
                    let fix = largest.map_or("free some space".into(), |topic| {
                        format!("highwater topics alter {} --config retention.bytes=BYTES, or add a broker and rebalance", topic.name)
                    });
                    let refusal = if is_full { ", and takes no more records" } else { "" };
                    self.find(
                        "disk-filling",
                        format!(
                            "{path} on broker {id} is {percent}% full, with {} left{refusal}",
                            bytes(free)
                        ),
                        fix,
                    );
                }
            }
        }
    }
}

fn readers(groups: Vec<String>) -> String {
    match groups.is_empty() {
        true => "no group is known to have read them".into(),
        false => format!(
            "these groups had read them, and may skip the records written in their place: {}",
            groups.join(", ")
        ),
    }
}
