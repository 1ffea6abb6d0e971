//! Settings for transactions and producer ids, which are read once, at a broker's start.

use super::Setting;
use crate::config::kind::Kind::{self, Int};

pub(in crate::config) const TRANSACTIONS: &[Setting] = &[
    Setting::new(
        "transaction.max.timeout.ms",
        Kind::int_from(1),
        "The longest transaction.timeout.ms that a producer may ask for.",
    )
    .default("900000"),
    Setting::new(
        "transactional.id.expiration.ms",
        Kind::int_from(1),
        "How long a transactional id is remembered after its last transaction.",
    )
    .default("604800000"),
    Setting::new(
        "producer.ids.per.second",
        Kind::int_from(1),
        "How many new producers one client address may bring to a broker, after a burst of ten times as \
         many. Not a Kafka setting.",
    )
    .default("200"),
    Setting::new(
        "transaction.state.log.num.partitions",
        Kind::int_from(1),
        "The partitions that __transaction_state is created with.",
    )
    .default("50"),
    Setting::new(
        "transaction.state.log.replication.factor",
        Int(1, i16::MAX as i32),
        "Its replicas. Unset, it has fewer until the cluster has three brokers.",
    )
    .default("3"),
    Setting::new(
        "transaction.state.log.min.isr",
        Int(1, i16::MAX as i32),
        "Its min.insync.replicas. Unset, that is as for any other topic.",
    )
    .default("2"),
    Setting::new(
        "transaction.state.log.segment.bytes",
        Kind::int_from(1 << 20),
        "Its segment size. Kafka's default is 104857600.",
    )
    .default("16777216"),
];
