//! Injects faults, aims them where they hurt, and ends each after a while.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::metadata::Health;
use log::sim::{Call, Crash};
use rand::Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use tokio::sync::watch;
use wire::peer::{AlterPartitionsRequest, FetchMetadataRequest, HeartbeatRequest, ReplicaFetchRequest};
use wire::{NodeId, Request};

use super::fault::Fault;
use super::plan::{Plan, pick};
use crate::check::budget::{Harm, Harms};
use crate::clients::Pace;
use crate::world::bucket::{Mood, SimBucket};
use crate::world::net::Traffic::{Answers, Requests};
use crate::world::net::{CLIENTS, Cut};
use crate::world::{Cluster, Millis, Topic, trace};

const FAULTS_PER_RUN: usize = 16;
/// How often a fault is drawn anew, if it would exceed the budget.
const DRAWS: usize = 10;
const HOUR_MS: i64 = 3_600_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    Any,
    /// The controller has just committed something.
    Decision,
    /// A leader has just proposed a follower for the ISR.
    Proposal,
}

/// A leader, and a follower that it has proposed.
fn joiner(cluster: &Cluster, topics: &[Topic]) -> Option<(NodeId, NodeId)> {
    let checker = cluster.checker.lock();
    topics.iter().find_map(|topic| {
        let leader = checker.image().partitions[&topic.id].leader?;
        let view = checker.view(topic.id, leader)?;
        Some((leader, *view.maximal_isr.iter().find(|id| !view.state.isr.contains(id))?))
    })
}

/// What is still to be mended, and when.
#[derive(Default)]
pub struct Remedies(BTreeMap<Millis, Vec<Remedy>>);

enum Remedy {
    Start(NodeId),
    Resume(NodeId),
    EndStutter(NodeId),
    /// With what the disk's fault can do at any moment until then.
    MendDisk(NodeId, Option<Harm>),
    MendLinks(Vec<Cut>),
    SpeedUp(NodeId),
}

pub struct Nemesis<'a> {
    cluster: &'a mut Cluster,
    plan: &'a Plan,
    topics: &'a [Topic],
    pace: &'a watch::Sender<Pace>,
    bucket: Option<&'a SimBucket>,
    remedies: BTreeMap<Millis, Vec<Remedy>>,
}

impl<'a> Nemesis<'a> {
    pub fn new(
        cluster: &'a mut Cluster,
        plan: &'a Plan,
        topics: &'a [Topic],
        pace: &'a watch::Sender<Pace>,
    ) -> Self {
        Self { cluster, plan, topics, pace, bucket: None, remedies: BTreeMap::new() }
    }

    /// The bucket gets a new mood with each fault.
    pub fn with_bucket(self, bucket: &'a SimBucket) -> Self {
        Self { bucket: Some(bucket), ..self }
    }

    pub fn run(mut self) {
        self.inject_faults(FAULTS_PER_RUN);
        self.wait(self.plan.session * 2, Moment::Any);
    }

    /// Goes on where an earlier call has left off, and returns what is not mended yet.
    pub fn strike(mut self, faults: usize, earlier: Remedies) -> Remedies {
        self.remedies = earlier.0;
        self.inject_faults(faults);
        Remedies(self.remedies)
    }

    /// As `strike`, but after one fault in three everything heals for a while. That is for work which needs many
    /// partitions to have leaders at once.
    pub fn strike_with_respites(mut self, faults: usize, respite: Millis, earlier: Remedies) -> Remedies {
        self.remedies = earlier.0;
        for _ in 0..faults {
            self.inject_faults(1);
            if self.cluster.random.random_ratio(1, 3) {
                self.remedies.clear();
                self.bucket.iter().for_each(|bucket| bucket.set_mood(Mood::Well));
                self.cluster.heal();
                self.cluster.run_for(respite);
            }
        }
        Remedies(self.remedies)
    }

    fn inject_faults(&mut self, count: usize) {
        for _ in 0..count {
            self.upset_bucket();
            let moment = self.await_moment();
            let proposal = joiner(self.cluster, self.topics).filter(|_| moment == Moment::Proposal);
            let joiner = proposal.map(|(leader, joiner)| self.hold_open(leader, joiner));
            let Some((fault, topic, victim)) = (0..DRAWS).find_map(|_| self.draw_fault(joiner)) else {
                continue;
            };
            if let Some(remedies) = self.inject(fault, topic, victim) {
                trace::reach(&format!("fault: {fault:?}"));
                for remedy in remedies {
                    let sessions = if fault == Fault::HungDisk { 8 } else { 4 };
                    self.plan_remedy(remedy, sessions);
                }
            }
        }
    }

