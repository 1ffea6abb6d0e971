//! The size and the header that precede every request and response.

use bytes::{Buf, Bytes, BytesMut};

use super::{Chunk, DecodeError, ErrorCode, Reader, Request, Wire, Writer};

/// Kafka's API keys are below this value. Highwater's own keys start here.
pub const FIRST_OWN_KEY: i16 = 10_000;

/// The ApiVersions response header never has tagged fields, so that any client can read it.
const API_VERSIONS_KEY: i16 = 18;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Bytes,
}

impl RequestHeader {
    /// Splits a frame, without its size, into the header and what [`decode_request`] takes.
    pub fn split(frame: Bytes) -> Result<(Self, Bytes), DecodeError> {
        let reader = &mut Reader::new(frame, 0, false);
        let (key, version, correlation_id) = (Wire::read(reader)?, Wire::read(reader)?, Wire::read(reader)?);
        let length = reader.short_length()?.unwrap_or(0);
        let header = Self { key, version, correlation_id, client_id: reader.take(length)? };
        Ok((header, reader.take(reader.remaining())?))
    }
}

pub fn decode_request<R: Request>(rest: Bytes, version: i16) -> Result<R, DecodeError> {
    decode_measured_request(rest, version).map(|(request, _)| request)
}

/// Also returns how many bytes the decoding has allocated.
pub fn decode_measured_request<R: Request>(rest: Bytes, version: i16) -> Result<(R, usize), DecodeError> {
    let reader = &mut Reader::new(rest, version, version >= R::FIRST_FLEXIBLE);
    let budget = reader.budget();
    if R::KEY < FIRST_OWN_KEY {
        reader.items = super::codec::MAX_CLIENT_ITEMS;
    }
    reader.tagged_fields(|_, _| Ok(()))?;
    Ok((R::read(reader)?, budget - reader.budget()))
}

/// A whole frame, with its size.
pub fn encode_request<R: Request>(request: &R, version: i16, correlation_id: i32, client_id: &str) -> Bytes {
    let mut writer = Writer::flat(version, false);
    0i32.write(&mut writer);
    (R::KEY, version).write(&mut writer);
    correlation_id.write(&mut writer);
    writer.short_length(Some(client_id.len()));
    writer.put(client_id.as_bytes());
    writer.flexible = version >= R::FIRST_FLEXIBLE;
    writer.tagged_fields(|_| 0);
    request.write(&mut writer);
    let mut frame = writer.into_vec();
    let size = i32::try_from(frame.len() - 4).expect("no request reaches 2 GiB");
    frame[..4].copy_from_slice(&size.to_be_bytes());
    frame.into()
}

/// A whole frame with its size prefix, as the chunks to send. Empty if the response is too large for a frame.
pub fn encode_response<R: Request>(response: &R::Response, version: i16, correlation_id: i32) -> Vec<Chunk> {
    encode_judged_response::<R>(response, version, correlation_id).0
}

/// Also returns the first error code in the response, or `NONE`.
pub fn encode_judged_response<R: Request>(
    response: &R::Response,
    version: i16,
    correlation_id: i32,
) -> (Vec<Chunk>, ErrorCode) {
    let mut writer = Writer::new(version, version >= R::FIRST_FLEXIBLE);
    (0i32, correlation_id).write(&mut writer);
    if R::KEY != API_VERSIONS_KEY {
        writer.tagged_fields(|_| 0);
    }
    response.write(&mut writer);
    let error = writer.first_error;
    (writer.into_frame().unwrap_or_default(), error)
}

/// Reads a frame without its size, and returns the correlation id too.
pub fn decode_response<R: Request>(frame: Bytes, version: i16) -> Result<(i32, R::Response), DecodeError> {
    let reader = &mut Reader::new(frame, version, version >= R::FIRST_FLEXIBLE);
    let correlation_id = i32::read(reader)?;
    if R::KEY != API_VERSIONS_KEY {
        reader.tagged_fields(|_, _| Ok(()))?;
    }
    Ok((correlation_id, Wire::read(reader)?))
}

/// The smallest read from a socket, so that several pipelined small frames cost one system call.
pub const READ_AHEAD: usize = 16 * 1024;

#[derive(Debug, thiserror::Error)]
#[error("a frame claims {size} bytes, and the limit is {limit}")]
pub struct SizeError {
    pub size: i32,
    pub limit: usize,
}

/// How many more bytes the frame at the start of `buffer` is known to need.
pub fn missing_bytes(buffer: &[u8], limit: usize) -> Result<usize, SizeError> {
    let Some(&prefix) = buffer.first_chunk() else { return Ok(4 - buffer.len()) };
    let size = i32::from_be_bytes(prefix);
    match usize::try_from(size) {
        Ok(length) if length <= limit => Ok((4 + length).saturating_sub(buffer.len())),
        _ => Err(SizeError { size, limit }),
    }
}

/// Removes the first frame from `buffer`, and returns it without its size. No byte of it may be missing.
pub fn take_first(buffer: &mut BytesMut) -> Bytes {
    let size = buffer.get_u32() as usize;
    let frame = buffer.split_to(size).freeze();
    if size > READ_AHEAD && buffer.is_empty() {
        // An idle connection must not pin the memory of its largest frame.
        *buffer = BytesMut::new();
    }
    frame
}
