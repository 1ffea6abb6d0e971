//! Compaction of one log, compared with the list of all that was written to it.

use std::collections::BTreeMap;

use highwater_log::sim::{Crash, SimDisk, compare, push_record, records};
use highwater_log::{Budget, CopySlice, Log, LogConfig, Policy, RewriteError, Sequence};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use wire::batch::{BatchBuilder, CheckedBatch, Codec, Inline, Levels, batches};
use wire::peer::Compaction;
use wire::{LeaderEpoch, Offset, ProducerId};

use super::retention::{store, tidy};
use super::rig::{self, CONFIG, EPOCH, NOW, checked, files};

pub const SMALL: LogConfig = LogConfig { segment_bytes: 700, index_interval_bytes: 150, ..CONFIG };
const EAGER: Policy = Policy {
    held_from: Offset(i64::MAX),
    min_dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    delete_retention_ms: 0,
    levels: Levels::DEFAULT,
};
const AMPLE: Budget = Budget { map_bytes: 1 << 20, bytes_per_second: f64::INFINITY, salt: [1; 16] };

/// All that was written to a log.
#[derive(Default)]
pub struct Written {
    pub records: BTreeMap<Offset, String>,
    /// Each idempotent producer's batches, and where they went.
    producers: BTreeMap<ProducerId, Vec<(CheckedBatch, Offset)>>,
    epoch: LeaderEpoch,
}

impl Written {
    /// Appends batches whose keys slowly change, and closes the last segment.
    pub async fn add(&mut self, log: &mut Log, count: usize, random: &mut StdRng) {
        for _ in 0..count {
            let mut builder =
                BatchBuilder::new(*[Codec::None, Codec::None, Codec::Lz4].choose(random).unwrap());
            for offset in (log.end().0..).take(random.random_range(1..4)) {
                let (key, sign) =
                    (offset / 8 + random.random_range(0..3), ["", "", "-"].choose(random).unwrap());
                push_record(
                    &mut builder,
                    self.records.entry(Offset(offset)).or_insert(format!("k{key}:{sign}{offset}")),
                );
            }
            let id = ProducerId(random.random_range(0..4));
            let own = self.producers.entry(id).or_default();
            if id.0 < 2 {
                builder.producer(id, 0, own.last().map_or(0, |(last, _)| last.header().last_sequence() + 1));
                own.push((checked(&builder), log.end()));
            }
            self.epoch.0 += i32::from(random.random_ratio(1, 15));
            log.append(&checked(&builder), self.epoch, NOW).await.unwrap();
        }
        log.roll().await.unwrap();
        store(log).await.unwrap();
    }

    /// Nothing is lost, nothing is back, nothing is damaged, and retries are recognised.
    pub async fn check(&self, log: &mut Log) {
        assert_eq!(log.end(), Offset(self.records.len() as i64));
        compare(&held(log).await, &self.records, log.start(), true).unwrap();
        assert_eq!(rig::scrub(log, 500).await, None);
        for (batch, offset) in self.producers.values().flat_map(|own| own.iter().rev().take(5)) {
            let answer = log.admit(batch, None, Offset(0), NOW);
            assert!(matches!(answer, Ok(Sequence::Repeat { base_offset, .. }) if base_offset == *offset));
        }
    }

    /// What is left when compaction has done all that it can.
    pub fn table(&self) -> BTreeMap<Offset, String> {
        let last = BTreeMap::from_iter(self.records.iter().map(|it| (it.1.split(':').next(), it)));
        last.into_values()
            .filter(|(_, value)| !value.contains(":-"))
            .map(|(&at, it)| (at, it.clone()))
            .collect()
    }
}

pub async fn held(log: &mut Log) -> BTreeMap<Offset, String> {
    let bytes = rig::read_all(log).await;
    batches(&bytes).flat_map(|batch| records(&batch.unwrap())).filter(|it| it.0 >= log.start()).collect()
}

async fn pass(log: &mut Log, policy: Policy, budget: Budget, now_ms: i64) -> Result<(), RewriteError> {
    store(log).await?;
    let Some(mut pass) = log.begin_compaction(policy, budget, now_ms) else { return Ok(()) };
    while let Some(replacement) = pass.advance().await? {
        assert!(log.replace(replacement).is_none());
        tidy(log).await?;
    }
    log.finish_compaction(pass);
    Ok(tidy(log).await?)
}

