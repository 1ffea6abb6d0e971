//! A random cluster under all its faults, whose share group works through one topic.
//!
//! The seed draws what the topic is like: limited by size, compacted, written in transactions, or tiered.

use std::collections::BTreeMap;
use std::sync::Arc;

use cluster::metadata::{CATALOG_TOPIC, OFFSETS_TOPIC, SHARE_STATE_TOPIC, TRANSACTIONS_TOPIC};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch::Sender;

use super::mirrors::Crew;
use super::moves;
use super::nemesis::{Nemesis, Remedies};
use super::plan::pick;
use super::tiering::{self, create_topic, has_lost};
use crate::check::copies::transaction_of;
use crate::check::queue::{Book, key_of};
use crate::clients::Pace;
use crate::clients::relay::Relay;
use crate::clients::transactor::Protocol::TransactionV2;
use crate::clients::worker::{self, Queue};
use crate::world::bucket::{Mood, SimBucket};
use crate::world::{Cluster, Topic, seeds, trace};

const URL: &str = "file:///queue";
const DEAD_LETTERS: &str = "dlq.jobs";
/// The workers get this long to finish, in seconds. A damaged log must first be scrubbed and repaired.
const ATTEMPTS: usize = 300;

const MUST_REACH: [&str; 14] = [
    "acknowledgement 1: NONE",
    "acknowledgement 1: INVALID_RECORD_STATE",
    "acknowledgement 1: NOT_LEADER_OR_FOLLOWER",
    "acknowledgement 1: COORDINATOR_NOT_AVAILABLE",
    "acknowledgement 4: NONE",
    "job delivered again",
    "worker crashed",
    "dead letter for a rejection",
    "dead letter at the limit",
    "queue audited",
    "queue audited in the order of keys",
    "queue audited after a loss",
    "queue with aborted jobs",
    "queue that begins in the bucket",
];

struct Run {
    cluster: Cluster,
    queue: Queue,
    dead_letters: Topic,
    relay: Option<Relay>,
    reads_committed: bool,
}

