//! A data directory of each format, as `kill -9` left it, must open whole. So must its bucket.

mod make;

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use cluster::metadata::{FORMAT, OLDEST_FORMAT};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, contents, kafka, run, wait_until};

/// A fixture only grows older, so nothing in it may expire.
const SETTINGS: &str = "\
log.retention.ms=-1
offsets.retention.minutes=2147483647
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
share.coordinator.state.topic.num.partitions=1
log.retention.check.interval.ms=200
group.initial.rebalance.delay.ms=0
log.cleaner.backoff.ms=50";
const ACLS: &str = "\
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS";

/// The records of the tiered topic.
const ARCHIVED: usize = 20;
/// The records of the topic that has an index file.
const INDEXED: usize = 70;

fn tiering(bucket: &Path) -> String {
    format!(
        "remote.log.storage.system.enable=true\nremote.storage.url=file://{}\nremote.log.manager.task.interval.ms=100\n\
         remote.storage.restore.point.retention.ms=36500d",
        bucket.display()
    )
}

fn numbers(range: Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

fn fixture(name: impl Display) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{name}.tar.gz"))
}

fn tar(flags: &str, archive: &Path, dir: &Path, rest: &[&str]) {
    run(Command::new("tar").arg(flags).arg(archive).arg("-C").arg(dir).args(rest), "").succeeds();
}

fn read(cluster: &Cluster, arguments: &str) -> String {
    cluster.run(&format!("consume {arguments} --from-beginning --until-end")).succeeds()
}

fn transactor(cluster: &Cluster, id: &str) -> BaseProducer {
    let producer: BaseProducer = kafka::config(cluster, &[("transactional.id", id)]).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer
}

fn begin(producer: &BaseProducer, value: &str) {
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to("payments").payload(value)).unwrap();
    producer.flush(PATIENCE).unwrap();
}

fn unpack(name: impl Display, dir: &Path) {
    std::fs::create_dir(dir).unwrap();
    tar("-xzf", &fixture(name), dir, &[]);
}

/// A node that has not started yet.
fn node_with(format: i16) -> Cluster {
    let mut cluster = Cluster::prepare(&[1], &[1], &[SETTINGS, ACLS]);
    unpack(format, &cluster.node(1).data);
    assert!(!cluster.node(1).data.join("clean-shutdown").exists());
    if format >= 2 {
        let bucket = cluster.path("bucket");
        unpack(format!("{format}-bucket"), &bucket);
        cluster.node(1).set(&tiering(&bucket));
    }
    cluster
}

#[test]
fn the_data_of_every_format_opens_whole() {
    for format in OLDEST_FORMAT..=FORMAT {
        let mut cluster = node_with(format).started();
        assert_eq!(cluster.run("status --json").json()["format"], format);
        assert_eq!(read(&cluster, "receipts"), "first\nlast\n");
        assert_eq!(cluster.run("groups describe relay --json").json()[0]["partitions"][0]["offset"], 1);
        assert_eq!(
            cluster.run("consume clicks --offset 9 --partition 0 --until-end").succeeds(),
            numbers(9..INDEXED)
        );
        if format >= 2 {
            check_what_format_2_adds(&cluster);
        }
        // An index or a summary that cannot be read costs no record, so only the node's log shows it.
        let log = cluster.node(1).process().stderr();
        assert!(!log.contains("damaged") && !log.contains("rebuilt"));
        check_what_every_format_has(cluster);
    }
}

#[test]
fn the_data_of_a_clean_stop_opens_whole() {
    let mut cluster = Cluster::prepare(&[1], &[1], &[SETTINGS, ACLS]);
    unpack("1-stopped", &cluster.node(1).data);
    check_what_every_format_has(cluster.started());
}

#[test]
fn the_redo_file_of_every_format_brings_back_what_a_power_cut_takes() {
    for format in OLDEST_FORMAT..=FORMAT {
        let mut cluster = node_with(format);
        let is_of_receipts = |path: &Path| path.to_str().unwrap().contains("/receipts-0.");
        let (path, bytes) = contents(&cluster.node(1).data)
            .into_iter()
            .find(|(path, _)| is_of_receipts(path) && path.extension().is_some_and(|it| it == "log"))
            .unwrap();
        let first = wire::batch::batches(&bytes).next().unwrap().unwrap().bytes;
        assert!(first.len() < bytes.len());
        std::fs::write(path, first).unwrap();
        assert_eq!(read(&cluster.started(), "receipts"), "first\nlast\n");
    }
}

