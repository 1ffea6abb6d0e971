//! A random cluster that tiers its topics, under all its faults and its bucket's. A second cluster then restores it.
//!
//! `watch` checks the bucket all along, and `restore` is the second cluster's part.

mod restore;
mod watch;

use std::sync::Arc;

use cluster::metadata::{CATALOG_TOPIC, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch::Sender;
use watch::Watch;

use super::fault::Fault;
use super::mirrors::Crew;
use super::moves;
use super::nemesis::{Nemesis, Remedies};
use super::plan::{self, Plan, pick};
use crate::check::Sighting;
use crate::check::cleaning::compare;
use crate::check::copies::Contents;
use crate::clients::Pace;
use crate::clients::relay::Relay;
use crate::clients::transactor::Protocol::{TransactionV1, TransactionV2};
use crate::clients::transactor::Transactor;
use crate::world::bucket::{Mood, SimBucket};
use crate::world::{Cluster, Topic, seeds, trace};

const URL: &str = "file:///source";
const INTERNAL: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, CATALOG_TOPIC];
/// Plain producers write the first and the last. A relay reads the first, and writes the two others in transactions.
const TOPICS: [&str; 4] = ["orders", "entries", "balances", "drafts"];
/// Longer than any transaction's timeout, and than a scrub and a repair, in seconds.
const ATTEMPTS: usize = 90;

const MUST_REACH: [&str; 16] = [
    "bucket: Flaky",
    "bucket: Refusing",
    "bucket: Hung",
    "bucket: Garbling",
    "read from the bucket",
    "page of objects",
    "start raised by size",
    "records deleted",
    "branch of a compacted log",
    "branch after a loss",
    "restore point audited",
    "restore point with an open transaction",
    "deleted topic kept by a point",
    "deleted topic gone from the bucket",
    "restore audited",
    "read replica audited",
];

struct Run {
    cluster: Cluster,
    plan: Plan,
    remedies: Remedies,
    pace: Sender<Pace>,
    bucket: SimBucket,
    relay: Relay,
    watch: Arc<Mutex<Watch>>,
}

pub(super) fn node_settings(random: &mut StdRng, url: &str) -> Vec<(&'static str, String)> {
    let numbers = [
        ("remote.log.manager.task.interval.ms", pick(random, &[200, 1000])),
        ("remote.storage.upload.interval.ms", pick(random, &[400, 400, 1500])),
        ("remote.storage.request.timeout.ms", pick(random, &[500, 2000])),
        ("remote.storage.restore.point.retention.ms", pick(random, &[3000, 10_000])),
    ];
    let numbers = numbers.into_iter().chain([("log.deletion.grace.ms", 1000)]);
    let texts = [("remote.log.storage.system.enable", "true".into()), ("remote.storage.url", url.into())];
    numbers.map(|(name, value)| (name, value.to_string())).chain(texts).collect()
}

fn topic(cluster: &Cluster, name: &'static str) -> Option<Topic> {
    Some(Topic { name, id: cluster.image().partition_named(name, 0).ok()?.0 })
}

