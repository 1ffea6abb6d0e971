//! Each mechanism, for clients and between nodes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use wire::ErrorCode;
use wire::inspect::BackupRequest;
use wire::kafka::*;

use super::raw::Raw;
use super::{AUTHORIZER, Files, PLAIN, Secured, login, plain};
use crate::harness::issuer::Issuer;
use crate::harness::{Cluster, Port, highwater, run, wait_until};

const FAILED: ErrorCode = ErrorCode::SASL_AUTHENTICATION_FAILED;
const EVERYWHERE: &str = "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT";

fn only(mechanism: &str) -> String {
    ["enabled.mechanisms", "mechanism.inter.broker.protocol", "mechanism.controller.protocol"]
        .map(|name| format!("sasl.{name}={mechanism}"))
        .join("\n")
}

fn assert_replicates(cluster: &Secured, client: &str) {
    cluster
        .run_as(client, "topics create orders --replication-factor 2 --config min.insync.replicas=2", "")
        .succeeds();
    cluster.run_as(client, "produce orders", "paid\n").succeeds();
    assert_eq!(
        cluster.run_as(client, "consume orders --from-beginning --max-messages 1", "").succeeds(),
        "paid\n"
    );
}

#[test]
fn nodes_log_in_by_scram_and_users_are_managed_at_run_time() {
    let jaas = "sasl.jaas.config=ScramLoginModule required username=node password=hush1 user_first=hush2;";
    let scram = |user, password| login("SCRAM-SHA-512", user, password);
    let first = scram("first", "hush2");
    let mut cluster = Secured::start(2, &[EVERYWHERE, &only("SCRAM-SHA-512"), jaas], &first);
    assert_replicates(&cluster, &first);

    cluster.run_as(&first, "users set a=b,c", "").fails(2, &["standard input"]);
    cluster.run_as(&first, "users set a=b,c", "hush3\n").succeeds();
    let listed = cluster.run_as(&scram("a=b,c", "hush3"), "users list --json", "").json();
    assert_eq!(listed[0]["mechanisms"], json!(["SCRAM-SHA-256", "SCRAM-SHA-512"]));
    cluster.run_as(&scram("a=b,c", "hush4"), "status", "").fails(1, &["name or password is wrong"]);
    cluster.run_as(&plain("first"), "status", "").fails(1, &["lacks PLAIN; use SCRAM-SHA-512"]);
    cluster.run_as("", "status", "").fails(3, &["--command-config"]);

    // A password in the metadata replaces the one in the settings.
    cluster.run_as(&first, "users set first", "hush5").succeeds();
    wait_until("the old password to fail", || cluster.run_as(&first, "status", "").code == Some(1));
    let first = scram("first", "hush5");
    cluster.run_as(&first, "users delete a=b,c --yes", "").succeeds();
    wait_until("the user to be gone", || {
        cluster.run_as(&scram("a=b,c", "hush3"), "status", "").code == Some(1)
    });

    let shown =
        ["events", "settings get 1 --all"].map(|it| cluster.run_as(&first, it, "").succeeds()).concat()
            + &cluster.log();
    assert!(
        shown.contains("sasl.jaas.config") && shown.contains("password of user \"first\" was set"),
        "{shown}"
    );
    assert!(shown.contains("failed to log in by \"PLAIN\""), "{shown}");
    assert!(shown.contains("failed to log in as \"a=b,c\"") && !shown.contains("hush"), "{shown}");
}

#[test]
fn voters_whose_files_have_a_newer_password_than_their_snapshots_form_a_quorum() {
    let jaas =
        |password| format!("sasl.jaas.config=ScramLoginModule required username=node password={password};");
    let as_node = |password| login("SCRAM-SHA-512", "node", password);
    let settings =
        [EVERYWHERE, &only("SCRAM-SHA-512"), "metadata.log.max.batches.between.snapshots=1", &jaas("old")];
    let mut cluster = Secured::start(2, &settings, &as_node("old"));
    cluster.run_as(&as_node("old"), "users set node", "old").succeeds();
    cluster.run_as(&as_node("old"), "topics create before", "").succeeds();
    [1, 2].into_iter().for_each(|id| cluster.node(id).kill());
    for id in [1, 2] {
        cluster.node(id).set(&jaas("new"));
        cluster.node(id).start();
    }
    [1, 2].into_iter().for_each(|id| cluster.node(id).process().await_output("is ready"));
}

