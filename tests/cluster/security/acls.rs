//! ACLs and quotas beyond single requests, and the commands that manage them.

use serde_json::json;
use wire::batch::Codec;
use wire::kafka::*;
use wire::{ErrorCode, NodeId, Offset, TopicId, frame};

use super::{Secured, batch, fetch, plain, produce};
use crate::harness::wait_until;

const DENIED: ErrorCode = ErrorCode::TOPIC_AUTHORIZATION_FAILED;

fn first(response: &FetchResponse) -> (ErrorCode, usize) {
    let data = &response.responses[0].partitions[0];
    (data.error_code, data.records.len())
}

#[test]
fn an_open_fetch_session_ends_with_its_acl_and_a_reader_is_no_follower() {
    let mut cluster = Secured::with_acls("");
    cluster.admin("topics create orders");
    cluster.admin("acls add --allow-principal User:bob --operation Read --topic orders");
    let mut bob = cluster.connect("bob");
    let opened = bob.call_at(12, &FetchRequest { session_epoch: 0, ..fetch("orders", TopicId::ZERO) });
    assert_eq!(first(&opened), (ErrorCode::NONE, 0));
    let next =
        |session_epoch| FetchRequest { session_id: opened.session_id, session_epoch, ..Default::default() };
    cluster.run_as(&plain("admin"), "produce orders", "paid\n").succeeds();
    assert!(first(&bob.call_at(12, &next(1))).1 > 0);
    let as_follower = FetchRequest { replica_id: Some(NodeId(2)), ..fetch("orders", TopicId::ZERO) };
    assert_eq!(first(&bob.call_at(12, &as_follower)), (DENIED, 0));

    cluster.admin("acls remove --allow-principal User:bob --operation Read --topic orders --yes");
    assert_eq!(first(&bob.call_at(12, &next(2))), (DENIED, 0));
}

#[test]
fn a_request_for_several_topics_is_served_for_those_that_are_allowed() {
    let mut cluster = Secured::with_acls("");
    cluster.admin("topics create orders");
    cluster.admin("topics create payroll");
    cluster.admin("acls add --allow-principal User:bob --operation Write --topic orders");
    let [mut both, other] =
        ["payroll", "orders"].map(|it| produce(it, TopicId::ZERO, &batch(Codec::None, b"x")));
    both.topic_data.extend(other.topic_data);
    let mut bob = cluster.connect("bob");
    let response = bob.call_at(12, &both);
    let codes = response.responses.iter().map(|it| (&*it.name, it.partition_responses[0].error_code));
    assert_eq!(Vec::from_iter(codes), [("orders", ErrorCode::NONE), ("payroll", DENIED)]);
    assert_eq!(bob.exchange(&frame::encode_request(&ProduceRequest { acks: 0, ..both }, 12, 0, "")), None);
    assert_eq!(cluster.admin("consume payroll --from-beginning --until-end"), "");
}

#[test]
fn a_topic_is_created_on_first_use_only_for_one_who_may_create_it() {
    let cluster = Secured::with_acls("");
    cluster.admin("acls add --allow-principal User:bob --operation Write --topic *");
    cluster.run_as(&plain("bob"), "produce team-a", "x\n").fails(1, &["no ACL allows this on topic team-a"]);
    assert!(!cluster.admin("topics list").contains("team-a"));
    cluster.admin(
        "acls add --allow-principal User:bob --producer --topic team- --resource-pattern-type prefixed",
    );
    cluster.run_as(&plain("bob"), "produce team-a", "x\n").succeeds();
    assert_eq!(cluster.admin("consume team-a --from-beginning --until-end"), "x\n");
}

#[test]
fn a_denied_name_does_not_cancel_the_prefix_that_lets_a_producer_be_idempotent() {
    let mut cluster = Secured::with_acls("");
    cluster.admin("acls add --allow-principal User:bob --operation Write --topic orders --resource-pattern-type prefixed");
    cluster.admin("acls add --deny-principal User:bob --operation Write --topic orders");
    wait_until("a producer id", || {
        cluster.connect("bob").call(&InitProducerIdRequest::default()).producer_id.is_some()
    });
}

