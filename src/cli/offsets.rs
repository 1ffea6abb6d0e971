//! Looks up offsets of many partitions with one request to their broker.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::Cluster;
use wire::kafka::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use wire::{NodeId, Offset};

/// By topic name and index. `None` if no record is that new. A partition that cannot be read is missing.
pub type Found = BTreeMap<(String, i32), Option<Offset>>;

/// As whom the client asks.
#[derive(Clone, Copy)]
pub enum Role {
    /// Only the leader answers, and the latest offset is the high watermark.
    Consumer = -1,
    /// Any replica answers, and the latest offset is its log's end.
    Debugger = -2,
}

/// `wanted` holds each partition's topic, its index and the timestamp to look for.
pub async fn list<'a>(
    cluster: &Cluster,
    broker: NodeId,
    role: Role,
    wanted: impl IntoIterator<Item = (&'a str, i32, i64)>,
) -> Found {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (topic, partition_index, timestamp) in wanted {
        let partition = ListOffsetsPartition { partition_index, timestamp, ..Default::default() };
        topics.entry(topic).or_default().push(partition);
    }
    if topics.is_empty() {
        return Found::new();
    }
    let topics =
        topics.into_iter().map(|(name, partitions)| ListOffsetsTopic { name: name.into(), partitions });
    let timeout_ms = Cluster::ATTEMPT.as_millis() as i32;
    let request = ListOffsetsRequest {
        replica_id: role as i32,
        topics: topics.collect(),
        timeout_ms,
        ..Default::default()
    };
    let mut found = Found::new();
    for topic in cluster.call(broker, &request, Duration::ZERO).await.unwrap_or_default().topics {
        let readable = topic.partitions.iter().filter(|it| !it.error_code.is_error());
        found.extend(readable.map(|it| ((topic.name.clone(), it.partition_index), it.offset)));
    }
    found
}
