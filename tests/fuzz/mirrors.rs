//! What a mirror's source sends for one partition.

use broker::mirror::Run;
use bytes::Bytes;
use wire::batch::{self, Batch};
use wire::{LeaderEpoch, Offset};

use crate::batches::{mend_checksum, samples};
use crate::engine::{Target, Verdict};

fn seeds() -> Vec<Vec<u8>> {
    let placed = |mut bytes: Vec<u8>, offset| {
        batch::place(&mut bytes, Offset(offset), LeaderEpoch(offset as i32 / 10));
        bytes
    };
    let mut marker = samples().remove(2);
    marker[22] |= 1 << 5;
    let three =
        |sample: Vec<u8>| [placed(sample.clone(), 0), placed(sample, 5), placed(marker.clone(), 12)].concat();
    samples().into_iter().map(three).collect()
}

fn parse(input: &[u8]) -> Verdict {
    let (mut bytes, mut start) = (input.to_vec(), 0);
    while let Ok(Some(size)) = Batch::first(&bytes[start..]).map(|found| found.map(|batch| batch.bytes.len()))
    {
        mend_checksum(&mut bytes[start..start + size]);
        start += size;
    }
    // A copy may end inside the first batch.
    let (mut bytes, mut end, mut runs) = (Bytes::from(bytes), Offset(input.len() as i64 % 2), 0);
    loop {
        match Run::take(&mut bytes, end..Offset(i64::MAX), LeaderEpoch(1)) {
            Ok(Some(run)) => {
                assert!(run.end > end);
                (end, runs) = (run.end, runs + 1);
            }
            Ok(None) => return Verdict::new(true, (runs, end.0.checked_ilog2())),
            Err(error) => {
                return Verdict::new(false, (runs, error.to_string().replace(char::is_numeric, "")));
            }
        }
    }
}

pub fn target() -> Target {
    Target { seeds: seeds(), memory: 768 << 20, words: &[], parse: Box::new(parse) }
}