#[test]
fn the_bucket_of_every_format_restores_a_cluster() {
    for format in 2..=FORMAT {
        let cluster = Cluster::start_combined(1, &[SETTINGS, ACLS]);
        let bucket = cluster.path("bucket");
        unpack(format!("{format}-bucket"), &bucket);
        cluster
            .run(&format!("mirrors create restore --source-bucket file://{}", bucket.display()))
            .succeeds();
        cluster.run("mirrors promote restore --yes").succeeds();
        assert_eq!(read(&cluster, "archive"), numbers(0..ARCHIVED));
        assert_eq!(cluster.run("groups describe auditors --json").json()[0]["partitions"][0]["offset"], 5);
        assert_eq!(cluster.run("users list --json").json()[0]["producer_byte_rate"], 5000);
        assert_eq!(cluster.run("acls list --json").json()[0]["principal"], "User:shop");
    }
}

fn check_what_format_2_adds(cluster: &Cluster) {
    assert_eq!(read(cluster, "ledger"), numbers(0..3));
    assert_eq!(read(cluster, "archive"), numbers(0..ARCHIVED));

    assert_eq!(cluster.run("mirrors list --json").json()[0]["state"], "paused");
    assert_eq!(read(cluster, "refunds"), "x\ny\n");
    cluster.run_with("produce refunds", "early\n").fails(1, &["mirrors promote"]);

    cluster.run("topics restore drafts").succeeds();
    assert_eq!(read(cluster, "drafts"), "kept\n");
    assert_eq!(cluster.run("consume jobs --share-group mailers --until-end").succeeds(), "waiting\n");
}

fn check_what_every_format_has(mut cluster: Cluster) {
    check_records_and_groups(&cluster);

    // Its next instance ends the open transaction, if the timeout has not.
    let producer = transactor(&cluster, "till");
    begin(&producer, "later");
    producer.commit_transaction(PATIENCE).unwrap();
    wait_until("the commit to show", || read(&cluster, "payments") == "paid\nlater\n");

    check_users_and_acls(&mut cluster);
}

fn check_records_and_groups(cluster: &Cluster) {
    assert_eq!(read(cluster, "orders"), "a\nb\nc\n");
    assert_eq!(
        cluster.run("topics describe orders --json").json()[0]["settings"]["segment.bytes"],
        "1048576"
    );
    let prices = read(cluster, "prices --json");
    let prices = prices.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(
        Value::from_iter(prices.map(|it| json!([it["offset"], it["key"], it["value"]]))),
        json!([[1, "rice", "2"], [2, "tea", "3"]])
    );
    assert_eq!(read(cluster, "payments"), "paid\n");
    assert_eq!(read(cluster, "payments --uncommitted"), "aborted\npaid\nopen\n");
    for (group, protocol, offset) in [("billing", "consumer", 1), ("audit", "classic", 2)] {
        let described = cluster.run(&format!("groups describe {group} --json")).json()[0].take();
        assert_eq!(
            json!([described["protocol"], described["partitions"][0]["offset"]]),
            json!([protocol, offset])
        );
    }
}

fn check_users_and_acls(cluster: &mut Cluster) {
    assert_eq!(cluster.run("users list --json").json()[0]["producer_byte_rate"], 5000);
    let port = crate::harness::Port::pick().unwrap();
    let (node, sasl) = (cluster.node(1), format!("127.0.0.1:{}", port.number));
    node.stop();
    node.set(&format!(
        "listeners=PLAINTEXT://{},CONTROLLER://{},SASL_PLAINTEXT://{sasl}\nsasl.enabled.mechanisms=SCRAM-SHA-512\n\
         listener.security.protocol.map=CONTROLLER:PLAINTEXT",
        node.address(),
        node.controller_address()
    ));
    node.start();
    cluster.await_healthy();

    let login = cluster.path("shop.properties");
    std::fs::write(&login, crate::security::login("SCRAM-SHA-512", "shop", "pencil")).unwrap();
    let as_shop = |topic: &str| {
        let flags = format!("--from-beginning --until-end --bootstrap-server {sasl} --command-config");
        run(cluster.command(&format!("consume {topic} {flags}")).arg(&login), "")
    };
    assert_eq!(as_shop("orders").succeeds(), "a\nb\nc\n");
    as_shop("prices").fails(1, &["TOPIC_AUTHORIZATION_FAILED"]);
}
