//! The rules for idempotent producers that random work does not reach.

use bytes::Bytes;
use highwater_log::sim::{Crash, SimDisk};
use highwater_log::{Log, Sequence};
use wire::batch::{BatchBuilder, Codec};
use wire::{ErrorCode, Offset, ProducerId};

use super::model::sequenced;
use super::rig::{CONFIG, EPOCH, NOW, checked, checkpoint, open, plain};

const ID: ProducerId = ProducerId(1);
const GAP: Result<Sequence, ErrorCode> = Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
/// When a batch of `NOW` is no longer retried.
const LATER: i64 = NOW + 300_000;

async fn write_once_each(log: &mut Log, ids: std::ops::Range<i64>, now_ms: i64) {
    for id in ids {
        log.append(&sequenced(ProducerId(id), 0, 0, 1), EPOCH, now_ms).await.unwrap();
    }
}

/// As `write_once_each`, with the bytes that a leader would send from `offset` on.
fn copies(ids: std::ops::Range<i64>, offset: Offset) -> Bytes {
    let copy = |(id, place)| {
        let batch = sequenced(ProducerId(id), 0, 0, 1);
        [&batch.header_at(offset + place, EPOCH)[..], batch.payload()].concat()
    };
    ids.zip(0..).flat_map(copy).collect()
}

fn remembered(log: &Log) -> usize {
    log.producers().describe(log.producers_expire_before(NOW)).len()
}

fn check(log: &Log, id: ProducerId, epoch: i16, sequence: i32, now_ms: i64) -> Result<Sequence, ErrorCode> {
    log.admit(&sequenced(id, epoch, sequence, 1), None, Offset(0), now_ms).map_err(|error| error.code)
}

#[tokio::test]
async fn sequences_wrap_and_restart_with_a_new_epoch() {
    let mut log = open(&SimDisk::new(0), CONFIG).await;
    log.append(&sequenced(ID, 3, i32::MAX - 1, 3), EPOCH, NOW).await.unwrap();
    assert_eq!(check(&log, ID, 3, 1, NOW), Ok(Sequence::New));
    assert_eq!(check(&log, ID, 3, 2, NOW), GAP);
    assert_eq!(check(&log, ID, 4, 1, NOW), GAP);
    assert_eq!(check(&log, ID, 4, 0, NOW), Ok(Sequence::New));
    assert_eq!(check(&log, ID, 2, 1, NOW), Err(ErrorCode::INVALID_PRODUCER_EPOCH));
}

#[tokio::test]
async fn an_idle_producer_expires_even_after_recovery() {
    let (disk, day) = (SimDisk::new(0), CONFIG.producer_expiry_ms);
    let mut log = open(&disk, CONFIG).await;
    log.append(&sequenced(ID, 0, 0, 1), EPOCH, NOW).await.unwrap();
    assert_eq!(check(&log, ID, 0, 9, NOW + day - 1), GAP);
    assert_eq!(check(&log, ID, 0, 9, NOW + day), Ok(Sequence::New));

    disk.crash(Crash::Kill);
    let mut log = open(&disk, CONFIG).await;
    log.append(&plain(1), EPOCH, NOW + day).await.unwrap();
    assert_eq!(check(&log, ID, 0, 9, NOW + 2 * day - 1), GAP);
    assert_eq!(check(&log, ID, 0, 9, NOW + 2 * day), Ok(Sequence::New));
}

#[tokio::test]
async fn of_producers_that_no_longer_retry_only_the_most_recent_are_kept() {
    let mut log = open(&SimDisk::new(0), CONFIG).await;
    write_once_each(&mut log, 0..24_000, NOW).await;
    write_once_each(&mut log, 24_000..25_000, LATER).await;
    let is_known = |id: &i64| check(&log, ProducerId(*id), 0, 9, LATER) == GAP;
    assert!((16_000..25_000).all(|id| is_known(&id)));
    assert!((0..25_000).filter(is_known).count() <= 10_000);
}

#[tokio::test]
async fn a_crowd_whose_records_carry_old_times_costs_nobody_a_retry() {
    let mut leader = open(&SimDisk::new(0), CONFIG).await;
    write_once_each(&mut leader, 0..25_000, LATER).await;
    let mut follower = open(&SimDisk::new(0), CONFIG).await;
    for first in (0..25_000).step_by(1_000) {
        follower.append_copied(copies(first..first + 1_000, Offset(first)), EPOCH, LATER).await.unwrap();
        follower.raise_idle_end(leader.idle_end());
    }
    for mut log in [leader, follower] {
        log.sweep_producers(LATER + 299_999);
        assert!(matches!(check(&log, ID, 0, 0, LATER + 299_999), Ok(Sequence::Repeat { .. })));
    }
}

