//! `highwater consume --group`: membership of a consumer group (KIP-848).

use std::collections::{BTreeMap, BTreeSet};

use cluster::client::{Cluster, ClusterError, Group, Topic};
use wire::kafka::{ConsumerGroupHeartbeatRequest, TopicIdPartitions};
use wire::platform::os;
use wire::{ErrorCode, Offset, PartitionId, TopicId, Uuid};

use crate::cli::{Failure, Outcome, groups, output};

const LEAVING: i32 = -1;
/// How long this member may take to revoke a partition, as when nobody reads its output.
const REBALANCE_TIMEOUT_MS: i32 = 300_000;

pub struct Member<'a> {
    group: Group<'a>,
    topic: (String, TopicId),
    id: String,
    epoch: i32,
    pub partitions: BTreeSet<i32>,
    /// The committed offsets of the member's partitions, where they have any.
    pub committed: BTreeMap<i32, Offset>,
}

impl<'a> Member<'a> {
    /// The member joins with its first heartbeat.
    pub async fn new(cluster: &'a Cluster, id: &str, topic: &Topic) -> Outcome<Self> {
        let group = Group::new(cluster, id);
        let found = groups::look_up(&group).await?;
        if found.as_ref().is_some_and(|it| it.is_share()) {
            return Err(Failure::refused(format!(
                "group {id} is a share group; join it with --share-group, or choose another name"
            )));
        }
        if found.is_some_and(|it| it.protocol == "classic" && !it.members.is_empty()) {
            return Err(Failure::refused(format!(
                "group {id} has members that use the classic protocol, and joining would replace their assignor; \
                 use another group"
            )));
        }
        Ok(Self {
            group,
            topic: (topic.name.clone(), topic.id),
            id: Uuid::random(&*os::platform().host).to_string(),
            epoch: 0,
            partitions: BTreeSet::new(),
            committed: BTreeMap::new(),
        })
    }

    /// Commits the offsets that have changed.
    pub async fn commit(&mut self, mut positions: BTreeMap<i32, Offset>) -> Outcome {
        positions.retain(|index, next| self.committed.get(index) != Some(next));
        if positions.is_empty() {
            return Ok(());
        }
        let offsets =
            positions.iter().map(|(&index, &next)| (PartitionId { topic: self.topic.1, index }, next));
        match self.group.commit(Some((&self.id, self.epoch)), offsets).await {
            Ok(()) => self.committed.append(&mut positions),
            Err(error) => self.start_over(error)?,
        }
        Ok(())
    }

    /// Commit all that has been read before calling this, since the response may revoke any partition.
    pub async fn heartbeat(&mut self) -> Outcome {
        let partitions = Vec::from_iter(self.partitions.iter().copied());
        let owned =
            (!partitions.is_empty()).then_some(TopicIdPartitions { topic_id: self.topic.1, partitions });
        let request = ConsumerGroupHeartbeatRequest {
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            subscribed_topic_names: Some(vec![self.topic.0.clone()]),
            topic_partitions: Some(Vec::from_iter(owned)),
            ..self.request(self.epoch)
        };
        let judged = self
            .group
            .call(&request, |it| self.group.verdict(it.error_code, it.error_message.clone()).map(|()| it));
        let response = match judged.await {
            Ok(response) => response,
            Err(error) => return self.start_over(error),
        };
        self.epoch = response.member_epoch;
        let Some(assignment) = response.assignment else { return Ok(()) };
        let own = assignment.topic_partitions.into_iter().filter(|it| it.topic_id == self.topic.1);
        let partitions = own.flat_map(|it| it.partitions).collect();
        if self.partitions != partitions {
            let offsets =
                self.group.offsets().await?.into_iter().filter(|((topic, _), _)| *topic == self.topic.0);
            (self.partitions, self.committed) =
                (partitions, offsets.map(|((_, index), next)| (index, next)).collect());
        }
        Ok(())
    }

    /// Whether the member has its whole target assignment.
    pub async fn has_its_share(&self) -> Outcome<bool> {
        let members = groups::look_up(&self.group).await?.map(|it| it.members).unwrap_or_default();
        Ok(members.iter().any(|it| it.id == self.id && it.has_its_share))
    }

    pub async fn leave(&self) -> Outcome {
        let request = self.request(LEAVING);
        let left = self.group.call(&request, |response| match response.error_code {
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::GROUP_ID_NOT_FOUND => Ok(()),
            code => self.group.verdict(code, response.error_message),
        });
        Ok(left.await?)
    }

    fn request(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        let (group_id, member_id) = (self.group.id.clone(), self.id.clone());
        ConsumerGroupHeartbeatRequest { group_id, member_id, member_epoch, ..Default::default() }
    }

    /// If the group has evicted this member, drops its partitions so that it joins again. Other errors are
    /// returned.
    fn start_over(&mut self, error: ClusterError) -> Outcome {
        const EVICTIONS: [ErrorCode; 3] =
            [ErrorCode::UNKNOWN_MEMBER_ID, ErrorCode::FENCED_MEMBER_EPOCH, ErrorCode::STALE_MEMBER_EPOCH];
        if !matches!(&error, ClusterError::Refused(it) if EVICTIONS.contains(&it.code)) {
            return Err(error.into());
        }
        output::note("the group has dropped this member, so its latest records may be read again");
        (self.epoch, self.partitions) = (0, BTreeSet::new());
        Ok(())
    }
}
