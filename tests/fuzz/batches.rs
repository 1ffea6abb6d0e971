//! A producer's batch in each codec, with its length and checksum mended so that the records are reached.

use wire::batch::{self, Batch, BatchBuilder, Codec, HEADER_SIZE, Rules};
use wire::{LeaderEpoch, Offset, ProducerId};

use crate::engine::{Target, Verdict};

pub const NOW: i64 = 1_700_000_000_000;

pub fn samples() -> Vec<Vec<u8>> {
    let mut samples = Vec::new();
    for codec in Codec::ALL {
        let mut builder = BatchBuilder::new(codec);
        samples.push(builder.push(NOW, None, Some(b"paid"), &[]).build().to_vec());
        builder.push(NOW + 5, Some(b"order-1"), None, &[(b"trace", Some(b"1")), (b"empty", None)]);
        samples.push(builder.push(NOW - 5, Some(b""), Some(&[7; 300]), &[]).build().to_vec());
        samples.push(builder.producer(ProducerId(codec as i64), 0, 0).transactional().build().to_vec());
    }
    samples
}

pub fn mend_checksum(batch: &mut [u8]) {
    let checksum = crc32c::crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&checksum.to_be_bytes());
}

fn parse(input: &[u8]) -> Verdict {
    let mut bytes = input.to_vec();
    if bytes.len() >= HEADER_SIZE {
        bytes[8..12].copy_from_slice(&(input.len() as i32 - 12).to_be_bytes());
        mend_checksum(&mut bytes);
    }
    // A follower and the cleaner read batches that no leader has checked.
    for batch in batch::batches(input).chain(batch::batches(&bytes)).flatten() {
        _ = batch.marker();
        _ = batch.records().map(|records| records.iter().take_while(Result::is_ok).count());
    }
    let rules = Rules { codec: input.len().is_multiple_of(2).then_some(Codec::Snappy), ..Rules::LENIENT };
    match batch::check(bytes.into(), &rules, NOW) {
        Ok(checked) => {
            let stored = [&checked.header_at(Offset(9), LeaderEpoch(1))[..], checked.payload()].concat();
            let batch = Batch::first(&stored).unwrap().unwrap();
            assert!(batch.has_valid_crc());
            let count = batch.records().unwrap().iter().map(Result::unwrap).count();
            assert_eq!(count as i32, batch.header.record_count);
            Verdict::new(true, (input[22] & 7, count, stored.len() / 16))
        }
        Err(error) => {
            Verdict::new(false, (input.get(22).map(|it| it & 7), error.message.replace(char::is_numeric, "")))
        }
    }
}

pub fn target() -> Target {
    // A batch may decompress to 256 MiB. A reader's buffer doubles on the way there.
    Target { seeds: samples(), memory: 768 << 20, words: &[], parse: Box::new(parse) }
}
