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
            let target = broker.replicas.relocation_of(id);
            let log = replica.snapshot().log;
            let Some(topic) = image.topics.get(&id.topic).filter(|topic| !topic.is_deleted()) else {
                continue;
            };
            // The offset lag stays 0. Kafka measures it against the replica's own high watermark, which never
            // passes the log end.
            let current = DescribeLogDirsPartition {
                partition_index: id.index,
                partition_size: log.size().cast_signed(),
                ..DescribeLogDirsPartition::default()
            };
            // A copy of files has no offsets until it is complete.
            let future = DescribeLogDirsPartition {
                partition_index: id.index,
                offset_lag: log.end() - log.start(),
                is_future_key: true,
                ..DescribeLogDirsPartition::default()
            };
            for (dir, result) in dirs.iter().zip(&mut results).filter(|(_, it)| !it.error_code.is_error()) {
                if Arc::ptr_eq(dir, log.dir()) {
                    add(result, &topic.name, current.clone());
                } else if target.as_ref().is_some_and(|target| Arc::ptr_eq(dir, target)) {
                    add(result, &topic.name, future.clone());
                }
            }
        }
        Reply::Now(DescribeLogDirsResponse { results, ..DescribeLogDirsResponse::default() })
    }
}

fn add(result: &mut DescribeLogDirsResult, topic: &str, partition: DescribeLogDirsPartition) {
    match result.topics.last_mut().filter(|last| last.name == topic) {
        Some(last) => last.partitions.push(partition),
        None => result.topics.push(DescribeLogDirsTopic { name: topic.into(), partitions: vec![partition] }),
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
