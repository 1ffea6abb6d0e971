//! The form of the records that coordinators write.

use bytes::Bytes;
use wire::{DecodeError, Reader, Wire, Writer};

use super::WriteBatch;

/// A kind of record. Its key and its value each start with a number: `KIND` and `VERSION`.
pub trait Stored: Wire {
    type Key: Wire;
    const KIND: i16;
    const VERSION: i16;
    const IS_FLEXIBLE: bool = true;

    fn write_under(key: &Self::Key, value: Option<&Self>, batch: &mut WriteBatch) {
        let value = value.map(|value| numbered(Self::VERSION, value, Self::IS_FLEXIBLE));
        batch.write(&numbered(Self::KIND, key, false), value.as_deref());
    }

    /// The caller has already read the kind from `key`.
    fn decode(key: &mut Reader, value: Option<Bytes>) -> Result<(Self::Key, Option<Self>), DecodeError> {
        let decode = |bytes| {
            let reader = &mut Reader::new(bytes, Self::VERSION, Self::IS_FLEXIBLE);
            let is_known = i16::read(reader)? == Self::VERSION;
            if is_known { Self::read(reader) } else { Err(DecodeError::Invalid("version")) }
        };
        Ok((Wire::read(key)?, value.map(decode).transpose()?))
    }
}

fn numbered(number: i16, body: &impl Wire, is_flexible: bool) -> Bytes {
    let mut writer = Writer::new(number, is_flexible);
    number.write(&mut writer);
    body.write(&mut writer);
    writer.into_bytes()
}
