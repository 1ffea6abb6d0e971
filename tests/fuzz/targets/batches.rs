//! A producer's batch in each codec, as a leader checks it, and as a follower, the cleaner or a mirror reads it.

use broker::mirror::Run;
use bytes::Bytes;
use wire::batch::{self, Batch, BatchBuilder, Codec, HEADER_SIZE, Marker, PlainMarker, Rules};
use wire::{LeaderEpoch, Offset, ProducerId};

use crate::rig::checksums::mend_batches;
use crate::rig::machine::NOW;
use crate::rig::{Target, choose, chosen};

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

pub fn marker(offset: i64) -> Vec<u8> {
    let marker = Marker::default().batch(NOW);
    [&marker.header_at(Offset(offset), LeaderEpoch(1))[..], marker.payload()].concat()
}

fn parse(input: &[u8]) -> bool {
    let (choice, input) = choose(input, 6);
    let mut bytes = input.to_vec();
    if choice < 4 && bytes.len() >= HEADER_SIZE {
        bytes[8..12].copy_from_slice(&(input.len() as i32 - 12).to_be_bytes());
    }
    mend_batches(&mut bytes);
    for batch in batch::batches(&bytes).flatten() {
        _ = (
            batch.marker(),
            PlainMarker::of(&batch),
            batch.visit_records(1 << 10, |it| _ = it.headers.count()),
        );
        _ = batch.records().map(|records| records.iter().take_while(Result::is_ok).count());
    }
    let limits = Rules { timestamp_before_max_ms: 9, timestamp_after_max_ms: 9, ..Rules::LENIENT };
    match choice {
        0 => check(bytes, Rules::LENIENT),
        1 => check(bytes, Rules { codec: Some(Codec::Snappy), ..Rules::LENIENT }),
        2 => check(bytes, Rules { log_append_time: true, ..Rules::LENIENT }),
        3 => check(bytes, Rules { max_bytes: 400, requires_key: true, allows_zstd: false, ..limits }),
        4 => copy(bytes.into(), Offset(0)),
        // The copy ends inside the first batch.
        _ => copy(bytes.into(), Offset(1)),
    }
}

fn check(bytes: Vec<u8>, rules: Rules) -> bool {
    let Ok(checked) = batch::check(bytes.into(), &rules, NOW) else { return false };
    let stored = [&checked.header_at(Offset(9), LeaderEpoch(1))[..], checked.payload()].concat();
    let batch = Batch::first(&stored).unwrap().unwrap();
    assert!(batch.has_valid_crc());
    let count = batch.records().unwrap().iter().map(Result::unwrap).count();
    assert_eq!(count as i32, batch.header.record_count);
    true
}

fn copy(mut bytes: Bytes, mut end: Offset) -> bool {
    loop {
        match Run::take(&mut bytes, end..Offset(i64::MAX), LeaderEpoch(1)) {
            Ok(Some(run)) => assert!(std::mem::replace(&mut end, run.end) < run.end),
            outcome => return outcome.is_ok(),
        }
    }
}

pub fn target() -> Target {
    let mut seeds = vec![chosen(0, marker(0))];
    for sample in samples() {
        let mut second = sample.clone();
        batch::place(&mut second, Offset(5), LeaderEpoch(0));
        seeds.extend((0..4).map(|choice| chosen(choice, &sample)));
        seeds.extend((4..6).map(|choice| chosen(choice, [&sample[..], &second, &marker(12)].concat())));
    }
    // A batch may decompress to 256 MiB. A reader's buffer doubles on the way there.
    Target { seeds, memory: 768 << 20, words: &[], parse: Box::new(parse) }
}
