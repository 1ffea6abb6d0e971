use std::time::Duration;

use wire::batch::{Codec, Levels};

use super::pairs;
use crate::config::{Described, Layers, Scope, Source, TopicConfig, describe, edit_list, validate};

fn described(scope: Scope, layers: &Layers, name: &str) -> Described {
    describe(scope, layers).into_iter().find(|setting| setting.name == name).expect(name)
}

#[test]
fn with_nothing_set_a_topic_has_kafkas_defaults() {
    let expected = TopicConfig {
        takes_dead_letters: false,
        segment_bytes: 1 << 30,
        index_interval_bytes: 4096,
        max_message_bytes: 1_048_588,
        segment_ms: 604_800_000,
        segment_jitter_ms: 0,
        compacted: false,
        deletes: true,
        retention_ms: Some(604_800_000),
        retention_bytes: None,
        min_dirty_ratio: 0.5,
        min_compaction_lag_ms: 0,
        max_compaction_lag_ms: i64::MAX,
        delete_retention_ms: 86_400_000,
        codec: None,
        levels: Levels::DEFAULT,
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: 3_600_000,
        durability: crate::metadata::Durability::MinimumSynced,
        flush_messages: None,
        flush_interval: None,
        min_insync_replicas: None,
        unclean_leader_election: None,
        tiered: None,
    };
    assert_eq!(TopicConfig::default(), expected);
}

#[test]
fn each_layer_overrides_those_behind_it() {
    let topic = &pairs(&[("max.message.bytes", "1")]);
    let [broker, cluster, node] = &["2", "3", "4"].map(|value| pairs(&[("message.max.bytes", value)]));
    let stacks = [
        Layers { topic, broker, cluster, node },
        Layers { broker, cluster, node, ..Layers::default() },
        Layers { cluster, node, ..Layers::default() },
        Layers { node, ..Layers::default() },
    ];
    assert_eq!(stacks.map(|layers| TopicConfig::resolve(&layers).max_message_bytes), [1, 2, 3, 4]);
    assert_eq!(
        stacks.map(|layers| described(Scope::Topic, &layers, "max.message.bytes").source as i8),
        [1, 2, 3, 4]
    );
}

#[test]
fn a_topics_own_values_become_typed_fields() {
    let topic = &pairs(&[
        ("segment.bytes", "2000000"),
        ("internal.segment.bytes", "100"),
        ("index.interval.bytes", "not a number, so skipped"),
        ("cleanup.policy", "delete, compact"),
        ("message.timestamp.type", "LogAppendTime"),
        ("flush.messages", " 1 "),
        ("flush.ms", "20"),
        ("retention.ms", "-1"),
        ("retention.bytes", "0"),
        ("compression.type", "uncompressed"),
        ("min.insync.replicas", "100000"),
        ("unclean.leader.election.enable", "TRUE"),
    ]);
    let expected = TopicConfig {
        segment_bytes: 100,
        compacted: true,
        retention_ms: None,
        retention_bytes: Some(0),
        codec: Some(Codec::None),
        log_append_time: true,
        durability: crate::metadata::Durability::AllSynced,
        flush_messages: Some(1),
        flush_interval: Some(Duration::from_millis(20)),
        min_insync_replicas: Some(u16::MAX),
        unclean_leader_election: Some(true),
        ..TopicConfig::default()
    };
    assert_eq!(TopicConfig::resolve(&Layers { topic, ..Layers::default() }), expected);
}

#[test]
fn hours_and_minutes_are_described_in_milliseconds_with_their_origin() {
    let node = &pairs(&[("log.retention.hours", "-1"), ("log.retention.minutes", "2")]);
    let retention = described(Scope::Topic, &Layers { node, ..Layers::default() }, "retention.ms");
    assert_eq!(
        (retention.value.as_deref(), retention.source, retention.kind),
        (Some("120000"), Source::Node, 5)
    );
    let expected = [
        ("log.retention.minutes", Some("2".into()), Source::Node),
        ("log.retention.hours", Some("-1".into()), Source::Node),
        ("log.retention.hours", Some("168".into()), Source::Default),
    ];
    assert_eq!(retention.synonyms, expected);

    let node = &pairs(&[("log.retention.hours", "-1")]);
    assert_eq!(
        described(Scope::Topic, &Layers { node, ..Layers::default() }, "retention.ms").value.unwrap(),
        "-1"
    );
}

