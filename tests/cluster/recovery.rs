//! The bad days of docs/operations.md: an offline partition, replicas that differ, and a lost quorum.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::harness::{Cluster, highwater, run, wait_until};

fn read(cluster: &Cluster, topic: &str) -> Vec<String> {
    let mut values = Vec::from_iter(
        cluster
            .run(&format!("consume {topic} --from-beginning --until-end"))
            .succeeds()
            .lines()
            .map(String::from),
    );
    values.sort();
    values
}

fn write(cluster: &Cluster, topic: &str, numbers: std::ops::Range<u32>) -> Vec<String> {
    let lines = String::from_iter(numbers.clone().map(|it| format!("{it}:{it:04}\n")));
    cluster.run_with(&format!("produce {topic} --key-separator :"), lines).succeeds();
    numbers.map(|it| format!("{it:04}")).collect()
}

fn recover(cluster: &mut Cluster, node: i32, flags: &str) -> crate::harness::Finished {
    run(highwater(&format!("quorum recover {flags}")).arg(&cluster.node(node).properties), "")
}

fn segment(data: &Path, topic: &str) -> PathBuf {
    let mut folders = fs::read_dir(data).unwrap().map(|it| it.unwrap().path());
    folders
        .find(|it| it.file_name().unwrap().to_str().unwrap().starts_with(topic))
        .unwrap()
        .join(format!("{:020}.log", 0))
}

#[test]
fn one_survivor_of_three_brings_back_every_acknowledged_record() {
    let mut cluster = Cluster::start_combined(3, &["offsets.topic.num.partitions=2"]);
    cluster.run("topics create orders --partitions 4 --config retention.ms=123456789").succeeds();
    let mut written = write(&cluster, "orders", 0..300);
    cluster.run("consume orders --group billing --from-beginning --max-messages 300").succeeds();
    cluster.await_healthy();
    written.extend(write(&cluster, "orders", 300..500));
    [1, 2].into_iter().for_each(|id| cluster.node(id).wipe());

    recover(&mut cluster, 3, "--yes").fails(1, &["in use by another process"]);
    cluster.node(3).kill();
    recover(&mut cluster, 3, "").fails(2, &["--yes"]);
    let plan = recover(&mut cluster, 3, "--dry-run --json").json();
    assert_eq!((&plan["lost"], &plan["out_of_sync"]), (&json!([1, 2]), &json!([])));
    // A second run, as after an interruption, forgets nothing.
    (0..2).for_each(|_| _ = recover(&mut cluster, 3, "--yes").succeeds());
    cluster.node(3).start();
    cluster.await_topic("orders", "the survivor to lead alone", |it| it.leader == Some(3));
    [1, 2].into_iter().for_each(|id| cluster.node(id).start());
    cluster.await_healthy();
    assert_eq!(read(&cluster, "orders"), written);
    assert_eq!(
        cluster.run("consume orders --group billing --from-beginning --until-end").succeeds().lines().count(),
        200
    );
    assert_eq!(
        cluster.run("topics describe orders --json").json()[0]["settings"]["retention.ms"],
        "123456789"
    );

    // The others vote again, so the survivor can go.
    wait_until("three voters", || cluster.run("what-if 3 --json").code == Some(0));
    cluster.node(3).kill();
    written.extend(write(&cluster, "orders", 500..600));
    assert_eq!(read(&cluster, "orders"), written);
}

#[test]
fn voters_of_the_old_quorum_are_shut_out() {
    let mut cluster = Cluster::start_combined(3, &[]);
    cluster.run("topics create orders").succeeds();
    let mut written = write(&cluster, "orders", 0..10);
    [1, 2, 3].into_iter().for_each(|id| cluster.node(id).stop());
    recover(&mut cluster, 3, "--yes").succeeds();
    cluster.node(3).start();
    cluster.node(3).process().await_output("is ready");

    // Together they would be a majority of the old one.
    [1, 2].into_iter().for_each(|id| cluster.node(id).start());
    for id in [1, 2] {
        assert!(cluster.node(id).gives_up().contains("has replaced"));
    }
    for id in [1, 2] {
        let folder = cluster.node(id).data.join("metadata");
        ["journal", "snapshot"].into_iter().for_each(|name| _ = fs::remove_file(folder.join(name)));
        cluster.node(id).start();
    }
    cluster.await_healthy();
    written.extend(write(&cluster, "orders", 10..20));
    assert_eq!(read(&cluster, "orders"), written);
}