/// One pass, which drops no tombstone unless the log has been told that it may.
pub async fn compact_once(log: &mut Log) {
    pass(log, EAGER, AMPLE, NOW).await.unwrap();
}

/// As a lone replica does, until nothing is due. Returns the number of passes.
pub async fn compact_fully(log: &mut Log, map_bytes: usize) -> Result<usize, RewriteError> {
    for passes in 0..1000 {
        log.raise_tombstone_removal(log.stored_cleaner_checkpoint());
        if !log.needs_compaction(&EAGER, log.end(), NOW) {
            return Ok(passes);
        }
        pass(log, EAGER, Budget { map_bytes, ..AMPLE }, NOW).await?;
    }
    panic!("compaction makes no progress");
}

pub async fn fetch(leader: &mut Log, from: Offset, max_bytes: usize) -> bytes::Bytes {
    match leader.read_for_replica(from, max_bytes).await.unwrap() {
        None => bytes::Bytes::new(),
        Some(CopySlice::Whole(slice)) => slice.range.read().await.unwrap(),
        Some(CopySlice::Straddling(header, bytes)) => CopySlice::rest_of(header, &bytes, from).unwrap(),
    }
}

/// Whether the log holds records, and has not compacted all those whose tombstones `peer` may have removed.
fn may_miss_tombstones(log: &Log, peer: Compaction) -> bool {
    log.size() > 0 && peer.tombstone_removal > log.inherited_compaction().cleaner_checkpoint
}

/// One fetch of a follower.
pub async fn follow(follower: &mut Log, leader: &mut Log, max_bytes: usize) {
    let bytes = fetch(leader, follower.end(), max_bytes).await;
    follower.prepare_to_copy(leader.compaction()).await.unwrap();
    follower.append_copied(bytes, LeaderEpoch(i32::MAX), NOW).await.unwrap();
}

pub fn assert_no_stray_files(disk: &SimDisk, log: &Log) {
    assert_eq!(files(disk, "log").iter().map(|(_, size)| size).sum::<u64>(), log.size());
    assert_eq!(files(disk, "draft"), []);
    let has_log =
        |path: &std::path::Path| files(disk, "log").iter().any(|it| it.0 == path.with_extension("log"));
    assert!(files(disk, "idx").iter().all(|(path, _)| has_log(path)));
}

async fn filled(seed: u64, batches: usize) -> (SimDisk, Log, Written, StdRng) {
    let (disk, mut random, mut written) =
        (SimDisk::new(seed), StdRng::seed_from_u64(seed), Written::default());
    let mut log = rig::open(&disk, SMALL).await;
    written.add(&mut log, batches, &mut random).await;
    (disk, log, written, random)
}

async fn append(log: &mut Log, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
    let batch = checked(BatchBuilder::new(Codec::None).push(timestamp, key, value, &[]));
    log.append(&batch, EPOCH, timestamp).await.unwrap();
}

async fn offsets(log: &mut Log) -> Vec<i64> {
    let bytes = rig::read_all(log).await;
    let of = |batch: wire::batch::Batch<'_>| {
        Vec::from_iter(batch.records().unwrap().iter().map(|record| record.unwrap().offset.0))
    };
    batches(&bytes).flat_map(|batch| of(batch.unwrap())).collect()
}

