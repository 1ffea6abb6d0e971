//! One replica on disk, and the directories that hold replicas. docs/storage.md has the formats.
//!
//! - A [`Log`] is the one writer of a replica: it appends, rolls and truncates.
//! - A [`View`] is a snapshot of a log. Every read works on a view, and takes no lock.
//! - Maintenance, such as compaction, works on a view too. The log then installs the result.

mod directory;
mod maintenance;
mod producers;
mod segment;
#[cfg(feature = "sim")]
pub mod sim;
mod view;
mod writer;

pub use directory::envelope::{Envelope, Unreadable};
pub use directory::{
    CONCURRENT_SYNCS, KAFKA_FILE, LogDir, OWN_KAFKA_FILE, OpenError, Tail, background_syncs,
};
pub use maintenance::{
    Budget, IndexRebuild, Pass, Policy, RebuiltIndex, Replacement, RewriteError, SetAside, Splice, Trim,
};
pub use producers::{
    OpenTransactions, Producers, REMEMBERED_PRODUCERS, Sequence, SequenceError, Verification,
};
pub use view::{CopySlice, FileSlice, ReadError, Scan, Scrubbed, Suspect, Timestamped, View};
pub use writer::{
    CleanShutdown, CopyError, DataDirs, Flush, Flushed, Inspected, InvalidCopy, Log, LogConfig, Origin,
    Relocation, Removal, Removed, Retention,
};
