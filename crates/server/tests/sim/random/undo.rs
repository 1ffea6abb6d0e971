//! A random cluster under all its faults, in which an operator keeps deleting topics and restoring them.
//!
//! A producer writes the first topic, and a relay reads it and writes two others in transactions. In the end every
//! acknowledged record, every transaction and the group's offset must be as if nothing had been deleted.

use cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch::{Receiver, Sender};
use wire::ErrorCode;

use super::fault::Fault;
use super::nemesis::{Nemesis, Remedies};
use super::plan::pick;
use super::tiering::{self, create_topic};
use super::{moves, transactions};
use crate::clients::relay::Relay;
use crate::clients::transactor::Protocol::{TransactionV1, TransactionV2};
use crate::clients::{Client, Pace};
use crate::world::{Cluster, Topic, seeds, trace};

const MUST_REACH: [&str; 5] = [
    "topic restored",
    "topic restored under another name",
    "topic purged after its grace",
    "controller failover",
    "transactions audited",
];

fn simulate(seed: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let mut plan = tiering::draw_plan(random, 0);
    // A full disk purges, as a story shows.
    plan.faults.retain(|&(fault, _)| fault != Fault::FullDisk);
    plan.layout.settings.push(("log.deletion.grace.ms", i64::MAX.to_string()));
    plan.layout.settings.push(("offsets.retention.check.interval.ms", "500".into()));
    let mut cluster = Cluster::new(plan.layout.clone(), random.random());
    cluster.net.set_max_backoff(plan.max_backoff);
    cluster.await_brokers();

    let compacted =
        [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0"), ("segment.ms", "2000")];
    let mut create = |name, settings: &[_]| create_topic(&mut cluster, &plan, name, settings);
    let [states, offsets] = [TRANSACTIONS_TOPIC, OFFSETS_TOPIC].map(|name| create(name, &compacted));
    let topics = [create("orders", &[]), create("entries", &[]), create("balances", &compacted)];
    let scratch = create("scratch", &[("deletion.grace.ms", "2000")]);
    let [source, outputs @ ..] = topics;
    let client = cluster.client.clone();
    let relay = Relay {
        client: client.clone(),
        source,
        outputs,
        coordinators: (states, offsets),
        book: Default::default(),
    };
    cluster.converge();

    let pace = Sender::new(Pace::Every(plan.write_interval / 3));
    let producer = cluster.spawn(client.clone().produce_exactly_once(source, pace.subscribe()));
    let protocols = vec![TransactionV1, TransactionV2];
    let instance = cluster.spawn(relay.clone().run(protocols, 1000, pace.subscribe()));
    let blunders = Sender::new(Pace::Every(0));
    let operator = cluster.spawn(blunder(client.clone(), topics, random.random(), blunders.subscribe()));
    let deletion = cluster.spawn(client.delete_topic(scratch));
    let targets = [topics.as_slice(), &[states, offsets]].concat();
    let mover = moves::start(&mut cluster, &plan, vec![states, offsets], pace.subscribe());
    Nemesis::new(&mut cluster, &plan, &targets, &pace).strike_with_respites(12, 1500, Remedies::default());

    pace.send_replace(Pace::Hold);
    blunders.send_replace(Pace::Finish);
    cluster.heal();
    cluster.finish("the operator has stopped", operator);
    cluster.finish("the scratch topic is deleted", deletion);
    cluster.finish("the last move has been ordered", mover);
    restore_all(&mut cluster, topics, plan.max_backoff);
    cluster.run_until("the scratch topic has left every disk", |it| {
        plan.layout.brokers.iter().all(|&node| it.files(scratch, node, "").is_empty())
            && !it.image().topics.contains_key(&scratch.id.topic)
    });
    trace::reach("topic purged after its grace");
    pace.send_replace(Pace::Finish);
    cluster.finish("the producer has written again", producer);
    transactions::Run { relay, topics: Vec::new(), instances: vec![instance] }.audit(&mut cluster);
    cluster.converge();
    cluster.audit(source);
    trace::note(format_args!("all traffic sums to {:08x}", cluster.net.digest()));
}

async fn blunder(client: Client, topics: [Topic; 3], seed: u64, pace: Receiver<Pace>) {
    let mut random = StdRng::seed_from_u64(seed);
    while *pace.borrow() != Pace::Finish {
        client.pause(200..=3000).await;
        let topic = pick(&mut random, &topics);
        // The relay would rightly find no offset under a name that its source has given up.
        let detour = (random.random_ratio(1, 2) && topic.name != topics[0].name)
            .then(|| format!("{}-old", topic.name));
        for name in detour.as_deref().into_iter().chain([topic.name]) {
            client.delete_topic(topic).await;
            client.pause(0..=2000).await;
            if client.restore_topic(topic, name).await == ErrorCode::NONE {
                trace::reach(if name == topic.name {
                    "topic restored"
                } else {
                    "topic restored under another name"
                });
            }
        }
    }
}

/// A request that was delayed can still delete or rename a topic, so this goes on until nothing more happens.
fn restore_all(cluster: &mut Cluster, topics: [Topic; 3], longest_delay: u64) {
    for _ in 0..10 {
        cluster.converge();
        cluster.run_for(longest_delay + 2000);
        let image = cluster.image();
        let Some(&topic) = topics.iter().find(|it| !image.topics_by_name.contains_key(it.name)) else {
            return;
        };
        cluster.perform("the topic is deleted", cluster.client.delete_topic(topic));
        let outcome =
            cluster.perform("the topic is restored", cluster.client.restore_topic(topic, topic.name));
        assert_ne!(outcome, ErrorCode::UNKNOWN_TOPIC_ID, "{} is gone", topic.name);
    }
    panic!("a topic cannot be restored");
}

#[test]
fn deleted_topics_come_back_whole() {
    seeds::for_each((0..20).collect(), Box::new(simulate));
}

#[test]
#[ignore = "takes over a quarter of an hour"]
fn long_run_of_deletions() {
    super::report(&seeds::for_each((0..1000).collect(), Box::new(simulate)), MUST_REACH);
}
