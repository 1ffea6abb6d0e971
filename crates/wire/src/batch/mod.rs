//! Kafka's v2 record batches: the unit in which records are sent, stored and replicated.

mod builder;
mod check;
mod checked;
mod committed;
mod compression;
mod decompressor;
mod framing;
mod header;
mod malformed;
mod marker;
mod record;
mod reshape;
#[cfg(test)]
mod tests;
mod whole;

pub use builder::BatchBuilder;
pub use check::{BatchError, Rules, check, check_on};
pub use checked::CheckedBatch;
pub use committed::Sieve;
pub use compression::{Codec, Levels};
pub use decompressor::{DECOMPRESSION_LIMITS, Decompressor, Inline};
pub use header::{BatchHeader, HEADER_SIZE, place};
pub use malformed::Malformed;
pub use marker::{Marker, PlainMarker};
pub use record::{Headers, Record, RecordBlock};
pub use reshape::Shape;
pub use whole::{Batch, batches};
