//! Mends the checksums of damaged input, so that it reaches the code behind them.

use wire::batch::Batch;

/// Finds the batches wherever they lie, as in a request or a redo frame.
pub fn mend_batches(bytes: &mut [u8]) {
    let mut at = 0;
    while at < bytes.len() {
        let Ok(Some(size)) = Batch::first(&bytes[at..]).map(|found| found.map(|it| it.bytes.len())) else {
            at += 1;
            continue;
        };
        let checksum = crc32c::crc32c(&bytes[at + 21..at + size]);
        bytes[at + 17..at + 21].copy_from_slice(&checksum.to_be_bytes());
        at += size;
    }
}

pub fn mend_envelope(bytes: &mut [u8]) {
    if let Some((covered, checksum)) = bytes.split_last_chunk_mut() {
        *checksum = crc32c::crc32c(covered).to_be_bytes();
    }
}
