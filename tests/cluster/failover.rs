//! Nodes die, freeze, restart and lose their disks, and no acknowledged record is lost.

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::Producer;
use wire::kafka::MetadataRequest;

use crate::harness::kafka::{self, Sender};
use crate::harness::{Cluster, PATIENCE, Writer, wait_for};
use crate::security::Raw;

const LEDGER: &str = Writer::TOPIC;

#[test]
fn killing_a_leader_loses_nothing_acknowledged() {
    let mut cluster = Cluster::start(&[]);
    let writer = Writer::start(&cluster);
    for _ in 0..2 {
        let leader = cluster.leader(LEDGER);
        cluster.node(leader).kill();
        cluster.await_replaced(LEDGER, leader);
        writer.await_progress();

        cluster.node(leader).start();
        cluster.await_healthy();
    }
    writer.finish(&cluster);
}

#[test]
fn a_frozen_leader_is_replaced_and_returns_as_a_follower() {
    let mut cluster = Cluster::start(&[]);
    let writer = Writer::start(&cluster);
    let leader = cluster.leader(LEDGER);
    cluster.node(leader).freeze();
    cluster.await_replaced(LEDGER, leader);
    writer.await_progress();

    cluster.node(leader).thaw();
    cluster.await_healthy();
    writer.await_progress();
    writer.finish(&cluster);
}

#[test]
fn below_min_insync_replicas_writes_are_refused_or_hidden() {
    let mut cluster = Cluster::start(&[]);
    kafka::create_topic(&cluster, "orders", 1, &[("min.insync.replicas", "2")]);
    assert_eq!(Sender::new(&cluster, &[("enable.idempotence", "true")]).send("orders", "paid"), Ok(0));
    let leader = cluster.leader("orders");
    let followers: Vec<_> = (1..=3).filter(|&id| id != leader).collect();
    for &follower in &followers {
        cluster.node(follower).kill();
    }
    cluster.await_topic("orders", "the leader to be alone", |partition| partition.isr == [leader]);

    let careful = Sender::new(&cluster, &[("acks", "all"), ("retries", "0")]);
    assert_eq!(careful.send("orders", "refused"), Err(RDKafkaErrorCode::NotEnoughReplicas));
    assert_eq!(Sender::new(&cluster, &[("acks", "1")]).send("orders", "hidden"), Ok(1));
    assert_eq!(kafka::values(&cluster, "orders", 1), ["paid"]);

    cluster.node(followers[0]).start();
    cluster.await_topic("orders", "a follower to return", |partition| partition.isr.len() == 2);
    assert_eq!(Sender::new(&cluster, &[("enable.idempotence", "true")]).send("orders", "shipped"), Ok(2));
    assert_eq!(kafka::values(&cluster, "orders", 3), ["paid", "hidden", "shipped"]);
}

#[test]
fn a_stale_replica_leads_only_if_unclean_election_is_allowed() {
    let mut cluster = Cluster::start(&[]);
    kafka::create_topic(&cluster, "orders", 1, &[]);
    let sender = Sender::new(&cluster, &[("enable.idempotence", "true")]);
    assert_eq!(sender.send("orders", "everywhere"), Ok(0));
    cluster.await_healthy();
    cluster.node(1).stop();
    cluster.await_replaced("orders", 1);
    assert_eq!(sender.send("orders", "not on broker 1"), Ok(1));
    cluster.node(2).kill();
    cluster.node(3).kill();
    cluster.node(1).start();
    let status = wait_for("broker 1 to be the only one up", || {
        let status: serde_json::Value = serde_json::from_str(&cluster.run("status --json").stdout).ok()?;
        let states = status["brokers"].as_array()?.iter().map(|broker| &broker["state"]);
        states.eq(["up", "down", "down"].iter()).then_some(status)
    });
    assert_eq!(status["offline"], 1);

    cluster.run("topics alter orders --config unclean.leader.election.enable=true").succeeds();
    assert_eq!(cluster.leader("orders"), 1);
    cluster.node(2).start();
    cluster.await_topic("orders", "broker 2 to follow", |partition| partition.isr.len() == 2);
    assert_eq!(Sender::new(&cluster, &[("enable.idempotence", "true")]).send("orders", "after"), Ok(1));
    cluster.node(1).stop();
    assert_eq!(kafka::values(&cluster, "orders", 2), ["everywhere", "after"]);
}

