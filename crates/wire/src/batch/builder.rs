//! Making a batch, as a producer does.

use bytes::Bytes;

use super::header::NO_TIMESTAMP;
use super::{BatchHeader, Codec, HEADER_SIZE, Levels};
use crate::{LeaderEpoch, ProducerId};

#[derive(Clone, Debug)]
pub struct BatchBuilder {
    pub(super) header: BatchHeader,
    records: Vec<u8>,
    /// The record being written, whose length must precede it.
    body: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        let header = BatchHeader {
            codec,
            leader_epoch: LeaderEpoch(-1),
            max_timestamp: NO_TIMESTAMP,
            producer_epoch: -1,
            base_sequence: -1,
            ..BatchHeader::default()
        };
        Self { header, records: Vec::new(), body: Vec::new() }
    }

    /// Makes the batch an idempotent producer's.
    pub fn producer(&mut self, id: ProducerId, epoch: i16, base_sequence: i32) -> &mut Self {
        self.header.producer_id = Some(id);
        self.header.producer_epoch = epoch;
        self.header.base_sequence = base_sequence;
        self
    }

    /// Makes the batch part of the producer's transaction.
    pub fn transactional(&mut self) -> &mut Self {
        self.header.is_transactional = true;
        self
    }

    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
    ) -> &mut Self {
        let Self { header, records, body } = self;
        if header.record_count == 0 {
            header.base_timestamp = timestamp;
        }
        header.max_timestamp = header.max_timestamp.max(timestamp);
        header.last_offset_delta = header.record_count;
        header.record_count += 1;

        let deltas = (timestamp.wrapping_sub(header.base_timestamp), header.last_offset_delta.into());
        encode_record(body, deltas, (key, value), headers.iter().copied());
        put_bytes(records, Some(body));
        self
    }

    pub fn record_count(&self) -> usize {
        self.header.record_count as usize
    }

    /// The size that the batch would have uncompressed.
    pub fn size(&self) -> usize {
        HEADER_SIZE + self.records.len()
    }

    pub fn build(&self) -> Bytes {
        let mut header = self.header;
        let payload = header.codec.compress(&self.records, Levels::DEFAULT);
        [&header.seal(&payload)[..], &payload].concat().into()
    }
}

/// Replaces `body` with a record, without the length that must precede it.
pub(super) fn encode_record<'a>(
    body: &mut Vec<u8>,
    (timestamp_delta, offset_delta): (i64, i64),
    (key, value): (Option<&[u8]>, Option<&[u8]>),
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone,
) {
    body.clear();
    // A record's attributes, none of which is defined.
    body.push(0);
    put_zigzag(body, timestamp_delta);
    put_zigzag(body, offset_delta);
    put_bytes(body, key);
    put_bytes(body, value);
    put_zigzag(body, headers.clone().count() as i64);
    for (name, value) in headers {
        put_bytes(body, Some(name));
        put_bytes(body, value);
    }
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_zigzag(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

pub(super) fn put_zigzag(out: &mut Vec<u8>, value: i64) {
    let mut bits = (value << 1 ^ value >> 63) as u64;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}
