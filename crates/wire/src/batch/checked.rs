//! A batch that has passed its checks.

use bytes::Bytes;

use super::{BatchHeader, HEADER_SIZE, place};
use crate::{LeaderEpoch, Offset};

/// A batch that may be appended.
#[derive(Clone, Debug)]
pub struct CheckedBatch {
    pub(super) header: BatchHeader,
    pub(super) encoded_header: [u8; HEADER_SIZE],
    pub(super) payload: Bytes,
}

impl CheckedBatch {
    /// Wraps a batch that the broker built itself, which needs no checks.
    pub(super) fn own(bytes: Bytes) -> Self {
        let encoded_header = *bytes.first_chunk().expect("a batch has a header");
        let header = BatchHeader::parse(&encoded_header).expect("it was built here");
        Self { header, encoded_header, payload: bytes.slice(HEADER_SIZE..) }
    }

    /// The header as it will be stored, except for the base offset, which is still 0, and the leader epoch.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The bytes to store in front of the payload.
    pub fn header_at(&self, base_offset: Offset, leader_epoch: LeaderEpoch) -> [u8; HEADER_SIZE] {
        let mut bytes = self.encoded_header;
        place(&mut bytes, base_offset, leader_epoch);
        bytes
    }

    /// The records exactly as sent, unless they were encoded again for the topic's codec or for an
    /// unusual form.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }
}
