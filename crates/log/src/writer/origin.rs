//! What a replica that starts over must know of the records that it will never get.

use wire::{Offset, message};

use super::Log;
use crate::Producers;
use crate::segment::Epochs;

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
    /// For a replica that will copy this log from `offset`.
    pub fn origin(&self, offset: Offset) -> Origin {
        let mut epochs = Epochs::clone(&self.epochs);
        epochs.truncate(offset);
        epochs.forget_below(offset);
        Origin { offset, epochs, producers: self.producers.rewind(offset).finish() }
    }
}
