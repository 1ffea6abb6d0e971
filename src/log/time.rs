//! Finding records by their timestamps.

use super::segment::{Mark, NO_TIMESTAMP};
use super::walk::{SHORT_READS, Walk};
use super::{Log, ReadError};
use crate::wire::batch::{Batch, BatchHeader};
use crate::wire::{LeaderEpoch, Offset};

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
    ) -> Result<Option<Timestamped>, ReadError> {
        for segment in 0..self.segments.partition_point(|segment| segment.base < below) {
            if self.segments[segment].max_timestamp < timestamp {
                continue;
            }
            self.mend_index(segment).await;
            let from = self.search(segment, |entry| entry.earlier_timestamp < timestamp).await?.floor.mark;
            let mut walk = self.walk(segment, from, SHORT_READS).await?;
            while let Some(header) = self.header_below(segment, from, &mut walk, below).await? {
                if header.max_timestamp >= timestamp
                    && let Some(found) = self.record_for_time(segment, walk.at, &header, timestamp).await?
                {
                    return Ok(Some(found));
                }
                walk.pass(&header);
            }
        }
        Ok(None)
    }

    /// The first record with the greatest timestamp among the batches below `below`.
    pub async fn offset_of_max_timestamp(&mut self, below: Offset) -> Result<Option<Timestamped>, ReadError> {
        let mut greatest = NO_TIMESTAMP;
        for segment in 0..self.segments.partition_point(|segment| segment.base < below) {
            self.mend_index(segment).await;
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
        self.offset_for_time(greatest, below).await?.ok_or(ReadError::Damaged).map(Some)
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

    async fn record_for_time(
        &mut self,
        segment: usize,
        at: Mark,
        header: &BatchHeader,
        timestamp: i64,
    ) -> Result<Option<Timestamped>, ReadError> {
        let file = self.open.get(&self.folder, self.segments[segment].base).await?;
        let bytes = file.read_at(at.position, header.size).await?;
        let batch = Batch::first(&bytes).ok().flatten().ok_or(ReadError::Damaged)?;
        for record in batch.records().map_err(|_| ReadError::Damaged)?.iter() {
            let record = record.map_err(|_| ReadError::Damaged)?;
            if record.timestamp >= timestamp {
                let leader_epoch = header.leader_epoch;
                return Ok(Some(Timestamped {
                    offset: record.offset,
                    timestamp: record.timestamp,
                    leader_epoch,
                }));
            }
        }
        Ok(None)
    }
}
