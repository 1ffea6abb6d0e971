//! What a log asks of its disk, counted in calls and bytes.

use highwater_log::LogConfig;
use highwater_log::sim::{Crash, SimDisk};
use wire::{Offset, PartitionId};

use super::rig::{CONFIG, EPOCH, NOW, PARTITION, checkpoint, claim, files, open, plain, read_all};

const SMALL: LogConfig = LogConfig { segment_bytes: 1 << 20, ..CONFIG };

#[tokio::test]
async fn a_log_touches_no_disk_before_its_first_write() {
    let disk = SimDisk::new(0);
    let mut log = open(&disk, CONFIG).await;
    let before = disk.counts();
    log.truncate(Offset(0)).await.unwrap();
    assert!(log.read(Offset(0), Offset(9), 100, true).await.unwrap().is_none());
    assert!(log.begin_flush(Some(Offset(0))).is_none());
    assert_eq!(disk.counts(), before);
    assert_eq!(files(&disk, "log"), []);
}

#[tokio::test]
async fn rolling_syncs_nothing_and_the_tail_is_found_in_memory() {
    let disk = SimDisk::new(0);
    let mut log = open(&disk, SMALL).await;
    let syncs = disk.counts().syncs;
    for _ in 0..10_000 {
        log.append(&plain(1000), EPOCH, NOW).await.unwrap();
    }
    assert!(files(&disk, "log").len() > 9);
    assert_eq!(disk.counts().syncs, syncs);
    checkpoint(&mut log).await;

    for from in (0..9000).step_by(500) {
        let before = disk.counts().bytes_read;
        log.read(Offset(from), log.end(), 500_000, true).await.unwrap().unwrap();
        assert!(disk.counts().bytes_read - before < 20_000);
        assert!(disk.open_files() <= 3);
    }
    let before = disk.counts();
    let range = log.read(log.end() + -50, log.end() + -10, 1 << 20, true).await.unwrap().unwrap().range;
    assert_eq!(range.length, 40 * plain(1000).header().size);
    assert_eq!(disk.counts(), before);
}

#[tokio::test]
async fn recovery_reads_only_the_tail_and_keeps_only_its_unsynced_file_open() {
    let disk = SimDisk::new(0);
    let mut log = open(&disk, SMALL).await;
    for count in 0..1010 {
        if count == 1000 {
            checkpoint(&mut log).await;
            assert!(log.begin_flush(Some(log.end())).is_none());
        }
        log.append(&plain(10_000), EPOCH, NOW).await.unwrap();
    }
    let (tail, before) = (log.unsynced_bytes(), disk.counts().bytes_read);
    drop(log);
    disk.crash(Crash::Kill);

    let log = open(&disk, SMALL).await;
    assert_eq!(
        (log.stored_high_watermark(), log.synced_end(), log.end()),
        (Offset(1000), Offset(1000), Offset(1010))
    );
    assert!(disk.counts().bytes_read - before < tail + 4096);
    assert_eq!(disk.open_files(), 1);
}

#[tokio::test]
async fn many_logs_share_a_tenth_of_the_open_files_and_lose_nothing_by_it() {
    let (disk, mut logs) = (SimDisk::new(0), Vec::new());
    let ids = (0..50).map(|index| PartitionId { index, ..PARTITION });
    let dirs = claim(&disk, &["/a", "/b"]).await.unwrap();
    for id in ids.clone() {
        logs.push(dirs.open_log(id, "orders", CONFIG).await.unwrap());
    }
    for _ in 0..3 {
        for log in &mut logs {
            log.append(&plain(100), EPOCH, NOW).await.unwrap();
            assert!(disk.open_files() <= 10);
        }
    }
    for log in &mut logs {
        let flushed = log.begin_flush(None).unwrap().run().await.unwrap();
        log.finish_flush(flushed);
    }
    drop((logs, dirs));
    disk.crash(Crash::PowerCut);

    let dirs = claim(&disk, &["/a", "/b"]).await.unwrap();
    for id in ids {
        let mut log = dirs.open_log(id, "orders", CONFIG).await.unwrap();
        assert_eq!(read_all(&mut log).await.len(), 3 * plain(100).header().size);
    }
}

#[tokio::test]
async fn a_busy_directory_closes_and_syncs_no_file_of_another() {
    let (disk, mut logs) = (SimDisk::new(0), Vec::new());
    let dirs = claim(&disk, &["/a", "/b"]).await.unwrap();
    for index in 0..50 {
        logs.push(dirs.open_log(PartitionId { index, ..PARTITION }, "orders", CONFIG).await.unwrap());
    }
    let quiet = logs.iter().position(|log| log.dir().path().ends_with("b")).unwrap();
    logs[quiet].append(&plain(100), EPOCH, NOW).await.unwrap();
    for log in logs.iter_mut().filter(|log| log.dir().path().ends_with("a")) {
        log.append(&plain(100), EPOCH, NOW).await.unwrap();
    }
    // Each directory's share is five.
    assert_eq!(disk.open_files(), 5 + 1);
}
