//! Mirrors between two clusters, from the command line. `tests/clients` has those from Apache Kafka.

use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use wire::kafka::AcknowledgementBatch;

use crate::harness::{Cluster, Finished, Process, http, kafka, wait_for, wait_until};
use crate::queues;
use crate::security::Raw;

const PATIENCE: Duration = Duration::from_secs(60);
const SMALL: [&str; 2] = ["offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=1"];
const PROMOTE: &str = "mirrors promote move --yes --quiet-for 100ms";

fn lone_node(settings: &[&str]) -> Cluster {
    Cluster::start_combined(1, &[&SMALL, settings].concat())
}

fn with_orders(cluster: Cluster, records: &str) -> Cluster {
    cluster.run("topics create orders --partitions 1").succeeds();
    cluster.run_with("produce orders", records).succeeds();
    cluster
}

fn create(target: &Cluster, source: &Cluster, arguments: &str) -> Finished {
    let file = target.path("source.properties");
    std::fs::write(&file, format!("bootstrap.servers={}", source.bootstrap())).unwrap();
    target.run(&format!("mirrors create {arguments} --source-config {}", file.display()))
}

fn copy(target: &Cluster, source: &Cluster) {
    create(target, source, "move").succeeds();
    target.run("mirrors wait move").succeeds();
}

fn read(cluster: &Cluster, topic: &str) -> String {
    cluster.run(&format!("consume {topic} --from-beginning --until-end")).succeeds()
}

fn offset_of(cluster: &Cluster, group: &str) -> Value {
    cluster.run(&format!("groups describe {group} --json")).json()[0]["partitions"][0]["offset"].take()
}

fn finding(cluster: &Cluster, code: &str) -> Option<String> {
    let findings: Value = serde_json::from_str(&cluster.run("check --json").stdout).ok()?;
    let found = findings["findings"].as_array()?.iter().find(|it| it["code"] == code)?;
    Some(format!("{} {}", found["problem"], found["fix"]))
}

fn begin(cluster: &Cluster, value: &str) -> BaseProducer {
    let settings = [("transactional.id", value), ("transaction.timeout.ms", "600000")];
    let producer: BaseProducer = kafka::config(cluster, &settings).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to("orders").payload(value)).unwrap();
    producer.flush(PATIENCE).unwrap();
    producer
}

#[test]
fn a_copy_has_the_sources_records_settings_and_groups_and_takes_writes_once_it_is_promoted() {
    let source = with_orders(lone_node(&["log.retention.ms=7776000000"]), "a\nb\n");
    begin(&source, "aborted").abort_transaction(PATIENCE).unwrap();
    begin(&source, "committed").commit_transaction(PATIENCE).unwrap();
    source.run("groups reset billing orders --to-offset 1 --yes").succeeds();
    let target = Cluster::start_combined(3, &SMALL);

    let plan = create(&target, &source, "move --dry-run --json").json();
    assert_eq!((&plan["topics"][0]["name"], &plan["groups"]), (&json!("orders"), &json!(1)));
    assert!(plan["bytes"].as_u64() > Some(0));
    assert_eq!(target.run("mirrors list --json").json(), json!([]));

    copy(&target, &source);
    assert_eq!(
        (read(&target, "orders"), offset_of(&target, "billing")),
        ("a\nb\ncommitted\n".into(), json!(1))
    );
    let described = target.run("topics describe orders --json").json();
    assert_eq!(described[0]["settings"], json!({"retention.ms": "7776000000"}));
    assert_eq!(described[0]["partitions"][0]["isr"].as_array().unwrap().len(), 3);
    assert_eq!(
        kafka::Sender::new(&target, &[]).send("orders", "early"),
        Err(RDKafkaErrorCode::PolicyViolation)
    );
    target.run("topics alter orders --config retention.ms=1").fails(1, &["change it there"]);
    target.run("mirrors delete move").fails(1, &["--with-topics"]);

    source.run("topics alter orders --partitions 2").succeeds();
    source.run("topics create refunds --partitions 1").succeeds();
    source.run_with("produce refunds", "late\n").succeeds();
    target.run("mirrors wait move").succeeds();
    assert_eq!(target.run("mirrors verify move --json").json().as_array().unwrap().len(), 3);

    target.run(&format!("{PROMOTE} --topics orders")).succeeds();
    assert_eq!(kafka::Sender::new(&target, &[]).send("orders", "next"), Ok(6));
    target.run_with("produce refunds", "early\n").fails(1, &["mirrors promote"]);
    target.run(PROMOTE).succeeds();
    target.run_with("produce refunds", "next\n").succeeds();
    assert_eq!(read(&target, "refunds"), "late\nnext\n");
    assert_eq!(target.run("mirrors describe move --json").json()["state"], "promoted");
    target.run("mirrors delete move").succeeds();
    assert_eq!(finding(&target, "lost-records"), None);
}

