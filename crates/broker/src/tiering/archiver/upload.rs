//! Turns ranges of a log into objects.
//!
//! A sealed object lies within one segment and below the last stable offset, so it can list its aborted transactions. The
//! records beyond go into the tail. A new tail object takes in those before it that are no larger, from the disk. So
//! small objects are merged without a call of their own, and the tail stays short.

use std::ops::Range;

use bytes::Bytes;
use wire::tiering::{Abort, Entry, Manifest, ObjectName};
use wire::{LeaderEpoch, Offset, batch, platform};

use super::{Archiver, Fault, unreadable};
use crate::replication::Snapshot;
use crate::tiering::{names, tree};

pub const OBJECT_BYTES: u64 = 16 << 20;
/// What all uploads of a broker hold in memory.
pub const UPLOAD_ROOM_BYTES: usize = 64 << 20;
const CHUNK_BYTES: usize = 1 << 20;
/// What an upload costs besides its batches. This bounds the number of uploads too.
const OVERHEAD_BYTES: u64 = 1 << 20;
/// Only a transaction that stays open makes a tail this long.
const MAX_TAIL: usize = 256;
/// A consumer with an older epoch than these is told of no truncation.
const MAX_EPOCHS: usize = 256;

impl Archiver {
    /// Uploads one object, if one is due. Returns whether the next round should follow at once.
    pub(super) async fn upload(&mut self) -> Result<bool, Fault> {
        let (own, (config, tiered), now_ms) = (self.own()?, self.settings()?, self.host.now_ms());
        let mut next = Manifest::clone(&self.manifest);
        let is_level = next.end().max(own.log.start()) >= own.high_watermark;
        if is_level || tiered.is_copy_disabled {
            self.tail_due = platform::now() + self.host.config.upload_interval;
        }
        if is_level {
            self.level_ms = now_ms;
        }
        if tiered.is_copy_disabled {
            return Ok(false);
        }
        // The next round begins a new branch.
        if self.may_lack_tombstones(&own, &config) {
            return Ok(true);
        }
        if let Some(offsets) = self.due_for_sealing(&own).await? {
            let Some(object) = self.write_object(&own, &mut next, offsets, true).await? else {
                return Ok(true);
            };
            for replaced in next.tail.extract_if(.., |entry| entry.end <= object.end) {
                self.garbage.add(replaced.start, replaced.bytes);
            }
            self.seal(&mut next, object).await?;
        } else if let Some(offsets) = self.due_for_tail(&own, &mut next).await? {
            let Some(object) = self.write_object(&own, &mut next, offsets, false).await? else {
                return Ok(true);
            };
            next.tail.push(object);
            let rewritten = own.log.compaction().rewritten;
            let is_final = |entry: &Entry| entry.bytes >= OBJECT_BYTES / 2 || entry.start < rewritten;
            let count =
                next.tail.iter().rposition(is_final).filter(|_| next.is_compacted).map_or(0, |last| last + 1);
            for object in Vec::from_iter(next.tail.drain(..count)) {
                self.seal(&mut next, object).await?;
            }
        } else {
            return Ok(false);
        }
        if next.end() >= own.high_watermark {
            (next.has_caught_up, self.level_ms) = (true, now_ms);
            self.tail_due = platform::now() + self.host.config.upload_interval;
        }
        self.commit(next).await.map(|()| true)
    }

    /// A compacted log is never read from the bucket, and a second upload could find it thinner. So its tail objects are
    /// sealed as they are.
    async fn due_for_sealing(&self, own: &Snapshot) -> Result<Option<Range<Offset>>, Fault> {
        let from = self.manifest.sealed_end().max(own.log.start());
        if self.manifest.is_compacted || from >= own.last_stable {
            return Ok(None);
        }
        let (segment_end, is_active) = own.log.segment_end(from);
        let below = segment_end.min(own.last_stable);
        let is_due = below == segment_end && !is_active
            || own.bytes_between(from..below).await.map_err(unreadable)? >= OBJECT_BYTES
            || self.local_point(own, own.last_stable).await? > from;
        Ok(is_due.then_some(from..below))
    }

