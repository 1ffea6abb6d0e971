//! Logs that share their syncs.

use std::io::IoSlice;
use std::path::Path;
use std::time::Duration;

use futures_util::future::{join, join_all};
use highwater_log::sim::{Crash, SimDisk};
use highwater_log::{CleanShutdown, DataDirs, Log};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use wire::{Offset, PartitionId};

use super::rig::{self, CONFIG, EPOCH, NOW, PARTITION, claim, plain, read_all};

const REDO: &str = "/data/redo";

fn id(index: usize) -> PartitionId {
    PartitionId { index: index as i32, ..PARTITION }
}

async fn open(disk: &SimDisk, count: usize) -> Option<(DataDirs, Vec<Log>)> {
    let (dirs, mut logs) = (claim(disk, &["/data"]).await.ok()?, Vec::new());
    for index in 0..count {
        logs.push(dirs.open_log(id(index), "orders", CONFIG).await.ok()?);
    }
    Some((dirs, logs))
}

/// Syncs as a broker does: through the redo file if that works. Says whether the whole log is then durable.
async fn sync(log: &mut Log) -> bool {
    if let Some(tail) = log.unsynced_tail() {
        log.dir().sync_tails(vec![tail]).await;
    }
    if log.synced_end() < log.end()
        && let Ok(flushed) = log.begin_flush(None).unwrap().run().await
    {
        log.finish_flush(flushed);
    }
    log.synced_end() == log.end()
}

/// Whether a new record has become durable.
async fn write(log: &mut Log, size: usize) -> bool {
    log.append(&plain(size), EPOCH, NOW).await.is_ok() && sync(log).await
}

/// Each has two records, which are synced only in the redo file.
async fn indebted(disk: &SimDisk, count: usize) -> (DataDirs, Vec<Log>) {
    let (dirs, mut logs) = open(disk, count).await.unwrap();
    for log in &mut logs {
        assert!(write(log, 10).await && write(log, 20).await);
    }
    (dirs, logs)
}

async fn after_a_power_cut(disk: &SimDisk) -> Vec<u8> {
    disk.crash(Crash::PowerCut);
    read_all(&mut open(disk, 1).await.unwrap().1[0]).await
}

#[tokio::test]
async fn logs_that_are_written_together_share_one_sync() {
    let disk = SimDisk::new(0);
    let (dirs, mut logs) = indebted(&disk, 10).await;
    let before = disk.counts().syncs;
    for log in &mut logs {
        log.append(&plain(100), EPOCH, NOW).await.unwrap();
    }
    dirs.dirs()[0].sync_tails(logs.iter().map(|log| log.unsynced_tail().unwrap()).collect()).await;
    assert!(logs.iter().all(|log| log.synced_end() == log.end()));
    assert_eq!(disk.counts().syncs - before, 1);
}

#[tokio::test(start_paused = true)]
async fn those_who_arrive_during_a_sync_share_the_next() {
    let disk = SimDisk::new(0);
    let (_dirs, mut logs) = indebted(&disk, 10).await;
    disk.slow_down_syncs(Duration::from_millis(5));
    let before = disk.counts().syncs;
    assert_eq!(join_all(logs.iter_mut().map(|log| write(log, 100))).await, [true; 10]);
    assert_eq!(disk.counts().syncs - before, 2);
}

#[tokio::test(start_paused = true)]
async fn a_write_takes_one_sync_even_during_a_drain() {
    const SYNC: Duration = Duration::from_millis(5);
    let disk = SimDisk::new(0);
    let (dirs, mut logs) = indebted(&disk, 40).await;
    disk.slow_down_syncs(SYNC);
    let writes = async {
        for _ in 0..30 {
            logs[0].append(&plain(100), EPOCH, NOW).await.unwrap();
            let began_at = tokio::time::Instant::now();
            dirs.dirs()[0].sync_tails(vec![logs[0].unsynced_tail().unwrap()]).await;
            assert_eq!((logs[0].synced_end(), began_at.elapsed()), (logs[0].end(), SYNC));
        }
    };
    join(writes, dirs.dirs()[0].drain_redo()).await.1.unwrap();
    let written = read_all(&mut logs[0]).await;
    assert_eq!(after_a_power_cut(&disk).await, written);
}

#[tokio::test(start_paused = true)]
async fn truncations_that_wait_together_share_one_drain() {
    let disk = SimDisk::new(0);
    let (_dirs, mut logs) = indebted(&disk, 9).await;
    let (busy, others) = logs.split_first_mut().unwrap();
    disk.slow_down_syncs(Duration::from_millis(5));
    let truncations = join_all(others.iter_mut().map(|log| log.truncate(Offset(1))));
    let writes = async {
        for _ in 0..100 {
            assert!(write(busy, 30).await);
        }
    };
    assert!(join(truncations, writes).await.0.iter().all(Result::is_ok));
    // After a second drain, most of the writes would be in the first file.
    let in_first = disk.mount().read(Path::new(REDO)).await.unwrap().unwrap();
    assert!(in_first.windows(30).filter(|it| *it == [b'x'; 30]).count() < 10);
}