#[test]
fn a_share_group_goes_on_in_the_promoted_copy_from_its_oldest_unfinished_record() {
    let mut source = lone_node(&queues::SMALL);
    let target = lone_node(&queues::SMALL);
    source.run("topics create jobs").succeeds();
    source.run_with("produce jobs", "a\nb\nc\nd\n").succeeds();
    source.run("consume jobs --share-group mailers --from-beginning --max-messages 1").succeeds();
    copy(&target, &source);
    assert_eq!(offset_of(&target, "mailers"), 1);

    let mut member = queues::Member::join(Raw::connect(&source.node(1).address()), "mailers");
    member.take(1..=3);
    member.acknowledge(1..=1, AcknowledgementBatch::ACCEPT);
    member.acknowledge(3..=3, AcknowledgementBatch::ACCEPT);
    member.leave();
    target.run(PROMOTE).succeeds();
    target.run_with("produce jobs", "e\n").succeeds();
    assert_eq!(target.run("consume jobs --share-group mailers --until-end").succeeds(), "c\nd\ne\n");
}

#[test]
fn a_promotion_is_refused_while_the_source_is_in_use() {
    let (source, target) = (with_orders(lone_node(&[]), "a\n"), lone_node(&[]));
    copy(&target, &source);
    target.run("mirrors promote move").fails(2, &["--yes"]);

    let open = begin(&source, "open");
    target.run(PROMOTE).fails(1, &["a transaction is open", "orders:0"]);
    open.commit_transaction(PATIENCE).unwrap();
    target.run("mirrors wait move").succeeds();

    let busy = [
        ("produce orders", "still takes writes to orders:0"),
        ("groups reset billing orders --shift-by 1 --yes", "still commit"),
    ];
    source.run_with("produce orders", "b\n".repeat(10_000)).succeeds();
    source.run("groups reset billing orders --to-earliest --yes").succeeds();
    for (work, refusal) in busy {
        let mut promotion = Process::start(&mut target.command("mirrors promote move --yes --quiet-for 1h"));
        wait_until("the promotion to be refused", || {
            source.run_with(work, "c\n").succeeds();
            !promotion.is_running()
        });
        assert!(promotion.stderr().contains(refusal), "{}", promotion.stderr());
    }
    target.run(PROMOTE).succeeds();
    assert_eq!(
        (read(&target, "orders"), offset_of(&target, "billing")),
        (read(&source, "orders"), offset_of(&source, "billing"))
    );
}

#[test]
fn a_forced_promotion_aborts_what_is_open_and_a_failback_sets_the_rest_aside() {
    let (mut home, standby) = (with_orders(lone_node(&[]), "both\n"), lone_node(&[]));
    let open = begin(&home, "open");
    copy(&standby, &home);
    standby.run("mirrors pause move").succeeds();
    standby.run("mirrors verify move").fails(1, &["is paused"]);
    assert!(finding(&standby, "mirror-paused").unwrap().contains("mirrors resume move"));
    open.commit_transaction(PATIENCE).unwrap();
    home.run_with("produce orders", "stranded\n").succeeds();
    home.node(1).kill();

    standby.run(PROMOTE).fails(1, &["is paused", "--force"]);
    standby.run("mirrors promote move --force --yes").succeeds();
    assert!(finding(&standby, "lost-records").unwrap().contains("promoted by force"));
    standby.run_with("produce orders", "meanwhile\n").succeeds();
    standby.run("groups reset billing orders --to-latest --yes").succeeds();
    assert_eq!(read(&standby, "orders"), "both\nmeanwhile\n");

    home.node(1).start();
    home.await_healthy();
    create(&home, &standby, "back").fails(1, &["1 conflict"]);
    create(&home, &standby, "back --failback").fails(2, &["--yes"]);
    let plan = create(&home, &standby, "back --failback --yes --json").json();
    assert_eq!(plan["set_aside"], json!([{"topic": "orders", "partition": 0, "from": 2, "to": 4}]));
    home.run("mirrors promote back --yes --quiet-for 100ms").succeeds();
    assert_eq!((read(&home, "orders"), offset_of(&home, "billing")), ("both\nmeanwhile\n".into(), json!(4)));
    assert!(home.run("partitions salvage orders").succeeds().contains("stranded"));

    let wrong_way = create(&home, &standby, "wrong --failback --yes");
    assert!(wrong_way.stdout.contains("run the failback on the other cluster"), "{wrong_way:?}");
    assert!(create(&standby, &home, "again").stdout.contains("use --failback"));

    // The standby becomes a standby again, and copies only what is new.
    home.run_with("produce orders", "again\n").succeeds();
    assert_eq!(create(&standby, &home, "again --failback --yes --json").json()["set_aside"], json!([]));
    standby.run("mirrors wait again").succeeds();
    assert_eq!(read(&standby, "orders"), read(&home, "orders"));
}