#[test]
fn an_old_backup_brings_back_what_was_created_and_moved_since() {
    let mut cluster = Cluster::start(&[]);
    cluster.run("topics create orders --replication-factor 1").succeeds();
    let mut orders = write(&cluster, "orders", 0..10);
    let (backup, first) = (cluster.path("metadata.backup"), cluster.leader("orders"));
    run(cluster.command("quorum backup").arg(&backup), "").succeeds();

    cluster.run(&format!("nodes decommission {first} --yes")).succeeds();
    cluster.run(&format!("nodes undrain {first}")).succeeds();
    cluster.run("topics alter orders --partitions 2").succeeds();
    cluster.run("topics create refunds --partitions 3").succeeds();
    orders.extend(write(&cluster, "orders", 10..40));
    let mut refunds = write(&cluster, "refunds", 0..40);
    cluster.controller().wipe();

    recover(&mut cluster, 100, "--yes").fails(1, &["holds no metadata"]);
    let not_a_backup = format!("--yes --from {}", cluster.controller().properties.display());
    recover(&mut cluster, 100, &not_a_backup).fails(1, &["is no backup"]);
    recover(&mut cluster, 100, &format!("--yes --from {}", backup.display())).succeeds();
    cluster.controller().start();
    for id in 1..=3 {
        assert!(cluster.node(id).gives_up().contains("start it again"));
        cluster.node(id).start();
    }
    cluster.await_healthy();
    refunds.extend(write(&cluster, "refunds", 40..50));
    assert_eq!((read(&cluster, "orders"), read(&cluster, "refunds")), (orders, refunds));
}

#[test]
fn a_backup_that_knows_none_of_a_nodes_logs_brings_them_back() {
    let mut cluster = Cluster::start_combined(1, &[]);
    let backup = cluster.path("metadata.backup");
    run(cluster.command("quorum backup").arg(&backup), "").succeeds();
    cluster.run("topics create orders").succeeds();
    let written = write(&cluster, "orders", 0..10);
    cluster.node(1).stop();
    fs::remove_dir_all(cluster.node(1).data.join("metadata")).unwrap();

    recover(&mut cluster, 1, &format!("--yes --from {}", backup.display())).succeeds();
    cluster.node(1).start();
    cluster.await_topic("orders", "a leader", |it| it.leader == Some(1));
    assert_eq!(read(&cluster, "orders"), written);
}

