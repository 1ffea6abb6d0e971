use std::sync::Arc;

use super::{Broker, Caller, Handler, Reply};
use crate::security::{Access, Operation};
use crate::wire::ErrorCode;
use crate::wire::kafka::{InitProducerIdRequest, InitProducerIdResponse};

impl Handler<Broker> for InitProducerIdRequest {
    const NEEDS: Access = Access::Cluster(Operation::IdempotentWrite);

    /// As in Kafka, a producer without a transactional id gets a new id even if it offers its old one.
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<InitProducerIdResponse> {
        let granted =
            if self.transactional_id.is_some() || self.producer_id.is_some() != (self.producer_epoch >= 0) {
                Err(ErrorCode::INVALID_REQUEST)
            } else {
                broker.producer_ids.next().await.ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
            };
        Reply::Now(InitProducerIdResponse {
            error_code: granted.err().unwrap_or(ErrorCode::NONE),
            producer_id: granted.ok(),
            producer_epoch: if granted.is_ok() { 0 } else { -1 },
            ..InitProducerIdResponse::default()
        })
    }
}
