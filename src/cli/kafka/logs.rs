//! One Kafka broker's replicas and disks.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError, Topic};
use wire::inspect::ReplicaDescription;
use wire::kafka::{DescribableLogDirTopic, DescribeLogDirsRequest, DescribeLogDirsResult, EARLIEST, LATEST};
use wire::{NodeId, PartitionId};

use crate::cli::offsets::{self, Role};

/// Kafka tells sizes only to a user who may describe the cluster.
pub const UNKNOWN_SIZE: u64 = u64::MAX;

/// Empty if the user may not describe the cluster.
pub async fn directories(
    cluster: &Cluster,
    broker: NodeId,
    topics: Option<Vec<DescribableLogDirTopic>>,
) -> Result<Vec<DescribeLogDirsResult>, ClusterError> {
    Ok(cluster.call(broker, &DescribeLogDirsRequest { topics }, Duration::ZERO).await?.results)
}

/// By topic name and index.
pub fn sizes(directories: &[DescribeLogDirsResult]) -> BTreeMap<(&str, i32), u64> {
    let mut sizes = BTreeMap::new();
    for topic in directories.iter().flat_map(|directory| &directory.topics) {
        let current = topic.partitions.iter().filter(|it| !it.is_future_key);
        sizes.extend(current.map(|it| ((&*topic.name, it.partition_index), it.partition_size.max(0) as u64)));
    }
    sizes
}

/// `None` if the broker does not answer.
pub async fn replicas(
    cluster: &Cluster,
    broker: NodeId,
    topics: &[Topic],
) -> Option<Vec<ReplicaDescription>> {
    let all =
        topics.iter().flat_map(|topic| topic.partitions.iter().map(move |partition| (topic, partition)));
    let held = Vec::from_iter(all.filter(|(_, partition)| partition.replica_nodes.contains(&broker)));
    let asked = held.chunk_by(|(a, _), (b, _)| a.name == b.name).map(|of_topic| DescribableLogDirTopic {
        topic: of_topic[0].0.name.clone(),
        partitions: of_topic.iter().map(|(_, partition)| partition.partition_index).collect(),
    });
    let directories = directories(cluster, broker, Some(asked.collect())).await.ok()?;
    let sizes = sizes(&directories);

    let each = |timestamp| held.iter().map(move |(topic, it)| (&*topic.name, it.partition_index, timestamp));
    let starts = offsets::list(cluster, broker, Role::Debugger, each(EARLIEST)).await;
    let ends = offsets::list(cluster, broker, Role::Debugger, each(LATEST)).await;
    let led = each(LATEST).zip(&held).filter(|(_, (_, partition))| partition.leader_id == Some(broker));
    let watermarks = offsets::list(cluster, broker, Role::Consumer, led.map(|(wanted, _)| wanted)).await;

    let replicas = held.iter().filter_map(|(topic, partition)| {
        let index = partition.partition_index;
        let offset = |found: &offsets::Found| *found.get(&(topic.name.clone(), index))?;
        let log_start = offset(&starts)?;
        Some(ReplicaDescription {
            partition: PartitionId { topic: topic.id, index },
            log_start,
            log_end: offset(&ends)?,
            // A follower does not tell its high watermark.
            high_watermark: if partition.leader_id == Some(broker) {
                offset(&watermarks)?
            } else {
                log_start
            },
            size_bytes: sizes.get(&(&*topic.name, index)).copied().unwrap_or(UNKNOWN_SIZE),
            ..ReplicaDescription::default()
        })
    });
    Some(replicas.collect())
}
