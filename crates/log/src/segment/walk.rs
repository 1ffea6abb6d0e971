//! Steps through a segment's file batch by batch, and trusts nothing in it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use wire::batch::{Batch, BatchHeader, HEADER_SIZE, Marker};
use wire::platform::File;

use super::OffsetPosition;
use crate::directory::sectors::read_sound_part;

/// Reaches from one index entry to the next at the default interval.
pub const SHORT_READS: usize = 4096 + HEADER_SIZE;
pub const LONG_READS: usize = 256 * 1024;
/// Where in a batch the bytes that its CRC covers start.
const CRC_COVERS_FROM: u64 = 21;

pub struct Walk {
    file: Arc<dyn File>,
    /// Where the next batch starts.
    pub at: OffsetPosition,
    limit: u64,
    pub read_size: usize,
    window: Bytes,
    window_position: u64,
}

impl Walk {
    pub fn new(file: Arc<dyn File>, at: OffsetPosition, limit: u64, read_size: usize) -> Self {
        Self { file, at, limit, read_size, window: Bytes::new(), window_position: 0 }
    }

    /// `bytes` are those from `self.at` on, which the caller has already read.
    pub fn over(self, bytes: Bytes) -> Self {
        Self { window: bytes, window_position: self.at.position, ..self }
    }

    /// The header at `self.at`, if it has the right offset and its batch ends within the limit.
    pub async fn header(&mut self) -> io::Result<Option<BatchHeader>> {
        let bytes = self.bytes_from(self.at.position, HEADER_SIZE).await?;
        let header = bytes.first_chunk().and_then(|bytes| BatchHeader::parse(bytes).ok());
        Ok(header.filter(|header| {
            header.base_offset == self.at.offset
                && header.last_offset_delta >= 0
                && self.at.after(header).position <= self.limit
        }))
    }

    /// Reads piece by piece, since a damaged length can claim the whole file.
    pub async fn has_valid_crc(&mut self, header: &BatchHeader) -> io::Result<bool> {
        let (mut position, end) = (self.at.position + CRC_COVERS_FROM, self.at.after(header).position);
        let mut crc = 0;
        while position < end {
            let bytes = self.bytes_from(position, 1).await?;
            if bytes.is_empty() {
                return Ok(false);
            }
            let piece = &bytes[..bytes.len().min((end - position) as usize)];
            crc = crc32c::crc32c_append(crc, piece);
            position += piece.len() as u64;
        }
        Ok(crc == header.crc)
    }

    /// The whole batch, if it matches its CRC.
    pub async fn checked_bytes(&mut self, header: &BatchHeader) -> io::Result<Option<Bytes>> {
        if !self.has_valid_crc(header).await? {
            return Ok(None);
        }
        let bytes = match self.at.position.checked_sub(self.window_position) {
            Some(start) => self.window.slice(start as usize..),
            None => read_sound_part(&*self.file, self.at.position, header.size).await?,
        };
        // A second read may differ from the first.
        let is_intact = |it: Batch<'_>| it.header == *header && it.has_valid_crc();
        Ok(Batch::first(&bytes).ok().flatten().is_some_and(is_intact).then(|| bytes.slice(..header.size)))
    }

    /// For a batch that has matched its CRC.
    pub async fn marker(&mut self, header: &BatchHeader) -> io::Result<Option<Marker>> {
        if !header.is_control {
            return Ok(None);
        }
        let bytes = self.checked_bytes(header).await?;
        let changed = || io::Error::other("the same bytes read differently a second time");
        Ok(Marker::of(header, &bytes.ok_or_else(changed)?[HEADER_SIZE..]))
    }

    pub fn pass(&mut self, header: &BatchHeader) {
        self.at = self.at.after(header);
    }

    /// At least `wanted` bytes, unless the file or the limit comes first.
    async fn bytes_from(&mut self, position: u64, wanted: usize) -> io::Result<&[u8]> {
        let window_end = self.window_position + self.window.len() as u64;
        if position < self.window_position || position + wanted as u64 > window_end {
            let length = self.limit.saturating_sub(position).min(self.read_size as u64);
            self.window = read_sound_part(&*self.file, position, length as usize).await?;
            self.window_position = position;
        }
        Ok(&self.window[(position - self.window_position) as usize..])
    }
}
