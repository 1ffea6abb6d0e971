//! The console's routes, as a node serves them. tests/observe drives its pages.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use serde_json::json;

use crate::harness::http::{get, send};
use crate::harness::{Cluster, kafka, wait_until};

#[test]
fn a_nodes_console_shows_the_whole_cluster_but_no_record_and_changes_nothing() {
    let settings = [
        "offsets.topic.num.partitions=1",
        "group.initial.rebalance.delay.ms=0",
        "http.allowed.hosts=ops.test",
    ];
    let mut cluster = Cluster::prepare(&[1, 2, 3], &[100], &settings);
    let (console, of_controller) = (cluster.node(1).with_http(), cluster.controller().with_http());
    let mut cluster = cluster.started();
    cluster.run("topics create orders --partitions 120 --replication-factor 3").succeeds();
    cluster.run_with("produce orders --partition 7", "secret\nsecret\nsecret\n").succeeds();
    cluster.run("consume orders --group billing --from-beginning --max-messages 1").succeeds();
    let ask = |route: &str| {
        let answer = get(&console, &format!("/api/{route}"));
        assert!(!answer.body.contains("secret"));
        answer.json()
    };

    wait_until("every replica's end", || {
        let row = &ask("partitions?topic=orders&index=7")["rows"][0];
        row["high_watermark"] == 3 && (0..3).all(|it| row["replicas"][it]["log"]["end"] == 3)
    });
    let last = ask("partitions?topic=orders&from=100");
    assert_eq!((&last["total"], last["rows"].as_array().unwrap().len()), (&json!(120), 20));
    wait_until("the group's lag", || ask("groups")["rows"][0]["lag"] == 2);
    assert_eq!(ask("topics?search=ORD")["rows"][0]["partitions"]["total"], 120);
    let topic = ask("topic?topic=orders");
    assert_eq!(topic["size"]["offsets"], 3);
    assert_eq!(topic["size"]["bytes_of_all_replicas"], topic["size"]["bytes"].as_u64().unwrap() * 3);
    assert_eq!(ask("groups?topic=orders")["rows"][0]["id"], "billing");
    assert_eq!(ask("groups?topic=__consumer_offsets")["total"], 0);
    let classic: BaseConsumer =
        kafka::config(&cluster, &[("group.id", "classic"), ("client.id", "till")]).create().unwrap();
    classic.subscribe(&["orders"]).unwrap();
    wait_until("a classic member to have a partition", || {
        _ = classic.poll(Duration::ZERO);
        ask("groups?id=classic")["rows"][0]["partitions"]["rows"][7]["members"][0]["client_id"] == "till"
    });
    drop(classic);
    assert_eq!(ask("backups"), json!({"url": null}));
    let hidden = get(&console, "/api/records?topic=orders");
    assert!(hidden.status == 403 && hidden.body.contains("http.console.records=true"), "{hidden:?}");
    assert_eq!(ask("what-if?power_cut=1")["outlook"]["offline"], 121);
    assert_eq!(ask("what-if?lose=%5B%22rack:b%22,%223%22%5D")["outlook"]["read_only"], 121);
    assert_eq!(get(&console, "/api/what-if?lose=%5B%22x%22%5D").status, 400);

    cluster.node(3).kill();
    wait_until("the overview to tell", || ask("overview")["partitions"]["under_replicated"] == 121);
    assert_eq!(ask("overview")["has_lab"], false);
    assert_eq!(ask("events?kind=broker")["rows"][0]["nodes"], json!([3]));
    assert!(ask("check")["findings"].to_string().contains("node 3 is down"));
    let (first, second) = (ask("check?size=1"), ask("check?size=1&from=1"));
    assert_eq!(
        (&first["findings"][0]["code"], &second["findings"][0]["code"]),
        (&json!("node-down"), &json!("at-min-isr"))
    );
    let listed = &ask("check?code=at-min-isr&nth=1")["finding"]["topics"]["rows"][1];
    assert_eq!(*listed, json!({"topic": "orders", "partitions": Vec::from_iter(0..120)}));

    assert!(get(&console, "/").head.contains("default-src 'none'"));
    assert_eq!(get(&console, "/../Cargo.toml").status, 404);
    assert_eq!(send(&console, "DELETE /api/topics", &[], "").status, 405);
    assert_eq!(send(&console, "POST /api/topics", &[], &"x".repeat(20_000)).status, 413);
    for (host, route, status) in [
        ("rebound.test", "/api/overview", 403),
        ("ops.test:80", "/api/overview", 200),
        ("any.test", "/healthz", 200),
    ] {
        assert_eq!(send(&console, &format!("GET {route}"), &[&format!("Host: {host}")], "").status, status);
    }
    assert!(get(&of_controller, "/api/overview").body.contains("on a broker"));
}
