//! What every view of the cluster says when writes stop or records are gone, and how a full disk gets room.

use serde_json::{Value, json};

use crate::harness::http::get;
use crate::harness::{Cluster, wait_until};

fn megabytes(count: usize) -> String {
    (0..count * 1000).map(|number| format!("{number:0999}\n")).collect()
}

fn bytes_under(path: &std::path::Path, prefix: &str) -> u64 {
    let folders =
        path.read_dir().unwrap().flatten().filter(|it| it.file_name().to_string_lossy().starts_with(prefix));
    let files = folders.flat_map(|folder| folder.path().read_dir()).flatten().flatten();
    files.flat_map(|file| file.metadata()).map(|it| it.len()).sum()
}

#[test]
fn without_a_quorum_every_view_names_the_partitions_that_have_stopped() {
    let mut cluster = Cluster::prepare(&[1, 2, 3], &[1, 2, 3], &[]);
    let http = cluster.node(3).with_http();
    let mut cluster = cluster.started();
    cluster.run("topics create orders --partitions 3").succeeds();
    // Frozen first, so that the second cannot fence the first.
    [1, 2].into_iter().for_each(|id| cluster.node(id).freeze());
    [1, 2].into_iter().for_each(|id| cluster.node(id).kill());

    cluster.await_finding("no-quorum", "no controller");
    assert_eq!(
        cluster.await_finding("stalled", "orders:")["fix"],
        "start brokers [1, 2], and a majority of the voters"
    );
    assert!(cluster.check().iter().all(|it| it["code"] != "unreachable"));
    let status = cluster.run("status --json").findings();
    assert_eq!((&status["offline"], &status["stalled"]), (&json!(2), &json!(1)));
    let described = cluster.run("topics describe orders --unavailable-partitions --json").json();
    let writable = Value::from_iter(
        described[0]["partitions"].as_array().unwrap().iter().map(|it| it["writable"].clone()),
    );
    assert_eq!(writable, json!([false, false, false]));
    assert_eq!(cluster.run("what-if 1 --json").findings()["writable"], 0);
    assert_eq!(get(&http, "/metrics").metric("highwater_unwritable_partitions"), Some(3.0));
    assert_eq!(get(&http, "/api/partitions?troubled=1").json()["total"], 3);
}

#[test]
fn the_loss_of_every_copy_is_reported_and_so_is_a_group_beyond_the_end() {
    let mut cluster =
        Cluster::start(&["offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=0"]);
    cluster.run("topics create orders --replication-factor 1").succeeds();
    cluster.run_with("produce orders", "a\nb\n").succeeds();
    cluster.run("consume orders --group billing --from-beginning --until-end").succeeds();
    let only = cluster.leader("orders");
    cluster.node(only).wipe();
    cluster.node(only).start();

    cluster.await_finding("lost-records", "orders:0");
    assert!(cluster.run("status --json").findings()["problems"].to_string().contains("lost"));
    assert!(cluster.run("events orders").succeeds().contains("from offset 0 on may be LOST"));
    wait_until("the group to be beyond the end", || {
        cluster.run("groups describe billing").stdout.contains("beyond the end")
    });
    cluster.run("partitions salvage orders --dismiss --yes").succeeds();
    cluster.await_healthy();
}

#[test]
fn a_partition_without_a_committed_offset_counts_as_unread() {
    let mut cluster = Cluster::prepare(&[1], &[1], &[]);
    let http = cluster.node(1).with_http();
    let cluster = cluster.started();
    cluster.run("topics create orders --partitions 2").succeeds();
    cluster.run_with("produce orders --partition 1", "a\nb\nc\n").succeeds();
    cluster.run("groups reset billing orders:0 --to-latest --yes").succeeds();
    assert_eq!(cluster.run("groups describe billing --json").json()[0]["partitions"][1]["lag"], 3);
    wait_until("the console to count them", || get(&http, "/api/groups").json()["rows"][0]["lag"] == 3);
    let sum = r#"kafka_consumergroup_lag_sum{consumergroup="billing",topic="orders"}"#;
    assert_eq!(get(&http, "/metrics").metric(sum), Some(3.0));
}

#[test]
fn a_lower_retention_frees_space_inside_the_active_segment_of_every_replica() {
    let mut cluster = Cluster::start(&["log.retention.check.interval.ms=100"]);
    cluster.run("topics create orders").succeeds();
    let written = megabytes(8);
    cluster.run_with("produce orders", &written).succeeds();
    cluster.run("topics alter orders --config retention.bytes=500000").succeeds();
    for id in 1..=3 {
        let data = cluster.node(id).data.clone();
        wait_until("the space to be freed", || bytes_under(&data, "orders-") < 3 << 20);
    }
    let kept = cluster.run("consume orders --from-beginning --until-end").succeeds();
    assert!(kept.len() >= 450_000 && written.ends_with(&kept));
    cluster.run("partitions verify").succeeds();
}

#[test]
fn a_rebalance_moves_replicas_to_a_new_directory() {
    let mut cluster = Cluster::start_combined(1, &[]);
    cluster.run("topics create orders --partitions 2").succeeds();
    // This topic has no folder, and must not count as lost with the change of directories.
    cluster.run("topics create unused").succeeds();
    let written = megabytes(3);
    (0..2).for_each(|index| {
        _ = cluster.run_with(&format!("produce orders --partition {index}"), &written).succeeds()
    });
    let (old, new) = (cluster.node(1).data.clone(), cluster.path("new-disk"));
    cluster.node(1).stop();
    cluster.node(1).set(&format!("log.dirs={},{}", old.display(), new.display()));
    cluster.node(1).start();
    cluster.await_healthy();

    let moves = cluster.run("partitions rebalance --yes --json").json()["directory_moves"].take();
    assert_eq!((moves.as_array().unwrap().len(), &moves[0]["to"]), (1, &json!(new)));
    wait_until("the old copy to go", || bytes_under(&old, "orders-") < 4 << 20);
    cluster.node(1).kill();
    cluster.node(1).start();
    cluster.await_healthy();
    assert!(bytes_under(&new, "orders-") > 3_000_000);
    assert_eq!(
        cluster.run("consume orders --from-beginning --until-end").succeeds().len(),
        2 * written.len()
    );
}
