//! Two random clusters with a mirror between them, under random faults on both sides and on the way.
//!
//! A run has a few eras. In each, one cluster takes the writes and the other copies it. An era ends with a promotion, and
//! the next begins with a failback. `audit` checks each era once it is over.

mod audit;

use std::sync::Arc;

use audit::Audit;
use cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use wire::mirror::{MirrorOrder, MirrorSettings};

use super::fault::Fault;
use super::nemesis::{Nemesis, Remedies};
use super::plan::{self, Plan, pick};
use crate::check::budget::Harm;
use crate::check::transactions::Book;
use crate::clients::Pace;
use crate::clients::mirrors::Reads;
use crate::clients::relay::Relay;
use crate::clients::transactor::Protocol::{TransactionV1, TransactionV2};
use crate::world::net::Cut;
use crate::world::{Cluster, Pending, Topic, seeds, trace};

/// The first is written by plain producers. A relay reads it, and writes the others in transactions.
const TOPICS: [&str; 3] = ["orders", "entries", "balances"];
const MIRRORS: [&str; 3] = ["move", "back", "again"];

const MUST_REACH: [&str; 11] = [
    "read from a copy",
    "whole promotion audited",
    "forced promotion audited",
    "transactions audited across a move",
    "failback",
    "copy cut back",
    "copy started over",
    "stranded record salvaged",
    "copy follows a source that lost records",
    "topic copied anew",
    "transaction aborted by a promotion",
];

/// One of the two clusters, as the faults know it.
struct Site {
    plan: Plan,
    remedies: Remedies,
}

struct Run {
    /// Between the steps, it is turned to the source.
    cluster: Cluster,
    /// The source, and then the target.
    sites: [Site; 2],
    pace: watch::Sender<Pace>,
    book: Arc<Mutex<Book>>,
    /// Whether the source may remove what a copy still needs, so that the mirror must stop.
    may_outrun: bool,
    severed: Vec<Cut>,
}

/// Client tasks that end when this is dropped, as processes that are killed do.
pub struct Crew(watch::Sender<()>);

impl Crew {
    pub fn new() -> Self {
        Self(watch::Sender::new(()))
    }

    pub fn hire(&self, cluster: &mut Cluster, work: impl Future<Output = ()> + Send + 'static) {
        let mut dismissal = self.0.subscribe();
        cluster.spawn(async move {
            tokio::select! { biased; _ = dismissal.changed() => {}, () = work => {} }
        });
    }
}

fn simulate(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut plans = [0, 10].map(|shift| Plan::draw_small(&mut random, shift));
    // Or twice as many seeds would exceed the budget.
    plans[1].is_reckless = plans[0].is_reckless;
    let mut cluster = Cluster::new(plans[0].layout.clone(), random.random());
    cluster.add_other(plans[1].layout.clone());
    cluster.net.set_max_backoff(plans[0].max_backoff);
    let may_outrun = random.random_ratio(1, 3);
    // No reader of a compacted topic is safe if a clock jumps further than tombstones are kept.
    for plan in plans.iter_mut().filter(|_| may_outrun) {
        plan.faults.retain(|&(fault, _)| fault != Fault::ClockJump);
    }
    let (pace, sites) =
        (watch::Sender::new(Pace::Hold), plans.map(|plan| Site { plan, remedies: Remedies::default() }));
    let mut run = Run { cluster, sites, pace, book: Arc::default(), may_outrun, severed: Vec::new() };
    run.create_topics();
    let mut audit = Audit::default();
    for &name in &MIRRORS[..pick(&mut random, &[1, 2, 2, 2, 3])] {
        run.era(name, &mut audit);
        run.turn();
    }
    trace::note(format_args!("all traffic sums to {:08x}", run.cluster.net.digest()));
}

impl Run {
    fn turn(&mut self) {
        self.cluster.turn();
        self.sites.swap(0, 1);
    }

