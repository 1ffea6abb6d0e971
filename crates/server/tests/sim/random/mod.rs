//! Random clusters under random faults. The seed draws the cluster, its settings and the mix of faults.

mod cleaning;
mod drains;
mod fault;
mod groups;
mod limping;
mod mirrors;
mod moves;
mod nemesis;
mod plan;
mod queues;
mod tiering;
mod transactions;
mod undo;
mod what_if;

use nemesis::Nemesis;
use plan::Plan;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use wire::Offset;

use crate::check::budget::SPARED;
use crate::clients::{Consumer, Pace};
use crate::world::counts::Counts;
use crate::world::{Cluster, seeds, trace};

/// A long run proves little unless it has been through each of these.
const MUST_REACH: &[&str] = &[
    "commit of a member: Classic",
    "commit of a member: Consumer",
    "member evicted from its group",
    "acknowledgement",
    "acknowledgement of a retry",
    "refused write",
    "read from a leader",
    "read from a follower",
    "consumer told of a truncation",
    "election: Handover",
    "election: InSync",
    "election: Eligible",
    "election: MostComplete",
    "election: Unclean",
    "ISR shrink",
    "ISR expansion",
    "sync confirmed",
    "move that awaits a sync",
    "under the minimum ISR",
    "truncation",
    "repair",
    "fault during a proposal",
    "controller failover",
    "crash inside a disk call",
    "loss beyond the fault budget",
    "comparison of logs at the edge of the fault budget",
    "fault drawn anew at the edge of the fault budget",
    "producers compared with a replay",
    "request that had to be answered",
    "commit that must span racks",
    "drain granted",
    "broker found Lagging",
    "broker found SlowDisk",
    "broker found Slow",
    "broker found Silent",
];

/// A long run fails if this share of its seeds is spared any check.
const TOO_MANY_SPARED_PERCENT: f64 = 10.0;

fn simulate(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let plan = Plan::draw(&mut random);
    let mut cluster = Cluster::new(plan.layout.clone(), random.random());
    cluster.net.set_max_backoff(plan.max_backoff);
    cluster.await_brokers();
    let mut topics: Vec<_> =
        plan.topics.iter().map(|it| cluster.create_topic(it.name, &it.replicas, &it.settings)).collect();

    let pace = watch::Sender::new(Pace::Every(plan.write_interval));
    let (mut producers, mut positions) = (Vec::new(), Vec::new());
    for (&topic, planned) in topics.iter().zip(&plan.topics) {
        producers.push(cluster.spawn(cluster.client.clone().produce_exactly_once(topic, pace.subscribe())));
        producers.push(cluster.spawn(cluster.client.clone().produce_at_most_once(topic, pace.subscribe())));
        let nearby = plan.layout.rack_of(*planned.replicas.last().unwrap());
        for rack in std::iter::once(None).chain(nearby.map(Some)) {
            let (mut consumer, (progress, position)) =
                (Consumer::new(&cluster.client, topic), watch::channel(Offset(0)));
            consumer.rack = rack;
            cluster.spawn(consumer.run(progress));
            positions.push((topic, position));
        }
    }
    let group = groups::start(&mut cluster, &plan, &topics, &pace);
    if let Some((topic, its_producers)) = cleaning::start(&mut cluster, &plan, &pace) {
        topics.push(topic);
        producers.extend(its_producers);
    }
    let offsets = group.as_ref().map(|it| it.offsets);
    let relay = transactions::start(&mut cluster, &plan, (topics[0], offsets), &pace);
    let targets = Vec::from_iter(topics.iter().chain(relay.iter().flat_map(|it| &it.topics)).copied());
    let mover =
        moves::start(&mut cluster, &plan, targets.iter().copied().chain(offsets).collect(), pace.subscribe());
    let drainer = drains::start(&mut cluster, &plan, pace.subscribe());
    Nemesis::new(&mut cluster, &plan, &targets, &pace).run();

    // Replicas must come level without further writes to push them.
    pace.send_replace(Pace::Hold);
    cluster.heal();
    cluster.finish("the last move has been ordered", mover);
    cluster.finish("the last drain has been called off", drainer);
    cluster.converge();
    // A stream that was cut may still be waiting for its retransmission.
    cluster.run_for(plan.max_backoff);
    cluster.converge();
    targets.iter().for_each(|&topic| cluster.audit_producers(topic));
    cluster.client.demand_answers();
    pace.send_replace(Pace::Finish);
    producers.into_iter().for_each(|it| cluster.finish("every producer has written again", it));
    group.iter().for_each(|group| groups::demand_progress(&mut cluster, group));
    relay.into_iter().for_each(|relay| relay.audit(&mut cluster));
    cluster.converge();
    cluster.run_until("every consumer has read everything", |it| {
        positions.iter().all(|(topic, position)| {
            *position.borrow() == it.view(*topic, it.state(*topic).replicas[0]).high_watermark
        })
    });
    topics.into_iter().for_each(|topic| cluster.audit(topic));
    trace::note(format_args!("all traffic sums to {:08x}", cluster.net.digest()));
}

#[test]
fn clusters_keep_their_promises() {
    seeds::for_each((0..110).collect(), Box::new(simulate));
}

#[test]
#[ignore = "takes over half an hour"]
fn long_run() {
    let counts = seeds::for_each((0..25_000).collect(), Box::new(simulate));
    let faults = fault::FAULTS.iter().map(|(fault, _)| format!("fault: {fault:?}"));
    let all = MUST_REACH
        .iter()
        .chain(&moves::MUST_REACH)
        .chain(&cleaning::MUST_REACH)
        .chain(&transactions::MUST_REACH)
        .map(ToString::to_string)
        .chain(faults);
    report(&counts, all);
}

fn report(counts: &Counts, required: impl IntoIterator<Item: Into<String>>) {
    println!("{counts}");
    let missed = Vec::from_iter(required.into_iter().map(Into::into).filter(|it| counts.percent(it) == 0.0));
    assert!(missed.is_empty(), "no seed reached {missed:?}");
    let spared = counts.percent(SPARED);
    assert!(spared < TOO_MANY_SPARED_PERCENT, "{spared:.1}% of the seeds were spared a check");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the hash keys can be fixed only on Linux")]
fn a_seed_repeats_exactly() {
    let test = seeds::enter(Box::new(simulate));
    let traces = Vec::from_iter((0..10).map(|seed| {
        let (first, second) = (seeds::run(&test, seed), seeds::run(&test, seed));
        assert!(first.has_passed, "{}", first.trace);
        let difference =
            first.trace.lines().zip(second.trace.lines()).find(|(first, second)| first != second);
        assert_eq!(difference, None, "seed {seed} took another course");
        first.trace
    }));
    assert!(traces.windows(2).all(|pair| pair[0] != pair[1]));
}
