//! The one writer of a log.
//!
//! A [`Log`] changes its memory only in steps that cannot fail, and remembers what it has yet to do to its files.
//! So an error or a dropped future leaves the log usable: the next write finishes that work first.

mod append;
mod checkpoint;
mod cleaning;
mod data_dirs;
mod flush;
mod origin;
mod recover;
mod relocation;
mod retention;
mod summaries;
mod truncate;

use std::ops::Deref;
use std::sync::Arc;

pub(crate) use append::copied_batch;
pub use append::{CopyError, InvalidCopy};
pub use data_dirs::{CleanShutdown, DataDirs, Inspected};
use flush::FlushState;
pub use flush::{Flush, Flushed};
pub use origin::Origin;
pub use relocation::Relocation;
pub use retention::{Removal, Removed, Retention};
use wire::batch::CheckedBatch;
use wire::{ApiError, Offset};

use crate::directory::handles::OpenSegments;
use crate::directory::{Folder, Name};
use crate::producers::{Memory, UNKNOWN_TIME};
use crate::{Producers, Sequence, Verification, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub index_interval_bytes: u64,
    pub producer_expiry_ms: i64,
}

/// Leftover data past the log's end, which must be removed from the files before the next write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PendingTruncation {
    None,
    /// Part of an append that did not finish.
    PartialWrite,
    /// The batches and segments that a truncation has removed from memory.
    Requested,
}

/// A replica's log. It dereferences to a [`View`] of its present state. Clone that view to read during
/// changes.
pub struct Log {
    pub(crate) view: View,
    pub(crate) config: LogConfig,
    pub(crate) open: OpenSegments,
    pub(crate) producers: Producers,
    pub(crate) durable: FlushState,
    pub(crate) pending_truncation: PendingTruncation,
    /// A running rewrite or index rebuild holds a clone of this `Arc`. No other starts while the clone exists.
    pub(crate) rewriting: Arc<()>,
    /// A segment that takes no more appends, because its last page cannot be read.
    unreadable_end: Option<Name>,
    lost_synced_data: bool,
}

impl Deref for Log {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl Log {
    fn empty(folder: Arc<Folder>, config: LogConfig) -> Self {
        Self {
            view: View::empty(folder),
            config,
            open: OpenSegments::default(),
            producers: Producers::default(),
            durable: FlushState::default(),
            pending_truncation: PendingTruncation::None,
            rewriting: Arc::default(),
            unreadable_end: None,
            lost_synced_data: false,
        }
    }

    pub fn configure(&mut self, config: LogConfig) {
        self.config = config;
    }

    pub fn producers(&self) -> &Producers {
        &self.producers
    }

    /// A producer that last wrote before this time is forgotten.
    pub fn producers_expire_before(&self, now_ms: i64) -> i64 {
        now_ms.saturating_sub(self.config.producer_expiry_ms)
    }

    /// Frees expired and surplus producers, at most once a minute. Every append does that too.
    pub fn sweep_producers(&mut self, now_ms: i64) {
        if self.producers.is_sweep_due(now_ms) {
            self.forget_idlest_producers(now_ms);
            self.producers.sweep(now_ms, self.config.producer_expiry_ms);
        }
    }

    fn forget_idlest_producers(&mut self, now_ms: i64) {
        if now_ms != UNKNOWN_TIME {
            self.view.idle_end = self.producers.idle_end(self.idle_end, self.end(), now_ms);
        }
        self.producers.forget_idlest(self.idle_end);
    }

    /// Takes the leader's [`View::idle_end`]. Without it, a follower that catches up would take every producer for a
    /// recent one.
    pub fn raise_idle_end(&mut self, offset: Offset) {
        self.view.idle_end = self.idle_end.max(offset.min(self.end()));
    }

    /// Whether a leader should append the batch, answer it as a retry, or refuse it. Below `namesake_below`, batches with
    /// the same producer id may be those of another cluster's producer.
    pub fn admit(
        &self,
        batch: &CheckedBatch,
        verification: Option<Verification>,
        namesake_below: Offset,
        now_ms: i64,
    ) -> Result<Sequence, ApiError> {
        let is_log_new = self.end() == Offset(0);
        let expired_before_ms = self.producers_expire_before(now_ms);
        let memory = Memory { expired_before_ms, namesake_below, is_log_new };
        self.producers.admit(batch.header(), verification, memory)
    }

    /// The high watermark in the last checkpoint. It lies within the log.
    pub fn stored_high_watermark(&self) -> Offset {
        self.durable.high_watermark
    }

    /// Whether recovery found less than the checkpoint had synced, or could not read the checkpoint.
    pub fn lost_synced_data(&self) -> bool {
        self.lost_synced_data
    }
}
