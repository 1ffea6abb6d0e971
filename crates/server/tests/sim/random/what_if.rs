//! Asks `what-if` about a random loss in a random cluster, then causes that loss and compares.

use cluster::metadata::{Election, Health};
use control::controller::what_if::{Fate, Question, Service, forecast};
use highwater_server::diagnostics::{FailurePrediction, Target};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use wire::batch::batches;
use wire::peer::ReplicaFetchRequest;
use wire::{NodeId, Request};

use super::plan::{self, pick};
use crate::check::records;
use crate::clients::Write;
use crate::world::net::Traffic;
use crate::world::{Cluster, Layout, Millis, Topic, seeds, trace};

/// Enough for a controller's failover, a session, an eviction for lag, and a replica's return.
const SETTLING: Millis = 6000;

const MUST_REACH: [&str; 9] = [
    "predicted Writable",
    "predicted ReadOnly",
    "predicted Offline",
    "predicted the loss of the quorum",
    "predicted an unclean election",
    "records lost with their disks",
    "records lost in a power cut",
    "records kept through the loss of a replica",
    "a replica was out of sync before the loss",
];

fn layout(random: &mut StdRng) -> Layout {
    let (brokers, voters) = (pick(random, &[1, 2, 3, 3, 3, 4, 5, 6]), pick(random, &[1, 3, 3, 5]));
    let controllers = if random.random() { 1..=voters.min(brokers) } else { 101..=100 + voters.min(3) };
    let settings = [("broker.session.timeout.ms", 1000), ("replica.lag.time.max.ms", 1000)];
    Layout {
        brokers: (1..=brokers).map(NodeId).collect(),
        controllers: controllers.map(NodeId).collect(),
        racks: pick(random, &[0, 2, 3, 3]),
        settings: settings.map(|(name, value)| (name, value.to_string())).into(),
    }
}

/// Says whether some broker acknowledged it.
fn write(cluster: &mut Cluster, topic: Topic, value: &str) -> bool {
    let Some(leader) = leader(cluster, topic) else { return false };
    let write = Write { values: vec![value.into()], acks: -1, producer: None, timeout: 300 };
    let outcome = cluster.client.produce(topic, leader, write);
    matches!(cluster.perform("the write is answered", outcome), Some(Ok(_)))
}

fn leader(cluster: &Cluster, topic: Topic) -> Option<NodeId> {
    cluster.nodes().into_iter().find(|&node| cluster.view(topic, node).is_leader)
}

/// Leaves a broker down, or a follower out of sync, or both.
fn weaken(cluster: &mut Cluster, random: &mut StdRng, topics: &[Topic]) {
    let Layout { brokers, controllers, .. } = cluster.layout.clone();
    let victim = pick(random, &brokers);
    if random.random_ratio(1, 3)
        && brokers.len() > 1
        && (controllers.len() > 2 || !controllers.contains(&victim))
    {
        cluster.kill(victim);
    }
    if random.random_ratio(1, 3) {
        cluster.hold(Traffic::Answers(ReplicaFetchRequest::KEY), &brokers, &[pick(random, &brokers)]);
    }
    // A cut-off follower can make its leader abdicate, and the new leader must evict too.
    for round in 0..2 {
        topics.iter().for_each(|&topic| _ = write(cluster, topic, &format!("probe {round}")));
        cluster.run_for(SETTLING / 2);
    }
}