#[test]
fn a_rolling_restart_loses_nothing_and_leaders_return() {
    let mut cluster = Cluster::start_combined(3, &["leader.imbalance.check.interval.seconds=1"]);
    let writer = Writer::start(&cluster);
    for id in 1..=3 {
        cluster.node(id).stop();
        cluster.await_replaced(LEDGER, id);
        writer.await_progress();
        cluster.node(id).start();
        cluster.await_healthy();
    }
    wait_for("each broker to lead one partition again", || {
        let partitions = cluster.await_topic(LEDGER, "leaders", |partition| partition.leader.is_some());
        (1..=3).all(|id| partitions.iter().any(|partition| partition.leader == Some(id))).then_some(())
    });
    writer.finish(&cluster);
}

/// At the end, no disk that took the first records exists any more.
fn replace_each_disk(mut cluster: Cluster) {
    let writer = Writer::start(&cluster);
    for id in 1..=3 {
        cluster.node(id).kill();
        std::fs::remove_dir_all(&cluster.node(id).data).unwrap();
        cluster.await_replaced(LEDGER, id);
        writer.await_progress();
        cluster.node(id).start();
        cluster.await_healthy();
    }
    writer.finish(&cluster);
}

#[test]
fn brokers_with_wiped_disks_refill() {
    replace_each_disk(Cluster::start(&[]));
}

#[test]
fn voters_with_wiped_disks_rejoin() {
    replace_each_disk(Cluster::start_combined(3, &[]));
}

#[test]
fn brokers_serve_while_the_controller_is_away() {
    let mut cluster = Cluster::start(&[]);
    let writer = Writer::start(&cluster);
    cluster.controller().kill();
    let status = wait_for("the brokers to miss it", || {
        Some(cluster.run("status")).filter(|status| status.stdout.contains("Controller: none"))
    });
    status.fails(1, &["cannot reach a controller"]);
    writer.await_progress();
    assert_eq!(cluster.run("topics list").succeeds(), "ledger\n");
    cluster.run("topics create refunds --timeout 1s").fails(3, &["controller"]);

    cluster.controller().start();
    cluster.await_healthy();
    writer.await_progress();
    writer.finish(&cluster);
}

#[test]
fn killing_every_process_at_once_loses_nothing() {
    let mut cluster = Cluster::start_combined(3, &[]);
    let writer = Writer::start(&cluster);
    (1..=3).for_each(|id| cluster.node(id).kill());
    (1..=3).for_each(|id| cluster.node(id).start());
    writer.await_progress();
    writer.finish(&cluster);
}

#[test]
fn a_dead_broker_stays_listed_for_a_while_for_librdkafka_alone() {
    let mut cluster = Cluster::start(&["broker.session.timeout.ms=600000"]);
    cluster.run("topics create orders").succeeds();
    cluster.await_healthy();
    let dead = cluster.leader("orders");
    cluster.node(dead).kill();
    cluster.await_replaced("orders", dead);
    let sender = Sender::new(&cluster, &[]);
    let metadata = sender.0.client().fetch_metadata(Some("orders"), PATIENCE).unwrap();
    assert_ne!(metadata.topics()[0].partitions()[0].leader(), dead);
    assert_eq!(metadata.brokers().len(), 3);
    let mut other = Raw::connect(&cluster.node(dead % 3 + 1).address());
    assert_eq!(other.call(&MetadataRequest::default()).brokers.len(), 2);

    // A broker that has just started cannot know how long ago the others went.
    let alone = dead % 3 + 1;
    (1..=3).filter(|&id| id != dead).for_each(|id| cluster.node(id).kill());
    cluster.node(alone).start();
    cluster.node(alone).process().await_output("is ready");
    assert_eq!(
        Sender::new(&cluster, &[]).0.client().fetch_metadata(None, PATIENCE).unwrap().brokers().len(),
        3
    );
}