#[tokio::test]
async fn a_follower_that_catches_up_forgets_the_producers_that_its_leader_knows_to_be_idle() {
    let mut leader = open(&SimDisk::new(0), CONFIG).await;
    write_once_each(&mut leader, 0..20_000, NOW).await;
    write_once_each(&mut leader, 20_000..35_000, LATER).await;
    let mut follower = open(&SimDisk::new(0), CONFIG).await;
    for first in (0..35_000).step_by(1_000) {
        follower.append_copied(copies(first..first + 1_000, Offset(first)), EPOCH, LATER).await.unwrap();
        follower.raise_idle_end(leader.idle_end());
        assert!(remembered(&follower) <= 15_000);
    }
    assert!((20_000..35_000).all(|id| follower.producers().knows(ProducerId(id))));

    // What takes the place of truncated batches is recent.
    follower.truncate(Offset(15_000)).await.unwrap();
    write_once_each(&mut follower, 40_000..55_000, LATER).await;
    assert!(follower.producers().knows(ProducerId(40_000)));
}

#[tokio::test]
async fn a_mirror_tells_idle_producers_by_their_records_times() {
    for (now_ms, kept) in [(LATER - 1, 25_000), (LATER, 10_000)] {
        let mut log = open(&SimDisk::new(0), CONFIG).await;
        log.append_mirrored(copies(0..25_000, Offset(0)), EPOCH, now_ms).await.unwrap();
        assert_eq!(remembered(&log), kept);
    }
}

#[tokio::test]
async fn a_retry_is_recognised_after_a_crowd_of_other_producers_and_a_crash() {
    let disk = SimDisk::new(0);
    let mut log = open(&disk, CONFIG).await;
    write_once_each(&mut log, 0..25_000, NOW).await;
    assert!(matches!(check(&log, ID, 0, 0, LATER - 1), Ok(Sequence::Repeat { .. })));

    disk.crash(Crash::Kill);
    let mut log = open(&disk, CONFIG).await;
    assert!(matches!(check(&log, ID, 0, 0, LATER - 1), Ok(Sequence::Repeat { .. })));
    // Recovery cannot tell when they wrote, so their five minutes begin now.
    log.append(&plain(1), EPOCH, LATER).await.unwrap();
    assert_eq!(remembered(&log), 25_000);
    log.append(&plain(1), EPOCH, LATER + 300_000).await.unwrap();
    assert_eq!(remembered(&log), 10_000);
}

#[tokio::test]
async fn producers_whose_records_carry_odd_times_cost_nobody_a_retry() {
    let disk = SimDisk::new(0);
    let mut log = open(&disk, CONFIG).await;
    for id in 0..25_000 {
        let stamp = [NOW, 0, NOW + 1_000_000][id as usize % 3];
        let batch = checked(BatchBuilder::new(Codec::None).producer(ProducerId(id), 0, 0).push(
            stamp,
            None,
            None,
            &[],
        ));
        log.append(&batch, EPOCH, NOW).await.unwrap();
    }
    assert_eq!(remembered(&log), 25_000);

    disk.crash(Crash::Kill);
    assert_eq!(remembered(&open(&disk, CONFIG).await), 25_000);
}

#[tokio::test]
async fn a_sweep_makes_room_in_a_full_table_without_any_write() {
    let mut log = open(&SimDisk::new(0), CONFIG).await;
    write_once_each(&mut log, 0..100_000, NOW).await;
    log.sweep_producers(LATER);
    assert_eq!(remembered(&log), 10_000);
    assert_eq!(check(&log, ProducerId(100_000), 0, 0, LATER), Ok(Sequence::New));
}

#[tokio::test]
async fn a_new_producer_waits_while_a_full_table_has_none_to_forget() {
    let mut log = open(&SimDisk::new(0), CONFIG).await;
    let newcomer = ProducerId(100_000);
    write_once_each(&mut log, 0..100_000, NOW).await;
    assert_eq!(check(&log, newcomer, 0, 0, LATER - 1), Err(ErrorCode::NOT_ENOUGH_REPLICAS));
    assert_eq!(check(&log, ID, 0, 1, NOW), Ok(Sequence::New));

    // A mirror appends whatever its source has accepted.
    write_once_each(&mut log, 100_000..103_000, NOW).await;
    assert_eq!(remembered(&log), 100_000);
    assert!(!log.producers().knows(ID) && log.producers().knows(newcomer));
}

#[tokio::test]
async fn a_truncation_finds_a_producers_state_far_back() {
    let mut log = open(&SimDisk::new(0), CONFIG).await;
    log.append(&sequenced(ID, 0, 0, 1), EPOCH, NOW).await.unwrap();
    for _ in 0..100 {
        log.append(&plain(10_000), EPOCH, NOW).await.unwrap();
    }
    log.append(&sequenced(ID, 1, 0, 1), EPOCH, NOW).await.unwrap();
    checkpoint(&mut log).await;
    log.truncate(Offset(101)).await.unwrap();
    let repeat = Sequence::Repeat { base_offset: Offset(0), last_offset: Offset(0), timestamp: NOW };
    assert_eq!(check(&log, ID, 0, 0, NOW), Ok(repeat));
}
