//! Listing and describing transactions, and ending one by hand.

use std::collections::BTreeSet;
use std::sync::Arc;

use broker::coordinator::transactions::Filter;
use broker::replication::MarkerOrder;
use wire::kafka::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, DescribedTransaction, ListTransactionsRequest,
    ListTransactionsResponse, PartitionError, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
    WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};
use wire::peer::{CoordinatorPosition, Identity, TransactionResult};
use wire::{ApiError, Offset};

use crate::api::broker::is_absurd;
use crate::api::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for ListTransactionsRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<ListTransactionsResponse> {
        let listed = async {
            let filter = Arc::new(Filter::new(self)?);
            let unknown_state_filters = filter.unknown_states();
            let transaction_states =
                broker.transactions.collect(move |all, batch| all.list(batch, &filter)).await?;
            Ok(ListTransactionsResponse { unknown_state_filters, transaction_states, ..Default::default() })
        };
        let refuse =
            |error: ApiError| ListTransactionsResponse { error_code: error.code, ..Default::default() };
        Reply::Now(listed.await.unwrap_or_else(refuse))
    }
}

impl Handler<Broker> for DescribeTransactionsRequest {
    async fn handle(mut self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<Self::Response> {
        // Repeated ids are dropped, because an answer can be far longer than its id.
        let mut seen = BTreeSet::new();
        self.transactional_ids.retain(|id| seen.insert(id.clone()));
        let mut response = DescribeTransactionsResponse::default();
        for transactional_id in self.transactional_ids {
            let own = transactional_id.clone();
            let described =
                broker.transactions.ask(&transactional_id, move |all, _| all.describe(&own)).await.await;
            response.transaction_states.push(described.unwrap_or_else(|error| DescribedTransaction {
                error_code: error.code,
                transactional_id,
                ..Default::default()
            }));
        }
        Reply::Now(response)
    }
}

impl Handler<Broker> for WriteTxnMarkersRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<WriteTxnMarkersResponse> {
        if self.markers.iter().flat_map(|it| &it.topics).any(|it| is_absurd(&it.name)) {
            return Reply::Close;
        }
        let mut response = WriteTxnMarkersResponse::default();
        for marker in self.markers {
            let order = MarkerOrder::Operator(TransactionResult {
                producer: Identity { id: marker.producer_id, epoch: marker.producer_epoch },
                is_commit: marker.transaction_result,
                coordinator_position: CoordinatorPosition {
                    epoch: marker.coordinator_epoch,
                    offset: Offset(0),
                },
            });
            let mut topics = Vec::new();
            for topic in marker.topics {
                let mut partitions = Vec::new();
                for partition_index in topic.partition_indexes {
                    let outcome = broker
                        .marker_sender
                        .mark(&(topic.name.clone(), partition_index), None, order)
                        .await
                        .await;
                    if outcome.is_ok() {
                        let (name, id) = (&topic.name, marker.producer_id);
                        caller.audit(format_args!("did Alter on Cluster: end producer {id}'s transaction on {name:?}:{partition_index}"));
                    }
                    partitions.push(PartitionError {
                        partition_index,
                        error_code: outcome.err().unwrap_or_default(),
                    });
                }
                topics.push(WritableTxnMarkerTopicResult { name: topic.name, partitions });
            }
            response.markers.push(WritableTxnMarkerResult { producer_id: marker.producer_id, topics });
        }
        Reply::Now(response)
    }
}