/// Whether faults beyond the budget have cost any of these topics committed records.
pub(super) fn has_lost(cluster: &Cluster, names: &[&'static str]) -> bool {
    let mut topics = names.iter().filter_map(|name| topic(cluster, name));
    topics.any(|topic| cluster.client.ledger(topic, |it| it.has_losses()))
}

pub(super) fn create_topic(
    cluster: &mut Cluster,
    plan: &Plan,
    name: &'static str,
    more: &[(&'static str, &str)],
) -> Topic {
    let mut planned = plan::topic(
        &mut cluster.random,
        name,
        &plan.layout,
        plan.allows_unclean_elections() && name == TOPICS[0],
    );
    // A flipped bit needs a second copy to be repaired from.
    if plan.rotten.is_some() {
        planned.replicas.clone_from(&plan.layout.brokers);
    }
    planned.settings.extend(more.iter().map(|&(name, value)| (name, value.into())));
    cluster.create_topic(name, &planned.replicas, &planned.settings)
}

fn create_internal_topics(cluster: &mut Cluster, plan: &Plan) {
    cluster.await_brokers();
    for name in INTERNAL {
        create_topic(cluster, plan, name, &[("cleanup.policy", "compact"), ("segment.ms", "2000")]);
    }
}

pub(super) fn draw_plan(random: &mut StdRng, shift: i32) -> Plan {
    let is_repairable = |plan: &Plan| plan.rotten.is_none() || plan.layout.brokers.len() > 1;
    std::iter::repeat_with(|| Plan::draw_small(random, shift))
        .find(is_repairable)
        .expect("it is drawn again and again")
}

fn simulate(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut run = Run::begin(&mut random);
    let (applications, drafter) = run.start_applications();
    let movable = Vec::from_iter(TOPICS[..3].iter().filter_map(|name| topic(&run.cluster, name)));
    let mover = moves::start(&mut run.cluster, &run.plan, movable, run.pace.subscribe());
    run.strike(6);
    let drafts = topic(&run.cluster, TOPICS[3]).unwrap();
    drop(drafter);
    let deletion = run.cluster.spawn(run.cluster.client.delete_topic(drafts));
    let replica = random.random_ratio(1, 3).then(|| restore::Target::follow(&mut run, &mut random));
    run.strike(6);

    run.pace.send_replace(Pace::Hold);
    run.heal();
    run.cluster.finish("the topic is deleted", deletion);
    run.cluster.finish("the last move has been ordered", mover);
    drop(applications);
    run.audit();
    let target = replica.unwrap_or_else(|| restore::Target::replace(&mut run, &mut random));
    target.promote_and_audit(&mut run);
    trace::note(format_args!("all traffic sums to {:08x}", run.cluster.net.digest()));
}

impl Run {
    fn begin(random: &mut StdRng) -> Self {
        let (mut plan, bucket) = (draw_plan(random, 0), SimBucket::named(URL).seeded(random.random()));
        plan.layout.settings.extend(node_settings(random, URL));
        let kept_ms = pick(random, &["0", "2000", "86400000"]);
        // No reader of a compacted topic is safe if a clock jumps further than tombstones are kept.
        plan.faults.retain(|&(fault, _)| fault != Fault::ClockJump || kept_ms != "2000");
        let mut cluster = Cluster::new(plan.layout.clone(), random.random());
        cluster.net.set_max_backoff(plan.max_backoff);
        create_internal_topics(&mut cluster, &plan);

        let tiered = [("remote.storage.enable", "true"), ("segment.ms", pick(random, &["300", "2000"]))];
        let local =
            [&tiered[..], &[pick(random, &[("local.retention.bytes", "0"), ("local.retention.ms", "0")])]]
                .concat();
        let compacted = [
            ("cleanup.policy", "compact"),
            ("min.cleanable.dirty.ratio", "0"),
            ("delete.retention.ms", kept_ms),
        ];
        let (compacted, limited) =
            ([&tiered[..], &compacted].concat(), [&local[..], &[("retention.bytes", "2000")]].concat());
        let orders = pick(random, &[&local, &limited, &limited, &compacted]);
        let [source, entries, balances, _] = std::array::from_fn(|place| {
            create_topic(&mut cluster, &plan, TOPICS[place], [orders, &local, &compacted, &local][place])
        });
        let coordinators =
            (topic(&cluster, TRANSACTIONS_TOPIC).unwrap(), topic(&cluster, OFFSETS_TOPIC).unwrap());
        let (client, book) = (cluster.client.clone(), Arc::default());
        let relay = Relay { client, source, outputs: [entries, balances], coordinators, book };
        let watch = Watch::start(&mut cluster, bucket.clone(), relay.clone());
        let pace = Sender::new(Pace::Every(plan.write_interval));
        Self { cluster, plan, remedies: Remedies::default(), pace, bucket, relay, watch }
    }

    /// Returns all but the writer of the topic that will be deleted, and that writer.
    fn start_applications(&mut self) -> (Crew, Crew) {
        let Self { cluster, relay, pace, .. } = self;
        let (crew, drafter, client, orders) =
            (Crew::new(), Crew::new(), cluster.client.clone(), relay.source);
        let drafts = topic(cluster, TOPICS[3]).unwrap();
        drafter.hire(cluster, client.clone().produce_exactly_once(drafts, pace.subscribe()));
        crew.hire(cluster, client.clone().produce_exactly_once(orders, pace.subscribe()));
        let protocols = pick(&mut cluster.random, &[&[TransactionV1][..], &[TransactionV2]]);
        crew.hire(cluster, relay.clone().run(protocols.into(), 1000, pace.subscribe()));
        if !is_compacted(cluster, orders) && cluster.random.random_ratio(1, 4) {
            crew.hire(cluster, client.clone().keep_deleting(orders, pace.subscribe()));
        }

        let checker = cluster.checker.clone();
        let sample_orders = client.clone().keep_sampling(orders, move |route, _, found, _| {
            for (offset, value) in found {
                checker.lock().told(orders.id, Sighting { offset, value, epoch: route.epoch });
            }
        });
        crew.hire(cluster, sample_orders);
        let (entries, book) = (relay.outputs[0], relay.book.clone());
        let sample_entries = client.keep_sampling(entries, move |_, from, found, end| {
            book.lock().reads.entry(entries.name).or_default().push((from..end, found));
        });
        crew.hire(cluster, sample_entries);
        (crew, drafter)
    }

    fn strike(&mut self, faults: usize) {
        let names = TOPICS[..3].iter().chain(&INTERNAL);
        let topics = Vec::from_iter(names.filter_map(|name| topic(&self.cluster, name)));
        let nemesis =
            Nemesis::new(&mut self.cluster, &self.plan, &topics, &self.pace).with_bucket(&self.bucket);
        self.remedies = nemesis.strike_with_respites(faults, 2500, std::mem::take(&mut self.remedies));
    }

    fn heal(&mut self) {
        self.remedies = Remedies::default();
        self.bucket.set_mood(Mood::Well);
        self.cluster.heal();
    }

    /// Every record within retention can be read, a new restore point holds them all, and nothing useless stays.
    fn audit(&mut self) {
        let [orders, entries, balances] =
            [0, 1, 2].map(|place| read(&mut self.cluster, TOPICS[place], Some(&self.relay)));
        let (cluster, source) = (&mut self.cluster, self.relay.source);
        if !has_lost(cluster, &[TOPICS[0], CATALOG_TOPIC]) {
            let committed = cluster.client.ledger(source, |it| it.committed());
            // The last write may have been committed without anybody hearing of it.
            let known = orders.all.clone().into_iter().chain(committed).collect();
            compare(&orders.all, &known, orders.offsets.start, is_compacted(cluster, source))
                .unwrap_or_else(|fault| panic!("orders: {fault}"));
            let deleted = cluster.checker.lock().starts(source.id).deleted;
            assert!(
                orders.offsets.start >= deleted,
                "the records below {deleted} were deleted, and are back"
            );
            self.watch.lock().note_start(orders.offsets);
        }
        if !self.relay.is_excused() && !has_lost(cluster, &[CATALOG_TOPIC]) {
            let (relay, reader) = (
                self.relay.clone(),
                Transactor::new(&cluster.client, TransactionV1, self.relay.coordinators),
            );
            let link = cluster.perform("the offset is stable", async move { relay.position(reader).await });
            let book = self.relay.book.lock();
            let chain = book.chain(link.expect("an offset hangs"));
            book.audit(&chain, TOPICS[1], &entries.committed, false);
            book.audit(&chain, TOPICS[2], &balances.committed, true);
        }
        // The sweeps take long, and a curator whose clock has jumped can date a point hours ahead.
        let has_jumps = self.plan.faults.iter().any(|&(fault, _)| fault == Fault::ClockJump);
        let awaits_sweeps = !has_jumps && cluster.random.random_ratio(1, 3);
        Watch::conclude(&self.watch, cluster, awaits_sweeps);
    }
}

pub(super) fn is_compacted(cluster: &Cluster, topic: Topic) -> bool {
    cluster.image().topics[&topic.id.topic].settings.contains_key("cleanup.policy")
}

/// All of a topic, once no transaction is open. With `relay`, an operator ends those that faults have left hanging.
pub(super) fn read(cluster: &mut Cluster, name: &'static str, relay: Option<&Relay>) -> Contents {
    let topic = topic(cluster, name).unwrap();
    for attempt in 0..ATTEMPTS {
        cluster.converge();
        if let Some(contents) =
            cluster.perform("the topic is read", cluster.client.clone().read_tiered(topic))
        {
            return contents;
        }
        cluster.run_for(1000);
        if let Some(leader) =
            cluster.state(topic).leader.filter(|_| attempt > 25 && relay.is_some_and(Relay::is_excused))
        {
            cluster.perform("the operator is done", cluster.client.clone().abort_by_hand(topic, leader));
        }
    }
    cluster.checker.lock().describe();
    panic!("{name} cannot be read")
}

#[test]
fn the_bucket_keeps_its_promises() {
    seeds::for_each((0..30).collect(), Box::new(simulate));
}

#[test]
#[ignore = "takes over half an hour"]
fn long_run_of_tiering() {
    super::report(&seeds::for_each((0..3000).collect(), Box::new(simulate)), MUST_REACH);
}
