//! What surrounds a small binary file: its kind and version in front, a checksum behind.

use bytes::Bytes;
use wire::{Reader, Wire, Writer};

pub struct Envelope {
    pub magic: [u8; 4],
    pub version: i16,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    Corrupt,
    Newer(i16),
}

impl Envelope {
    pub fn seal(&self, value: &impl Wire) -> Vec<u8> {
        self.seal_after(&[], value)
    }

    /// As `seal`, behind a prefix that is no part of the envelope.
    pub fn seal_after(&self, prefix: &[u8], value: &impl Wire) -> Vec<u8> {
        let mut writer = Writer::flat(self.version, true);
        [prefix, &self.magic, &self.version.to_be_bytes()].into_iter().for_each(|part| writer.put(part));
        value.write(&mut writer);
        let mut bytes = writer.into_vec();
        bytes.extend(crc32c::crc32c(&bytes[prefix.len()..]).to_be_bytes());
        bytes
    }

    pub fn open<T: Wire>(&self, bytes: &Bytes) -> Result<T, Unreadable> {
        let (covered, crc) = bytes.split_last_chunk().ok_or(Unreadable::Corrupt)?;
        let rest = covered.strip_prefix(&self.magic).ok_or(Unreadable::Corrupt)?;
        let (version, body) = rest.split_first_chunk().ok_or(Unreadable::Corrupt)?;
        // The checksum comes first, so that a flipped bit does not pass for a newer version.
        if crc32c::crc32c(covered) != u32::from_be_bytes(*crc) {
            return Err(Unreadable::Corrupt);
        }
        match i16::from_be_bytes(*version) {
            version if version > self.version => Err(Unreadable::Newer(version)),
            version => T::read(&mut Reader::of_stored(bytes.slice_ref(body), version))
                .map_err(|_| Unreadable::Corrupt),
        }
    }
}