    fn upset_bucket(&mut self) {
        use Mood::*;
        let moods = [Well, Well, Well, Flaky, Flaky, Refusing, Hung, Garbling];
        self.bucket.iter().for_each(|bucket| bucket.set_mood(pick(&mut self.cluster.random, &moods)));
    }

    /// `None` if it would exceed the budget, and the plan does not allow that.
    fn draw_fault(&mut self, victim: Option<NodeId>) -> Option<(Fault, Topic, NodeId)> {
        let (fault, _) = *self.plan.faults.choose_weighted(&mut self.cluster.random, |it| it.1).unwrap();
        let topic = pick(&mut self.cluster.random, self.topics);
        let victim = victim.unwrap_or_else(|| self.victim(topic));
        if self.plan.is_reckless {
            trace::reach("fault drawn without regard to the fault budget");
        } else if self.would_exceed_budget(fault, victim) {
            trace::reach("fault drawn anew at the edge of the fault budget");
            return None;
        }
        Some((fault, topic, victim))
    }

    /// A guess from how things stand. The checker does not rely on it, and judges each election by what has happened.
    fn would_exceed_budget(&self, fault: Fault, victim: NodeId) -> bool {
        let Some(harm) = fault.harm() else { return false };
        let victims = self.hit_by(fault, victim);
        let absent = self.cluster.nodes().into_iter().filter(|&node| !self.cluster.is_ready(node));
        let looming = self.remedies.values().flatten().filter_map(|remedy| match *remedy {
            Remedy::MendDisk(node, harm) => Some((node, harm?)),
            _ => None,
        });
        let mut harms = Harms::from_iter(absent.map(|node| (node, Harm::UncleanStop)));
        for (node, harm) in looming.chain(victims.iter().map(|&node| (node, harm))) {
            harms.entry(node).and_modify(|worst| *worst = harm.max(*worst)).or_insert(harm);
        }
        self.cluster.checker.lock().would_exceed_budget(&victims, &harms)
    }

    fn hit_by(&self, fault: Fault, victim: NodeId) -> Vec<NodeId> {
        let is_hit = |&node: &NodeId| match fault {
            Fault::PowerCutOfAll => true,
            Fault::PowerCutOfRack => self.plan.layout.rack_of(node) == self.plan.layout.rack_of(victim),
            _ => node == victim,
        };
        self.cluster.nodes().into_iter().filter(is_hit).collect()
    }

    fn draw(&mut self, longest: Millis) -> Millis {
        self.cluster.random.random_range(0..=longest)
    }

    fn plan_remedy(&mut self, remedy: Remedy, sessions: Millis) {
        let longest = pick(&mut self.cluster.random, &[50, self.plan.session, self.plan.session * sessions]);
        let at = self.cluster.now() + self.draw(longest);
        self.remedies.entry(at).or_default().push(remedy);
    }

    /// Most faults fall while the cluster is changing, or in the middle of a write.
    fn await_moment(&mut self) -> Moment {
        let span = self.draw(self.plan.session * 2);
        let moment = pick(&mut self.cluster.random, &[Moment::Any, Moment::Decision, Moment::Proposal]);
        if self.wait(span, moment) && moment == Moment::Proposal {
            return moment;
        }
        for _ in 0..self.draw(2) {
            self.pace.send_modify(|_| ());
            self.cluster.run_clients();
            let span = self.draw(15);
            self.wait(span, Moment::Any);
        }
        Moment::Any
    }

    /// Keeps a proposal undecided, or its outcome unknown, and the joiner from keeping up.
    fn hold_open(&mut self, leader: NodeId, joiner: NodeId) -> NodeId {
        trace::reach("fault during a proposal");
        let controllers = &self.plan.layout.controllers;
        let proposal = match self.cluster.random.random_ratio(2, 3) {
            true => self.cluster.hold(Requests(AlterPartitionsRequest::KEY), &[leader], controllers),
            false => self.cluster.hold(Answers(FetchMetadataRequest::KEY), controllers, &[leader]),
        };
        let records = self.cluster.hold(Answers(ReplicaFetchRequest::KEY), &[leader], &[joiner]);
        self.plan_remedy(Remedy::MendLinks(proposal), 2);
        self.plan_remedy(Remedy::MendLinks(records), 4);
        joiner
    }

    /// Applies the remedies that fall due meanwhile, and says whether the moment came early.
    fn wait(&mut self, span: Millis, moment: Moment) -> bool {
        let (deadline, version) = (self.cluster.now() + span, self.cluster.image().version);
        let (topics, former) = (self.topics, joiner(self.cluster, self.topics));
        let has_come = |it: &Cluster| match moment {
            Moment::Any => false,
            Moment::Decision => it.checker.lock().image().version > version,
            Moment::Proposal => joiner(it, topics).is_some_and(|new| Some(new) != former),
        };
        loop {
            let next = self.remedies.first_key_value().map_or(deadline, |(&at, _)| at.min(deadline));
            let is_early = self.cluster.run_at_most(next.saturating_sub(self.cluster.now()), has_come);
            if is_early || next == deadline {
                return is_early;
            }
            self.remedies.remove(&next).into_iter().flatten().for_each(|remedy| self.apply(remedy));
        }
    }