    /// Takes the objects that the new one replaces out of `next`.
    async fn due_for_tail(
        &mut self,
        own: &Snapshot,
        next: &mut Manifest,
    ) -> Result<Option<Range<Offset>>, Fault> {
        let (mut from, below) = (next.end().max(own.log.start()), own.high_watermark);
        let mut bytes = own.bytes_between(from..below).await.map_err(unreadable)?;
        let is_wanted = *self.desk.wanted_end.lock() > from;
        let is_due =
            is_wanted || platform::now() >= self.tail_due || next.is_compacted && bytes >= OBJECT_BYTES;
        if from >= below || !is_due {
            return Ok(None);
        }
        let lowest = own.log.start().max(own.log.compaction().rewritten).max(next.sealed_end());
        while let Some(last) = next.tail.pop_if(|last| {
            last.start >= lowest
                && last.bytes <= bytes.saturating_mul(2)
                && last.bytes + bytes <= OBJECT_BYTES
        }) {
            self.garbage.add(last.start, last.bytes);
            (from, bytes) = (last.start, bytes + last.bytes);
        }
        if next.tail.len() >= MAX_TAIL {
            return Err(Fault::OpenTransaction);
        }
        Ok(Some(from..below))
    }

    fn new_name(&mut self, start: Offset) -> ObjectName {
        // A failure would leave the object behind.
        self.garbage.add(start, 0);
        ObjectName { start, base: self.manifest.sequence, salt: self.host.random() }
    }

    /// Uploads the first `OBJECT_BYTES` or so of `offsets`, and notes in `next` what the batches show. `None` if other
    /// work comes up while the upload waits for the rate limit.
    async fn write_object(
        &mut self,
        own: &Snapshot,
        next: &mut Manifest,
        offsets: Range<Offset>,
        lists_aborts: bool,
    ) -> Result<Option<Entry>, Fault> {
        let (object, host) = (self.new_name(offsets.start), &self.host);
        let size = own.bytes_between(offsets.clone()).await.map_err(unreadable)?.min(OBJECT_BYTES);
        tokio::select! {
            biased;
            () = host.copy_pace.admit(size as usize) => {}
            () = self.desk.wake.notified() => return Ok(None),
        }
        let _room = host.upload_room.acquire_many((size + OVERHEAD_BYTES) as u32).await;

        let (mut chunks, mut parts) = (Vec::new(), Vec::<Bytes>::new());
        let (mut start, mut position) = (offsets.start, 0);
        while start < offsets.end && position < OBJECT_BYTES {
            let read = own.read_for_archive(start..offsets.end, CHUNK_BYTES, lists_aborts).await;
            let (bytes, aborts) = read.map_err(unreadable)?;
            let chunk = chunk_of(&bytes, start, position, &mut next.epochs);
            let aborts =
                aborts.into_iter().map(|((first, producer), marker)| Abort { first, producer, marker });
            let newest_ms = if chunk.max_timestamp < 0 { host.now_ms() } else { chunk.max_timestamp };
            (start, position) = (chunk.end, position + chunk.bytes);
            chunks.push(Entry { object, newest_ms, aborts: aborts.collect(), ..chunk });
            parts.push(bytes);
        }
        let (entry, list) = tree::parent(&chunks, object, position);
        parts.push(list);
        host.store.put(&names::object(self.archive, object), parts).await?;

        let compaction = own.log.compaction();
        next.clean_to = next.clean_to.min(compaction.cleaner_checkpoint);
        if offsets.start < compaction.rewritten {
            next.rewritten = next.rewritten.max(compaction.rewritten);
        }
        Ok(Some(entry))
    }

    async fn seal(&mut self, next: &mut Manifest, object: Entry) -> Result<(), Fault> {
        next.sealed.push(object);
        while let Some(first) = tree::full_page(&next.sealed) {
            let children = next.sealed.split_off(first);
            let (page, list) = tree::parent(&children, self.new_name(children[0].start), 0);
            self.host.store.put(&names::object(self.archive, page.object), vec![list]).await?;
            next.sealed.push(page);
        }
        Ok(())
    }
}

/// The entry for checked batches at `position` of an object. Adds their leader epochs to `epochs`.
fn chunk_of(bytes: &[u8], start: Offset, position: u64, epochs: &mut Vec<(LeaderEpoch, Offset)>) -> Entry {
    let extent = tree::extent(position, bytes);
    let mut chunk = Entry { extent, start, bytes: bytes.len() as u64, max_timestamp: -1, ..Entry::default() };
    for header in batch::batches(bytes).map(|batch| batch.expect("the log has checked it").header) {
        chunk.end = header.end_offset();
        chunk.max_timestamp = chunk.max_timestamp.max(header.max_timestamp);
        if epochs.last().is_none_or(|&(last, _)| last < header.leader_epoch) {
            epochs.push((header.leader_epoch, header.base_offset.max(start)));
        }
    }
    epochs.drain(..epochs.len().saturating_sub(MAX_EPOCHS));
    chunk
}
