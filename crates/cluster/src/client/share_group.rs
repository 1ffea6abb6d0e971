//! A client's requests about a share group's progress.

use std::collections::BTreeMap;

use wire::kafka::{
    AlterShareGroupOffsetsRequest, ApiVersionsRequest, DescribeShareGroupOffsetsRequest, NewShareOffset,
    NewShareOffsets, ShareGroupDescribeRequest, ShareOffsetsQuestion,
};
use wire::share::{DescribeShareStateRequest, SharePartitionSummary};
use wire::{ErrorCode, PartitionId, Request};

use super::group::Offsets;
use super::{ClusterError, Group};

impl Group<'_> {
    /// False during an upgrade from a release without share groups, which closes the connection on their requests.
    pub async fn knows_share_groups(&self) -> Result<bool, ClusterError> {
        // Kafka refuses this request from a client that does not name itself.
        let request = ApiVersionsRequest {
            client_software_name: "highwater".into(),
            client_software_version: env!("CARGO_PKG_VERSION").into(),
            ..ApiVersionsRequest::default()
        };
        let served = self.call(&request, |response| Ok(response.api_keys)).await?;
        Ok(served.iter().any(|served| served.api_key == ShareGroupDescribeRequest::KEY))
    }

    /// Empty if there is no such share group.
    pub async fn share_states(&self) -> Result<BTreeMap<PartitionId, SharePartitionSummary>, ClusterError> {
        let request = DescribeShareStateRequest { group_id: self.id.clone() };
        self.call(&request, |response| {
            self.verdict(response.error_code, Some(response.error_message))?;
            Ok(response.partitions.into_iter().map(|state| (state.partition, state)).collect())
        })
        .await
    }

    /// The oldest unfinished offset in each partition.
    pub async fn share_starts(&self) -> Result<Offsets, ClusterError> {
        if self.cluster.is_kafka().await? {
            return self.share_starts_in_kafka().await;
        }
        let (states, names) = (self.share_states().await?, self.topic_names().await?);
        let named = |(id, state): (PartitionId, SharePartitionSummary)| {
            Some(((names.get(&id.topic)?.clone(), id.index), state.start))
        };
        Ok(states.into_iter().filter_map(named).collect())
    }

    async fn share_starts_in_kafka(&self) -> Result<Offsets, ClusterError> {
        let groups = vec![ShareOffsetsQuestion { group_id: self.id.clone(), topics: None }];
        self.call(&DescribeShareGroupOffsetsRequest { groups }, |mut response| {
            let (group, mut starts) = (response.groups.pop().unwrap_or_default(), Offsets::new());
            if group.error_code != ErrorCode::GROUP_ID_NOT_FOUND {
                self.verdict(group.error_code, group.error_message)?;
            }
            for topic in group.topics {
                for partition in topic.partitions {
                    self.verdict(partition.error_code, partition.error_message)?;
                    let key = (topic.topic_name.clone(), partition.partition_index);
                    starts.extend(partition.start_offset.map(|start| (key, start)));
                }
            }
            Ok(starts)
        })
        .await
    }

    /// The group must have no members. If it does not exist, it is created as a share group.
    pub async fn set_share_starts(&self, starts: &Offsets) -> Result<(), ClusterError> {
        self.cluster.retry(async || self.try_set_share_starts(starts).await).await
    }

    /// As `set_share_starts`, but fails with a transient error while another change of the offsets is under way.
    pub async fn try_set_share_starts(&self, starts: &Offsets) -> Result<(), ClusterError> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (&(ref topic, partition_index), &start_offset) in starts {
            topics.entry(topic.clone()).or_default().push(NewShareOffset { partition_index, start_offset });
        }
        let topics =
            topics.into_iter().map(|(topic_name, partitions)| NewShareOffsets { topic_name, partitions });
        let request = AlterShareGroupOffsetsRequest { group_id: self.id.clone(), topics: topics.collect() };
        let outcome = self.call(&request, |response| {
            match self.verdict(response.error_code, response.error_message) {
                Err(busy) if busy.code == ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => return Ok(Err(busy)),
                verdict => verdict?,
            }
            let mut partitions = response.responses.into_iter().flat_map(|topic| topic.partitions);
            partitions
                .try_for_each(|partition| self.verdict(partition.error_code, partition.error_message))
                .map(Ok)
        });
        Ok(outcome.await??)
    }
}
