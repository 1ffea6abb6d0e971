//! The fixed part of a batch.

use bytes::{Buf, BufMut};

use super::{Codec, Malformed};
use crate::{LeaderEpoch, Offset, ProducerId};

pub const HEADER_SIZE: usize = 61;

/// The size of the base offset and length fields, which the length does not include.
const PREFIX_SIZE: usize = 12;
pub(super) const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
pub(super) const CRC_COVERS_FROM: usize = 21;

pub(super) const MAGIC: i8 = 2;
/// What a record without a timestamp has instead.
pub(super) const NO_TIMESTAMP: i64 = -1;

const CODEC: u16 = 0b111;
const LOG_APPEND_TIME: u16 = 1 << 3;
const TRANSACTIONAL: u16 = 1 << 4;
const CONTROL: u16 = 1 << 5;
const DELETE_HORIZON: u16 = 1 << 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// The size of the whole batch, including this header.
    pub size: usize,
    /// Means nothing until a leader has appended the batch.
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub codec: Codec,
    /// Whether every record's time is `max_timestamp`, which the leader set.
    pub log_append_time: bool,
    pub is_transactional: bool,
    pub is_control: bool,
    pub has_delete_horizon: bool,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: Option<ProducerId>,
    /// This and `base_sequence` mean something only with a producer id.
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    pub fn parse(bytes: &[u8; HEADER_SIZE]) -> Result<Self, Malformed> {
        let mut bytes = &bytes[..];
        let (base_offset, length, leader_epoch) = (bytes.get_i64(), bytes.get_i32(), bytes.get_i32());
        let (magic, crc, attributes) = (bytes.get_i8(), bytes.get_u32(), bytes.get_u16());
        if magic != MAGIC {
            return Err(Malformed::Magic(magic));
        }
        let size = usize::try_from(length).map(|length| PREFIX_SIZE + length).ok();
        let header = Self {
            base_offset: Offset(base_offset),
            size: size.filter(|&size| size >= HEADER_SIZE).ok_or(Malformed::Invalid("length"))?,
            leader_epoch: LeaderEpoch(leader_epoch),
            crc,
            codec: Codec::from_id(attributes & CODEC).ok_or(Malformed::Invalid("compression type"))?,
            log_append_time: attributes & LOG_APPEND_TIME != 0,
            is_transactional: attributes & TRANSACTIONAL != 0,
            is_control: attributes & CONTROL != 0,
            has_delete_horizon: attributes & DELETE_HORIZON != 0,
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer_id: Some(ProducerId(bytes.get_i64())).filter(|id| id.0 >= 0),
            producer_epoch: bytes.get_i16(),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
        };
        // With this much room, no sum of the base offset and a delta overflows.
        if !(i64::MIN / 2..i64::MAX / 2).contains(&base_offset) {
            return Err(Malformed::Invalid("base offset"));
        }
        Ok(header)
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + self.last_offset_delta.into()
    }

    /// The offset that follows the batch.
    pub fn end_offset(&self) -> Offset {
        self.last_offset().next()
    }

    /// When the batch's tombstones may be removed (KIP-534). Set by the first compaction that sees them.
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        self.has_delete_horizon.then_some(self.base_timestamp)
    }

    /// Sequences wrap from `i32::MAX` to 0.
    pub fn last_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    /// Encodes the header for `payload`, and updates `size` and `crc` to match.
    pub(super) fn seal(&mut self, payload: &[u8]) -> [u8; HEADER_SIZE] {
        self.size = HEADER_SIZE + payload.len();
        let flag = |is_set: bool, bit: u16| if is_set { bit } else { 0 };
        let mut bytes = [0; HEADER_SIZE];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset.0);
        out.put_i32(i32::try_from(self.size - PREFIX_SIZE).expect("no batch reaches 2 GiB"));
        out.put_i32(self.leader_epoch.0);
        out.put_i8(MAGIC);
        out.put_u32(0);
        out.put_u16(
            self.codec as u16
                | flag(self.log_append_time, LOG_APPEND_TIME)
                | flag(self.is_transactional, TRANSACTIONAL)
                | flag(self.is_control, CONTROL)
                | flag(self.has_delete_horizon, DELETE_HORIZON),
        );
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id.map_or(-1, |id| id.0));
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        self.crc = crc32c::crc32c_append(crc32c::crc32c(&bytes[CRC_COVERS_FROM..]), payload);
        bytes[CRC_AT..CRC_COVERS_FROM].copy_from_slice(&self.crc.to_be_bytes());
        bytes
    }
}

/// Sets an encoded batch's base offset and leader epoch. The CRC covers neither, so it stays valid.
pub fn place(batch: &mut [u8], base_offset: Offset, leader_epoch: LeaderEpoch) {
    batch[..8].copy_from_slice(&base_offset.0.to_be_bytes());
    batch[PREFIX_SIZE..MAGIC_AT].copy_from_slice(&leader_epoch.0.to_be_bytes());
}
