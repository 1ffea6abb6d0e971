//! Settings: a node's file, the files that it refers to, the environment, a client's file, changes at run time, and the
//! small languages within values and flags.

use std::cell::RefCell;

use cluster::config::{
    self, BucketConfig, ClientFile, Layers, NodeConfig, Scope, Settings, Sources, Surroundings, TopicConfig,
    UserNames, properties,
};
use wire::Uuid;
use wire::platform::Address;

use crate::rig::{Target, choose, chosen, join, parts};

const FILES: [&str; 9] = [
    "config.providers=file,directory\nconfig.providers.file.param.allowed.paths=/a\nbroker.rack=${file:/a/b:key}\n\
     ssl.key.password=${directory:/a:b}\nlog.retention.ms=30d\nlog.retention.bytes=1.5GiB\nhttp.listener=http://:80\n",
    "remote.log.storage.system.enable=true\nremote.storage.url=s3://a/b\nremote.storage.endpoint=http://127.0.0.1:1\n\
     remote.storage.access.key.id=a\nremote.storage.secret.access.key=b\n",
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

const JAAS: &str = "// a\nKafkaServer { /* b */ PlainLoginModule required username=a password=\"b\\\"\" user_c=d; };\n\
    KafkaClient { ScramLoginModule required username='a' password='b'; };";

thread_local! {
    /// What every file that a setting names holds. It is an input's second part.
    static NAMED_FILE: RefCell<Vec<u8>> = RefCell::default();
}

fn parse(input: &[u8]) -> bool {
    let (choice, input) = choose(input, 6);
    let mut parts = parts(input);
    let (first, second) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    NAMED_FILE.set(second.into());
    let surroundings =
        Surroundings { environment: Vec::new(), read_file: Some(|_| Ok(NAMED_FILE.with_borrow(Vec::clone))) };
    let entries = properties::parse(first).unwrap_or_default();
    match choice {
        0 => load(Sources { file: Some(("file".into(), first.into())), surroundings, overrides: Vec::new() }),
        1 => load(Sources {
            surroundings: Surroundings { environment: entries, ..surroundings },
            ..Sources::default()
        }),
        2 => ClientFile::read(first, &surroundings).is_ok(),
        3 => config::bucket_properties(first, &surroundings)
            .and_then(|it| BucketConfig::for_mirror(&it, None))
            .is_ok(),
        4 => change(entries),
        _ => read_value(&String::from_utf8_lossy(first), &String::from_utf8_lossy(second)),
    }
}

fn load(sources: Sources) -> bool {
    let Ok((config, _)) = NodeConfig::load(&sources) else { return false };
    resolve(Layers { node: &config.explicit, ..Layers::default() });
    true
}

/// Whatever is valid must also resolve.
fn change(entries: Vec<(String, String)>) -> bool {
    let valid = |scope| {
        let canonical = |(name, value): &(String, String)| {
            _ = config::edit_list(scope, name, None, value, true);
            Some((name.clone(), config::validate(scope, name, value).ok()?))
        };
        Settings::from_iter(entries.iter().filter_map(canonical))
    };
    let [topic, broker, group] = [Scope::Topic, Scope::Broker, Scope::Group].map(valid);
    resolve(Layers { topic: &topic, broker: &broker, ..Layers::default() });
    topic.len() + broker.len() + group.len() >= entries.len().max(1)
}

fn resolve(layers: Layers) {
    TopicConfig::resolve(&layers);
    config::bucket_rates(&layers);
}

fn read_value(text: &str, subject: &str) -> bool {
    UserNames::parse(text).is_ok_and(|rules| rules.of(subject).is_some())
        | config::parse_duration(text).is_ok()
        | config::parse_size(text).is_ok()
        | text.parse::<Address>().is_ok()
        | text.parse::<Uuid>().is_ok()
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
    let environment = "KAFKA_NODE_ID=1\nKAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://a:1\nCLUSTER_ID=a\n\
        KAFKA_OPTS=-Djava.security.auth.login.config==a\nKAFKA_SSL_KEY_CREDENTIALS=a\n";
    let java =
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-256\njava.security.auth.login.config=a\n";
    let librdkafka = "security.protocol=sasl_ssl\nsasl.mechanisms=PLAIN\nsasl.username=a\nsasl.password=b\\\nssl.key.location=k";
    let token = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n\
        sasl.oauthbearer.token.endpoint.url=http://a/b\nsasl.jaas.config=OAuthBearerLoginModule required clientId=a clientSecret=b;";
    let group =
        "share.auto.offset.reset=by_duration:P1DT2H3M4.5S\nconsumer.session.timeout.ms=50000\nlog.roll.ms=1";
    let mut seeds = Vec::from(FILES.map(|file| chosen(0, join([file, "key=value"]))));
    seeds.extend([java, librdkafka, token].map(|file| chosen(2, join([file, JAAS]))));
    seeds.extend([
        chosen(1, join([environment, JAAS])),
        chosen(3, FILES[1]),
        chosen(4, FILES[7]),
        chosen(4, group),
    ]);
    let values = [
        r"RULE:^CN=(\Qa\E[\w-.]*),O=.*$/$1\$/U,DEFAULT",
        "1h 30m",
        "1.5GiB",
        "[::1]:9",
        "q1Sh-9_ISia_zwGINzRvyQ",
    ];
    seeds.extend(values.map(|value| chosen(5, join([value, "CN=ab,O=c"]))));
    Target { seeds, memory: 32 << 20, words, parse: Box::new(parse) }
}
