//! AlterReplicaLogDirs (KIP-113). The answer comes when the move has begun, and DescribeLogDirs shows when it is done.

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
                    let error_code =
                        relocate(broker, dir, &topic.name, partition_index).await.err().unwrap_or_default();
                    partitions.push(AlterReplicaLogDirPartitionResult { partition_index, error_code });
                }
                response.results.push(AlterReplicaLogDirTopicResult { topic_name: topic.name, partitions });
            }
        }
        Reply::Now(response)
    }
}

async fn relocate(
    broker: &Broker,
    dir: Option<&Arc<LogDir>>,
    topic: &str,
    index: i32,
) -> Result<(), ErrorCode> {
    let dir = dir.ok_or(ErrorCode::LOG_DIR_NOT_FOUND)?;
    match broker.replica_named(&broker.replicas.image(), topic, index) {
        _ if dir.is_failed() => Err(ErrorCode::KAFKA_STORAGE_ERROR),
        Ok(replica) => broker.replicas.relocate(&replica, dir).await,
        Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        // The tool retries this error until the reassignment has brought the replica here.
        Err(_) => Err(ErrorCode::REPLICA_NOT_AVAILABLE),
    }
}
