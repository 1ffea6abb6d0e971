//! The console and the metrics of a secured node.

use std::net::TcpStream;
use std::sync::Arc;

use cluster::client::{self, Secured};
use cluster::config::ClientSecurity;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};
use tempfile::TempDir;
use wire::kafka::{Acl, CreateAclsRequest};
use wire::platform::os;

use crate::harness::http::{Answer, get, send_on};
use crate::harness::{Cluster, PATIENCE, highwater, run, wait_until};

const ACLS: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const LOGIN: &str = r#"sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="root" password="r""#;
const READ: i8 = 3;
const DESCRIBE: i8 = 8;
/// 2040 begins.
const EXPIRY: f64 = 2_208_988_800.0;

struct Node {
    cluster: Cluster,
    http: String,
    trust: Arc<ClientConfig>,
    dir: TempDir,
}

impl Node {
    /// Its one listener for clients uses that protocol, and its HTTP listener TLS.
    fn start(protocol: &str, settings: &[&str]) -> Self {
        let (dir, key) = (tempfile::tempdir().unwrap(), rcgen::KeyPair::generate().unwrap());
        let mut params = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.not_after = rcgen::date_time_ymd(2040, 1, 1);
        let certificate = params.self_signed(&key).unwrap();
        std::fs::write(dir.path().join("own.pem"), key.serialize_pem() + &certificate.pem()).unwrap();
        std::fs::write(dir.path().join("trusted.pem"), certificate.pem()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der().clone()).unwrap();
        #[expect(deprecated, reason = "it is the provider that the product has")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let trust = Arc::new(
            builder
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots)
                .with_no_client_auth(),
        );

        let path = dir.path().display();
        let own = format!(
            "listener.security.protocol.map=PLAINTEXT:{protocol},CONTROLLER:PLAINTEXT\n\
             ssl.keystore.location={path}/own.pem\nssl.truststore.location={path}/trusted.pem"
        );
        let mut cluster = Cluster::prepare(&[1], &[1], &[&[&*own], settings].concat());
        let http = cluster.node(1).with_http();
        let file = cluster.node(1).properties.clone();
        let text = std::fs::read_to_string(&file).unwrap();
        std::fs::write(file, text.replace("http.listener=", "http.listener=https://")).unwrap();
        cluster.node(1).start();
        let node = Self { cluster, http, trust, dir };
        wait_until("the open probe", || node.send("GET /readyz", "", "").status == 200);
        node
    }

    fn send(&self, line: &str, cookie: &str, body: &str) -> Answer {
        let Ok(stream) = TcpStream::connect(&self.http) else { return Answer::default() };
        let tls = ClientConnection::new(self.trust.clone(), "127.0.0.1".try_into().unwrap()).unwrap();
        send_on(StreamOwned::new(tls, stream), &self.http, line, &[&format!("Cookie: {cookie}")], body)
    }

    fn log_in(&self, name: &str, password: &str) -> Result<String, u16> {
        let answer =
            self.send("POST /api/login", "", &json!({"name": name, "password": password}).to_string());
        let cookie =
            answer.head.lines().find_map(|it| it.strip_prefix("set-cookie: ")).ok_or(answer.status)?;
        assert!(["Secure", "HttpOnly", "SameSite=Strict"].iter().all(|it| cookie.contains(it)));
        Ok(cookie.split(';').next().unwrap().into())
    }

    fn roots_properties(&self) -> String {
        let trusted = self.dir.path().join("trusted.pem");
        format!(
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n{LOGIN};\nssl.truststore.location={}",
            trusted.display()
        )
    }

    fn run_as_root(&self, arguments: &str, input: &str) {
        let file = self.dir.path().join("root.properties");
        std::fs::write(&file, self.roots_properties()).unwrap();
        run(self.cluster.command(arguments).arg("--command-config").arg(file), input).succeeds();
    }

    /// Allows ann an operation on a resource. Both have Kafka's numbers.
    fn allow(&self, operation: i8, resource_type: i8, name: &str) {
        let acl = Acl {
            resource_type,
            resource_name: name.into(),
            resource_pattern_type: 3,
            principal: "User:ann".into(),
            host: "*".into(),
            operation,
            permission_type: 3,
        };
        let properties = cluster::config::properties::parse(self.roots_properties().as_bytes()).unwrap();
        let security = ClientSecurity::read(&properties.into_iter().collect()).unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let network = Secured::new(os::platform().network, os::platform().host, security).unwrap();
            let cluster = client::Cluster::new(
                Arc::new(network),
                vec![self.cluster.bootstrap().parse().unwrap()],
                PATIENCE,
            );
            let response = cluster.call_any(&CreateAclsRequest { creations: vec![acl] }).await.unwrap();
            assert!(!response.results[0].error_code.is_error());
        });
    }
}

