//! Moving a log to another directory, with a crash at any disk call.

use std::collections::BTreeSet;
use std::error::Error;

use highwater_log::sim::{Crash, SimDisk};
use highwater_log::{DataDirs, Log, LogConfig, RewriteError};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::model::Model;
use super::retention::store;
use super::rig::{self, CONFIG, EPOCH, NOW, PARTITION};

const SMALL: LogConfig = LogConfig { segment_bytes: 1000, index_interval_bytes: 0, ..CONFIG };

async fn open(disk: &SimDisk) -> (DataDirs, Log) {
    let dirs = rig::claim(disk, &["/a", "/b"]).await.unwrap();
    let log = dirs.open_log(PARTITION, "orders", SMALL).await.unwrap();
    (dirs, log)
}

/// Appends some batches, and syncs the last of them through the redo file.
async fn write(
    log: &mut Log,
    model: &mut Model,
    count: usize,
    random: &mut StdRng,
) -> Result<(), Box<dyn Error>> {
    for written in 1..=count {
        if written == count {
            store(log).await?;
        }
        log.append(&model.push_random(EPOCH, random), EPOCH, NOW).await?;
    }
    log.dir().sync_tails(log.unsynced_tail().into_iter().collect()).await;
    Ok(())
}

async fn relocate(
    dirs: &DataDirs,
    log: &mut Log,
    model: &mut Model,
    random: &mut StdRng,
) -> Result<(), Box<dyn Error>> {
    let mut relocation = log.begin_relocation(dirs.dirs()[1].clone()).unwrap();
    relocation.step(log).await?;
    write(log, model, 8, random).await?;
    dirs.finish_relocation(log, &mut relocation).await?;
    write(log, model, 2, random).await?;
    Ok(relocation.tidy().await?)
}

#[tokio::test]
async fn a_crash_at_any_step_leaves_one_whole_copy() {
    for seed in rig::seeds(3) {
        let _report = rig::ReportSeed(seed);
        for (calls, crash) in (0..).flat_map(|calls| [(calls, Crash::Kill), (calls, Crash::PowerCut)]) {
            let (disk, mut random) = (SimDisk::new(seed * 1000 + calls), StdRng::seed_from_u64(seed));
            let ((dirs, mut log), mut model) = (open(&disk).await, Model::default());
            write(&mut log, &mut model, 20, &mut random).await.unwrap();
            disk.crash_after(calls, crash);
            let is_done = relocate(&dirs, &mut log, &mut model, &mut random).await.is_ok();
            let synced = log.synced_end();
            disk.crash(crash);
            disk.heal();

            let (_dirs, mut log) = open(&disk).await;
            assert!(log.end() >= synced && !log.lost_synced_data(), "after call {calls}");
            let model = model.up_to(log.end());
            assert_eq!(rig::read_all(&mut log).await, model.bytes_from(model.start));
            model.check_some_lookups(&mut log, &mut random).await;
            let folders = BTreeSet::from_iter(
                rig::files(&disk, "log").into_iter().map(|(path, _)| path.with_file_name("")),
            );
            assert_eq!(folders.len(), 1, "{folders:?}");
            if is_done {
                assert_eq!(log.dir().path().to_str(), Some("/b"));
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_truncation_voids_the_copy() {
    let (disk, mut random) = (SimDisk::new(0), StdRng::seed_from_u64(0));
    let ((dirs, mut log), mut model) = (open(&disk).await, Model::default());
    write(&mut log, &mut model, 20, &mut random).await.unwrap();
    let mut relocation = log.begin_relocation(dirs.dirs()[1].clone()).unwrap();
    relocation.step(&log).await.unwrap();
    log.truncate(log.end() + -5).await.unwrap();
    assert!(matches!(dirs.finish_relocation(&mut log, &mut relocation).await, Err(RewriteError::Overtaken)));
    relocation.abandon().await.unwrap();
    assert!(rig::files(&disk, "log").iter().all(|(path, _)| path.starts_with("/a")));
}
