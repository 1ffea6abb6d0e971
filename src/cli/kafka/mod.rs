//! Learns from Apache Kafka, through Kafka's own requests, what Highwater's brokers tell through theirs.

mod advice;
mod logs;
mod snapshot;

pub use advice::adapt_findings;
pub use logs::{UNKNOWN_SIZE, replicas};
pub use snapshot::{outline, status, take_snapshot};

pub const CANNOT_MOVE: &str =
    "this cluster is Apache Kafka, where kafka-reassign-partitions.sh changes the replication factor";
