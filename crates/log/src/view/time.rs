//! Finds records by their timestamps.

use std::ops::Range;

use bytes::Bytes;
use wire::batch::{Batch, BatchHeader, Decompressor, Malformed, Record};
use wire::{LeaderEpoch, Offset};

use super::{ReadError, SegmentReader, View};
use crate::directory::sectors::read_sound_part;
use crate::segment::{LONG_READS, NO_TIMESTAMP, OffsetPosition, SHORT_READS, Walk};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamped {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl View {
    /// The first record whose timestamp is at least `timestamp`, among the batches below `below`.
    pub async fn offset_for_time(
        &self,
        timestamp: i64,
        below: Offset,
        decompressor: &impl Decompressor,
    ) -> Result<Option<Timestamped>, ReadError> {
        for place in self.segments_below(below) {
            // A segment that was described from damaged batches may hold later timestamps than it knows.
            let segment = &self.segments[place];
            if segment.max_timestamp < timestamp && (segment.gaps.is_empty() || !segment.index.needs_rebuild)
            {
                continue;
            }
            let reader = self.reader(place).await?;
            let floor = reader.search_index(|entry| entry.earlier_timestamp < timestamp).await?.floor;
            let from = floor.at.max(reader.first_live_batch().await?);
            let mut walk = reader.walk(from, SHORT_READS);
            while let Some(header) = header_below(&reader, from, &mut walk, below).await? {
                if header.max_timestamp >= timestamp {
                    let scan = self.scan(&reader, walk.at, &header, timestamp, decompressor).await?;
                    if scan.first_match.is_some() {
                        return Ok(scan.first_match);
                    }
                }
                walk.pass(&header);
            }
        }
        Ok(None)
    }

    /// The first record with the greatest timestamp among the batches below `below` (KIP-734).
    pub async fn offset_of_max_timestamp(
        &self,
        below: Offset,
        decompressor: &impl Decompressor,
    ) -> Result<Option<Timestamped>, ReadError> {
        let mut greatest = NO_TIMESTAMP;
        for place in self.segments_below(below) {
            let segment = &self.segments[place];
            // A truncation among damaged batches leaves only an upper bound, until the index is rebuilt.
            let is_exact = !segment.index.needs_rebuild;
            greatest =
                greatest.max(match segment.base >= self.start && segment.end.offset <= below && is_exact {
                    true => segment.max_timestamp,
                    false => self.greatest_in(&self.reader(place).await?, below, decompressor).await?,
                });
        }
        if greatest == NO_TIMESTAMP {
            return Ok(None);
        }
        // If no record has that timestamp, it came from a damaged batch.
        self.offset_for_time(greatest, below, decompressor).await?.ok_or(ReadError::Damaged).map(Some)
    }

    /// The places of the segments that have records from the start up to `below`.
    fn segments_below(&self, below: Offset) -> Range<usize> {
        let first = self.segments.partition_point(|segment| segment.end.offset <= self.start);
        first..self.segments.partition_point(|segment| segment.base < below)
    }

    /// The greatest timestamp of a segment's records from the log's start up to `below`.
    async fn greatest_in(
        &self,
        reader: &SegmentReader<'_>,
        below: Offset,
        decompressor: &impl Decompressor,
    ) -> Result<i64, ReadError> {
        let last = reader.search_index(|entry| entry.at.offset <= below).await?.floor;
        let mut from = last.at;
        let mut greatest = last.earlier_timestamp;
        if reader.segment.base < self.start {
            // The index counts deleted records too. Its timestamp is a live record's only if it rises after the start.
            let first = reader.search_index(|entry| entry.at.offset < self.start).await?.ceiling;
            if first.is_none_or(|first| first.earlier_timestamp >= last.earlier_timestamp) {
                from = reader.first_live_batch().await?;
                greatest = NO_TIMESTAMP;
            }
        }
        let mut walk = reader.walk(from, LONG_READS);
        while let Some(header) = header_below(reader, from, &mut walk, below).await? {
            greatest = greatest.max(match header.base_offset < self.start {
                true => self.scan(reader, walk.at, &header, 0, decompressor).await?.greatest,
                false => header.max_timestamp,
            });
            walk.pass(&header);
        }
        Ok(greatest)
    }

    /// Looks through the records of a batch that are not below the start. A batch may hold tens of millions.
    async fn scan(
        &self,
        reader: &SegmentReader<'_>,
        at: OffsetPosition,
        header: &BatchHeader,
        wanted: i64,
        decompressor: &impl Decompressor,
    ) -> Result<Scan, ReadError> {
        let bytes = read_sound_part(&*reader.file, at.position, header.size).await?;
        Scan::run(bytes, self.start, wanted, decompressor).await.ok_or(ReadError::Damaged)
    }
}

/// The next header of a walk that began at `from`, as long as its batch is below `below`.
async fn header_below(
    reader: &SegmentReader<'_>,
    from: OffsetPosition,
    walk: &mut Walk,
    below: Offset,
) -> Result<Option<BatchHeader>, ReadError> {
    if walk.at.offset >= below.min(reader.segment.end.offset) {
        return Ok(None);
    }
    if reader.segment.gap_at(walk.at.offset).is_none() {
        // A header's timestamp and offsets can be trusted only with the CRC.
        if let Some(header) = reader.sound_batch(walk).await? {
            return Ok(Some(header).filter(|header| header.end_offset() <= below));
        }
        reader.find_gap(from, walk.at.position).await?;
    }
    Err(ReadError::Damaged)
}

/// What the records of one batch say about time.
pub struct Scan {
    /// The first record that is not older than the wanted time.
    pub first_match: Option<Timestamped>,
    pub greatest: i64,
}

impl Scan {
    /// Looks through the records of a batch from `start` on. `None` if the batch is malformed.
    pub async fn run(
        bytes: Bytes,
        start: Offset,
        wanted: i64,
        decompressor: &impl Decompressor,
    ) -> Option<Self> {
        let attempt = move |limit| match Self::of(&bytes, start, wanted, limit) {
            Err(Malformed::TooLarge) => None,
            scan => Some(scan),
        };
        decompressor.run(attempt).await?.ok()
    }

    fn of(bytes: &[u8], start: Offset, wanted: i64, limit: usize) -> Result<Self, Malformed> {
        let batch = Batch::first(bytes)?.ok_or(Malformed::Invalid("length"))?;
        let leader_epoch = batch.header.leader_epoch;
        let mut scan = Self { first_match: None, greatest: NO_TIMESTAMP };
        batch.visit_records(limit, |Record { offset, timestamp, .. }| {
            if offset < start {
                return;
            }
            scan.greatest = scan.greatest.max(timestamp);
            if timestamp >= wanted {
                scan.first_match.get_or_insert(Timestamped { offset, timestamp, leader_epoch });
            }
        })?;
        Ok(scan)
    }
}
