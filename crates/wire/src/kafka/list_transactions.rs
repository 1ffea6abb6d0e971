//! The transactional ids that one broker coordinates.

use crate::{ErrorCode, ProducerId, message, request};

request!("ListTransactions", key 66, versions 0..=2, flexible from 0,
    ListTransactionsRequest => ListTransactionsResponse);

message! {
    pub struct ListTransactionsRequest {
        state_filters: Vec<String>,
        producer_id_filters: Vec<ProducerId>,
        /// Lists only the transactions that began more than this many milliseconds ago.
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<String> [2..],
    }

    pub struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        unknown_state_filters: Vec<String>,
        transaction_states: Vec<ListedTransaction>,
    }

    pub struct ListedTransaction {
        transactional_id: String,
        producer_id: ProducerId,
        transaction_state: String,
    }
}
