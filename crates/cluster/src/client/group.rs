//! A client's requests to one group's coordinator.

use std::collections::BTreeMap;

use wire::kafka::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetFetchRequest,
    OffsetFetchRequestGroup,
};
use wire::{ApiError, ErrorCode, NodeId, Offset, PartitionId, Request, TopicId};

use super::{Cluster, ClusterError, Coordinator};

/// By topic name and partition index.
pub type Offsets = BTreeMap<(String, i32), Offset>;

pub struct Group<'a> {
    pub id: String,
    pub(super) cluster: &'a Cluster,
    coordinator: Coordinator<'a>,
}

impl<'a> Group<'a> {
    pub fn new(cluster: &'a Cluster, id: &str) -> Self {
        Self { id: id.into(), cluster, coordinator: Coordinator::of_group(cluster, id) }
    }

    pub fn cluster(&self) -> &'a Cluster {
        self.cluster
    }

    /// The broker that last answered.
    pub fn coordinator(&self) -> Option<NodeId> {
        self.coordinator.node()
    }

    /// Repeats the request until `judge` accepts a response or returns an error that is not retriable.
    pub async fn call<R: Request, T>(
        &self,
        request: &R,
        judge: impl Fn(R::Response) -> Result<T, ApiError>,
    ) -> Result<T, ClusterError> {
        self.coordinator.call(request, judge).await
    }

    pub fn verdict(&self, code: ErrorCode, message: Option<String>) -> Result<(), ApiError> {
        let why = || message.unwrap_or_else(|| format!("the coordinator of group {} refused", self.id));
        if code.is_error() { Err(code.because(why())) } else { Ok(()) }
    }

    pub async fn offsets(&self) -> Result<Offsets, ClusterError> {
        let groups = vec![OffsetFetchRequestGroup { group_id: self.id.clone(), ..Default::default() }];
        let request = OffsetFetchRequest { groups, ..Default::default() };
        let group = self.call(&request, |mut response| {
            let group = response.groups.pop().unwrap_or_default();
            self.verdict(group.error_code, None).map(|()| group)
        });
        let (topics, mut offsets) = (group.await?.topics, Offsets::new());
        let names = self.topic_names().await?;
        for topic in &topics {
            // An older Kafka answers with the name, and without the id.
            let given = Some(&topic.name).filter(|name| !name.is_empty());
            let Some(name) = given.or(names.get(&topic.topic_id)) else { continue };
            offsets.extend(
                topic.partitions.iter().map(|it| ((name.clone(), it.partition_index), it.committed_offset)),
            );
        }
        Ok(offsets)
    }

    pub(super) async fn topic_names(&self) -> Result<BTreeMap<TopicId, String>, ClusterError> {
        let known = self.cluster.retry(async || self.cluster.metadata(None, false).await).await?.topics;
        Ok(known.into_iter().filter_map(|it| Some((it.topic_id, it.name?))).collect())
    }

    /// `member` is a member id and its epoch. Without a member, the group must be empty.
    pub async fn commit(
        &self,
        member: Option<(&str, i32)>,
        offsets: impl IntoIterator<Item = (PartitionId, Offset)>,
    ) -> Result<(), ClusterError> {
        // An older Kafka takes the name in place of the id.
        let needs_names = member.is_none() && self.cluster.is_kafka().await?;
        let names = if needs_names { self.topic_names().await? } else { BTreeMap::new() };
        let topics = offsets.into_iter().map(|(id, committed_offset)| OffsetCommitRequestTopic {
            name: names.get(&id.topic).cloned().unwrap_or_default(),
            topic_id: id.topic,
            partitions: vec![OffsetCommitRequestPartition {
                partition_index: id.index,
                committed_offset,
                ..Default::default()
            }],
        });
        let (member_id, epoch) = member.unwrap_or(("", -1));
        let request = OffsetCommitRequest {
            group_id: self.id.clone(),
            generation_id_or_member_epoch: epoch,
            member_id: member_id.into(),
            topics: topics.collect(),
            ..Default::default()
        };
        self.call(&request, |response| {
            let mut partitions = response.topics.iter().flat_map(|it| &it.partitions);
            partitions.try_for_each(|it| self.verdict(it.error_code, None))
        })
        .await
    }
}