#[test]
fn a_client_that_logs_in_is_no_node_even_if_nodes_need_no_login() {
    let (mut cluster, port) = (Cluster::prepare(&[1], &[1], &[]), Port::pick().unwrap());
    let (node, outside) = (cluster.node(1), format!("127.0.0.1:{}", port.number));
    node.set(&format!(
        "listeners=PLAINTEXT://{},CONTROLLER://{},SASL_PLAINTEXT://{outside}\nsasl.enabled.mechanisms=PLAIN\n\
         listener.security.protocol.map=CONTROLLER:PLAINTEXT\n\
         sasl.jaas.config=PlainLoginModule required user_bob=bob-secret;",
        node.address(),
        node.controller_address()
    ));
    let _cluster = cluster.started();
    let backup = Raw::logged_in(&outside, "bob").call(&BackupRequest::default());
    assert_eq!(backup.error_code, ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
}

#[test]
fn a_session_ends_unless_the_same_user_logs_in_again() {
    let mut cluster = Secured::start(1, &[PLAIN, "connections.max.reauth.ms=300"], &plain("admin"));
    let (address, ask) = (cluster.node(1).address(), MetadataRequest::default());
    let (mut renewed, mut lapsed) = (cluster.connect("alice"), cluster.connect("alice"));
    wait_until("the session to end", || lapsed.try_call(12, &ask).is_none());
    assert_eq!(renewed.log_in("alice").session_lifetime_ms, 300);
    assert_eq!(renewed.log_in("admin").error_code, FAILED);
    assert!(renewed.is_closed());
    assert_eq!(Raw::connect(&address).log_in("node").session_lifetime_ms, 0);
}

#[test]
fn a_login_is_taken_in_its_oldest_form_and_refused_out_of_turn() {
    let mut cluster = Secured::start(1, &[PLAIN], &plain("admin"));
    let address = cluster.node(1).address();
    let (ask, handshake) = (MetadataRequest::default(), SaslHandshakeRequest { mechanism: "PLAIN".into() });
    for (token, is_good) in [
        ("\0bob\0bob-secret", true),
        ("\0bob\0guess", false),
        ("admin\0bob\0bob-secret", false),
        ("\0eve\0", false),
    ] {
        let mut raw = Raw::connect(&address);
        raw.call_at(0, &handshake);
        let answer = raw.exchange(&[&(token.len() as u32).to_be_bytes(), token.as_bytes()].concat());
        assert_eq!((answer.is_some(), raw.try_call(12, &ask).is_some()), (is_good, is_good), "{token:?}");
    }
    let mut halfway = Raw::connect(&address);
    halfway.call(&handshake);
    assert_eq!(halfway.try_call(12, &ask), None);
    let mut guessing = Raw::connect(&address);
    assert_eq!(guessing.authenticate("PLAIN", "\0bob\0guess".into()).error_code, FAILED);
    assert_eq!(guessing.try_call(1, &handshake), None);
}

fn claims(user: &str, changes: Value) -> Value {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let mut claims = json!({"sub": user, "aud": ["highwater"], "iss": "shop", "exp": now + 3600});
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, it| !it.is_null());
    claims
}

/// Publishes the issuer's keys, and gives a token to the client `node`.
fn identity_provider(issuer: Arc<Mutex<Issuer>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.by_ref().take_while(|it| !it.is_empty())).join("\n");
            let (status, body) = match head.starts_with("GET /keys ") {
                true => (200, issuer.lock().keys()),
                false if head.starts_with("GET /moved ") => (302, String::new()),
                false if head.starts_with("POST /token ") && head.contains(&STANDARD.encode("node:hush")) => {
                    (200, json!({"access_token": issuer.lock().sign(&claims("node", json!({})))}).to_string())
                }
                false => (401, String::new()),
            };
            _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nlocation: keys\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
            lines.for_each(drop);
        }
    });
    url
}

