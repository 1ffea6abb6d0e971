//! What a caller is not shown, and how it is told what it may not do.

use super::{AUTHORIZER, PLAIN, Secured, plain};
use crate::harness::Cluster;

#[test]
fn describe_on_the_cluster_shows_no_settings_quotas_or_hidden_topics() {
    let cluster = Secured::with_acls("");
    for change in [
        "topics create orders --config unclean.leader.election.enable=true",
        "topics alter orders --config retention.ms=123456789",
        "topics create payroll",
        "settings set 1 --config log.retention.ms=234567891",
        "users quota alice --producer-byte-rate 345678912",
        "acls add --allow-principal User:alice --operation Read --topic payroll",
        "acls add --allow-principal User:bob --operation Describe --topic orders",
        "acls add --allow-principal User:bob --operation Describe --cluster",
    ] {
        cluster.admin(change);
    }
    let seen_by = |user| ["events", "check"].map(|it| cluster.run_as(&plain(user), it, "").stdout).concat();
    let secrets = ["123456789", "234567891", "345678912", "payroll", "unclean"];
    let (all, some) = (seen_by("admin"), seen_by("bob"));
    assert!(secrets.iter().all(|it| all.contains(it)), "{all}");
    assert!(
        some.contains("topic orders was created") && !secrets.iter().any(|it| some.contains(it)),
        "{some}"
    );
    assert!(cluster.run_as(&plain("bob"), "check", "").stderr.contains("lacks DescribeConfigs"));

    cluster.admin("acls add --allow-principal User:bob --operation DescribeConfigs --topic orders");
    cluster.admin("acls add --allow-principal User:bob --operation DescribeConfigs --cluster");
    let more = seen_by("bob");
    assert!(["123456789", "234567891", "unclean"].iter().all(|it| more.contains(it)), "{more}");
}

#[test]
fn a_denied_group_is_named_and_not_retried() {
    let cluster = Secured::with_acls("");
    cluster.admin("topics create orders");
    cluster.admin("acls add --allow-principal User:bob --operation Read --topic orders");
    let consume = "consume orders --group billing --timeout 24days";
    cluster.run_as(&plain("bob"), consume, "").fails(1, &["GROUP_AUTHORIZATION_FAILED"]);
}

#[test]
fn a_broker_that_lacks_cluster_action_says_so() {
    let mut cluster = Cluster::prepare(&[1, 2], &[1], &[PLAIN, AUTHORIZER]);
    cluster.node(2).set("sasl.jaas.config=PlainLoginModule required username=bob password=bob-secret;");
    [1, 2].into_iter().for_each(|id| cluster.node(id).start());
    cluster.node(2).process().await_output("this node is denied ClusterAction");
}
