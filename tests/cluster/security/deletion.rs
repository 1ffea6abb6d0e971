//! What ends with a SCRAM user, and what its challenges give away.

use cluster::security::scram;
use wire::ErrorCode;
use wire::access::Scram;
use wire::kafka::*;

use super::raw::Raw;
use super::{Files, Secured, login};
use crate::harness::{Cluster, wait_until};

const SETTINGS: &str = "\
listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
sasl.enabled.mechanisms=SCRAM-SHA-512
sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512
sasl.mechanism.controller.protocol=SCRAM-SHA-512
sasl.jaas.config=ScramLoginModule required username=node password=hush user_admin=first;
metadata.log.max.batches.between.snapshots=1";

fn as_node() -> String {
    login("SCRAM-SHA-512", "node", "hush")
}

fn challenge(raw: &mut Raw, user: &str) -> String {
    let answer = raw.authenticate("SCRAM-SHA-512", scram::client_first(user, "abc"));
    String::from_utf8(answer.auth_bytes.into()).unwrap()
}

fn log_in(address: &str, user: &str, password: &str) -> Option<Raw> {
    let mut raw = Raw::connect(address);
    let (first, asked) = (scram::client_first(user, "abc"), challenge(&mut raw, user));
    let (last, _) = scram::client_final(Scram::Sha512, password, &first, &asked).unwrap();
    (raw.call(&SaslAuthenticateRequest { auth_bytes: last.into() }).error_code == ErrorCode::NONE)
        .then_some(raw)
}

#[test]
fn a_deletion_closes_connections_everywhere_and_revives_nothing_but_a_change_closes_none() {
    let mut cluster = Secured::start(2, &[SETTINGS], &as_node());
    let addresses =
        [cluster.node(1).address(), cluster.node(2).address(), cluster.node(2).controller_address()];
    let mut open = addresses.each_ref().map(|it| log_in(it, "admin", "first").unwrap());
    cluster.run_as(&as_node(), "users set admin", "second").succeeds();
    cluster.run_as(&as_node(), "users set shop", "pencil").succeeds();
    let mut shop = log_in(&addresses[0], "shop", "pencil").unwrap();
    // At once, so that no node need see it absent.
    cluster.run_as(&as_node(), "users delete shop --yes", "").succeeds();
    cluster.run_as(&as_node(), "users set shop", "pencil").succeeds();
    assert!(shop.is_closed());
    open.iter_mut().for_each(|raw| _ = raw.call(&ApiVersionsRequest::default()));

    cluster.run_as(&as_node(), "users delete admin --yes", "").succeeds();
    assert!(open.iter_mut().all(Raw::is_closed));
    for address in &addresses {
        assert!(log_in(address, "admin", "first").or(log_in(address, "admin", "second")).is_none());
    }
    cluster.run_as(&as_node(), "users set node", "hush").succeeds();
    cluster
        .run_as(&as_node(), "users delete node --yes", "")
        .fails(1, &["the nodes log in to each other as"]);
}

#[test]
fn a_restarted_controller_takes_no_password_that_was_deleted_while_it_was_down() {
    let mut cluster = Secured::start(3, &[SETTINGS], &as_node());
    let address = cluster.node(3).controller_address();
    cluster.run_as(&as_node(), "users set shop", "pencil").succeeds();
    wait_until("the controller to know the user", || log_in(&address, "shop", "pencil").is_some());
    cluster.node(3).stop();
    cluster.run_as(&as_node(), "users delete shop --yes", "").succeeds();
    // The controller knows this user from its file alone.
    cluster.run_as(&as_node(), "users set admin", "second").succeeds();
    cluster.run_as(&as_node(), "users delete admin --yes", "").succeeds();
    [1, 2].into_iter().for_each(|id| cluster.node(id).kill());
    cluster.node(3).start();
    wait_until("the controller to listen", || std::net::TcpStream::connect(&address).is_ok());
    assert!(log_in(&address, "node", "hush").is_some());
    assert!(log_in(&address, "shop", "pencil").is_none());
    assert!(log_in(&address, "admin", "first").is_none());
    cluster.node(1).start();
    cluster.node(2).start();
}

#[test]
fn voters_that_each_have_their_own_user_find_each_other_after_all_have_restarted() {
    let ids = [1, 2, 3];
    let nodes = "super.users=User:node1;User:node2;User:node3";
    let cluster = Cluster::prepare(&ids, &ids, &[SETTINGS, nodes]);
    let mut cluster = Secured { cluster, files: Files::new() };
    for id in ids {
        let users = "user_node1=hush user_node2=hush user_node3=hush";
        cluster.node(id).set(&format!(
            "sasl.jaas.config=ScramLoginModule required username=node{id} password=hush {users};"
        ));
    }
    for topic in ["before", "after"] {
        ids.iter().for_each(|&id| cluster.node(id).start());
        let create = format!("topics create {topic} --if-not-exists");
        wait_until("a topic to be created", || {
            cluster.run_as(&login("SCRAM-SHA-512", "node1", "hush"), &create, "").code == Some(0)
        });
        ids.iter().for_each(|&id| cluster.node(id).kill());
    }
}

#[test]
fn every_node_gives_the_same_salt_whether_the_user_exists_or_not() {
    let mut cluster = Secured::start(2, &[SETTINGS], &as_node());
    let addresses = [cluster.node(1).address(), cluster.node(2).address()];
    let salts = ["admin", "nobody", "no-one"].map(|user| {
        let [one, other] = addresses.each_ref().map(|it| challenge(&mut Raw::connect(it), user));
        let [one, other] = [one, other].map(|it| it.split_once(",s=").unwrap().1.to_owned());
        assert_eq!(one, other);
        one
    });
    assert!(salts[1] != salts[2] && salts[0].len() == salts[1].len());
}
