//! What administrators are told of groups.

use cluster::metadata::{Image, Loss};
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
            let offsets = group.offsets.keys().filter_map(|(name, index)| {
                let topic = image.topics_by_name.get(name).filter(|topic| topic.tiered_since > 0)?;
                let committed = group.offset(topic, *index)?;
                Some(GroupOffset {
                    partition: PartitionId { topic: topic.id, index: *index },
                    offset: committed.cut_to(image, *index).unwrap_or(committed.offset),
                    metadata: committed.metadata.clone(),
                })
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
                .offsets
                .iter()
                .map(|(partition, it)| {
                    (partition.clone(), it.cut_to(image, partition.1).unwrap_or(it.offset))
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

    /// The groups whose committed offset in `partition` shows that they had read lost records.
    pub fn readers_of(&self, partition: &NamedPartition, loss: &Loss) -> Vec<(String, Offset)> {
        let read_past = |(id, group): (&String, &Group)| {
            let committed = group.offsets.get(partition)?;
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
