//! A stretch of a partition's log, and which of its offsets have a record for the group.

use std::ops::Range;

use bytes::Bytes;
use wire::batch::{self, Batch, BatchHeader, DECOMPRESSION_LIMITS, Decompressor, Malformed, Sieve};
use wire::kafka::{AbortedTransaction, AcquiredRecords};
use wire::{Offset, ProducerId};

/// A page ends early at this many spans, which is more than any group has locks.
const MAX_SPANS: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Unread,
    None,
    /// Two keys with the same hash wait for each other, which does no harm.
    Hash(u32),
}

/// Consecutive offsets that all have a record. With a hash, it is a single record.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub offsets: Range<Offset>,
    pub key: Key,
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub offsets: Range<Offset>,
    /// The offsets between the spans are markers, aborted records, or gaps that compaction has left.
    pub spans: Vec<Span>,
    /// Each batch that has a span: its offsets, and its place in `bytes`.
    batches: Vec<(Range<Offset>, Range<usize>)>,
    bytes: Bytes,
}

/// Checked batches, as a read from `from` has found them.
#[derive(Clone)]
pub struct Batches {
    pub from: Offset,
    pub bytes: Bytes,
    /// Empty unless the group reads only committed records.
    pub aborted: Vec<(Offset, ProducerId)>,
}

impl Batches {
    /// Shows the keys of the batches that reach `keys_from`.
    pub async fn into_page(self, keys_from: Option<Offset>, decompressor: &impl Decompressor) -> Page {
        if !batch::batches(&self.bytes).flatten().any(|batch| must_open(&batch.header, keys_from)) {
            return self.page(keys_from, 0).expect("no batch is opened");
        }
        decompressor
            .run(move |limit| self.page(keys_from, limit))
            .await
            .expect("the last limit takes every batch")
    }

    /// `None` if a batch needs more than `limit` bytes.
    fn page(&self, keys_from: Option<Offset>, limit: usize) -> Option<Page> {
        let aborted = self
            .aborted
            .iter()
            .map(|&(first_offset, producer_id)| AbortedTransaction { producer_id, first_offset });
        let mut sieve = Sieve::new(Some(aborted.collect()));
        let mut page = Page { offsets: self.from..self.from, bytes: self.bytes.clone(), ..Page::default() };
        let mut position = 0;
        for batch in batch::batches(&self.bytes).flatten() {
            let (header, place) = (&batch.header, position..position + batch.header.size);
            position = place.end;
            page.offsets.end = page.offsets.end.max(header.end_offset());
            if !sieve.passes(header) || header.is_control || header.record_count == 0 {
                continue;
            }
            page.batches.push((header.base_offset..header.end_offset(), place));
            let spans = if must_open(header, keys_from) {
                open(&batch, self.from, limit)?
            } else {
                vec![whole(header, Key::Unread)]
            };
            for (count, Span { offsets, key }) in
                spans.into_iter().filter(|span| span.offsets.end > self.from).enumerate()
            {
                if page.spans.len() == MAX_SPANS || count == MAX_SPANS {
                    page.offsets.end = offsets.start;
                    return Some(page);
                }
                match page.spans.last_mut() {
                    Some(last)
                        if last.offsets.end == offsets.start
                            && last.key == key
                            && !matches!(key, Key::Hash(_)) =>
                    {
                        last.offsets.end = offsets.end;
                    }
                    _ => page.spans.push(Span { offsets: offsets.start.max(self.from)..offsets.end, key }),
                }
            }
        }
        Some(page)
    }
}

fn must_open(header: &BatchHeader, keys_from: Option<Offset>) -> bool {
    let has_gaps = header.record_count <= header.last_offset_delta;
    !header.is_control
        && header.record_count > 0
        && (has_gaps || keys_from.is_some_and(|from| from < header.end_offset()))
}

fn whole(header: &BatchHeader, key: Key) -> Span {
    Span { offsets: header.base_offset..header.end_offset(), key }
}

/// A span for each record from `from` on, and at most one more than a page takes. `None`
/// if the records need more than `limit` bytes.
fn open(batch: &Batch, from: Offset, limit: usize) -> Option<Vec<Span>> {
    let (mut spans, offsets) = (Vec::<Span>::new(), whole(&batch.header, Key::None).offsets);
    let mut is_in_order = true;
    let visited = batch.visit_records(limit, |record| {
        if record.offset < from || spans.len() > MAX_SPANS {
            return;
        }
        is_in_order &= offsets.contains(&record.offset)
            && spans.last().is_none_or(|last| last.offsets.end <= record.offset);
        let key = record.key.map_or(Key::None, |key| Key::Hash(crc32c::crc32c(key)));
        spans.push(Span { offsets: record.offset..record.offset.next(), key });
    });
    match visited {
        Ok(()) if is_in_order => Some(spans),
        Err(Malformed::TooLarge) if Some(&limit) < DECOMPRESSION_LIMITS.last() => None,
        // The batch is delivered as it is, so that the worker's client says what is wrong with it.
        _ => Some(vec![whole(&batch.header, Key::None)]),
    }
}

impl Page {
    /// The end of the batch that holds the record at `offset`.
    pub fn end_of_batch(&self, offset: Offset) -> Offset {
        self.batches[self.batches.partition_point(|(offsets, _)| offsets.end <= offset)].0.end
    }

    pub fn bytes_per_offset(&self) -> Option<usize> {
        let first = self.batches.first()?.0.start;
        Some(self.bytes.len().div_ceil((self.offsets.end - first).max(1) as usize))
    }

    /// The batches that hold `records`.
    pub fn batches_for(&self, records: &[AcquiredRecords]) -> Bytes {
        let mut places = Vec::<Range<usize>>::new();
        for (offsets, place) in &self.batches {
            let next = records.partition_point(|records| records.last_offset < offsets.start);
            if records.get(next).is_some_and(|records| records.first_offset < offsets.end) {
                match places.last_mut().filter(|last| last.end == place.start) {
                    Some(last) => last.end = place.end,
                    None => places.push(place.clone()),
                }
            }
        }
        match &places[..] {
            [only] => self.bytes.slice(only.clone()),
            _ => Vec::from_iter(places.into_iter().map(|place| &self.bytes[place])).concat().into(),
        }
    }
}
