//! Numbers and ids with a meaning. Where the wire says -1 for "none", the field is an `Option`.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::{DecodeError, Reader, Wire, Writer};
use crate::platform::Host;

macro_rules! numbers {
    ($($(#[$meta:meta])* $name:ident($number:ty);)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        pub struct $name(pub $number);

        impl $name {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl Wire for $name {
            fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
                Wire::read(reader).map(Self)
            }

            fn write(&self, writer: &mut Writer) {
                self.0.write(writer);
            }
        }

        impl Wire for Option<$name> {
            fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
                Ok(Some($name::read(reader)?).filter(|value| value.0 >= 0))
            }

            fn write(&self, writer: &mut Writer) {
                self.unwrap_or($name(-1)).write(writer);
            }
        }
    )*};
}

numbers! {
    /// A broker's or a controller's `node.id`.
    NodeId(i32);
    /// A record's place in its partition.
    Offset(i64);
    /// Names one leadership of a partition.
    LeaderEpoch(i32);
    /// Rises with every change of a partition's state.
    PartitionEpoch(i32);
    /// Names one registration, and so one process, of a broker.
    BrokerEpoch(i64);
    /// Names an idempotent producer.
    ProducerId(i64);
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

/// Sixteen random bytes, printed as Kafka prints them. All zeros means none.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(pub u128);

impl Uuid {
    pub const ZERO: Self = Self(0);

    pub fn random(host: &dyn Host) -> Self {
        let mut bytes = [0; 16];
        host.fill_random(&mut bytes);
        Self::from_random(u128::from_be_bytes(bytes))
    }

    /// Avoids the ids that Kafka reserves, and a leading `-`, which tools take for a flag.
    pub fn from_random(bits: u128) -> Self {
        Self(bits & (u128::MAX >> 1) | 1 << 78)
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&URL_SAFE_NO_PAD.encode(self.0.to_be_bytes()))
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Uuid {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        let bytes = bytes.ok_or_else(|| format!("'{text}' is not 16 bytes in URL-safe base64"))?;
        Ok(Self(u128::from_be_bytes(bytes)))
    }
}

impl Wire for Uuid {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        reader.take_array().map(u128::from_be_bytes).map(Self)
    }

    fn write(&self, writer: &mut Writer) {
        writer.put(&self.0.to_be_bytes());
    }
}

/// Names a topic for its lifetime: a recreated topic has another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub Uuid);

impl TopicId {
    pub const ZERO: Self = Self(Uuid::ZERO);
}

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Wire for TopicId {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Uuid::read(reader).map(Self)
    }

    fn write(&self, writer: &mut Writer) {
        self.0.write(writer);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl Wire for PartitionId {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self { topic: Wire::read(reader)?, index: Wire::read(reader)? })
    }

    fn write(&self, writer: &mut Writer) {
        self.topic.write(writer);
        self.index.write(writer);
    }
}
