//! The client commands.

use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::harness::kafka::{self, Reader, Sender, text};
use crate::harness::{Cluster, Port, Process, highwater, run, wait_for, wait_until};

fn numbered_lines(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("line {number}\n")).collect()
}

#[test]
fn a_topic_is_created_altered_and_deleted() {
    let cluster = Cluster::start_combined(1, &[]);
    cluster.run("topics create orders --dry-run").succeeds();
    assert_eq!(cluster.run("topics list").succeeds(), "");
    cluster.run("topics create orders --partitions 2 --config flush.messages=5").succeeds();
    cluster.run("topics create orders").fails(1, &["TOPIC_ALREADY_EXISTS"]);
    assert_eq!(cluster.run("topics create orders --if-not-exists --json").json()["created"], false);
    cluster.run("topics create wide --replication-factor 2").fails(1, &["INVALID_REPLICATION_FACTOR"]);
    cluster.run("topics create typo --config flush.mesages=1").fails(1, &["flush.messages"]);
    assert_eq!(cluster.run("topics list").succeeds(), "orders\n");

    let described = || cluster.run("topics describe orders --json").json()[0].take();
    cluster.run("topics alter orders --partitions 1 --config flush.ms=9").fails(1, &["INVALID_PARTITIONS"]);
    assert_eq!(described()["settings"], json!({"flush.messages": "5"}));
    cluster
        .run("topics alter orders --partitions 3 --config flush.ms=9 --delete-config flush.messages")
        .succeeds();
    assert_eq!(described()["settings"], json!({"flush.ms": "9"}));
    assert_eq!(described()["partitions"].as_array().unwrap().len(), 3);

    cluster.run_with("produce orders", "one\ntwo\n").succeeds();
    cluster.run("topics delete orders").fails(2, &["--yes"]);
    wait_for("a dry run to count the records", || {
        cluster.run("topics delete orders --dry-run").succeeds().find("2 records in 3 partitions")
    });
    cluster.run("topics delete orders --yes").succeeds();
    cluster.run("topics describe orders").fails(1, &["no topic orders", "topics create"]);
    cluster.run("consume orders").fails(1, &["no topic orders"]);
    assert_eq!(cluster.run("topics delete orders --if-exists --json").json()["deleted"], false);
}

#[test]
fn status_shows_the_version_of_every_node() {
    let mut cluster = Cluster::prepare(&[1, 2], &[1, 2, 100], &[]).started();
    let version = cluster.run("status --json").json()["brokers"][0]["version"].take();
    let shows = |cluster: &Cluster, expected| {
        wait_until("status to show the controllers", || {
            let status: serde_json::Value =
                serde_json::from_str(&cluster.run("status --json").stdout).unwrap_or_default();
            status["controllers"] == expected
        });
    };
    shows(&cluster, json!([{"id": 100, "state": "up", "version": version}]));
    wait_until("the table", || cluster.run("status").stdout.matches(version.as_str().unwrap()).count() == 3);
    cluster.controller().kill();
    shows(&cluster, json!([{"id": 100, "state": "down", "version": null}]));
}

#[test]
fn describe_and_status_show_a_dead_broker() {
    let mut cluster = Cluster::start(&[]);
    cluster.run("topics create orders").succeeds();
    cluster.run_with("produce orders", "one\ntwo\n").succeeds();
    cluster.await_healthy();
    assert!(cluster.run("status").succeeds().contains("Healthy"));
    cluster.node(2).kill();
    cluster.await_replaced("orders", 2);
    cluster.run_with("produce orders", "three\n").succeeds();

    let partition = cluster.run("topics describe orders --json").json()[0]["partitions"][0].take();
    assert_eq!(partition["high_watermark"], 3);
    let replicas = partition["replicas"].as_array().unwrap().iter();
    let columns = ["broker", "rack", "in_sync", "log_end", "lag"];
    let mut rows: Vec<_> = replicas.map(|it| json!(columns.map(|name| &it[name])).to_string()).collect();
    rows.sort();
    assert_eq!(rows, [r#"[1,"a",true,3,0]"#, r#"[2,"b",false,null,null]"#, r#"[3,"c",true,3,0]"#]);
    assert!(cluster.run("topics describe").succeeds().contains("out of sync: the broker is down"));

    let status = cluster.run("status");
    assert_eq!(status.code, Some(1));
    for expected in ["broker 2 is down", "1 partition under-replicated", "orders:0"] {
        assert!(status.stdout.contains(expected), "{}", status.stdout);
    }

    cluster.node(3).kill();
    cluster.await_replaced("orders", 3);
    cluster
        .run_with("produce orders --timeout 500ms", "four\n")
        .fails(1, &["min.insync.replicas", "0 records"]);
}

#[test]
fn keys_go_where_the_java_partitioner_puts_them() {
    let cluster = Cluster::start_combined(1, &["num.partitions=7"]);
    let keys: Vec<_> = (0..60).map(|number| format!("{}é{number}", "k".repeat(number % 9))).collect();
    let lines: String = keys.iter().map(|key| format!("{key}=>a=>b\r\n")).collect();
    cluster.run_with("produce orders --key-separator => --compression-codec zstd", lines).succeeds();
    let records = keys.iter().map(|key| BaseRecord::with_opaque_to("orders", 0).key(key.as_bytes()));
    Sender::new(&cluster, &[("partitioner", "murmur2")]).send_all(records.map(|it| it.payload(&b"a=>b"[..])));

    for log in Reader::new(&cluster, "orders", 7).read(2 * keys.len()) {
        let pairs: Vec<_> = log.iter().map(|record| (text(record.key()), text(record.payload()))).collect();
        let (ours, theirs) = pairs.split_at(pairs.len() / 2);
        assert_eq!(ours, theirs);
    }
}

#[test]
fn consume_starts_and_stops_where_it_is_told() {
    let cluster = Cluster::start_combined(1, &[]);
    let lines = numbered_lines(0..100_000);
    assert_eq!(cluster.run_with("produce orders --json", &lines).json()["records"], 100_000);
    let consume = |flags: &str| cluster.run(&format!("consume orders {flags}"));
    assert!(consume("--from-beginning --until-end").succeeds() == lines);
    assert_eq!(consume("--until-end").succeeds(), "");
    assert_eq!(consume("--partition 0 --offset 41 --max-messages 2").succeeds(), numbered_lines(41..43));
    consume("--partition 0 --offset 100001").fails(1, &["from 0 to 100000"]);
    consume("--partition 1").fails(1, &["no partition orders:1"]);

    let record = BaseRecord::with_opaque_to("orders", 0).payload(&[0xff, 0][..]).timestamp(7);
    let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("t1") });
    assert_eq!(Sender::new(&cluster, &[]).send_all([record.headers(headers)]), [Ok((0, 100_000))]);
    let expected = json!({
        "topic": "orders", "partition": 0, "offset": 100_000, "timestamp": 7,
        "key": Value::Null, "value": {"base64": "/wA="}, "headers": [{"key": "trace", "value": "t1"}],
    });
    assert_eq!(consume("--partition 0 --offset 100000 --until-end --json").json(), expected);
}

