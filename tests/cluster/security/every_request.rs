//! Every request that is served, sent without a login, without one of the ACLs that it needs, and with them.

use std::collections::BTreeSet;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use server::api::{Audience, Visitor, each_request};
use wire::access::{CLUSTER, Operation, Resource};
use wire::inspect::{BackupRequest, DescribeReplicasRequest};
use wire::kafka::*;
use wire::peer::{ProbeRequest, ReadCopyRequest};
use wire::{ErrorCode, Request, frame};

use super::raw::{Raw, errors};
use super::rows::{self, GROUP, Need, ORDERS, Refusal, Row, TXN, claim, commit, find};
use super::{AUTHORIZER, PLAIN, Secured, allow, plain};
use crate::harness::{wait_for, wait_until};

#[derive(Default)]
struct Served {
    /// By key and version.
    to_clients: BTreeSet<(i16, i16)>,
    /// Each with its name, and a frame that can be read.
    to_nodes: Vec<(Audience, &'static str, Bytes)>,
}

impl Visitor for Served {
    fn visit<R: Request>(&mut self, audience: Audience) {
        if matches!(audience, Audience::Clients | Audience::Tools) {
            return self.to_clients.extend(R::VERSIONS.map(|version| (R::KEY, version)));
        }
        let (version, mut random) = (*R::VERSIONS.end(), StdRng::seed_from_u64(0));
        let mut guess = || Bytes::from_iter((0..300).map(|_| u8::from(random.random_ratio(1, 3))));
        let request =
            (0..1_000_000).find_map(|_| frame::decode_request::<R>(guess(), version).ok()).expect(R::NAME);
        self.to_nodes.push((audience, R::NAME, frame::encode_request(&request, version, 0, "test")));
    }
}

fn served() -> Served {
    let mut served = Served::default();
    each_request(&mut served);
    served
}

/// Sets up what the requests act on.
fn prepare(cluster: &Secured, admin: &mut Raw) -> Vec<Row> {
    cluster.admin("topics create orders");
    cluster.admin("topics create doomed");
    cluster.admin("acls add --allow-principal User:bob --operation Read --topic doomed");
    cluster.run_as(&plain("admin"), "produce orders", "paid\n").succeeds();
    cluster.run_as(&plain("admin"), "users set former", "secret").succeeds();
    let topics = admin.call(&MetadataRequest::default()).topics;
    let id = topics.iter().find(|it| it.name.as_deref() == Some(ORDERS)).unwrap().topic_id;
    admin.call(&find(0, GROUP));
    admin.call(&find(1, TXN));
    for group in [GROUP, "unwanted"] {
        wait_until("a commit", || errors(&format!("{:?}", admin.call(&commit(group, id, 0)))).is_empty());
    }
    cluster.admin("groups reset packers orders --to-earliest --share --yes");
    let producer = wait_for("a producer id", || {
        let granted = admin.call(&claim(TXN));
        Some((granted.producer_id?, granted.producer_epoch))
    });
    rows::all(id, producer)
}

/// The metadata, and the bounds of every log. Those of the coordinators are among them.
fn state(admin: &mut Raw) -> impl PartialEq + use<> {
    let topics = admin.call(&MetadataRequest::default()).topics.iter().map(|it| it.topic_id).collect();
    let logs = admin.call(&DescribeReplicasRequest { topics }).replicas;
    let bounds = Vec::from_iter(logs.iter().map(|it| (it.partition, it.log_start, it.log_end)));
    assert!(!bounds.is_empty());
    (admin.call(&BackupRequest {}).snapshot, bounds)
}

fn give_alice<'a>(admin: &mut Raw, needs: impl Iterator<Item = &'a Need>) {
    let hers = AclFilter { principal_filter: Some("User:alice".into()), ..Default::default() };
    let creations =
        needs.map(|&(operation, resource, name)| allow("alice", operation, resource, name)).collect();
    let answers = (
        admin.call(&DeleteAclsRequest { filters: vec![hers] }),
        admin.call(&CreateAclsRequest { creations }),
    );
    assert_eq!(errors(&format!("{answers:?}")), [""; 0]);
}

fn send(raw: &mut Raw, row: &Row, version: i16) -> Option<String> {
    raw.exchange(&(row.encode)(version)).map(|answer| (row.decode)(answer, version))
}