#[test]
fn a_failback_after_the_standby_has_deleted_records_sets_aside_only_the_stranded_and_lowers_a_group() {
    let home = Cluster::start_combined(3, &SMALL);
    home.run("topics create orders --partitions 1 --config internal.segment.bytes=1").succeeds();
    home.run_with("produce orders", "both\n").succeeds();
    let mut standby = lone_node(&["log.retention.check.interval.ms=100"]);
    copy(&standby, &home);
    standby.run("mirrors promote move --force --yes").succeeds();
    standby.run("partitions salvage orders --dismiss --yes").succeeds();
    home.run_with("produce orders", "stranded\n".repeat(9)).succeeds();
    home.run("groups reset late orders --to-latest --yes").succeeds();

    // The standby's log forgets the epoch of its promotion.
    for _ in 0..2 {
        standby.run_with("produce orders", "deleted\n").succeeds();
        standby.node(1).stop();
        standby.node(1).start();
        standby.await_healthy();
    }
    standby.run_with("produce orders", "deleted\n").succeeds();
    standby.run("topics alter orders --config retention.bytes=0").succeeds();
    wait_until("the records to go", || read(&standby, "orders").is_empty());
    standby.run("topics alter orders --config retention.bytes=-1").succeeds();
    standby.run_with("produce orders", "new\n".repeat(20)).succeeds();

    let plan = create(&home, &standby, "back --failback --yes --json").json();
    assert_eq!(plan["set_aside"], json!([{"topic": "orders", "partition": 0, "from": 1, "to": 10}]));
    home.run("mirrors promote back --yes --quiet-for 100ms").succeeds();
    assert_eq!((read(&home, "orders"), offset_of(&home, "late")), ("new\n".repeat(20), json!(1)));
    let salvaged = home.run("partitions salvage orders").succeeds();
    assert_eq!((salvaged.matches("stranded").count(), salvaged.lines().count()), (9, 9));
}

#[test]
fn the_lag_rises_as_soon_as_the_source_is_silent() {
    let (mut source, target) = (with_orders(lone_node(&[]), "a\n"), lone_node(&[]));
    copy(&target, &source);
    source.node(1).freeze();
    let report = wait_for("a lag", || {
        Some(target.run("mirrors describe move --json").json()).filter(|it| it["lag_seconds"] != 0.0)
    });
    assert!(report["lag_seconds"].as_f64() >= Some(1.5) && report["lag_records"] == 0, "{report}");
    assert_eq!(target.run("topics describe orders --json").json()[0]["mirror"], "move");
}

