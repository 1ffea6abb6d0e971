//! A broker's background work on its logs. Each job reads a view, and takes the log lock only to install its result.

pub mod compaction;
pub mod cuts;
pub mod disks;
pub mod disposal;
pub mod relocation;
pub mod repair;
pub mod retention;
mod rewrite;
pub mod scrub;
pub mod writeback;