fn simulate(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let (layout, is_reckless) = (layout(&mut random), random.random_ratio(1, 4));
    let mut cluster = Cluster::new(layout.clone(), random.random());
    cluster.await_brokers();
    let topics = ["orders", "refunds", "audit"].map(|name| {
        let planned = plan::topic(&mut random, name, &layout, true);
        cluster.create_topic(name, &planned.replicas, &planned.settings)
    });
    cluster.converge();
    cluster.run_for(100);
    topics.iter().for_each(|&topic| assert!(write(&mut cluster, topic, "first")));
    weaken(&mut cluster, &mut random, &topics);
    let has_latest = topics.map(|topic| write(&mut cluster, topic, "latest"));
    // A prediction is about one state, so the cluster must be at rest. A follower that is cut off can prevent that.
    let (version, span) = (cluster.image().version, SETTLING / 2);
    if cluster.run_at_most(span, |it| it.image().version != version) {
        cluster.net.mend(|_| true);
        cluster.run_for(SETTLING);
    }

    let running = |cluster: &Cluster| layout.brokers.iter().copied().find(|&id| cluster.is_running(id));
    let survey =
        cluster.perform("the cluster is surveyed", cluster.client.survey(running(&cluster).unwrap()));
    let (nodes, is_power_cut) = (cluster.nodes(), random.random());
    let mut target = || match pick(&mut random, &nodes) {
        node if random.random_ratio(1, 3) && layout.racks > 0 => Target::Rack(layout.rack_of(node).unwrap()),
        node => Target::Node(node),
    };
    let mut targets = vec![target(), target(), target()];
    let mut count = random.random_range(0..=3);
    // Chance alone hardly ever takes a whole ISR and leaves a replica that is out of sync.
    let weakened = topics.iter().map(|&it| cluster.state(it)).find(|it| it.isr.len() < it.replicas.len());
    if let Some(partition) = weakened.filter(|_| is_reckless && random.random()) {
        targets = partition.isr.iter().chain(&partition.elr).map(|&id| Target::Node(id)).collect();
        count = targets.len();
    }
    let ask = |targets| {
        let nodes = FailurePrediction::of(&survey, survey.verdict(), targets, is_power_cut).unwrap().nodes;
        let question =
            Question { nodes, is_power_cut, voters: survey.voter_liveness(), ..Question::default() };
        let forecast = forecast(&survey.image, &question);
        (question, forecast)
    };
    // Most seeds stop at the largest loss that is said to be safe, since that is the worst prediction to get wrong.
    while !is_reckless && count > 0 && ask(&targets[..count]).1.partitions.values().any(|it| it.may_lose) {
        count -= 1;
    }
    let (question, forecast) = ask(&targets[..count]);
    let lost = &question.nodes;
    trace::note(format_args!("{question:?}: {forecast:?}"));
    if topics.iter().map(|&it| cluster.state(it)).any(|it| it.isr.len() < it.replicas.len()) {
        trace::reach("a replica was out of sync before the loss");
    }

    lost.iter().for_each(|&node| if is_power_cut { cluster.cut_power(node) } else { cluster.wipe(node) });
    cluster.net.mend(|_| true);
    cluster.run_for(SETTLING);
    if let Some(broker) = running(&cluster) {
        let after = cluster.perform("the cluster is surveyed", cluster.client.survey(broker));
        assert_eq!(after.quorum.is_some(), forecast.has_quorum, "whether a quorum is left");
        for topic in topics {
            let health = after.verdict().health(topic.id, &after.image.partitions[&topic.id]);
            let service = forecast.partitions[&topic.id].service;
            assert_eq!(
                health >= Health::UnderReplicated,
                service == Service::Writable,
                "{} is {health:?}",
                topic.name
            );
        }
    }
    topics.iter().for_each(|&topic| compare_service(&mut cluster, topic, &forecast.partitions[&topic.id]));
    if !forecast.has_quorum {
        trace::reach("predicted the loss of the quorum");
    }
    // Only an operator brings back a quorum that has lost its disks.
    let wiped = layout.controllers.iter().filter(|id| lost.contains(id) && !is_power_cut).count();
    if wiped * 2 >= layout.controllers.len() {
        return;
    }

    cluster.heal();
    cluster.converge();
    for (topic, has_latest) in topics.into_iter().zip(has_latest) {
        let (replicas, Fate { may_lose, reason, .. }) =
            (cluster.state(topic).replicas, &forecast.partitions[&topic.id]);
        let stored = cluster.stored(topic, replicas[0]);
        let values =
            Vec::from_iter(batches(&stored).flat_map(|it| records(&it.unwrap())).map(|(_, value)| value));
        let is_lost =
            !values.iter().any(|it| it == "first") || has_latest && !values.iter().any(|it| it == "latest");
        assert!(*may_lose || !is_lost, "{} lost records, and none were said to be at risk", topic.name);
        // A power cut may spare what was not synced, and the right replica may win the race to return.
        assert!(
            is_lost || !may_lose || is_power_cut || reason.contains("returns first") || !has_latest,
            "{} lost nothing, against the warning",
            topic.name
        );
        match (is_lost, is_power_cut) {
            (true, true) => trace::reach("records lost in a power cut"),
            (true, false) => trace::reach("records lost with their disks"),
            _ if replicas.iter().any(|id| lost.contains(id)) => {
                trace::reach("records kept through the loss of a replica")
            }
            _ => {}
        }
        cluster.audit(topic);
    }
}

fn compare_service(cluster: &mut Cluster, topic: Topic, fate: &Fate) {
    // A broker without a quorum closes its connections now and then.
    let is_writable = (0..2).any(|attempt| write(cluster, topic, &format!("during the loss {attempt}")));
    let service = match leader(cluster, topic) {
        None => Service::Offline,
        Some(_) if is_writable => Service::Writable,
        Some(_) => Service::ReadOnly,
    };
    assert_eq!(service, fate.service, "what {} does, and what was predicted", topic.name);
    trace::reach(&format!("predicted {service:?}"));
    if cluster.state(topic).election == Election::Unclean && fate.reason.contains("unclean") {
        trace::reach("predicted an unclean election");
    } else {
        assert_eq!(leader(cluster, topic), fate.leader, "who leads {}, and who was predicted to", topic.name);
    }
}

#[test]
fn what_was_predicted_happens() {
    seeds::for_each((0..35).collect(), Box::new(simulate));
}

#[test]
#[ignore = "takes minutes"]
fn long_run() {
    super::report(&seeds::for_each((0..3000).collect(), Box::new(simulate)), MUST_REACH);
}
