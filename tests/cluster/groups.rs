//! Groups from the command line, beside librdkafka's members.

use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::{Value, json};

use crate::harness::{Cluster, kafka, wait_until};

fn lone_node_with_orders() -> Cluster {
    let cluster = Cluster::start_combined(1, &["group.initial.rebalance.delay.ms=0"]);
    cluster.run("topics create orders --partitions 2 --replication-factor 1").succeeds();
    cluster.run_with("produce orders --partition 0", "a\nb\nc\n").succeeds();
    cluster
}

fn column(cluster: &Cluster, name: &str) -> Value {
    let described = cluster.run("groups describe billing --json").json();
    described[0]["partitions"].as_array().unwrap().iter().map(|it| it[name].clone()).collect()
}

#[test]
fn a_group_is_consumed_described_reset_and_deleted() {
    let cluster = lone_node_with_orders();
    let consume = |flags: &str| cluster.run(&format!("consume orders --group billing {flags}")).succeeds();
    cluster.run("groups describe billing").fails(1, &["no group billing"]);
    // All three are in one batch.
    assert_eq!(consume("--from-beginning --max-messages 1"), "a\n");
    assert_eq!(
        (column(&cluster, "offset")[0].clone(), column(&cluster, "lag")[0].clone()),
        (json!(1), json!(2))
    );
    assert!(column(&cluster, "lag_seconds")[0].as_f64().unwrap() > 0.0);
    assert_eq!(consume("--until-end"), "b\nc\n");
    assert_eq!(column(&cluster, "lag_seconds"), json!([0.0, 0.0]));

    cluster.run("groups reset billing --to-earliest").fails(2, &["--yes"]);
    cluster.run("groups reset billing orders:2 --to-latest --yes").fails(1, &["no partition orders:2"]);
    for (flags, offsets) in [
        ("--to-earliest --dry-run", [3, 0]),
        ("orders:0 --shift-by -1 --yes", [2, 0]),
        ("--by-duration 1h --yes", [0, 0]),
        ("orders --to-offset 99 --yes", [3, 0]),
        ("--to-datetime 2001-01-01T00:00:00 --yes", [0, 0]),
    ] {
        cluster.run(&format!("groups reset billing {flags}")).succeeds();
        assert_eq!(column(&cluster, "offset"), json!(offsets), "{flags}");
    }

    let listed = cluster.run("groups list --json").json();
    assert_eq!(listed, json!([{"group": "billing", "protocol": "consumer", "state": "Empty"}]));
    cluster.run("groups delete billing --yes").succeeds();
    assert_eq!(cluster.run("groups list --json").json(), json!([]));
    assert_eq!(cluster.run("topics list --all").succeeds(), "__consumer_offsets\norders\n");
    cluster.run_with("produce __consumer_offsets", "x\n").fails(1, &["only coordinators"]);
    cluster.run("topics alter __consumer_offsets --partitions 99").fails(1, &["cannot grow"]);
}

#[test]
fn a_group_with_members_is_described_and_left_alone() {
    let cluster = lone_node_with_orders();
    let settings = [("group.id", "billing"), ("client.id", "app"), ("group.instance.id", "first")];
    let member: BaseConsumer = kafka::config(&cluster, &settings).create().unwrap();
    member.subscribe(&["orders"]).unwrap();
    wait_until("the member to have its partitions", || {
        member.poll(std::time::Duration::ZERO);
        member.assignment().unwrap().count() == 2
    });

    let described = cluster.run("groups describe --json").json();
    let only = &described[0]["members"][0];
    assert_eq!([&only["instance_id"], &only["client_id"], &only["host"]], ["first", "app", "127.0.0.1"]);
    assert_eq!(column(&cluster, "member"), json!([only["id"], only["id"]]));
    cluster.run("groups reset billing orders --to-earliest --yes").fails(1, &["1 member"]);
    cluster.run("groups delete billing --yes").fails(1, &["1 member"]);
    cluster.run("consume orders --group billing").fails(1, &["classic protocol"]);
}
