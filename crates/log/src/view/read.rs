//! Finds the bytes for a range of offsets.

use std::io;

use bytes::Bytes;
use wire::Offset;
use wire::batch::{Batch, BatchHeader, HEADER_SIZE};
use wire::platform::FileRange;

use super::{FileSlice, ReadError, SegmentReader, View};
use crate::segment::{OffsetPosition, SHORT_READS};

/// Bounds the work of one read among batches that compaction has emptied.
const MAX_SKIPPED: usize = 10_000;

/// What another replica gets for the offset at which its log ends.
pub enum CopySlice {
    Whole(FileSlice),
    /// Compaction has left that offset inside this batch. The other replica needs the rest of it, as a new batch.
    Straddling(BatchHeader, Bytes),
}

impl View {
    /// Whole batches of one segment, from the one that holds `from`, all below `below` and within `max_bytes`.
    /// With `at_least_one`, the first batch may be larger. `None` if no batch qualifies.
    ///
    /// Records below the start can be read until their segment is deleted. The caller keeps clients from them.
    pub async fn read(
        &self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<FileSlice>, ReadError> {
        if !(self.first_stored()..below.min(self.end())).contains(&from) {
            return Ok(None);
        }
        let reader = self.reader_at(from).await?;
        let first = reader.seek_offset(from).await?;
        let start = first.at;
        let mut end = first.next.ok_or(ReadError::Damaged)?;
        let limit = start.position.saturating_add(max_bytes as u64);
        if end.offset > below || (end.position > limit && !at_least_one) {
            return Ok(None);
        }
        if end.position < limit {
            let last = reader.seek(|at| at.offset <= below && at.position <= limit).await?;
            end = last.passed_damage.filter(|&damage| damage >= start).unwrap_or(last.at);
        }
        if let Some(gap) = reader.segment.gap_from(start.offset) {
            end = end.min(gap.start);
        }
        // Damage can lead two walks to boundaries whose offsets and positions are in opposite orders.
        if end == start || !start.leads_to(end) {
            return Err(ReadError::Damaged);
        }
        Ok(Some(self.slice(&reader, start, end)))
    }

    /// As `read`, but it begins with a batch that has records if there is one. Many consumers stall on an answer
    /// that holds only empty batches.
    pub async fn read_for_consumer(
        &self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<FileSlice>, ReadError> {
        if from >= self.compaction.rewritten {
            // Here only a mirror leaves empty batches. They are bare headers, so most lengths rule them out.
            let found = self.read(from, below, max_bytes, at_least_one).await?;
            if found.as_ref().is_none_or(|slice| slice.range.length % HEADER_SIZE != 0) {
                return Ok(found);
            }
        }
        self.read(self.skip_empty(from, below).await?, below, max_bytes, at_least_one).await
    }

    /// The batches with which another replica continues a log that ends at `from`. `None` if there are none.
    pub async fn read_for_replica(
        &self,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Option<CopySlice>, ReadError> {
        let Some(slice) = self.read(from, self.end(), max_bytes, true).await? else { return Ok(None) };
        if slice.start.offset == from {
            return Ok(Some(CopySlice::Whole(slice)));
        }
        let reader = self.reader_at(from).await?;
        let mut walk = reader.walk(slice.start, SHORT_READS);
        if let Some(header) = reader.sound_header(&mut walk).await?
            && let Some(bytes) = walk.checked_bytes(&header).await?
            && from < header.end_offset()
        {
            return Ok(Some(CopySlice::Straddling(header, bytes)));
        }
        reader.find_gap(slice.start, slice.start.position).await?;
        Err(ReadError::Damaged)
    }

    /// The offset at which the batch that holds the start begins. Other replicas can copy from there on.
    pub async fn first_batch(&self) -> io::Result<Offset> {
        if self.start == self.end() {
            return Ok(self.start);
        }
        Ok(self.reader_at(self.start).await?.seek_offset(self.start).await?.at.offset)
    }

    /// Whether damage hides the batch boundary at `offset`, so that a truncation to it would remove more.
    pub async fn hides_boundary(&self, offset: Offset) -> io::Result<bool> {
        let found = self.reader_at(offset).await?.seek_offset(offset).await?;
        Ok(found.at.offset < offset && found.next.is_none())
    }

    fn slice(&self, reader: &SegmentReader<'_>, start: OffsetPosition, end: OffsetPosition) -> FileSlice {
        let length = (end.position - start.position) as usize;
        let range = FileRange { file: reader.file.clone(), position: start.position, length };
        FileSlice { range, start, end, epochs: self.epochs.clone(), recent: reader.recent().cloned() }
    }

    /// An offset in the first batch from `from` on that has records, or else in the last batch below `below`.
    async fn skip_empty(&self, from: Offset, below: Offset) -> io::Result<Offset> {
        let mut found = from;
        let mut next = from;
        let mut skipped = 0;
        while (self.start..below.min(self.end())).contains(&next) {
            let reader = self.reader_at(next).await?;
            let mut walk = reader.walk(reader.seek_offset(next).await?.at, SHORT_READS);
            while walk.at < reader.segment.end {
                let header = reader.sound_header(&mut walk).await?;
                let Some(header) = header.filter(|header| header.end_offset() <= below) else {
                    return Ok(found);
                };
                found = header.base_offset.max(from);
                if header.record_count != 0 || header.size != HEADER_SIZE || skipped == MAX_SKIPPED {
                    return Ok(found);
                }
                walk.pass(&header);
                skipped += 1;
            }
            next = walk.at.offset;
        }
        Ok(found)
    }
}

impl CopySlice {
    /// Decompresses and compresses a straddling batch again, to make one that begins at `from`.
    pub fn rest_of(header: BatchHeader, bytes: &[u8], from: Offset) -> Result<Bytes, ReadError> {
        let rest = Batch { header, bytes }.clip(from..header.end_offset());
        rest.map(Bytes::from).map_err(|_| ReadError::Damaged)
    }
}
