//! Checks that Java can read an LZ4 frame. The LZ4 library accepts more frames than Java does.

use super::Malformed;

const MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const UNCOMPRESSED_BLOCK: u32 = 1 << 31;

/// Returns the frame without any trailing zeros. If a batch that fails this check were stored, no Java
/// consumer could read past it.
pub(super) fn check_lz4(payload: &[u8]) -> Result<&[u8], Malformed> {
    let fault = |why: &str| Err(Malformed::Compression(why.into()));
    let Some([flags, _block_size, rest @ ..]) = payload.strip_prefix(&MAGIC) else {
        return fault("it is no LZ4 frame");
    };
    if flags & INDEPENDENT_BLOCKS == 0 {
        return fault("its LZ4 blocks are linked; make them independent");
    }
    let bytes_for = |flag: u8, bytes: usize| if flags & flag == 0 { 0 } else { bytes };
    let after_frame = || {
        let mut rest = rest.get(bytes_for(CONTENT_SIZE, 8) + 1..)?;
        loop {
            let (size, block) = rest.split_first_chunk()?;
            match (u32::from_le_bytes(*size) & !UNCOMPRESSED_BLOCK) as usize {
                0 => return block.get(bytes_for(CONTENT_CHECKSUM, 4)..),
                size => rest = block.get(size + bytes_for(BLOCK_CHECKSUMS, 4)..)?,
            }
        }
    };
    match after_frame() {
        Some(padding) if padding.iter().all(|&it| it == 0) => Ok(&payload[..payload.len() - padding.len()]),
        Some(_) => fault("bytes follow its LZ4 frame; send one frame"),
        None => fault("its LZ4 frame has no end mark"),
    }
}
