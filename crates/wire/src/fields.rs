//! The encodings of the types that fields have.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{Chunk, DecodeError, Reader, Wire, Writer};
use crate::platform::{Address, FileRange};

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
                reader.take_array().map(Self::from_be_bytes)
            }

            fn write(&self, writer: &mut Writer) {
                writer.put(&self.to_be_bytes());
            }
        }
    )*};
}

numbers!(i8, i16, i32, i64, u8, u16, u32, u64, f64);

impl Wire for bool {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(u8::read(reader)? != 0)
    }

    fn write(&self, writer: &mut Writer) {
        u8::from(*self).write(writer);
    }
}

impl Wire for Option<String> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        let Some(length) = reader.short_length()? else { return Ok(None) };
        if length > MAX_STRING {
            return Err(DecodeError::Invalid("string length"));
        }
        reader.reserve(length)?;
        let text = String::from_utf8(reader.take(length)?.to_vec());
        text.map(Some).map_err(|_| DecodeError::Invalid("UTF-8 string"))
    }

    fn write(&self, writer: &mut Writer) {
        match self {
            Some(text) => text.write(writer),
            None => writer.short_length(None),
        }
    }
}

const MAX_STRING: usize = i16::MAX as usize;

impl Wire for String {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Option::read(reader)?.ok_or(DecodeError::Invalid("null string"))
    }

    fn write(&self, writer: &mut Writer) {
        // Only an error message that quotes a client's longest string can be too long.
        let text = &self[..self.floor_char_boundary(MAX_STRING)];
        writer.short_length(Some(text.len()));
        writer.put(text.as_bytes());
    }
}

impl Wire for Option<Bytes> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.length()?.map(|length| reader.take(length)).transpose()
    }

    fn write(&self, writer: &mut Writer) {
        match self {
            Some(bytes) => bytes.write(writer),
            None => writer.length(None),
        }
    }
}

impl Wire for Bytes {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Option::read(reader)?.ok_or(DecodeError::Invalid("null byte string"))
    }

    fn write(&self, writer: &mut Writer) {
        writer.length(Some(self.len()));
        writer.put(self);
    }
}

impl<T: Wire> Wire for Option<Vec<T>> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        let Some(length) = reader.length()? else { return Ok(None) };
        reader.items = reader.items.checked_sub(length).ok_or(DecodeError::TooMany)?;
        reader.reserve(length.saturating_mul(size_of::<T>()))?;
        let mut items = Vec::with_capacity(length);
        for _ in 0..length {
            items.push(T::read(reader)?);
        }
        Ok(Some(items))
    }

    fn write(&self, writer: &mut Writer) {
        match self {
            Some(items) => items.write(writer),
            None => writer.length(None),
        }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Option::read(reader)?.ok_or(DecodeError::Invalid("null array"))
    }

    fn write(&self, writer: &mut Writer) {
        writer.length(Some(self.len()));
        self.iter().for_each(|item| item.write(writer));
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok((A::read(reader)?, B::read(reader)?))
    }

    fn write(&self, writer: &mut Writer) {
        self.0.write(writer);
        self.1.write(writer);
    }
}

impl<K: Wire + Ord, V: Wire> Wire for BTreeMap<K, V> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Vec::<(K, V)>::read(reader)?.into_iter().collect())
    }

    fn write(&self, writer: &mut Writer) {
        writer.length(Some(self.len()));
        for (key, value) in self {
            key.write(writer);
            value.write(writer);
        }
    }
}

impl<T: Wire> Wire for Arc<T> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.reserve(size_of::<T>())?;
        T::read(reader).map(Arc::new)
    }

    fn write(&self, writer: &mut Writer) {
        T::write(self, writer);
    }
}

impl<T: Wire> Wire for Box<T> {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.reserve(size_of::<T>())?;
        T::read(reader).map(Box::new)
    }

    fn write(&self, writer: &mut Writer) {
        T::write(self, writer);
    }
}

impl Wire for Address {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self { host: Wire::read(reader)?, port: Wire::read(reader)? })
    }

    fn write(&self, writer: &mut Writer) {
        self.host.write(writer);
        self.port.write(writer);
    }
}

/// Record batches. An empty set is written with length 0, because librdkafka cannot parse a null.
#[derive(Clone, Debug)]
pub enum Records {
    Memory(Bytes),
    /// Batches that are still on disk. Decoding never produces this variant.
    File(FileRange),
}

impl Records {
    pub fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(range) => range.length,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes of records that were decoded.
    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::Memory(bytes) => bytes,
            Self::File(_) => panic!("decoded records are in memory"),
        }
    }
}

impl Default for Records {
    fn default() -> Self {
        Self::Memory(Bytes::new())
    }
}

impl PartialEq for Records {
    fn eq(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Memory(ours), Self::Memory(theirs)) if ours == theirs)
    }
}

impl Wire for Records {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        let length = reader.length()?.unwrap_or(0);
        reader.take(length).map(Self::Memory)
    }

    fn write(&self, writer: &mut Writer) {
        writer.length(Some(self.len()));
        match self {
            Self::Memory(bytes) => writer.put(bytes),
            Self::File(range) => writer.attach(Chunk::File(range.clone())),
        }
    }
}
