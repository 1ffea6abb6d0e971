use std::sync::Arc;

use wire::ErrorCode;
use wire::kafka::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ReassignablePartitionResponse,
    ReassignableTopicResponse,
};
use wire::peer::{Change, MoveOrder};

use super::broker::{SPARE_PARTITIONS, is_absurd};
use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for AlterPartitionReassignmentsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Self::Response> {
        let may_change_count = self.allow_replication_factor_change;
        let mut response = AlterPartitionReassignmentsResponse {
            allow_replication_factor_change: may_change_count,
            ..Default::default()
        };
        let count: usize = self.topics.iter().map(|it| it.partitions.len()).sum();
        if self.topics.iter().any(|it| is_absurd(&it.name))
            || count > broker.replicas.image().partitions.len() + SPARE_PARTITIONS
        {
            response.error_code = ErrorCode::INVALID_REQUEST;
            response.error_message = Some("the request names partitions that cannot exist".into());
            return Reply::Now(response);
        }
        let changes = self.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let (topic, index, to) = (topic.name.clone(), it.partition_index, it.replicas.clone());
                Ok(Change::Reassign(MoveOrder { topic, index, to, may_change_count }))
            })
        });
        let mut outcomes =
            broker.administer(caller, changes.collect(), false, self.timeout_ms).await.into_iter();
        for topic in self.topics {
            let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(it, outcome)| {
                ReassignablePartitionResponse {
                    partition_index: it.partition_index,
                    error_code: outcome.error_code,
                    error_message: outcome.message(),
                }
            });
            response
                .responses
                .push(ReassignableTopicResponse { partitions: partitions.collect(), name: topic.name });
        }
        Reply::Now(response)
    }
}