#[test]
fn a_source_topic_that_is_made_anew_stops_its_copy_loudly_and_no_other() {
    let source = with_orders(lone_node(&[]), "kept\n");
    source.run("topics create refunds --partitions 1").succeeds();
    let mut target = Cluster::prepare(&[1], &[1], &SMALL);
    let address = target.node(1).with_http();
    let target = target.started();
    copy(&target, &source);
    let metric = |name: &str| {
        http::get(&address, "/metrics").metric(&format!("highwater_mirror_{name}{{mirror=\"move\"}}"))
    };
    assert_eq!(
        [metric("stuck"), metric("paused"), metric("lag_records"), metric("lag_seconds")],
        [Some(0.0); 4]
    );
    assert!(metric("copied_bytes_total") > Some(0.0));

    source.run("topics delete orders --yes").succeeds();
    let source = with_orders(source, "other\nrecords\n");
    let stuck =
        wait_for("a finding", || finding(&target, "mirror-stuck").filter(|it| it.contains("made it anew")));
    assert!(stuck.contains("orders:0") && stuck.contains("topics delete orders"), "{stuck}");
    assert!(metric("stuck") == Some(1.0) && metric("lag_seconds") > Some(0.0));
    wait_until("the console to show it", || {
        http::get(&address, "/api/mirrors").json()["rows"][0]["state"] == "stuck"
    });
    target.run("mirrors wait move").fails(1, &["is stuck", "made it anew"]);
    target.run("mirrors verify move").fails(1, &[]);
    assert_eq!(read(&target, "orders"), "kept\n");

    source.run_with("produce refunds", "goes on\n").succeeds();
    target.run("mirrors wait move --topics refunds").succeeds();
    assert_eq!(read(&target, "refunds"), "goes on\n");

    target.run("topics delete orders --yes").succeeds();
    target.run("mirrors wait move").succeeds();
    assert_eq!(read(&target, "orders"), "other\nrecords\n");
}

#[test]
fn a_group_that_has_committed_here_keeps_its_offset_and_none_gets_beyond_the_copy() {
    let (source, target) = (with_orders(lone_node(&[]), "a\nb\nc\n"), lone_node(&[]));
    source.run("groups reset moved orders --to-offset 1 --yes").succeeds();
    copy(&target, &source);
    assert_eq!(target.run("consume orders --group moved --until-end").succeeds(), "b\nc\n");
    source.run("groups reset moved orders --to-offset 2 --yes").succeeds();
    assert_eq!(target.run("mirrors wait move --json").json()["groups_running_here"], json!(["moved"]));
    assert_eq!(offset_of(&target, "moved"), 3);

    // The throttle lets the copy have one fetch, which holds less than these records.
    target.run("mirrors alter move --throttle 1").succeeds();
    for _ in 0..10 {
        source.run_with("produce orders", format!("{}\n", "x".repeat(900_000))).succeeds();
    }
    source.run("groups reset ahead orders --to-latest --yes").succeeds();
    let copied = wait_for("the group", || {
        Some(target.run("groups describe ahead --json")).filter(|it| it.code == Some(0))
    });
    assert!(copied.json()[0]["partitions"][0]["offset"].as_i64() < Some(13));
    target.run("mirrors wait move --timeout 1s").fails(1, &["no progress"]);
    target.run("mirrors alter move --throttle 0").succeeds();
    target.run("mirrors wait move").succeeds();
    assert_eq!(offset_of(&target, "ahead"), 13);
}

#[test]
fn a_mistake_is_refused_with_its_remedy_and_changes_nothing() {
    let (mut source, target) =
        (with_orders(lone_node(&[]), "theirs\n"), with_orders(lone_node(&[]), "ours\n"));
    let conflict = create(&target, &source, "move");
    assert!(conflict.stdout.contains("has a topic orders of its own"), "{}", conflict.stdout);
    conflict.fails(1, &["nothing was changed"]);
    assert!(create(&target, &source, "move --failback --yes").stdout.contains("was never a copy"));
    create(&target, &target, "move").fails(1, &["this cluster's own id"]);
    create(&target, &source, "move --topics a(b").fails(2, &["regular expression"]);
    create(&target, &source, "a/b").fails(1, &["a mirror's name"]);
    target.run("mirrors create move --source-config /nowhere").fails(1, &["--source-config"]);
    target.run("mirrors wait move").fails(1, &["there is no mirror move"]);

    let file = target.path("wrong.properties");
    for (text, code, remedy) in [
        ("acks=all".into(), 2, "bootstrap.servers is missing"),
        (format!("bootstrap.servers={}", source.bootstrap()), 1, "check bootstrap.servers"),
    ] {
        std::fs::write(&file, text).unwrap();
        (code == 1).then(|| source.node(1).kill());
        target.run(&format!("mirrors create move --source-config {}", file.display())).fails(code, &[remedy]);
    }
    assert_eq!(
        (target.run("mirrors list --json").json(), read(&target, "orders")),
        (json!([]), "ours\n".into())
    );
}
