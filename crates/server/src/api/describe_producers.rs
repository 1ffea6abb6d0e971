use std::collections::BTreeSet;
use std::sync::Arc;

use wire::ErrorCode;
use wire::kafka::{
    DescribeProducersPartitionResult, DescribeProducersRequest, DescribeProducersResponse,
    DescribeProducersTopicResult,
};

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for DescribeProducersRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeProducersResponse> {
        let (image, now_ms) = (broker.replicas.image(), broker.platform.host.wall_clock_ms());
        let (mut response, mut seen) = (DescribeProducersResponse::default(), BTreeSet::new());
        for topic in self.topics {
            let mut partitions = Vec::new();
            for partition_index in topic.partition_indexes {
                let producers = match broker.replica_named(&image, &topic.name, partition_index) {
                    // A repeated partition is skipped, because each answer may copy thousands of producers.
                    Ok(replica) if !seen.insert(replica.id) => continue,
                    Ok(replica) => replica.snapshot().producers(now_ms).await,
                    Err(code) => Err(code),
                };
                partitions.push(DescribeProducersPartitionResult {
                    partition_index,
                    error_code: producers.as_ref().err().copied().unwrap_or(ErrorCode::NONE),
                    error_message: None,
                    active_producers: producers.unwrap_or_default(),
                });
            }
            response.topics.push(DescribeProducersTopicResult { name: topic.name, partitions });
        }
        Reply::Now(response)
    }
}
