//! Rewrites a stored batch with fewer records, or for another range of offsets.

use std::ops::Range;

use super::builder::{encode_record, put_bytes};
use super::header::NO_TIMESTAMP;
use super::{Batch, BatchHeader, Codec, HEADER_SIZE, Levels, Malformed, Record};
use crate::{LeaderEpoch, Offset};

/// The header that a batch is to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape(BatchHeader);

impl Shape {
    /// The most offsets that a batch can cover.
    pub const MAX_SPAN: i64 = i32::MAX as i64;

    pub fn of(header: &BatchHeader) -> Self {
        Self(*header)
    }

    /// An empty batch, which only keeps a log's offsets contiguous.
    pub fn filler(offsets: Range<Offset>, leader_epoch: LeaderEpoch) -> Vec<u8> {
        Self(BatchHeader { leader_epoch, ..BatchHeader::default() })
            .covering(offsets)
            .fill([], Levels::DEFAULT)
    }

    /// Changes the batch's offset range. Sequence numbers follow offsets, so the producer id is dropped.
    pub fn covering(self, offsets: Range<Offset>) -> Self {
        let span = offsets.end - offsets.start;
        assert!((1..=Self::MAX_SPAN).contains(&span), "a batch covers {span} offsets");
        Self(BatchHeader {
            base_offset: offsets.start,
            last_offset_delta: (span - 1) as i32,
            is_transactional: false,
            producer_id: None,
            producer_epoch: -1,
            base_sequence: -1,
            ..self.0
        })
    }

    /// Clears the transactional flag of a data batch whose transaction has ended, so readers need no
    /// marker for it.
    pub fn outside_transaction(self) -> Self {
        Self(BatchHeader { is_transactional: self.0.is_control, ..self.0 })
    }

    /// Sets the time at which the batch's tombstones may be removed; `None` if it has no tombstones.
    pub fn with_delete_horizon(self, horizon_ms: Option<i64>) -> Self {
        let base_timestamp = horizon_ms.unwrap_or(self.0.base_timestamp);
        Self(BatchHeader { has_delete_horizon: horizon_ms.is_some(), base_timestamp, ..self.0 })
    }

    /// Puts this header on the batch's payload. `None` if the base offset or base timestamp differs, because
    /// the records must then be encoded again.
    pub fn relabel(mut self, batch: &Batch<'_>) -> Option<Vec<u8>> {
        let bases = |header: &BatchHeader| (header.base_offset, header.base_timestamp);
        let payload = &batch.bytes[HEADER_SIZE..];
        (bases(&self.0) == bases(&batch.header)).then(|| [&self.0.seal(payload)[..], payload].concat())
    }

    /// The batch with these records, which keep their offsets and times.
    pub fn fill<'a>(self, records: impl IntoIterator<Item = Record<'a>>, levels: Levels) -> Vec<u8> {
        let mut header = BatchHeader { record_count: 0, max_timestamp: NO_TIMESTAMP, ..self.0 };
        let (mut plain, mut body) = (Vec::new(), Vec::new());
        for Record { offset, timestamp, key, value, headers } in records {
            if header.record_count == 0 && !header.has_delete_horizon {
                header.base_timestamp = timestamp;
            }
            header.record_count += 1;
            header.max_timestamp = header.max_timestamp.max(timestamp);
            let deltas = (timestamp.wrapping_sub(header.base_timestamp), offset - header.base_offset);
            encode_record(&mut body, deltas, (key, value), headers);
            put_bytes(&mut plain, Some(&body));
        }
        if header.record_count == 0 {
            (header.codec, header.base_timestamp) = (Codec::None, NO_TIMESTAMP);
            (header.log_append_time, header.has_delete_horizon) = (false, false);
        }
        let payload = header.codec.compress(&plain, levels);
        [&header.seal(&payload)[..], &payload].concat()
    }
}

impl Batch<'_> {
    /// The part that covers `offsets`, which lie within the batch.
    pub fn clip(&self, offsets: Range<Offset>) -> Result<Vec<u8>, Malformed> {
        let block = self.records()?;
        block.iter().try_for_each(|record| record.map(drop))?;
        let within = block.iter().flatten().filter(|record| offsets.contains(&record.offset));
        let mut shape = Shape::of(&self.header).covering(offsets.clone());
        // Keep the producer id: the records may be aborted, and readers identify aborted records by producer.
        if self.header.is_transactional {
            let BatchHeader { base_offset, last_offset_delta, .. } = shape.0;
            let skipped = (base_offset - self.header.base_offset) as i32;
            let base_sequence = self.header.base_sequence.wrapping_add(skipped) & i32::MAX;
            shape.0 = BatchHeader { base_offset, last_offset_delta, base_sequence, ..self.header };
        }
        Ok(shape.fill(within, Levels::DEFAULT))
    }
}
