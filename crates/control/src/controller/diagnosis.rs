//! Weighs the brokers' complaints against each other.
//!
//! A slow broker sees everyone else as slow, and a slow network slows all. So a complaint counts only if its sender
//! blames a single zone: one rack, or one broker in a cluster without racks.
//!
//! Example: the link of broker 3 becomes slow. Brokers 1 and 2 each complain of broker 3, and broker 3 complains of
//! them both. Its complaints are discarded, the other two agree, and broker 3 is found slow.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cluster::config::StallConfig;
use cluster::metadata::{Image, Impairment};
use wire::NodeId;
use wire::peer::{Complaint, Symptom};

/// A leader is deposed on no single broker's word, because that broker may be the slow one.
const WITNESSES: usize = 2;

/// What the controller has lately heard.
pub struct Testimony<'a> {
    pub image: &'a Image,
    pub rules: StallConfig,
    /// The complaints of each active broker that is sending heartbeats.
    pub complaints: BTreeMap<NodeId, &'a [Complaint]>,
    /// The brokers whose heartbeat is overdue by the stall limit, and how long each has been silent.
    pub overdue: BTreeMap<NodeId, Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    /// `Impairment::None` if the evidence is only enough to prolong a probation.
    pub impairment: Impairment,
    pub evidence: Vec<String>,
}

/// Brokers that may be left out together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Zone<'a> {
    Rack(&'a str),
    Broker(NodeId),
}

pub fn zone_of(image: &Image, broker: NodeId) -> Zone<'_> {
    let has_other_racks =
        |rack: &&str| image.brokers.values().any(|other| other.rack.as_deref() != Some(rack));
    image.rack_of(broker).filter(has_other_racks).map_or(Zone::Broker(broker), Zone::Rack)
}

