//! What administrators are told of groups.

use cluster::metadata::{Image, Loss, Topic};
use wire::consumer_protocol::CONSUMER;
use wire::kafka::{DescribedConsumerGroup, DescribedGroup, ListedGroup};
use wire::peer::NamedPartition;
use wire::tiering::{GroupOffset, GroupOffsets};
use wire::{ApiError, Offset, PartitionId};

use super::refusals::{is_not_a, not_found};
use super::{Group, Groups, Members};
use crate::coordinator::WriteBatch;

/// What a group's metrics are made of.
pub struct GroupSummary {
    pub id: String,
    pub members: usize,
    pub offsets: Vec<(NamedPartition, Offset)>,
}

impl Groups {
    /// The committed offsets in tiered topics, for a restore point.
    pub(crate) fn tiered_offsets(&self, image: &Image) -> Vec<GroupOffsets> {
        let of_group = |(id, group): (&String, &Group)| {
            let tiered = group.current_offsets(image).filter(|(topic, ..)| topic.tiered_since > 0);
            let offsets = tiered.map(|(topic, index, committed)| GroupOffset {
                partition: PartitionId { topic: topic.id, index },
                offset: committed.cut_to(image, index).unwrap_or(committed.offset),
                metadata: committed.metadata.clone(),
            });
            GroupOffsets { id: id.clone(), is_share: false, offsets: offsets.collect() }
        };
        self.groups.iter().map(of_group).filter(|group| !group.offsets.is_empty()).collect()
    }

    pub fn summaries(&self, image: &Image) -> Vec<GroupSummary> {
        let summary = |(id, group): (&String, &Group)| GroupSummary {
            id: id.clone(),
            members: match &group.members {
                Members::Classic(group) => group.size(),
                Members::Consumers(group) => group.size(),
            },
            offsets: group
                .current_offsets(image)
                .map(|(topic, index, it)| {
                    ((topic.name.clone(), index), it.cut_to(image, index).unwrap_or(it.offset))
                })
                .collect(),
        };
        self.groups.iter().map(summary).collect()
    }

    pub fn list(&self) -> Vec<ListedGroup> {
        let listed = self.groups.iter().map(|(id, group)| {
            let (group_type, protocol_type, state) = match &group.members {
                Members::Classic(group) => ("classic", &*group.protocol_type, group.state()),
                Members::Consumers(group) => ("consumer", CONSUMER, group.state()),
            };
            ListedGroup {
                group_id: id.clone(),
                protocol_type: protocol_type.into(),
                group_state: state.into(),
                group_type: group_type.into(),
            }
        });
        listed.chain(self.shares.list()).collect()
    }

    /// The groups whose committed offset in the topic shows that they had read lost records.
    pub fn readers_of(&self, topic: &Topic, loss: &Loss) -> Vec<(String, Offset)> {
        let read_past = |(id, group): (&String, &Group)| {
            let committed = group.offset(topic, loss.partition.index)?;
            let is_earlier = committed
                .leader_epoch
                .map_or(committed.committed_ms <= loss.time_ms, |it| it < loss.leader_epoch);
            (is_earlier && committed.offset > loss.from).then(|| (id.clone(), committed.offset))
        };
        self.groups.iter().filter_map(read_past).take(Loss::MAX_GROUPS).collect()
    }

    pub fn describe_classic(&self, id: &str) -> Result<DescribedGroup, ApiError> {
        match &self.groups.get(id).ok_or_else(|| not_found(id))?.members {
            Members::Classic(group) => Ok(group.describe()),
            Members::Consumers(_) => Err(is_not_a("classic", id)),
        }
    }

    pub fn describe_consumers(
        &self,
        batch: &WriteBatch,
        id: &str,
    ) -> Result<DescribedConsumerGroup, ApiError> {
        match &self.groups.get(id).ok_or_else(|| not_found(id))?.members {
            Members::Classic(_) => Err(is_not_a("consumer", id)),
            Members::Consumers(group) => Ok(group.describe(&batch.image)),
        }
    }
}
