//! The names and sizes that every kind of bucket allows.

use std::io::{self, ErrorKind};
use std::ops::Range;

use bytes::Bytes;
use wire::platform::MAX_OBJECT_BYTES;

/// No such name can lead out of the prefix.
pub fn is_name(name: &str) -> bool {
    name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_./".contains(&it))
        && name.split('/').all(|part| !["", ".", ".."].contains(&part))
}

pub fn check_name(name: &str) -> io::Result<()> {
    let refusal = || format!("'{:.200}' cannot be a name in a bucket", name.escape_debug().to_string());
    is_name(name).then_some(()).ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, refusal()))
}

/// What the names in a folder begin with.
pub fn start_of_names(folder: &str) -> io::Result<String> {
    match folder.trim_end_matches('/') {
        "" => Ok(String::new()),
        folder => check_name(folder).map(|()| format!("{folder}/")),
    }
}

pub fn check_parts(parts: &[Bytes]) -> io::Result<()> {
    length(&(0..parts.iter().map(|it| it.len() as u64).sum())).map(drop)
}

pub fn length(range: &Range<u64>) -> io::Result<usize> {
    let why = match range.end.checked_sub(range.start) {
        Some(length) if length <= MAX_OBJECT_BYTES as u64 => return Ok(length as usize),
        Some(length) => format!("{length} bytes are more than an object may have"),
        None => format!("the range {range:?} ends before it starts"),
    };
    Err(io::Error::new(ErrorKind::InvalidInput, why))
}

pub fn missing(name: &str) -> io::Error {
    io::Error::new(ErrorKind::NotFound, format!("the bucket has no {name}"))
}

pub fn too_short(name: &str, range: &Range<u64>) -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, format!("{name} lacks some of the bytes {range:?}"))
}