#[test]
fn produce_writes_what_precedes_a_bad_line_and_says_how_much() {
    let cluster = Cluster::start_combined(1, &[]);
    cluster.run("topics create small --config max.message.bytes=300").succeeds();
    let fitting = numbered_lines(0..100);
    let input = format!("{fitting}{}\nnever sent\n", "x".repeat(400));
    cluster.run_with("produce small", input).fails(1, &["max.message.bytes", "100 records"]);
    cluster.run_with("produce small --key-separator :", "a:keyed\nbare\n").fails(1, &["line 2", "1 record "]);
    assert_eq!(cluster.run("consume small --from-beginning --until-end").succeeds(), fitting + "keyed\n");
}

#[test]
fn produce_and_consume_follow_a_failover() {
    let mut cluster = Cluster::start(&[]);
    kafka::create_topic(&cluster, "orders", 1, &[]);
    let mut consume =
        Process::start(&mut cluster.command("consume orders --from-beginning --max-messages 200"));
    let mut produce = Process::start(&mut cluster.command("produce orders"));
    produce.feed(&numbered_lines(0..100));
    consume.await_output("line 99\n");

    let leader = cluster.leader("orders");
    cluster.node(leader).kill();
    produce.feed(&numbered_lines(100..200));
    produce.close_input();
    assert!(produce.wait().success(), "{}", produce.stderr());
    assert!(consume.wait().success(), "{}", consume.stderr());
    assert_eq!(consume.stdout(), numbered_lines(0..200));
}

#[test]
fn an_unreachable_cluster_and_wrong_usage_have_their_own_exit_codes() {
    let silent = Port::pick().unwrap();
    let address = format!("127.0.0.1:{}", silent.number);
    let attempt = |arguments: &str| run(highwater(arguments).env("HIGHWATER_BOOTSTRAP_SERVER", &address), "");
    for command in ["status", "topics list", "topics create orders", "produce orders", "consume orders"] {
        attempt(command).fails(3, &[&address, "--bootstrap-server"]);
    }
    attempt("status --timeout 30").fails(2, &["30s"]);
    attempt("status --bootstrap-server nowhere").fails(2, &["host:port"]);
    attempt("topics create orders --config flush.ms").fails(2, &["name=value"]);
    attempt("topics alter orders").fails(2, &["--partitions"]);
    attempt("consume orders --offset 3").fails(2, &["--partition"]);

    let file = tempfile::NamedTempFile::new().unwrap();
    let with_file = |text: String| {
        std::fs::write(&file, text).unwrap();
        run(highwater("status --command-config").arg(file.path()), "")
    };
    with_file(format!("bootstrap.servers={address}")).fails(3, &[&address]);
    with_file(format!("bootstrap.servers={address}\nsecurity.protocol=SASL_SSL")).fails(2, &["SASL_SSL"]);
}

#[test]
fn a_variable_does_not_send_a_files_commands_to_another_cluster() {
    let ports = [Port::pick().unwrap(), Port::pick().unwrap()];
    let [home, standby] = ports.each_ref().map(|port| format!("127.0.0.1:{}", port.number));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("bootstrap.servers={standby}")).unwrap();
    let attempt = |variable: &str, flags: &str| {
        let mut command = highwater(&format!("topics create orders {flags} --command-config"));
        run(command.arg(file.path()).env("HIGHWATER_BOOTSTRAP_SERVER", variable), "")
    };
    attempt(&home, "").fails(2, &[&home, &standby, "unset the variable"]);
    attempt(&home, &format!("--bootstrap-server {home}")).fails(3, &[&home]);
    attempt(&format!("{home},{standby}"), "").fails(3, &["--bootstrap-server"]);
    attempt("", "").fails(3, &[&standby]);
    attempt("nowhere", "").fails(2, &["HIGHWATER_BOOTSTRAP_SERVER", "host:port"]);
}
