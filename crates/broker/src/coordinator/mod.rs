//! State that lives in an internal topic, and is served by whichever broker leads its partition.
//!
//! A [`Machine`] holds the state of one partition, with no lock, clock or I/O. `shard` drives one, and
//! `runtime` keeps a shard for each partition that this broker leads.

mod delay;
pub mod groups;
mod runtime;
mod shard;
pub mod share_states;
mod stored;
pub mod transactions;
mod write_batch;

use std::time::Instant;

use bytes::Bytes;
use cluster::config::NodeConfig;
pub use runtime::{Answer, Coordinator};
pub use shard::{Job, Runner};
pub(crate) use stored::Stored;
use wire::DecodeError;
pub use write_batch::{Promise, WriteBatch};

pub trait Machine: Send + 'static {
    const TOPIC: &str;

    /// A post-commit effect: work outside the machine, which begins once all earlier records are committed.
    type Effect: Send + 'static;

    fn new(config: &NodeConfig) -> Self;

    /// Takes a record from the log. Compaction may have removed records that later records replace.
    fn replay(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), DecodeError>;

    /// All records have been replayed. Every timeout starts afresh, so that a failover evicts nobody.
    fn begin(&mut self, batch: &mut WriteBatch);

    fn next_alarm(&self) -> Option<Instant>;

    /// Acts on the timeouts that have passed.
    fn wake(&mut self, batch: &mut WriteBatch);

    /// Writes a record that changes nothing.
    fn write_blank(batch: &mut WriteBatch);

    fn take_effects(&mut self) -> Vec<Self::Effect> {
        Vec::new()
    }
}

/// The partition that a key belongs to, as Kafka chooses it, so that tools which read the topic agree.
pub fn partition_of(key: &str, partitions: i32) -> i32 {
    let java_hash =
        key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    java_hash.checked_abs().unwrap_or(0) % partitions
}
