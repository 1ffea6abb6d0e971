//! A data directory of each format, from `tests/fixtures/`, must open whole.

use std::path::{Path, PathBuf};
use std::process::Command;

use cluster::metadata::{FORMAT, OLDEST_FORMAT};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, kafka, run, wait_until};

/// A fixture only grows older, so nothing in it may expire.
const SETTINGS: &str = "\
log.retention.ms=-1
offsets.retention.minutes=2147483647
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
log.cleaner.backoff.ms=50";
const ACLS: &str = "\
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS";

fn fixture(format: i64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}.tar.gz"))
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

#[test]
#[ignore = "it writes a fixture, with the binary that HIGHWATER_EARLIER names or else with this one"]
fn make_the_fixture_of_a_new_format() {
    let mut cluster = Cluster::prepare(&[1], &[1], &[SETTINGS]);
    cluster.node(1).binary = std::env::var_os("HIGHWATER_EARLIER").map(PathBuf::from);
    let mut cluster = cluster.started();
    let format = cluster.run("status --json").json()["format"].as_i64().unwrap();
    assert!(!fixture(format).exists(), "a fixture is never made again");

    cluster.run("topics create orders --config segment.bytes=1048576").succeeds();
    for (codec, lines) in [("none", "a\n"), ("zstd", "b\nc\n")] {
        cluster.run_with(&format!("produce orders --compression-codec {codec}"), lines).succeeds();
    }
    cluster.run("consume orders --group billing --from-beginning --max-messages 1").succeeds();
    let settings =
        [("group.id", "audit"), ("auto.offset.reset", "earliest"), ("enable.auto.commit", "false")];
    let classic: BaseConsumer = kafka::config(&cluster, &settings).create().unwrap();
    classic.subscribe(&["orders"]).unwrap();
    let second = classic.iter().nth(1).unwrap().unwrap();
    classic.commit_message(&second, CommitMode::Sync).unwrap();
    drop(second);
    drop(classic);

    cluster
        .run("topics create prices --config cleanup.policy=compact --config max.compaction.lag.ms=100")
        .succeeds();
    cluster.run_with("produce prices --key-separator :", "tea:1\nrice:2\ntea:3\n").succeeds();
    wait_until("the compaction", || read(&cluster, "prices") == "2\n3\n");

    cluster.run("topics create payments").succeeds();
    let producer = transactor(&cluster, "till");
    begin(&producer, "aborted");
    producer.abort_transaction(PATIENCE).unwrap();
    begin(&producer, "paid");
    producer.commit_transaction(PATIENCE).unwrap();
    begin(&producer, "open");

    cluster.node(1).stop();
    cluster.node(1).set(ACLS);
    cluster.node(1).start();
    cluster.await_healthy();
    cluster.run_with("users set shop", "pencil\n").succeeds();
    cluster.run("users quota shop --producer-byte-rate 5000").succeeds();
    cluster.run("acls add --allow-principal User:shop --operation Read --topic orders").succeeds();
    cluster.node(1).stop();
    tar("-czf", &fixture(format), &cluster.node(1).data, &["."]);
}

#[test]
fn the_data_of_every_format_opens_whole() {
    for format in (OLDEST_FORMAT..=FORMAT).map(i64::from) {
        let mut cluster = Cluster::prepare(&[1], &[1], &[SETTINGS, ACLS]);
        std::fs::create_dir(&cluster.node(1).data).unwrap();
        tar("-xzf", &fixture(format), &cluster.node(1).data, &[]);
        let mut cluster = cluster.started();
        assert_eq!(cluster.run("status --json").json()["format"], format);
        check_records_and_groups(&cluster);

        // Its next instance ends the open transaction, if the timeout has not.
        let producer = transactor(&cluster, "till");
        begin(&producer, "later");
        producer.commit_transaction(PATIENCE).unwrap();
        wait_until("the commit to show", || read(&cluster, "payments") == "paid\nlater\n");

        check_users_and_acls(&mut cluster);
    }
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