#[test]
fn a_login_sees_what_its_acls_allow_and_a_stranger_only_probes_and_nameless_metrics() {
    let users = format!(r#"listener.name.plaintext.plain.{LOGIN} user_ann="a";"#);
    let sasl = "sasl.enabled.mechanisms=PLAIN\nsasl.mechanism.inter.broker.protocol=PLAIN";
    let groups = "offsets.topic.num.partitions=1\ngroup.initial.rebalance.delay.ms=0";
    let node = Node::start("SASL_SSL", &[ACLS, "super.users=User:root;User:ANONYMOUS", sasl, &users, groups]);
    for name in ["orders", "payroll"] {
        node.run_as_root(&format!("produce {name}"), "a\nb\n");
        node.run_as_root(
            &format!("consume {name} --group {name}-readers --from-beginning --max-messages 1"),
            "",
        );
    }
    assert_eq!(node.send("GET /", "", "").status, 200);
    assert_eq!(node.send("GET /api/overview", "", "").status, 401);
    assert_eq!((node.log_in("ann", "wrong"), node.log_in("nobody", "a")), (Err(401), Err(401)));
    let metrics = node.send("GET /metrics", "", "");
    assert!(!metrics.body.contains("orders") && !metrics.body.contains("payroll"));
    assert_eq!(metrics.metric("kafka_server_brokertopicmetrics_messagesin_total"), Some(4.0));
    for listener in ["PLAINTEXT", "http"] {
        let series = format!(r#"highwater_certificate_expiry_timestamp_seconds{{listener="{listener}"}}"#);
        assert_eq!(metrics.metric(&series), Some(EXPIRY));
    }

    let (ann, root) = (node.log_in("ann", "a").unwrap(), node.log_in("root", "r").unwrap());
    assert!(node.send("GET /api/overview", &ann, "").body.contains("Describe on the cluster"));
    [(4, "kafka-cluster"), (2, "orders"), (3, "orders-readers")]
        .iter()
        .for_each(|it| node.allow(DESCRIBE, it.0, it.1));
    let ask = |cookie: &str, route: &str| node.send(&format!("GET /api/{route}"), cookie, "");
    for route in ["topics", "partitions", "clients", "events", "what-if?lose=%5B%221%22%5D"] {
        wait_until(route, || {
            ask(&ann, route).body.contains("orders") && ask(&root, route).body.contains("payroll")
        });
        assert!(!ask(&ann, route).body.contains("payroll"), "{route}");
    }
    // As in Kafka, Describe on the cluster lists every group's name.
    wait_until("the groups", || ask(&ann, "groups").json()["rows"][0]["lag"] == 1);
    let other = &ask(&ann, "groups").json()["rows"][1];
    assert_eq!((&other["is_refused"], &other["lag"]), (&json!(true), &Value::Null));
    assert!(!ask(&ann, "check").json().to_string().contains("payroll"));
    assert_eq!(ask(&ann, "overview").json()["user"], "ann");

    assert_eq!(node.send("GET /api/records?topic=orders", "", "").status, 401);
    assert_eq!(ask(&root, "records?topic=orders").json()["rows"][0]["value"]["text"], "b");
    let refusal = ask(&ann, "records?topic=orders");
    assert!(refusal.status == 403 && refusal.body.contains("Read on topic orders"), "{refusal:?}");
    assert_eq!(ask(&ann, "records?topic=payroll").status, 404);
    assert!(
        ask(&ann, "topic?topic=orders").json()["settings"]["problem"].to_string().contains("DescribeConfigs")
    );
    assert!(ask(&root, "topic?topic=orders").json()["settings"]["rows"].is_array());
    node.allow(READ, 2, "orders");
    wait_until("the records", || ask(&ann, "records?topic=orders").status == 200);

    node.allow(DESCRIBE, 2, "payroll");
    node.allow(DESCRIBE, 3, "payroll-readers");
    wait_until("earlier events to show", || ask(&ann, "events?topic=payroll").body.contains("payroll"));
    wait_until("the other group", || ask(&ann, "groups").json()["rows"][1]["lag"] == 1);
    assert_eq!(node.send("POST /api/logout", &ann, "").status, 200);
    assert_eq!((ask(&ann, "overview").status, ask(&root, "overview").status), (401, 200));
}

#[test]
fn a_node_can_hide_records_from_every_login() {
    let user = format!("listener.name.plaintext.plain.{LOGIN};");
    let sasl = "sasl.enabled.mechanisms=PLAIN\nsasl.mechanism.inter.broker.protocol=PLAIN";
    let node = Node::start("SASL_SSL", &[sasl, &user, "http.console.records=false"]);
    node.run_as_root("topics create orders", "");
    let hidden = node.send("GET /api/records?topic=orders", &node.log_in("root", "r").unwrap(), "");
    assert!(hidden.status == 403 && hidden.body.contains("http.console.records=false"), "{hidden:?}");
}

#[test]
fn where_nobody_has_a_name_the_console_needs_no_login() {
    let node = Node::start("SSL", &[]);
    wait_until("the overview", || node.send("GET /api/overview", "", "").json()["is_live"] == true);
    assert_eq!(node.send("GET /api/overview", "", "").json()["user"], Value::Null);
    assert_eq!(node.send("GET /api/records?topic=orders", "", "").status, 403);
}

#[test]
fn the_console_is_closed_where_no_login_is_possible_or_it_has_no_tls() {
    let node = Node::start("SSL", &["ssl.client.auth=required"]);
    let answer = node.send("GET /api/overview", "", "");
    assert!(answer.status == 403 && answer.body.contains("SCRAM or PLAIN"), "{answer:?}");

    let mut cluster = Cluster::prepare(&[1], &[1], &[ACLS, "super.users=User:ANONYMOUS"]);
    let http = cluster.node(1).with_http();
    let serve = format!(
        "serve --check {} --config http.listener=https://{http}",
        cluster.node(1).properties.display()
    );
    run(&mut highwater(&serve), "").fails(1, &["ssl.keystore.location"]);
    let _cluster = cluster.started();
    let answer = get(&http, "/api/overview");
    assert!(answer.status == 403 && answer.body.contains("https://"), "{answer:?}");
}
