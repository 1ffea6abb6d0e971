//! Which transactions were aborted, for readers that must skip them.
//!
//! Each abort marker names the first offset of its transaction. A segment lists its abort markers in at most 128
//! spans. A span of one marker answers a reader from memory. Older spans are merged, and a reader must then walk
//! through that stretch of the file.

use std::collections::BTreeMap;
use std::ops::Range;

use wire::batch::Marker;
use wire::{Offset, ProducerId, message};

use super::OffsetPosition;

const MAX_SPANS: usize = 128;

message! {
    /// In order, and apart from each other.
    pub struct Aborts {
        spans: Vec<Span>,
    }

    /// From an abort marker to the end of the same one, or of a later one.
    #[derive(Copy)]
    pub struct Span {
        start: OffsetPosition,
        end: OffsetPosition,
        /// No transaction that these markers abort began below this offset.
        first: Offset,
        /// Set if the span is a single marker.
        producer: Option<ProducerId>,
    }
}

impl Aborts {
    pub fn add(&mut self, start: OffsetPosition, end: OffsetPosition, marker: &Marker) {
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

    /// For a stretch that could not be read, and may abort any earlier transaction.
    pub fn add_unknown(&mut self, start: OffsetPosition, end: OffsetPosition) {
        self.spans.push(Span { start, end, first: Offset(0), producer: None });
    }

    pub fn truncate(&mut self, end: OffsetPosition) {
        self.spans.retain(|span| span.start < end);
        self.spans.iter_mut().for_each(|span| span.end = span.end.min(end));
    }

    /// The spans that may abort a transaction with records in `range`.
    pub fn concerning(&self, range: Range<Offset>) -> impl Iterator<Item = Span> {
        self.spans.iter().filter(move |it| it.end.offset > range.start && it.first < range.end).copied()
    }
}

/// The aborted transactions that have records in a range.
pub struct Aborted {
    /// The end of the range is lowered whenever the list would pass its limit.
    pub range: Range<Offset>,
    limit: usize,
    /// The offset of each transaction's marker, by the transaction's first offset and producer.
    pub list: BTreeMap<(Offset, ProducerId), Offset>,
}

impl Aborted {
    pub fn new(range: Range<Offset>, limit: usize) -> Self {
        Self { range, limit, list: BTreeMap::new() }
    }

    /// Adds a span that is a single marker. False if the span is longer, and must be read from the file.
    pub fn take_exact(&mut self, span: &Span) -> bool {
        span.producer.map(|producer| self.add(span.first, producer, span.start.offset)).is_some()
    }

    /// Adds a marker. False if no later marker can concern the range.
    pub fn take(&mut self, offset: Offset, marker: &Marker) -> bool {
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