#[tokio::test]
async fn a_new_log_needs_no_sync_of_its_own() {
    for seed in 0..20 {
        let disk = SimDisk::new(seed);
        let (_dirs, mut logs) = open(&disk, 2).await.unwrap();
        assert!(write(&mut logs[1], 10).await);
        let before = disk.counts().syncs;
        assert!(write(&mut logs[0], 10).await);
        assert_eq!(disk.counts().syncs - before, 1);
        let written = read_all(&mut logs[0]).await;
        assert_eq!(after_a_power_cut(&disk).await, written);
    }
}

#[tokio::test]
async fn before_format_2_a_start_needs_only_the_first_file_and_creates_nothing() {
    for seed in 0..20 {
        let disk = SimDisk::new(seed);
        let dirs = rig::claim_in_format_1(&disk, &["/data"], 100).await.unwrap();
        let mut log = dirs.open_log(id(0), "orders", CONFIG).await.unwrap();
        for _ in 0..3 {
            assert!(write(&mut log, 10).await && write(&mut log, 20).await);
            dirs.dirs()[0].drain_redo().await.unwrap();
        }
        assert!(write(&mut log, 30).await);
        let redo = disk.mount().read(Path::new(REDO)).await.unwrap().unwrap();
        assert!(redo.windows(30).any(|it| it == [b'x'; 30]) && !redo.windows(6).any(|it| it == b"orders"));
        assert!(redo[4..].starts_with(b"HWRD\0\x01"));
        assert!(!disk.files().iter().any(|(path, _)| path.ends_with("redo.1")));
        let written = read_all(&mut log).await;
        assert_eq!(after_a_power_cut(&disk).await, written);
    }
}

#[tokio::test]
async fn a_large_tail_is_written_only_once() {
    let disk = SimDisk::new(0);
    let (_dirs, mut logs) = open(&disk, 1).await.unwrap();
    assert!(write(&mut logs[0], 100_000).await && write(&mut logs[0], 100_000).await);
    assert!(!disk.files().iter().any(|(path, _)| path == Path::new(REDO)));
}

#[tokio::test]
async fn a_start_brings_back_nothing_that_was_cut_or_deleted() {
    for (seed, is_deleted) in (0..20).zip([false, true].into_iter().cycle()) {
        let disk = SimDisk::new(seed);
        let (dirs, mut logs) = indebted(&disk, 1).await;
        if is_deleted {
            dirs.remove_log(id(0)).await.unwrap();
            logs[0] = dirs.open_log(id(0), "orders", CONFIG).await.unwrap();
        } else {
            logs[0].truncate(Offset(1)).await.unwrap();
        }
        assert!(write(&mut logs[0], 100_000).await);
        let written = read_all(&mut logs[0]).await;
        assert!(after_a_power_cut(&disk).await == written);
    }
}

#[tokio::test]
async fn a_tail_that_a_cut_overtook_leaves_nothing_for_a_start() {
    let disk = SimDisk::new(0);
    let (_dirs, mut logs) = indebted(&disk, 1).await;
    let log = &mut logs[0];
    log.append(&plain(30), EPOCH, NOW).await.unwrap();
    let late = log.unsynced_tail().unwrap();
    log.truncate(Offset(1)).await.unwrap();
    log.append(&plain(500), EPOCH, NOW).await.unwrap();
    let syncs = disk.counts().syncs;
    log.dir().sync_tails(vec![late]).await;
    assert_eq!((log.synced_end(), disk.counts().syncs - syncs), (Offset(1), 0));
    for path in [REDO, "/data/redo.1"] {
        let redo = disk.mount().read(Path::new(path)).await.unwrap().unwrap();
        assert!(!redo.windows(25).any(|it| it == [b'x'; 25]));
    }
}

#[tokio::test]
async fn after_a_clean_stop_the_segments_hold_everything() {
    for seed in 0..10 {
        let disk = SimDisk::new(seed);
        let (dirs, mut logs) = indebted(&disk, 1).await;
        let written = read_all(&mut logs[0]).await;
        dirs.write_clean_marker(&CleanShutdown::default()).await.unwrap();
        disk.mount().remove_file(Path::new(REDO)).await.unwrap();
        disk.mount().sync_dir(Path::new("/data")).await.unwrap();
        assert_eq!(after_a_power_cut(&disk).await, written);
    }
}

