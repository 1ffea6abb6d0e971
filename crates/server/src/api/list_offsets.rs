use std::sync::Arc;

use broker::replication::{Bound, Isolation};
use cluster::metadata::Image;
use wire::ErrorCode;
use wire::kafka::{
    ListOffsetsPartition, ListOffsetsPartitionResponse, ListOffsetsRequest, ListOffsetsResponse,
    ListOffsetsTopicResponse,
};

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for ListOffsetsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<ListOffsetsResponse> {
        let (image, mut response) = (broker.replicas.image(), ListOffsetsResponse::default());
        let isolation = self.isolation_level.into();
        for topic in &self.topics {
            let mut partitions = Vec::new();
            for asked in &topic.partitions {
                let mut answer = ListOffsetsPartitionResponse {
                    partition_index: asked.partition_index,
                    ..Default::default()
                };
                if caller.signs.is_gone.initialized() {
                    return Reply::Close;
                }
                let found =
                    find(broker, &image, (&topic.name, asked), (version, isolation), &mut answer).await;
                answer.error_code = match found {
                    Ok(()) => ErrorCode::NONE,
                    Err(ErrorCode::OFFSET_NOT_AVAILABLE) if version < 5 => ErrorCode::LEADER_NOT_AVAILABLE,
                    Err(code) => code,
                };
                partitions.push(answer);
            }
            response.topics.push(ListOffsetsTopicResponse { name: topic.name.clone(), partitions });
        }
        Reply::Now(response)
    }
}

async fn find(
    broker: &Broker,
    image: &Image,
    (topic, asked): (&str, &ListOffsetsPartition),
    (version, isolation): (i16, Isolation),
    answer: &mut ListOffsetsPartitionResponse,
) -> Result<(), ErrorCode> {
    let replica = broker.replica_named(image, topic, asked.partition_index)?;
    let bound = match (asked.timestamp, version) {
        (0.., _) => Bound::AtOrAfter(asked.timestamp),
        (-1, _) => Bound::Latest,
        // -4 asks for the earliest local offset, and all are local.
        (-2, _) | (-4, 8..) => Bound::Earliest,
        (-3, 7..) => Bound::LatestTimestamp,
        // These ask about tiered storage, which holds nothing.
        (-5, 9..) | (-6, 11..) => {
            return replica
                .find_offset(Bound::Earliest, isolation, asked.current_leader_epoch, broker)
                .await
                .map(drop);
        }
        _ => return Err(ErrorCode::UNSUPPORTED_VERSION),
    };
    if let Some((offset, timestamp, epoch)) =
        replica.find_offset(bound, isolation, asked.current_leader_epoch, broker).await?
    {
        (answer.offset, answer.timestamp, answer.leader_epoch) =
            (Some(offset), timestamp.unwrap_or(-1), epoch);
    }
    Ok(())
}
