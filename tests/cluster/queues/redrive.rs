//! `groups redrive`.

use serde_json::{Value, json};
use wire::kafka::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};

use super::{Member, lone_node_with_jobs};
use crate::harness::{Cluster, wait_until};
use crate::security::Raw;

fn records(cluster: &Cluster, topic: &str) -> Vec<Value> {
    let text = cluster.run(&format!("consume {topic} --from-beginning --until-end --json")).succeeds();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn values(cluster: &Cluster) -> String {
    records(cluster, "jobs").iter().map(|record| record["value"].as_str().unwrap().trim_end()).collect()
}

fn with_dead_letters(cluster: &mut Cluster, group: &str, copies: bool) -> Member {
    cluster
        .run("topics create dlq.jobs --if-not-exists --config errors.deadletterqueue.group.enable=true")
        .succeeds();
    let settings = [
        "share.auto.offset.reset=earliest",
        "errors.deadletterqueue.topic.name=dlq.jobs",
        &format!("errors.deadletterqueue.copy.record.enable={copies}"),
    ];
    cluster.run(&format!("settings set --group {group} --config {}", settings.join(" --config "))).succeeds();
    Member::join(Raw::connect(&cluster.node(1).address()), group)
}

fn await_letters(cluster: &Cluster, count: usize) {
    wait_until("the dead letters", || records(cluster, "dlq.jobs").len() == count);
}

#[test]
fn each_of_a_groups_letters_is_sent_back_once() {
    let mut cluster = lone_node_with_jobs(2, &[]);
    let first =
        json!({"key": "k", "value": "a", "timestamp": 1000, "headers": [{"key": "trace", "value": "7"}]});
    let input = format!("{first}\n{}\n", json!({"value": "b"}));
    cluster.run_with("produce jobs --partition 0 --format json", input).succeeds();
    cluster.run("groups reset plain jobs --to-latest --share --yes").succeeds();
    cluster.run("groups redrive plain").fails(1, &["no errors.deadletterqueue.topic.name"]);
    let mut mailer = with_dead_letters(&mut cluster, "mailers", true);
    let mut other = with_dead_letters(&mut cluster, "others", true);
    mailer.take_and_reject(0..=1);
    other.take_and_reject(0..=0);
    await_letters(&cluster, 3);
    // As a failover may.
    let own =
        records(&cluster, "dlq.jobs").into_iter().find(|it| it["headers"].to_string().contains("mailers"));
    cluster.run_with("produce dlq.jobs --format json", own.unwrap().to_string()).succeeds();

    let redrive = |flags: &str| cluster.run(&format!("groups redrive mailers {flags}"));
    redrive("").fails(2, &["2 dead letters", "every reader", "--yes"]);
    let plan = redrive("--dry-run --json").json();
    assert_eq!(plan["partitions"], json!([{"topic": "jobs", "partition": 0, "records": 2}]));
    assert!(plan["skipped"] == 2 && plan["sent"] == false, "{plan}");
    assert_eq!(values(&cluster), "ab");

    assert_eq!(redrive("--yes --json").json()["records"], 2);
    let again = records(&cluster, "jobs").swap_remove(2);
    assert!(["key", "value", "headers"].iter().all(|&field| again[field] == first[field]), "{again}");
    assert!(again["partition"] == 0 && again["timestamp"].as_i64() > Some(1000));
    assert_eq!(redrive("--yes --json").json()["records"], 0);

    mailer.take_and_reject(2..=2);
    await_letters(&cluster, 5);
    mailer.leave();
    cluster.run("groups delete mailers --yes").succeeds();
    assert_eq!(redrive("--from-topic dlq.jobs --yes --json").json()["records"], 1);
    assert_eq!(values(&cluster), "ababa");
}

#[test]
fn a_letter_without_a_copy_needs_its_original_and_a_refused_write_skips_nothing() {
    let mut cluster = lone_node_with_jobs(1, &[]);
    cluster.run_with("produce jobs", format!("a\nb\nc{}\nd\n", " ".repeat(2000))).succeeds();
    let mut mailer = with_dead_letters(&mut cluster, "mailers", false);
    mailer.take_and_reject(0..=3);
    await_letters(&cluster, 4);
    let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: 1 }];
    let topics = vec![DeleteRecordsTopic { name: "jobs".into(), partitions }];
    Raw::connect(&cluster.node(1).address()).call(&DeleteRecordsRequest { topics, timeout_ms: 60_000 });

    let plan = cluster.run("groups redrive mailers --dry-run --json").json();
    assert_eq!(plan["gone_records"], json!([{"topic": "jobs", "partition": 0, "offset": 0}]));
    cluster.run("topics alter jobs --config max.message.bytes=1000").succeeds();
    let refused = cluster.run("groups redrive mailers --yes");
    refused
        .fails(1, &["Sent 1 dead letter", "jobs:0 offset 0", "max.message.bytes", "offset 2 of dlq.jobs:0"]);
    cluster.run("topics alter jobs --delete-config max.message.bytes").succeeds();
    cluster.run("groups redrive mailers --yes").succeeds();
    assert_eq!(values(&cluster), "bcdbcd");

    cluster.run("groups reset mailers.redrive --to-earliest --yes").succeeds();
    cluster.run("topics delete jobs --yes").succeeds();
    let without_topic = cluster.run("groups redrive mailers --yes");
    assert!(without_topic.stdout.contains("4 dead letters cannot be sent back"), "{without_topic:?}");
    without_topic.fails(1, &[]);
}
