use std::sync::Arc;

use wire::kafka::{DeletableTopicResult, DeleteTopicsRequest, DeleteTopicsResponse};
use wire::peer::{Change, Outcome};
use wire::{ErrorCode, TopicId};

use super::broker::refuse_repeats;
use super::mutations::Excess;
use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for DeleteTopicsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<DeleteTopicsResponse> {
        let named = self.topic_names.into_iter().map(|name| (Some(name), TopicId::ZERO));
        let topics: Vec<_> = named.chain(self.topics.into_iter().map(|it| (it.name, it.topic_id))).collect();
        let once = refuse_repeats(topics.iter());
        let changes = topics.iter().map(|topic| {
            once(&topic)?;
            match topic {
                (Some(name), TopicId::ZERO) => Ok(Change::DeleteTopicNamed(name.clone())),
                (None, id) if *id != TopicId::ZERO => Ok(Change::DeleteTopic(*id)),
                _ => Err(ErrorCode::INVALID_REQUEST.because("give either the topic's name or its id")),
            }
        });
        let outcomes = broker
            .mutate(caller, changes.collect(), false, self.timeout_ms, Excess::refused_if(version >= 5))
            .await;
        let result = |((name, id), outcome): (&(Option<String>, TopicId), Outcome)| {
            let (error_code, error_message) = (outcome.error_code, outcome.message());
            let (name, topic_id) = if error_code.is_error() {
                (name.clone(), *id)
            } else {
                (Some(outcome.topic_name), outcome.topic_id)
            };
            DeletableTopicResult { name, topic_id, error_code, error_message }
        };
        let responses = topics.iter().zip(outcomes).map(result).collect();
        Reply::Now(DeleteTopicsResponse { responses, ..DeleteTopicsResponse::default() })
    }
}
