//! Decisions that are not committed yet.

use crate::metadata::{Batch, Image, Record};

/// Each decision sees those before it. None is real until the quorum commits the batch.
#[derive(Clone)]
pub struct Draft {
    image: Image,
    records: Vec<Record>,
    events: Vec<String>,
}

impl Draft {
    pub fn new(image: Image) -> Self {
        Self { image, records: Vec::new(), events: Vec::new() }
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// The version that the batch will have.
    pub fn version(&self) -> u64 {
        self.image.version + 1
    }

    pub fn write(&mut self, record: Record) {
        self.image.apply(record.clone());
        self.records.push(record);
    }

    /// Says what was decided and why. It is told once it is committed.
    pub fn explain(&mut self, event: String) {
        self.events.push(event);
    }

    /// The batch and its explanations, if anything was decided.
    pub fn finish(self) -> Option<(Batch, Vec<String>)> {
        let version = self.version();
        (!self.records.is_empty()).then_some((Batch { version, records: self.records }, self.events))
    }
}
