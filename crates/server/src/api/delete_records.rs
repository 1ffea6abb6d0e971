use std::sync::Arc;

use broker::replication::Replica;
use cluster::metadata::{Image, is_internal};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use wire::kafka::{
    DeleteRecordsPartition, DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse,
    DeleteRecordsTopicResult,
};
use wire::{ErrorCode, Offset, platform};

use super::broker::admin_timeout;
use super::{Broker, Caller, Handler, Reply};

type Begun = Result<(Arc<Replica>, oneshot::Receiver<()>), ErrorCode>;

impl Handler<Broker> for DeleteRecordsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<DeleteRecordsResponse> {
        let (image, deadline) = (broker.replicas.image(), platform::now() + admin_timeout(self.timeout_ms));
        let (mut topics, mut count) = (Vec::new(), 0);
        for topic in self.topics {
            let mut partitions = Vec::new();
            for asked in &topic.partitions {
                let (index, begun) = (asked.partition_index, begin(broker, &image, &topic.name, asked).await);
                if begun.is_ok() {
                    let (name, offset) = (&topic.name, asked.offset);
                    caller.audit(format_args!(
                        "did Delete on Topic {name:?}: records of partition {index} before {offset}"
                    ));
                }
                partitions.push((index, begun));
            }
            count += 1 + partitions.len();
            topics.push((topic.name, partitions));
        }
        let respond = async move {
            let mut response = DeleteRecordsResponse::default();
            for (name, begun) in topics {
                let mut partitions = Vec::new();
                for (partition_index, begun) in begun {
                    let outcome = finish(begun, deadline.into()).await;
                    let (low_watermark, error_code) = (outcome.ok(), outcome.err().unwrap_or_default());
                    partitions.push(DeleteRecordsPartitionResult {
                        partition_index,
                        low_watermark,
                        error_code,
                    });
                }
                response.topics.push(DeleteRecordsTopicResult { name, partitions });
            }
            response
        };
        Reply::Later(count * 4 * size_of::<Begun>(), Box::pin(respond))
    }
}

async fn begin(broker: &Broker, image: &Image, topic: &str, asked: &DeleteRecordsPartition) -> Begun {
    let replica = broker.replica_named(image, topic, asked.partition_index);
    if is_internal(topic) && replica.as_ref().err() != Some(&ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    }
    let replica = replica?;
    let done = replica.delete_records((asked.offset != -1).then_some(Offset(asked.offset)))?;
    Ok((replica, done))
}

async fn finish(begun: Begun, deadline: Instant) -> Result<Offset, ErrorCode> {
    let (replica, done) = begun?;
    match timeout_at(deadline, done).await {
        Ok(Ok(())) => replica.snapshot().start().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        Ok(Err(_)) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        Err(_) => Err(ErrorCode::REQUEST_TIMED_OUT),
    }
}
