//! Topic settings: all of Apache Kafka 4.4's, with its ranges, and a few of our own.

use super::Effect::{Hidden, Unused};
use super::{Setting, Synonym};
use crate::config::kind::Kind::{self, Bool, GzipLevel, Int, ListOf, Long, OneOf, Ratio, Replicas};

const NEVER: &str = "9223372036854775807";

const fn named(name: &'static str) -> Synonym {
    Synonym { name, unit_ms: None, default: None }
}

const fn minutes(name: &'static str) -> Synonym {
    Synonym { name, unit_ms: Some(60_000), default: None }
}

const fn hours(name: &'static str, default: &'static str) -> Synonym {
    Synonym { name, unit_ms: Some(3_600_000), default: Some(default) }
}

pub(in crate::config) const TOPIC: &[Setting] = &[
    Setting::new(
        "cleanup.policy",
        ListOf(&["compact", "delete"]),
        "Whether old records are deleted, compacted by key, or both. A compacted topic refuses records \
         without a key.",
    )
    .default("delete")
    .on_node(&[named("log.cleanup.policy")]),
    Setting::new(
        "compression.gzip.level",
        GzipLevel,
        "The level at which a broker compresses with gzip.",
    )
    .default("-1")
    .on_node(&[named("compression.gzip.level")]),
    Setting::new(
        "compression.lz4.level",
        Int(1, 17),
        "The level at which Kafka compresses with lz4. Highwater's encoder has one level, like Kafka's default.",
    )
    .default("9")
    .on_node(&[named("compression.lz4.level")])
.effect(Unused),
    Setting::new(
        "compression.type",
        OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        "The codec of stored batches; producer keeps them as they were sent.",
    )
    .default("producer")
    .on_node(&[named("compression.type")]),
    Setting::new(
        "compression.zstd.level",
        Int(-131_072, 22),
        "The level at which a broker compresses with zstd.",
    )
    .default("3")
    .on_node(&[named("compression.zstd.level")]),
    Setting::new("delete.retention.ms", Long(0), "How long compaction keeps a tombstone at least.")
        .default("86400000")
        .on_node(&[named("log.cleaner.delete.retention.ms")]),
    Setting::new(
        "deletion.grace.ms",
        Long(0),
        "How long the topic is kept after it is deleted, so that it can be restored. Not a Kafka setting.",
    )
    .default("3600000")
    .on_node(&[named("log.deletion.grace.ms")]),
    Setting::new("deletion.protection", Bool, "Refuses to delete the topic. Not a Kafka setting.").default("false"),
    Setting::new(
        "errors.deadletterqueue.group.enable",
        Bool,
        "Lets share groups use the topic for dead letters.",
    )
    .default("false"),
    Setting::new(
        "file.delete.delay.ms",
        Long(0),
        "How long Kafka keeps a dropped segment's files for their readers.",
    )
    .default("60000")
    .on_node(&[named("log.segment.delete.delay.ms")])
    .effect(Unused),
    Setting::new(
        "flush.messages",
        Long(1),
        "With 1, a commit waits until every replica in sync has synced the record to disk. A higher value matters \
         only with write.caching, and has the log synced after that many records.",
    )
    .default(NEVER)
    .on_node(&[named("log.flush.interval.messages")]),
    Setting::new("flush.ms", Long(0), "With write.caching, the log is synced to disk this long after a write.")
        .default(NEVER)
        .on_node(&[named("log.flush.interval.ms"), named("log.flush.scheduler.interval.ms")]),
    Setting::new(
        "follower.replication.throttled.replicas",
        Replicas,
        "The replicas that follower.replication.throttled.rate slows while they catch up.",
    )
    .default(""),
    Setting::new("index.interval.bytes", Kind::int_from(0), "Bytes of log between two index entries.")
        .default("4096")
        .on_node(&[named("log.index.interval.bytes")]),
    Setting::new(
        "internal.segment.bytes",
        Kind::int_from(1),
        "Overrides segment.bytes and has no minimum, for tests.",
    )
    .effect(Hidden),
    Setting::new(
        "leader.replication.throttled.replicas",
        Replicas,
        "The replicas that, while they lead, feed catching-up followers at leader.replication.throttled.rate.",
    )
    .default(""),
    Setting::new(
        "local.retention.bytes",
        Long(-2),
        "For a tiered topic, the size above which the disks drop what the bucket holds; -2 is retention.bytes.",
    )
    .default("-2")
    .on_node(&[named("log.local.retention.bytes")]),
    Setting::new(
        "local.retention.ms",
        Long(-2),
        "For a tiered topic, the age at which the disks drop what the bucket holds; -2 is retention.ms.",
    )
    .default("-2")
    .on_node(&[named("log.local.retention.ms")]),
    Setting::new("max.compaction.lag.ms", Long(1), "The longest that a record waits for compaction.")
        .default(NEVER)
        .on_node(&[named("log.cleaner.max.compaction.lag.ms")]),
    Setting::new(
        "max.decompressed.message.bytes",
        Int(1, 2_147_483_639),
        "Kafka's limit on a record's size once decompressed.",
    )
    .default("2147483639")
    .on_node(&[named("max.decompressed.message.bytes")])
    .effect(Unused),
    Setting::new(
        "max.message.bytes",
        Kind::int_from(0),
        "The largest batch that a producer may send, as compressed.",
    )
    .default("1048588")
    .on_node(&[named("message.max.bytes")]),
    Setting::new(
        "message.timestamp.after.max.ms",
        Long(0),
        "How far ahead of the broker's clock a record's CreateTime may be.",
    )
    .default("3600000")
    .on_node(&[named("log.message.timestamp.after.max.ms")]),
    Setting::new(
        "message.timestamp.before.max.ms",
        Long(0),
        "How far behind the broker's clock a record's CreateTime may be.",
    )
    .default(NEVER)
    .on_node(&[named("log.message.timestamp.before.max.ms")]),
    Setting::new(
        "message.timestamp.type",
        OneOf(&["CreateTime", "LogAppendTime"]),
        "Whether records carry the producer's time or the leader's.",
    )
    .default("CreateTime")
    .on_node(&[named("log.message.timestamp.type")]),
    Setting::new(
        "min.cleanable.dirty.ratio",
        Ratio,
        "The share of a log that must be uncompacted before it is compacted.",
    )
    .default("0.5")
    .on_node(&[named("log.cleaner.min.cleanable.ratio")]),
    Setting::new("min.compaction.lag.ms", Long(0), "How long a new record is safe from compaction.")
        .default("0")
        .on_node(&[named("log.cleaner.min.compaction.lag.ms")]),
    Setting::new(
        "min.insync.racks",
        Kind::Int(1, 32767),
        "As min.insync.replicas, for the number of racks among the replicas in sync. Not a Kafka setting.",
    )
    .default("1"),
    Setting::new(
        "min.insync.replicas",
        Kind::int_from(1),
        "With fewer replicas in sync, acks=all writes are refused and no new record becomes visible. The \
         default is 1 below three replicas. Kafka's default is 1.",
    )
    .default("2")
    .on_node(&[named("min.insync.replicas")]),
    Setting::new("preallocate", Bool, "Makes Kafka create segment files at their full size.")
        .default("false")
        .on_node(&[named("log.preallocate")])
        .effect(Unused),
    Setting::new("remote.copy.lag.bytes", Long(-1), "Lets Kafka put off uploads.")
        .default("-1")
        .on_node(&[named("log.remote.copy.lag.bytes")])
        .effect(Unused),
    Setting::new("remote.copy.lag.ms", Long(-1), "Lets Kafka put off uploads.")
        .default("0")
        .on_node(&[named("log.remote.copy.lag.ms")])
        .effect(Unused),
    Setting::new("remote.log.copy.disable", Bool, "Stops a tiered topic's uploads. What the bucket holds stays readable.")
        .default("false"),
    Setting::new(
        "remote.log.delete.on.disable",
        Bool,
        "Allows turning remote.storage.enable off, which gives up the records that are only in the bucket.",
    )
    .default("false"),
    Setting::new("remote.storage.enable", Bool, "Copies the topic to the bucket, for tiering and for restore points.")
        .default("false"),
    Setting::new(
        "retention.bytes",
        Long(i64::MIN),
        "The size above which a partition drops its oldest segments; -1 is no limit.",
    )
    .default("-1")
    .on_node(&[named("log.retention.bytes")]),
    Setting::new("retention.ms", Long(-1), "The age at which a segment is dropped; -1 is no limit.")
        .default("604800000")
        .on_node(&[
            named("log.retention.ms"),
            minutes("log.retention.minutes"),
            hours("log.retention.hours", "168"),
        ]),
    Setting::new("segment.bytes", Kind::int_from(1 << 20), "The size at which a new segment file begins.")
        .default("1073741824")
        .on_node(&[named("log.segment.bytes")]),
    Setting::new("segment.index.bytes", Kind::int_from(4), "The size of Kafka's index files.")
        .default("10485760")
        .on_node(&[named("log.index.size.max.bytes")])
        .effect(Unused),
    Setting::new("segment.jitter.ms", Long(0), "The most that is taken off segment.ms at random.")
        .default("0")
        .on_node(&[named("log.roll.jitter.ms"), hours("log.roll.jitter.hours", "0")]),
    Setting::new("segment.ms", Long(1), "The age at which a new segment file begins.")
        .default("604800000")
        .on_node(&[named("log.roll.ms"), hours("log.roll.hours", "168")]),
    Setting::new(
        "unclean.leader.election.enable",
        Bool,
        "Lets a replica that may lack acknowledged records lead when no safe one is alive. Those records \
         are lost.",
    )
    .default("false")
    .on_node(&[named("unclean.leader.election.enable")]),
    Setting::new(
        "write.caching",
        Bool,
        "Commits records without waiting for any sync to disk, as Kafka does. A power cut of every replica can \
         then lose acknowledged records. Internal topics ignore it. Not a Kafka setting.",
    )
    .default("false")
    .on_node(&[named("log.write.caching")]),
];