#[tokio::test]
async fn a_fault_at_any_step_loses_no_value_and_brings_none_back() {
    for seed in rig::seeds(400) {
        let _report = rig::ReportSeed(seed);
        let (disk, mut log, mut written, mut random) = filled(seed, 20).await;
        let map_bytes = *[200, 1 << 20].choose(&mut random).unwrap();
        for _ in 0..3 {
            let (calls, crash) =
                (random.random_range(0..400), *[Crash::Kill, Crash::PowerCut].choose(&mut random).unwrap());
            match random.random_range(0..6) {
                0 => disk.fail_after(calls),
                1 => disk.leave_room(calls * 5),
                _ => disk.crash_after(calls, crash),
            }
            _ = compact_fully(&mut log, map_bytes).await;
            let claimed = log.stored_cleaner_checkpoint();
            disk.crash(if disk.counts().failed_syncs > 0 { Crash::PowerCut } else { crash });
            disk.heal();
            // What recovery has removed must not be needed after a second crash.
            drop(rig::open(&disk, SMALL).await);
            disk.crash(Crash::PowerCut);

            log = rig::open(&disk, SMALL).await;
            assert!(!log.lost_synced_data() && log.stored_cleaner_checkpoint() >= claimed);
            written.check(&mut log).await;
            written.add(&mut log, 3, &mut random).await;
        }
        compact_fully(&mut log, map_bytes).await.unwrap();
        assert_eq!(held(&mut log).await, written.table());
        assert_no_stray_files(&disk, &log);
    }
}

#[tokio::test]
async fn the_cleaning_that_a_restarted_log_claims_survives_a_power_cut() {
    let mut claims = 0;
    for (seed, calls) in (0..10).flat_map(|seed| (0..40).map(move |calls| (seed, calls))) {
        let disk = SimDisk::new(seed);
        let mut log = rig::open(&disk, CONFIG).await;
        // The pass finds nothing to remove, so that only its checkpoint tells of it.
        append(&mut log, NOW, Some(b"key"), Some(b"value")).await;
        log.roll().await.unwrap();
        store(&mut log).await.unwrap();
        disk.crash_after(calls, Crash::Kill);
        _ = pass(&mut log, EAGER, AMPLE, NOW).await;
        disk.crash(Crash::Kill);
        disk.heal();
        let claimed = rig::open(&disk, CONFIG).await.stored_cleaner_checkpoint();
        disk.crash(Crash::PowerCut);
        assert_eq!(
            rig::open(&disk, CONFIG).await.stored_cleaner_checkpoint(),
            claimed,
            "killed after {calls} calls"
        );
        claims += claimed.0;
    }
    assert!(claims > 0);
}

#[tokio::test]
async fn more_keys_than_the_map_holds_take_more_passes_to_the_same_end() {
    let (_disk, mut log, written, _) = filled(0, 60).await;
    let size = log.size();
    // Room for one key, which is less than a batch has.
    assert!(compact_fully(&mut log, 1).await.unwrap() > 50);
    assert_eq!(held(&mut log).await, written.table());
    assert!(log.size() < size / 2);
    written.check(&mut log).await;
}

#[tokio::test]
async fn a_follower_goes_on_from_inside_a_batch_that_was_rewritten() {
    let mut rewritten_under_it = 0;
    for seed in rig::seeds(40) {
        let _report = rig::ReportSeed(seed);
        let (_disk, mut leader, written, mut random) = filled(seed, 50).await;
        let mut follower = rig::open(&SimDisk::new(seed), SMALL).await;
        for _ in 0..random.random_range(0..30) {
            follow(&mut follower, &mut leader, 1).await;
        }
        compact_once(&mut leader).await;
        rewritten_under_it += usize::from(matches!(
            leader.read_for_replica(follower.end(), 1).await,
            Ok(Some(CopySlice::Straddling(..)))
        ));
        while follower.end() < leader.end() {
            follow(&mut follower, &mut leader, random.random_range(0..500)).await;
        }
        written.check(&mut follower).await;
        assert!(written.records.keys().all(|&offset| follower.epoch_at(offset) == leader.epoch_at(offset)));
        follower.roll().await.unwrap();
        compact_fully(&mut follower, 1 << 20).await.unwrap();
        assert_eq!(held(&mut follower).await, written.table());
    }
    assert!(rewritten_under_it > 0);
}

