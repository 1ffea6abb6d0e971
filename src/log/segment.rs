//! What is known of one file of batches without reading it.

use super::index::{Entry, Index};
use crate::wire::batch::BatchHeader;
use crate::wire::{Offset, message};

/// What a batch without timestamps has as its greatest.
pub const NO_TIMESTAMP: i64 = -1;
/// Beyond this many, a segment's damaged parts are joined into one.
const MAX_GAPS: usize = 32;

message! {
    /// A boundary between batches.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub struct Mark {
        offset: Offset,
        /// In the segment's file.
        position: u64,
    }

    /// Batches that cannot be read.
    #[derive(Copy)]
    pub struct Gap {
        start: Mark,
        end: Mark,
    }

    pub struct Segment {
        base: Offset,
        end: Mark,
        max_timestamp: i64 = NO_TIMESTAMP,
        index: Index,
        /// In order, and apart from each other.
        gaps: Vec<Gap>,
    }
}

impl Mark {
    /// The end of the batch that starts here.
    pub fn after(self, header: &BatchHeader) -> Self {
        Self { offset: header.end_offset(), position: self.position + header.size as u64 }
    }

    /// Whether both can be boundaries of one segment, with this one not the later.
    pub fn leads_to(self, later: Self) -> bool {
        self == later || (self.offset < later.offset && self.position < later.position)
    }
}

impl Segment {
    pub fn new(base: Offset) -> Self {
        Self { base, end: Mark { offset: base, position: 0 }, ..Self::default() }
    }

    pub fn start(&self) -> Mark {
        Mark { offset: self.base, position: 0 }
    }

    pub fn size(&self) -> u64 {
        self.end.position
    }

    /// Takes in a batch that the file holds at `self.end`.
    pub fn extend(&mut self, header: &BatchHeader, index_interval: u64) {
        self.index.offer(Entry { mark: self.end, earlier_timestamp: self.max_timestamp }, index_interval);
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

    /// Notes that the batches from `start` to `end` are sound. Returns whether a gap shrank.
    pub fn heal(&mut self, start: Mark, end: Mark) -> bool {
        let Some(gap) = self.gaps.iter_mut().find(|gap| gap.start == start) else { return false };
        gap.start = end;
        self.gaps.retain(|gap| gap.start < gap.end);
        true
    }
}
