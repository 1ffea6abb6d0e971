use std::collections::BTreeMap;
use std::sync::Arc;

use log::LogDir;
use wire::kafka::{
    DescribeLogDirsPartition, DescribeLogDirsRequest, DescribeLogDirsResponse, DescribeLogDirsResult,
    DescribeLogDirsTopic,
};
use wire::{ErrorCode, PartitionId};

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for DescribeLogDirsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeLogDirsResponse> {
        let (image, dirs) = (broker.replicas.newest_image(), broker.replicas.dirs());
        let replicas: BTreeMap<_, _> = match &self.topics {
            None => broker.replicas.all().into_iter().map(|it| (it.id, it)).collect(),
            Some(topics) => (topics.iter())
                .filter_map(|it| Some((image.topics_by_name.get(&it.topic)?.id, &it.partitions)))
                .flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index }))
                .filter_map(|id| Some((id, broker.replicas.get(id)?)))
                .collect(),
        };
        let mut results = Vec::new();
        for dir in dirs {
            results.push(describe(dir).await);
        }
        for (id, replica) in replicas {
            let log = replica.snapshot().log;
            let (dir, size) = (log.dir().clone(), log.size());
            let result = dirs.iter().position(|it| Arc::ptr_eq(it, &dir)).map(|index| &mut results[index]);
            let result = result.filter(|it| !it.error_code.is_error());
            let Some((result, topic)) = result.zip(image.topics.get(&id.topic)) else { continue };
            if result.topics.last().is_none_or(|it| it.name != topic.name) {
                result.topics.push(DescribeLogDirsTopic { name: topic.name.clone(), partitions: Vec::new() });
            }
            // The offset lag stays 0. Kafka measures it against the replica's own high watermark, which never
            // passes the log end.
            let partition = DescribeLogDirsPartition {
                partition_index: id.index,
                partition_size: size.cast_signed(),
                ..DescribeLogDirsPartition::default()
            };
            result.topics.last_mut().expect("it was just added").partitions.push(partition);
        }
        Reply::Now(DescribeLogDirsResponse { results, ..DescribeLogDirsResponse::default() })
    }
}

async fn describe(dir: &LogDir) -> DescribeLogDirsResult {
    let mut result =
        DescribeLogDirsResult { log_dir: dir.path().display().to_string(), ..Default::default() };
    let bytes = |count: u64| count.try_into().unwrap_or(i64::MAX);
    match if dir.is_failed() { None } else { dir.space().await.ok() } {
        Some(space) => {
            (result.total_bytes, result.usable_bytes) = (bytes(space.total), bytes(space.available))
        }
        None => result.error_code = ErrorCode::KAFKA_STORAGE_ERROR,
    }
    result
}
