//! Probes, metrics and logs.

use crate::harness::http::get;
use crate::harness::{Cluster, Port, Process, highwater, run, wait_for, wait_until};

fn start(settings: &[&str]) -> (Cluster, [String; 4]) {
    let mut cluster = Cluster::prepare(&[1, 2, 3], &[100], settings);
    let addresses = [100, 1, 2, 3].map(|id| cluster.node(id).with_http());
    (cluster.started(), addresses)
}

#[track_caller]
fn await_readiness(address: &str, status: u16, words: &str) {
    wait_until(&format!("/readyz to say {words}"), || {
        let answer = get(address, "/readyz");
        answer.status == status && answer.body.contains(words)
    });
}

#[test]
fn a_broker_is_ready_only_when_it_is_back_in_its_isrs() {
    // The leader's death must go unnoticed, so that nobody can admit the follower.
    let (mut cluster, http) = start(&["broker.session.timeout.ms=80000"]);
    cluster.run("topics create orders --replication-factor 3").succeeds();
    http.iter().for_each(|it| await_readiness(it, 200, "ready"));
    let leader = cluster.leader("orders");
    let follower = leader % 3 + 1;
    cluster.node(follower).kill();
    cluster.await_replaced("orders", follower);
    cluster.node(leader).freeze();
    cluster.node(follower).start();
    let probed = &http[follower as usize];
    await_readiness(probed, 503, "not in the ISR of orders:0");
    assert_eq!(get(probed, "/healthz").status, 200);
    cluster.node(leader).thaw();
    await_readiness(probed, 200, "ready");

    cluster.controller().kill();
    await_readiness(probed, 503, "no active controller");
    assert_eq!(get(probed, "/metrics").metric("highwater_controller_reachable"), Some(0.0));
    cluster.node(follower).kill();
    cluster.node(follower).start();
    await_readiness(probed, 503, "waiting for a controller");
    assert_eq!(get(probed, "/healthz").status, 200);
}

#[test]
fn metrics_count_what_happened() {
    let (mut cluster, http) =
        start(&["offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=0"]);
    cluster.run("topics create orders --replication-factor 3 --config flush.messages=1").succeeds();
    cluster.run_with("produce orders", "a\nb\nc\nd\ne\n").succeeds();
    cluster.run("consume orders --group billing --from-beginning --max-messages 2").succeeds();
    let sum = |series: &str| http.iter().filter_map(|it| get(it, "/metrics").metric(series)).sum::<f64>();
    let traffic = |name| sum(&format!(r#"kafka_server_brokertopicmetrics_{name}_total{{topic="orders"}}"#));
    assert_eq!(traffic("messagesin"), 5.0);
    assert!(traffic("bytesin") > 61.0 && traffic("bytesout") >= traffic("bytesin"));
    assert_eq!(sum(r#"kafka_topic_partition_current_offset{topic="orders",partition="0"}"#), 5.0);
    for name in ["produce", "replication", "disk_sync"] {
        assert!(sum(&format!("highwater_{name}_seconds_sum")) > 0.0, "{name}");
    }
    let of_group = r#"{consumergroup="billing",topic="orders",partition="0"}"#;
    wait_until("the lag", || sum(&format!("kafka_consumergroup_lag{of_group}")) == 3.0);
    let age = wait_for("its age", || {
        Some(sum(&format!("highwater_consumergroup_lag_seconds{of_group}"))).filter(|&it| it > 0.0)
    });
    assert!(age < 3600.0);

    cluster.await_healthy();
    assert_eq!(sum("kafka_server_replicamanager_underreplicatedpartitions"), 0.0);
    cluster.node(1).kill();
    wait_until("both topics to be short", || {
        sum("kafka_server_replicamanager_underreplicatedpartitions") == 2.0
    });
    cluster.node(2).kill();
    wait_until("orders to refuse writes", || {
        sum(r#"kafka_cluster_partition_underminisr{topic="orders",partition="0"}"#) == 1.0
    });
    assert!(sum("kafka_server_replicamanager_isrshrinks_total") >= 2.0);
    cluster.node(3).kill();
    wait_until("both to be offline", || {
        sum("kafka_controller_kafkacontroller_offlinepartitionscount") == 2.0
    });
}

#[test]
fn a_json_log_has_an_object_on_every_line_even_for_a_refused_start() {
    let mut cluster = Cluster::prepare(&[1], &[1], &[]);
    let http = cluster.node(1).with_http();
    let properties = cluster.node(1).properties.clone();
    let serve = || highwater(&format!("serve --log-format json {}", properties.display()));
    let mut node = Process::start(&mut serve());
    node.await_output("broker 1 is ready");
    await_readiness(&http, 200, "ready");
    let second = run(&mut serve(), "");
    assert_eq!(second.code, Some(1));
    let log = node.stderr() + &second.stderr;
    let lines: Vec<serde_json::Value> = log.lines().map(|it| serde_json::from_str(it).expect(it)).collect();
    assert!(lines.iter().all(|it| it["node"] == 1 && it["time"].is_string() && it["message"].is_string()));
    assert_eq!(lines.last().unwrap()["level"], "error");
}

#[test]
fn a_wrong_or_busy_http_listener_stops_the_start() {
    let mut cluster = Cluster::prepare(&[1], &[1], &[]);
    let serve = format!("serve {} --config http.listener=", cluster.node(1).properties.display());
    run(&mut highwater(&format!("{serve}9080")), "").fails(1, &["http.listener", "host:port"]);
    let port = Port::pick().unwrap();
    let _squatter = std::net::TcpListener::bind(("127.0.0.1", port.number)).unwrap();
    run(&mut highwater(&format!("{serve}127.0.0.1:{}", port.number)), "").fails(1, &["change http.listener"]);
}
