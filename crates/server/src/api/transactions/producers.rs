//! The requests that a producer sends to its coordinator during a transaction.

use std::collections::BTreeSet;
use std::sync::Arc;

use broker::coordinator::transactions::Protocol;
use cluster::metadata::is_internal;
use wire::kafka::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult, AddPartitionsToTxnTransaction, EndTxnRequest,
    EndTxnResponse,
};
use wire::peer::{Identity, VerifyTransactionRequest};
use wire::{ErrorCode, platform};

use super::verification::verify_locally;
use super::{abortable_as_known, fenced_as_known, grant};
use crate::api::broker::is_absurd;
use crate::api::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for AddPartitionsToTxnRequest {
    async fn handle(
        mut self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<Self::Response> {
        if version < 4 {
            self.transactions = vec![AddPartitionsToTxnTransaction {
                transactional_id: self.v3_and_below_transactional_id,
                producer_id: self.v3_and_below_producer_id,
                producer_epoch: self.v3_and_below_producer_epoch,
                verify_only: false,
                topics: self.v3_and_below_topics,
            }];
        }
        if self.transactions.iter().flat_map(|it| &it.topics).any(|it| is_absurd(&it.name)) {
            return Reply::Close;
        }
        let mut response = AddPartitionsToTxnResponse::default();
        for transaction in self.transactions {
            response.results_by_transaction.push(add(broker, transaction, version).await);
        }
        if let Some(only) = response.results_by_transaction.pop_if(|_| version < 4) {
            response.results_by_topic_v3_and_below = only.topic_results;
        }
        caller.last_step_at = platform::now();
        Reply::Now(response)
    }
}

/// If any partition is unknown or internal, none is added.
async fn add(
    broker: &Broker,
    asked: AddPartitionsToTxnTransaction,
    version: i16,
) -> AddPartitionsToTxnResult {
    let image = broker.replicas.image();
    let fault = |topic: &str, index| match image.partition_named(topic, index) {
        Ok(_) => is_internal(topic).then_some(ErrorCode::INVALID_TOPIC_EXCEPTION),
        Err(_) => Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
    };
    let all = || asked.topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (&it.name, index)));
    let code = if all().any(|(topic, index)| fault(topic, index).is_some()) {
        ErrorCode::OPERATION_NOT_ATTEMPTED
    } else {
        let distinct = BTreeSet::from_iter(all());
        let request = VerifyTransactionRequest {
            transactional_id: asked.transactional_id.clone(),
            producer: Identity { id: asked.producer_id, epoch: asked.producer_epoch },
            partitions: distinct.into_iter().map(|(topic, index)| (topic.clone(), index)).collect(),
            may_add: !asked.verify_only,
            topic_ids: Vec::new(),
        };
        verify_locally(broker, request).await.err().map(|it| it.code).unwrap_or_default()
    };
    let code = abortable_as_known(fenced_as_known(code, version >= 2), version >= 5);
    let topics = asked.topics.into_iter().map(|topic| {
        let result = |&partition_index: &i32| AddPartitionsToTxnPartitionResult {
            partition_index,
            partition_error_code: fault(&topic.name, partition_index).unwrap_or(code),
        };
        AddPartitionsToTxnTopicResult {
            results_by_partition: topic.partitions.iter().map(result).collect(),
            name: topic.name,
        }
    });
    AddPartitionsToTxnResult { transactional_id: asked.transactional_id, topic_results: topics.collect() }
}

impl Handler<Broker> for EndTxnRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, version: i16) -> Reply<EndTxnResponse> {
        let (producer, is_commit) =
            (Identity { id: self.producer_id, epoch: self.producer_epoch }, self.committed);
        let protocol = if version >= 5 { Protocol::TransactionV2 } else { Protocol::TransactionV1 };
        let sent_after = caller.last_step_at;
        let next = grant(broker, &self.transactional_id, move |all, batch, id, spare| {
            if protocol == Protocol::TransactionV1 {
                all.check_not_delayed(id, sent_after)?;
            }
            all.end(batch, (id, producer), is_commit, protocol, spare)
        });
        let next = next.await;
        caller.last_step_at = platform::now();
        Reply::Now(EndTxnResponse {
            throttle_time_ms: 0,
            error_code: fenced_as_known(next.err().unwrap_or_default(), version >= 2),
            producer_id: next.ok().map(|it| it.id),
            producer_epoch: next.map_or(-1, |it| it.epoch),
        })
    }
}
