//! Removing the beginning of a log, with a fault at any disk call.

use std::io;

use highwater_log::sim::{Crash, SimDisk};
use highwater_log::{Log, LogConfig, Retention, RewriteError, Sequence};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use wire::batch::{BatchBuilder, Codec, Inline};
use wire::{Offset, ProducerId};

use super::model::sequenced;
use super::rig::{self, CONFIG, EPOCH, NOW, checked, files};

const SMALL: LogConfig = LogConfig { segment_bytes: 1000, index_interval_bytes: 0, ..CONFIG };
const EACH_ALONE: LogConfig = LogConfig { segment_bytes: 1, ..CONFIG };

pub async fn store(log: &mut Log) -> io::Result<()> {
    if let Some(flush) = log.begin_flush(Some(log.end())) {
        let flushed = flush.run().await?;
        log.finish_flush(flushed);
    }
    Ok(())
}

pub async fn tidy(log: &mut Log) -> io::Result<()> {
    store(log).await?;
    log.drop_deleted().await?;
    store(log).await?;
    let removed = log.begin_removal().run().await?;
    log.finish_removal(removed);
    assert!(!log.has_segments_to_delete());
    Ok(())
}

async fn append_at(log: &mut Log, timestamps: &[i64], now_ms: i64) {
    let mut builder = BatchBuilder::new(Codec::None);
    timestamps.iter().for_each(|&timestamp| _ = builder.push(timestamp, None, None, &[]));
    log.append(&checked(&builder), EPOCH, now_ms).await.unwrap();
}

#[tokio::test]
async fn a_crash_at_any_step_leaves_the_old_start_or_the_new_and_all_above_it() {
    for seed in rig::seeds(12) {
        let _report = rig::ReportSeed(seed);
        for (calls, crash) in (0..).flat_map(|calls| [(calls, Crash::Kill), (calls, Crash::PowerCut)]) {
            let (disk, mut random) = (SimDisk::new(seed * 1000 + calls), StdRng::seed_from_u64(seed));
            let (mut log, model) = rig::filled(&disk, SMALL, 30, &mut random).await;
            let goal = if seed % 3 == 0 { model.end() } else { model.any_offset(&mut random) };
            log.raise_start(goal);
            disk.crash_after(calls, crash);
            let is_done = tidy(&mut log).await.is_ok();
            let shown = log.start();
            disk.crash(crash);
            disk.heal();

            let mut log = rig::open(&disk, SMALL).await;
            assert!([shown, goal].contains(&log.start()) && !log.lost_synced_data());
            assert_eq!((log.end(), log.last_epoch()), (model.end(), Some(EPOCH)));
            assert_eq!(rig::read_all(&mut log).await, model.bytes_from(log.start()));
            log.raise_start(goal);
            tidy(&mut log).await.unwrap();
            assert_eq!(files(&disk, "log").iter().map(|(_, size)| size).sum::<u64>(), log.size());
            assert!(log.size() < model.bytes_from(goal).len() as u64 + SMALL.segment_bytes);
            assert!(files(&disk, "idx").len() <= files(&disk, "log").len());
            if is_done {
                break;
            }
        }
    }
}

async fn trim(log: &mut Log) -> Result<(), RewriteError> {
    tidy(log).await?;
    if let Some(mut trim) = log.begin_trim().await? {
        assert!(log.replace(trim.run().await?).is_none());
    }
    Ok(tidy(log).await?)
}

#[tokio::test]
async fn a_trim_frees_most_of_the_active_segment_and_a_crash_at_any_step_keeps_the_rest() {
    const KEPT: u64 = 100_000;
    for (calls, crash) in (0..).flat_map(|calls| [(calls, Crash::Kill), (calls, Crash::PowerCut)]) {
        let disk = SimDisk::new(calls);
        let mut log = rig::open(&disk, CONFIG).await;
        for _ in 0..30 {
            log.append(&rig::plain(40_000), EPOCH, NOW).await.unwrap();
        }
        store(&mut log).await.unwrap();
        let whole = rig::read_all(&mut log).await;
        assert_eq!(log.trim_point(KEPT, Offset(20)).await.unwrap(), None, "it would copy more than it frees");
        assert_eq!(log.trim_point(KEPT, log.end()).await.unwrap(), Some(Offset(27)));
        log.raise_start(Offset(27));
        disk.crash_after(calls, crash);
        let is_done = trim(&mut log).await.is_ok();
        disk.crash(crash);
        disk.heal();

        let mut log = rig::open(&disk, CONFIG).await;
        assert!(!log.lost_synced_data());
        log.raise_start(Offset(27));
        trim(&mut log).await.unwrap();
        assert!(rig::read_all(&mut log).await == whole[whole.len() / 30 * 27..]);
        assert!(files(&disk, "log").iter().map(|(_, size)| size).sum::<u64>() < 2 * KEPT);
        assert_eq!(rig::scrub(&mut log, 1 << 20).await, None);
        if is_done {
            return;
        }
    }
}

