//! A log's state at one offset, below which everything is synced. Recovery starts from it.

use wire::peer::Compaction;
use wire::{Offset, message};

use crate::directory::envelope::Envelope;
use crate::producers::{Producers, Transactions};
use crate::segment::{Epochs, Segment};

pub const FILE: &str = "checkpoint";
pub const ENVELOPE: Envelope = Envelope { magic: *b"HWCP", version: 3 };

message! {
    pub struct Checkpoint {
        /// The start may lie inside a segment, and inside a batch.
        start: Offset,
        high_watermark: Offset,
        /// A truncation is under way: whatever the files hold beyond `segments` is void.
        is_truncating: bool,
        /// The segments that have no summary. The active segment is last, and its end is the synced offset.
        segments: Vec<Segment>,
        epochs: Epochs,
        producers: Producers,
        compaction: Compaction [0..] tag 0,
        /// Set if `segments` leaves some out: the base offset of the log's first segment.
        first_base: Option<Offset> [0..] tag 1,
    }
}

impl Checkpoint {
    /// The versions share one layout. Each is used only for a log that a reader of the version before would misread.
    pub fn seal(&self) -> Vec<u8> {
        let is_cleaned = self.start > Offset(0) || self.compaction != Compaction::default();
        let has_transactions = self.producers.transactions != Transactions::default();
        let version = match self.first_base {
            Some(_) => 3,
            None if is_cleaned || has_transactions => 2,
            None => 1,
        };
        Envelope { version, ..ENVELOPE }.seal(self)
    }
}