fn simulate(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let (mut plan, bucket) = (tiering::draw_plan(random, 0), SimBucket::named(URL).seeded(random.random()));
    let (is_tiered, is_transactional) = (random.random_ratio(1, 4), random.random_ratio(1, 3));
    plan.layout.settings.extend(worker::node_settings());
    plan.layout.settings.extend(tiering::node_settings(random, URL).into_iter().filter(|_| is_tiered));
    let mut cluster = Cluster::new(plan.layout.clone(), random.random());
    cluster.net.set_max_backoff(plan.max_backoff);
    cluster.await_brokers();

    let compacted =
        [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0"), ("segment.ms", "2000")];
    let mut create = |name, settings: &[_]| create_topic(&mut cluster, &plan, name, settings);
    let [offsets, states] = [OFFSETS_TOPIC, SHARE_STATE_TOPIC].map(|name| create(name, &compacted));
    is_tiered.then(|| create(CATALOG_TOPIC, &compacted));
    let dead_letters = create(DEAD_LETTERS, &[("errors.deadletterqueue.group.enable", "true")]);
    let tiered = [("remote.storage.enable", "true"), ("segment.ms", "300"), ("local.retention.bytes", "0")];
    let limited = [("retention.bytes", "1000"), ("segment.ms", "300")];
    let settings = if is_tiered { &tiered[..] } else { pick(random, &[&[][..], &compacted, &limited]) };
    let orders = create("orders", if is_transactional { &[] } else { settings });
    let relay = is_transactional.then(|| {
        ([create("entries", settings), create("balances", &[])], create(TRANSACTIONS_TOPIC, &compacted))
    });
    let client = cluster.client.clone();
    let relay = relay.map(|(outputs, transactions)| Relay {
        client: client.clone(),
        source: orders,
        outputs,
        coordinators: (transactions, offsets),
        book: Arc::default(),
    });
    let jobs = relay.as_ref().map_or(orders, |relay| relay.outputs[0]);

    let book = Book::new(pick(random, &[2, 3, 5]), random.random());
    let reads_committed = random.random_ratio(2, 3);
    let settings = [
        ("share.auto.offset.reset", "earliest".into()),
        ("share.isolation.level", if reads_committed { "read_committed" } else { "read_uncommitted" }.into()),
        ("share.delivery.count.limit", book.delivery_limit.to_string()),
        ("share.order.by.key", book.is_ordered.to_string()),
        ("share.redelivery.delay.ms", pick(random, &["0", "100"]).into()),
        ("errors.deadletterqueue.topic.name", DEAD_LETTERS.into()),
        ("errors.deadletterqueue.copy.record.enable", random.random::<bool>().to_string()),
    ];
    let queue = Queue { client: client.clone(), jobs, offsets, book: Arc::new(Mutex::new(book)) };
    cluster.perform("the group has its settings", queue.clone().configure(settings.into()));
    cluster.converge();

    let (pace, writers) = (Sender::new(Pace::Every(plan.write_interval / 3)), Crew::new());
    writers.hire(&mut cluster, client.clone().produce_exactly_once(orders, pace.subscribe()));
    relay.iter().for_each(|relay| {
        writers.hire(&mut cluster, relay.clone().run(vec![TransactionV2], 1000, pace.subscribe()))
    });
    // Some groups begin with a backlog.
    cluster.run_for(pick(random, &[0, 5000]));
    let leader = cluster.state(jobs).leader;
    if is_tiered && leader.is_some_and(|leader| cluster.view(jobs, leader).start.0 > 0) {
        trace::reach("queue that begins in the bucket");
    }
    (0..3).for_each(|_| drop(cluster.spawn(queue.clone().run())));
    let targets = [jobs, states, offsets, dead_letters];
    let mover = moves::start(&mut cluster, &plan, targets.into(), pace.subscribe());
    let nemesis = Nemesis::new(&mut cluster, &plan, &targets, &pace).with_bucket(&bucket);
    nemesis.strike_with_respites(12, 1500, Remedies::default());

    pace.send_replace(Pace::Hold);
    bucket.set_mood(Mood::Well);
    cluster.heal();
    cluster.finish("the last move has been ordered", mover);
    drop(writers);
    let mut run = Run { cluster, queue, dead_letters, relay, reads_committed };
    run.audit();
    trace::note(format_args!("all traffic sums to {:08x}", run.cluster.net.digest()));
}

impl Run {
    /// Repeats `attempt` once a second.
    fn until<T>(&mut self, what: &str, attempt: impl Fn(&mut Self) -> Option<T>) -> T {
        for _ in 0..ATTEMPTS {
            if let Some(outcome) = attempt(self) {
                return outcome;
            }
            self.cluster.run_for(1000);
        }
        panic!("it never came about that {what}")
    }

    fn audit(&mut self) {
        let name = self.queue.jobs.name;
        let end = tiering::read(&mut self.cluster, name, self.relay.as_ref()).offsets.end;
        self.until("the group has finished", |run| {
            let position = run.cluster.perform("the group is described", run.queue.clone().position());
            // After a loss of records, the stored start lies beyond the log until a worker's fetch corrects it.
            let leader = run.cluster.state(run.queue.jobs).leader?;
            let high_watermark = run.cluster.view(run.queue.jobs, leader).high_watermark;
            position.filter(|&(start, lag)| (end..=high_watermark).contains(&start) && lag == 0)
        });
        // Compaction and retention may have removed jobs that the first read still saw.
        let contents = tiering::read(&mut self.cluster, name, self.relay.as_ref());
        let letters = self.until("the dead letters are read", |run| {
            run.cluster.perform("the read has ended", run.queue.clone().dead_letters(run.dead_letters))
        });
        let has_lost_jobs =
            has_lost(&self.cluster, &[name]) || self.relay.as_ref().is_some_and(Relay::is_excused);
        let has_lost_any = has_lost_jobs || has_lost(&self.cluster, &[SHARE_STATE_TOPIC, CATALOG_TOPIC]);

        let book = self.queue.book.lock();
        assert!(has_lost_any || book.faults.is_empty(), "{}", book.faults[0]);
        for letter in &letters {
            trace::reach(if letter.is_rejected {
                "dead letter for a rejection"
            } else {
                "dead letter at the limit"
            });
            if let Some((copy, job)) = letter.value.as_ref().zip(contents.all.get(&letter.offset)) {
                assert!(has_lost_jobs || job.as_bytes().ends_with(copy), "{letter:?} is no copy of {job}");
            }
        }
        if let Some(relay) = self.relay.as_ref().filter(|_| self.reads_committed && !has_lost_jobs) {
            let attempts = &relay.book.lock().attempts;
            attempts.iter().any(|it| !it.may_commit).then(|| trace::reach("queue with aborted jobs"));
            // Compaction can remove a committed record between the two reads of `contents`.
            let is_compacted = tiering::is_compacted(&self.cluster, self.queue.jobs);
            for (offset, value) in &book.delivered {
                let is_hidden = contents.all.contains_key(offset) && !contents.committed.contains_key(offset);
                let may_commit = attempts[transaction_of(value).parse::<usize>().unwrap()].may_commit;
                assert!(may_commit && (is_compacted || !is_hidden), "{value} was aborted, and delivered");
            }
        }
        if !has_lost(&self.cluster, &[DEAD_LETTERS]) {
            let mut jobs = if self.reads_committed { contents.committed } else { contents.all };
            // An earlier leader may have compacted away a job that this one still has.
            if tiering::is_compacted(&self.cluster, self.queue.jobs) {
                let latest = BTreeMap::from_iter(
                    jobs.iter().map(|(&offset, value)| (key_of(value).map(String::from), offset)),
                );
                jobs.retain(|offset, value| latest[&key_of(value).map(String::from)] == *offset);
            }
            jobs.retain(|&offset, _| offset < end);
            book.audit(&jobs, &letters);
            trace::reach(match (has_lost_any, book.is_ordered) {
                (true, _) => "queue audited after a loss",
                (false, true) => "queue audited in the order of keys",
                (false, false) => "queue audited",
            });
        }
    }
}

#[test]
fn share_groups_keep_their_promises() {
    seeds::for_each((0..30).collect(), Box::new(simulate));
}

#[test]
#[ignore = "takes over half an hour"]
fn long_run_of_queues() {
    super::report(&seeds::for_each((0..3000).collect(), Box::new(simulate)), MUST_REACH);
}
