use std::path::PathBuf;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use wire::NodeId;
use wire::platform::{self, Address};

use super::pairs;
use crate::config::{ConfigError, NodeConfig, Sources, Surroundings, catalog};

/// Takes a file's lines with spaces between them.
fn load(lines: &str) -> Result<(NodeConfig, Vec<String>), ConfigError> {
    let file = Some(("server.properties".into(), lines.replace(' ', "\n").into()));
    NodeConfig::load(&Sources { file, ..Sources::default() })
}

fn from_environment(variables: &[(&str, &str)]) -> (NodeConfig, Vec<String>) {
    NodeConfig::load(&Sources {
        surroundings: Surroundings { environment: pairs(variables), read_file: None },
        ..Sources::default()
    })
    .unwrap()
}

#[track_caller]
fn assert_one_problem(lines: &str, expected: &str) {
    let problems = load(lines).expect_err(lines).problems;
    assert!(matches!(&problems[..], [only] if only.contains(expected)), "{lines}: {problems:#?}");
}

fn listeners(config: &NodeConfig) -> Vec<String> {
    config
        .listeners
        .iter()
        .map(|each| format!("{} {} as {}", each.name, each.bind, each.advertised))
        .collect()
}

#[test]
fn with_nothing_set_it_is_one_combined_node_on_localhost() {
    let (config, notes) = NodeConfig::load(&Sources::default()).unwrap();
    assert!(config.is_broker && config.is_controller && config.follower_reads && notes.is_empty());
    assert_eq!(
        listeners(&config),
        ["PLAINTEXT localhost:9092 as localhost:9092", "CONTROLLER localhost:9093 as localhost:9093"]
    );
    assert_eq!(config.voters, [(NodeId(1), Address::new("localhost", 9093))].into());
    assert_eq!(config.metadata_dir, PathBuf::from("./highwater-data/node"));
    assert_eq!((config.num_partitions, config.default_replication_factor), (None, None));
    assert_eq!(config.session_timeout, Duration::from_secs(2));
    assert_eq!(config.leader_imbalance_check_interval, Duration::from_secs(300));
}

#[test]
fn a_lone_nodes_controller_follows_its_listeners() {
    let (config, _) = load("listeners=plaintext://0.0.0.0:7000 log.dirs=/a,/b").unwrap();
    assert_eq!(
        listeners(&config),
        ["PLAINTEXT 0.0.0.0:7000 as :7000", "CONTROLLER localhost:7001 as localhost:7001"]
    );
    assert_eq!(config.voters[&NodeId(1)], Address::new("localhost", 7001));
    assert_eq!((config.log_dirs.len(), config.metadata_dir), (2, "/a".into()));
}

#[test]
fn the_settings_of_kafkas_sample_files_load() {
    let common = "controller.quorum.bootstrap.servers=localhost:9093 controller.listener.names=CONTROLLER \
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL \
        num.network.threads=3 num.io.threads=8 socket.send.buffer.bytes=102400 socket.receive.buffer.bytes=102400 \
        socket.request.max.bytes=104857600 log.dirs=/tmp/kraft-logs num.partitions=1 \
        num.recovery.threads.per.data.dir=1 offsets.topic.replication.factor=1 \
        share.coordinator.state.topic.replication.factor=1 share.coordinator.state.topic.min.isr=1 \
        transaction.state.log.replication.factor=1 transaction.state.log.min.isr=1 log.retention.hours=168 \
        log.segment.bytes=1073741824 log.retention.check.interval.ms=300000";
    for (own, expected) in [
        (
            "process.roles=broker,controller node.id=1 listeners=PLAINTEXT://:9092,CONTROLLER://:9093 \
             inter.broker.listener.name=PLAINTEXT \
             advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093",
            &["PLAINTEXT :9092 as localhost:9092", "CONTROLLER :9093 as localhost:9093"][..],
        ),
        (
            "process.roles=broker node.id=2 listeners=PLAINTEXT://localhost:9092 \
             inter.broker.listener.name=PLAINTEXT advertised.listeners=PLAINTEXT://localhost:9092",
            &["PLAINTEXT localhost:9092 as localhost:9092"],
        ),
        (
            "process.roles=controller node.id=1 listeners=CONTROLLER://:9093 \
             advertised.listeners=CONTROLLER://localhost:9093",
            &["CONTROLLER :9093 as localhost:9093"],
        ),
    ] {
        let (config, notes) = load(&format!("{common} {own}")).unwrap();
        assert_eq!(listeners(&config), expected);
        assert_eq!(
            (config.voters.len(), config.quorum_bootstrap),
            (0, vec![Address::new("localhost", 9093)])
        );
        assert_eq!(notes.iter().filter(|note| note.contains("num.io.threads")).count(), 1);
        assert!(notes.iter().all(|note| !note.contains("not a setting")), "{notes:#?}");
    }
}

