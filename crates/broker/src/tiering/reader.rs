//! Reads records from an archive, by offset or by time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use log::Timestamped;
use parking_lot::Mutex;
use wire::batch::{self, Decompressor};
use wire::platform::{self, Task};
use wire::tiering::{ArchiveId, Entry, Manifest};
use wire::{Offset, ProducerId};

use super::tree::{CHUNK, Walk};
use super::{Cache, Fault, names};

/// The most that is downloaded ahead of one consumer.
const READ_AHEAD_BYTES: usize = 24 << 20;
/// Small chunks come from small objects, each of which costs two calls.
const READ_AHEAD_CHUNKS: usize = 32;
/// A partition shares the memory for reading ahead for this long after its last read.
const STREAM_MEMORY: Duration = Duration::from_secs(5);

pub struct Reader {
    pub cache: Arc<Cache>,
    streams: Mutex<BTreeMap<ArchiveId, Stream>>,
}

/// The reading ahead in one partition.
struct Stream {
    /// The start of the chunk that was read last, and when.
    at: Offset,
    read_at: Instant,
    _task: Task,
}

/// A chunk, with its checked batches.
pub struct Chunk {
    pub entry: Entry,
    bytes: Bytes,
}

impl Chunk {
    /// Whole batches from the one that holds `offsets.start`, all within `offsets` and `max_bytes`, and their end.
    pub fn batches(&self, offsets: Range<Offset>, max_bytes: usize, at_least_one: bool) -> (Bytes, Offset) {
        let (mut taken, mut end) = (0..0, offsets.start);
        for batch in batch::batches(&self.bytes).map_while(Result::ok) {
            let (size, batch_end) = (batch.header.size, batch.header.end_offset());
            if batch_end <= offsets.start {
                taken = taken.end + size..taken.end + size;
            } else if batch_end > offsets.end.min(self.entry.end)
                || taken.len() + size > max_bytes && !(at_least_one && taken.is_empty())
            {
                break;
            } else {
                (taken.end, end) = (taken.end + size, batch_end);
            }
        }
        (self.bytes.slice(taken), end)
    }

    /// An offset in the first batch from `from` on that has records. Many consumers stall on empty batches alone.
    pub fn skip_empty(&self, from: Offset) -> Offset {
        let headers = batch::batches(&self.bytes).map_while(Result::ok).map(|batch| batch.header);
        let mut ahead =
            headers.filter(|header| header.end_offset() > from && header.end_offset() <= self.entry.end);
        ahead.find(|header| header.record_count > 0).map_or(from, |header| header.base_offset.max(from))
    }

    /// The aborted transactions that have records among `offsets`. A consumer would take an abort that lies behind it
    /// for that of the producer's next transaction.
    pub fn aborted(&self, offsets: Range<Offset>) -> Vec<(Offset, ProducerId)> {
        let concerned =
            self.entry.aborts.iter().filter(|it| it.first < offsets.end && it.marker >= offsets.start);
        concerned.map(|abort| (abort.first, abort.producer)).collect()
    }
}

impl Reader {
    pub fn new(cache: Arc<Cache>) -> Self {
        Self { cache, streams: Mutex::default() }
    }

    /// The first chunk that ends above `offsets.start`, which must not be below the manifest's start. The rest of `offsets`
    /// is read ahead. Safe to cancel.
    pub async fn chunk(
        &self,
        archive: ArchiveId,
        manifest: &Manifest,
        offsets: Range<Offset>,
    ) -> Result<Option<Chunk>, Fault> {
        let offset = offsets.start;
        let first = manifest.sealed.partition_point(|entry| entry.end <= offset);
        let mut walk = Walk::new(&self.cache, archive, manifest.sealed[first..].iter().chain(&manifest.tail));
        let Some(entry) = walk.next_chunk(|entry| entry.end > offset).await? else { return Ok(None) };
        self.cache.request(archive, &entry).await;
        self.read_ahead(archive, &entry, offsets.end, walk);
        Ok(Some(Chunk { bytes: self.cache.get(archive, &entry).await?, entry }))
    }

