//! Makes a group's offsets part of a transaction.

use crate::{ErrorCode, ProducerId, message, request};

request!("AddOffsetsToTxn", key 25, versions 0..=4, flexible from 3,
    AddOffsetsToTxnRequest => AddOffsetsToTxnResponse);

message! {
    pub struct AddOffsetsToTxnRequest {
        transactional_id: String,
        producer_id: ProducerId,
        producer_epoch: i16,
        group_id: String,
    }

    pub struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }
}
