//! Sealed segments that describe themselves.

use std::path::PathBuf;

use highwater_log::sim::{Crash, SimDisk};
use highwater_log::{DataDirs, LogConfig};
use rand::SeedableRng;
use rand::rngs::StdRng;
use wire::NodeId;
use wire::platform::Disk;

use super::compaction::fetch;
use super::rig::{
    self, CONFIG, CountingHost, EPOCH, NOW, PARTITION, file_named, files, open, plain, read_all,
};

const SMALL: LogConfig = LogConfig { segment_bytes: 15_000, index_interval_bytes: 300, ..CONFIG };

async fn checkpoint_bytes(disk: &SimDisk) -> bytes::Bytes {
    disk.mount().read(&file_named(disk, "checkpoint")).await.unwrap().unwrap()
}

/// A log whose checkpoint leaves out every sealed segment.
async fn summarized(disk: &SimDisk) -> (highwater_log::Log, super::model::Model) {
    let (mut log, mut model) = rig::filled(disk, SMALL, 400, &mut StdRng::seed_from_u64(0)).await;
    let epoch = log.last_epoch().unwrap();
    log.append(&model.push_random(epoch, &mut StdRng::seed_from_u64(1)), epoch, NOW).await.unwrap();
    rig::checkpoint(&mut log).await;
    assert_eq!(checkpoint_bytes(disk).await[..6], *b"HWCP\0\x03");
    (log, model)
}

#[tokio::test]
async fn a_checkpoint_does_not_grow_with_the_sealed_segments() {
    let disk = SimDisk::new(0);
    let mut log = open(&disk, SMALL).await;
    let mut sizes = Vec::new();
    for _ in 0..300 {
        log.append(&plain(10_000), EPOCH, NOW).await.unwrap();
        rig::checkpoint(&mut log).await;
        sizes.push(checkpoint_bytes(&disk).await.len());
    }
    assert_eq!(sizes[299], sizes[9]);
    disk.crash(Crash::PowerCut);
    assert_eq!(read_all(&mut open(&disk, SMALL).await).await.len(), 300 * plain(10_000).header().size);
}

#[tokio::test]
async fn until_summaries_are_enabled_the_first_release_can_read_the_log() {
    let disk = SimDisk::new(0);
    let paths = [PathBuf::from("/var/data")];
    let inspected = DataDirs::inspect(disk.mount(), &paths, &paths[0], NodeId(1), None).await.unwrap();
    let dirs = inspected.claim(&CountingHost { open_files: 100 }).await.unwrap();
    let mut log = dirs.open_log(PARTITION, "orders", SMALL).await.unwrap();
    for _ in 0..5 {
        log.append(&plain(10_000), EPOCH, NOW).await.unwrap();
        rig::checkpoint(&mut log).await;
    }
    assert_eq!(files(&disk, "sum"), []);
    assert_eq!(checkpoint_bytes(&disk).await[..6], *b"HWCP\0\x01");

    disk.crash(Crash::Kill);
    let mut log = open(&disk, SMALL).await;
    log.append(&plain(100), EPOCH, NOW).await.unwrap();
    rig::checkpoint(&mut log).await;
    assert_eq!(files(&disk, "sum").len(), 4);
}

#[tokio::test]
async fn a_missing_or_damaged_summary_loses_nothing_and_is_written_again() {
    let disk = SimDisk::new(0);
    let (_, model) = summarized(&disk).await;
    let summaries = files(&disk, "sum");
    disk.remove_file(&summaries[0].0).await.unwrap();
    disk.flip_bit(&summaries[2].0, 20, 0);
    disk.crash(Crash::Kill);

    let mut log = open(&disk, SMALL).await;
    assert!(!log.lost_synced_data());
    let mut random = StdRng::seed_from_u64(0);
    for _ in 0..50 {
        model.check_some_lookups(&mut log, &mut random).await;
    }
    assert_eq!(rig::scrub(&mut log, 5000).await, None);
    rig::checkpoint(&mut log).await;
    assert_eq!(files(&disk, "sum").len(), summaries.len());
    assert!(read_all(&mut log).await == model.bytes_from(model.start));
}

#[tokio::test]
async fn a_segment_that_is_gone_with_its_summary_is_damage_that_another_replica_repairs() {
    let disk = SimDisk::new(0);
    let (_, model) = summarized(&disk).await;
    for extension in ["log", "idx", "sum"] {
        disk.remove_file(&files(&disk, extension)[1].0).await.unwrap();
    }
    disk.crash(Crash::Kill);
    let mut log = open(&disk, SMALL).await;
    assert!(log.lost_synced_data() && log.damage().is_some());
    assert_eq!(log.end(), model.end());

    let (mut peer, _) = summarized(&SimDisk::new(1)).await;
    assert!(!log.can_repair_in_place(log.start(), peer.compaction()).await.unwrap());
    let mut splice = log.begin_splice().await.unwrap().unwrap();
    while let Some(from) = splice.wanted().await.unwrap() {
        assert!(splice.take(&fetch(&mut peer, from, 3000).await, peer.compaction()).await.unwrap());
    }
    assert!(log.replace(splice.finish().await.unwrap()).is_none());
    assert!(read_all(&mut log).await == model.bytes_from(model.start));
}
