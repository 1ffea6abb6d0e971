use std::sync::Arc;

use wire::ErrorCode;
use wire::kafka::{InitProducerIdRequest, InitProducerIdResponse};
use wire::peer::Identity;

use super::transactions::{fenced_as_known, grant};
use super::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for InitProducerIdRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<InitProducerIdResponse> {
        // A new producer has cached no coordinator, so it cannot be stalled. See `stall`.
        caller.may_be_stalled &= self.producer_id.is_some();
        let granted = identify(self, broker, caller).await;
        Reply::Now(InitProducerIdResponse {
            error_code: fenced_as_known(granted.err().unwrap_or_default(), version >= 4),
            producer_id: granted.ok().map(|it| it.id),
            producer_epoch: granted.map_or(-1, |it| it.epoch),
            ..InitProducerIdResponse::default()
        })
    }
}

async fn identify(
    request: InitProducerIdRequest,
    broker: &Broker,
    caller: &Caller,
) -> Result<Identity, ErrorCode> {
    let InitProducerIdRequest { transactional_id, transaction_timeout_ms, producer_id, producer_epoch } =
        request;
    if producer_id.is_some() != (producer_epoch >= 0) {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    // Every client retries this error.
    let later = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
    broker.new_producers.admit(caller).await.map_err(|_| later)?;
    let Some(id) = transactional_id else {
        // As in Kafka, an idempotent producer gets a new id even if it offers its old id.
        return Ok(Identity { id: broker.producer_ids.next().await.ok_or(later)?, epoch: 0 });
    };
    if id.is_empty() {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let held = producer_id.map(|id| Identity { id, epoch: producer_epoch });
    grant(broker, &id, move |all, batch, id, spare| {
        all.init_producer_id(batch, id, transaction_timeout_ms, held, spare)
    })
    .await
}
