//! A log's state at one offset, below which everything is synced. Recovery starts from it.

use super::envelope::Envelope;
use super::epochs::Epochs;
use super::producers::Producers;
use super::segment::Segment;
use crate::wire::{Offset, message};

pub const FILE: &str = "checkpoint";
pub const ENVELOPE: Envelope = Envelope { magic: *b"HWCP", version: 1 };

message! {
    pub struct Checkpoint {
        start: Offset,
        high_watermark: Offset,
        /// A truncation is under way: whatever the files hold beyond `segments` is void.
        is_cutting: bool,
        /// The end of the last one is the synced offset.
        segments: Vec<Segment>,
        epochs: Epochs,
        producers: Producers,
    }
}