#[tokio::test]
async fn a_copy_is_as_clean_as_the_least_clean_of_its_sources() {
    let ((_a, mut clean, ..), (_b, mut dirty, written, _)) = (filled(1, 50).await, filled(1, 50).await);
    compact_fully(&mut clean, 1 << 20).await.unwrap();
    let (disk, peer) = (SimDisk::new(0), clean.compaction());
    let mut copy = rig::open(&disk, SMALL).await;
    assert!(may_miss_tombstones(&dirty, peer) && !may_miss_tombstones(&copy, peer));
    follow(&mut copy, &mut clean, 1).await;
    assert!(!may_miss_tombstones(&copy, peer));

    while copy.end() < dirty.end() {
        follow(&mut copy, &mut dirty, 500).await;
    }
    disk.crash(Crash::Kill);
    let mut copy = rig::open(&disk, SMALL).await;
    assert!(may_miss_tombstones(&copy, peer));
    copy.roll().await.unwrap();
    compact_fully(&mut copy, 1 << 20).await.unwrap();
    assert_eq!(held(&mut copy).await, written.table());
}

#[tokio::test]
async fn a_tombstone_stays_for_its_time_after_every_replica_is_past_it() {
    for passed_ms in [NOW + 50, NOW + 5000] {
        let (mut log, policy) =
            (rig::open(&SimDisk::new(0), CONFIG).await, Policy { delete_retention_ms: 100, ..EAGER });
        for (key, value) in [(Some(&b"a"[..]), Some(&b"1"[..])), (None, Some(b"no key")), (Some(b"a"), None)]
        {
            append(&mut log, NOW - 5000, key, value).await;
        }
        log.roll().await.unwrap();
        pass(&mut log, policy, AMPLE, NOW).await.unwrap();
        log.raise_tombstone_removal(Offset(2));
        assert!(!log.needs_compaction(&policy, log.end(), passed_ms));
        pass(&mut log, policy, AMPLE, passed_ms).await.unwrap();

        log.raise_tombstone_removal(Offset(3));
        assert_eq!(log.needs_compaction(&policy, log.end(), passed_ms), passed_ms > NOW + 100);
        for now_ms in [passed_ms, passed_ms + 99] {
            pass(&mut log, policy, AMPLE, now_ms).await.unwrap();
            assert!(!log.needs_compaction(&policy, log.end(), now_ms));
            assert_eq!(offsets(&mut log).await, [2]);
        }
        assert_eq!(log.offset_for_time(0, log.end(), &Inline).await.unwrap().unwrap().timestamp, NOW - 5000);

        assert!(log.needs_compaction(&policy, log.end(), passed_ms + 100));
        pass(&mut log, policy, AMPLE, passed_ms + 100).await.unwrap();
        assert_eq!(offsets(&mut log).await, [0; 0]);
        assert_eq!(log.offset_of_max_timestamp(log.end(), &Inline).await.unwrap(), None);
        assert!(!log.needs_compaction(&policy, log.end(), passed_ms + 100));
    }
}

