//! State that lives in an internal topic, and is served by whichever broker leads its partition.
//!
//! A [`Machine`] holds the state of one partition, with no lock, clock or I/O. `shard` drives one, and
//! `runtime` keeps a shard for each partition that this broker leads.

pub mod groups;
mod runtime;
mod shard;
mod stored;
pub mod transactions;
mod turn;

use std::time::Instant;

use bytes::Bytes;
use cluster::config::NodeConfig;
pub use runtime::{Answer, Coordinator};
pub use shard::{Job, Runner};
pub use turn::{Promise, Turn};
use wire::DecodeError;

pub trait Machine: Send + 'static {
    const TOPIC: &str;

    /// Work outside the machine. It begins once all that has been written is committed.
    type Errand: Send + 'static;

    fn new(config: &NodeConfig) -> Self;

    /// Takes a record that an earlier turn wrote. Compaction may have removed any that a later one replaces.
    fn replay(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), DecodeError>;

    /// All records have been replayed. Every timeout starts afresh, so that a failover evicts nobody.
    fn begin(&mut self, turn: &mut Turn);

    fn next_alarm(&self) -> Option<Instant>;

    /// Does what the passing of time calls for.
    fn wake(&mut self, turn: &mut Turn);

    /// Writes a record that changes nothing.
    fn write_blank(turn: &mut Turn);

    fn take_errands(&mut self) -> Vec<Self::Errand> {
        Vec::new()
    }
}

/// The partition that a key belongs to, as Kafka chooses it, so that tools which read the topic agree.
pub fn partition_of(key: &str, partitions: i32) -> i32 {
    let java_hash =
        key.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    java_hash.checked_abs().unwrap_or(0) % partitions
}