#[test]
fn an_unclean_election_shows_its_price_and_its_records_can_be_written_again() {
    let mut cluster = Cluster::start(&["offsets.topic.num.partitions=1"]);
    cluster.run("topics create orders --replication-factor 2").succeeds();
    let replicas = cluster.await_topic("orders", "both replicas", |it| it.isr.len() == 2).remove(0).isr;
    let (old, new) = (replicas[0], replicas[1]);
    cluster.run_with("produce orders", "paid\n").succeeds();
    cluster.run("consume orders --group billing --from-beginning --max-messages 1").succeeds();
    cluster.run("partitions recover orders:0 --yes").fails(1, &["needs no recovery"]);
    cluster.node(new).stop();
    let record = json!({"key": "k", "value": {"base64": "/w=="}, "headers": [{"key": "h", "value": null}], "timestamp": 1_700_000_000_000i64});
    cluster
        .run_with(
            "produce orders --format json",
            format!("{record}\n{}\n", json!({"value": null, "key": "k"})),
        )
        .succeeds();
    cluster.run_with("produce orders --format json", "{}\n").fails(1, &["line 1 is no record"]);
    let lost = cluster.run("consume orders --group billing --max-messages 2 --json").succeeds();
    cluster.node(old).kill();
    cluster.node(new).start();
    cluster
        .await_topic("__consumer_offsets", "a coordinator", |it| it.isr.len() == 2 && it.isr.contains(&new));

    assert!(
        cluster.await_finding("offline", "orders:0")["fix"]
            .as_str()
            .unwrap()
            .ends_with("partitions recover orders:0")
    );
    let price = cluster.run("partitions recover orders:0 --dry-run --json").json();
    assert_eq!(
        (&price["winner"], &price["least_lost"], &price["groups"]),
        (&json!(new), &json!(2), &json!({"billing": 3}))
    );
    assert!(
        cluster.run("partitions recover orders:0 --yes").succeeds().contains("starting it loses nothing")
    );
    cluster.await_finding("lost-records", "billing (to 3)");

    cluster.node(old).start();
    cluster.await_finding("lost-records", "lost offsets 1 to 2");
    cluster.await_topic("orders", "a full ISR", |partition| partition.isr.contains(&old));
    assert!(cluster.run("status --json").findings()["problems"].to_string().contains("records are lost"));
    let vacate = format!("nodes decommission {old} --dry-run");
    cluster.run("topics delete __consumer_offsets --yes").succeeds();
    cluster.run(&vacate).fails(1, &["has set aside records"]);
    let salvaged = cluster.run("partitions salvage orders:0").succeeds();
    assert_eq!(salvaged, lost);
    cluster.run_with("produce orders --format json", salvaged).succeeds();
    assert_eq!(cluster.run("consume orders --partition 0 --offset 1 --until-end --json").succeeds(), lost);
    cluster.run("partitions salvage orders:0 --dismiss --yes").succeeds();
    assert!(cluster.check().iter().all(|it| it["code"] != "lost-records"));
    cluster.await_healthy();
}

#[test]
fn verify_finds_a_replica_that_differs_though_its_checksums_hold() {
    let mut cluster = Cluster::start(&[]);
    for topic in ["orders", "forged"] {
        cluster.run(&format!("topics create {topic}")).succeeds();
        cluster.run_with(&format!("produce {topic}"), format!("{topic}\n")).succeeds();
    }
    assert!(
        cluster
            .run("partitions verify orders")
            .succeeds()
            .contains("1 offset in 1 partition: the replicas agree")
    );
    let data = cluster.node(2).data.clone();
    fs::write(segment(&data, "orders"), fs::read(segment(&data, "forged")).unwrap()).unwrap();
    wait_until("the difference to be found", || {
        let verified = cluster.run("partitions verify orders:0");
        verified.code == Some(1)
            && verified.stdout.contains("[2]")
            && verified.stdout.contains("different records at offset 0")
    });
}

#[test]
fn a_broker_that_a_new_quorum_hears_of_too_late_loses_no_record() {
    let mut cluster = Cluster::start(&["log.set.aside.max.bytes=0"]);
    cluster.run("topics create orders --replication-factor 1").succeeds();
    let (backup, first) = (cluster.path("metadata.backup"), cluster.leader("orders"));
    run(cluster.command("quorum backup").arg(&backup), "").succeeds();
    cluster.run(&format!("nodes decommission {first} --yes")).succeeds();
    let holder = cluster.await_topic("orders", "the move", |it| it.leader != Some(first))[0].leader.unwrap();
    write(&cluster, "orders", 0..10);
    cluster.controller().wipe();
    (1..=3).for_each(|id| cluster.node(id).kill());

    recover(&mut cluster, 100, &format!("--yes --lost {holder} --from {}", backup.display())).succeeds();
    cluster.controller().start();
    cluster.node(first).start();
    cluster.node(first).process().await_output("is ready");
    cluster.await_finding("recovering", &format!("[{}]", 6 - first - holder));
    cluster.node(6 - first - holder).start();
    assert_eq!(cluster.leader("orders"), first);
    cluster.node(holder).start();
    cluster.await_finding("lost-records", "lost offsets 0 to 9");
    assert_eq!(cluster.run("partitions salvage orders:0").succeeds().lines().count(), 10);
}
