//! Commits or aborts a transaction.

use crate::{ErrorCode, ProducerId, message, request};

request!("EndTxn", key 26, versions 0..=5, flexible from 3, EndTxnRequest => EndTxnResponse);

message! {
    pub struct EndTxnRequest {
        transactional_id: String,
        producer_id: ProducerId,
        producer_epoch: i16,
        committed: bool,
    }

    pub struct EndTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        /// The producer id and epoch for the next transaction (KIP-890).
        producer_id: Option<ProducerId> [5..],
        producer_epoch: i16 [5..] = -1,
    }
}
