//! A node's properties file, and the same lines as changes at run time.

use cluster::config::{self, Layers, NodeConfig, Scope, Settings, Sources, TopicConfig, properties};

use crate::engine::{Target, Verdict};

const FILES: [&str; 7] = [
    "listeners=SSL://:1\nlistener.security.protocol.map=CONTROLLER:SSL\n\
     ssl.keystore.location=k\nssl.principal.mapping.rules=RULE:^CN=(.*?),O=a\\\\/b$/$1/L,DEFAULT\n\
     super.users=User:a;User:b\nmax.connections.per.ip.overrides=10.0.0.1:5,[::1]:9\nquota.window.num=9\n",
    "listeners=SASL_PLAINTEXT://:1\nlistener.security.protocol.map=CONTROLLER:PLAINTEXT\n\
     sasl.enabled.mechanisms=PLAIN\nsasl.mechanism.inter.broker.protocol=PLAIN\n\
     listener.name.sasl_plaintext.plain.sasl.jaas.config=PlainLoginModule required username=a password='b' user_c=\"d\";",
    "node.id=1\nprocess.roles=broker,controller\nlisteners=A://:9092,CONTROLLER://[::1]:9093\n\
     listener.security.protocol.map=A:PLAINTEXT\ncontroller.quorum.voters=1@a:9093,2@b:9093\n",
    "# a comment\r\nlog.dirs = /a,\\\n  /b\nbroker.rack: \\u00e9\ncluster.id q1Sh-9_ISia_zwGINzRvyQ\n",
    "log.retention.hours=168\nlog.roll.hours=1\noffsets.retention.minutes=9\nconnections.max.idle.ms=-1\n",
    "retention.ms=5\ncleanup.policy=compact,delete\nmin.cleanable.dirty.ratio=0.5\ncompression.type=zstd\n\
     leader.replication.throttled.replicas=0:1,1:2\nsegment.bytes=1048576\nflush.ms=1\n",
    "process.roles=broker\nnode.id=4\ncontroller.quorum.bootstrap.servers=a:1\nadvertised.listeners=PLAINTEXT://a:2\n",
];

fn parse(input: &[u8]) -> Verdict {
    let (mut topic, none) = (Settings::new(), Settings::new());
    for (name, value) in properties::parse(input).unwrap_or_default() {
        _ = config::validate(Scope::Broker, &name, &value);
        _ = config::edit_list(Scope::Topic, &name, None, &value, true);
        if config::validate(Scope::Topic, &name, &value).is_ok() {
            topic.insert(name, value);
        }
    }
    let loaded =
        NodeConfig::load(&Sources { file: Some(("file".into(), input.into())), ..Sources::default() });
    let node = loaded.as_ref().map_or(&none, |(config, _)| &config.explicit);
    TopicConfig::resolve(&Layers { topic: &topic, broker: &none, cluster: &none, node });
    let endings = loaded.as_ref().err().map(|it| it.problems[0].rsplit(';').next().map(str::len));
    Verdict::new(loaded.is_ok(), (Vec::from_iter(node.keys().chain(topic.keys())), endings))
}

pub fn target() -> Target {
    let words = &[
        "\n",
        "=",
        ",",
        ":",
        "\\",
        "\\u",
        "\"",
        ";",
        "@",
        "://",
        "-1",
        "0",
        "65535",
        "2147483647",
        "999999999",
        "9223372036854775807",
        "1e308",
        "NaN",
        "é",
        "\u{feff}",
        "/",
        "$1",
        "(",
        "RULE:",
        "${env:A}",
        "config.providers=env\n",
    ];
    Target { seeds: FILES.map(Vec::from).into(), memory: 32 << 20, words, parse: Box::new(parse) }
}
