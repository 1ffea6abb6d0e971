//! The transaction marker: the control batch that ends a transaction on one partition.
//!
//! The marker's single record has Kafka's key and value. A record header, which clients ignore, adds the
//! leader's transaction state, so that a marker can be interpreted without the log before it.

use bytes::Bytes;

use super::{BatchBuilder, BatchHeader, CheckedBatch, Codec, RecordBlock};
use crate::peer::TransactionResult;
use crate::{Offset, from_bytes, message, to_bytes};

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
        let TransactionResult { producer, is_commit, coordinator_position } = self.result;
        let key = [0, 0, 0, is_commit.into()];
        let value = [&[0, 0][..], &coordinator_position.epoch.0.to_be_bytes()].concat();
        let mut builder = BatchBuilder::new(Codec::None);
        builder.producer(producer.id, producer.epoch, -1).transactional().header.is_control = true;
        builder.push(now_ms, Some(&key), Some(&value), &[(HEADER, Some(&to_bytes(self, 0)))]);
        CheckedBatch::own(builder.build())
    }
}
