//! Adding batches at the end, as a leader and as a follower.

use std::io::{self, IoSlice};

use bytes::Bytes;
use wire::batch::{Batch, BatchHeader, CheckedBatch, HEADER_SIZE, Malformed, Marker};
use wire::{LeaderEpoch, Offset};

use super::folder::{Kind, Name};
use super::producers::UNKNOWN_TIME;
use super::segment::Segment;
use super::{Excess, Log, LogConfig};

const RECENT_BATCHES: usize = 128;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error(transparent)]
    Invalid(#[from] InvalidCopy),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a peer's bytes do not belong in this log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidCopy {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the last batch is incomplete")]
    Incomplete,
    #[error("the batch at offset {0} does not match its CRC")]
    Crc(Offset),
    #[error("a batch starts at offset {found} instead of {expected}")]
    Offset { found: Offset, expected: Offset },
    #[error("the batch at offset {offset} has leader epoch {epoch}, which cannot be there")]
    Epoch { offset: Offset, epoch: LeaderEpoch },
    #[error("the batch at offset {0} is not the one that was damaged")]
    Different(Offset),
}

/// The batch that `bytes` start with, if it is intact and starts at `expected`.
pub(super) fn copied_batch(bytes: &[u8], expected: Offset) -> Result<BatchHeader, InvalidCopy> {
    let batch = Batch::first(bytes)?.ok_or(InvalidCopy::Incomplete)?;
    let found = batch.header.base_offset;
    if found != expected {
        Err(InvalidCopy::Offset { found, expected })
    } else if !batch.has_valid_crc() {
        Err(InvalidCopy::Crc(found))
    } else if batch.header.last_offset_delta < 0 {
        Err(Malformed::Invalid("last offset delta").into())
    } else {
        Ok(batch.header)
    }
}

