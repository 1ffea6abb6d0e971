//! What a coordinator knows of some transactional ids.

use crate::{ErrorCode, ProducerId, message, request};

request!("DescribeTransactions", key 65, versions 0..=0, flexible from 0,
    DescribeTransactionsRequest => DescribeTransactionsResponse);

message! {
    pub struct DescribeTransactionsRequest {
        transactional_ids: Vec<String>,
    }

    pub struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<DescribedTransaction>,
    }

    pub struct DescribedTransaction {
        error_code: ErrorCode,
        transactional_id: String,
        transaction_state: String,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: ProducerId,
        producer_epoch: i16,
        topics: Vec<DescribedTransactionTopic>,
    }

    pub struct DescribedTransactionTopic {
        topic: String,
        partitions: Vec<i32>,
    }
}
