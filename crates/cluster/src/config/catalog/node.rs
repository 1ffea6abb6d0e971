//! Settings of a node that are read once, at its start.

use super::Setting;
use crate::config::kind::Kind::{self, Bool, Int, List, ListOf, Long, OneOf, Text};

pub(in crate::config) const RACK_AWARE_SELECTOR: &str =
    "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const LEADER_SELECTOR: &str = "org.apache.kafka.common.replica.LeaderSelector";

pub(in crate::config) const NODE: &[Setting] = &[
    Setting::new(
        "process.roles",
        ListOf(&["broker", "controller"]),
        "Whether the node keeps partitions, votes on the metadata, or both. Kafka has no default.",
    )
    .default("broker,controller"),
    Setting::new(
        "node.id",
        Kind::int_from(0),
        "The node's number, unique among brokers and controllers. Required once the quorum is named. \
         Kafka has no default.",
    )
    .default("1"),
    Setting::new("broker.id", Kind::int_from(-1), "The older name of node.id."),
    Setting::new(
        "cluster.id",
        Text,
        "The cluster that the node must belong to, as any text. Unset, a new cluster \
         makes up its own. Not a Kafka setting.",
    ),
    Setting::new(
        "auto.create.cluster.enable",
        Bool,
        "Whether controllers that are all blank found a cluster. Turn it off once yours exists, so that empty \
         volumes cannot start an empty one. Not a Kafka setting.",
    )
    .default("true"),
    Setting::new(
        "broker.rack",
        Text,
        "The broker's rack or zone. A partition's replicas go to different racks.",
    ),
    Setting::new(
        "listeners",
        List,
        "Where to accept connections, each as NAME://host:port; an empty host is every interface. Unset, \
         a broker has PLAINTEXT://localhost:9092 and a controller CONTROLLER://localhost:9093. Kafka's \
         default is PLAINTEXT://:9092.",
    ),
    Setting::new("advertised.listeners", List, "Where others reach each listener, if not where it is bound."),
    Setting::new(
        "listener.security.protocol.map",
        Text,
        "Each listener's protocol, as NAME:PROTOCOL pairs: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.",
    ),
    Setting::new(
        "controller.listener.names",
        List,
        "The listeners that belong to controllers; nodes use the first. Kafka has no default.",
    )
    .default("CONTROLLER"),
    Setting::new(
        "inter.broker.listener.name",
        Text,
        "The listener on which brokers reach each other. Unset, the only one, or else the one named \
         PLAINTEXT.",
    ),
    Setting::new(
        "http.listener",
        Text,
        "Where to serve probes, metrics and the console, as host:port or https://host:port; an empty host \
         is every interface. Unset, nowhere. Not a Kafka setting.",
    ),
    Setting::new(
        "http.allowed.hosts",
        List,
        "Host names by which browsers may ask for the console, besides the node's own. Not a Kafka setting.",
    ),
    Setting::new(
        "http.console.records",
        Bool,
        "Whether the console shows records. Unset, only where it asks for a login. Not a Kafka setting.",
    ),
    Setting::new(
        "http.metrics.detailed",
        Bool,
        "Whether the metrics name topics and groups. Unset, only on a node that is not secured. Not a Kafka \
         setting.",
    ),
    Setting::new(
        "controller.quorum.voters",
        List,
        "The controllers, each as id@host:port. A controller with neither this nor bootstrap servers is \
         the only voter.",
    ),
    Setting::new(
        "controller.quorum.bootstrap.servers",
        List,
        "Controllers to contact, each as host:port, for a node that is not given the voters.",
    ),
    Setting::new(
        "controller.quorum.election.timeout.ms",
        Kind::int_from(10),
        "How long controllers go without a leader before they hold an election. It widens while elections fail. \
         Kafka's default is 1000.",
    )
    .default("500"),
    Setting::new(
        "num.worker.threads",
        Kind::Int(1, 1024),
        "The threads that serve clients and followers. Unset, it is one less than the cores, and at least one. \
         Not a Kafka setting.",
    ),
    Setting::new("log.dirs", List, "The directories that hold partitions. Unset, log.dir applies."),
    Setting::new("log.dir", List, "Stands in for log.dirs. Kafka's default is /tmp/kafka-logs.")
        .default("./highwater-data/node"),
    Setting::new(
        "log.retention.check.interval.ms",
        Long(1),
        "How often leaders apply the limits of retention.",
    )
    .default("300000"),
    Setting::new("log.cleaner.enable", Bool, "Whether this broker compacts its replicas.").default("true"),
    Setting::new(
        "log.scrub.interval.ms",
        Long(1),
        "The most time that one pass of the scrub over all stored records takes. It reads at least \
         4 MiB a second. Not a Kafka setting.",
    )
    .default("604800000"),
    Setting::new(
        "log.set.aside.max.bytes",
        Long(0),
        "Bytes of truncated, committed records that a replica keeps for inspection. Not a Kafka setting.",
    )
    .default("67108864"),
    Setting::new(
        "metadata.log.dir",
        Text,
        "The directory that holds the metadata. Unset, the first of log.dirs.",
    ),
    Setting::new(
        "metadata.log.max.batches.between.snapshots",
        Long(1),
        "How many batches of metadata are written between two snapshots. Not a Kafka setting.",
    )
    .default("1000"),
    Setting::new(
        "broker.heartbeat.interval.ms",
        Kind::int_from(1),
        "How often a broker tells the controller that it is alive. Kafka's default is 2000.",
    )
    .default("250"),
    Setting::new(
        "broker.session.timeout.ms",
        Kind::int_from(1),
        "How long a broker may be silent before it is fenced. Kafka's default is 9000.",
    )
    .default("2000"),
    Setting::new(
        "controlled.shutdown.enable",
        Bool,
        "Whether a broker that is told to stop first hands over what it leads.",
    )
    .default("true"),
    Setting::new(
        "auto.leader.rebalance.enable",
        Bool,
        "Whether leadership returns to each partition's first replica by itself.",
    )
    .default("true"),
    Setting::new(
        "leader.imbalance.check.interval.seconds",
        Long(1),
        "How often the controller looks for leadership to return.",
    )
    .default("300"),
    Setting::new(
        "replica.lag.time.max.ms",
        Long(1),
        "How long a follower may stay behind before it leaves the ISR.",
    )
    .default("30000"),
    Setting::new(
        "replica.stall.time.max.ms",
        Kind::int_from(10),
        "How long one broker may hold up commits, or be late with an answer, before the cluster goes on without it. \
         Unless this is set, setting replica.lag.time.max.ms or broker.session.timeout.ms turns off the matching rule. \
         Not a Kafka setting.",
    )
    .default("200"),
    Setting::new(
        "replica.fetch.wait.max.ms",
        Kind::int_from(0),
        "How long a leader holds a follower's fetch when there is nothing new.",
    )
    .default("500"),
    Setting::new("replica.fetch.min.bytes", Kind::int_from(0), "How many new bytes end that wait.")
        .default("1"),
    Setting::new(
        "replica.fetch.max.bytes",
        Kind::int_from(0),
        "How much a follower fetches of one partition at a time; a larger batch still gets through.",
    )
    .default("1048576"),
    Setting::new(
        "replica.fetch.response.max.bytes",
        Kind::int_from(0),
        "How much a follower fetches of all partitions at a time.",
    )
    .default("10485760"),
    Setting::new(
        "replica.fetch.backoff.ms",
        Kind::int_from(0),
        "The longest pause after a failed fetch; pauses grow up to it. In Kafka every pause is this long.",
    )
    .default("1000"),
    Setting::new(
        "replica.socket.timeout.ms",
        Kind::int_from(1),
        "How long a follower waits for its leader's answer.",
    )
    .default("30000"),
    Setting::new(
        "replica.high.watermark.checkpoint.interval.ms",
        Long(1),
        "How often high watermarks are saved to disk.",
    )
    .default("5000"),
    Setting::new(
        "replica.selector.class",
        OneOf(&[RACK_AWARE_SELECTOR, LEADER_SELECTOR]),
        "Whether a consumer that names its client.rack reads from a replica there. Kafka's default is to \
         read from the leader.",
    )
    .default(RACK_AWARE_SELECTOR),
    Setting::new(
        "auto.create.topics.enable",
        Bool,
        "Whether a client may create a topic by asking for its metadata.",
    )
    .default("true"),
    Setting::new("delete.topic.enable", Bool, "Whether topics may be deleted.").default("true"),
    Setting::new(
        "num.partitions",
        Kind::int_from(1),
        "The partitions of a topic that is created without a count.",
    )
    .default("1"),
    Setting::new(
        "default.replication.factor",
        Int(1, i16::MAX as i32),
        "The replicas of a topic that is created without a count. Unset, a cluster of fewer than three \
         brokers uses them all. Kafka's default is 1.",
    )
    .default("3"),
    Setting::new(
        "socket.request.max.bytes",
        Kind::int_from(1),
        "The largest request. A larger one closes its connection.",
    )
    .default("104857600"),
    Setting::new(
        "connections.max.idle.ms",
        Long(-1),
        "How long an idle connection stays open; -1 is for ever.",
    )
    .default("600000"),
    Setting::new(
        "fetch.max.bytes",
        Kind::int_from(1024),
        "The most that one fetch returns to a consumer; a larger batch still gets through.",
    )
    .default("57671680"),
    Setting::new(
        "max.incremental.fetch.session.cache.slots",
        Kind::int_from(0),
        "How many fetch sessions a broker keeps.",
    )
    .default("1000"),
    Setting::new(
        "max.request.partition.size.limit",
        Kind::int_from(1),
        "The most partitions in one answer to DescribeTopicPartitions.",
    )
    .default("2000"),
    Setting::new(
        "producer.id.expiration.ms",
        Kind::int_from(1),
        "How long a partition remembers an idempotent producer that has stopped writing.",
    )
    .default("86400000"),
];
