//! Finding, throttling and disconnecting clients, and the settings that change while a node runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use wire::batch::{BatchBuilder, Codec};
use wire::kafka::*;
use wire::{ErrorCode, Records, Request, frame};

use crate::harness::http::get;
use crate::harness::{Cluster, Port, Process, wait_for, wait_until};
use crate::security::Raw;

/// A connection with a client id of its own.
struct App(Raw, &'static str);

impl App {
    fn connect(address: &str, client_id: &'static str) -> Self {
        Self(Raw::connect(address), client_id)
    }

    fn try_call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        let answer = self.0.exchange(&frame::encode_request(request, version, 0, self.1))?;
        Some(frame::decode_response::<R>(answer, version).unwrap().1)
    }

    #[track_caller]
    fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.try_call(version, request).expect("the connection was closed")
    }
}

/// Stops a thread's loop, also when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn produce(topic: &str, bytes: usize) -> ProduceRequest {
    let records =
        Records::Memory(BatchBuilder::new(Codec::None).push(1000, None, Some(&vec![7; bytes]), &[]).build());
    let partition_data = vec![PartitionProduceData { index: 0, records }];
    let topic_data = vec![TopicProduceData { name: topic.into(), partition_data, ..Default::default() }];
    ProduceRequest { acks: 1, timeout_ms: 60_000, topic_data, transactional_id: None }
}

fn listed(cluster: &Cluster, filter: &str) -> Vec<Value> {
    cluster.run(&format!("clients list --json {filter}")).json()["clients"].as_array().unwrap().clone()
}

#[test]
fn the_guide_finds_and_throttles_a_noisy_client() {
    let mut cluster = Cluster::start_combined(3, &[]);
    cluster.run("topics create orders --replication-factor 3").succeeds();
    let leader = cluster.leader("orders");
    let address = cluster.node(leader).address();
    let guide = include_str!("../../docs/noisy-client.md").split("```sh\nhighwater ").skip(1);
    let commands = Vec::from_iter(guide.map(|block| block.split_once("\n```").unwrap().0));
    let [list, throttle, list_throttled, unthrottle] = commands[..] else { panic!("{commands:?}") };
    let first_row = |command| cluster.run(command).succeeds().lines().nth(1).unwrap().to_owned();

    let stops = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = Stop(&stops);
        scope.spawn(|| {
            let (mut job, request) = (App::connect(&address, "batch-job-7"), produce("orders", 400_000));
            let (client_software_name, client_software_version) = ("loader".into(), "1.2".into());
            job.call(
                3,
                &ApiVersionsRequest { client_software_name, client_software_version, ..Default::default() },
            );
            while !stops.load(Ordering::Relaxed) {
                job.call(9, &request);
                thread::sleep(Duration::from_millis(40));
            }
        });
        let row = wait_for("the job to head the list", || {
            Some(first_row(list)).filter(|it| it.ends_with("orders"))
        });
        for words in ["ANONYMOUS", "batch-job-7", "127.0.0.1", "loader 1.2", "390.7 KiB"] {
            assert!(row.contains(words), "{words} is not in {row}");
        }
        let throttled = cluster.run(throttle);
        assert_eq!(throttled.stderr, "");
        assert!(throttled.succeeds().contains("producer_byte_rate=1048576"));
        wait_until("the job to be throttled", || first_row(list_throttled).contains(" ms/s"));
        let quota =
            json!([{"entity": {"client-id": "batch-job-7"}, "quotas": {"producer_byte_rate": 1 << 20}}]);
        assert_eq!(cluster.run("clients quotas --json").json(), quota);
        cluster.run(unthrottle).succeeds();
    });
    cluster.run(unthrottle).fails(1, &["has no quota"]);

    // The followers have fetched all along.
    let ids = Vec::from_iter(listed(&cluster, "").into_iter().map(|it| it["client_id"].clone()));
    assert_eq!(ids, ["batch-job-7", "highwater"]);
    cluster.run("clients disconnect --client-id highwater-node").fails(1, &["has no connection"]);
    cluster.run("clients throttle --client-id highwater-node --request-percentage 0.0001").succeeds();
    let watch = Process::start(&mut cluster.command("clients list --watch --json --limit 1"));
    cluster.run_with("produce orders", "paid\n").succeeds();
    wait_until("a second look", || watch.stdout().lines().count() > 1);
    assert!(watch.stderr().contains("Not shown: 1 more client"), "{}", watch.stderr());
}

