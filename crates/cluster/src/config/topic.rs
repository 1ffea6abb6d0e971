//! A topic's settings, as they follow from its own values and the defaults behind them.

use std::fmt::Debug;
use std::str::FromStr;
use std::time::Duration;

use wire::batch::{Codec, Levels, Rules};

use super::Settings;
use super::catalog::{self, Setting};
use super::kind::items;
use crate::metadata::Durability;

/// The places that can set a value, in order of precedence.
#[derive(Clone, Copy, Debug)]
pub struct Layers<'a> {
    pub topic: &'a Settings,
    /// Set at run time for this broker.
    pub broker: &'a Settings,
    /// Set at run time for every broker.
    pub cluster: &'a Settings,
    /// The node's static settings: `NodeConfig::explicit`.
    pub node: &'a Settings,
}

/// Where a value comes from, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    Node = 4,
    Default = 5,
    Logger = 6,
    Group = 8,
}

/// One layer's value for a topic setting.
pub(super) struct Found {
    /// The name under which the layer sets the value. `written` is in this name's unit.
    pub name: &'static str,
    pub written: String,
    /// In the topic setting's unit.
    pub value: String,
    pub source: Source,
}

impl Default for Layers<'_> {
    fn default() -> Self {
        static NOTHING: Settings = Settings::new();
        Self { topic: &NOTHING, broker: &NOTHING, cluster: &NOTHING, node: &NOTHING }
    }
}

impl<'a> Layers<'a> {
    pub(super) fn below_topic(&self) -> [(&'a Settings, Source); 3] {
        [(self.broker, Source::Broker), (self.cluster, Source::Cluster), (self.node, Source::Node)]
    }

    /// Every value that is set for a topic setting, the winner first.
    pub(super) fn find(&self, setting: &'static Setting) -> impl Iterator<Item = Found> {
        let own = valid_value(self.topic, setting).map(|value| Found {
            name: setting.name,
            written: value.clone(),
            value,
            source: Source::Topic,
        });
        let inherited = self.below_topic().into_iter().flat_map(move |(layer, source)| {
            setting.synonyms.iter().filter_map(move |synonym| {
                let written = valid_value(layer, &synonym.of(setting))?;
                Some(Found { name: synonym.name, value: synonym.convert(written.clone()), written, source })
            })
        });
        own.into_iter().chain(inherited)
    }

    fn explicit<T: FromStr<Err: Debug>>(&self, name: &str) -> Option<T> {
        self.find(defined(name)).next().map(|found| parse(&found.value))
    }

    fn get<T: FromStr<Err: Debug>>(&self, name: &str) -> T {
        self.explicit(name)
            .unwrap_or_else(|| parse(defined(name).default.expect("the setting has a default")))
    }

    /// `None` at the largest value, which is Kafka's way to say never.
    fn limit(&self, name: &str) -> Option<u64> {
        Some(self.get(name)).filter(|&limit| limit < i64::MAX as u64)
    }
}

/// A layer's value for a setting. An invalid value is skipped, because a controller of another release may
/// have accepted it.
pub(super) fn valid_value(layer: &Settings, setting: &Setting) -> Option<String> {
    setting.kind.canonical(layer.get(setting.name)?.trim())
}

fn defined(name: &str) -> &'static Setting {
    catalog::topic_setting(name).expect("the catalog defines the setting")
}

fn parse<T: FromStr<Err: Debug>>(value: &str) -> T {
    value.parse().expect("the catalog's range fits the field")
}

pub const DELETION_PROTECTION: &str = "deletion.protection";

