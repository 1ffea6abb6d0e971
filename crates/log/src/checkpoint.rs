//! A log's state at one offset, below which everything is synced. Recovery starts from it.

use wire::peer::Compaction;
use wire::{Offset, message};

use super::envelope::Envelope;
use super::epochs::Epochs;
use super::producers::Producers;
use super::segment::Segment;
use super::transactions::Transactions;

pub const FILE: &str = "checkpoint";
pub const ENVELOPE: Envelope = Envelope { magic: *b"HWCP", version: 2 };

message! {
    pub struct Checkpoint {
        /// It may lie inside a segment, and inside a batch.
        start: Offset,
        high_watermark: Offset,
        /// A truncation is under way: whatever the files hold beyond `segments` is void.
        is_cutting: bool,
        /// The end of the last one is the synced offset.
        segments: Vec<Segment>,
        epochs: Epochs,
        producers: Producers,
        compaction: Compaction [0..] tag 0,
    }
}

impl Checkpoint {
    /// The versions have one layout. Readers of the first know nothing of cleaning or transactions, and
    /// must refuse a log that has had either.
    pub fn seal(&self) -> Vec<u8> {
        let is_cleaned = self.start > Offset(0) || self.compaction != Compaction::default();
        let has_transactions = self.producers.transactions != Transactions::default();
        Envelope { version: if is_cleaned || has_transactions { 2 } else { 1 }, ..ENVELOPE }.seal(self)
    }
}