#[test]
fn a_regular_expression_matches_only_what_its_member_may_describe() {
    let mut cluster = Secured::with_acls("");
    cluster.admin("topics create team-a");
    cluster.admin("topics create team-b");
    cluster.admin("acls add --allow-principal User:bob --consumer --topic team-a --group billing");
    let mut bob = cluster.connect("bob");
    bob.call(&FindCoordinatorRequest { coordinator_keys: vec!["billing".into()], ..Default::default() });
    let mut heartbeat = ConsumerGroupHeartbeatRequest {
        group_id: "billing".into(),
        member_id: "one".into(),
        rebalance_timeout_ms: 60_000,
        subscribed_topic_regex: Some("team-.*".into()),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    let mut await_topics = |count| {
        wait_until("an assignment", || {
            let response = bob.call(&heartbeat);
            heartbeat.member_epoch = response.member_epoch;
            let assigned = response.assignment.map(|it| it.topic_partitions.len());
            assert!(assigned <= Some(count));
            assigned == Some(count)
        });
    };
    await_topics(1);
    cluster.admin("acls add --allow-principal User:bob --operation Read --topic team-b");
    await_topics(2);
}

#[test]
fn acls_are_listed_and_removed_by_the_flags_that_added_them() {
    let cluster = Secured::with_acls("");
    let run = |arguments: &str| cluster.run_as(&plain("admin"), arguments, "");
    let rule = "--deny-principal User:bob --operation alter-configs --topic team- --resource-pattern-type prefixed --host 10.0.0.0/8";
    cluster.admin(&format!("acls add {rule}"));
    cluster.admin("acls add --allow-principal User:alice --consumer --topic orders --group billing");
    let listed = json!([{"resource": "Topic", "name": "team-", "pattern": "Prefixed", "permission": "Deny",
        "principal": "User:bob", "operation": "AlterConfigs", "host": "10.0.0.0/8"}]);
    assert_eq!(run("acls list --topic team-a --json").json(), listed);
    assert_eq!(run("acls list --principal User:alice --json").json().as_array().unwrap().len(), 3);

    run(&format!("acls remove {rule}")).fails(2, &["--yes"]);
    assert_eq!(
        run(&format!("acls remove {rule} --dry-run --json")).json(),
        json!({"acls": listed, "removed": false})
    );
    cluster.admin(&format!("acls remove {rule} --yes"));
    run(&format!("acls remove {rule} --yes")).fails(1, &["no such ACL"]);
    let import = |acls: &str| cluster.run_as(&plain("admin"), "acls import", acls);
    import(&listed.to_string().replace("Deny", "Maybe")).fails(2, &["nothing was added", "Maybe"]);
    import(&listed.to_string()).succeeds();
    assert_eq!(run("acls list --topic team-a --json").json(), listed);
    run("acls add --allow-principal bob --operation Read --topic a").fails(2, &["User:name"]);
    run("acls add --allow-principal User:bob --operation Write --group a")
        .fails(2, &["no operation on a Group"]);
    run("acls add --allow-principal User:bob --operation Read --topic a --host db1")
        .fails(2, &["not a host"]);
    cluster.run_as(&plain("bob"), "acls list", "").fails(1, &["CLUSTER_AUTHORIZATION_FAILED"]);
}

#[test]
fn a_client_over_its_quota_is_told_to_pause_and_is_held_to_it() {
    let mut cluster = Secured::with_acls("quota.window.num=2");
    cluster.admin("topics create orders");
    cluster.admin("acls add --allow-principal User:bob --producer --consumer --topic orders");
    cluster.admin("users quota bob --producer-byte-rate 100000 --consumer-byte-rate 10");
    let listed =
        json!([{"user": "bob", "mechanisms": [], "producer_byte_rate": 100_000, "consumer_byte_rate": 10}]);
    assert_eq!(cluster.run_as(&plain("admin"), "users list --json", "").json(), listed);

    let (write, read) = (
        produce("orders", TopicId::ZERO, &batch(Codec::None, &[7; 200_000])),
        fetch("orders", TopicId::ZERO),
    );
    let (mut bob, began) = (cluster.connect("bob"), std::time::Instant::now());
    let response = bob.call_at(12, &write);
    assert_eq!(response.responses[0].partition_responses[0].base_offset, Some(Offset(0)));
    assert_eq!(response.throttle_time_ms, 1000);
    let response = bob.call_at(12, &read);
    assert!(began.elapsed().as_millis() >= 1000, "the pause was not kept");
    assert!(first(&response).1 > 200_000 && response.throttle_time_ms > 19_000_000);

    // The debt is the user's, and not the connection's.
    let response = cluster.connect("bob").call_at(12, &read);
    assert!(response.responses.is_empty() && response.throttle_time_ms > 0);
    assert_eq!(cluster.connect("admin").call_at(12, &write).throttle_time_ms, 0);
    cluster.admin("users quota bob --consumer-byte-rate 0");
    assert_eq!(cluster.connect("bob").call_at(12, &read).throttle_time_ms, 0);
}
