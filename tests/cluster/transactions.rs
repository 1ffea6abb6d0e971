//! librdkafka's transactions, seen from the command line.

use std::time::Duration;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::harness::{Cluster, kafka, wait_until};

const PATIENCE: Duration = Duration::from_secs(60);

fn lone_node_with_orders(settings: &[&str]) -> Cluster {
    let cluster =
        Cluster::start_combined(1, &[settings, &["transaction.state.log.num.partitions=2"]].concat());
    cluster.run("topics create orders --partitions 1 --replication-factor 1").succeeds();
    cluster
}

fn begin(cluster: &Cluster, id: &str, value: &str) -> BaseProducer {
    let settings = [("transactional.id", id), ("transaction.timeout.ms", "600000")];
    let producer: BaseProducer = kafka::config(cluster, &settings).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to("orders").payload(value)).unwrap();
    producer.flush(PATIENCE).unwrap();
    producer
}

fn read(cluster: &Cluster, flags: &str) -> String {
    cluster.run(&format!("consume orders --from-beginning --until-end {flags}")).succeeds()
}

#[test]
fn what_holds_readers_back_is_found_and_aborted() {
    let cluster = lone_node_with_orders(&[]);
    let stuck = begin(&cluster, "stuck", "never");
    begin(&cluster, "prompt", "paid").commit_transaction(PATIENCE).unwrap();
    assert_eq!([read(&cluster, ""), read(&cluster, "--uncommitted")], ["", "never\npaid\n"]);

    let listed = cluster.run("transactions list orders:0 --json").json();
    let fields = ["transactional_id", "first_offset", "is_last_stable_offset", "is_hanging"];
    assert_eq!(
        Value::from_iter(fields.map(|it| listed["open"][0][it].clone())),
        json!(["stuck", 0, true, false])
    );
    let described = cluster.run("transactions describe stuck --json").json();
    assert_eq!((&described["state"], &described["partitions"]), (&json!("Ongoing"), &json!(["orders:0"])));
    cluster.run("transactions describe nobody").fails(1, &["no transactional id nobody"]);
    cluster.run("transactions list orders:1").fails(1, &["no orders:1"]);
    assert_eq!(cluster.run("transactions abort --hanging orders --yes --json").json()["found"], 0);

    cluster.run("transactions abort stuck").fails(2, &["--yes"]);
    cluster.run("transactions abort stuck --yes").succeeds();
    wait_until("the commit behind it to show", || read(&cluster, "") == "paid\n");
    assert!(stuck.commit_transaction(PATIENCE).is_err());
}

#[test]
fn a_transaction_that_its_coordinator_has_lost_is_shown_as_hanging_and_aborted() {
    let cluster = lone_node_with_orders(&[]);
    let _orphan = begin(&cluster, "orphan", "never");
    cluster.run_with("produce orders", "paid\n").succeeds();
    cluster.run("topics delete __transaction_state --yes").succeeds();

    cluster.run("transactions list").fails(1, &[]);
    assert_eq!(cluster.run("transactions abort --hanging orders:0 --dry-run --json").json()["found"], 1);
    assert_eq!(read(&cluster, ""), "");
    cluster.run("transactions abort --hanging orders:0 --yes").succeeds();
    assert_eq!(read(&cluster, ""), "paid\n");
    cluster.run("transactions list").succeeds();
}

#[test]
fn a_client_that_keeps_starting_producers_is_named_in_the_log() {
    let mut cluster = lone_node_with_orders(&["producer.ids.per.second=1"]);
    wait_until("the warning", || {
        cluster.run_with("produce orders", "x\n").succeeds();
        cluster.node(1).process().stderr().contains("slowing down client \"highwater\" at 127.0.0.1")
    });
}

#[test]
fn a_group_that_has_only_a_marker_left_to_read_is_no_seconds_behind() {
    let cluster = lone_node_with_orders(&["offsets.topic.num.partitions=1"]);
    begin(&cluster, "relay", "paid").commit_transaction(PATIENCE).unwrap();
    cluster.run("consume orders --group billing --from-beginning --max-messages 1").succeeds();
    cluster.run("groups reset billing orders --to-offset 1 --yes").succeeds();
    let progress = &cluster.run("groups describe billing --json").json()[0]["partitions"][0];
    assert_eq!([&progress["lag"], &progress["lag_seconds"]], [&json!(1), &json!(0.0)]);
}
