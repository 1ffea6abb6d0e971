//! What brokers say of their own replicas: offsets and sizes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cluster::client::{Cluster, Topic};
use futures_util::future::join_all;
use serde::Serialize;
use wire::inspect::{DescribeReplicasRequest, ReplicaDescription};
use wire::{NodeId, PartitionId};

use super::kafka;

/// Has an entry for each broker that answered.
pub type Reports = BTreeMap<NodeId, BTreeMap<PartitionId, ReplicaDescription>>;

pub async fn ask(cluster: &Cluster, topics: &[Topic]) -> Reports {
    let is_kafka = cluster.is_kafka().await.unwrap_or_default();
    let request = DescribeReplicasRequest { topics: topics.iter().map(|topic| topic.id).collect() };
    let partitions = topics.iter().flat_map(|topic| &topic.partitions);
    let brokers: BTreeSet<_> = partitions.flat_map(|partition| &partition.replica_nodes).collect();
    let ask = async |&broker| {
        let replicas = if is_kafka {
            kafka::replicas(cluster, broker, topics).await?
        } else {
            let answer = cluster.call(broker, &request, Duration::ZERO).await.ok();
            answer.filter(|answer| !answer.error_code.is_error())?.replicas
        };
        Some((broker, replicas.into_iter().map(|replica| (replica.partition, replica)).collect()))
    };
    join_all(brokers.into_iter().map(ask)).await.into_iter().flatten().collect()
}

/// `None` where the brokers have not said.
pub fn size_of(replica: &ReplicaDescription) -> Option<u64> {
    Some(replica.size_bytes).filter(|&size| size != kafka::UNKNOWN_SIZE)
}

/// A topic's size. Both fields are `None` unless some replica of every partition has reported its size.
#[derive(Clone, Copy, Serialize)]
pub struct Size {
    /// One copy: the largest replica of each partition.
    pub size_bytes: Option<u64>,
    /// All the replicas that have reported.
    pub disk_bytes: Option<u64>,
}

impl Size {
    pub fn of(topic: &Topic, reports: &Reports) -> Self {
        let partitions = Vec::from_iter(topic.partitions.iter().map(|partition| {
            let id = PartitionId { topic: topic.id, index: partition.partition_index };
            let replicas = partition.replica_nodes.iter().filter_map(|broker| reports.get(broker)?.get(&id));
            Vec::from_iter(replicas.filter_map(size_of))
        }));
        let size_bytes: Option<u64> = partitions.iter().map(|sizes| sizes.iter().max()).sum();
        Self { size_bytes, disk_bytes: size_bytes.map(|_| partitions.iter().flatten().sum()) }
    }
}
