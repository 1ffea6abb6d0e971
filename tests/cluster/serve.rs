//! How one node starts, refuses to start, and stops.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;

use crate::harness::{Cluster, Finished, Node, Port, highwater, run};

fn serve(node: &Node, flags: &str) -> Finished {
    run(highwater(&format!("serve {flags}")).arg(&node.properties), "")
}

#[test]
fn settings_are_checked_before_anything_is_written() {
    let mut cluster = Cluster::prepare(&[1], &[1], &["num.io.threads=8"]);
    let node = cluster.node(1);
    let checked = serve(node, "--check");
    assert!(checked.stderr.contains("num.io.threads"), "{checked:?}");
    checked.succeeds();
    serve(node, "--config min.insync.replica=2").fails(1, &["min.insync.replicas"]);
    run(highwater("serve").arg(&node.properties).env("KAFKA_NUM_PARTITIONS", "many"), "")
        .fails(1, &["KAFKA_NUM_PARTITIONS"]);
    run(highwater("serve").arg(node.data.join("absent.properties")), "").fails(1, &["absent.properties"]);
    assert!(!node.data.exists());
}

#[test]
fn a_taken_port_stops_the_start() {
    let mut cluster = Cluster::prepare(&[1], &[1], &[]);
    let node = cluster.node(1);
    let _squatter = TcpListener::bind(node.address()).unwrap();
    serve(node, "").fails(1, &[&node.port.number.to_string()]);
    assert_eq!(fs::read_dir(&node.data).into_iter().flatten().count(), 0);
}

#[test]
fn a_directory_in_use_stops_a_second_node() {
    let mut cluster = Cluster::start_combined(1, &[]);
    let ports = [Port::pick().unwrap(), Port::pick().unwrap()];
    let [client, quorum] = ports.each_ref().map(|port| format!("127.0.0.1:{}", port.number));
    let flags = format!(
        "--config listeners=PLAINTEXT://{client},CONTROLLER://{quorum} --config controller.quorum.voters=1@{quorum}"
    );
    let node = cluster.node(1);
    serve(node, &flags).fails(1, &[node.data.to_str().unwrap(), "in use"]);
    cluster.await_healthy();
}

#[test]
fn a_lone_node_keeps_its_records_however_it_ends() {
    let mut cluster = Cluster::start_combined(1, &[]);
    let mut expected = String::new();
    for (signal, code) in [(Signal::TERM, Some(0)), (Signal::INT, Some(0)), (Signal::KILL, None)] {
        let line = format!("before signal {}\n", signal.as_raw());
        cluster.run_with("produce notes", &line).succeeds();
        expected += &line;
        assert_eq!(cluster.node(1).end_with(signal), code);
        cluster.node(1).start();
        cluster.await_healthy();
        assert_eq!(cluster.run("consume notes --from-beginning --until-end").succeeds(), expected);
    }
}

#[test]
fn a_second_signal_ends_a_stop_that_cannot_finish() {
    let mut cluster = Cluster::start(&["broker.session.timeout.ms=60000"]);
    cluster.run("topics create orders --partitions 3").succeeds();
    cluster.await_topic("orders", "leaders", |partition| partition.leader.is_some());
    cluster.controller().freeze();
    let node = cluster.node(1);
    node.process().signal(Signal::TERM);
    node.process().await_output("asked to stop");
    assert_eq!(node.end_with(Signal::INT), Some(130));
}
