//! Kafka's v2 record batches: the unit in which records are sent, stored and replicated.

mod builder;
mod check;
mod committed;
mod compression;
mod decompressor;
mod framing;
mod header;
mod marker;
mod record;
mod reshape;
#[cfg(test)]
mod tests;

pub use builder::BatchBuilder;
pub use check::{BatchError, CheckedBatch, Rules, check, check_on};
pub use committed::Sieve;
pub use compression::{Codec, Levels};
pub use decompressor::{DECOMPRESSION_LIMITS, Decompressor, Inline};
pub use header::{BatchHeader, HEADER_SIZE, place};
pub use marker::Marker;
pub use record::{Headers, Record, RecordBlock};
pub use reshape::Shape;

/// Why bytes are not a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the batch is in message format {0}, and only format 2 is supported")]
    Magic(i8),
    #[error("the batch has an invalid {0}")]
    Invalid(&'static str),
    #[error("the batch's records do not decompress ({0})")]
    Compression(String),
    #[error("the batch's records decompress to more than {} MiB", compression::MAX_DECOMPRESSED >> 20)]
    TooLarge,
}

/// One whole batch. Only its header is known to be well formed.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    /// The header and the records.
    pub bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch that `bytes` start with, or `None` if they end before it does.
    pub fn first(bytes: &'a [u8]) -> Result<Option<Self>, Malformed> {
        let Some(header) = bytes.first_chunk().map(BatchHeader::parse).transpose()? else { return Ok(None) };
        Ok(bytes.get(..header.size).map(|bytes| Self { header, bytes }))
    }

    /// The CRC covers neither the base offset, the length, the leader epoch nor the magic byte.
    pub fn has_valid_crc(&self) -> bool {
        crc32c::crc32c(&self.bytes[header::CRC_COVERS_FROM..]) == self.header.crc
    }

    pub fn marker(&self) -> Option<Marker> {
        Marker::of(&self.header, &self.bytes[HEADER_SIZE..])
    }

    /// The records, decompressed if need be.
    pub fn records(&self) -> Result<RecordBlock<'a>, Malformed> {
        RecordBlock::new(self.header, &self.bytes[HEADER_SIZE..])
    }

    /// Shows each record to `look`. Shows none if the records decompress to more than `limit` bytes.
    pub fn visit_records(&self, limit: usize, mut look: impl FnMut(Record<'_>)) -> Result<(), Malformed> {
        let visit = |plain: &[u8], _| record::walk(&self.header, plain).try_for_each(|it| it.map(&mut look));
        self.header.codec.inspect(&self.bytes[HEADER_SIZE..], limit, visit)?
    }
}

/// The whole batches in `bytes`. A partial last one is ignored, and an error ends the walk.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, Malformed>> {
    std::iter::from_fn(move || {
        let batch = Batch::first(bytes).transpose()?;
        bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.header.size..]);
        Some(batch)
    })
}
