//! What a replica that starts over must know of the records that it will never get.

use std::io;

use wire::{Offset, message};

use super::Log;
use super::epochs::Epochs;
use super::producers::Producers;

message! {
    /// The state of a log that is empty, and goes on from `offset`.
    pub struct Origin {
        offset: Offset,
        /// Without its last epoch, a replica would lose every comparison of logs.
        epochs: Epochs,
        producers: Producers,
    }
}

impl Origin {
    pub fn at(offset: Offset) -> Self {
        Self { offset, ..Self::default() }
    }
}

impl Log {
    /// Where the batch that holds the start begins. Other replicas can copy from there on.
    pub async fn first_batch(&mut self) -> io::Result<Offset> {
        let start = self.start;
        if start == self.end() {
            return Ok(start);
        }
        Ok(self.seek(self.segment_of(start), |mark| mark.offset <= start).await?.at.offset)
    }

    /// For a replica that will copy this log from `offset`.
    pub fn origin(&self, offset: Offset) -> Origin {
        let mut epochs = self.epochs.clone();
        epochs.truncate(offset);
        epochs.forget_below(offset);
        Origin { offset, epochs, producers: self.producers.rewind(offset).finish() }
    }
}
