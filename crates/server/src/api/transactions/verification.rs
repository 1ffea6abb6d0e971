//! Transaction verification (KIP-890).
//!
//! Invariant: a partition takes a transaction's first write only if the coordinator has seen the transaction
//! open with that partition, and has seen so after the producer's last marker there. Otherwise a late write
//! would begin a transaction that nobody ends, and readers of committed records would wait for ever.
//!
//! A verification and a marker both carry the coordinator's position: its leader epoch and its log offset. For
//! example, a write is verified at position (3, 40), and the answer is delayed. The transaction times out, and
//! its abort marker reaches the partition with position (3, 41). When the verification arrives, it is not newer
//! than the marker, so the partition refuses the write.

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

/// Asks the transaction's coordinator, on this broker or another. If the coordinator cannot be asked, the
/// error is `later`, which the caller chooses so that its client retries.
pub async fn verify_transaction(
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
        Some(leader) if leader == broker.config.node_id => verify_locally(broker, request).await,
        Some(leader) => {
            match broker.verification_calls.call(leader, &request, broker.config.session_timeout * 2).await {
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

pub(super) async fn verify_locally(
    broker: &Broker,
    request: VerifyTransactionRequest,
) -> Result<CoordinatorPosition, ApiError> {
    let request = Arc::new(request);
    let own = request.clone();
    ask(broker, &request.transactional_id, move |all, batch| all.verify(batch, &own)).await
}

pub fn abortable_as_known(code: ErrorCode, knows_it: bool) -> ErrorCode {
    if code == ErrorCode::TRANSACTION_ABORTABLE && !knows_it { ErrorCode::INVALID_TXN_STATE } else { code }
}

impl Handler<Broker> for VerifyTransactionRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<VerifyTransactionResponse> {
        Reply::Now(match verify_locally(broker, self).await {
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
        Reply::Now(WriteMarkersResponse { unmarked: broker.marker_sender.receive(self).await.await })
    }
}
