use std::sync::Arc;

use wire::kafka::{CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopicResult};
use wire::peer::{Change, Growth};

use super::broker::refuse_repeats;
use super::mutations::Excess;
use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for CreatePartitionsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<CreatePartitionsResponse> {
        let once = refuse_repeats(self.topics.iter().map(|it| &it.name));
        let changes = self.topics.iter().map(|topic| {
            once(&&topic.name)?;
            let assignments =
                topic.assignments.as_ref().map(|all| all.iter().map(|it| it.broker_ids.clone()).collect());
            Ok(Change::AddPartitions(Growth {
                topic: topic.name.clone(),
                partitions: topic.count,
                assignments,
            }))
        });
        let outcomes = broker
            .mutate(
                caller,
                changes.collect(),
                self.validate_only,
                self.timeout_ms,
                Excess::refused_if(version >= 3),
            )
            .await;
        let results = self.topics.iter().zip(outcomes).map(|(topic, outcome)| CreatePartitionsTopicResult {
            name: topic.name.clone(),
            error_code: outcome.error_code,
            error_message: outcome.message(),
        });
        Reply::Now(CreatePartitionsResponse {
            results: results.collect(),
            ..CreatePartitionsResponse::default()
        })
    }
}