fn newer_frame() -> Vec<u8> {
    let mut frame = b"HWRD\0\x03".to_vec();
    frame.extend(crc32c::crc32c(&frame).to_be_bytes());
    [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()
}

#[tokio::test]
async fn records_that_an_earlier_pass_left_cannot_stop_a_start() {
    let disk = SimDisk::new(0);
    let written = read_all(&mut indebted(&disk, 1).await.1[0]).await;
    let redo = disk.mount().open(Path::new(REDO)).await.unwrap();
    let frames = disk.mount().read(Path::new(REDO)).await.unwrap().unwrap();
    let mut end = 0;
    while let length @ 1.. = u32::from_be_bytes(*frames[end..].first_chunk().unwrap()) {
        end += 4 + length as usize;
    }
    redo.write_at(end as u64, &[IoSlice::new(&newer_frame())]).await.unwrap();
    redo.sync().await.unwrap();
    assert_eq!(after_a_power_cut(&disk).await, written);
}

#[tokio::test]
async fn a_directory_that_cannot_be_replayed_opens_no_log_and_keeps_its_bytes() {
    let mut failures = 0;
    for calls in 0..60 {
        let disk = SimDisk::new(calls);
        let written = read_all(&mut indebted(&disk, 1).await.1[0]).await;
        disk.crash(Crash::PowerCut);
        disk.fail_after(calls);
        let claimed = claim(&disk, &["/other", "/data"]).await;
        disk.heal();
        if let Some(dirs) = claimed.ok().filter(|it| it.dirs()[1].is_failed()) {
            assert!(!dirs.dirs()[0].is_failed() && dirs.open_log(id(0), "orders", CONFIG).await.is_err());
            failures += 1;
        }
        assert_eq!(after_a_power_cut(&disk).await, written);
    }
    assert!(failures > 5, "{failures}");
}

#[tokio::test]
async fn a_full_redo_file_grows_no_further() {
    let disk = SimDisk::new(0);
    let (_dirs, mut logs) = indebted(&disk, 1).await;
    for _ in 0..2200 {
        assert!(write(&mut logs[0], 32_000).await);
    }
    let size = disk.mount().open(Path::new(REDO)).await.unwrap().size().await.unwrap();
    assert_eq!(size >> 20, 64);
    assert_eq!(after_a_power_cut(&disk).await.len() as u64, logs[0].size());
}

#[tokio::test]
async fn a_redo_file_of_a_newer_version_is_refused_and_kept() {
    let disk = SimDisk::new(0);
    drop(indebted(&disk, 1).await);
    let contents = newer_frame();
    disk.mount().write_atomically(Path::new(REDO), &contents).await.unwrap();
    let refusal = claim(&disk, &["/data"]).await.err().unwrap().to_string();
    assert!(refusal.contains("version 3") && refusal.contains("newer Highwater"), "{refusal}");
    assert_eq!(disk.mount().read(Path::new(REDO)).await.unwrap().unwrap(), contents);
}

/// Writes and cuts until the disk fails. `kept` is what must survive, of the log's bytes.
async fn work(log: &mut Log, kept: &mut Vec<u8>, mut random: StdRng) {
    for _ in 0..30 {
        if random.random_ratio(1, 8) && log.end() > Offset(0) {
            let last = log.end() + -1;
            let Ok(Some(range)) = log.read(last, log.end(), 0, true).await else { return };
            kept.truncate(range.range.position as usize);
            if log.truncate(last).await.is_err() {
                return;
            }
            continue;
        }
        let (size, offset) = (random.random_range(1..4) * 10, log.end());
        if !write(log, size).await {
            return;
        }
        kept.extend(plain(size).header_at(offset, EPOCH));
        kept.extend(plain(size).payload());
    }
}

#[tokio::test(start_paused = true)]
async fn busy_logs_keep_what_they_synced_wherever_the_power_fails() {
    for seed in rig::seeds(300) {
        let _report = rig::ReportSeed(seed);
        let (disk, mut random) = (SimDisk::new(seed), StdRng::seed_from_u64(seed));
        let mut kept = vec![Vec::new(); 4];
        for _ in 0..4 {
            let (dirs, mut logs) = open(&disk, kept.len()).await.unwrap();
            for (log, kept) in logs.iter_mut().zip(&mut kept) {
                let found = read_all(log).await;
                assert!(found.starts_with(kept) && !log.lost_synced_data());
                rig::checkpoint(log).await;
                *kept = found;
            }
            disk.slow_down(Duration::from_millis(2));
            match random.random_range(0..4) {
                0 => disk.fail_after(random.random_range(0..600)),
                1 => disk.crash_after(random.random_range(0..600), Crash::Kill),
                _ => disk.crash_after(random.random_range(0..600), Crash::PowerCut),
            }
            let writers = logs.iter_mut().zip(&mut kept);
            let writers = writers.map(|(log, kept)| work(log, kept, StdRng::from_rng(&mut random)));
            let drains = async {
                for _ in 0..5 {
                    tokio::time::sleep(Duration::from_millis(70)).await;
                    _ = dirs.dirs()[0].drain_redo().await;
                }
            };
            join(join_all(writers), drains).await;
            disk.heal();
            disk.crash(if random.random() { Crash::PowerCut } else { Crash::Kill });
        }
    }
}