    fn apply(&mut self, remedy: Remedy) {
        match remedy {
            Remedy::Start(node) if self.cluster.is_stopping(node) => {
                self.remedies.entry(self.cluster.now() + 100).or_default().push(remedy);
            }
            Remedy::Start(node) => self.cluster.start(node),
            Remedy::Resume(node) => self.cluster.resume(node),
            Remedy::EndStutter(node) => self.cluster.end_stutter(node),
            Remedy::MendDisk(node, _) => {
                trace::note(format_args!("the disk of node {node} is mended"));
                self.cluster.mend_disk(node);
                self.cluster.start(node);
            }
            Remedy::MendLinks(cuts) => self.cluster.mend(&cuts),
            Remedy::SpeedUp(node) => self.cluster.net.slow_down(node, 0),
        }
    }

    fn victim(&mut self, topic: Topic) -> NodeId {
        let (state, nodes) = (self.cluster.state(topic), self.cluster.nodes());
        let (controller, random) = (self.cluster.active_controller(), &mut self.cluster.random);
        let aimed = match random.random_range(0..10) {
            0..4 => state.leader,
            4..6 => [state.isr, state.elr].concat().choose(random).copied(),
            6..8 => state.replicas.choose(random).copied(),
            8 => controller,
            _ => None,
        };
        aimed.unwrap_or_else(|| pick(random, &nodes))
    }

    /// `None` if the fault is beyond what a cluster can be expected to come back from.
    fn inject(&mut self, fault: Fault, topic: Topic, node: NodeId) -> Option<Vec<Remedy>> {
        let (cluster, layout) = (&mut *self.cluster, &self.plan.layout);
        let nodes = cluster.nodes();
        let other = pick(&mut cluster.random, &nodes);
        match fault {
            Fault::Kill => cluster.kill(node),
            Fault::Stop => cluster.ask_to_stop(node),
            Fault::PowerCut => cluster.cut_power(node),
            // A quorum cannot replace a voter without a majority of the others.
            Fault::Wipe if layout.controllers.contains(&node) => {
                (layout.controllers.len() >= 3 && cluster.is_quorum_whole()).then(|| cluster.wipe(node))?;
            }
            Fault::Wipe => cluster.wipe(node),
            Fault::PowerCutOfRack | Fault::PowerCutOfAll => {
                let hit = self.hit_by(fault, node);
                hit.iter().for_each(|&id| self.cluster.cut_power(id));
                return Some(hit.into_iter().map(Remedy::Start).collect());
            }
            Fault::Pause => {
                cluster.pause(node);
                return Some(vec![Remedy::Resume(node)]);
            }
            Fault::Stutter => {
                cluster.stutter(node);
                return Some(vec![Remedy::EndStutter(node)]);
            }
            Fault::PowerCutInDiskCall
            | Fault::DiskErrors
            | Fault::SlowDisk
            | Fault::SlowSyncs
            | Fault::HungDisk
            | Fault::FullDisk => {
                self.spoil_disk(fault, node);
                return Some(vec![Remedy::MendDisk(node, fault.harm())]);
            }
            Fault::Isolate | Fault::Split | Fault::CutLink | Fault::CutOneWay | Fault::Stall => {
                return Some(vec![Remedy::MendLinks(self.cut(fault, node, other))]);
            }
            Fault::Delay => {
                let delay = pick(&mut cluster.random, &[20, 100, 400]);
                trace::note(format_args!("packets of node {node} take up to {delay} ms longer"));
                cluster.net.slow_down(node, delay);
                return Some(vec![Remedy::SpeedUp(node)]);
            }
            Fault::FlipBit | Fault::SpoilSector => return self.rot(fault, topic).map(|()| Vec::new()),
            Fault::ClockJump
            | Fault::Reset
            | Fault::PreferredElection
            | Fault::ChangeMinIsr
            | Fault::ChangeDirectory => {
                self.disturb(fault, topic, node);
                return Some(Vec::new());
            }
        }
        Some(vec![Remedy::Start(node)])
    }

