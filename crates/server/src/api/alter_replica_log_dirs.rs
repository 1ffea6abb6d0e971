//! AlterReplicaLogDirs. Confirms that replicas are in the requested directories, but never moves a replica.
//!
//! The request is needed because the rollback plan that `kafka-reassign-partitions` prints names every
//! replica's directory.

use std::path::Path;
use std::sync::Arc;

use log::LogDir;
use wire::ErrorCode;
use wire::kafka::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult, AlterReplicaLogDirsRequest,
    AlterReplicaLogDirsResponse,
};

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for AlterReplicaLogDirsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<Self::Response> {
        let mut response = AlterReplicaLogDirsResponse::default();
        for wanted in self.dirs {
            let dir = broker.replicas.dirs().iter().find(|it| it.path() == Path::new(&wanted.path));
            for topic in wanted.topics {
                let mut partitions = Vec::new();
                for partition_index in topic.partitions {
                    let error_code = confirm(broker, dir, &topic.name, partition_index).await;
                    partitions.push(AlterReplicaLogDirPartitionResult { partition_index, error_code });
                }
                response.results.push(AlterReplicaLogDirTopicResult { topic_name: topic.name, partitions });
            }
        }
        Reply::Now(response)
    }
}

async fn confirm(broker: &Broker, dir: Option<&Arc<LogDir>>, topic: &str, index: i32) -> ErrorCode {
    let Some(dir) = dir else { return ErrorCode::LOG_DIR_NOT_FOUND };
    match broker.replica_named(&broker.replicas.image(), topic, index) {
        _ if dir.is_failed() => ErrorCode::KAFKA_STORAGE_ERROR,
        Ok(replica) if Arc::ptr_eq(replica.snapshot().log.dir(), dir) => ErrorCode::NONE,
        Ok(_) => ErrorCode::POLICY_VIOLATION,
        Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        // The tool retries this error until the reassignment has brought the replica here.
        Err(_) => ErrorCode::REPLICA_NOT_AVAILABLE,
    }
}