#[tokio::test]
async fn a_flush_that_a_removal_overtakes_does_no_harm() {
    let disk = SimDisk::new(0);
    let mut log = rig::open(&disk, EACH_ALONE).await;
    for _ in 0..10 {
        append_at(&mut log, &[NOW], NOW).await;
    }
    let slow = log.begin_flush(Some(Offset(0))).unwrap();
    log.raise_start(Offset(8));
    tidy(&mut log).await.unwrap();
    log.finish_flush(slow.run().await.unwrap());
    assert_eq!(log.start(), Offset(8));
    disk.crash(Crash::PowerCut);
    assert_eq!(rig::open(&disk, EACH_ALONE).await.start(), Offset(8));
}

#[tokio::test]
async fn limits_take_whole_committed_segments_from_the_front() {
    let mut log = rig::open(&SimDisk::new(0), EACH_ALONE).await;
    // The last record has no timestamp, so its arrival counts.
    for timestamp in [NOW - 30, NOW - 10, NOW - 30, -1] {
        append_at(&mut log, &[timestamp], NOW - 5).await;
    }
    let each = log.size() / 4;
    let point = |ms, bytes, below| log.retention_point(Retention { ms, bytes }, Offset(below), NOW).0;
    assert_eq!([30, 29, 9, 4].map(|ms| point(Some(ms), None, 4)), [0, 1, 3, 4]);
    assert_eq!([3 * each + 1, 3 * each, 1, 0].map(|bytes| point(None, Some(bytes), 4)), [0, 1, 3, 4]);
    assert_eq!([point(None, None, 4), point(Some(0), Some(0), 2)], [0, 2]);
}

#[tokio::test]
async fn segments_roll_by_the_records_clock_and_by_the_brokers() {
    let (disk, config) = (SimDisk::new(0), LogConfig { segment_ms: 100, ..CONFIG });
    let mut log = rig::open(&disk, config).await;
    let mut counts = Vec::new();
    for (timestamp, now_ms) in [(0, NOW), (100, NOW + 100), (101, NOW + 100), (5, NOW + 200), (5, NOW + 201)]
    {
        append_at(&mut log, &[timestamp], now_ms).await;
        counts.push(files(&disk, "log").len());
        rig::checkpoint(&mut log).await;
        disk.crash(Crash::Kill);
        log = rig::open(&disk, config).await;
    }
    assert_eq!(counts, [1, 1, 2, 2, 3]);
}

#[tokio::test]
async fn jitter_shortens_segments_by_varying_amounts() {
    let disk = SimDisk::new(0);
    let mut log = rig::open(&disk, LogConfig { segment_ms: 100, segment_jitter_ms: 50, ..CONFIG }).await;
    for time in 0..1000 {
        append_at(&mut log, &[0], NOW + time).await;
    }
    let (mut sizes, each) = (files(&disk, "log"), log.size() / 1000);
    sizes.pop();
    assert!(sizes.iter().all(|(_, size)| (51..=101).contains(&(size / each))), "{sizes:?}");
    assert!(sizes.iter().any(|(_, size)| *size != sizes[0].1));
}

#[tokio::test]
async fn no_search_by_time_finds_a_deleted_record() {
    for seed in rig::seeds(30) {
        let (_report, mut random) = (rig::ReportSeed(seed), StdRng::seed_from_u64(seed));
        let (mut log, mut times) = (rig::open(&SimDisk::new(seed), SMALL).await, Vec::new());
        for count in 0..30 {
            let batch = [(); 3].map(|()| count * (seed % 3) as i64 * 10 + random.random_range(0..100));
            append_at(&mut log, &batch, NOW).await;
            times.extend(batch);
        }
        for start in (0..=90).step_by(5) {
            log.raise_start(Offset(start));
            tidy(&mut log).await.unwrap();
            let below = 3 * random.random_range((start + 2) / 3..=30);
            let first_at = |time| (start..below).find(|&offset| times[offset as usize] >= time).map(Offset);
            let time = random.random_range(0..300);
            let found = log.offset_for_time(time, Offset(below), &Inline).await.unwrap();
            assert_eq!(found.map(|it| it.offset), first_at(time));
            let newest = log.offset_of_max_timestamp(Offset(below), &Inline).await.unwrap();
            let greatest = times[start as usize..below as usize].iter().max();
            assert_eq!(newest.map(|it| it.offset), greatest.and_then(|&time| first_at(time)));
        }
    }
}

#[tokio::test]
async fn a_producer_is_remembered_after_its_records_are_gone() {
    let (disk, id) = (SimDisk::new(0), ProducerId(1));
    let mut log = rig::open(&disk, CONFIG).await;
    log.append(&sequenced(id, 0, 0, 2), EPOCH, NOW).await.unwrap();
    log.raise_start(log.end());
    tidy(&mut log).await.unwrap();
    disk.crash(Crash::PowerCut);

    let log = rig::open(&disk, CONFIG).await;
    assert_eq!(log.size(), 0);
    assert!(matches!(log.admit(&sequenced(id, 0, 0, 2), None, Offset(0), NOW), Ok(Sequence::Repeat { .. })));
    assert!(log.admit(&sequenced(id, 0, 3, 1), None, Offset(0), NOW).is_err());
}
