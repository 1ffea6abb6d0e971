//! One replica on disk, and the directories that hold replicas. docs/storage.md has the formats.
//!
//! A [`Log`] changes its memory only in steps that cannot fail, and notes what it still owes the
//! disk. So an error or a dropped future leaves it usable: the next write settles the debt first.

mod aborts;
mod append;
mod checkpoint;
mod compact;
mod damage;
mod data_dirs;
mod dir;
mod envelope;
mod epochs;
mod excerpt;
mod flush;
mod folder;
mod handles;
mod horizons;
mod identity;
mod index;
mod key_map;
mod origin;
mod producers;
mod read;
mod recover;
mod redo;
mod retention;
mod rewrite;
mod segment;
mod set_aside;
#[cfg(feature = "sim")]
pub mod sim;
mod splice;
mod time;
mod transactions;
mod truncate;
mod walk;

use std::collections::VecDeque;
use std::sync::Arc;

pub use append::{CopyError, InvalidCopy};
pub use compact::{Budget, Pass, Policy};
pub use data_dirs::{CleanShutdown, DataDirs, Inspected};
pub use dir::LogDir;
use epochs::Epochs;
pub use excerpt::Excerpt;
use flush::Durability;
pub use flush::{Flush, Flushed};
use folder::{Folder, Name};
use handles::OpenSegments;
pub use identity::{KAFKA_FILE, OWN_KAFKA_FILE, OpenError};
pub use origin::Origin;
use producers::Producers;
pub use producers::{MAX_PRODUCERS, Sequence, SequenceError};
pub use read::ReadError;
pub use redo::CONCURRENT_SYNCS;
pub use retention::{Removal, Removed, Retention};
pub use rewrite::{Replacement, RewriteError};
use segment::{Mark, Segment};
pub use splice::Splice;
pub use time::Timestamped;
pub use transactions::Verification;
use wire::batch::{CheckedBatch, Marker};
use wire::kafka::ProducerState;
use wire::peer::{Compaction, CoordinatorPosition, TransactionResult};
use wire::{ApiError, LeaderEpoch, Offset, ProducerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub index_interval_bytes: u64,
    pub producer_expiry_ms: i64,
}

/// What the files may hold beyond the end of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Excess {
    None,
    /// Part of a write that did not finish.
    Write,
    /// Whatever a truncation has yet to remove.
    Cut,
}

pub struct Log {
    folder: Arc<Folder>,
    config: LogConfig,
    /// Only a checkpoint raises it, so no crash brings back what it hides.
    start: Offset,
    /// The start that the next checkpoint will hold.
    next_start: Offset,
    /// Contiguous, from at or below the start. Only the last one grows, and only it can be empty.
    segments: Vec<Segment>,
    size: u64,
    /// Where the last segment's newest batches start.
    recent: VecDeque<Mark>,
    open: OpenSegments,
    epochs: Epochs,
    producers: Producers,
    compaction: Compaction,
    /// Shared with the one rewrite that may be under way.
    rewriting: Arc<()>,
    durable: Durability,
    excess: Excess,
    lost_synced_data: bool,
}

impl Log {
    fn empty(folder: Arc<Folder>, config: LogConfig) -> Self {
        Self {
            folder,
            config,
            start: Offset(0),
            next_start: Offset(0),
            segments: Vec::new(),
            size: 0,
            recent: VecDeque::new(),
            open: OpenSegments::default(),
            epochs: Epochs::default(),
            producers: Producers::default(),
            compaction: Compaction::default(),
            rewriting: Arc::default(),
            durable: Durability::default(),
            excess: Excess::None,
            lost_synced_data: false,
        }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    /// The offset that the next record gets.
    pub fn end(&self) -> Offset {
        self.segments.last().map_or(self.start, |segment| segment.end.offset)
    }

    /// Everything below it survives a power cut.
    pub fn synced_end(&self) -> Offset {
        self.durable.end
    }

    /// The epoch of the last batch, even if that has been deleted.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// The bytes of all batches.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn unsynced_bytes(&self) -> u64 {
        let Durability { end, position, .. } = self.durable;
        let unsynced = self.segments.iter().rev().take_while(|segment| segment.end.offset > end);
        unsynced.map(|it| if it.base < end { it.size().saturating_sub(position) } else { it.size() }).sum()
    }

    /// The high watermark of the last checkpoint. It lies within the log.
    pub fn stored_high_watermark(&self) -> Offset {
        self.durable.high_watermark
    }

    /// Whether recovery found less than the checkpoint had synced, or could not read the checkpoint.
    pub fn lost_synced_data(&self) -> bool {
        self.lost_synced_data
    }

    pub fn configure(&mut self, config: LogConfig) {
        self.config = config;
    }

    pub fn dir(&self) -> &Arc<LogDir> {
        &self.folder.dir
    }

    /// The greatest epoch in the log that is at most `epoch`, and where the next one starts or the
    /// log ends.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        self.epochs.end_of(epoch, self.end())
    }

    /// The epoch of the record at `offset`, if the log has one there or still knows it.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset).filter(|_| offset < self.end())
    }

    /// Whether a leader should append the batch, answer it from memory, or refuse it.
    pub fn admit(
        &self,
        batch: &CheckedBatch,
        verification: Option<Verification>,
        now_ms: i64,
    ) -> Result<Sequence, ApiError> {
        let (header, transactions) = (batch.header(), &self.producers.transactions);
        let expired_before = now_ms.saturating_sub(self.config.producer_expiry_ms);
        let must_start_at_zero = self.end() == Offset(0) || verification.is_some_and(|it| it.is_new_epoch);
        transactions.check_epoch(header)?;
        let sequence = self.producers.check(header, expired_before, must_start_at_zero);
        if !matches!(sequence, Ok(Sequence::Repeat { .. })) {
            transactions.admit(header, verification)?;
        }
        Ok(sequence?)
    }

    pub fn knows_producer(&self, id: ProducerId) -> bool {
        self.producers.by_id.contains_key(&id)
    }

    /// Every transaction with records below it has a marker below `committed`.
    pub fn last_stable(&self, committed: Offset) -> Offset {
        self.producers.transactions.last_stable(committed).max(self.start.min(committed))
    }

    /// That of the producer's last marker.
    pub fn last_marker_position(&self, producer: ProducerId) -> Option<CoordinatorPosition> {
        self.producers.transactions.last_marker_position(producer)
    }

    /// That of the producer's open transaction.
    pub fn open_epoch(&self, producer: ProducerId) -> Option<i16> {
        self.producers.transactions.open.get(&producer).map(|it| it.epoch)
    }

    /// The marker to append next, for this verdict.
    pub fn marker(&self, result: TransactionResult) -> Marker {
        self.producers.transactions.marker(result, self.end())
    }

    pub fn active_producers(&self, now_ms: i64) -> Vec<ProducerState> {
        self.producers.describe(now_ms.saturating_sub(self.config.producer_expiry_ms))
    }

    fn first_stored(&self) -> Offset {
        self.segments.first().map_or(self.start, |segment| segment.base)
    }

    fn has_segment(&self, name: Name) -> bool {
        self.segments.binary_search_by_key(&name, Segment::name).is_ok()
    }

    /// The place in `segments` of the one that holds `offset`, which must be in the log.
    fn segment_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset) - 1
    }
}
