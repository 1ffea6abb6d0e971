//! No partition takes a transaction's first write without its coordinator's word that it is open.
//! Otherwise a late write would begin a transaction that nobody ends.

use std::sync::Arc;

use broker::coordinator::partition_of;
use cluster::metadata::TRANSACTIONS_TOPIC;
use wire::peer::{
    CoordinatorPosition, VerifyTransactionRequest, VerifyTransactionResponse, WriteMarkersRequest,
    WriteMarkersResponse,
};
use wire::{ApiError, ErrorCode};

use super::{ask, fenced_as_known};
use crate::api::{Broker, Caller, Handler, Reply};

/// Asks the coordinator, wherever it is. `later` is the error that makes this kind of client retry.
pub async fn obtain_permit(
    broker: &Broker,
    request: VerifyTransactionRequest,
    later: ErrorCode,
) -> Result<CoordinatorPosition, ApiError> {
    let image = broker.replicas.image();
    let index = image
        .topics_by_name
        .get(TRANSACTIONS_TOPIC)
        .map(|it| partition_of(&request.transactional_id, it.partitions));
    let leader = index.and_then(|index| image.partition_named(TRANSACTIONS_TOPIC, index).ok()?.1.leader);
    let outcome = match leader {
        None => Err(later.because("it has no leader; see `highwater status`")),
        Some(leader) if leader == broker.config.node_id => permit_here(broker, request).await,
        Some(leader) => {
            match broker.permit_calls.call(leader, &request, broker.config.session_timeout * 2).await {
                Ok(VerifyTransactionResponse {
                    error_code: ErrorCode::NONE, coordinator_position, ..
                }) => Ok(coordinator_position),
                Ok(refusal) => Err(refusal.error_code.because(refusal.error_message)),
                Err(error) => Err(later.because(error.to_string())),
            }
        }
    };
    outcome.map_err(|ApiError { code, message }| match code {
        ErrorCode::PRODUCER_FENCED
        | ErrorCode::INVALID_PRODUCER_ID_MAPPING
        | ErrorCode::TRANSACTION_ABORTABLE => fenced_as_known(code, false).because(message),
        _ => later.because(format!("the transaction's coordinator could not be asked: {message}")),
    })
}

pub(super) async fn permit_here(
    broker: &Broker,
    request: VerifyTransactionRequest,
) -> Result<CoordinatorPosition, ApiError> {
    let request = Arc::new(request);
    let own = request.clone();
    ask(broker, &request.transactional_id, move |all, turn| all.permit(turn, &own)).await
}

pub fn abortable_as_known(code: ErrorCode, knows_it: bool) -> ErrorCode {
    if code == ErrorCode::TRANSACTION_ABORTABLE && !knows_it { ErrorCode::INVALID_TXN_STATE } else { code }
}

impl Handler<Broker> for VerifyTransactionRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<VerifyTransactionResponse> {
        Reply::Now(match permit_here(broker, self).await {
            Ok(coordinator_position) => {
                VerifyTransactionResponse { coordinator_position, ..Default::default() }
            }
            Err(error) => VerifyTransactionResponse {
                error_code: error.code,
                error_message: error.message,
                ..Default::default()
            },
        })
    }
}

impl Handler<Broker> for WriteMarkersRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<WriteMarkersResponse> {
        Reply::Now(WriteMarkersResponse { unmarked: broker.courier.receive(self).await.await })
    }
}
