//! The transaction marker: the control batch that ends a transaction on one partition.
//!
//! The marker's single record has Kafka's key and value. A record header, which clients ignore, adds the
//! leader's transaction state, so that a marker can be interpreted without the log before it.

use bytes::Bytes;

use super::{Batch, BatchBuilder, BatchHeader, CheckedBatch, Codec, RecordBlock};
use crate::peer::{Identity, TransactionResult};
use crate::{LeaderEpoch, Offset, from_bytes, message, to_bytes};

const HEADER: &[u8] = b"highwater";

message! {
    #[derive(Copy, Eq)]
    pub struct Marker {
        result: TransactionResult,
        /// The transaction's first offset in this partition, if it wrote anything.
        first: Option<Offset>,
        /// After this marker, no transaction that began below this offset is open.
        oldest_open: Offset,
    }
}

impl Marker {
    /// No marker's batch is larger.
    pub const MAX_SIZE: usize = 160;

    /// Parses a control batch's marker. `payload` is the bytes after the header, and must have passed
    /// the CRC check.
    pub fn of(header: &BatchHeader, payload: &[u8]) -> Option<Self> {
        let records = header.is_control.then(|| RecordBlock::new(*header, payload))?.ok()?;
        let (_, value) = records.iter().next()?.ok()?.headers.find(|(name, _)| *name == HEADER)?;
        from_bytes(Bytes::copy_from_slice(value?), 0).ok()
    }

    pub fn batch(&self, now_ms: i64) -> CheckedBatch {
        self.batch_of(self.result.coordinator_position.epoch, now_ms)
    }

    /// The batch of a marker that a coordinator of another cluster wrote, in its `coordinator_epoch`.
    pub fn batch_of(&self, coordinator_epoch: LeaderEpoch, now_ms: i64) -> CheckedBatch {
        let TransactionResult { producer, is_commit, .. } = self.result;
        let key = [0, 0, 0, is_commit.into()];
        let value = [&[0, 0][..], &coordinator_epoch.0.to_be_bytes()].concat();
        let mut builder = BatchBuilder::new(Codec::None);
        builder.producer(producer.id, producer.epoch, -1).transactional().header.is_control = true;
        builder.push(now_ms, Some(&key), Some(&value), &[(HEADER, Some(&to_bytes(self, 0)))]);
        CheckedBatch::own(builder.build())
    }
}

/// What Kafka's key and value of a marker say. A mirror has no more to go by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainMarker {
    pub producer: Identity,
    pub is_commit: bool,
    pub coordinator_epoch: LeaderEpoch,
    pub timestamp: i64,
}

impl PlainMarker {
    /// `None` unless the batch is an intact commit or abort.
    pub fn of(batch: &Batch<'_>) -> Option<Self> {
        let header = &batch.header;
        let is_plain = header.is_control && header.codec == Codec::None && header.last_offset_delta == 0;
        let records = (is_plain && batch.has_valid_crc()).then(|| batch.records())?.ok()?;
        let record = records.iter().next()?.ok()?;
        // The key and the value each begin with a version, and a later version may add fields.
        let (&[_, _, 0, kind @ (0 | 1), ..], &[_, _, ref value @ ..]) = (record.key?, record.value?) else {
            return None;
        };
        Some(Self {
            producer: Identity { id: header.producer_id?, epoch: header.producer_epoch },
            is_commit: kind == 1,
            coordinator_epoch: LeaderEpoch(i32::from_be_bytes(*value.first_chunk()?)),
            timestamp: record.timestamp,
        })
    }
}
