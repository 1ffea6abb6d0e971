//! Adds batches at the end of the log, as a leader and as a follower.

use std::io::{self, IoSlice};
use std::sync::Arc;

use bytes::Bytes;
use wire::batch::{Batch, BatchHeader, CheckedBatch, HEADER_SIZE, Malformed, Marker};
use wire::{LeaderEpoch, Offset};

use super::{Log, LogConfig, PendingTruncation};
use crate::View;
use crate::directory::sectors::{UnreadableEnd, meets_bad_sector};
use crate::directory::{Kind, Name};
use crate::producers::UNKNOWN_TIME;
use crate::segment::Segment;
use crate::view::Recent;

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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Leader,
    OtherCluster,
}

/// The batch that `bytes` start with, if it is intact and starts at `expected`.
pub fn copied_batch(bytes: &[u8], expected: Offset) -> Result<BatchHeader, InvalidCopy> {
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
        if self.compaction.cleaner_checkpoint > self.end() {
            self.stop_copying().await?;
        }
        self.make_room(&header, now_ms).await?;
        self.write(&[IoSlice::new(&stamped), IoSlice::new(batch.payload())]).await?;
        self.take_in(&header, Marker::of(&header, batch.payload()), now_ms);
        self.sweep_producers(now_ms);
        Ok(header.base_offset)
    }

    /// Appends a leader's batches unchanged. After an error the log has gained a prefix of them.
    pub async fn append_copied(
        &mut self,
        bytes: Bytes,
        leader_epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<(), CopyError> {
        self.copy(bytes, leader_epoch, now_ms, Source::Leader).await
    }

    async fn copy(
        &mut self,
        bytes: Bytes,
        leader_epoch: LeaderEpoch,
        now_ms: i64,
        source: Source,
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
                // Another cluster does not tell when a batch reached it.
                if source == Source::OtherCluster {
                    self.producers.backdate(header, now_ms);
                }
                bytes = &bytes[header.size..];
            }
            headers = &headers[count..];
        }
        self.sweep_producers(now_ms);
        Ok(verdict?)
    }

    /// As `append_copied`, for a leader that has put its own epoch into another cluster's batches.
    pub async fn append_mirrored(
        &mut self,
        bytes: Bytes,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<(), CopyError> {
        if self.compaction.cleaner_checkpoint > self.end() {
            self.stop_copying().await?;
        }
        self.copy(bytes, epoch, now_ms, Source::OtherCluster).await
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

    /// Rolls if the active segment cannot take the batch. Returns how many more bytes the active segment then takes.
    async fn make_room(&mut self, header: &BatchHeader, now_ms: i64) -> io::Result<u64> {
        self.finish_pending_truncation().await?;
        let limit = self.config.segment_bytes;
        if let Some(active) = self.segments.active() {
            let used = active.size();
            let fits = used + header.size as u64 <= limit && self.unreadable_end != Some(active.name());
            if used == 0 || fits && !self.is_too_old(active, header, now_ms) {
                if active.index.is_due() {
                    self.store_index().await?;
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

    /// Seals the active segment and begins a new one, unless the active one is empty.
    pub async fn roll(&mut self) -> io::Result<()> {
        self.finish_pending_truncation().await?;
        if self.segments.active().is_some_and(|active| active.size() == 0) {
            return Ok(());
        }
        self.store_index().await?;
        // Nothing is synced here: recovery drops a segment that does not continue the one before.
        self.folder.create().await?;
        let name = Name { base: self.end(), generation: 0 };
        self.open.create(&self.view.folder, name).await?;
        self.add_segment(name);
        Ok(())
    }

    pub(super) fn add_segment(&mut self, name: Name) {
        self.view.segments.edit(|segments| segments.push(Arc::new(Segment::new(name))));
        self.view.recent = None;
        self.view.active_file = None;
        self.durable.note_new_file();
    }

    /// Moves the active segment's newest index entries to its index file.
    pub(super) async fn store_index(&mut self) -> io::Result<()> {
        let View { segments, folder, .. } = &mut self.view;
        if let Some(active) = segments.active_mut().filter(|active| !active.index.pending.is_empty()) {
            let name = active.name();
            active.index.store(folder, &folder.file(name, Kind::Index)).await?;
            self.durable.note_index_write(name);
        }
        Ok(())
    }

    async fn write(&mut self, parts: &[IoSlice<'_>]) -> io::Result<()> {
        let active = self.view.segments.active().expect("room was made");
        let name = active.name();
        let position = active.size();
        let file = self.open.get(&self.view.folder, name).await?;
        self.view.active_file = Some(Arc::downgrade(&file));
        self.pending_truncation = PendingTruncation::PartialWrite;
        if let Err(error) = file.write_at(position, parts).await {
            // To write or to trim part of a page, the kernel must first read that page.
            if position > 0
                && meets_bad_sector(&*file, position - 1, 1).await
                && file.size().await.is_ok_and(|size| size == position)
            {
                self.pending_truncation = PendingTruncation::None;
                self.unreadable_end = Some(name);
                return Err(io::Error::other(UnreadableEnd));
            }
            // If this fails too, the next write tries again before it adds anything.
            _ = self.finish_pending_truncation().await;
            return Err(error);
        }
        self.pending_truncation = PendingTruncation::None;
        self.recent().add_bytes(position, parts);
        Ok(())
    }

    fn recent(&mut self) -> &Recent {
        let View { recent, folder, .. } = &mut self.view;
        recent.get_or_insert_with(|| Arc::new(Recent::new(folder.dir.recent_bytes.clone())))
    }

    /// Accounts for a batch that the active segment's file holds at its end.
    pub(super) fn take_in(&mut self, header: &BatchHeader, marker: Option<Marker>, now_ms: i64) {
        let view = &mut self.view;
        let active = view.segments.active_mut().expect("a batch is in a segment");
        assert_eq!(header.base_offset, active.end.offset, "a log's batches are contiguous");
        let start = active.end;
        if active.size() == 0 || active.created_ms == UNKNOWN_TIME {
            active.created_ms = now_ms;
        }
        active.written_ms = now_ms;
        active.extend(header, marker, self.config.index_interval_bytes);
        view.size += header.size as u64;
        if view.epochs.last() < Some(header.leader_epoch) {
            Arc::make_mut(&mut view.epochs).push(header.leader_epoch, header.base_offset);
        }
        self.recent().add_boundary(start);
        if self.producers.record(header, marker, now_ms) {
            self.forget_idlest_producers(now_ms);
        }
        self.durable.note_change();
    }
}
