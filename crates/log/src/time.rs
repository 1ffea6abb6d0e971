//! Finding records by their timestamps.

use std::io;
use std::ops::Range;

use wire::batch::{Batch, BatchHeader, Decompressor, Malformed, Record};
use wire::{LeaderEpoch, Offset};

use super::segment::{Mark, NO_TIMESTAMP};
use super::walk::{LONG_READS, SHORT_READS, Walk};
use super::{Log, ReadError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamped {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl Log {
    /// The first record whose timestamp is at least `timestamp`, among the batches below `below`.
    pub async fn offset_for_time(
        &mut self,
        timestamp: i64,
        below: Offset,
        decompressor: &impl Decompressor,
    ) -> Result<Option<Timestamped>, ReadError> {
        for segment in self.segments_below(below) {
            if self.segments[segment].max_timestamp < timestamp {
                continue;
            }
            self.mend_index(segment).await;
            let from = self.search(segment, |entry| entry.earlier_timestamp < timestamp).await?.floor.mark;
            let from = from.max(self.first_live_batch(segment).await?);
            let mut walk = self.walk(segment, from, SHORT_READS).await?;
            while let Some(header) = self.header_below(segment, from, &mut walk, below).await? {
                if header.max_timestamp >= timestamp {
                    let found =
                        self.scan(segment, walk.at, &header, timestamp, decompressor).await?.first_match;
                    if found.is_some() {
                        return Ok(found);
                    }
                }
                walk.pass(&header);
            }
        }
        Ok(None)
    }

    /// The first record with the greatest timestamp among the batches below `below`.
    pub async fn offset_of_max_timestamp(
        &mut self,
        below: Offset,
        decompressor: &impl Decompressor,
    ) -> Result<Option<Timestamped>, ReadError> {
        let mut greatest = NO_TIMESTAMP;
        for segment in self.segments_below(below) {
            self.mend_index(segment).await;
            if self.segments[segment].base < self.start {
                greatest = self.greatest_after_start(segment, below, decompressor).await?;
                continue;
            }
            let known = &self.segments[segment];
            if known.end.offset <= below {
                greatest = greatest.max(known.max_timestamp);
                continue;
            }
            let floor = self.search(segment, |entry| entry.mark.offset <= below).await?.floor;
            greatest = greatest.max(floor.earlier_timestamp);
            let mut walk = self.walk(segment, floor.mark, SHORT_READS).await?;
            while let Some(header) = self.header_below(segment, floor.mark, &mut walk, below).await? {
                greatest = greatest.max(header.max_timestamp);
                walk.pass(&header);
            }
        }
        if greatest == NO_TIMESTAMP {
            return Ok(None);
        }
        // No such record means that the timestamp came from a damaged part.
        self.offset_for_time(greatest, below, decompressor).await?.ok_or(ReadError::Damaged).map(Some)
    }

    /// The places of the segments that have records from the start up to `below`.
    fn segments_below(&self, below: Offset) -> Range<usize> {
        let first = self.segments.partition_point(|segment| segment.end.offset <= self.start);
        first..self.segments.partition_point(|segment| segment.base < below)
    }

    pub(super) async fn first_live_batch(&mut self, segment: usize) -> io::Result<Mark> {
        let (start, first) = (self.start, self.segments[segment].start());
        Ok(if start > first.offset {
            self.seek(segment, |mark| mark.offset <= start).await?.at
        } else {
            first
        })
    }

    /// The greatest timestamp in the segment that holds the start. A deleted record may have a greater.
    async fn greatest_after_start(
        &mut self,
        segment: usize,
        below: Offset,
        decompressor: &impl Decompressor,
    ) -> Result<i64, ReadError> {
        let (start, mut greatest) = (self.start, NO_TIMESTAMP);
        let mut from = self.first_live_batch(segment).await?;
        // If the greatest so far rises between two entries after the start, a live record has raised it.
        let first = self.search(segment, |entry| entry.mark.offset < start).await?.ceiling;
        let last = self.search(segment, |entry| entry.mark.offset <= below).await?.floor;
        if first.is_some_and(|first| first.earlier_timestamp < last.earlier_timestamp) {
            (from, greatest) = (last.mark, last.earlier_timestamp);
        }
        let mut walk = self.walk(segment, from, LONG_READS).await?;
        while let Some(header) = self.header_below(segment, from, &mut walk, below).await? {
            if header.base_offset < start {
                greatest =
                    greatest.max(self.scan(segment, walk.at, &header, 0, decompressor).await?.greatest);
            } else {
                greatest = greatest.max(header.max_timestamp);
            }
            walk.pass(&header);
        }
        Ok(greatest)
    }

    /// The next header of a walk that began at `from`, while its batch is below `below`.
    async fn header_below(
        &mut self,
        segment: usize,
        from: Mark,
        walk: &mut Walk,
        below: Offset,
    ) -> Result<Option<BatchHeader>, ReadError> {
        let known = &self.segments[segment];
        if walk.at.offset >= below.min(known.end.offset) {
            return Ok(None);
        }
        if known.gap_at(walk.at.offset).is_none() {
            // A header's timestamp and offsets can be trusted only with the CRC.
            if let Some(header) = self.sound_batch(segment, walk).await? {
                return Ok(Some(header).filter(|header| header.end_offset() <= below));
            }
            self.find_gap(segment, from, walk.at.position).await?;
        }
        Err(ReadError::Damaged)
    }

    /// Looks through the records of a batch that are not below the start. It may hold tens of millions.
    async fn scan(
        &mut self,
        segment: usize,
        at: Mark,
        header: &BatchHeader,
        wanted: i64,
        decompressor: &impl Decompressor,
    ) -> Result<Scan, ReadError> {
        let file = self.open.get(&self.folder, self.segments[segment].name()).await?;
        let bytes = file.read_at(at.position, header.size).await?;
        let start = self.start;
        let attempt = move |limit| match Scan::of(&bytes, start, wanted, limit) {
            Err(Malformed::TooLarge) => None,
            scan => Some(scan),
        };
        decompressor.run(attempt).await.and_then(Result::ok).ok_or(ReadError::Damaged)
    }
}

/// What the records of one batch say about time.
struct Scan {
    /// The first record that is not older than the wanted time.
    first_match: Option<Timestamped>,
    greatest: i64,
}

impl Scan {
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
