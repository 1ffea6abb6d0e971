//! Finds the settings that are accepted, and yet would have no effect.

use cluster::client::{Cluster, Topic};
use cluster::config::{self, Layers, Settings, TopicConfig};
use wire::kafka::CreatableTopicResult;

use super::Proposal;
use super::layers::TopicLayers;
use crate::cli::configs::{self, Edits};
use crate::cli::output::{counted, shown};

const OF_COMPACTION: [&str; 4] =
    ["delete.retention.ms", "max.compaction.lag.ms", "min.cleanable.dirty.ratio", "min.compaction.lag.ms"];
const OF_TIERING: [&str; 3] = ["local.retention.bytes", "local.retention.ms", "remote.log.copy.disable"];

/// A topic as it will be.
struct Subject<'a> {
    name: &'a str,
    layers: Layers<'a>,
    copies: usize,
    is_kafka: bool,
}

impl Proposal {
    /// One sentence for each setting of these topics that is set in vain. Each topic comes with its number of replicas.
    pub async fn without_effect(&self, cluster: &Cluster, topics: &[(&Topic, usize)]) -> Vec<String> {
        let is_kafka = cluster.is_kafka().await.unwrap_or_default();
        let names = Vec::from_iter(topics.iter().map(|(topic, _)| &*topic.name));
        let described =
            configs::describe(cluster, None, configs::TOPIC, &names, &[]).await.unwrap_or_default();
        let mut notes = Vec::new();
        for &(Topic { name, .. }, copies) in topics {
            let (Some(Ok(described)), Some(edits)) = (described.get(name), self.topics.get(name)) else {
                continue;
            };
            let after = TopicLayers::of(described).after(self, name);
            notes.extend(Subject { name, layers: after.layers(), copies, is_kafka }.judge(edits.set_names()));
        }
        notes
    }
}

/// `given` names the topic's own settings. `defaults` are changes of the cluster's settings that are still to come.
pub fn of_new_topic<'a>(
    created: &CreatableTopicResult,
    given: impl Iterator<Item = &'a str>,
    defaults: &Edits,
    is_kafka: bool,
) -> Vec<String> {
    let (mut topic, mut cluster, mut node) = (Settings::new(), Settings::new(), Settings::new());
    for setting in created.configs.iter().flatten() {
        let Some(value) = setting.value.clone() else { continue };
        if setting.config_source == config::Source::Topic as i8 {
            topic.insert(setting.name.clone(), value);
        } else if let Some(name) = config::name_on_node(&setting.name) {
            node.insert(name.into(), value);
        }
    }
    // A user who may not read the topic's settings is not told any.
    if topic.is_empty() {
        return Vec::new();
    }
    defaults.apply_to(&mut cluster);
    let layers = Layers { topic: &topic, cluster: &cluster, node: &node, ..Layers::default() };
    Subject { name: &created.name, layers, copies: created.replication_factor.max(1) as usize, is_kafka }
        .judge(given)
}

pub fn of_broker_settings(edits: &Edits, is_kafka: bool) -> Vec<String> {
    let judge = |name| match is_kafka {
        true if !config::is_kafka_broker_setting(name) => Some(format!(
            "{} has no effect unless a plugin reads it, because Kafka has no such setting",
            shown(name)
        )),
        false if config::is_unused(name) => Some(format!("{name} has no effect in Highwater")),
        _ => None,
    };
    edits.set_names().filter_map(judge).collect()
}

impl Subject<'_> {
    fn judge<'a>(&self, settings: impl Iterator<Item = &'a str>) -> Vec<String> {
        let config = TopicConfig::resolve(&self.layers);
        let Self { name, copies, .. } = *self;
        let judge = |setting| match setting {
            "min.insync.replicas" if usize::from(config.min_insync_replicas?) > copies => Some(format!(
                "{setting} acts as {copies} on topic {name}, which has only {}",
                counted(copies, "replica")
            )),
            _ => Some(format!("{setting} has no effect on topic {name}: {}", self.why(&config, setting)?)),
        };
        settings.filter_map(judge).collect()
    }

    fn why(&self, config: &TopicConfig, setting: &str) -> Option<String> {
        let codec = setting.strip_prefix("compression.").and_then(|rest| rest.strip_suffix(".level"));
        let syncs_every_commit = !self.is_kafka && config.durability.is_synced();
        Some(match setting {
            _ if !self.is_kafka && config::is_unused(setting) => {
                "Highwater only stores it, for Kafka's tools".into()
            }
            "retention.ms" | "retention.bytes" if !config.deletes => "its cleanup.policy lacks delete".into(),
            _ if OF_COMPACTION.contains(&setting) && !config.compacted => {
                "its cleanup.policy lacks compact".into()
            }
            _ if OF_TIERING.contains(&setting)
                && !config::is_on(self.layers.topic, "remote.storage.enable") =>
            {
                "it lacks remote.storage.enable=true".into()
            }
            "flush.ms" | "flush.messages" if syncs_every_commit && config.flush_messages != Some(1) => {
                "without write.caching=true, every commit is synced".into()
            }
            _ if codec.is_some() && codec != config.codec.map(|it| it.name()) => {
                format!("its compression.type is not {}", codec?)
            }
            _ => return None,
        })
    }
}
