//! `groups`, `settings`, `check`, the console and the metrics, on share groups.

use serde_json::json;
use wire::kafka::AcknowledgementBatch;

use super::{Member, SMALL, column, describe, lone_node_with_jobs, numbers};
use crate::harness::http::get;
use crate::harness::{Cluster, wait_until};
use crate::security::Raw;

#[test]
fn a_share_group_is_made_listed_reset_and_deleted_beside_a_consumer_group() {
    let cluster = lone_node_with_jobs(2, &[]);
    cluster.run_with("produce jobs --partition 0", "a\nb\nc\n").succeeds();
    cluster.run("groups reset billing jobs --to-earliest --yes").succeeds();
    cluster.run("groups reset billing jobs --to-earliest --share --yes").fails(1, &["is a consumer group"]);
    cluster.run("groups reset mailers jobs --to-offset 1 --share --yes").succeeds();
    let listed = cluster.run("groups list --json").json();
    assert_eq!(listed[1], json!({"group": "mailers", "protocol": "share", "state": "Empty"}));
    assert_eq!(cluster.run("groups describe --json").json().as_array().unwrap().len(), 2);
    assert_eq!(column(&cluster, "lag"), json!([2, 0]));
    assert_eq!(column(&cluster, "oldest_unfinished"), json!([1, null]));

    let drain = || cluster.run("consume jobs --share-group mailers --until-end").succeeds();
    assert_eq!(drain(), "b\nc\n");
    cluster.run("groups reset mailers --to-earliest --dry-run").succeeds();
    assert_eq!(column(&cluster, "offset"), json!([3, 0]));
    cluster.run("groups reset mailers jobs:0 --shift-by -1 --yes").succeeds();
    assert_eq!(drain(), "c\n");

    cluster.run("consume jobs --group mailers").fails(1, &["--share-group"]);
    cluster.run("consume jobs --share-group billing").fails(1, &["--group"]);
    cluster.run("groups redrive billing").fails(1, &["only share groups"]);
    assert_eq!(
        cluster.run("groups delete mailers --yes").succeeds(),
        "Deleted group mailers, with 2 offsets.\n"
    );
    cluster.run("groups describe mailers").fails(1, &["no group mailers"]);
    assert_eq!(drain(), "", "a new group of that name begins at the end");
}

#[test]
fn a_groups_settings_are_set_shown_and_unset() {
    let cluster = lone_node_with_jobs(1, &[]);
    let set = |flags: &str| cluster.run(&format!("settings set --group mailers {flags}"));
    let get = |flags: &str| {
        cluster.run(&format!("settings get --group mailers --json {flags}")).json()["settings"].take()
    };
    set("--config share.auto.offset.reset=earliest").succeeds();
    set("--config share.delivery.count.limit=3 --dry-run").succeeds();
    let own = json!({"value": "earliest", "source": "group", "changeable": true});
    assert_eq!(get(""), json!({"share.auto.offset.reset": own}));
    assert_eq!(get("--all")["share.delivery.count.limit"]["value"], "5");
    cluster.run_with("produce jobs", "early\n").succeeds();
    assert_eq!(cluster.run("consume jobs --share-group mailers --until-end").succeeds(), "early\n");

    set("--config errors.deadletterqueue.topic.name=failed").fails(1, &["dlq."]);
    set("--delete-config share.auto.offset.rest").fails(1, &["share.auto.offset.rest"]);
    set("1 --config share.order.by.key=true").fails(2, &["--group"]);
    cluster.run("settings get --all").fails(2, &["--group"]);
    set("--delete-config share.auto.offset.reset").succeeds();
    assert_eq!(get(""), json!({}));
}

#[test]
fn what_is_in_flight_and_what_is_stuck_shows_everywhere() {
    let mut cluster = Cluster::prepare(&[1], &[1], &SMALL);
    let http = cluster.node(1).with_http();
    let mut cluster = cluster.started();
    cluster.run("topics create jobs").succeeds();
    cluster.run_with("produce jobs", numbers(0..10)).succeeds();
    cluster.run("groups reset mailers jobs --to-earliest --share --yes").succeeds();
    cluster
        .run("settings set --group mailers --config errors.deadletterqueue.topic.name=dlq.jobs")
        .succeeds();
    let mut member = Member::join(Raw::connect(&cluster.node(1).address()), "mailers");
    member.take(0..=5);
    member.acknowledge(0..=0, AcknowledgementBatch::ACCEPT);
    member.acknowledge(4..=4, AcknowledgementBatch::ACCEPT);
    member.acknowledge(1..=1, AcknowledgementBatch::RELEASE);
    member.take(1..=1);
    member.acknowledge(5..=5, AcknowledgementBatch::REJECT);
    wait_until("the problem", || column(&cluster, "problem")[0].is_string());

    let described = describe(&cluster);
    let console = get(&http, "/api/groups?id=mailers").json()["rows"][0].take();
    for partition in [&described["partitions"][0], &console["partitions"]["rows"][0]] {
        let counts = ["lag", "in_flight", "oldest_unfinished", "dead_letters_waiting", "high_watermark"];
        assert_eq!(counts.map(|name| partition[name].as_i64()), [8, 3, 1, 1, 10].map(Some));
        let deliveries = json!([{"deliveries": 1, "records": 3}, {"deliveries": 2, "records": 1}]);
        assert_eq!(partition["deliveries"], deliveries);
        assert!(partition["lag_seconds"].as_f64().unwrap() > 0.0);
        assert!(partition["problem"].as_str().unwrap().contains("there is no topic dlq.jobs"));
    }
    assert_eq!([&described["members"][0]["id"], &console["members"][0]["id"]], ["one"; 2]);
    let row = get(&http, "/api/groups").json()["rows"][0].take();
    assert!(row["lag"] == 8 && row["in_flight"] == 3 && row["problem"].is_string(), "{row}");
    let text = cluster.run("groups describe mailers").succeeds();
    assert!(
        text.contains("1x: 3, 2x: 1") && text.contains("jobs:0: 1 dead letter cannot be written"),
        "{text}"
    );
    let metrics = get(&http, "/metrics");
    let metric = |name| {
        metrics.metric(&format!(
            r#"highwater_sharegroup_{name}{{sharegroup="mailers",topic="jobs",partition="0"}}"#
        ))
    };
    assert_eq!(["lag", "in_flight", "dead_letters_waiting"].map(metric), [8.0, 3.0, 1.0].map(Some));
    assert!(metric("lag_seconds") > Some(0.0));
    assert_eq!(metrics.metric("highwater_dead_letters_stuck"), Some(1.0));
    let is_found = || cluster.run("check").stdout.contains("[dead-letters-stuck] group \"mailers\"");
    assert!(is_found());
    cluster.run("groups reset mailers --to-earliest --yes").fails(1, &["1 member"]);
    cluster.run("groups delete mailers --yes").fails(1, &["1 member"]);

    cluster.run("topics create dlq.jobs --config errors.deadletterqueue.group.enable=true").succeeds();
    wait_until("the dead letter", || column(&cluster, "dead_letters_waiting") == json!([0]));
    assert!(!is_found());
    assert_eq!(get(&http, "/metrics").metric("highwater_dead_letters_stuck"), Some(0.0));
}
