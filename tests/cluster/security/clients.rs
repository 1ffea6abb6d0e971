//! What `highwater clients` shows on a cluster with logins and ACLs.

use serde_json::Value;
use wire::TopicId;
use wire::batch::Codec;
use wire::kafka::MetadataRequest;

use super::raw::Raw;
use super::{AUTHORIZER, PLAIN, Secured, batch, plain, produce};
use crate::harness::wait_until;

#[test]
fn clients_are_listed_by_user_without_hidden_topics_and_nobody_hides_as_a_node() {
    let mut cluster = Secured::start(2, &[PLAIN, AUTHORIZER], &plain("admin"));
    cluster.admin("topics create orders --replication-factor 2");
    cluster.admin("topics create payroll --replication-factor 2");
    cluster.admin("acls add --allow-principal User:alice --operation Describe --cluster --topic orders");
    cluster.admin("acls add --allow-principal User:bob --operation Write --topic orders --topic payroll");
    let mut bob = cluster.connect("bob");
    for topic in ["orders", "payroll"] {
        bob.call_at(9, &produce(topic, TopicId::ZERO, &batch(Codec::None, b"paid")));
    }
    assert!(
        bob.exchange(&wire::frame::encode_request(&MetadataRequest::default(), 12, 0, "highwater-node"))
            .is_some()
    );
    assert!(Raw::connect(&cluster.node(1).address()).log_in("nobody").error_code.is_error());

    let list = |user: &str, filter: &str| {
        let listed = cluster.run_as(&plain(user), &format!("clients list --json {filter}"), "").json();
        listed["clients"].as_array().unwrap().clone()
    };
    let topics = |user| {
        let topics = list(user, "--user bob --client-id test")[0]["topics"].as_array().unwrap().clone();
        Vec::from_iter(topics.iter().map(|topic| topic["name"].clone()))
    };
    assert_eq!(
        (topics("admin"), topics("alice")),
        (vec!["orders".into(), "payroll".into()], vec!["orders".into()])
    );
    assert_eq!([list("admin", "--topic payroll").len(), list("alice", "--topic payroll").len()], [1, 0]);
    assert_eq!(list("admin", "--user node"), [Value::Null; 0]);
    assert_eq!(list("admin", "--client-id highwater-node")[0]["user"], "bob");
    let has_failed = |it: &Value| it["user"] == "" && it["last_error"] == "SASL_AUTHENTICATION_FAILED";
    wait_until("the failed login to show", || list("admin", "").iter().any(has_failed));

    cluster.run_as(&plain("bob"), "clients list", "").fails(1, &["needs Describe on the cluster"]);
    cluster.run_as(&plain("alice"), "clients disconnect --user bob", "").fails(1, &["needs Alter"]);
    cluster.run_as(&plain("admin"), "clients disconnect --user node", "").fails(1, &["has no connection"]);
    cluster.admin("clients disconnect --user bob");
    assert!(bob.is_closed());

    cluster.admin("users quota bob --producer-byte-rate 1000000");
    let outdone =
        cluster.run_as(&plain("admin"), "clients throttle --client-id typo --producer-byte-rate 1KiB", "");
    outdone.fails(0, &["has not been seen", "a more specific quota wins"]);
}