impl Log {
    /// Returns the batch's base offset. After an error the log is as it was.
    pub async fn append(
        &mut self,
        batch: &CheckedBatch,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> io::Result<Offset> {
        assert!(self.last_epoch() <= Some(epoch), "a leader's epoch is at least that of its log");
        let header = BatchHeader { base_offset: self.end(), leader_epoch: epoch, ..*batch.header() };
        let stamped = batch.header_at(header.base_offset, epoch);
        if self.compaction.cleaned > self.end() {
            self.stop_copying().await?;
        }
        self.make_room(&header, now_ms).await?;
        self.write(&[IoSlice::new(&stamped), IoSlice::new(batch.payload())]).await?;
        self.take_in(&header, Marker::of(&header, batch.payload()), now_ms);
        self.producers.sweep(now_ms, self.config.producer_expiry_ms);
        Ok(header.base_offset)
    }

    /// Appends a leader's batches unchanged. After an error the log has gained a prefix of them.
    pub async fn append_copied(
        &mut self,
        bytes: Bytes,
        leader_epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<(), CopyError> {
        let mut headers = Vec::new();
        let verdict = self.check_copy(&bytes, leader_epoch, &mut headers);
        let (mut headers, mut bytes) = (&headers[..], &bytes[..]);
        while let Some(first) = headers.first() {
            // All that fits in the segment goes in one write.
            let room = self.make_room(first, now_ms).await?;
            let (mut count, mut length) = (1, first.size);
            while let Some(next) = headers.get(count).filter(|next| (length + next.size) as u64 <= room) {
                (count, length) = (count + 1, length + next.size);
            }
            self.write(&[IoSlice::new(&bytes[..length])]).await?;
            for header in &headers[..count] {
                self.take_in(header, Marker::of(header, &bytes[HEADER_SIZE..header.size]), now_ms);
                bytes = &bytes[header.size..];
            }
            headers = &headers[count..];
        }
        self.producers.sweep(now_ms, self.config.producer_expiry_ms);
        Ok(verdict?)
    }

    /// Collects headers up to the first batch that cannot follow the others.
    fn check_copy(
        &self,
        mut bytes: &[u8],
        leader_epoch: LeaderEpoch,
        valid: &mut Vec<BatchHeader>,
    ) -> Result<(), InvalidCopy> {
        let (mut offset, mut least_epoch) = (self.end(), self.last_epoch().unwrap_or_default());
        while !bytes.is_empty() {
            let header = copied_batch(bytes, offset)?;
            if !(least_epoch..=leader_epoch).contains(&header.leader_epoch) {
                return Err(InvalidCopy::Epoch { offset, epoch: header.leader_epoch });
            }
            (offset, least_epoch, bytes) = (header.end_offset(), header.leader_epoch, &bytes[header.size..]);
            valid.push(header);
        }
        Ok(())
    }

    /// Readies the last segment for a batch, and returns how many more bytes it takes.
    async fn make_room(&mut self, header: &BatchHeader, now_ms: i64) -> io::Result<u64> {
        self.settle().await?;
        let limit = self.config.segment_bytes;
        if let Some(last) = self.segments.last() {
            let used = last.size();
            if used == 0 || used + header.size as u64 <= limit && !self.is_too_old(last, header, now_ms) {
                if last.index.is_due() {
                    self.store_index(self.segments.len() - 1).await?;
                }
                return Ok(limit.saturating_sub(used));
            }
        }
        self.roll().await?;
        Ok(limit)
    }

    fn is_too_old(&self, segment: &Segment, next: &BatchHeader, now_ms: i64) -> bool {
        let LogConfig { segment_ms, segment_jitter_ms, .. } = self.config;
        let (age, most) = (segment.age_ms(next.max_timestamp, now_ms), segment_jitter_ms.min(segment_ms));
        // A hash spreads the partitions' rolls as well as chance would, and needs no storing.
        let jitter = || {
            let path = self.folder.file(segment.name(), Kind::Batches);
            let share = crc32c::crc32c(path.as_os_str().as_encoded_bytes());
            ((i128::from(most) * i128::from(share)) >> 32) as i64
        };
        age > segment_ms - most && age > segment_ms - jitter()
    }

    /// Begins a new segment, unless the last one is empty.
    pub async fn roll(&mut self) -> io::Result<()> {
        self.settle().await?;
        if let Some(last) = self.segments.len().checked_sub(1) {
            if self.segments[last].size() == 0 {
                return Ok(());
            }
            self.store_index(last).await?;
        }
        // Nothing is synced here: recovery drops a segment that does not continue the one before.
        self.folder.create().await?;
        let name = Name { base: self.end(), generation: 0 };
        self.open.create(&self.folder, name).await?;
        self.add_segment(name);
        Ok(())
    }

    pub(super) fn add_segment(&mut self, name: Name) {
        self.segments.push(Segment::new(name));
        self.recent.clear();
        self.durable.note_new_file();
    }

    pub(super) async fn store_index(&mut self, segment: usize) -> io::Result<()> {
        let name = self.segments[segment].name();
        let index = &mut self.segments[segment].index;
        if !index.pending.is_empty() {
            index.store(&self.folder, name).await?;
            self.durable.note_index_write(name);
        }
        Ok(())
    }

    async fn write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<()> {
        let last = self.segments.last().expect("room was made");
        let file = self.open.get(&self.folder, last.name()).await?;
        self.excess = Excess::Write;
        if let Err(error) = file.write_at(last.size(), parts).await {
            // If this fails too, the next write tries again before it adds anything.
            let _ = self.settle().await;
            return Err(error);
        }
        self.excess = Excess::None;
        Ok(())
    }

    /// Accounts for a batch that the last segment's file holds at its end.
    pub(super) fn take_in(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        let last = self.segments.last_mut().expect("a batch is in a segment");
        if self.recent.len() == RECENT_BATCHES {
            self.recent.pop_front();
        }
        self.recent.push_back(last.end);
        if last.size() == 0 || last.created_ms == UNKNOWN_TIME {
            last.created_ms = now_ms;
        }
        last.written_ms = now_ms;
        last.extend(header, marker, self.config.index_interval_bytes);
        self.size += header.size as u64;
        self.epochs.record(header.leader_epoch, header.base_offset);
        self.producers.record(header, marker, now_ms);
        self.durable.note_change();
    }
}
