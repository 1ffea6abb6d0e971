//! Checksummed frames, of which the quorum's files are made.
//!
//! A frame holds, in order: the body's length, a checksum of the length and of the frame's position in the
//! file, a checksum of the body, and the body. The body is a format version followed by one value.

use std::io;
use std::path::Path;

use bytes::{Buf, BufMut, Bytes};
use wire::{Reader, Wire, to_bytes};

const FORMAT: i16 = 0;
const HEADER: usize = 12;

pub fn encode<T: Wire>(value: &T, position: usize) -> Vec<u8> {
    let body = [&FORMAT.to_be_bytes()[..], &to_bytes(value, FORMAT)].concat();
    let length = u32::try_from(body.len()).expect("no frame reaches 4 GiB");
    let mut frame = Vec::with_capacity(HEADER + body.len());
    frame.put_u32(length);
    frame.put_u32(header_checksum(position, length));
    frame.put_u32(crc32c::crc32c(&body));
    frame.put_slice(&body);
    frame
}

/// Returns the values in a file, and the position at which they end. The first frame is written atomically,
/// and each later frame is synced before the next begins. So only the last frame, and never the first, can be
/// torn; any other bad frame is damage.
pub fn decode<T: Wire>(file: &Bytes, path: &Path) -> io::Result<(Vec<T>, usize)> {
    let (mut values, mut position) = (Vec::new(), 0);
    while let Some(mut body) = body_at(file, position) {
        position += HEADER + body.len();
        let format = body.get_i16();
        if format > FORMAT {
            let path = path.display();
            return Err(io::Error::other(format!("{path} was written by a newer release; run that release")));
        }
        values.push(T::read(&mut Reader::of_stored(body, format)).map_err(|_| damaged(path))?);
    }
    if values.is_empty() || (position + 1..file.len()).any(|later| body_at(file, later).is_some()) {
        return Err(damaged(path));
    }
    Ok((values, position))
}

pub fn damaged(path: &Path) -> io::Error {
    io::Error::other(format!(
        "{} is damaged; if most of the other controllers are running, move its folder aside and start \
         again, and this node will copy the metadata from them",
        path.display()
    ))
}

fn body_at(file: &Bytes, position: usize) -> Option<Bytes> {
    let mut header = file.get(position..position + HEADER)?;
    let length = header.get_u32();
    if length < 2 || header.get_u32() != header_checksum(position, length) {
        return None;
    }
    let body = file.get(position + HEADER..position + HEADER + length as usize)?;
    (crc32c::crc32c(body) == header.get_u32()).then(|| file.slice_ref(body))
}

fn header_checksum(position: usize, length: u32) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&(position as u64).to_be_bytes()), &length.to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_of(values: &[&str]) -> Vec<u8> {
        values
            .iter()
            .fold(Vec::new(), |file, value| [&file[..], &encode(&value.to_string(), file.len())].concat())
    }

    fn read(file: &[u8]) -> io::Result<Vec<String>> {
        decode(&Bytes::copy_from_slice(file), Path::new("journal")).map(|(values, _)| values)
    }

    #[test]
    fn a_torn_last_frame_is_dropped() {
        let (whole, kept) = (file_of(&["a", "b", "torn"]), file_of(&["a", "b"]).len());
        for end in kept..whole.len() {
            assert_eq!(read(&whole[..end]).unwrap(), ["a", "b"]);
        }
        assert_eq!(read(&whole).unwrap(), ["a", "b", "torn"]);
    }

    #[test]
    fn damage_before_the_last_frame_is_never_taken_for_a_torn_tail() {
        for position in 0..file_of(&["a", "b"]).len() {
            let mut file = file_of(&["a", "b", "c"]);
            file[position] ^= 0x10;
            assert!(read(&file).unwrap_err().to_string().contains("is damaged"), "at {position}");
        }
    }
}