    fn spoil_disk(&mut self, fault: Fault, node: NodeId) {
        let (disk, random) = (self.cluster.disk(node).clone(), &mut self.cluster.random);
        trace::note(format_args!("the disk of node {node} has a fault: {fault:?}"));
        match fault {
            Fault::PowerCutInDiskCall => disk.crash_after(random.random_range(0..20), Crash::PowerCut),
            Fault::SlowDisk => disk.slow_down(Duration::from_millis(pick(random, &[2, 10, 100]))),
            Fault::SlowSyncs => disk.slow_down_syncs(Duration::from_millis(300)),
            Fault::HungDisk => disk.hang(),
            Fault::FullDisk => disk.leave_room(pick(random, &[0, 100, 3000])),
            _ => disk.fail_calls(pick(random, &[&[Call::Sync], &[Call::Change], &[Call::Read]]), 0.3),
        }
        if matches!(fault, Fault::FullDisk | Fault::DiskErrors) {
            self.cluster.bad_disk(node);
        }
        // A node that is down meets the fault while it recovers.
        self.cluster.start(node);
    }

    fn cut(&mut self, fault: Fault, node: NodeId, other: NodeId) -> Vec<Cut> {
        let (cluster, nodes) = (
            &mut *self.cluster,
            [self.plan.layout.brokers.clone(), self.plan.layout.controllers.clone()].concat(),
        );
        let (senders, receivers) =
            if cluster.random.random() { (&[node][..], &nodes[..]) } else { (&nodes[..], &[node][..]) };
        match fault {
            Fault::Isolate => cluster.isolate(node),
            Fault::Split => {
                let (these, those): (Vec<_>, Vec<_>) =
                    cluster.nodes().iter().partition(|_| cluster.random.random());
                cluster.separate(&these, &those)
            }
            Fault::CutLink => cluster.separate(&[node], &[other]),
            Fault::CutOneWay => cluster.cut_one_way(senders, receivers),
            _ => match cluster.random.random_range(0..6) {
                0 => cluster.hold(Requests(ReplicaFetchRequest::KEY), senders, receivers),
                1 | 2 => cluster.hold(Answers(ReplicaFetchRequest::KEY), senders, receivers),
                3 => cluster.hold(Answers(FetchMetadataRequest::KEY), &nodes, &[node]),
                4 => cluster.hold(Requests(AlterPartitionsRequest::KEY), &[node], &nodes),
                _ => cluster.hold(Requests(HeartbeatRequest::KEY), &[node], &nodes),
            },
        }
    }

    /// Only where another replica holds the same records.
    fn rot(&mut self, fault: Fault, topic: Topic) -> Option<()> {
        let (node, state) = (self.plan.rotten?, self.cluster.state(topic));
        let history = |node| self.cluster.view(topic, node).history;
        let is_level = state.replicas.iter().all(|&other| history(other) == history(node));
        (state.replicas.len() > 1 && state.health() == Health::Whole && !state.is_moving() && is_level)
            .then_some(())?;
        let files = self.cluster.files(topic, node, "");
        if fault == Fault::SpoilSector {
            let stored = self
                .cluster
                .disk(node)
                .files()
                .into_iter()
                .filter(|(path, size)| files.contains(path) && *size > 0);
            let (path, size) = stored.choose(&mut self.cluster.random)?;
            let position = self.cluster.random.random_range(0..size);
            self.cluster.rotting_disk(node).spoil_sector(&path, position);
            trace::note(format_args!("node {node} cannot read byte {position} of {}", path.display()));
            return Some(());
        }
        let (path, position) =
            self.cluster.rotting_disk(node).flip_random_bit(|path| files.iter().any(|it| it == path))?;
        trace::note(format_args!("a bit flips on node {node}, at byte {position} of {}", path.display()));
        Some(())
    }

    fn disturb(&mut self, fault: Fault, topic: Topic, node: NodeId) {
        let cluster = &mut *self.cluster;
        match fault {
            // Less than a day, after which a partition rightly forgets a producer.
            Fault::ClockJump => {
                let skew = cluster.random.random_range(-6 * HOUR_MS..6 * HOUR_MS);
                cluster.set_clock_skew(node, skew);
            }
            Fault::Reset => {
                let host = pick(&mut cluster.random, &[node, node, CLIENTS]);
                trace::note(format_args!("the connections of node {host} are reset"));
                cluster.net.reset_connections(host);
            }
            Fault::ChangeDirectory => {
                let path = pick(&mut cluster.random, &["/first", "/second"]);
                trace::note(format_args!("node {node} is asked to move {} to {path}", topic.name));
                cluster.spawn(cluster.client.relocate(topic, node, path));
            }
            Fault::PreferredElection => _ = cluster.spawn(cluster.client.elect(topic, false)),
            _ => {
                let value = pick(&mut cluster.random, &["1", "2", "3"]);
                cluster.spawn(cluster.client.configure(topic, "min.insync.replicas", value));
            }
        }
    }
}
