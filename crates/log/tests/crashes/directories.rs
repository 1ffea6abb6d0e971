//! Claiming directories, placing logs in them, and their health.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_log::sim::{Call, Crash, SimDisk};
use highwater_log::{CleanShutdown, DataDirs, OpenError};
use wire::platform::Disk;
use wire::platform::os::OsDisk;
use wire::{BrokerEpoch, NodeId, Offset, PartitionId, Uuid};

use super::rig::{
    CONFIG, CountingHost, EPOCH, NOW, PARTITION, checkpoint, claim, files, plain, read_all, try_open,
};

async fn put(disk: &SimDisk, path: &str, contents: &str) {
    disk.create_dir_all(Path::new(path).parent().unwrap()).await.unwrap();
    disk.mount().write_atomically(Path::new(path), contents.as_bytes()).await.unwrap();
}

/// Why `/a` is refused. The refusal must have changed nothing.
async fn refusal(disk: &SimDisk, node: i32, cluster: Option<Uuid>) -> OpenError {
    disk.fail_calls(&[Call::Change, Call::Sync], 1.0);
    let outcome =
        DataDirs::inspect(disk.mount(), &["/a".into()], Path::new("/a"), NodeId(node), cluster).await;
    disk.heal();
    outcome.err().unwrap()
}

