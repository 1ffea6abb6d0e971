//! The records inside a batch, borrowed from its bytes.

use std::borrow::Cow;

use super::builder::put_zigzag;
use super::malformed::MAX_DECOMPRESSED;
use super::{BatchHeader, Codec, Malformed};
use crate::Offset;

#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's headers, as names and values.
#[derive(Clone, Debug)]
pub struct Headers<'a>(Cursor<'a>);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        self.0.header()
    }
}

/// A batch's records, uncompressed but not yet parsed.
#[derive(Debug)]
pub struct RecordBlock<'a> {
    header: BatchHeader,
    plain: Cow<'a, [u8]>,
}

impl<'a> RecordBlock<'a> {
    pub(super) fn new(header: BatchHeader, payload: &'a [u8]) -> Result<Self, Malformed> {
        if header.codec == Codec::None {
            return Ok(Self { header, plain: payload.into() });
        }
        let mut plain = Vec::new();
        header.codec.decompress(payload, &mut plain, MAX_DECOMPRESSED)?;
        Ok(Self { header, plain: plain.into() })
    }

    /// An error ends the walk.
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, Malformed>> {
        walk(&self.header, &self.plain)
    }
}

/// The records in `plain`, which must be as many as `header` says.
pub(super) fn walk<'a>(
    header: &'a BatchHeader,
    plain: &'a [u8],
) -> impl Iterator<Item = Result<Record<'a>, Malformed>> {
    let (mut cursor, mut left) = (Cursor(plain), header.record_count);
    std::iter::from_fn(move || {
        let record = match (left > 0, cursor.0.is_empty()) {
            (false, true) => return None,
            (true, false) => cursor.record(header).ok_or(Malformed::Invalid("record")),
            _ => Err(Malformed::Invalid("record count")),
        };
        match record {
            Ok(_) => left -= 1,
            Err(_) => (cursor, left) = (Cursor(&[]), 0),
        }
        Some(record)
    })
}

/// Repairs a batch of several records whose offset deltas are all 0, which Kafka accepts. Returns the records
/// with consecutive deltas, or `None` for any other batch.
pub(super) fn renumbered(header: &BatchHeader, plain: &[u8]) -> Option<Vec<u8>> {
    if header.record_count < 2
        || !walk(header, plain).all(|it| it.is_ok_and(|it| it.offset == header.base_offset))
    {
        return None;
    }
    let (mut cursor, mut records, mut delta) = (Cursor(plain), Vec::new(), Vec::new());
    for index in 0..header.record_count {
        let whole = cursor.bytes()??;
        let mut body = Cursor(whole.get(1..)?);
        body.varlong()?;
        let before = &whole[..whole.len() - body.0.len()];
        body.varint()?;
        delta.clear();
        put_zigzag(&mut delta, index.into());
        put_zigzag(&mut records, (before.len() + delta.len() + body.0.len()) as i64);
        [before, &delta, body.0].into_iter().for_each(|part| records.extend_from_slice(part));
    }
    Some(records)
}

/// Each method gives `None` for bytes that are malformed or too few.
#[derive(Clone, Debug)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn record(&mut self, batch: &BatchHeader) -> Option<Record<'a>> {
        let mut body = Cursor(self.bytes()??);
        let _attributes = body.0.split_off_first()?;
        let created = batch.base_timestamp.wrapping_add(body.varlong()?);
        let offset = batch.base_offset + body.varint()?.into();
        let (key, value) = (body.bytes()?, body.bytes()?);
        let header_count = u32::try_from(body.varint()?).ok()?;
        let headers = Headers(body.clone());
        for _ in 0..header_count {
            body.header()?;
        }
        let timestamp = if batch.log_append_time { batch.max_timestamp } else { created };
        body.0.is_empty().then_some(Record { offset, timestamp, key, value, headers })
    }

    #[inline]
    fn header(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        Some((self.bytes()??, self.bytes()?))
    }

    /// A length and that many bytes. A negative length means null.
    #[inline]
    fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match usize::try_from(self.varint()?) {
            Ok(length) => self.0.split_off(..length).map(Some),
            Err(_) => Some(None),
        }
    }

    #[inline]
    fn varint(&mut self) -> Option<i32> {
        self.zigzag(5)?.try_into().ok()
    }

    #[inline]
    fn varlong(&mut self) -> Option<i64> {
        self.zigzag(10)
    }

    #[inline]
    fn zigzag(&mut self, max_bytes: u32) -> Option<i64> {
        let mut bits = 0;
        for index in 0..max_bytes {
            let byte = *self.0.split_off_first()?;
            bits |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Some((bits >> 1) as i64 ^ -((bits & 1) as i64));
            }
        }
        None
    }
}