#[test]
fn a_controller_is_advertised_at_its_address_as_a_voter() {
    let lines = "node.id=2 listeners=CONTROLLER://:9093,IN://:9092 listener.security.protocol.map=in:plaintext \
                 controller.quorum.voters=1@one:9093,2@[::1]:9093";
    let (config, _) = load(lines).unwrap();
    assert_eq!(listeners(&config), ["IN :9092 as :9092", "CONTROLLER :9093 as [::1]:9093"]);
    assert_eq!(config.inter_broker_listener, "IN");
}

#[test]
fn the_environment_overrides_the_file_and_the_command_line_overrides_both() {
    let sources = Sources {
        file: Some(("f".into(), "broker.id=7\nnum.partitions=bad\nbroker.rack=file".into())),
        surroundings: Surroundings {
            environment: pairs(&[("KAFKA_NUM_PARTITIONS", "5"), ("KAFKA_BROKER_RACK", "environment")]),
            read_file: None,
        },
        overrides: pairs(&[("broker.rack", "flag"), ("delete.topic.enable", "FALSE")]),
    };
    let (config, notes) = NodeConfig::load(&sources).unwrap();
    assert!(notes.contains(&"KAFKA_NUM_PARTITIONS overrides num.partitions of f".into()), "{notes:?}");
    assert_eq!(
        (config.node_id, config.num_partitions, config.rack.unwrap()),
        (NodeId(7), Some(5), "flag".into())
    );
    assert_eq!((config.delete_topic_enable, &*config.explicit["delete.topic.enable"]), (false, "false"));
}

