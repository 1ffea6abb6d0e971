//! The values behind a topic's settings, from which the settings after a change follow.

use cluster::config::{Layers, Settings, Source};
use wire::kafka::DescribeConfigsResourceResult;

use super::Proposal;

#[derive(Clone, Default)]
pub struct TopicLayers {
    topic: Settings,
    broker: Settings,
    cluster: Settings,
    node: Settings,
}

impl TopicLayers {
    /// From a description with synonyms.
    pub fn of(described: &[DescribeConfigsResourceResult]) -> Self {
        let layer = |source: Source| {
            let synonyms = described.iter().flat_map(|setting| &setting.synonyms);
            let given = synonyms.filter(|synonym| synonym.source == source as i8);
            given.filter_map(|synonym| Some((synonym.name.clone(), synonym.value.clone()?))).collect()
        };
        Self {
            topic: layer(Source::Topic),
            broker: layer(Source::Broker),
            cluster: layer(Source::Cluster),
            node: layer(Source::Node),
        }
    }

    /// The same defaults, under a topic that has these settings.
    pub fn with_own(&self, settings: &[(&str, &str)]) -> Self {
        Self {
            topic: settings.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            ..self.clone()
        }
    }

    pub fn after(&self, proposal: &Proposal, topic: &str) -> Self {
        let mut after = self.clone();
        proposal.topics.get(topic).into_iter().for_each(|edits| edits.apply_to(&mut after.topic));
        proposal.defaults.apply_to(if proposal.broker.is_some() {
            &mut after.broker
        } else {
            &mut after.cluster
        });
        after
    }

    pub fn layers(&self) -> Layers<'_> {
        Layers { topic: &self.topic, broker: &self.broker, cluster: &self.cluster, node: &self.node }
    }
}
