//! Predicts what losing some nodes would do, by running the controller's rules on a copy of the metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cluster::config::{NodeConfig, Settings, Sources};
use cluster::metadata::{Broker, BrokerState, Election, Image, Partition, Record};
use wire::peer::{LogReport, Proposed};
use wire::{NodeId, PartitionId, platform};

use super::{Controller, Draft};

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub nodes: BTreeSet<NodeId>,
    /// If true, the nodes keep their disks and lose only unsynced data. If false, the disks are lost too.
    pub is_power_cut: bool,
    /// Each voter, and whether it is running now.
    pub voters: BTreeMap<NodeId, bool>,
    /// No controller is active now.
    pub lacks_quorum: bool,
    /// Brokers that are down already, although the metadata does not say so.
    pub unanswered: BTreeSet<NodeId>,
    /// Partitions that commit nothing now, although the metadata does not say so.
    pub stalled: BTreeSet<PartitionId>,
    /// The topic defaults in the active controller's file.
    pub defaults: Settings,
}

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Offline,
    /// The partition has a leader, but cannot commit.
    ReadOnly,
    Writable,
}

/// A partition's state while the nodes are away, after the remaining replicas have caught up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fate {
    pub service: Service,
    pub leader: Option<NodeId>,
    /// Records that were acknowledged with acks=all could be gone for good.
    pub may_lose: bool,
    pub reason: &'static str,
}

#[derive(Debug)]
pub struct Forecast {
    pub voters_left: usize,
    pub has_quorum: bool,
    pub partitions: BTreeMap<PartitionId, Fate>,
}

pub fn forecast(image: &Image, question: &Question) -> Forecast {
    let is_left = |id: &NodeId| !question.nodes.contains(id) && !question.unanswered.contains(id);
    let voters_left = question.voters.iter().filter(|&(id, &runs)| runs && is_left(id)).count();
    let has_quorum = !question.lacks_quorum && voters_left * 2 > question.voters.len();
    let mut config = NodeConfig::load(&Sources::default()).expect("the defaults are valid").0;
    config.explicit = question.defaults.clone();
    let mut controller = Controller::new(config, image, platform::now());
    let mut draft = Draft::without_events(image.clone());
    for broker in image.brokers.values().filter(|it| !is_left(&it.id)) {
        draft.write(Record::Broker(Arc::new(Broker { state: BrokerState::Fenced, ..Broker::clone(broker) })));
    }

    let fate = |(&id, before): (&PartitionId, &Arc<Partition>)| {
        let (service, leader, reason, is_unclean) = if has_quorum {
            let is_unclean = controller.play_out(&mut draft, id);
            let (service, reason) = with_elections(&draft.image().partitions[&id]);
            (service, draft.image().partitions[&id].leader, reason, is_unclean)
        } else {
            let (service, reason) = without_elections(before, is_left);
            (service, before.leader.filter(is_left), reason, false)
        };
        let (service, reason) = match service {
            Service::Writable if question.stalled.contains(&id) => {
                (Service::ReadOnly, "its writes are stalled already")
            }
            _ => (service, reason),
        };
        let loss = loss(image, id, question, is_unclean).or_else(|| {
            (may_be_overtaken(image, before, question) && controller.allows_unclean_election(image, id))
                .then_some("an unclean election would follow if a replica that lacks commits returns first")
        });
        (id, Fate { service, leader, may_lose: loss.is_some(), reason: loss.unwrap_or(reason) })
    };
    Forecast { voters_left, has_quorum, partitions: image.partitions.iter().map(fate).collect() }
}

impl Controller {
    /// Runs one partition's election, and simulates the brokers' log reports and ISR expansion. Returns
    /// whether the election was unclean.
    fn play_out(&mut self, draft: &mut Draft, id: PartitionId) -> bool {
        self.change(draft, id, "", |_| ());
        let (image, partition) = (draft.image().clone(), draft.image().partitions[&id].clone());
        let running = partition.replicas_where(|&it| image.is_active(it));
        let running = Vec::from_iter(running.into_iter().map(|it| (it, image.brokers[&it].epoch)));
        if partition.leader.is_none() {
            let log = Some(LogReport { leader_epoch: partition.leader_epoch, ..LogReport::default() });
            self.logs = [(id, running.iter().map(|&(it, epoch)| (it, (epoch, log))).collect())].into();
            self.change(draft, id, "", |_| ());
        }
        let elected = draft.image().partitions[&id].clone();
        if elected.leader.is_some() {
            self.change(draft, id, "", |next| next.consider(&Proposed::Expand(running)));
        }
        partition.leader.is_none() && elected.leader.is_some() && elected.election == Election::Unclean
    }
}

fn with_elections(after: &Partition) -> (Service, &'static str) {
    if after.leader.is_none() {
        (Service::Offline, "no replica that holds every commit is running")
    } else if after.isr.len() < after.min_isr.into() {
        (Service::ReadOnly, "fewer replicas are left than min.insync.replicas")
    } else if after.is_under_min_isr() {
        (Service::ReadOnly, "fewer racks are left than min.insync.racks")
    } else {
        (Service::Writable, "enough replicas are left")
    }
}

fn without_elections(before: &Partition, is_left: impl Fn(&NodeId) -> bool) -> (Service, &'static str) {
    if before.leader.filter(&is_left).is_none() {
        (Service::Offline, "its leader is gone, and no quorum can elect another")
    } else if !before.isr.iter().all(is_left) {
        (Service::ReadOnly, "a replica in sync is gone, and no quorum can shrink the ISR")
    } else if before.is_under_min_isr() {
        (Service::ReadOnly, "too few replicas are in sync, and no quorum can add one")
    } else {
        (Service::Writable, "its leader and its whole ISR are left")
    }
}

/// Whether no replica with every commit would be running, while one that lacks some could start.
fn may_be_overtaken(image: &Image, partition: &Partition, question: &Question) -> bool {
    let is_hit = |id: &NodeId| question.nodes.contains(id);
    let is_complete = |id: &NodeId| partition.trusts(*id) && (question.is_power_cut || !is_hit(id));
    let replicas = &partition.replicas;
    replicas.iter().any(is_hit)
        && !replicas.iter().all(is_complete)
        && !replicas.iter().any(|id| is_complete(id) && !is_hit(id) && image.is_active(*id))
}

/// Why acknowledged records could be lost, if they could.
fn loss(image: &Image, id: PartitionId, question: &Question, is_unclean: bool) -> Option<&'static str> {
    let partition = &image.partitions[&id];
    let is_lost = |id: &NodeId| question.nodes.contains(id);
    let complete = partition.replicas_where(|&it| partition.trusts(it));
    // With the ISR and the ELR empty, any of the replicas to compare may hold the only copy of a commit.
    let hits_all = if complete.is_empty() {
        partition.to_compare().iter().any(is_lost)
    } else {
        complete.iter().all(is_lost)
    };
    if is_unclean {
        Some("an unclean election would choose a replica that is out of sync")
    } else if !hits_all {
        None
    } else if !question.is_power_cut {
        Some("every complete copy is on those nodes")
    } else {
        image
            .caches_writes(id.topic, &partition.replicas)
            .then_some("every complete copy loses power, and the topic has write.caching=true")
    }
}