#[test]
fn every_kind_of_client_is_listed_counted_and_can_be_disconnected() {
    let mut cluster = Cluster::prepare(&[1], &[1], &[]);
    let (http, address) = (cluster.node(1).with_http(), cluster.node(1).address());
    let cluster = cluster.started();
    cluster.run("topics create quiet").succeeds();

    let mut reader = App::connect(&address, "reader\x1b[2J");
    let partitions = vec![FetchPartition { partition_max_bytes: 1 << 20, ..Default::default() }];
    let topics = vec![FetchTopic { topic: "quiet".into(), partitions, ..Default::default() }];
    reader.call(12, &FetchRequest { topics, ..Default::default() });
    for _ in 0..30 {
        App::connect(&address, "cron").call(9, &produce("missing", 10));
    }
    let cron = wait_for("its connections to close", || {
        listed(&cluster, "--client-id cron").pop().filter(|it| it["connections"] == 0)
    });
    let rates = &cron["per_second"];
    assert!(rates["requests"].as_f64() > Some(0.0), "{cron}");
    assert_eq!([&rates["new_connections"], &rates["errors"]], [&rates["requests"]; 2]);
    assert_eq!(cron["last_error"], "UNKNOWN_TOPIC_OR_PARTITION");
    let [only] = &listed(&cluster, "--topic quiet")[..] else { panic!("one client reads the topic") };
    assert_eq!([&only["topics"][0]["reads"], &only["topics"][0]["writes"]], [true, false]);
    assert!(cluster.run("clients list").succeeds().contains("reader\\u{1b}[2J"));
    assert!(listed(&cluster, "--address 10.0.0.1").is_empty() && listed(&cluster, "--user shop").is_empty());

    let metrics = get(&http, "/metrics");
    for (series, value) in [
        (r#"kafka_network_requestmetrics_requests_total{request="Produce"}"#, 30.0),
        (
            r#"kafka_network_requestmetrics_errors_total{request="Produce",error="UNKNOWN_TOPIC_OR_PARTITION"}"#,
            30.0,
        ),
        ("highwater_fetch_seconds_count", 1.0),
    ] {
        assert_eq!(metrics.metric(series), Some(value), "{series}");
    }
    assert!(metrics.metric(r#"highwater_connections_opened_total{listener="PLAINTEXT"}"#) > Some(31.0));

    let [mut first, mut second] = [(); 2].map(|()| App::connect(&address, "stuck"));
    let versions = ApiVersionsRequest::default();
    second.call(0, &versions);
    first.call(0, &versions);
    assert_eq!(cluster.run("clients disconnect --client-id stuck --dry-run --json").json()["connections"], 2);
    first.call(0, &versions);
    assert!(cluster.run("clients disconnect --client-id stuck").succeeds().contains("Closed 2 connections"));
    assert!(first.0.is_closed() && second.0.is_closed());
    reader.call(0, &versions);
    cluster.run("clients disconnect").fails(2, &["--client-id"]);
}

#[test]
fn kafkas_quotas_limit_request_time_mutations_and_connections() {
    let mut cluster = Cluster::prepare(&[1], &[1], &["quota.window.num=3"]);
    let (node, port) = (cluster.node(1), Port::pick().unwrap());
    let (http, address, outside) = (node.with_http(), node.address(), format!("127.0.0.1:{}", port.number));
    let listeners = format!("PLAINTEXT://{address},OUTSIDE://{outside}");
    node.set(&format!("listeners={listeners},CONTROLLER://{}", node.controller_address()));
    node.set(&format!("advertised.listeners={listeners}"));
    node.set("listener.security.protocol.map=PLAINTEXT:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT");
    let cluster = cluster.started();
    let metric = |series: &str| get(&http, "/metrics").metric(series).unwrap();

    cluster.run("clients throttle --client-id poller --request-percentage 0.01").succeeds();
    let (mut poller, mut other) = (App::connect(&address, "poller"), App::connect(&address, "other"));
    let metadata = MetadataRequest::default();
    let pause =
        wait_for("a pause", || Some(poller.call(12, &metadata).throttle_time_ms).filter(|&it| it > 0));
    assert!(pause <= 1000);
    assert_eq!(other.call(12, &metadata).throttle_time_ms, 0);
    wait_until("the pause to count", || {
        metric(r#"highwater_throttled_seconds_total{quota="request_percentage"}"#) > 0.0
    });

    cluster.run("clients throttle --client-id tester --controller-mutation-rate 0.01").succeeds();
    let create = |version, names: &[&str]| {
        let topic = |name: &&str| CreatableTopic {
            name: name.to_string(),
            num_partitions: 2,
            replication_factor: 1,
            ..Default::default()
        };
        let request = CreateTopicsRequest { topics: names.iter().map(topic).collect(), ..Default::default() };
        let response = App::connect(&address, "tester").call(version, &request);
        (Vec::from_iter(response.topics.iter().map(|it| it.error_code)), response.throttle_time_ms > 0)
    };
    let (made, refused) = (ErrorCode::NONE, ErrorCode::THROTTLING_QUOTA_EXCEEDED);
    assert_eq!(create(7, &["no name"]), (vec![ErrorCode::INVALID_TOPIC_EXCEPTION], false));
    assert_eq!(create(7, &["a", "b"]), (vec![made, refused], true));
    assert_eq!(create(5, &["b"]), (vec![made], true));
    let delete = DeleteTopicsRequest { topic_names: vec!["a".into()], ..Default::default() };
    assert_eq!(App::connect(&address, "tester").call(5, &delete).responses[0].error_code, refused);

    let mut alter = |kinds: &[(&str, &str)], key: &str, value| {
        let part = |&(kind, name): &(&str, &str)| QuotaEntity {
            entity_type: kind.into(),
            entity_name: Some(name.into()),
        };
        let ops = vec![QuotaOperation { key: key.into(), value, remove: false }];
        let entries = vec![QuotaAlteration { entity: kinds.iter().map(part).collect(), ops }];
        other.call(1, &AlterClientQuotasRequest { entries, validate_only: false }).entries[0].error_code
    };
    let (ip, rate) = (("ip", "127.0.0.1"), "connection_creation_rate");
    for (entity, key, value) in [
        (&[ip, ("user", "a")][..], rate, 1.0),
        (&[("ip", "nowhere")], rate, 1.0),
        (&[ip], rate, 1.5),
        (&[ip], "producer_byte_rate", 1.0),
        (&[("user", "a")], rate, 1.0),
        (&[("user", "a")], "request_percentage", f64::NAN),
    ] {
        assert_eq!(alter(entity, key, value), ErrorCode::INVALID_REQUEST, "{entity:?} {key}={value}");
    }
    assert_eq!(alter(&[ip], rate, 1.0), ErrorCode::NONE);
    let components = vec![QuotaComponent { entity_type: "ip".into(), match_type: 2, _match: None }];
    let described = other.call(1, &DescribeClientQuotasRequest { components, strict: true }).entries.unwrap();
    assert_eq!(described[0].values, [QuotaValue { key: rate.into(), value: 1.0 }]);
    wait_until("a refusal", || App::connect(&address, "cron").try_call(12, &metadata).is_none());
    assert_eq!(metric(r#"highwater_connections_refused_total{listener="PLAINTEXT",reason="quota"}"#), 1.0);
    assert!((0..20).all(|_| App::connect(&address, "highwater-node").try_call(12, &metadata).is_some()));
    // No node calls on this listener, so the name of a node is no excuse.
    wait_until("a refusal outside", || {
        App::connect(&outside, "highwater-node").try_call(12, &metadata).is_none()
    });
}

#[test]
fn log_levels_and_the_cleaner_change_while_a_node_runs() {
    let mut cluster =
        Cluster::start_combined(1, &["log.cleaner.threads=0", "log.cleaner.backoff.ms=86400000"]);
    let mut app = App::connect(&cluster.node(1).address(), "app");
    let mut is_traced = |cluster: &mut Cluster| {
        let logged = cluster.node(1).process().stderr().len();
        app.call(0, &ListGroupsRequest::default());
        cluster.node(1).process().stderr()[logged..].contains("ListGroups v0 from")
    };
    assert!(!is_traced(&mut cluster));
    cluster.run("settings set --config log.level.api=trace --dry-run").succeeds();
    cluster
        .run("settings set --config log.level.api=trace --config log.level=loud")
        .fails(1, &["no log level"]);
    assert!(!is_traced(&mut cluster));
    cluster.run("settings set --config log.level.api=trace --config log.level=warn").succeeds();
    assert!(is_traced(&mut cluster));
    let settings = &cluster.run("settings get 1 --json").json()["settings"];
    assert_eq!([&settings["log.level"]["value"], &settings["log.level.api"]["value"]], ["WARN", "TRACE"]);
    cluster.run("settings set 1 --delete-config log.level.api").succeeds();
    assert!(!is_traced(&mut cluster));
    cluster.run("settings set --config log.level.kafka=debug").fails(1, &["no logger", "replication"]);
    cluster.run("settings set --delete-config log.level").fails(1, &["always has a level"]);
    cluster.run("settings set --config log.level=info --config log.retention.ms=1").fails(2, &["of its own"]);

    cluster
        .run("topics create state --config cleanup.policy=compact --config max.compaction.lag.ms=1")
        .succeeds();
    cluster.run_with("produce state --key-separator :", "k:old\nk:new\n").succeeds();
    let first = |cluster: &Cluster| cluster.run("consume state --from-beginning --max-messages 1").succeeds();
    assert_eq!(first(&cluster), "old\n");
    cluster.run("settings set --config log.cleaner.threads=2 --config log.cleaner.backoff.ms=50").succeeds();
    wait_until("a compaction", || first(&cluster) == "new\n");
}
