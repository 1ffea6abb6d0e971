use std::sync::Arc;

use wire::ErrorCode;
use wire::kafka::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, OffsetForLeaderTopicResult,
};

use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for OffsetForLeaderEpochRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        _: &mut Caller,
        _: i16,
    ) -> Reply<OffsetForLeaderEpochResponse> {
        let (image, mut response) = (broker.replicas.image(), OffsetForLeaderEpochResponse::default());
        for topic in self.topics {
            let mut partitions = Vec::new();
            for asked in topic.partitions {
                let found = match broker.replica_named(&image, &topic.topic, asked.partition) {
                    Ok(replica) => {
                        replica.snapshot().end_of_epoch(asked.leader_epoch, asked.current_leader_epoch)
                    }
                    Err(code) => Err(code),
                };
                let found = match found {
                    Ok(None) if broker.may_be_deposed(&image) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
                    found => found,
                };
                let (leader_epoch, end_offset) = found.ok().flatten().unzip();
                let error_code = found.err().unwrap_or(ErrorCode::NONE);
                partitions.push(EpochEndOffset {
                    error_code,
                    partition: asked.partition,
                    leader_epoch,
                    end_offset,
                });
            }
            response.topics.push(OffsetForLeaderTopicResult { topic: topic.topic, partitions });
        }
        Reply::Now(response)
    }
}
