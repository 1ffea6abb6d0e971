//! A snapshot of a log. Reading a view takes no lock, so a slow read delays nobody else.

mod aborted;
mod findings;
mod read;
mod recent;
mod scrub;
mod segment_reader;
mod slice;
mod tail;
mod time;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Weak};

pub(crate) use findings::{Finding, Findings};
pub use read::CopySlice;
pub(crate) use recent::Recent;
pub use scrub::Scrubbed;
pub(crate) use segment_reader::SegmentReader;
pub use slice::{FileSlice, Suspect};
pub use time::{Scan, Timestamped};
use wire::peer::Compaction;
use wire::platform::File;
use wire::{LeaderEpoch, Offset};

use crate::directory::{Folder, LogDir};
use crate::segment::{Epochs, Gap, NO_TIMESTAMP, Segment, Segments};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("that part of the log is damaged on this replica")]
    Damaged,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Appends do not change what a view shows. A truncation or the removal of a segment can: whoever reads must ask
/// [`View::is_truncated`] before trusting the result, and [`View::explains`] before blaming the disk for an error.
#[derive(Clone)]
pub struct View {
    pub(crate) folder: Arc<Folder>,
    pub(crate) findings: Arc<Findings>,
    /// The folder's counts when the view was taken.
    pub(crate) truncations: u64,
    pub(crate) retirements: u64,
    /// Only a checkpoint raises the start, so no crash brings back the records below it.
    pub(crate) start: Offset,
    pub(crate) next_start: Offset,
    /// The first segment begins at or below the start.
    pub(crate) segments: Segments,
    pub(crate) size: u64,
    /// The active segment's newest batches. `None` until it has been written to.
    pub(crate) recent: Option<Arc<Recent>>,
    /// The active segment's file, for as long as the writer keeps it open.
    pub(crate) active_file: Option<Weak<dyn File>>,
    pub(crate) epochs: Arc<Epochs>,
    pub(crate) compaction: Compaction,
    pub(crate) stored_cleaner_checkpoint: Offset,
    pub(crate) idle_end: Offset,
}

impl View {
    pub(crate) fn empty(folder: Arc<Folder>) -> Self {
        Self {
            folder,
            findings: Arc::default(),
            truncations: 0,
            retirements: 0,
            start: Offset(0),
            next_start: Offset(0),
            segments: Segments::default(),
            size: 0,
            recent: None,
            active_file: None,
            epochs: Arc::default(),
            compaction: Compaction::default(),
            stored_cleaner_checkpoint: Offset(0),
            idle_end: Offset(0),
        }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    /// What the start will be once the next checkpoint is written.
    pub fn next_start(&self) -> Offset {
        self.next_start
    }

    /// The offset that the next record gets.
    pub fn end(&self) -> Offset {
        self.segments.active().map_or(self.start, |segment| segment.end.offset)
    }

    /// The batches that start below this offset reached the partition too long ago to be retried.
    pub fn idle_end(&self) -> Offset {
        self.idle_end
    }

    /// The bytes of all batches.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Where the segment that holds `offset` ends, and whether it is the active one. The log must hold `offset`.
    pub fn segment_end(&self, offset: Offset) -> (Offset, bool) {
        let place = self.segments.place_of(offset);
        (self.segments[place].end.offset, place + 1 == self.segments.len())
    }

    /// The bytes of the batches from the one that holds `offset` on.
    pub async fn bytes_from(&self, offset: Offset) -> io::Result<u64> {
        if offset >= self.end() || offset <= self.first_stored() {
            return Ok(if offset >= self.end() { 0 } else { self.size });
        }
        let place = self.segments.place_of(offset);
        let skipped = self.reader(place).await?.seek_offset(offset).await?.at.position;
        Ok(self.segments.starting_at(place).map(|segment| segment.size()).sum::<u64>() - skipped)
    }

    /// The greatest timestamp of any record, or -1.
    pub fn newest_timestamp(&self) -> i64 {
        self.segments.iter().map(|segment| segment.max_timestamp).max().unwrap_or(NO_TIMESTAMP)
    }

    pub fn dir(&self) -> &Arc<LogDir> {
        &self.folder.dir
    }

    /// The epoch of the last batch, even if that batch has been deleted.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.last()
    }

    /// The greatest epoch in the log that is at most `epoch`, and the offset at which that epoch ends (KIP-101).
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        self.epochs.end_of(epoch, self.end())
    }

    /// Where the batches from before `epoch` end, if the log still knows of any.
    pub fn end_before_epoch(&self, epoch: LeaderEpoch) -> Option<Offset> {
        let (earlier, end) = self.end_of_epoch(LeaderEpoch(epoch.0 - 1));
        earlier.map(|_| end)
    }

    /// The epoch of the record at `offset`, if the log has that record or still knows its epoch.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset).filter(|_| offset < self.end())
    }

    /// How far this log is compacted.
    pub fn compaction(&self) -> Compaction {
        Compaction {
            cleaner_checkpoint: self.compaction.cleaner_checkpoint.min(self.end()),
            ..self.compaction
        }
    }

    /// As `compaction`. But a log that is being copied from nothing inherits its source's cleaner checkpoint, which
    /// may lie beyond its own end.
    pub fn inherited_compaction(&self) -> Compaction {
        self.compaction
    }

    /// The part of the cleaner checkpoint that no crash can take back.
    pub fn stored_cleaner_checkpoint(&self) -> Offset {
        self.compaction().cleaner_checkpoint.min(self.stored_cleaner_checkpoint)
    }

    /// The first run of offsets that cannot be read. Others may follow it.
    pub fn damage(&self) -> Option<Range<Offset>> {
        self.damage_above(self.start)
    }

    /// The first run of damaged offsets that ends above `offset`.
    pub fn damage_above(&self, offset: Offset) -> Option<Range<Offset>> {
        self.gap_above(offset).map(|(_, gap)| gap.start.offset..gap.end.offset)
    }

    /// Whether a segment has damage to repair, or an index to rebuild.
    pub fn needs_repair(&self) -> bool {
        let is_live = |segment: &&Arc<Segment>| segment.end.offset > self.next_start && segment.size() > 0;
        self.damage().is_some()
            || self.segments.iter().filter(is_live).any(|segment| segment.index.needs_rebuild)
    }

    /// Whether a reader has found damage or a bad index, which [`crate::Log::record_findings`] has yet to record.
    pub fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    /// Whether the log has been truncated or removed since this view was taken. Its files may then hold other bytes.
    pub fn is_truncated(&self) -> bool {
        self.folder.truncations() != self.truncations || self.folder.is_closed()
    }

    /// Whether a change of the log explains why a read of this view failed. A newer view may then succeed.
    pub fn explains(&self, error: &ReadError) -> bool {
        let is_missing = matches!(error, ReadError::Io(error) if error.kind() == io::ErrorKind::NotFound);
        self.is_truncated() || is_missing && self.folder.retirements() != self.retirements
    }

    pub(crate) fn first_stored(&self) -> Offset {
        self.segments.iter().next().map_or(self.start, |segment| segment.base)
    }

    /// The first gap that ends above `offset`, with the place of its segment.
    pub(crate) fn gap_above(&self, offset: Offset) -> Option<(usize, Gap)> {
        let offset = offset.max(self.start);
        self.segments.iter().enumerate().find_map(|(place, segment)| Some((place, segment.gap_from(offset)?)))
    }
}
