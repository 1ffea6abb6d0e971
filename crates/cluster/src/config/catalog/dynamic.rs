//! Settings of a broker that can change while it runs, besides its defaults for topics.

use super::Effect::Unused;
use super::Setting;
use crate::config::kind::Kind::{self, Long, Ratio};

const NO_LIMIT: &str = "9223372036854775807";

pub(in crate::config) const THROTTLES: &[Setting] = &[
    Setting::new(
        "leader.replication.throttled.rate",
        Long(0),
        "Bytes a second that a broker sends, of its throttled replicas, to followers that are catching up.",
    )
    .default(NO_LIMIT),
    Setting::new(
        "follower.replication.throttled.rate",
        Long(0),
        "Bytes a second that a broker fetches for its throttled replicas while they catch up.",
    )
    .default(NO_LIMIT),
    Setting::new(
        "replica.alter.log.dirs.io.max.bytes.per.second",
        Long(0),
        "Bytes a second that a broker copies when it moves a replica to another of its directories.",
    )
    .default(NO_LIMIT),
];

pub(in crate::config) const BUCKET_RATES: &[Setting] = &[
    Setting::new(
        "remote.log.manager.copy.max.bytes.per.second",
        Long(1),
        "Bytes a second that a broker copies to the bucket.",
    )
    .default(NO_LIMIT),
    Setting::new(
        "remote.log.manager.fetch.max.bytes.per.second",
        Long(1),
        "Bytes a second that a broker reads from the bucket for consumers.",
    )
    .default(NO_LIMIT),
];

pub(in crate::config) const CLEANER: &[Setting] = &[
    Setting::new("log.cleaner.threads", Kind::int_from(0), "How many replicas are compacted at a time.")
        .default("1"),
    Setting::new("log.cleaner.backoff.ms", Long(0), "How long the broker rests between looks for logs to compact.")
        .default("15000"),
    Setting::new(
        "log.cleaner.dedupe.buffer.size",
        Long(1),
        "The memory for keys during compaction, at 30 bytes each. With more keys, a log takes several passes.",
    )
    .default("134217728"),
    Setting::new(
        "log.cleaner.io.max.bytes.per.second",
        Kind::Rate,
        "The most that compaction reads and writes in a second. Unset, there is no limit.",
    ),
];

const fn tuning(name: &'static str, kind: Kind) -> Setting {
    Setting::new(name, kind, "Tunes Kafka, and has no effect in Highwater.").effect(Unused)
}

/// Kafka's dynamic tuning settings, which have no effect here. They are validated and stored so that existing
/// scripts work; clients cannot see the difference. Limits such as `max.connection.creation.rate` are refused
/// instead, because an operator would rely on them.
pub(in crate::config) const TUNING: &[Setting] = &[
    tuning("background.threads", Kind::int_from(1)),
    tuning("log.cleaner.io.buffer.load.factor", Ratio),
    tuning("log.cleaner.io.buffer.size", Kind::int_from(0)),
    tuning("num.io.threads", Kind::int_from(1)),
    tuning("num.network.threads", Kind::int_from(1)),
    tuning("num.recovery.threads.per.data.dir", Kind::int_from(1)),
    tuning("num.replica.fetchers", Kind::int_from(1)),
    tuning("sasl.kerberos.min.time.before.relogin", Long(i64::MIN)),
];