impl Testimony<'_> {
    /// `None` if nothing counts against the broker.
    pub fn diagnose(&self, broker: NodeId) -> Option<Diagnosis> {
        if let Some(evidence) = self.silence(broker) {
            return Some(Diagnosis { impairment: Impairment::Silent, evidence: vec![evidence] });
        }
        let findings = [self.lateness(broker), self.slow_disk(broker), self.held_commits(broker)];
        findings.into_iter().flatten().filter(|_| self.rules.leaves_out_slow).reduce(|mut all, next| {
            all.impairment = all.impairment.and(next.impairment);
            all.evidence.extend(next.evidence);
            all
        })
    }

    /// Why the active controller on `node` is slow, if most of the brokers elsewhere find it so.
    pub fn slow_controller(&self, node: NodeId) -> Option<String> {
        let accusers =
            self.accusers(node, Symptom::SlowController, |witness, it| witness != node && it.is_lasting);
        (self.rules.leaves_out_slow && self.is_majority(node, &accusers)).then(|| {
            format!("it answers the heartbeats of {} up to {} ms late", names(&accusers), longest(&accusers))
        })
    }

    pub fn has_full_disk(&self, broker: NodeId) -> bool {
        !self.accusers(broker, Symptom::FullDisk, |_, _| true).is_empty()
    }

    fn silence(&self, broker: NodeId) -> Option<String> {
        let unanswered = self.accusers(broker, Symptom::Silent, |_, _| true);
        if let Some(silence) = self.overdue.get(&broker) {
            return (self.rules.replaces_silent && self.is_majority(broker, &unanswered)).then(|| {
                let (silence, waited) = (silence.as_millis(), longest(&unanswered));
                format!(
                    "it has sent no heartbeat for {silence} ms, and has left {} unanswered for {waited} ms",
                    names(&unanswered)
                )
            });
        }
        let stuck = self.accusers(broker, Symptom::Stuck, |_, _| true);
        let is_agreed = stuck.len() >= WITNESSES && self.is_majority(broker, &stuck);
        (self.rules.leaves_out_slow && is_agreed).then(|| {
            format!(
                "it sends heartbeats, but has left {} unanswered for {} ms",
                names(&stuck),
                longest(&stuck)
            )
        })
    }

    fn lateness(&self, broker: NodeId) -> Option<Diagnosis> {
        let accusers = self.accusers(broker, Symptom::Late, |witness, _| self.blames_one_zone(witness));
        let is_lasting = accusers.iter().filter(|(_, complaint)| complaint.is_lasting).count() >= WITNESSES;
        (accusers.len() >= WITNESSES).then(|| Diagnosis {
            impairment: if is_lasting { Impairment::Slow } else { Impairment::None },
            evidence: vec![format!("it answers {} up to {} ms late", names(&accusers), longest(&accusers))],
        })
    }

    fn slow_disk(&self, broker: NodeId) -> Option<Diagnosis> {
        // Syncs that are only somewhat slow must not keep a broker out of the ISRs for good.
        let counts = |_, own: &Complaint| own.is_lasting || !self.image.impairment_of(broker).leaves_isrs();
        let &(_, own) = self.accusers(broker, Symptom::SlowDisk, counts).first()?;
        let all = self.complaints.values().copied().flatten();
        self.is_one_zone(all.filter(|complaint| complaint.symptom == Symptom::SlowDisk)).then(|| Diagnosis {
            impairment: if own.is_lasting { Impairment::SlowDisk } else { Impairment::None },
            evidence: vec![format!("its syncs take {} ms", own.millis)],
        })
    }

    fn held_commits(&self, broker: NodeId) -> Option<Diagnosis> {
        let is_credible =
            |witness, _: &Complaint| self.blames_one_zone(witness) && self.lateness(witness).is_none();
        let accusers = self.accusers(broker, Symptom::HoldsUpCommits, is_credible);
        (!accusers.is_empty()).then(|| Diagnosis {
            impairment: Impairment::Lagging,
            evidence: vec![format!(
                "it took {} ms longer than another follower to copy from {}",
                longest(&accusers),
                names(&accusers)
            )],
        })
    }

    fn accusers(
        &self,
        broker: NodeId,
        symptom: Symptom,
        counts: impl Fn(NodeId, &Complaint) -> bool,
    ) -> Vec<(NodeId, Complaint)> {
        let all = self.complaints.iter().flat_map(|(&witness, all)| all.iter().map(move |&it| (witness, it)));
        all.filter(|(witness, it)| it.against == broker && it.symptom == symptom && counts(*witness, it))
            .collect()
    }

    fn blames_one_zone(&self, witness: NodeId) -> bool {
        let is_of_a_peer = |complaint: &&Complaint| {
            matches!(complaint.symptom, Symptom::HoldsUpCommits | Symptom::Late | Symptom::Silent)
        };
        self.is_one_zone(self.complaints[&witness].iter().filter(is_of_a_peer))
    }

    fn is_one_zone<'c>(&self, complaints: impl Iterator<Item = &'c Complaint>) -> bool {
        let blamed = complaints.map(|complaint| complaint.against).filter(|&id| self.image.is_active(id));
        BTreeSet::from_iter(blamed.map(|id| zone_of(self.image, id))).len() <= 1
    }

    /// A broker whose heartbeat is overdue is no witness, but still counts. So a controller that is itself the slow
    /// node, and hears only its own broker in time, deposes nobody.
    fn is_majority(&self, accused: NodeId, accusers: &[(NodeId, Complaint)]) -> bool {
        let witnesses = accusers.iter().filter(|(id, _)| *id != accused && !self.overdue.contains_key(id));
        let others = self.image.brokers.keys().filter(|&&id| id != accused && self.image.is_active(id));
        witnesses.count() * 2 > others.count()
    }
}

fn names(accusers: &[(NodeId, Complaint)]) -> String {
    match Vec::from_iter(accusers.iter().map(|&(id, _)| id))[..] {
        [only] => format!("broker {only}"),
        ref all => format!("brokers {all:?}"),
    }
}

fn longest(accusers: &[(NodeId, Complaint)]) -> u32 {
    accusers.iter().map(|(_, complaint)| complaint.millis).max().unwrap_or(0)
}
