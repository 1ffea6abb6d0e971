//! A restore point, which answers the questions that a mirror would ask a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use cluster::config::{self, Layers, Scope, Source};
use wire::kafka::{
    DescribeConfigsResourceResult, OffsetFetchResponseGroup, OffsetFetchResponsePartition,
    OffsetFetchResponseTopic,
};
use wire::tiering::{ArchiveId, GroupOffset, PointEnd, PointId, PointTopic, RestorePoint};
use wire::{NodeId, Offset};

use crate::mirror::client::{Edge, Layout, Route, SourceTopic};
use crate::mirror::source::{Described, GroupKind};
use crate::mirror::trouble::Trouble;

/// The bucket stands for a cluster with this one broker.
const BROKER: NodeId = NodeId(0);

pub struct Point {
    pub id: PointId,
    /// Its topics and groups are sorted by name.
    pub stored: RestorePoint,
    pub layout: Arc<Layout>,
}

impl Point {
    pub fn new(id: PointId, mut stored: RestorePoint) -> Self {
        stored.topics.sort_by(|a, b| a.name.cmp(&b.name));
        stored.groups.sort_by(|a, b| (&a.id, a.is_share).cmp(&(&b.id, b.is_share)));
        let topic = |topic: &PointTopic| {
            let partitions =
                topic.partitions.iter().map(|end| (Some(BROKER), Some(end.leader_epoch))).collect();
            (topic.name.clone(), SourceTopic { id: topic.id, is_internal: false, partitions })
        };
        let topics = stored.topics.iter().map(topic).collect();
        let layout =
            Arc::new(Layout { cluster_id: stored.cluster_id.clone(), brokers: vec![BROKER], topics });
        Self { id, stored, layout }
    }

    pub fn topic(&self, name: &str) -> Result<&PointTopic, Trouble> {
        let place = self.stored.topics.binary_search_by(|topic| topic.name.as_str().cmp(name));
        place.map(|place| &self.stored.topics[place]).map_err(|_| moved_on())
    }

    /// As a cluster's leader does, it refuses a route of another leader epoch. The copy is then matched anew.
    pub fn end(&self, route: &Route) -> Result<(ArchiveId, PointEnd), Trouble> {
        let topic = self.topic(&route.topic)?;
        let end = topic.partitions.get(route.index as usize);
        let end = end.filter(|end| topic.id == route.topic_id && Some(end.leader_epoch) == route.epoch);
        end.map(|&end| (ArchiveId { partition: end.partition, since: topic.since }, end)).ok_or_else(moved_on)
    }

    pub fn offset(&self, route: &Route, edge: Edge) -> Result<Offset, Trouble> {
        let (_, end) = self.end(route)?;
        // What is open at a point stays so, and the promotion aborts it.
        Ok(if matches!(edge, Edge::Start) { end.start } else { end.end })
    }

    pub fn settings(&self, name: &str) -> Described {
        let topic = self.topic(name)?;
        let all = topic.inherited.clone().into_iter().chain(topic.settings.clone()).collect();
        let described = config::describe(Scope::Topic, &Layers { topic: &all, ..Layers::default() });
        let result = |setting: config::Described| DescribeConfigsResourceResult {
            name: setting.name.into(),
            value: setting.value,
            config_source: if topic.inherited.contains_key(setting.name) {
                Source::Node
            } else {
                setting.source
            } as i8,
            ..Default::default()
        };
        Ok(described.into_iter().map(result).collect())
    }

    pub fn sizes(&self) -> BTreeMap<String, i64> {
        let bytes = |topic: &PointTopic| {
            topic.partitions.iter().fold(0i64, |sum, it| sum.saturating_add_unsigned(it.bytes))
        };
        self.stored.topics.iter().map(|topic| (topic.name.clone(), bytes(topic))).collect()
    }

    pub fn group_ids(&self) -> Vec<(String, GroupKind)> {
        let kind = |is_share| if is_share { GroupKind::Share } else { GroupKind::Consumer };
        self.stored.groups.iter().map(|group| (group.id.clone(), kind(group.is_share))).collect()
    }

    pub fn group_offsets(&self, id: &str, kind: GroupKind) -> OffsetFetchResponseGroup {
        let place = self
            .stored
            .groups
            .binary_search_by(|group| (&*group.id, group.is_share).cmp(&(id, kind == GroupKind::Share)));
        let topic = |stored: &GroupOffset| OffsetFetchResponseTopic {
            topic_id: stored.partition.topic,
            partitions: vec![OffsetFetchResponsePartition {
                partition_index: stored.partition.index,
                committed_offset: stored.offset,
                metadata: Some(stored.metadata.clone()),
                ..Default::default()
            }],
            ..Default::default()
        };
        let topics = place.iter().flat_map(|&place| &self.stored.groups[place].offsets).map(topic).collect();
        OffsetFetchResponseGroup { group_id: id.into(), topics, ..Default::default() }
    }
}

fn moved_on() -> Trouble {
    Trouble::passing("the mirror has moved on to a later restore point")
}
