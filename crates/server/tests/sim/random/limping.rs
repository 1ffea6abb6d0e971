//! Makes one node of a cluster with default settings limp, and demands that writes are soon quick again. Then it fails
//! some nodes outright, and compares the verdict with what writers experience.

use std::time::Duration;

use cluster::metadata::Health;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use wire::{NodeId, PartitionId};

use super::plan::pick;
use crate::clients::{Pace, Write};
use crate::world::{Cluster, Layout, Millis, Topic, seeds, trace};

/// How long after the fault writes must be quick again.
const RECOVERY: Millis = 6000;
/// A probe needs a connection and a commit, which is six trips of up to 5 ms.
const QUICK: Millis = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Limp {
    Freeze,
    Stutter,
    SlowLink,
    SlowSyncs,
    FullDisk,
}

fn layout(random: &mut StdRng) -> Layout {
    let controllers = if random.random() { 1..=3 } else { 101..=103 };
    Layout {
        brokers: (1..=pick(random, &[3, 3, 4, 5])).map(NodeId).collect(),
        controllers: controllers.map(NodeId).collect(),
        racks: pick(random, &[0, 3, 3]),
        settings: vec![("num.worker.threads", pick(random, &["1", "3"]).into())],
    }
}

/// How long the leader took to acknowledge a write, if it did.
fn probe(cluster: &mut Cluster, topic: Topic) -> Option<Millis> {
    let began_at = cluster.now();
    let write =
        Write { values: vec![format!("probe at {began_at}")], acks: -1, producer: None, timeout: 1000 };
    let outcome = cluster.client.produce(topic, cluster.state(topic).leader?, write);
    cluster.perform("the write is answered", outcome)?.ok().map(|_| cluster.now() - began_at)
}

/// Returns whether the verdict names any problem besides the partitions' health.
fn compare_verdict(cluster: &mut Cluster, topics: &[Topic], asked: NodeId) -> bool {
    let survey = cluster.perform("the cluster is surveyed", cluster.client.survey(asked));
    for &topic in topics {
        let health = survey.verdict().health(topic.id, &survey.image.partitions[&topic.id]);
        // A broker without a quorum closes its connections now and then.
        let takes_writes = (0..2).any(|_| probe(cluster, topic).is_some());
        assert_eq!(
            health >= Health::UnderReplicated,
            takes_writes,
            "{} is said to be {health:?}",
            topic.name
        );
        trace::reach(&format!("verdict: {health:?}"));
    }
    !survey.verdict().problems().is_empty()
}

fn limp(cluster: &mut Cluster, topics: &[Topic], random: &mut StdRng) {
    let victim = pick(random, &cluster.nodes());
    let limp = pick(random, &[Limp::Freeze, Limp::Stutter, Limp::SlowLink, Limp::SlowSyncs, Limp::FullDisk]);
    trace::note(format_args!("node {victim} limps: {limp:?}"));
    match limp {
        Limp::Freeze => cluster.pause(victim),
        Limp::Stutter => cluster.stutter(victim),
        Limp::SlowLink => cluster.net.slow_down(victim, 400),
        Limp::SlowSyncs => cluster.disk(victim).slow_down_syncs(Duration::from_millis(300)),
        Limp::FullDisk => cluster.fill_disk(victim),
    }
    cluster.run_for(RECOVERY);
    for &topic in topics.iter().cycle().take(30) {
        let took = probe(cluster, topic);
        assert!(took.is_some_and(|took| took <= QUICK), "a write to {} took {took:?} ms", topic.name);
        cluster.run_for(random.random_range(0..100));
    }
    let asked = *cluster.layout.brokers.iter().find(|&&id| id != victim).unwrap();
    let has_problems = compare_verdict(cluster, topics, asked);
    let image = cluster.image();
    // A disk that syncs nothing is not known to be slow.
    let is_affected = |id: &PartitionId| limp != Limp::SlowSyncs || !image.caches_writes(id.topic, &[victim]);
    assert!(
        has_problems || !image.partitions_on(victim).iter().any(is_affected),
        "the verdict does not name node {victim}"
    );
    let others = cluster.layout.brokers.iter().filter(|&&id| id != victim);
    others.for_each(|id| assert_eq!(cluster.image().brokers[id].times_impaired, 0, "broker {id} was blamed"));
}

fn fail(cluster: &mut Cluster, topics: &[Topic], random: &mut StdRng) {
    let asked = pick(random, &cluster.layout.brokers);
    let count = random.random_range(1..=3);
    for &node in cluster.nodes().choose_multiple(random, count) {
        match random.random_range(0..3) {
            0 if node != asked => cluster.kill(node),
            1 if node != asked => cluster.pause(node),
            _ => cluster.fill_disk(node),
        }
    }
    cluster.run_for(RECOVERY);
    compare_verdict(cluster, topics, asked);
}

fn simulate(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut cluster = Cluster::new(layout(&mut random), random.random());
    cluster.await_brokers();
    let topics = ["orders", "refunds", "audit"].map(|name| {
        let durability =
            pick(&mut random, &[None, None, Some(("flush.messages", "1")), Some(("write.caching", "true"))]);
        cluster.create_topic(name, &[], &Vec::from_iter(durability.map(|(name, value)| (name, value.into()))))
    });
    let pace = watch::Sender::new(Pace::Every(200));
    topics.iter().for_each(|&topic| {
        _ = cluster.spawn(cluster.client.clone().produce_exactly_once(topic, pace.subscribe()))
    });
    cluster.run_for(2000);

    for trouble in [limp, fail] {
        pace.send_replace(Pace::Every(200));
        trouble(&mut cluster, &topics, &mut random);
        pace.send_replace(Pace::Hold);
        cluster.heal();
        cluster.converge();
        // A broker that has just recovered gets its partitions back.
        cluster.run_for(RECOVERY);
        assert!(!compare_verdict(&mut cluster, &topics, NodeId(1)) || !cluster.image().losses.is_empty());
    }
    cluster.converge();
    topics.into_iter().for_each(|topic| cluster.audit(topic));
}

#[test]
fn writes_recover_and_the_verdict_is_true() {
    seeds::for_each((0..30).collect(), Box::new(simulate));
}
