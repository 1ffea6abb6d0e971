//! Committing, fetching and deleting a group's offsets.

use std::sync::Arc;

use wire::kafka::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetCommitResponseTopic, OffsetDeleteRequest,
    OffsetDeleteResponse, OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic,
    OffsetFetchResponse, OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    PartitionError,
};
use wire::{ApiError, ErrorCode};

use super::{ask_each, later};
use crate::api::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for OffsetCommitRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, version: i16) -> Reply<OffsetCommitResponse> {
        let count = self.topics.iter().map(|it| 1 + it.partitions.len()).sum();
        let request = Arc::new(self);
        let own = request.clone();
        let answer = broker
            .groups
            .ask(&request.group_id, move |groups, batch| groups.commit(batch, &own, version))
            .await;
        later(count, answer, move |outcome| OffsetCommitResponse {
            topics: outcome.unwrap_or_else(|error| refuse_commit(&request, error.code)),
            ..Default::default()
        })
    }
}

pub fn refuse_commit(request: &OffsetCommitRequest, error_code: ErrorCode) -> Vec<OffsetCommitResponseTopic> {
    let topics = request.topics.iter().map(|topic| OffsetCommitResponseTopic {
        name: topic.name.clone(),
        topic_id: topic.topic_id,
        partitions: Vec::from_iter(
            topic
                .partitions
                .iter()
                .map(|it| PartitionError { partition_index: it.partition_index, error_code }),
        ),
    });
    topics.collect()
}

impl Handler<Broker> for OffsetFetchRequest {
    async fn handle(
        mut self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<OffsetFetchResponse> {
        if version < 8 {
            let (group_id, topics) = (self.group_id, self.topics.clone());
            self.groups = vec![OffsetFetchRequestGroup { group_id, topics, ..Default::default() }];
        }
        let questions = Vec::from_iter(self.groups.into_iter().map(|it| (it.group_id.clone(), it)));
        let sizes = ask_each(broker, questions.clone(), |groups, batch, _, asked| {
            Ok(groups.fetch_bytes(batch, &asked))
        })
        .await;
        let bytes: usize = sizes.iter().filter_map(|(_, size)| size.as_ref().ok()).sum();
        let outcomes = if bytes > broker.config.limits.request_bytes {
            let why =
                format!("the offsets take {bytes} bytes, more than socket.request.max.bytes; ask for fewer");
            tracing::warn!("refusing OffsetFetch from {}: {why}", caller.host);
            Vec::from_iter(
                sizes.into_iter().map(|(id, _)| (id, Err(ErrorCode::INVALID_REQUEST.because(&why)))),
            )
        } else if sizes.iter().all(|(_, size)| size.is_err()) {
            Vec::from_iter(sizes.into_iter().map(|(id, size)| (id, size.map(|_| Vec::new()))))
        // The answer is in memory twice while it is encoded.
        } else if !caller.borrow(bytes * 2).await {
            return Reply::Close;
        } else {
            let may_be_deposed = broker.may_be_deposed(&broker.replicas.image());
            let is_stable = self.require_stable;
            ask_each(broker, questions, move |groups, batch, _, asked| {
                // A deposed coordinator has old offsets, or none. That would misplace a consumer, and consumers name
                // their topics. A coordinator that cannot commit relies on the controller's word instead.
                let names_topics = asked.topics.as_ref().is_some_and(|topics| !topics.is_empty());
                if (is_stable || names_topics) && (batch.can_commit || may_be_deposed) {
                    batch.confirm_leadership()?;
                }
                if is_stable { groups.fetch_stable(batch, asked) } else { groups.fetch(batch, asked) }
            })
            .await
        };
        let groups = outcomes.into_iter().map(|(group_id, outcome)| OffsetFetchResponseGroup {
            group_id,
            error_code: ApiError::fields(&outcome).0,
            topics: outcome.unwrap_or_default(),
        });
        let mut response = OffsetFetchResponse { groups: groups.collect(), ..Default::default() };
        if let Some(only) = response.groups.pop_if(|_| version < 8) {
            (response.error_code, response.topics) = (only.error_code, only.topics);
        }
        // Clients before v7 do not know this error, but retry one for the whole group.
        let mut partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
        if version < 7 && partitions.any(|it| it.error_code == ErrorCode::UNSTABLE_OFFSET_COMMIT) {
            response.error_code = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
            response.topics.clear();
        }
        // Before v2 the response has no top-level error, so each partition carries the error.
        if version < 2 && response.error_code.is_error() {
            response.topics =
                self.topics.into_iter().flatten().map(|it| refuse_fetch(it, response.error_code)).collect();
        }
        Reply::Now(response)
    }
}

pub fn refuse_fetch(asked: OffsetFetchRequestTopic, error_code: ErrorCode) -> OffsetFetchResponseTopic {
    let refuse =
        |partition_index| OffsetFetchResponsePartition { partition_index, error_code, ..Default::default() };
    let partitions = asked.partition_indexes.into_iter().map(refuse).collect();
    OffsetFetchResponseTopic { name: asked.name, topic_id: asked.topic_id, partitions }
}

impl Handler<Broker> for OffsetDeleteRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<OffsetDeleteResponse> {
        let id = self.group_id.clone();
        let outcome = broker.groups.ask(&id, |groups, batch| groups.delete_offsets(batch, self)).await.await;
        let error_code = ApiError::fields(&outcome).0;
        for topic in
            outcome.iter().flatten().filter(|it| it.partitions.iter().any(|it| !it.error_code.is_error()))
        {
            caller.audit(format_args!("did Delete on Group {id:?}: offsets of {:?}", topic.name));
        }
        Reply::Now(OffsetDeleteResponse {
            error_code,
            topics: outcome.unwrap_or_default(),
            ..Default::default()
        })
    }
}
