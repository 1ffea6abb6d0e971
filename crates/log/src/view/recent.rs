//! What a log remembers of the newest batches of its active segment, so that a read at the tail needs no file.
//!
//! The writer and its views share one [`Recent`]. Appends only add to it, and a roll or a truncation begins a new one.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use wire::platform;

use crate::segment::OffsetPosition;

const MAX_BOUNDARIES: usize = 128;
const MAX_BYTES: usize = 64 << 10;
/// For all the logs of a directory together.
const MAX_BYTES_IN_DIRECTORY: usize = 4 << 20;
/// For at most this long, bytes that were checked on their way into the page cache are trusted to be unchanged there.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

pub struct Recent {
    memory: Mutex<Memory>,
    /// The capacity of all such buffers in the directory.
    in_directory: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Memory {
    /// Where the newest batches start.
    boundaries: VecDeque<OffsetPosition>,
    /// The segment's newest bytes, and the position of the first.
    bytes: Vec<u8>,
    position: u64,
    /// Two positions, each with the time at which it was written. The later one is second.
    written: [Option<(u64, Instant)>; 2],
}

impl Recent {
    pub fn new(in_directory: Arc<AtomicUsize>) -> Self {
        Self { memory: Mutex::default(), in_directory }
    }

    pub fn add_boundary(&self, at: OffsetPosition) {
        let boundaries = &mut self.memory.lock().boundaries;
        if boundaries.len() == MAX_BOUNDARIES {
            boundaries.pop_front();
        }
        boundaries.push_back(at);
    }

    /// The last known boundary that qualifies, and the one after it. Those that qualify must come first.
    pub fn seek(
        &self,
        qualifies: impl Fn(OffsetPosition) -> bool,
    ) -> Option<(OffsetPosition, Option<OffsetPosition>)> {
        let boundaries = &self.memory.lock().boundaries;
        let later = boundaries.partition_point(|&at| qualifies(at));
        Some((boundaries[later.checked_sub(1)?], boundaries.get(later).copied()))
    }

    /// Takes checked batches that have just been written at `position`.
    pub fn add_bytes(&self, position: u64, parts: &[IoSlice<'_>]) {
        let memory = &mut *self.memory.lock();
        let now = platform::now();
        if memory.written[1].is_none_or(|(_, at)| now > at + TRUSTED_FOR / 2) {
            memory.written = [memory.written[1], Some((position, now))];
        }
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if memory.bytes.len() + length > MAX_BYTES {
            memory.bytes.drain(..memory.bytes.len().saturating_sub(MAX_BYTES / 4));
        }
        if length > MAX_BYTES / 2 || !self.reserve(&mut memory.bytes, length) {
            return memory.bytes.clear();
        }
        memory.position = position - memory.bytes.len() as u64;
        parts.iter().for_each(|part| memory.bytes.extend_from_slice(part));
    }

    fn reserve(&self, bytes: &mut Vec<u8>, more: usize) -> bool {
        let (capacity, needed) = (bytes.capacity(), bytes.len() + more);
        if needed <= capacity {
            return true;
        }
        let growth = needed.next_power_of_two() - capacity;
        if self.in_directory.load(Ordering::Relaxed) + growth > MAX_BYTES_IN_DIRECTORY {
            return false;
        }
        bytes.reserve_exact(capacity + growth - bytes.len());
        self.in_directory.fetch_add(bytes.capacity() - capacity, Ordering::Relaxed);
        true
    }

    /// Leaves the memory to logs that are busier.
    pub fn drop_bytes(&self) {
        let bytes = std::mem::take(&mut self.memory.lock().bytes);
        self.in_directory.fetch_sub(bytes.capacity(), Ordering::Relaxed);
    }

    pub fn bytes(&self, positions: Range<u64>) -> Option<Bytes> {
        let memory = self.memory.lock();
        let start = positions.start.checked_sub(memory.position)?;
        let end = positions.end - memory.position;
        memory.bytes.get(start as usize..end as usize).map(Bytes::copy_from_slice)
    }

    /// Whether this process checked the bytes from `position` on only moments ago.
    pub fn is_fresh(&self, position: u64) -> bool {
        let now = platform::now();
        self.memory
            .lock()
            .written
            .iter()
            .flatten()
            .any(|&(from, at)| from <= position && now <= at + TRUSTED_FOR)
    }
}

impl Drop for Recent {
    fn drop(&mut self) {
        self.drop_bytes();
    }
}
