//! A whole batch, as it lies in a buffer.

use super::header::{CRC_COVERS_FROM, MAGIC, MAGIC_AT};
use super::{BatchHeader, HEADER_SIZE, Malformed, Marker, Record, RecordBlock, record};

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
        // A message of an older format can be shorter than a header, and must not pass for part of a batch.
        if let Some(magic @ 0..MAGIC) = bytes.get(MAGIC_AT).map(|&byte| byte as i8) {
            return Err(Malformed::Magic(magic));
        }
        let Some(header) = bytes.first_chunk().map(BatchHeader::parse).transpose()? else { return Ok(None) };
        Ok(bytes.get(..header.size).map(|bytes| Self { header, bytes }))
    }

    /// The CRC covers neither the base offset, the length, the leader epoch nor the magic byte.
    pub fn has_valid_crc(&self) -> bool {
        crc32c::crc32c(&self.bytes[CRC_COVERS_FROM..]) == self.header.crc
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

/// The whole batches in `bytes`. A partial batch at the end is ignored, and an error ends the iteration.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, Malformed>> {
    std::iter::from_fn(move || {
        let batch = Batch::first(bytes).transpose()?;
        bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.header.size..]);
        Some(batch)
    })
}