    fn on_target<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        self.turn();
        let result = step(self);
        self.turn();
        result
    }

    fn on_both(&mut self, mut step: impl FnMut(&mut Self)) {
        step(self);
        self.on_target(step);
    }

    fn topic(&self, name: &'static str) -> Option<Topic> {
        Some(Topic { name, id: self.cluster.image().partition_named(name, 0).ok()?.0 })
    }

    fn create_topics(&mut self) {
        let kept_ms = if self.may_outrun { "3000" } else { "86400000" };
        let compaction =
            [("cleanup.policy", "compact"), ("segment.ms", "1000"), ("min.cleanable.dirty.ratio", "0")];
        let create = |run: &mut Self, name, more: &[(&'static str, &str)]| {
            let Site { plan, .. } = &run.sites[0];
            let mut planned =
                plan::topic(&mut run.cluster.random, name, &plan.layout, plan.allows_unclean_elections());
            planned
                .settings
                .retain(|(setting, _)| name == TOPICS[0] || *setting != "unclean.leader.election.enable");
            planned.settings.extend(more.iter().map(|&(name, value)| (name, value.into())));
            run.cluster.create_topic(name, &planned.replicas, &planned.settings);
        };
        self.on_both(|run| {
            run.cluster.await_brokers();
            [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].into_iter().for_each(|name| create(run, name, &compaction));
        });
        let compacted = [&compaction[..], &[("delete.retention.ms", kept_ms)]].concat();
        let trimmed = [("retention.bytes", "1500"), ("segment.ms", "1000")];
        let orders = pick(
            &mut self.cluster.random,
            &[&[][..], &compacted, if self.may_outrun { &trimmed } else { &[] }],
        );
        for (name, more) in TOPICS.into_iter().zip([orders, &[], &compacted]) {
            create(self, name, more);
        }
    }

    fn relay(&self) -> Relay {
        let [source, entries, balances, states, offsets] =
            [TOPICS[0], TOPICS[1], TOPICS[2], TRANSACTIONS_TOPIC, OFFSETS_TOPIC]
                .map(|name| self.topic(name).unwrap());
        let (client, book) = (self.cluster.client.clone(), self.book.clone());
        Relay { client, source, outputs: [entries, balances], coordinators: (states, offsets), book }
    }

    fn start_applications(&mut self) -> Crew {
        let (crew, relay, cluster) = (Crew::new(), self.relay(), &mut self.cluster);
        self.pace.send_replace(Pace::Every(self.sites[0].plan.write_interval));
        crew.hire(cluster, cluster.client.clone().produce_exactly_once(relay.source, self.pace.subscribe()));
        let protocols = pick(&mut cluster.random, &[&[TransactionV1][..], &[TransactionV2]]);
        crew.hire(cluster, relay.run(protocols.into(), 1000, self.pace.subscribe()));
        crew
    }

    /// Injects faults into the cluster that is in front. Those that are not over last while the other has its turn.
    fn strike(&mut self, faults: usize) {
        let topics =
            Vec::from_iter(TOPICS.into_iter().chain([OFFSETS_TOPIC]).filter_map(|name| self.topic(name)));
        let Site { plan, remedies } = &mut self.sites[0];
        *remedies = Nemesis::new(&mut self.cluster, plan, &topics, &self.pace)
            .strike(faults, std::mem::take(remedies));
    }

    /// Cuts the way between some nodes of the two clusters, or mends it.
    fn trouble_the_way(&mut self) {
        let theirs = self.on_target(|run| run.cluster.layout.brokers.clone());
        let cluster = &mut self.cluster;
        cluster.mend(&std::mem::take(&mut self.severed));
        let (ours, one) = (cluster.layout.brokers.clone(), pick(&mut cluster.random, &theirs));
        self.severed = match cluster.random.random_range(0..8) {
            0 => cluster.separate(&ours, &theirs),
            1 => cluster.separate(&ours, &[one]),
            2 => cluster.cut_one_way(&ours[..1], &theirs),
            _ => Vec::new(),
        };
    }

    /// A power cut, unless that would exceed the budget of a plan that keeps to it. Then the disks keep what is unsynced.
    fn lose_the_source(&mut self) {
        let (Site { plan, remedies }, cluster) = (&mut self.sites[0], &mut self.cluster);
        *remedies = Remedies::default();
        let nodes = cluster.nodes();
        let harms = nodes.iter().map(|&node| (node, Harm::LossOfUnsyncedData)).collect();
        let spares_disks = !plan.is_reckless && cluster.checker.lock().would_exceed_budget(&nodes, &harms);
        for node in nodes {
            cluster.net.power_off(node);
            if spares_disks { cluster.kill(node) } else { cluster.cut_power(node) }
        }
    }

    fn heal(&mut self) {
        self.sites[0].remedies = Remedies::default();
        self.cluster.heal();
    }

    fn order(&mut self, name: &'static str, order: MirrorOrder) -> Pending<()> {
        self.on_target(|run| run.cluster.spawn(run.cluster.client.clone().order_mirror(name, order)))
    }

    fn era(&mut self, name: &'static str, audit: &mut Audit) {
        trace::note(format_args!("the era of mirror {name} begins"));
        audit.begin(self);
        let applications = self.start_applications();
        let head_start = self.cluster.random.random_range(0..=4000);
        self.cluster.run_for(head_start);

        let (source, is_failback, reads, readers) =
            (self.cluster.client.clone(), name != MIRRORS[0], Reads::default(), Crew::new());
        let creation = self.on_target(|Self { cluster, .. }| {
            TOPICS.into_iter().for_each(|topic| {
                readers.hire(cluster, cluster.client.clone().watch_copy(topic, reads.clone()))
            });
            let rate = pick(&mut cluster.random, &[0, 0, 0, 3000]);
            cluster.spawn(cluster.client.clone().create_mirror(name, source, is_failback, rate))
        });
        let mut pause = None;
        for _ in 0..self.cluster.random.random_range(1..=3) {
            self.on_target(|run| run.strike(2));
            self.trouble_the_way();
            self.strike(2);
            if creation.is_done() && pause.is_none() && self.cluster.random.random_ratio(1, 6) {
                pause = Some(self.order(name, MirrorOrder::Pause));
            }
        }
        let has_all =
            |cluster: &Cluster| TOPICS.iter().all(|name| cluster.image().topics_by_name.contains_key(*name));
        if !creation.is_done() || pause.is_some() || !self.on_target(|run| has_all(&run.cluster)) {
            self.on_both(Self::heal);
            self.cluster.finish("the mirror is created", creation);
            pause.into_iter().for_each(|pause| self.cluster.finish("the mirror is paused", pause));
            let resumption = self.order(name, MirrorOrder::Resume);
            self.cluster.finish("the mirror is resumed", resumption);
            self.on_target(|run| run.cluster.run_until("every topic has a copy", has_all));
        }
        is_failback.then(|| trace::reach("failback"));

        let is_forced = self.cluster.random.random();
        drop((applications, readers));
        audit.applications_have_stopped(self);
        if is_forced {
            self.lose_the_source();
        }
        let promotion = self.on_target(|run| {
            let promotion = run.cluster.spawn(run.cluster.client.clone().promote(name, is_forced));
            run.strike(2);
            run.heal();
            promotion
        });
        if !is_forced {
            self.strike(1);
            self.heal();
            self.on_target(|run| run.mend_mirror(name, &promotion, audit));
        }
        self.cluster.finish("the mirror is promoted", promotion);
        self.heal();
        audit.end(self, is_forced, &reads.lock());
    }

    /// Does what `check` advises for a mirror that has stopped, until the promotion goes through.
    fn mend_mirror(&mut self, name: &'static str, promotion: &Pending<()>, audit: &mut Audit) {
        for _ in 0..12 {
            if self.cluster.run_at_most(5000, |_| promotion.is_done()) {
                return;
            }
            let report = self
                .cluster
                .perform("the mirror is described", self.cluster.client.clone().describe_mirror(name));
            for trouble in report.into_iter().flat_map(|it| it.troubles).filter(|it| it.is_stuck) {
                trace::note(format_args!("stuck: {}", trouble.problem));
                let is_meant = |topic: &&str| trouble.fix.contains(&format!("topics delete {topic}"));
                if let Some(topic) = TOPICS.into_iter().find(is_meant).and_then(|name| self.topic(name)) {
                    audit.copy_has_stopped(self, &trouble.problem);
                    // Under a throttle, each new copy could take longer than the source keeps its tombstones.
                    let unthrottled = MirrorOrder::Alter(MirrorSettings::default());
                    let order = self.cluster.client.clone().order_mirror(name, unthrottled);
                    self.cluster.perform("the throttle is lifted", order);
                    self.cluster.perform("the copy is deleted", self.cluster.client.delete_topic(topic));
                }
            }
            self.on_target(audit::abort_what_hangs);
        }
    }
}

#[test]
fn a_copy_is_a_prefix_of_its_source() {
    seeds::for_each((0..35).collect(), Box::new(simulate));
}

#[test]
#[ignore = "takes over half an hour"]
fn long_run_of_mirrors() {
    super::report(&seeds::for_each((0..3000).collect(), Box::new(simulate)), MUST_REACH);
}