#[test]
fn each_request_is_refused_without_effect_until_its_sender_has_every_acl_that_it_needs() {
    let mut cluster = Secured::with_acls("group.initial.rebalance.delay.ms=0");
    let (address, mut admin, mut alice) =
        (cluster.node(1).address(), cluster.connect("admin"), cluster.connect("alice"));
    let rows = prepare(&cluster, &mut admin);
    let covered = rows.iter().flat_map(|row| row.versions.clone().map(|version| (row.key, version)));
    assert_eq!(Vec::from_iter(served().to_clients.symmetric_difference(&covered.collect())), [&(0, 0); 0]);

    let before = state(&mut admin);
    for row in &rows {
        let is_part_of_login = ["ApiVersions", "SaslHandshake", "SaslAuthenticate"].contains(&row.name);
        for version in row.versions.clone() {
            let answer = send(&mut Raw::connect(&address), row, version);
            assert_eq!(answer.is_some(), is_part_of_login, "{} v{version} without a login", row.name);
        }
    }
    assert!(state(&mut admin) == before, "a request without a login changed something");

    for row in &rows {
        for lacking in &row.needs {
            give_alice(&mut admin, row.needs.iter().filter(|&it| it != lacking));
            let (before, logged) = (state(&mut admin), cluster.log().len());
            let (operation, resource, name) = lacking;
            let code = match resource {
                Resource::TransactionalId => "TRANSACTIONAL_ID_AUTHORIZATION_FAILED".into(),
                _ => format!("{resource:?}_AUTHORIZATION_FAILED").to_uppercase(),
            };
            for version in row.versions.clone() {
                let answer = send(&mut alice, row, version).unwrap();
                let case = format!("{} v{version} without {lacking:?}: {answer}", row.name);
                match row.refusal {
                    Refusal::OfResource => assert_eq!(errors(&answer), [&code], "{case}"),
                    Refusal::LeavesOut(text) => assert!(!answer.contains(text), "{case}"),
                }
            }
            assert!(state(&mut admin) == before, "{} without {lacking:?} changed something", row.name);
            let line = format!(
                "User:alice at 127.0.0.1 is denied {operation:?} on {resource:?} {name:?}, in {}",
                row.name
            );
            assert!(
                matches!(row.refusal, Refusal::LeavesOut(_)) || cluster.log()[logged..].contains(&line),
                "{line}"
            );
        }
    }

    for row in &rows {
        give_alice(&mut admin, row.needs.iter());
        let logged = cluster.log().len();
        let answer = send(&mut cluster.connect("alice"), row, *row.versions.end()).unwrap();
        assert_eq!(errors(&answer), Vec::from_iter(row.error), "{}: {answer}", row.name);
        if let Refusal::LeavesOut(text) = row.refusal {
            assert!(answer.contains(text), "{}: {answer}", row.name);
        }
        let is_audited = cluster.log()[logged..].contains("audit: User:alice at 127.0.0.1 did ");
        assert_eq!(is_audited, row.is_administrative, "{}", row.name);
    }
}

fn assert_no_client_acts_as_a_node(cluster: &mut Secured) {
    cluster.admin("topics create orders");
    let (mut admin, node) = (cluster.connect("admin"), cluster.node(1));
    let (broker, controller, before) = (node.address(), node.controller_address(), state(&mut admin));
    for (audience, name, frame) in served().to_nodes {
        let address = if audience == Audience::Brokers { &broker } else { &controller };
        assert_eq!(Raw::connect(address).exchange(&frame), None, "{name} without a login");
        assert_eq!(Raw::logged_in(address, "alice").exchange(&frame), None, "{name} from a client");
        let line =
            format!("User:alice at 127.0.0.1 is denied ClusterAction on Cluster \"{CLUSTER}\", in {name}\n");
        assert!(cluster.log().contains(&line), "{line}");
    }
    let refused = ErrorCode::CLUSTER_AUTHORIZATION_FAILED;
    assert_eq!(cluster.connect("alice").call(&BackupRequest {}).error_code, refused);
    for user in ["node", "admin"] {
        cluster
            .run_as(&plain("alice"), &format!("users set {user}"), "mine")
            .fails(1, &[&refused.to_string()]);
    }
    assert!(state(&mut admin) == before);
    Raw::logged_in(&broker, "node").call(&ReadCopyRequest::default());
    assert!(Raw::logged_in(&controller, "node").call(&ProbeRequest::default()).is_active);
}

#[test]
fn no_client_acts_as_a_node_where_there_are_no_acls() {
    assert_no_client_acts_as_a_node(&mut Secured::start(1, &[PLAIN], &plain("admin")));
}

#[test]
fn no_client_acts_as_a_node_where_all_is_allowed_by_default_until_an_acl_says_so() {
    let mut cluster =
        Secured::start(1, &[PLAIN, AUTHORIZER, "allow.everyone.if.no.acl.found=true"], &plain("admin"));
    assert_no_client_acts_as_a_node(&mut cluster);
    let grant = CreateAclsRequest {
        creations: vec![allow("alice", Operation::ClusterAction, Resource::Cluster, CLUSTER)],
    };
    assert_eq!(
        cluster.connect("alice").call(&grant).results[0].error_code,
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED
    );
    assert_eq!(cluster.connect("admin").call(&grant).results[0].error_code, ErrorCode::NONE);
    assert!(
        Raw::logged_in(&cluster.node(1).controller_address(), "alice")
            .call(&ProbeRequest::default())
            .is_active
    );
}
