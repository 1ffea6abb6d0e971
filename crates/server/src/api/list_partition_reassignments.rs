use std::collections::BTreeSet;
use std::sync::Arc;

use wire::PartitionId;
use wire::kafka::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, OngoingPartitionReassignment,
    OngoingTopicReassignment,
};

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for ListPartitionReassignmentsRequest {
    /// Partitions that are not being reassigned, or do not exist, are left out.
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<Self::Response> {
        let image = broker.replicas.image();
        let moving: BTreeSet<PartitionId> = match &self.topics {
            None => image.moving.iter().copied().collect(),
            Some(topics) => (topics.iter())
                .filter_map(|it| Some((image.topics_by_name.get(&it.name)?.id, &it.partition_indexes)))
                .flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index }))
                .filter(|id| image.moving.contains(id))
                .collect(),
        };
        let describe = |id: &PartitionId| {
            let partition = &image.partitions[id];
            OngoingPartitionReassignment {
                partition_index: id.index,
                replicas: partition.replicas.clone(),
                adding_replicas: partition.adding(),
                removing_replicas: partition.removing(),
            }
        };
        let moving = Vec::from_iter(moving);
        let topics = moving.chunk_by(|a, b| a.topic == b.topic).map(|ids| OngoingTopicReassignment {
            name: image.topics[&ids[0].topic].name.clone(),
            partitions: ids.iter().map(describe).collect(),
        });
        Reply::Now(ListPartitionReassignmentsResponse { topics: topics.collect(), ..Default::default() })
    }
}
