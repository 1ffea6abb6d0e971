//! Finds the wanted records in the batches of one fetch. This decompresses, so no socket's thread may run it.

use std::collections::VecDeque;
use std::ops::Range;

use wire::Offset;
use wire::batch::{Batch, Malformed, Record, Sieve, batches};
use wire::kafka::AbortedTransaction;

use super::search::{Direction, Search};
use super::shown::Row;

/// A batch that decompresses to more is skipped.
const MAX_BATCH_BYTES: usize = 32 << 20;
/// The least that a record's and a header's framing take.
const RECORD_FRAMING: usize = 7;
const HEADER_FRAMING: usize = 2;

pub struct Decoder<'a> {
    pub search: &'a Search,
    pub partition: i32,
    /// The offsets that earlier pages and fetches have not covered.
    pub unread: Range<Offset>,
    /// No further batch is begun once this much is decompressed.
    pub budget: usize,
}

#[derive(Default)]
pub struct Decoded {
    /// In the order of the search, and at most a page of them.
    pub rows: VecDeque<Row>,
    pub unread: Range<Offset>,
    pub decompressed_bytes: usize,
    pub records_seen: usize,
}

impl Decoder<'_> {
    /// The batches must begin where `unread` does, or in a backward search reach its end.
    pub fn decode(&self, bytes: &[u8], aborted: Option<Vec<AbortedTransaction>>) -> Decoded {
        let (mut sieve, is_backward) = (Sieve::new(aborted), self.search.direction == Direction::Backward);
        let wanted = batches(bytes).flatten().take_while(|batch| batch.header.base_offset < self.unread.end);
        let mut wanted = Vec::from_iter(wanted.map(|batch| (batch, sieve.passes(&batch.header))));
        if is_backward {
            wanted.reverse();
        }
        let mut decoded = Decoded { unread: self.unread.clone(), ..Decoded::default() };
        for (batch, passes) in wanted {
            if passes && !batch.header.is_control {
                self.add(batch, &mut decoded);
            }
            // A full page may have left some of the batch's records out.
            let last = decoded.rows.back().filter(|_| decoded.rows.len() == self.search.size);
            if is_backward {
                decoded.unread.end = last.map_or(batch.header.base_offset, |row| row.offset);
            } else {
                decoded.unread.start = last.map_or(batch.header.end_offset(), |row| row.end);
            }
            if last.is_some() || decoded.decompressed_bytes >= self.budget {
                break;
            }
        }
        decoded
    }

    fn add(&self, batch: Batch<'_>, decoded: &mut Decoded) {
        let is_backward = self.search.direction == Direction::Backward;
        let (room, mut rows) = (self.search.size - decoded.rows.len(), VecDeque::new());
        let mut seen = 0;
        let look = |record: Record<'_>| {
            decoded.decompressed_bytes += size_of_record(&record);
            if !self.unread.contains(&record.offset) {
                return;
            }
            seen += 1;
            if !self.search.matches(record.key) {
                return;
            }
            if is_backward {
                rows.truncate(room - 1);
                rows.push_front(Row::of(self.partition, record, self.search.shown_bytes()));
            } else if rows.len() < room {
                rows.push_back(Row::of(self.partition, record, self.search.shown_bytes()));
            }
        };
        let outcome = match batch.has_valid_crc() {
            true => batch.visit_records(MAX_BATCH_BYTES, look),
            false => Err(Malformed::Invalid("CRC")),
        };
        let why = match outcome {
            Ok(()) => {
                decoded.records_seen += seen;
                return decoded.rows.extend(rows);
            }
            Err(Malformed::TooLarge) => {
                format!("the batch decompresses to more than {} MiB", MAX_BATCH_BYTES >> 20)
            }
            Err(error) => error.to_string(),
        };
        decoded.decompressed_bytes += MAX_BATCH_BYTES;
        let header = &batch.header;
        let offsets = header.base_offset.max(self.unread.start)..header.end_offset().min(self.unread.end);
        decoded.rows.push_back(Row::skipped(self.partition, offsets, header.max_timestamp, why));
    }
}

fn size_of_record(record: &Record<'_>) -> usize {
    let size = |data: Option<&[u8]>| data.map_or(0, <[u8]>::len);
    let headers = record.headers.clone().map(|(name, value)| HEADER_FRAMING + name.len() + size(value));
    RECORD_FRAMING + size(record.key) + size(record.value) + headers.sum::<usize>()
}