#[test]
fn variables_of_launchers_and_of_kubernetes_do_no_harm() {
    let (config, notes) = from_environment(&[
        ("PATH", "/bin"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_OPTS", "-Da=b"),
        ("KAFKA_JMX_HOSTNAME", "localhost"),
        ("KAFKA_LOG4J_ROOT_LOGLEVEL", "WARN"),
        ("KAFKA_PORT", "tcp://10.0.0.1:9092"),
        ("KAFKA_SERVICE_HOST", "10.0.0.1"),
        ("KAFKA_SSL_SERVICE_PORT_CLIENT", "9092"),
        ("KAFKA_0_PORT_9092_TCP_ADDR", "10.0.0.1"),
        ("KAFKA_BROKER_RACK", ""),
    ]);
    assert_eq!((config, notes), from_environment(&[]));
}

#[test]
fn what_the_environment_advertises_is_listened_for_on_every_interface() {
    let (config, _) = from_environment(&[("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://kafka:29092")]);
    let listener = &config.listeners[0];
    assert_eq!(
        (listener.bind.to_string(), listener.advertised.to_string()),
        (":29092".into(), "kafka:29092".into())
    );
}

#[test]
fn in_a_container_only_a_lone_nodes_default_listener_is_opened_to_a_published_port() {
    let in_container =
        |variables: &[_]| from_environment(&[&[("HIGHWATER_IN_CONTAINER", "true")], variables].concat());
    let (config, notes) = in_container(&[]);
    assert_eq!(
        listeners(&config),
        ["PLAINTEXT :9092 as localhost:9092", "CONTROLLER localhost:9093 as localhost:9093"]
    );
    assert!(matches!(&notes[..], [note] if note.contains("every interface")), "{notes:?}");

    for variables in [
        &[("KAFKA_LISTENERS", "PLAINTEXT://localhost:9092")][..],
        &[("KAFKA_LISTENERS", "PLAINTEXT://:9092")],
        &[("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://kafka:29092")],
        &[("KAFKA_NODE_ID", "1"), ("KAFKA_CONTROLLER_QUORUM_VOTERS", "1@localhost:9093")],
    ] {
        assert_eq!(in_container(variables), from_environment(variables));
    }
}

#[test]
fn variable_names_map_as_in_kafkas_image() {
    let (_, notes) = from_environment(&[("KAFKA_ONE_TWO__THREE___FOUR", "1")]);
    assert!(notes[0].starts_with("KAFKA_ONE_TWO__THREE___FOUR: one.two_three-four "), "{notes:?}");
}

#[test]
fn any_text_is_a_cluster_id_and_base64_is_read_as_leniently_as_java_reads_it() {
    let id = |text| from_environment(&[("CLUSTER_ID", text)]).0.cluster_id.unwrap();
    assert_eq!(id("MkU3OEVBNTcwNTJENDM2Qk").uuid.to_string(), "MkU3OEVBNTcwNTJENDM2Qg");
    assert_eq!(id("MkU3OEVBNTcwNTJENDM2Qk").text, "MkU3OEVBNTcwNTJENDM2Qk");
    assert_eq!(id("production").text, "production");
    assert_ne!(id("production").uuid, id("staging").uuid);
    assert_one_problem(&format!("cluster.id={}", "x".repeat(1001)), "shorten it");
}

#[test]
fn a_near_miss_names_the_real_setting() {
    for (given, meant) in [
        ("min.insync.replica", "min.insync.replicas"),
        ("min.in.sync.replicas", "min.insync.replicas"),
        ("replication.factor", "default.replication.factor"),
        ("Num_Partitions", "num.partitions"),
        ("cfg.node.id", "node.id"),
        ("listener", "listeners"),
        ("auto.create.topics", "auto.create.topics.enable"),
        ("leader.imbalance.check.interval.ms", "leader.imbalance.check.interval.seconds"),
        ("num.io.thread", "num.io.threads"),
    ] {
        assert_one_problem(
            &format!("{given}=1"),
            &format!("server.properties: {given} is not a setting; did you mean {meant}?"),
        );
    }
    assert_one_problem("retention.ms=1", "its name is log.retention.ms");
    assert_one_problem("internal.segment.bytes=1", "set it on each topic");
}

#[test]
fn a_setting_without_effect_gets_one_note() {
    for name in [
        "num.io.threads",
        "log.segment.delete.delay.ms",
        "confluent.license",
        "log.level",
        "inter.broker.protocol.version",
    ] {
        let (_, notes) = load(&format!("{name}=1")).unwrap();
        assert!(matches!(&notes[..], [only] if only.contains(name)), "{notes:?}");
    }
}

#[test]
fn the_lines_of_a_pasted_key_are_not_repeated() {
    let (_, notes) = load("MC4CAQAwBQYDK2VwBCIEIHush+hush/hush=").unwrap();
    assert!(matches!(&notes[..], [only] if !only.contains("hush")), "{notes:?}");
}

#[test]
fn an_inconsistent_set_up_is_explained_once() {
    let broker = "process.roles=broker node.id=2 controller.quorum.voters=1@a:1";
    for (lines, expected) in [
        ("process.roles=borker listeners=CONTROLLER://:1", "a list of broker, controller"),
        ("process.roles=", "process.roles is empty"),
        ("process.roles=broker", "knows no controller"),
        ("process.roles=controller listeners=CONTROLLER://:1,PLAINTEXT://:2", "only a controller"),
        ("zookeeper.connect=localhost:2181", "does not use ZooKeeper"),
        ("node.id=1 broker.id=2", "remove broker.id"),
        ("controller.quorum.voters=1@a:1", "node.id is not set"),
        ("node.id=x controller.quorum.voters=1@a:1", "node.id cannot be 'x'"),
        ("node.id=2 controller.quorum.voters=1@a:1", "does not list it"),
        ("node.id=1 controller.quorum.voters=a:1", "id@host:port"),
        ("node.id=1 controller.quorum.voters=1@a:1,1@b:1", "has 1 twice"),
        ("node.id=1 controller.quorum.bootstrap.servers=1@a:1", "as host:port"),
        ("node.id=1 controller.quorum.voters=1@a:1 listeners=PLAINTEXT://:2", "listeners lacks CONTROLLER"),
        (&format!("{broker} node.id=1"), "a node.id of its own"),
        (&format!("{broker} listeners=PLAINTEXT://:1,CONTROLLER://:2"), "only a broker"),
        ("listeners=localhost:9092", "NAME://host:port"),
        ("listeners=PLAINTEXT://:0", "from 1 to 65535"),
        ("listeners=CONTROLLER://:1", "none for clients"),
        ("listeners=PLAINTEXT://:1,CONTROLLER://a:1", "both use port 1"),
        ("listeners=TLS://:1", "add TLS:PLAINTEXT"),
        ("listeners=A://:1,B://:2 listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT", "one of A, B"),
        ("inter.broker.listener.name=CONTROLLER", "cannot be CONTROLLER"),
        ("advertised.listeners=OUTSIDE://a:1", "but listeners does not"),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:1", "nobody can connect"),
        ("log.dirs=/a,/a/", "twice"),
        ("log.dirs=,", "no directory"),
        ("broker.heartbeat.interval.ms=2000", "broker.session.timeout.ms (2000)"),
        ("replica.lag.time.max.ms=400", "replica.fetch.wait.max.ms (500)"),
        ("replica.selector.class=com.example.Nearest", "RackAwareReplicaSelector"),
    ] {
        assert_one_problem(lines, expected);
    }
}

#[test]
fn all_problems_are_reported_together() {
    let error = load("num.partitions=many replication.factor=3 listeners=nowhere").unwrap_err().to_string();
    for part in ["3 problems", "num.partitions cannot be 'many'", "default.replication.factor", "'nowhere'"] {
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn protection_that_is_incomplete_or_not_implemented_stops_the_start() {
    let sasl = "listener.security.protocol.map=CONTROLLER:PLAINTEXT listeners=SASL_PLAINTEXT://:1,PLAINTEXT://:2 sasl.enabled.mechanisms";
    for (lines, remedy) in [
        (
            "listeners=SSL://:1 listener.security.protocol.map=CONTROLLER:PLAINTEXT",
            "set ssl.keystore.location",
        ),
        (
            "listeners=SSL://:1 listener.security.protocol.map=CONTROLLER:PLAINTEXT ssl.keystore.location=k ssl.client.auth=required",
            "set ssl.truststore.location",
        ),
        (
            "listener.security.protocol.map=PLAINTEXT:SASL_SSL,CONTROLLER:SSL ssl.keystore.location=k",
            "sasl.mechanism.inter.broker.protocol is not set",
        ),
        (
            "listener.security.protocol.map=CONTROLLER:SASL_PLAINTEXT sasl.mechanism.controller.protocol=PLAIN",
            "listener.name.controller.plain.sasl.jaas.config must have username",
        ),
        ("security.inter.broker.protocol=SSL", "cannot be SSL"),
        (&format!("{sasl}=GSSAPI"), "use a list of PLAIN"),
        (&format!("{sasl}=PLAIN"), "add user_NAME"),
        (&format!("{sasl}=OAUTHBEARER"), "unsigned tokens are not accepted"),
        (
            &format!("{sasl}=OAUTHBEARER sasl.oauthbearer.jwks.endpoint.url=file:k"),
            "expected.audience is not set",
        ),
        ("listener.name.a.ssl.client.auht=required", "did you mean listener.name.a.ssl.client.auth?"),
        ("listener.name.a.plain.sasl.server.callback.handler.class=com.example.Ldap", "Java plug-ins"),
        (
            "authorizer.class.name=com.example.Ranger",
            "use org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        ),
        ("super.users=User:a,User:b", "User:a;User:b"),
    ] {
        assert_one_problem(lines, remedy);
    }
    load("authorizer.class.name= ssl.client.auth=none security.inter.broker.protocol=PLAINTEXT").unwrap();
}

#[test]
fn a_password_is_never_shown() {
    for name in ["ssl.key.password", "sasl.jaas.config", "delegation.token.secret.kye", "my.password"] {
        let outcome = format!("{:?}", load(&format!("{name}=hunter2")));
        assert!(!outcome.contains("hunter2"), "{outcome}");
    }
    let secured = "listeners=SASL_SSL://:1\nlistener.security.protocol.map=CONTROLLER:PLAINTEXT\n\
        ssl.keystore.key=hunter2\nssl.key.password=hunter2\n\
        sasl.enabled.mechanisms=PLAIN\nsasl.mechanism.inter.broker.protocol=PLAIN\n\
        listener.name.sasl_ssl.plain.sasl.jaas.config=PlainLoginModule required username=a password=hunter2";
    for (ending, is_valid) in [(" user_b=hunter2;", true), (" hunter2;", false), ("", false)] {
        let file = Some(("file".into(), format!("{secured}{ending}").into()));
        let outcome = NodeConfig::load(&Sources { file, ..Sources::default() });
        assert!(outcome.is_ok() == is_valid && !format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}

#[test]
fn the_longest_times_can_be_added_to_an_instant() {
    let lines = format!("connections.max.idle.ms=-1 leader.imbalance.check.interval.seconds={}", i64::MAX);
    let (config, _) = load(&lines).unwrap();
    assert_eq!(config.limits.idle, config.leader_imbalance_check_interval);
    assert!(platform::now().checked_add(config.limits.idle).is_some());
}

proptest! {
    #[test]
    fn any_settings_give_a_usable_node_or_an_error(
        overrides in prop::collection::vec((
            select(catalog::node_settings().map(|setting| setting.name).collect::<Vec<_>>()),
            select(&["", ",", "-1", "0", "1", "2147483647", "9223372036854775807", "true", "broker", "controller",
                     "1@a:1", "a:1", "CONTROLLER://:1", "PLAINTEXT://:65535"][..]),
        ), 0..4)
    ) {
        match NodeConfig::load(&Sources { overrides: pairs(&overrides), ..Sources::default() }) {
            Ok((config, _)) => {
                prop_assert!(!config.log_dirs.is_empty() && !config.listeners.is_empty());
                prop_assert!(!config.voters.is_empty() || !config.quorum_bootstrap.is_empty());
            }
            Err(error) => prop_assert!(!error.problems.is_empty()),
        }
    }
}