/// `deletion.grace.ms`, from the first of the choices that sets it.
pub fn deletion_grace_ms<'a>(mut choices: impl Iterator<Item = Layers<'a>>) -> i64 {
    const NAME: &str = "deletion.grace.ms";
    choices.find_map(|layers| layers.explicit(NAME)).unwrap_or_else(|| Layers::default().get(NAME))
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub index_interval_bytes: u32,
    pub max_message_bytes: usize,
    pub compacted: bool,
    /// Whether `cleanup.policy` includes `delete`. If not, `retention_ms` and `retention_bytes` do not apply.
    pub deletes: bool,
    /// `None` is no limit.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub min_dirty_ratio: f64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub delete_retention_ms: i64,
    /// `None` keeps the producer's codec.
    pub codec: Option<Codec>,
    pub levels: Levels,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub takes_dead_letters: bool,
    pub durability: Durability,
    pub flush_messages: Option<u64>,
    pub flush_interval: Option<Duration>,
    /// `None` if no layer sets it; the default depends on the number of replicas.
    pub min_insync_replicas: Option<u16>,
    /// `None` if no layer sets it.
    pub unclean_leader_election: Option<bool>,
    /// Only `Image::topic_config` sets it, since the controller decides when a topic becomes tiered.
    pub tiered: Option<TieredTopic>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TieredTopic {
    /// As `Topic::tiered_since`.
    pub since: u64,
    /// `None` is no limit.
    pub local_retention_ms: Option<i64>,
    pub local_retention_bytes: Option<u64>,
    pub is_copy_disabled: bool,
}

impl TieredTopic {
    pub fn resolve(layers: &Layers, since: u64, topic: &TopicConfig) -> Self {
        // -2 stands for the topic's whole retention.
        let local = |name| Some(layers.get::<i64>(name)).filter(|&limit| limit != -2);
        let (whole_ms, whole_bytes) =
            if topic.deletes { (topic.retention_ms, topic.retention_bytes) } else { (None, None) };
        Self {
            since,
            local_retention_ms: local("local.retention.ms").map_or(whole_ms, |ms| (ms >= 0).then_some(ms)),
            local_retention_bytes: local("local.retention.bytes")
                .map_or(whole_bytes, |bytes| bytes.try_into().ok()),
            is_copy_disabled: layers.get("remote.log.copy.disable"),
        }
    }
}

impl TopicConfig {
    /// What a batch must satisfy to be written.
    pub fn batch_rules(&self) -> Rules {
        Rules {
            max_bytes: self.max_message_bytes,
            requires_key: self.compacted,
            log_append_time: self.log_append_time,
            timestamp_before_max_ms: self.timestamp_before_max_ms,
            timestamp_after_max_ms: self.timestamp_after_max_ms,
            allows_zstd: true,
            codec: self.codec,
            levels: self.levels,
        }
    }

    pub fn resolve(layers: &Layers) -> Self {
        let has_policy = |wanted| items(&layers.get::<String>("cleanup.policy")).any(|it| it == wanted);
        Self {
            segment_bytes: layers
                .explicit("internal.segment.bytes")
                .unwrap_or_else(|| layers.get("segment.bytes")),
            segment_ms: layers.get("segment.ms"),
            segment_jitter_ms: layers.get("segment.jitter.ms"),
            index_interval_bytes: layers.get("index.interval.bytes"),
            max_message_bytes: layers.get("max.message.bytes"),
            takes_dead_letters: layers.get("errors.deadletterqueue.group.enable"),
            compacted: has_policy("compact"),
            deletes: has_policy("delete"),
            retention_ms: Some(layers.get("retention.ms")).filter(|&ms| ms >= 0),
            retention_bytes: layers.get::<i64>("retention.bytes").try_into().ok(),
            min_dirty_ratio: layers.get("min.cleanable.dirty.ratio"),
            min_compaction_lag_ms: layers.get("min.compaction.lag.ms"),
            max_compaction_lag_ms: layers.get("max.compaction.lag.ms"),
            delete_retention_ms: layers.get("delete.retention.ms"),
            codec: match &*layers.get::<String>("compression.type") {
                "producer" => None,
                "uncompressed" => Some(Codec::None),
                name => Some(parse(name)),
            },
            levels: Levels {
                gzip: layers.get("compression.gzip.level"),
                zstd: layers.get("compression.zstd.level"),
            },
            log_append_time: layers.get::<String>("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: layers.get("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: layers.get("message.timestamp.after.max.ms"),
            durability: Durability::of(layers.get("write.caching"), layers.limit("flush.messages")),
            flush_messages: layers.limit("flush.messages"),
            flush_interval: layers.limit("flush.ms").map(Duration::from_millis),
            min_insync_replicas: layers
                .explicit("min.insync.replicas")
                .map(|count: u32| count.try_into().unwrap_or(u16::MAX)),
            unclean_leader_election: layers.explicit("unclean.leader.election.enable"),
            tiered: None,
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::resolve(&Layers::default())
    }
}
