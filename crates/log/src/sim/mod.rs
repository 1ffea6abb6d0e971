//! What the log's crash tests and the cluster's simulator share.

mod disk;
mod records;

pub use disk::*;
pub use records::{EPOCH_MS, Removed, compare, push_record, records};