#[test]
fn tokens_are_checked_against_the_issuers_current_keys_and_nodes_get_their_own() {
    let (issuer, files) = (Arc::new(Mutex::new(Issuer::new("one"))), Files::new());
    let url = identity_provider(issuer.clone());
    let settings = format!(
        "sasl.oauthbearer.jwks.endpoint.url={url}/moved\nsasl.oauthbearer.token.endpoint.url={url}/token\n\
         sasl.oauthbearer.expected.audience=other,highwater\nsasl.oauthbearer.expected.issuer=shop\n\
         sasl.jaas.config=OAuthBearerLoginModule required clientId=node clientSecret=hush;\n\
         super.users=User:node;User:admin\nconnection.failed.authentication.delay.ms=0"
    );
    let token = files.save("token", Issuer::new("one").sign(&claims("admin", json!({}))));
    let admin = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file://{token}"
    );
    let mut cluster = Secured::start(2, &[EVERYWHERE, &only("OAUTHBEARER"), AUTHORIZER, &settings], &admin);
    assert_replicates(&cluster, &admin);

    let address = cluster.node(1).address();
    let present = |token: &str| {
        Raw::connect(&address).authenticate("OAUTHBEARER", format!("n,,\x01auth=Bearer {token}\x01\x01"))
    };
    let signed = |changes| Issuer::new("one").sign(&claims("bob", changes));
    let good = signed(json!({"aud": "highwater"}));
    assert!((3_000_000..=3_600_000).contains(&present(&good).session_lifetime_ms));
    let [header, _, signature] = Vec::from_iter(good.split('.')).try_into().unwrap();
    let as_admin = URL_SAFE_NO_PAD.encode(claims("admin", json!({})).to_string());
    let critical = json!({"alg": "EdDSA", "kid": "one", "crit": ["x"], "x": 1});
    for (token, why) in [
        (signed(json!({"exp": 1000})), "has expired"),
        (signed(json!({"exp": null})), "has no expiry"),
        (signed(json!({"nbf": 99_999_999_999u64})), "is not valid yet"),
        (signed(json!({"aud": "billing"})), "another audience"),
        (signed(json!({"aud": null})), "another audience"),
        (signed(json!({"aud": 7})), "another audience"),
        (signed(json!({"iss": null})), "another issuer"),
        (signed(json!({"sub": ""})), "has no claim sub"),
        (signed(json!({"sub": " \t"})), "has no claim sub"),
        (signed(json!({"nbf": "99999999999"})), "nbf that is not a number"),
        (Issuer::new("one").sign_under(&critical, claims("bob", json!({})).to_string().as_bytes()), "(crit)"),
        (format!("{header}.{as_admin}.{signature}"), "not signed by"),
        (format!("{}.{as_admin}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#)), "not a signed JWT"),
        (Issuer::new("two").sign(&claims("bob", json!({}))), "not signed by"),
    ] {
        let answer = present(&token);
        assert!(
            answer.error_code == FAILED && answer.error_message.as_ref().unwrap().contains(why),
            "{why}: {answer:?}"
        );
    }

    *issuer.lock() = Issuer::new("two");
    let rotated = Issuer::new("two").sign(&claims("bob", json!({})));
    wait_until("the new key to be fetched", || present(&rotated).error_code == ErrorCode::NONE);
    assert_eq!(present(&good).error_code, FAILED);
}

#[test]
fn a_listener_that_is_open_beyond_loopback_is_named_at_the_start() {
    let check = |settings: &str| {
        let files = Files::new();
        let checked = run(highwater("serve --check").arg(files.save("node.properties", settings)), "");
        assert_eq!(checked.code, Some(0), "{}", checked.stderr);
        checked.stderr.contains("listener PLAINTEXT at :9092 has no authentication")
    };
    assert!(check("listeners=PLAINTEXT://:9092"));
    assert!(!check("") && !check(&format!("listeners=PLAINTEXT://:9092\n{PLAIN}")));
}
