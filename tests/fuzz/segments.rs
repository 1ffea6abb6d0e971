//! Recovery of a log, one of whose files has been replaced by a damaged copy.

use std::io::IoSlice;
use std::path::PathBuf;

use log::sim::{Crash, SimDisk};
use log::{DataDirs, Log, LogConfig};
use wire::batch::{self, Rules};
use wire::platform::Host;
use wire::{LeaderEpoch, NodeId, PartitionId, TopicId, Uuid};

use crate::batches::{NOW, mend_checksum, samples};
use crate::engine::{Target, Verdict};

const CONFIG: LogConfig = LogConfig {
    segment_bytes: 900,
    segment_ms: i64::MAX,
    segment_jitter_ms: 0,
    index_interval_bytes: 100,
    producer_expiry_ms: 86_400_000,
};

pub struct FixedHost;

impl Host for FixedHost {
    fn wall_clock_ms(&self) -> i64 {
        NOW
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill(7);
    }

    fn name(&self) -> String {
        "fuzz".into()
    }
}

async fn open(disk: &SimDisk) -> Option<(DataDirs, Log)> {
    let paths = [PathBuf::from("/data")];
    let inspected = DataDirs::inspect(disk.mount(), &paths, &paths[0], NodeId(1), None).await.ok()?;
    let dirs = inspected.claim(&FixedHost).await.ok()?;
    let log =
        dirs.open_log(PartitionId { topic: TopicId(Uuid(7)), index: 0 }, "orders", CONFIG).await.ok()?;
    Some((dirs, log))
}

/// Several segments, of which the first half has been checkpointed.
async fn written() -> (SimDisk, Vec<PathBuf>) {
    let disk = SimDisk::new(0);
    let (_dirs, mut log) = open(&disk).await.unwrap();
    for (count, sample) in (0..).zip(samples()) {
        let batch = batch::check(sample.into(), &Rules::LENIENT, NOW).unwrap();
        log.append(&batch, LeaderEpoch(count / 4), NOW).await.unwrap();
        if let Some(flush) = (count == 7).then(|| log.begin_flush(Some(log.end()))).flatten() {
            log.finish_flush(flush.run().await.unwrap());
        }
    }
    disk.crash(Crash::Kill);
    let files = disk.files().into_iter().map(|it| it.0).filter(|it| it.components().count() > 3).collect();
    (disk, files)
}

/// The first byte chooses the file, and whether its batches' checksums are mended.
async fn recover(input: &[u8]) -> Verdict {
    let Some((&choice, contents)) = input.split_first() else { return Verdict::new(false, ()) };
    let ((disk, files), mut contents) = (written().await, contents.to_vec());
    let path = &files[usize::from(choice / 2) % files.len()];
    if choice % 2 == 1 && path.extension().is_some_and(|it| it == "log") {
        let sizes = Vec::from_iter(batch::batches(&contents).flatten().map(|it| it.header.size));
        sizes.into_iter().fold(0, |at, size| {
            mend_checksum(&mut contents[at..at + size]);
            at + size
        });
    }
    disk.mount().create(path).await.unwrap().write_at(0, &[IoSlice::new(&contents)]).await.unwrap();
    let Some((_dirs, mut log)) = open(&disk).await else { return Verdict::new(false, path) };
    let mut from = log.start();
    while from < log.end() {
        _ = log.read(from, log.end(), 500, true).await;
        let Ok(next) = log.scrub(from, 500).await.map(|step| step.end) else { break };
        log.record_findings();
        assert!(next > from, "the scrub stands still");
        from = next;
    }
    let is_sound = log.damage().is_none() && !log.lost_synced_data();
    Verdict::new(is_sound, (path, log.end().0.min(100), log.damage().map(|it| it.start.0)))
}

pub fn target() -> Target {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let seeds = runtime.block_on(async {
        let ((disk, files), mut seeds) = (written().await, Vec::new());
        for (index, path) in (0..).zip(files) {
            let contents = disk.mount().read(&path).await.unwrap().unwrap();
            seeds.extend([0, 1].map(|mends| [&[index * 2 + mends][..], &contents].concat()));
        }
        seeds
    });
    Target { seeds, memory: 32 << 20, words: &[], parse: Box::new(move |it| runtime.block_on(recover(it))) }
}

#[test]
fn a_batch_that_reaches_across_an_index_entry_is_damage() {
    assert!(!(target().parse)(include_bytes!("found/batch-across-an-index-entry")).is_accepted);
}

#[test]
fn a_read_between_marks_that_disagree_is_damage() {
    assert!(!(target().parse)(include_bytes!("found/marks-that-disagree")).is_accepted);
}
