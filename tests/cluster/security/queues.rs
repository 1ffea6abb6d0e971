//! ACLs and quotas for share groups, beyond single requests.

use wire::ErrorCode;
use wire::kafka::AcknowledgementBatch;

use super::{Secured, plain};
use crate::harness::wait_until;
use crate::queues::Member;

const CONSUMER: &str = "--allow-principal User:bob --consumer --topic jobs --group mailers";

fn with_jobs(settings: &str, records: &str) -> Secured {
    let cluster = Secured::with_acls(settings);
    cluster.admin("topics create jobs");
    cluster.run_as(&plain("admin"), "produce jobs", records).succeeds();
    cluster.admin(&format!("acls add {CONSUMER}"));
    cluster
}

#[test]
fn a_worker_needs_a_consumers_acls_and_its_session_does_not_outlast_them() {
    let mut cluster = with_jobs("", "a\nb\nc\n");
    let work =
        |flags: &str| cluster.run_as(&plain("bob"), &format!("consume jobs --share-group {flags}"), "");
    work("others").fails(1, &["GROUP_AUTHORIZATION_FAILED"]);
    assert_eq!(work("mailers --from-beginning --max-messages 1").succeeds(), "a\n");

    let mut bob = Member::join(cluster.connect("bob"), "mailers");
    bob.take(1..=1);
    cluster.admin("acls remove --allow-principal User:bob --operation Read --topic jobs --yes");
    let denied = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
    assert_eq!(bob.try_acknowledge(1..=1, AcknowledgementBatch::ACCEPT), denied);
    let refused = bob.fetch(1).responses.remove(0).partitions.remove(0);
    assert_eq!((refused.error_code, refused.records.len()), (denied, 0));
    cluster.run_as(&plain("bob"), "consume jobs --share-group mailers", "").fails(1, &["acls list"]);
}

#[test]
fn a_redrive_needs_the_documented_acls_and_check_names_no_hidden_group() {
    let mut cluster = with_jobs("", "a\n");
    cluster.admin("groups reset mailers jobs --to-earliest --share --yes");
    cluster.admin("settings set --group mailers --config errors.deadletterqueue.topic.name=dlq.jobs");
    let mut bob = Member::join(cluster.connect("bob"), "mailers");
    bob.take_and_reject(0..=0);
    let finds = |user| cluster.run_as(&plain(user), "check", "").stdout.contains("dead-letters-stuck");
    wait_until("the finding", || finds("admin"));
    let allow =
        |what: &str| cluster.admin(&format!("acls add --allow-principal User:alice --operation {what}"));
    allow("Describe --cluster");
    allow("Read --topic jobs --topic dlq.jobs");
    assert!(!finds("alice"));
    allow("Describe --operation DescribeConfigs --group mailers");
    assert!(finds("alice"));

    cluster.admin("topics create dlq.jobs --config errors.deadletterqueue.group.enable=true");
    wait_until("the dead letter", || !finds("admin"));
    let redrive = || cluster.run_as(&plain("alice"), "groups redrive mailers --yes --json", "");
    allow("Write --topic jobs");
    allow("Describe --group mailers.redrive");
    redrive().fails(1, &["Sent 0 dead letters", "GROUP_AUTHORIZATION_FAILED"]);
    allow("Read --group mailers.redrive");
    assert_eq!(redrive().json()["records"], 1);
}

#[test]
fn a_share_fetch_counts_against_the_fetch_quota() {
    let long = format!("{}\n", "x".repeat(200_000));
    let mut cluster = with_jobs("quota.window.num=2", &long.repeat(3));
    cluster.admin("users quota bob --consumer-byte-rate 10");
    // The pause is hours long, and the worker's acknowledgement must not wait for it.
    let work = "consume jobs --share-group mailers --from-beginning --max-messages 1";
    assert!(cluster.run_as(&plain("bob"), work, "").succeeds() == long);

    // The debt is the user's, and no record is locked for a member who is in debt.
    let response = Member::join(cluster.connect("bob"), "mailers").fetch(1);
    assert!(response.responses.is_empty() && response.throttle_time_ms > 19_000_000, "{response:?}");
    assert_eq!(Member::join(cluster.connect("admin"), "mailers").take(1..=1).throttle_time_ms, 0);
}
