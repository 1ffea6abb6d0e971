//! Reading and writing the protocol's primitives, in both its classic and its flexible encoding.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};

use crate::ErrorCode;
use crate::platform::FileRange;

/// A value with an encoding. The reader or writer knows the message's version.
pub trait Wire: Sized {
    fn read(reader: &mut Reader) -> Result<Self, DecodeError>;
    fn write(&self, writer: &mut Writer);

    /// Does nothing unless this is a structure with the field `throttle_time_ms`.
    fn set_throttle_time(&mut self, _millis: i32) {}
}

/// A type that can be a field of a message: any [`Wire`] type, or a library's type that another
/// crate encodes.
///
/// The orphan rule stops that crate from implementing `Wire` for the library's type. The crate can implement
/// this trait instead, with a type of its own as `Encoder`.
pub trait Field<Encoder>: Sized {
    fn read_field(reader: &mut Reader) -> Result<Self, DecodeError>;

    fn write_field(&self, writer: &mut Writer);
}

impl<T: Wire> Field<()> for T {
    #[inline]
    fn read_field(reader: &mut Reader) -> Result<Self, DecodeError> {
        Self::read(reader)
    }

    #[inline]
    fn write_field(&self, writer: &mut Writer) {
        self.write(writer);
    }
}

/// A message that opens an exchange.
pub trait Request: Wire + Send + Sync + 'static {
    const KEY: i16;
    const NAME: &'static str;
    const VERSIONS: RangeInclusive<i16>;
    /// The first version with compact lengths and tagged fields.
    const FIRST_FLEXIBLE: i16;
    type Response: Wire + Send + Sync + 'static;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends too soon")]
    Truncated,
    #[error("the message would take far more memory than its size warrants")]
    TooLarge,
    #[error("the message lists more than {MAX_CLIENT_ITEMS} items; send fewer at a time")]
    TooMany,
    #[error("the message holds an invalid {0}")]
    Invalid(&'static str),
}

/// Memory that decoding may allocate beyond [`EXPANSION`] times the message's size.
const BASE_BUDGET: usize = 64 * 1024;
/// How many times its own size a message may allocate. A legitimate message with short arrays of small
/// structures grows about tenfold.
const EXPANSION: usize = 32;
const MAX_BUDGET: usize = 256 * 1024 * 1024;
/// The most items in all the arrays of a client's request. The response to a one-byte item can take
/// hundreds of bytes.
pub const MAX_CLIENT_ITEMS: usize = 250_000;

pub struct Reader {
    bytes: Bytes,
    budget: usize,
    /// How many more array items the message may hold.
    pub items: usize,
    pub version: i16,
    pub flexible: bool,
}

impl Reader {
    pub fn new(bytes: Bytes, version: i16, flexible: bool) -> Self {
        let budget = bytes.len().saturating_mul(EXPANSION).saturating_add(BASE_BUDGET).min(MAX_BUDGET);
        Self { bytes, budget, items: usize::MAX, version, flexible }
    }

    /// A reader without a memory budget, for data that a node has already accepted and checksummed. A budget
    /// could only keep the node from starting.
    pub fn of_stored(bytes: Bytes, version: i16) -> Self {
        Self { budget: usize::MAX, ..Self::new(bytes, version, true) }
    }

    /// How many more bytes decoding may allocate.
    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn remaining(&self) -> usize {
        self.bytes.len()
    }

    /// The next bytes, shared rather than copied.
    pub fn take(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        if length > self.bytes.len() {
            return Err(DecodeError::Truncated);
        }
        Ok(self.bytes.split_to(length))
    }

    pub fn take_array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let array = *self.bytes.first_chunk().ok_or(DecodeError::Truncated)?;
        self.bytes.advance(N);
        Ok(array)
    }

    pub fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let [byte] = self.take_array()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::Invalid("varint"))
    }

    /// The length of a string, or `None` for null.
    pub fn short_length(&mut self) -> Result<Option<usize>, DecodeError> {
        let length = if self.flexible { i64::from(self.varint()?) - 1 } else { i16::read(self)?.into() };
        self.checked(length)
    }

    /// The length of an array or of bytes, or `None` for null.
    pub fn length(&mut self) -> Result<Option<usize>, DecodeError> {
        let length = if self.flexible { i64::from(self.varint()?) - 1 } else { i32::read(self)?.into() };
        self.checked(length)
    }

    /// Every element takes at least a byte, so no honest length exceeds what remains.
    fn checked(&self, length: i64) -> Result<Option<usize>, DecodeError> {
        match usize::try_from(length) {
            Ok(length) if length > self.bytes.len() => Err(DecodeError::Truncated),
            length => Ok(length.ok()),
        }
    }

    /// Accounts for an allocation before it is made.
    pub fn reserve(&mut self, size: usize) -> Result<(), DecodeError> {
        self.budget = self.budget.checked_sub(size).ok_or(DecodeError::TooLarge)?;
        Ok(())
    }

    /// Offers each tagged field to `field`, and skips what it leaves unread.
    pub fn tagged_fields(
        &mut self,
        mut field: impl FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let (tag, size) = (self.varint()?, self.varint()?);
            let value = self.take(size as usize)?;
            let rest = std::mem::replace(&mut self.bytes, value);
            field(tag, self)?;
            self.bytes = rest;
        }
        Ok(())
    }
}

