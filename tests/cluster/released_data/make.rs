//! Writes the fixtures of one format.

use std::path::{Path, PathBuf};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::{ACLS, ARCHIVED, INDEXED, SETTINGS, begin, fixture, numbers, read, tar, tiering, transactor};
use crate::harness::{Cluster, PATIENCE, contents, kafka, wait_until};

#[test]
#[ignore = "it writes a fixture, with the binary that HIGHWATER_EARLIER names or else with this one"]
fn make_the_fixture_of_a_new_format() {
    let mut cluster =
        Cluster::prepare(&[1], &[1], &[SETTINGS, "metadata.log.max.batches.between.snapshots=10"]);
    cluster.node(1).binary = std::env::var_os("HIGHWATER_EARLIER").map(PathBuf::from);
    let mut cluster = cluster.started();
    let format = cluster.run("status --json").json()["format"].as_i64().unwrap();
    assert!(!fixture(format).exists(), "the fixture of a released format is never made again");

    let (data, bucket) = (cluster.node(1).data.clone(), cluster.path("bucket"));
    if format >= 2 {
        std::fs::create_dir(&bucket).unwrap();
        restart_with(&mut cluster, &tiering(&bucket));
        write_archive(&cluster, &data);
        write_copy(&cluster);
        write_deleted_topic_and_queue(&cluster);
    }
    write_records_and_groups(&cluster);
    write_index(&cluster);
    restart_with(&mut cluster, ACLS);
    cluster.run_with("users set shop", "pencil\n").succeeds();
    cluster.run("users quota shop --producer-byte-rate 5000").succeeds();
    cluster.run("acls add --allow-principal User:shop --operation Read --topic orders").succeeds();
    if format >= 2 {
        cluster.run("backups create").succeeds();
    }

    // Format 1 uses its redo file only for such a topic.
    cluster.run("topics create receipts --config flush.messages=1").succeeds();
    cluster.run_with("produce receipts", "first\n").succeeds();
    wait_until("the second redo file", || format < 2 || data.join("redo.1").exists());
    cluster.run_with("produce receipts", "last\n").succeeds();
    cluster.node(1).kill();

    assert!(contents(&data).iter().any(|(path, _)| path.extension().is_some_and(|it| it == "idx")));
    pack(&data, &fixture(format));
    if format >= 2 {
        pack(&bucket, &fixture(format!("{format}-bucket")));
    }
}

fn restart_with(cluster: &mut Cluster, settings: &str) {
    cluster.node(1).stop();
    cluster.node(1).set(settings);
    cluster.node(1).start();
    cluster.await_healthy();
}

fn pack(dir: &Path, archive: &Path) {
    let place = dir.parent().unwrap().to_str().unwrap();
    for (path, bytes) in contents(dir) {
        assert!(!String::from_utf8_lossy(&bytes).contains(place), "{path:?} names this machine's folder");
    }
    tar("-czf", archive, dir, &["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "."]);
}

/// Each record gets a segment. So `ledger` has summaries, and `archive` has enough objects for a page of its tree.
fn write_archive(cluster: &Cluster, data: &Path) {
    let tiered = "--config remote.storage.enable=true --config local.retention.ms=1";
    for (topic, flags, count) in [("ledger", "", 3), ("archive", tiered, ARCHIVED)] {
        cluster.run(&format!("topics create {topic} --config internal.segment.bytes=100 {flags}")).succeeds();
        for number in 0..count {
            cluster.run_with(&format!("produce {topic}"), numbers(number..number + 1)).succeeds();
        }
    }
    cluster.run("groups reset auditors archive --to-offset 5 --yes").succeeds();
    let count = |topic: &str, extension: &str| {
        let names = contents(data).into_iter().map(|(path, _)| path.display().to_string());
        names.filter(|name| name.contains(&format!("/{topic}-0.")) && name.ends_with(extension)).count()
    };
    wait_until("the summaries", || count("ledger", ".sum") == 2);
    wait_until("the disk to drop what the bucket holds", || count("archive", ".log") == 1);
}

/// The mirror is paused, and its source has an address of its own, so that the fixture calls no other test's node.
fn write_copy(cluster: &Cluster) {
    let source = Cluster::prepare_on(|_| "127.0.2.1".into(), &[1], &[1], &[SETTINGS]).started();
    source.run_with("produce refunds", "x\ny\n").succeeds();
    let file = cluster.path("source.properties");
    std::fs::write(&file, format!("bootstrap.servers={}", source.bootstrap())).unwrap();
    cluster.run(&format!("mirrors create standby --source-config {}", file.display())).succeeds();
    cluster.run("mirrors wait standby").succeeds();
    cluster.run("mirrors pause standby").succeeds();
}

fn write_deleted_topic_and_queue(cluster: &Cluster) {
    cluster.run("topics create drafts --config deletion.grace.ms=36500d").succeeds();
    cluster.run_with("produce drafts", "kept\n").succeeds();
    cluster.run("topics delete drafts --yes").succeeds();

    cluster.run_with("produce jobs", "done\nwaiting\n").succeeds();
    cluster.run("settings set --group mailers --config share.auto.offset.reset=earliest").succeeds();
    assert_eq!(cluster.run("consume jobs --share-group mailers --max-messages 1").succeeds(), "done\n");
}

/// Each record gets a batch and an index entry, and those are too many for the checkpoint.
fn write_index(cluster: &Cluster) {
    cluster.run("topics create clicks --config index.interval.bytes=1").succeeds();
    let producer: BaseProducer = kafka::config(cluster, &[("batch.num.messages", "1")]).create().unwrap();
    for line in numbers(0..INDEXED).lines() {
        producer.send(BaseRecord::<(), _>::to("clicks").payload(line)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

fn write_records_and_groups(cluster: &Cluster) {
    cluster.run("topics create orders --config segment.bytes=1048576").succeeds();
    for (codec, lines) in [("none", "a\n"), ("zstd", "b\nc\n")] {
        cluster.run_with(&format!("produce orders --compression-codec {codec}"), lines).succeeds();
    }
    cluster.run("consume orders --group billing --from-beginning --max-messages 1").succeeds();
    let settings =
        [("group.id", "audit"), ("auto.offset.reset", "earliest"), ("enable.auto.commit", "false")];
    let classic: BaseConsumer = kafka::config(cluster, &settings).create().unwrap();
    classic.subscribe(&["orders"]).unwrap();
    let second = classic.iter().nth(1).unwrap().unwrap();
    classic.commit_message(&second, CommitMode::Sync).unwrap();
    drop(second);
    drop(classic);

    cluster
        .run("topics create prices --config cleanup.policy=compact --config max.compaction.lag.ms=100")
        .succeeds();
    cluster.run_with("produce prices --key-separator :", "tea:1\nrice:2\ntea:3\n").succeeds();
    wait_until("the compaction", || read(cluster, "prices") == "2\n3\n");

    cluster.run("topics create payments").succeeds();
    let producer = transactor(cluster, "till");
    begin(&producer, "aborted");
    producer.abort_transaction(PATIENCE).unwrap();
    let relay: BaseConsumer = kafka::config(cluster, &[("group.id", "relay")]).create().unwrap();
    let send_offset = |offset| {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset("orders", 0, Offset::Offset(offset)).unwrap();
        producer.send_offsets_to_transaction(&offsets, &relay.group_metadata().unwrap(), PATIENCE).unwrap();
    };
    begin(&producer, "paid");
    send_offset(1);
    producer.commit_transaction(PATIENCE).unwrap();
    begin(&producer, "open");
    send_offset(2);
}
