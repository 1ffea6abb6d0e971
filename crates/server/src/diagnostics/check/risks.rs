//! Findings about what could go wrong: layouts, settings and clients that would not survive a failure.

use std::collections::{BTreeMap, BTreeSet};

use cluster::config::TopicConfig;
use cluster::metadata::{Event, MaintenanceState, Partition, Topic};
use wire::{NodeId, PartitionId};

use super::{Audit, HOUR_MS};

/// With a lower lag limit, a single pause of a follower or of its disk drops the follower from the ISR.
const LOWEST_LAG_LIMIT_MS: u64 = 2000;
const EVICTIONS_THAT_FLAP: usize = 3;

impl Audit<'_> {
    pub(super) fn topic(&mut self, topic: &Topic) {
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
        if image.caches_writes(topic.id, &weakest.replicas) && !self.snapshot.lacks_settings {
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
                self.find_in(
                    &ids,
                    "replicas-share-rack",
                    format!("replicas share a rack: {}", image.names_of(&ids)),
                    fix,
                );
            }
        }
    }

    pub(super) fn voters(&mut self) {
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

    pub(super) fn writers(&mut self) {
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

    pub(super) fn flapping(&mut self, now_ms: i64) {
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
            self.find("isr-flaps", problem, "mend its disk or network, or raise replica.stall.time.max.ms");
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

    pub(super) fn quick_rules(&mut self) {
        let brokers =
            self.snapshot.brokers.iter().filter_map(|(&id, answer)| Some((id, answer.as_ref().ok()?)));
        let brokers = brokers.map(|(id, it)| (id, [it.tolerates_slowness, it.tolerates_silence]));
        let profiles =
            self.snapshot.quorum.iter().filter(|_| !self.snapshot.lacks_settings).flat_map(|it| &it.profiles);
        let nodes = BTreeMap::from_iter(
            profiles.map(|(&id, it)| (id, [it.tolerates_slowness, it.tolerates_silence])).chain(brokers),
        );
        let rules = [
            ("replica.lag.time.max.ms", "a slow follower holds up commits"),
            ("broker.session.timeout.ms", "a silent leader keeps its partitions"),
        ];
        for (place, (setting, effect)) in rules.into_iter().enumerate() {
            let ids = Vec::from_iter(nodes.iter().filter(|(_, are_off)| are_off[place]).map(|(&id, _)| id));
            if !ids.is_empty() {
                let problem = format!("nodes {ids:?} set {setting}, so {effect} for that long");
                let fix = format!(
                    "remove {setting} from their files, or add replica.stall.time.max.ms, and restart them in turn"
                );
                self.find("quick-rule-off", problem, fix);
            }
        }
    }

    pub(super) fn leaders(&mut self) {
        let image = self.image;
        let is_open = |&id: &NodeId| {
            self.snapshot.is_up(id)
                && !image.impairment_of(id).is_some()
                && image.maintenance_state_of(id) == MaintenanceState::InService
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
