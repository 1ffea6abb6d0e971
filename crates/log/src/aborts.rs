//! Which transactions were aborted, for readers that must skip them.
//!
//! The markers in the log say so. A segment remembers its abort markers in a bounded list: its newest one
//! by one, and older ones as stretches of the file, which a reader walks through.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use wire::batch::{HEADER_SIZE, Marker};
use wire::{Offset, ProducerId, message};

use super::segment::Mark;
use super::walk::{LONG_READS, Walk};
use super::{Excerpt, Log, ReadError};

const MAX_SPANS: usize = 128;

message! {
    /// In order, and apart from each other.
    pub struct Aborts {
        spans: Vec<Span>,
    }

    /// From an abort marker to the end of the same one, or of a later one.
    #[derive(Copy)]
    pub struct Span {
        start: Mark,
        end: Mark,
        /// None of their transactions began below it.
        first: Offset,
        /// Set if it is one marker.
        producer: Option<ProducerId>,
    }
}

impl Aborts {
    pub fn add(&mut self, start: Mark, end: Mark, marker: &Marker) {
        let Some(first) = marker.first.filter(|_| !marker.result.is_commit) else { return };
        self.spans.push(Span { start, end, first, producer: Some(marker.result.producer.id) });
        if self.spans.len() > MAX_SPANS {
            // Most readers are near the end, and should not need the file.
            let length =
                |&place: &usize| self.spans[place + 1].end.position - self.spans[place].start.position;
            let place = (0..MAX_SPANS * 3 / 4).min_by_key(length).expect("the range is not empty");
            let (later, earlier) = (self.spans.remove(place + 1), &mut self.spans[place]);
            *earlier =
                Span { end: later.end, first: earlier.first.min(later.first), producer: None, ..*earlier };
        }
    }

    pub fn truncate(&mut self, end: Mark) {
        self.spans.retain(|span| span.start < end);
        self.spans.iter_mut().for_each(|span| span.end = span.end.min(end));
    }

    /// Those that may end a transaction with records in `range`.
    pub fn concerning(&self, range: Range<Offset>) -> impl Iterator<Item = Span> {
        self.spans.iter().filter(move |it| it.end.offset > range.start && it.first < range.end).copied()
    }
}

/// The aborted transactions that have records in a range.
pub struct Aborted {
    /// Its end falls as far as it must for the list to stay within the limit.
    pub range: Range<Offset>,
    limit: usize,
    /// The offset of each one's marker, by its first offset and its producer.
    pub list: BTreeMap<(Offset, ProducerId), Offset>,
}

impl Aborted {
    pub(super) fn new(range: Range<Offset>, limit: usize) -> Self {
        Self { range, limit, list: BTreeMap::new() }
    }

    /// Takes a span that needs no reading, and says whether it was one.
    pub(super) fn take_exact(&mut self, span: &Span) -> bool {
        span.producer.map(|producer| self.add(span.first, producer, span.start.offset)).is_some()
    }

    /// Takes a marker, and says whether a later one could matter.
    pub(super) fn take(&mut self, offset: Offset, marker: &Marker) -> bool {
        if let Some(first) = marker.first.filter(|_| !marker.result.is_commit) {
            self.add(first, marker.result.producer.id, offset);
        }
        marker.oldest_open < self.range.end
    }

    fn add(&mut self, first: Offset, producer: ProducerId, marker: Offset) {
        if first < self.range.end && marker >= self.range.start {
            self.list.insert((first, producer), marker);
        }
        if self.list.len() > self.limit
            && let Some(((first, _), _)) = self.list.pop_last()
        {
            self.range.end = first.max(self.range.start);
        }
    }
}

impl Log {
    /// The first offset and the producer of each aborted transaction with records there, in order.
    pub async fn aborted_in(&mut self, excerpt: &Excerpt) -> Result<Vec<(Offset, ProducerId)>, ReadError> {
        let (from, end) = (excerpt.start, excerpt.end.offset);
        let (mut aborted, home) = (Aborted::new(from.offset..end, usize::MAX), self.segment_of(from.offset));
        'segments: for segment in home..self.segments.len() {
            for span in Vec::from_iter(self.segments[segment].aborts.concerning(from.offset..end)) {
                if aborted.take_exact(&span) {
                    continue;
                }
                let start = if segment == home { span.start.max(from) } else { span.start };
                let mut walk = self.walk(segment, start, LONG_READS).await?;
                while let Some((offset, marker)) = self.next_marker(segment, &mut walk, span.end).await? {
                    if !aborted.take(offset, &marker) {
                        break 'segments;
                    }
                }
                if walk.at < span.end {
                    self.find_gap(segment, start, walk.at.position).await?;
                    return Err(ReadError::Damaged);
                }
            }
        }
        Ok(aborted.list.into_keys().collect())
    }

    /// `None` at `end`, or at damage.
    pub(super) async fn next_marker(
        &self,
        segment: usize,
        walk: &mut Walk,
        end: Mark,
    ) -> io::Result<Option<(Offset, Marker)>> {
        while walk.at < end
            && let Some(header) = self.sound_header(segment, walk).await?
        {
            let mut marker = None;
            // Only its CRC shows that a batch of this size is not a marker with a flipped bit.
            if header.size <= Marker::MAX_SIZE {
                let Some(bytes) = walk.checked_bytes(&header).await? else { break };
                marker = Marker::of(&header, &bytes[HEADER_SIZE..]);
            }
            walk.pass(&header);
            if let Some(marker) = marker {
                return Ok(Some((header.base_offset, marker)));
            }
        }
        Ok(None)
    }
}
