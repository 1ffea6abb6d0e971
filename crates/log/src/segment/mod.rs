//! A segment: one file of batches, and what is known of that file without reading it.

mod aborts;
mod epochs;
mod index;
mod list;
mod summary;
mod walk;

pub use aborts::Aborted;
use aborts::Aborts;
pub use epochs::Epochs;
pub use index::{Entry, Found, Index};
pub use list::Segments;
pub use summary::Summary;
pub use walk::{LONG_READS, SHORT_READS, Walk};
use wire::batch::{BatchHeader, Marker};
use wire::{Offset, message};

use crate::directory::Name;
use crate::producers::UNKNOWN_TIME;

/// What a batch without timestamps has as its greatest.
pub const NO_TIMESTAMP: i64 = -1;
/// Beyond this many, a segment's damaged parts are joined into one.
const MAX_GAPS: usize = 32;

message! {
    /// A boundary between batches.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct OffsetPosition {
        offset: Offset,
        /// In the segment's file.
        position: u64,
    }

    /// Batches that cannot be read.
    #[derive(Copy)]
    pub struct Gap {
        start: OffsetPosition,
        end: OffsetPosition,
    }

    pub struct Segment {
        base: Offset,
        end: OffsetPosition,
        max_timestamp: i64 = NO_TIMESTAMP,
        index: Index,
        /// In order, and apart from each other.
        gaps: Vec<Gap>,
        generation: u64 [0..] tag 0,
        /// The greatest timestamp of the first batch.
        first_timestamp: i64 [0..] tag 1 = NO_TIMESTAMP,
        /// When the first batch and the last arrived, by the broker's clock.
        created_ms: i64 [0..] tag 2 = UNKNOWN_TIME,
        written_ms: i64 [0..] tag 3 = UNKNOWN_TIME,
        /// The end of the first batch that has a delete horizon, and that horizon. 0 if there is none.
        first_tombstone: (Offset, i64) [0..] tag 4,
        aborts: Aborts [0..] tag 5,
    }
}

impl OffsetPosition {
    /// The end of the batch that starts here.
    pub fn after(self, header: &BatchHeader) -> Self {
        Self { offset: header.end_offset(), position: self.position + header.size as u64 }
    }

    /// Whether `later` can be this boundary, or one that follows it in the same segment.
    pub fn leads_to(self, later: Self) -> bool {
        self == later || (self.offset < later.offset && self.position < later.position)
    }
}

impl Segment {
    pub fn new(Name { base, generation }: Name) -> Self {
        Self { base, generation, end: OffsetPosition { offset: base, position: 0 }, ..Self::default() }
    }

    /// A segment with no batches yet, which has this segment's base offset and age.
    pub fn emptied(&self, generation: u64) -> Self {
        let Self { base, created_ms, written_ms, .. } = *self;
        Self { created_ms, written_ms, ..Self::new(Name { base, generation }) }
    }

    pub fn name(&self) -> Name {
        Name { base: self.base, generation: self.generation }
    }

    /// The time of its newest record, or of its last write if no record has one.
    pub fn newest_ms(&self) -> i64 {
        if self.max_timestamp < 0 { self.written_ms } else { self.max_timestamp }
    }

    /// The time since its first batch, by the records' clock or by the broker's, whichever is longer.
    pub fn age_ms(&self, timestamp: i64, now_ms: i64) -> i64 {
        let by_records =
            if self.first_timestamp < 0 { 0 } else { timestamp.saturating_sub(self.first_timestamp) };
        by_records.max(now_ms.saturating_sub(self.created_ms))
    }

    pub fn start(&self) -> OffsetPosition {
        OffsetPosition { offset: self.base, position: 0 }
    }

    pub fn size(&self) -> u64 {
        self.end.position
    }

    /// Accounts for a batch that the file holds at `self.end`.
    pub fn extend(&mut self, header: &BatchHeader, marker: Option<Marker>, index_interval: u64) {
        marker.iter().for_each(|marker| self.aborts.add(self.end, self.end.after(header), marker));
        if self.size() == 0 {
            self.first_timestamp = header.max_timestamp;
        }
        if let Some(horizon_ms) = header.delete_horizon_ms().filter(|_| self.first_tombstone.0 == Offset(0)) {
            self.first_tombstone = (header.end_offset(), horizon_ms);
        }
        self.index.offer(Entry { at: self.end, earlier_timestamp: self.max_timestamp }, index_interval);
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
        self.end = self.end.after(header);
    }

    /// The first gap that ends above `offset`.
    pub fn gap_from(&self, offset: Offset) -> Option<Gap> {
        self.gaps.iter().find(|gap| gap.end.offset > offset).copied()
    }

    pub fn gap_at(&self, offset: Offset) -> Option<Gap> {
        self.gap_from(offset).filter(|gap| gap.start.offset <= offset)
    }

    pub fn add_gap(&mut self, mut new: Gap) {
        let is_crowded = self.gaps.len() >= MAX_GAPS;
        self.gaps.retain(|gap| {
            let joins = is_crowded || (gap.start <= new.end && new.start <= gap.end);
            if joins {
                new = Gap { start: gap.start.min(new.start), end: gap.end.max(new.end) };
            }
            !joins
        });
        self.gaps.insert(self.gaps.partition_point(|gap| gap.start < new.start), new);
    }

    /// Notes that the batches from `start`, where a gap begins, up to `end` are sound.
    pub fn heal(&mut self, start: OffsetPosition, end: OffsetPosition) {
        self.gaps.iter_mut().filter(|gap| gap.start == start).for_each(|gap| gap.start = end);
        self.gaps.retain(|gap| gap.start < gap.end);
    }
}