#[tokio::test]
async fn directories_of_others_are_refused() {
    let disk = SimDisk::new(0);
    put(&disk, "/a/lost+found/1", "").await;
    let dirs = claim(&disk, &["/a"]).await.unwrap();
    assert!(matches!(claim(&disk, &["/a"]).await, Err(OpenError::Locked { .. })));
    assert_eq!(dirs.cluster_id(), None);
    dirs.join_cluster(Uuid(5)).await.unwrap();
    assert!(matches!(dirs.join_cluster(Uuid(6)).await, Err(OpenError::OtherCluster { .. })));
    disk.crash(Crash::PowerCut);
    assert_eq!(claim(&disk, &["/a"]).await.unwrap().cluster_id(), Some(Uuid(5)));
    assert!(matches!(refusal(&disk, 2, None).await, OpenError::OtherNode { .. }));
    assert!(matches!(refusal(&disk, 1, Some(Uuid(6))).await, OpenError::OtherCluster { .. }));

    for (file, contents, advice) in [
        ("/a/meta.properties", "version=1", "Apache Kafka's data"),
        ("/a/photos/1.jpg", "", "holds 'photos'"),
        ("/a/highwater.json", r#"{"format": 2}"#, "run the newer Highwater"),
        ("/a/highwater.json", "{", "is damaged"),
    ] {
        disk.wipe();
        put(&disk, file, contents).await;
        let error = refusal(&disk, 1, None).await.to_string();
        assert!(error.contains(advice), "{error}");
    }
}

#[tokio::test]
async fn a_wiped_directory_changes_the_id_and_voids_the_clean_marker() {
    let disk = SimDisk::new(0);
    let marker = CleanShutdown { broker_epoch: BrokerEpoch(4), log_ends: [(PARTITION, Offset(9))].into() };
    let first = claim(&disk, &["/a", "/b"]).await.unwrap();
    first.write_clean_marker(&marker).await.unwrap();
    for expected in [Some(marker.clone()), None] {
        disk.crash(Crash::PowerCut);
        let dirs = claim(&disk, &["/a", "/b"]).await.unwrap();
        assert_eq!(dirs.directory_id(), first.directory_id());
        assert_eq!(dirs.take_clean_marker().await.unwrap(), expected);
    }

    claim(&disk, &["/a", "/b"]).await.unwrap().write_clean_marker(&marker).await.unwrap();
    disk.remove_dir_all(Path::new("/b")).await.unwrap();
    let dirs = claim(&disk, &["/a", "/b"]).await.unwrap();
    assert_ne!(dirs.directory_id(), first.directory_id());
    assert_eq!(dirs.take_clean_marker().await.unwrap(), None);
}

#[tokio::test]
async fn a_first_start_can_crash_at_any_call() {
    for seed in 0..400 {
        let disk = SimDisk::new(seed);
        disk.crash_after(seed % 40, Crash::PowerCut);
        drop(claim(&disk, &["/x/a", "/x/a/b"]).await);
        disk.heal();
        let id = claim(&disk, &["/x/a", "/x/a/b"]).await.unwrap().directory_id();
        disk.crash(Crash::PowerCut);
        assert_eq!(claim(&disk, &["/x/a", "/x/a/b"]).await.unwrap().directory_id(), id);
    }
}

#[tokio::test]
async fn new_logs_spread_over_the_working_directories() {
    let dirs = claim(&SimDisk::new(0), &["/a", "/b", "/c"]).await.unwrap();
    dirs.dirs()[1].fail(&std::io::Error::other("bad sector"));
    let mut places = Vec::new();
    for index in 0..4 {
        let log = dirs.open_log(PartitionId { index, ..PARTITION }, "orders", CONFIG).await.unwrap();
        places.push(log.dir().path().to_owned());
    }
    assert_eq!(places, ["/a", "/c", "/a", "/c"].map(PathBuf::from));
    assert_eq!(dirs.stored(), []);
    assert!(dirs.write_clean_marker(&CleanShutdown::default()).await.is_err());
}

#[tokio::test]
async fn a_removal_leaves_all_of_a_log_or_none() {
    for seed in 0..200 {
        let disk = SimDisk::new(seed);
        let (dirs, mut log) = try_open(&disk, CONFIG).await.unwrap();
        log.append(&plain(9), EPOCH, NOW).await.unwrap();
        checkpoint(&mut log).await;
        disk.crash_after(seed % 10, Crash::PowerCut);
        let is_removed = dirs.remove_log(PARTITION).await.is_ok();
        disk.crash(Crash::PowerCut);

        let (dirs, log) = try_open(&disk, CONFIG).await.unwrap();
        let expected = usize::from(!is_removed && log.end() == Offset(1));
        assert_eq!((dirs.stored().len(), files(&disk, "log").len()), (expected, expected));
    }
}

#[tokio::test]
async fn a_removed_log_can_neither_write_nor_fail_its_directory() {
    let disk = SimDisk::new(0);
    let (dirs, mut old) = try_open(&disk, CONFIG).await.unwrap();
    old.append(&plain(9), EPOCH, NOW).await.unwrap();
    let late = old.begin_flush(Some(Offset(1))).unwrap();
    dirs.remove_log(PARTITION).await.unwrap();
    let mut new = dirs.open_log(PARTITION, "orders", CONFIG).await.unwrap();
    new.append(&plain(1), EPOCH, NOW).await.unwrap();

    let before = disk.files();
    late.run().await.unwrap();
    new.dir().fail(&old.append(&plain(9), EPOCH, NOW).await.unwrap_err());
    assert!(!new.dir().is_failed());
    assert_eq!(disk.files(), before);
}

#[tokio::test]
async fn a_full_disk_stays_readable_and_recovers_by_itself() {
    let disk = SimDisk::new(0);
    let (_, mut log) = try_open(&disk, CONFIG).await.unwrap();
    log.append(&plain(5000), EPOCH, NOW).await.unwrap();
    let (path, size) = files(&disk, "log").remove(0);
    disk.open(&path).await.unwrap().truncate(size + 3).await.unwrap();
    disk.leave_room(0);
    disk.crash(Crash::Kill);

    let (_, mut log) = try_open(&disk, CONFIG).await.unwrap();
    let dir = log.dir().clone();
    assert_eq!(read_all(&mut log).await.len() as u64, size);
    dir.fail(&log.append(&plain(9), EPOCH, NOW).await.unwrap_err());
    dir.check_space().await;
    assert!(dir.is_full() && !dir.is_failed());
    disk.leave_room(5000);
    dir.check_space().await;
    assert!(!dir.is_full());
    assert_eq!(log.append(&plain(9), EPOCH, NOW).await.unwrap(), Offset(1));
}

#[tokio::test]
async fn after_a_failed_sync_no_other_flush_counts() {
    let disk = SimDisk::new(0);
    let (_, mut log) = try_open(&disk, CONFIG).await.unwrap();
    log.append(&plain(9), EPOCH, NOW).await.unwrap();
    let (first, second) = (log.begin_flush(None).unwrap(), log.begin_flush(None).unwrap());
    disk.fail_after(0);
    first.run().await.unwrap_err();
    second.run().await.unwrap_err();
    assert!(log.dir().is_failed());
}

#[tokio::test]
async fn real_files_behave_as_simulated_ones() {
    let root = tempfile::tempdir().unwrap();
    let (paths, name) = ([root.path().join("logs")], "t".repeat(249));
    let mut ends = Vec::new();
    for _ in 0..3 {
        let inspected =
            DataDirs::inspect(Arc::new(OsDisk::default()), &paths, root.path(), NodeId(1), None).await;
        let dirs = inspected.unwrap().claim(&CountingHost { open_files: 100 }).await.unwrap();
        let mut log = dirs.open_log(PARTITION, &name, CONFIG).await.unwrap();
        ends.push(log.end().0);
        for _ in 0..200 {
            log.append(&plain(5000), EPOCH, NOW).await.unwrap();
        }
        log.truncate(log.end() + -101).await.unwrap();
        log.append(&plain(9), EPOCH, NOW).await.unwrap();
        assert_eq!(read_all(&mut log).await.len() as u64, log.size());
        if ends.len() == 2 {
            dirs.remove_log(PARTITION).await.unwrap();
        }
    }
    assert_eq!(ends, [0, 100, 0]);
}

#[tokio::test]
async fn a_new_log_never_overwrites_files_that_the_start_overlooked() {
    let disk = SimDisk::new(0);
    let (_dirs, mut log) = try_open(&disk, CONFIG).await.unwrap();
    let segment = format!("/var/data/orders-0.{}/00000000000000000000.log", PARTITION.topic);
    put(&disk, &segment, "precious").await;
    assert!(log.append(&plain(1), EPOCH, NOW).await.is_err());
    assert_eq!(disk.mount().read(Path::new(&segment)).await.unwrap().unwrap(), "precious");
}

#[tokio::test]
async fn no_segment_is_closed_with_unsynced_writes_however_few_may_be_open() {
    let (disk, config) = (SimDisk::new(0), highwater_log::LogConfig { segment_bytes: 1000, ..CONFIG });
    let (dirs, first) = try_open(&disk, config).await.unwrap();
    let mut logs =
        [first, dirs.open_log(PartitionId { index: 1, ..PARTITION }, "orders", config).await.unwrap()];
    for turn in 0..40 {
        logs[turn % 2].append(&plain(300), EPOCH, NOW).await.unwrap();
        assert!(disk.open_files() <= 2);
    }
    assert_eq!(disk.counts().closed_unsynced, 0);
}

#[tokio::test]
async fn a_read_that_a_truncation_overtakes_is_known_for_that() {
    let (_dirs, mut log) = try_open(&SimDisk::new(0), CONFIG).await.unwrap();
    log.append(&plain(300), EPOCH, NOW).await.unwrap();
    let slice = log.read_for_consumer(Offset(0), log.end(), usize::MAX, true).await.unwrap().unwrap();
    let view = highwater_log::View::clone(&log);
    assert!(!view.is_truncated());
    log.truncate(Offset(0)).await.unwrap();
    assert!(slice.range.read().await.is_err() && view.is_truncated() && !log.is_truncated());
}
