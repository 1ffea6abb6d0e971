//! Gives an idempotent or transactional producer its id and epoch.

use crate::{ErrorCode, ProducerId, message, request};

request!("InitProducerId", key 22, versions 0..=5, flexible from 2,
    InitProducerIdRequest => InitProducerIdResponse);

message! {
    pub struct InitProducerIdRequest {
        transactional_id: Option<String>,
        transaction_timeout_ms: i32,
        producer_id: Option<ProducerId> [3..],
        producer_epoch: i16 [3..] = -1,
    }
}

message! {
    pub struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: Option<ProducerId>,
        producer_epoch: i16,
    }
}
