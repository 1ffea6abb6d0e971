//! Settings for share groups.

use super::Setting;
use crate::config::kind::Kind::{self, Bool, Int, OneOf, Text};

/// A broker reads these once, at its start.
pub(in crate::config) const SHARE: &[Setting] = &[
    Setting::new(
        "group.share.session.timeout.ms",
        Kind::int_from(1),
        "How long a member may be silent before it is removed.",
    )
    .default("45000"),
    Setting::new(
        "group.share.min.session.timeout.ms",
        Kind::int_from(1),
        "The least that a group may set for itself.",
    )
    .default("45000"),
    Setting::new(
        "group.share.max.session.timeout.ms",
        Kind::int_from(1),
        "The most that a group may set for itself.",
    )
    .default("60000"),
    Setting::new(
        "group.share.heartbeat.interval.ms",
        Kind::int_from(1),
        "How often a member sends a heartbeat.",
    )
    .default("5000"),
    Setting::new(
        "group.share.min.heartbeat.interval.ms",
        Kind::int_from(1),
        "The least that a group may set for itself.",
    )
    .default("5000"),
    Setting::new(
        "group.share.max.heartbeat.interval.ms",
        Kind::int_from(1),
        "The most that a group may set for itself.",
    )
    .default("15000"),
    Setting::new(
        "group.share.record.lock.duration.ms",
        Int(1000, 3_600_000),
        "How long a member may keep a record before it is delivered again.",
    )
    .default("30000"),
    Setting::new(
        "group.share.min.record.lock.duration.ms",
        Int(1000, 3_600_000),
        "The least that a group may set for itself.",
    )
    .default("15000"),
    Setting::new(
        "group.share.max.record.lock.duration.ms",
        Int(1000, 3_600_000),
        "The most that a group may set for itself.",
    )
    .default("60000"),
    Setting::new(
        "group.share.delivery.count.limit",
        Int(2, 25),
        "How often a record is delivered before it is given up.",
    )
    .default("5"),
    Setting::new(
        "group.share.min.delivery.count.limit",
        Int(2, 25),
        "The least that a group may set for itself.",
    )
    .default("2"),
    Setting::new(
        "group.share.max.delivery.count.limit",
        Int(2, 25),
        "The most that a group may set for itself.",
    )
    .default("10"),
    Setting::new(
        "group.share.partition.max.record.locks",
        Int(100, 10_000),
        "The most unfinished records in one partition.",
    )
    .default("2000"),
    Setting::new(
        "group.share.min.partition.max.record.locks",
        Int(100, 10_000),
        "The least that a group may set for itself.",
    )
    .default("100"),
    Setting::new(
        "group.share.max.partition.max.record.locks",
        Int(100, 10_000),
        "The most that a group may set for itself.",
    )
    .default("4000"),
    Setting::new("group.share.max.size", Int(1, 1000), "The most members of a share group.").default("200"),
    Setting::new(
        "group.share.max.share.sessions",
        Kind::int_from(1),
        "The most members that may fetch from one broker.",
    )
    .default("2000"),
    Setting::new(
        "errors.deadletterqueue.auto.create.topics.enable",
        Bool,
        "Whether a missing dead-letter topic is created.",
    )
    .default("false"),
    Setting::new(
        "errors.deadletterqueue.topic.name.prefix",
        Text,
        "How a dead-letter topic's name must begin.",
    )
    .default("dlq."),
    Setting::new(
        "share.coordinator.state.topic.num.partitions",
        Kind::int_from(1),
        "The partitions that __share_group_state is created with.",
    )
    .default("50"),
    Setting::new(
        "share.coordinator.state.topic.replication.factor",
        Int(1, i16::MAX as i32),
        "Its replicas. Unset, it has fewer until the cluster has three brokers.",
    )
    .default("3"),
    Setting::new(
        "share.coordinator.state.topic.min.isr",
        Int(1, i16::MAX as i32),
        "Its min.insync.replicas. Unset, that is as for any other topic.",
    )
    .default("2"),
    Setting::new(
        "share.coordinator.state.topic.segment.bytes",
        Kind::int_from(1 << 20),
        "Its segment size. Kafka's default is 104857600.",
    )
    .default("16777216"),
    Setting::new(
        "share.coordinator.write.timeout.ms",
        Kind::int_from(1),
        "How long a fetch or an acknowledgement waits for its state to be stored.",
    )
    .default("5000"),
];

/// The dynamic settings of a single group. If one has no default, the node setting `group.<name>` holds it.
pub(in crate::config) const PER_SHARE_GROUP: &[Setting] = &[
    Setting::new(
        "share.auto.offset.reset",
        Kind::OffsetReset,
        "Where the group begins in a topic that it has not read yet.",
    )
    .default("latest"),
    Setting::new(
        "share.isolation.level",
        OneOf(&["read_committed", "read_uncommitted"]),
        "Whether the records of open and aborted transactions are delivered.",
    )
    .default("read_uncommitted"),
    Setting::new(
        "share.session.timeout.ms",
        Kind::int_from(1),
        "How long a member may be silent before it is removed.",
    ),
    Setting::new("share.heartbeat.interval.ms", Kind::int_from(1), "How often a member sends a heartbeat."),
    Setting::new(
        "share.record.lock.duration.ms",
        Int(1000, 3_600_000),
        "How long a member may keep a record before it is delivered again.",
    ),
    Setting::new(
        "share.delivery.count.limit",
        Int(2, 25),
        "How often a record is delivered before it is given up.",
    ),
    Setting::new(
        "share.partition.max.record.locks",
        Int(100, 10_000),
        "The most unfinished records in one partition.",
    ),
    Setting::new("share.renew.acknowledge.enable", Bool, "Whether a member may renew its locks.")
        .default("true"),
    Setting::new(
        "share.redelivery.delay.ms",
        Kind::int_from(0),
        "The wait before a record's second delivery. It doubles for each further one. Not a Kafka setting.",
    )
    .default("0"),
    Setting::new(
        "share.redelivery.max.delay.ms",
        Kind::int_from(0),
        "The longest such wait. Not a Kafka setting.",
    )
    .default("3600000"),
    Setting::new(
        "share.order.by.key",
        Bool,
        "Whether a record waits until every earlier one with its key is finished. Not a Kafka setting.",
    )
    .default("false"),
    Setting::new(
        "errors.deadletterqueue.topic.name",
        Text,
        "The topic that gets a dead letter for each record that is given up.",
    )
    .default(""),
    Setting::new(
        "errors.deadletterqueue.copy.record.enable",
        Bool,
        "Whether a dead letter has its record's key, value and headers.",
    )
    .default("false"),
];
