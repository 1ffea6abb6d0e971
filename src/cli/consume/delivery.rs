//! The records that one ShareFetch has acquired, and what became of each.

use std::collections::BTreeMap;

use wire::Offset;
use wire::batch::{self, Malformed};
use wire::kafka::{AcknowledgementBatch, ShareFetchedPartition};

use super::Arguments;
use crate::cli::{Outcome, output};

/// A type of acknowledgement for each partition index and offset.
pub type Acknowledgements = BTreeMap<(i32, Offset), i8>;

#[derive(Default)]
pub struct Delivery {
    pub lines: Vec<Vec<u8>>,
    /// Why some records have no line.
    pub damage: Option<String>,
    /// The record of each line.
    origins: Vec<(i32, Offset)>,
    /// What to say of each acquired offset if nothing is printed.
    unprinted: Acknowledgements,
}

impl Delivery {
    pub fn new(arguments: &Arguments, partitions: Vec<ShareFetchedPartition>, most: usize) -> Self {
        let mut delivery = Self::default();
        for ShareFetchedPartition { partition_index: index, records, acquired_records, .. } in partitions {
            let offsets = acquired_records.iter().flat_map(|run| run.first_offset.0..=run.last_offset.0);
            let room = most - delivery.unprinted.len();
            let mut own =
                BTreeMap::from_iter(offsets.take(room).map(|at| (Offset(at), AcknowledgementBatch::GAP)));
            if let Err(error) = delivery.render(arguments, index, &records.into_bytes(), &mut own) {
                own.values_mut().for_each(|outcome| *outcome = AcknowledgementBatch::RELEASE);
                delivery.damage = Some(format!(
                    "{}:{index} has a damaged batch: {error}; the group gives its records up after their last delivery",
                    arguments.topic
                ));
            }
            delivery.unprinted.extend(own.into_iter().map(|(offset, outcome)| ((index, offset), outcome)));
        }
        delivery
    }

    /// The batches may also hold records that other workers have.
    fn render(
        &mut self,
        arguments: &Arguments,
        index: i32,
        batches: &[u8],
        own: &mut BTreeMap<Offset, i8>,
    ) -> Result<(), Malformed> {
        for batch in batch::batches(batches) {
            let batch = batch?;
            if !batch.has_valid_crc() {
                return Err(Malformed::Invalid("CRC"));
            }
            for record in batch.records()?.iter().filter(|_| !batch.header.is_control) {
                let record = record?;
                let Some(outcome @ &mut AcknowledgementBatch::GAP) = own.get_mut(&record.offset) else {
                    continue;
                };
                *outcome = AcknowledgementBatch::RELEASE;
                self.origins.push((index, record.offset));
                let mut line = Vec::new();
                arguments.render(index, record, &mut line);
                self.lines.push(line);
            }
        }
        Ok(())
    }

    /// Accepts the records of the first `printed` lines, and releases the others.
    pub fn outcomes(&self, printed: usize) -> Acknowledgements {
        let mut outcomes = self.unprinted.clone();
        outcomes.extend(self.origins[..printed].iter().map(|&origin| (origin, AcknowledgementBatch::ACCEPT)));
        outcomes
    }

    pub fn all_as(&self, outcome: i8) -> Acknowledgements {
        self.unprinted.keys().map(|&origin| (origin, outcome)).collect()
    }
}

/// Flushes each line by itself, to know exactly how many have left when the output fails.
pub fn print(lines: &[Vec<u8>]) -> (usize, Outcome) {
    for (printed, line) in lines.iter().enumerate() {
        if let Err(failure) = output::bytes(line) {
            return (printed, Err(failure));
        }
    }
    (lines.len(), Ok(()))
}