#[tokio::test]
async fn the_ratio_and_the_lags_decide_when_a_pass_is_due_and_how_far_it_goes() {
    let mut log = rig::open(&SimDisk::new(0), LogConfig { segment_bytes: 1, ..CONFIG }).await;
    for (time, key) in [(0, b"a"), (10, b"b"), (20, b"a"), (30, b"b"), (40, b"c")] {
        append(&mut log, NOW + time, Some(key), Some(b"value")).await;
    }
    let (end, patient) = (log.end(), Policy { min_lag_ms: 20, ..EAGER });
    assert_eq!([19, 20].map(|time| log.needs_compaction(&patient, end, NOW + time)), [false, true]);
    assert!(!log.needs_compaction(&EAGER, Offset(0), NOW));
    pass(&mut log, patient, AMPLE, NOW + 40).await.unwrap();
    assert_eq!(offsets(&mut log).await, [1, 2, 3, 4]);

    // Of the three closed segments, one is dirty.
    let ratio = |min_dirty_ratio| Policy { min_dirty_ratio, ..EAGER };
    assert_eq!([0.3, 0.4].map(|it| log.needs_compaction(&ratio(it), end, NOW + 40)), [true, false]);
    let hurried = Policy { max_lag_ms: 100, ..ratio(1.0) };
    assert_eq!([130, 131].map(|time| log.needs_compaction(&hurried, end, NOW + time)), [false, true]);
    assert_eq!([140, 141].map(|time| log.is_roll_overdue(&hurried, NOW + time)), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_pass_keeps_to_its_rate() {
    let mut log = rig::open(&SimDisk::new(0), CONFIG).await;
    for _ in 0..20 {
        append(&mut log, NOW, Some(b"key"), Some(&[0; 100_000])).await;
    }
    log.roll().await.unwrap();
    let began_at = wire::platform::now();
    pass(&mut log, EAGER, Budget { bytes_per_second: 1e6, ..AMPLE }, NOW).await.unwrap();
    // It reads two megabytes twice.
    assert_eq!((wire::platform::now() - began_at).as_secs(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_is_far_too_low_can_be_raised_in_the_middle_of_a_step() {
    let mut log = rig::open(&SimDisk::new(0), CONFIG).await;
    for _ in 0..20 {
        append(&mut log, NOW, Some(b"key"), Some(&[0; 100_000])).await;
    }
    log.roll().await.unwrap();
    store(&mut log).await.unwrap();
    let mut pass = log.begin_compaction(EAGER, Budget { bytes_per_second: 1.0, ..AMPLE }, NOW).unwrap();
    let (began_at, rate) = (wire::platform::now(), pass.rate());
    let raise = async {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        rate.send_replace(f64::INFINITY);
    };
    assert!(tokio::join!(pass.advance(), raise).0.unwrap().is_some());
    assert_eq!((wire::platform::now() - began_at).as_secs(), 5);
}

#[tokio::test]
async fn a_reader_keeps_its_bytes_and_a_new_one_begins_at_a_record() {
    let (_disk, mut log, written, _) = filled(2, 80).await;
    let range = log.read(Offset(0), log.end(), 1 << 20, true).await.unwrap().unwrap().range;
    let before = range.read().await.unwrap();
    compact_fully(&mut log, 1 << 20).await.unwrap();
    assert_eq!(range.read().await.unwrap(), before);

    assert!(batches(&rig::read_all(&mut log).await).any(|it| it.unwrap().header.record_count == 0));
    let table = written.table();
    for &from in written.records.keys() {
        let slice = log.read_for_consumer(from, log.end(), 1, true).await.unwrap().unwrap();
        assert!(slice.checked(0).await.unwrap().is_ok());
        let bytes = slice.range.read().await.unwrap();
        let (batch, next) = (batches(&bytes).next().unwrap().unwrap(), table.range(from..).next());
        assert!(batch.header.end_offset() > from);
        assert!(next.is_none_or(|(&at, _)| batch.header.record_count > 0 && batch.header.base_offset <= at));
    }
}

#[tokio::test]
async fn a_truncation_voids_a_pass_and_retention_waits_for_one() {
    let (disk, mut log, mut written, _) = filled(3, 40).await;
    let mut pass = log.begin_compaction(EAGER, AMPLE, NOW).unwrap();
    let replacement = pass.advance().await.unwrap().unwrap();
    log.truncate(Offset(50)).await.unwrap();
    log.replace(replacement).expect("it is handed back").discard().await.unwrap();
    assert!(matches!(pass.advance().await, Err(RewriteError::Overtaken)));
    drop(pass);
    written.records.retain(|&offset, _| offset < log.end());
    assert_eq!(held(&mut log).await, written.records);

    let mut pass = log.begin_compaction(EAGER, AMPLE, NOW).unwrap();
    log.raise_start(Offset(30));
    tidy(&mut log).await.unwrap();
    while let Some(replacement) = pass.advance().await.unwrap() {
        assert!(log.replace(replacement).is_none());
    }
    log.finish_compaction(pass);
    tidy(&mut log).await.unwrap();
    compare(&held(&mut log).await, &written.records, Offset(30), true).unwrap();
    assert_no_stray_files(&disk, &log);
}

#[tokio::test]
async fn a_compacted_log_is_read_back_without_its_checkpoint() {
    let (disk, mut log, written, _) = filled(4, 60).await;
    compact_fully(&mut log, 1 << 20).await.unwrap();
    disk.flip_bit(&rig::file_named(&disk, "checkpoint"), 9, 0);
    disk.crash(Crash::Kill);
    let mut log = rig::open(&disk, SMALL).await;
    assert!(log.lost_synced_data());
    written.check(&mut log).await;
    assert_eq!(held(&mut log).await, written.table());
}
