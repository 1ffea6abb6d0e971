//! What the storage tests share.

use std::error::Error;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use highwater_log::sim::SimDisk;
use highwater_log::{DataDirs, Log, LogConfig, OpenError};
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use wire::batch::{self, BatchBuilder, CheckedBatch, Codec, Rules};
use wire::platform::Host;
use wire::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId, Uuid};

use super::model::Model;

pub const NOW: i64 = 1_700_000_000_000;
pub const EPOCH: LeaderEpoch = LeaderEpoch(0);
pub const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid(7)), index: 0 };
pub const CONFIG: LogConfig = LogConfig {
    segment_bytes: 1 << 30,
    segment_ms: i64::MAX,
    segment_jitter_ms: 0,
    index_interval_bytes: 4096,
    producer_expiry_ms: 86_400_000,
};

/// Gives ids that differ from call to call. Nothing else depends on their values.
pub struct CountingHost {
    pub open_files: usize,
}

impl Host for CountingHost {
    fn wall_clock_ms(&self) -> i64 {
        NOW
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        StdRng::seed_from_u64(CALLS.fetch_add(1, Ordering::Relaxed)).fill_bytes(bytes);
    }

    fn name(&self) -> String {
        "sim".to_owned()
    }

    fn open_file_limit(&self) -> Option<usize> {
        Some(self.open_files)
    }
}

/// The first of `paths` is also the metadata directory.
pub async fn claim(disk: &SimDisk, paths: &[&str]) -> Result<DataDirs, OpenError> {
    claim_within(disk, paths, 100).await
}

async fn claim_within(disk: &SimDisk, paths: &[&str], open_files: usize) -> Result<DataDirs, OpenError> {
    let dirs = claim_in_format_1(disk, paths, open_files).await?;
    dirs.dirs().iter().for_each(|dir| dir.enable_format_2());
    Ok(dirs)
}

pub async fn claim_in_format_1(
    disk: &SimDisk,
    paths: &[&str],
    open_files: usize,
) -> Result<DataDirs, OpenError> {
    let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
    DataDirs::inspect(disk.mount(), &paths, &paths[0], NodeId(1), None)
        .await?
        .claim(&CountingHost { open_files })
        .await
}

pub async fn try_open(disk: &SimDisk, config: LogConfig) -> Result<(DataDirs, Log), Box<dyn Error>> {
    // A log of tiny segments may keep only one open, so that every operation meets closed files.
    let open_files = if config.segment_bytes < 10_000 { 10 } else { 200 };
    let dirs = claim_within(disk, &["/var/data"], open_files).await?;
    let log = dirs.open_log(PARTITION, "orders", config).await?;
    Ok((dirs, log))
}

pub async fn open(disk: &SimDisk, config: LogConfig) -> Log {
    try_open(disk, config).await.unwrap().1
}

/// A checkpointed log of random batches in several epochs.
pub async fn filled(disk: &SimDisk, config: LogConfig, batches: i32, random: &mut StdRng) -> (Log, Model) {
    let (mut log, mut model) = (open(disk, config).await, Model::default());
    for count in 0..batches {
        let epoch = LeaderEpoch(count / 50);
        log.append(&model.push_random(epoch, random), epoch, NOW).await.unwrap();
    }
    checkpoint(&mut log).await;
    (log, model)
}

pub fn checked(builder: &BatchBuilder) -> CheckedBatch {
    batch::check(builder.build(), &Rules::LENIENT, NOW).unwrap()
}

/// One record with a value of `size` bytes.
pub fn plain(size: usize) -> CheckedBatch {
    checked(BatchBuilder::new(Codec::None).push(NOW, None, Some(&vec![b'x'; size]), &[]))
}

pub async fn checkpoint(log: &mut Log) {
    if let Some(flush) = log.begin_flush(Some(log.end())) {
        let flushed = flush.run().await.unwrap();
        log.finish_flush(flushed);
    }
}

pub async fn read_all(log: &mut Log) -> Vec<u8> {
    let (mut all, mut from) = (Vec::new(), log.start());
    while let Some(slice) = log.read(from, log.end(), usize::MAX, true).await.unwrap() {
        let bytes = slice.range.read().await.unwrap();
        from = batch::batches(&bytes).last().unwrap().unwrap().header.end_offset();
        all.extend(bytes);
    }
    assert_eq!(from, log.end());
    all
}

pub async fn scrub(log: &mut Log, step: usize) -> Option<Range<Offset>> {
    let mut from = log.start();
    while from < log.end() {
        let next = log.scrub(from, step).await.unwrap().end;
        log.record_findings();
        assert!(next > from);
        from = next;
    }
    while let Some(rebuild) = log.begin_index_rebuild().await.unwrap() {
        log.install_index(rebuild.run().await.unwrap());
    }
    log.damage()
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

pub fn files(disk: &SimDisk, extension: &str) -> Vec<(PathBuf, u64)> {
    disk.files().into_iter().filter(|(path, _)| has_extension(path, extension)).collect()
}

pub fn file_named(disk: &SimDisk, name: &str) -> PathBuf {
    disk.files().into_iter().map(|(path, _)| path).find(|path| path.ends_with(name)).unwrap()
}

pub fn seeds(usual: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    number("LOG_SEED").map_or(0..number("LOG_SEEDS").unwrap_or(usual), |seed| seed..seed + 1)
}

/// Names the seed if a test fails while this lives.
pub struct ReportSeed(pub u64);

impl Drop for ReportSeed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with LOG_SEED={}", self.0);
        }
    }
}