    /// Half of the cache is for reading ahead, in equal shares. So what one consumer has fetched ahead is not evicted for
    /// another.
    fn read_ahead(&self, archive: ArchiveId, current: &Entry, below: Offset, mut walk: Walk) {
        let (mut streams, now) = (self.streams.lock(), platform::now());
        if let Some(stream) = streams.get_mut(&archive).filter(|stream| stream.at == current.start) {
            stream.read_at = now;
            return;
        }
        streams.retain(|&other, stream| other != archive && now < stream.read_at + STREAM_MEMORY);
        let mut allowance = (self.cache.capacity / 2 / (streams.len() + 1)).min(READ_AHEAD_BYTES);
        let (cache, ahead) = (self.cache.clone(), current.end..below);
        let _task = Task::spawn(async move {
            for _ in 0..READ_AHEAD_CHUNKS {
                let Ok(Some(chunk)) = walk.next_chunk(|entry| overlaps(entry, &ahead)).await else { return };
                let Some(rest) = allowance.checked_sub(chunk.extent.length as usize) else { return };
                allowance = rest;
                cache.request(archive, &chunk).await;
            }
        });
        streams.insert(archive, Stream { at: current.start, read_at: now, _task });
    }

    /// The first record among `offsets` whose timestamp is at least `timestamp`.
    pub async fn offset_for_time(
        &self,
        (archive, manifest): (ArchiveId, &Manifest),
        offsets: Range<Offset>,
        timestamp: i64,
        decompressor: &impl Decompressor,
    ) -> Result<Option<Timestamped>, Fault> {
        let mut walk = Walk::new(&self.cache, archive, &manifest.sealed);
        let is_wanted = |entry: &Entry| overlaps(entry, &offsets) && entry.max_timestamp >= timestamp;
        while let Some(chunk) = walk.next_chunk(is_wanted).await? {
            let (found, _) = self.scan(archive, &chunk, offsets.clone(), timestamp, decompressor).await?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The greatest timestamp among `offsets`, or -1.
    pub async fn max_timestamp(
        &self,
        (archive, manifest): (ArchiveId, &Manifest),
        offsets: Range<Offset>,
        decompressor: &impl Decompressor,
    ) -> Result<i64, Fault> {
        let (mut walk, mut greatest) = (Walk::new(&self.cache, archive, &manifest.sealed), -1);
        while let Some(entry) = walk.next() {
            if !overlaps(&entry, &offsets) || entry.max_timestamp <= greatest {
                continue;
            }
            if offsets.start <= entry.start && entry.end <= offsets.end {
                greatest = entry.max_timestamp;
            } else if entry.level == CHUNK {
                greatest = greatest
                    .max(self.scan(archive, &entry, offsets.clone(), i64::MAX, decompressor).await?.1);
            } else {
                walk.open(&entry).await?;
            }
        }
        Ok(greatest)
    }

    /// A chunk's first record among `offsets` that is not older than `wanted`, and the greatest timestamp before it.
    async fn scan(
        &self,
        archive: ArchiveId,
        chunk: &Entry,
        offsets: Range<Offset>,
        wanted: i64,
        decompressor: &impl Decompressor,
    ) -> Result<(Option<Timestamped>, i64), Fault> {
        let (bytes, mut greatest) = (self.cache.get(archive, chunk).await?, -1);
        for batch in batch::batches(&bytes).map_while(Result::ok) {
            let header = batch.header;
            if header.end_offset() <= offsets.start || header.base_offset >= offsets.end.min(chunk.end) {
                continue;
            }
            if header.base_offset >= offsets.start && header.max_timestamp < wanted {
                greatest = greatest.max(header.max_timestamp);
                continue;
            }
            let scan =
                log::Scan::run(bytes.slice_ref(batch.bytes), offsets.start, wanted, decompressor).await;
            let scan = scan.ok_or_else(|| Fault::Damaged(names::object(archive, chunk.object)))?;
            if scan.first_match.is_some() {
                return Ok((scan.first_match, greatest));
            }
            greatest = greatest.max(scan.greatest);
        }
        Ok((None, greatest))
    }
}

fn overlaps(entry: &Entry, offsets: &Range<Offset>) -> bool {
    entry.start < offsets.end && offsets.start < entry.end
}
