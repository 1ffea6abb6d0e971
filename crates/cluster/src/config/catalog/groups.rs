//! Settings of a broker's group coordinator, which are read once, at its start.

use super::Setting;
use crate::config::kind::Kind::{self, Int, Long};

pub(in crate::config) const GROUPS: &[Setting] = &[
    Setting::new(
        "group.initial.rebalance.delay.ms",
        Kind::int_from(0),
        "How long an empty classic group waits for more members before it gives out partitions.",
    )
    .default("3000"),
    Setting::new(
        "group.min.session.timeout.ms",
        Kind::int_from(0),
        "The shortest session that a classic member may ask for.",
    )
    .default("6000"),
    Setting::new(
        "group.max.session.timeout.ms",
        Kind::int_from(1),
        "The longest session that a classic member may ask for.",
    )
    .default("1800000"),
    Setting::new(
        "group.max.size",
        Kind::int_from(1),
        "The most members of a classic group. Kafka's default is no limit.",
    )
    .default("10000"),
    Setting::new(
        "group.consumer.session.timeout.ms",
        Kind::int_from(1),
        "How long a member with group.protocol=consumer may be silent before it is removed.",
    )
    .default("45000"),
    Setting::new(
        "group.consumer.heartbeat.interval.ms",
        Kind::int_from(1),
        "How often such a member sends a heartbeat while its group is stable.",
    )
    .default("5000"),
    Setting::new(
        "group.consumer.max.size",
        Kind::int_from(1),
        "The most members of such a group. Kafka's default is no limit.",
    )
    .default("10000"),
    Setting::new("offset.metadata.max.bytes", Kind::int_from(0), "The longest note beside a committed offset.")
        .default("4096"),
    Setting::new(
        "offsets.commit.timeout.ms",
        Kind::int_from(1),
        "How long a coordinator's answer waits for its records to be committed.",
    )
    .default("5000"),
    Setting::new(
        "offsets.retention.minutes",
        Kind::int_from(1),
        "How long offsets are kept once their group is empty, or no longer reads their topic.",
    )
    .default("10080"),
    Setting::new("offsets.retention.check.interval.ms", Long(1), "How often expired offsets are removed.")
        .default("600000"),
    Setting::new(
        "offsets.topic.num.partitions",
        Kind::int_from(1),
        "The partitions that __consumer_offsets is created with.",
    )
    .default("50"),
    Setting::new(
        "offsets.topic.replication.factor",
        Int(1, i16::MAX as i32),
        "Its replicas. Unset, it has fewer until the cluster has three brokers.",
    )
    .default("3"),
    Setting::new(
        "offsets.topic.segment.bytes",
        Kind::int_from(1 << 20),
        "Its segment size. A new coordinator reads about this much beyond the live offsets. Kafka's default is \
         104857600.",
    )
    .default("16777216"),
];

/// The dynamic settings of a single group. The node setting `group.<name>` holds the default of each.
pub(in crate::config) const PER_GROUP: &[Setting] = &[
    Setting::new(
        "consumer.heartbeat.interval.ms",
        Kind::int_from(100),
        "How often its members send a heartbeat. Kafka's range is narrower.",
    ),
    Setting::new(
        "consumer.session.timeout.ms",
        Kind::int_from(1000),
        "How long its members may be silent. Kafka's range is narrower.",
    ),
];