#[test]
fn the_defaults_that_tools_read_are_listed() {
    let node = &pairs(&[("broker.rack", "a")]);
    let layers = Layers { node, ..Layers::default() };
    for (scope, name, value, source, read_only) in [
        (Scope::Topic, "cleanup.policy", Some("delete"), Source::Default, false),
        (Scope::Topic, "min.insync.replicas", Some("2"), Source::Default, false),
        (Scope::Broker, "min.insync.replicas", Some("2"), Source::Default, false),
        (Scope::Broker, "default.replication.factor", Some("3"), Source::Default, true),
        (Scope::Broker, "num.partitions", Some("1"), Source::Default, true),
        (Scope::Broker, "log.retention.ms", None, Source::Default, false),
        (Scope::Broker, "broker.rack", Some("a"), Source::Node, true),
    ] {
        let found = described(scope, &layers, name);
        assert_eq!(
            (found.value.as_deref(), found.source, found.read_only),
            (value, source, read_only),
            "{name}"
        );
    }
}

#[test]
fn the_setting_for_tests_is_listed_only_where_it_is_set() {
    let is_listed =
        |layers| describe(Scope::Topic, layers).iter().any(|each| each.name == "internal.segment.bytes");
    let topic = &pairs(&[("internal.segment.bytes", "100")]);
    let (unset, set) = (Layers::default(), Layers { topic, ..Layers::default() });
    assert!(!is_listed(&unset) && is_listed(&set));
}

#[test]
fn values_are_held_to_kafkas_ranges() {
    for (name, good, bad) in [
        ("segment.bytes", "1048576", "1048575"),
        ("segment.bytes", "2147483647", "2147483648"),
        ("retention.ms", "-1", "-2"),
        ("min.insync.replicas", "1", "0"),
        ("min.insync.replicas", " 2 ", "two"),
        ("compression.gzip.level", "-1", "0"),
        ("compression.type", "zstd", "ZSTD"),
        ("min.cleanable.dirty.ratio", "0.01", "NaN"),
        ("cleanup.policy", "", "compact,shred"),
        ("preallocate", "True", "yes"),
        ("remote.storage.enable", "true", "yes"),
        ("leader.replication.throttled.replicas", "0:1, 1:2", "0:1,*"),
        ("leader.replication.throttled.replicas", "*", "0"),
    ] {
        assert_eq!(validate(Scope::Topic, name, good).map(drop), Ok(()));
        let error = validate(Scope::Topic, name, bad).unwrap_err();
        assert!(error.contains(name) && error.contains(bad), "{error}");
    }
}

#[test]
fn a_name_that_cannot_be_set_comes_with_a_remedy() {
    assert_eq!(validate(Scope::Broker, "log.retention.ms", "1").map(drop), Ok(()));
    for (scope, name, remedy) in [
        (Scope::Topic, "min.insync.replica", "did you mean min.insync.replicas?"),
        (Scope::Topic, "log.retention.hours", "did you mean retention.ms?"),
        (Scope::Topic, "colour", "docs/configuration.md"),
        (Scope::Broker, "retention.ms", "did you mean log.retention.ms?"),
        (Scope::Broker, "num.partitions", "restart"),
        (Scope::Broker, "max.connection.creation.rate", "leave it out"),
    ] {
        let error = validate(scope, name, "1").unwrap_err();
        assert!(error.contains(remedy), "{error}");
    }
}

#[test]
fn a_list_is_edited_from_its_value_or_else_its_default() {
    let edit = |current, items, append| edit_list(Scope::Topic, "cleanup.policy", current, items, append);
    assert_eq!(edit(None, "compact", true).unwrap(), "delete,compact");
    assert_eq!(edit(Some("compact"), "compact", true).unwrap(), "compact");
    assert_eq!(edit(Some("compact, delete"), "compact", false).unwrap(), "delete");
    assert!(edit(None, "shred", true).unwrap_err().contains("shred"));
    assert!(edit_list(Scope::Topic, "retention.ms", None, "1", true).unwrap_err().contains("not a list"));
}