/// A piece of an encoded message.
#[derive(Clone, Debug)]
pub enum Chunk {
    Memory(Bytes),
    File(FileRange),
}

impl Chunk {
    pub fn size(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(range) => range.length,
        }
    }
}

pub struct Writer {
    finished: Vec<Chunk>,
    buffer: Vec<u8>,
    /// Attached bytes are copied, because the buffer's length is being measured.
    is_flat: bool,
    /// The first error code that was written. It tells how a response went, whatever its type.
    pub(crate) first_error: ErrorCode,
    pub version: i16,
    pub flexible: bool,
}

/// Room for most messages, and for what follows the records in the others.
const SMALL: usize = 256;

impl Writer {
    pub fn new(version: i16, flexible: bool) -> Self {
        Self {
            finished: Vec::new(),
            buffer: Vec::with_capacity(SMALL),
            is_flat: false,
            first_error: ErrorCode::NONE,
            version,
            flexible,
        }
    }

    /// A writer for [`Self::into_vec`], which copies what it is given to attach.
    pub fn flat(version: i16, flexible: bool) -> Self {
        Self { is_flat: true, ..Self::new(version, flexible) }
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        if bytes.len() > SMALL {
            self.buffer.reserve(bytes.len() + SMALL);
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// Adds a piece without copying it.
    pub fn attach(&mut self, chunk: Chunk) {
        match chunk {
            Chunk::Memory(bytes) if self.is_flat => self.put(&bytes),
            Chunk::File(_) if self.is_flat => panic!("a file range cannot be flattened"),
            chunk => self.finished.extend([Chunk::Memory(std::mem::take(&mut self.buffer).into()), chunk]),
        }
    }

    pub fn varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.buffer.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.buffer.push(value as u8);
    }

    /// The length of a string, or `None` for null.
    pub fn short_length(&mut self, length: Option<usize>) {
        if self.flexible {
            return self.length(length);
        }
        self.put(&length.map_or(Ok(-1), i16::try_from).expect("strings are cut to fit").to_be_bytes());
    }

    /// The length of an array or of bytes, or `None` for null.
    pub fn length(&mut self, length: Option<usize>) {
        let length = length.map_or(Ok(-1), i32::try_from).expect("no message reaches 2 GiB");
        if self.flexible {
            self.varint(length.wrapping_add(1) as u32);
        } else {
            self.put(&length.to_be_bytes());
        }
    }

    /// Ends a structure. `fields` calls [`Self::tagged`] for each of its tagged fields, in the order of their tags, and
    /// returns how many that was.
    #[inline]
    pub fn tagged_fields(&mut self, fields: impl FnOnce(&mut Self) -> u8) {
        if self.flexible {
            let count_at = self.buffer.len();
            self.buffer.push(0);
            let count = fields(self);
            assert!(count < 0x80, "the count of tagged fields fits in one byte");
            self.buffer[count_at] = count;
        }
    }

    pub fn tagged(&mut self, tag: u32, value: &impl Wire) {
        self.varint(tag);
        let start = self.buffer.len();
        let was_flat = std::mem::replace(&mut self.is_flat, true);
        value.write(self);
        self.is_flat = was_flat;
        // The size goes in front of the value, and is known only now.
        let size = self.buffer.len() - start;
        self.varint(size as u32);
        self.buffer[start..].rotate_left(size);
    }

    /// Overwrites the first four bytes with the size of the rest. `None` if that is too large for a frame.
    pub fn into_frame(mut self) -> Option<Vec<Chunk>> {
        let size = self.finished.iter().map(Chunk::size).sum::<usize>() + self.buffer.len() - 4;
        let prefix = i32::try_from(size).ok()?.to_be_bytes();
        match self.finished.first_mut() {
            None => self.buffer[..4].copy_from_slice(&prefix),
            Some(Chunk::Memory(first)) => *first = [&prefix, &first[4..]].concat().into(),
            Some(Chunk::File(_)) => unreachable!("a frame begins in memory"),
        }
        Some(self.into_chunks())
    }

    pub fn into_chunks(mut self) -> Vec<Chunk> {
        if !self.buffer.is_empty() {
            self.finished.push(Chunk::Memory(self.buffer.into()));
        }
        self.finished
    }

    /// The message in one piece. It must hold no file range.
    pub fn into_vec(self) -> Vec<u8> {
        if self.finished.is_empty() {
            return self.buffer;
        }
        let mut whole = Self::flat(self.version, self.flexible);
        self.into_chunks().into_iter().for_each(|chunk| whole.attach(chunk));
        whole.buffer
    }

    pub fn into_bytes(self) -> Bytes {
        self.into_vec().into()
    }
}

/// Encodes a value in the flexible encoding (KIP-482), which Highwater uses for stored values.
pub fn to_bytes<T: Wire>(value: &T, version: i16) -> Bytes {
    let mut writer = Writer::new(version, true);
    value.write(&mut writer);
    writer.into_bytes()
}

/// Decodes what [`to_bytes`] made.
pub fn from_bytes<T: Wire>(bytes: Bytes, version: i16) -> Result<T, DecodeError> {
    T::read(&mut Reader::new(bytes, version, true))
}
