//! Chooses brokers for new partitions: different racks first, then an even load.

use std::sync::Arc;

use cluster::metadata::{Broker, BrokerState, Image, MaintenanceState};
use wire::{NodeId, TopicId};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    of_topic: usize,
    in_all: usize,
}

impl Load {
    fn add(&mut self, more: Self) {
        self.of_topic += more.of_topic;
        self.in_all += more.in_all;
    }
}

struct Candidate {
    id: NodeId,
    rack: Option<String>,
    is_down: bool,
    is_drained: bool,
    is_retired: bool,
    leaders: Load,
    replicas: Load,
}

pub struct Placer(Vec<Candidate>);

impl Placer {
    /// Brokers that are down are candidates too. Otherwise a partition that is created while a rack is down
    /// would stay out of that rack permanently.
    pub fn new(image: &Image) -> Self {
        let candidate = |broker: &Arc<Broker>| Candidate {
            id: broker.id,
            rack: broker.rack.clone(),
            is_down: broker.state != BrokerState::Active,
            is_drained: image.maintenance_state_of(broker.id) == MaintenanceState::Drained,
            is_retired: image.maintenance_state_of(broker.id) == MaintenanceState::Retired,
            leaders: Load::default(),
            replicas: Load::default(),
        };
        let mut placer = Self(image.brokers.values().map(candidate).collect());
        for (_, partition) in image.partitions.iter().filter(|(id, _)| !image.deleted.contains(id.topic)) {
            placer.count(&partition.replicas, Load { of_topic: 0, in_all: 1 });
        }
        placer
    }

    /// How many brokers take new replicas.
    pub fn room(image: &Image) -> usize {
        image
            .brokers
            .keys()
            .filter(|&&id| image.maintenance_state_of(id) != MaintenanceState::Retired)
            .count()
    }

    /// Starts placing a topic. Balancing this topic's partitions takes priority over the brokers' total load.
    pub fn begin(&mut self, image: &Image, topic: TopicId) {
        for candidate in &mut self.0 {
            (candidate.leaders.of_topic, candidate.replicas.of_topic) = (0, 0);
        }
        for (_, partition) in image.partitions_of(topic) {
            self.count(partition.target(), Load { of_topic: 1, in_all: 0 });
        }
    }

    /// Chooses the replicas of a new partition, leader first. The cluster must have at least
    /// `copies` brokers.
    pub fn place(&mut self, copies: usize) -> Vec<NodeId> {
        let leader = self
            .0
            .iter()
            .min_by_key(|it| (it.is_retired, it.is_down, it.is_drained, it.leaders, it.replicas));
        let chosen = self.fill(vec![leader.expect("the cluster has a broker")], copies);
        let mut replicas: Vec<_> = chosen.iter().map(|it| it.id).collect();
        // The second replica leads after a failure. Rotate the followers, so that a failed broker's
        // partitions do not all go to the same broker.
        replicas[1..].sort();
        replicas[1..].rotate_left(chosen[0].leaders.in_all.checked_rem(copies - 1).unwrap_or(0));
        self.count(&replicas, Load { of_topic: 1, in_all: 1 });
        replicas
    }

    /// Adds replicas to `kept` until there are `copies` of them.
    pub fn extend(&mut self, kept: &[NodeId], copies: usize) -> Vec<NodeId> {
        let chosen = self.fill(self.0.iter().filter(|it| kept.contains(&it.id)).collect(), copies);
        let added: Vec<_> = chosen[kept.len()..].iter().map(|it| it.id).collect();
        for candidate in self.0.iter_mut().filter(|it| added.contains(&it.id)) {
            candidate.replicas.add(Load { of_topic: 1, in_all: 1 });
        }
        [kept, &added].concat()
    }

    fn fill<'a>(&'a self, mut chosen: Vec<&'a Candidate>, copies: usize) -> Vec<&'a Candidate> {
        while chosen.len() < copies {
            let shares_rack = |it: &Candidate| {
                chosen.iter().filter(|other| it.rack.is_some() && other.rack == it.rack).count()
            };
            let free = self.0.iter().filter(|it| chosen.iter().all(|other| other.id != it.id));
            let next = free.min_by_key(|it| (it.is_retired, shares_rack(it), it.is_down, it.replicas));
            chosen.push(next.expect("there are enough brokers"));
        }
        chosen
    }

    fn count(&mut self, replicas: &[NodeId], load: Load) {
        for (place, id) in replicas.iter().enumerate() {
            if let Ok(index) = self.0.binary_search_by_key(id, |it| it.id) {
                self.0[index].replicas.add(load);
                if place == 0 {
                    self.0[index].leaders.add(load);
                }
            }
        }
    }
}
