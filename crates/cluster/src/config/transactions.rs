//! What a broker's transaction coordinator reads at its start.

use std::time::Duration;

use super::TRANSACTIONS_REPLICATION_FACTOR;
use super::values::Values;

#[derive(Clone, Debug, PartialEq)]
pub struct TransactionConfig {
    pub max_timeout_ms: i32,
    pub id_expiration: Duration,
    pub new_producers_per_second: u32,
    pub topic_partitions: i32,
    pub topic_segment_bytes: u32,
    /// These two are `None` unless set explicitly.
    pub topic_replication_factor: Option<i16>,
    pub topic_min_isr: Option<i16>,
}

impl TransactionConfig {
    pub(super) fn read(values: Values) -> Self {
        Self {
            max_timeout_ms: values.get("transaction.max.timeout.ms"),
            id_expiration: values.duration("transactional.id.expiration.ms"),
            new_producers_per_second: values.get("producer.ids.per.second"),
            topic_partitions: values.get("transaction.state.log.num.partitions"),
            topic_segment_bytes: values.get("transaction.state.log.segment.bytes"),
            topic_replication_factor: values.explicit(TRANSACTIONS_REPLICATION_FACTOR),
            topic_min_isr: values.explicit("transaction.state.log.min.isr"),
        }
    }
}
