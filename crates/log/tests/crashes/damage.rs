//! Synced bytes that change or vanish, and bad bytes from peers.

use bytes::Bytes;
use highwater_log::sim::{Call, Crash, SimDisk};
use highwater_log::{CopyError, InvalidCopy, Log, LogConfig, ReadError};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use wire::batch::place;
use wire::platform::Disk;
use wire::{LeaderEpoch, Offset};

use super::model::Model;
use super::rig::{self, CONFIG, NOW, file_named, files, filled, has_extension, open, read_all, scrub};

const SMALL: LogConfig = LogConfig { segment_bytes: 15_000, index_interval_bytes: 0, ..CONFIG };

async fn fixture() -> (SimDisk, Log, Model, StdRng) {
    let (disk, mut random) = (SimDisk::new(0), StdRng::seed_from_u64(0));
    let (log, model) = filled(&disk, SMALL, 400, &mut random).await;
    (disk, log, model, random)
}

async fn reopen(disk: &SimDisk, config: LogConfig) -> Log {
    disk.crash(Crash::PowerCut);
    open(disk, config).await
}

/// Repairs as a follower would, with a few batches at a time.
async fn repair(log: &mut Log, model: &Model, random: &mut StdRng) {
    while let Some(damage) = log.damage() {
        let peer = model.up_to(damage.start + random.random_range(3..60));
        log.repair(peer.bytes_from(damage.start + -random.random_range(0..10))).await.unwrap();
        assert!(log.damage().is_none_or(|left| left.start > damage.start));
    }
}

async fn assert_whole(log: &mut Log, model: &Model, random: &mut StdRng) {
    assert_eq!(scrub(log, 5000).await, None);
    assert!(read_all(log).await == model.bytes_from(model.start));
    model.check_summary(log);
    for _ in 0..20 {
        model.check_some_lookups(log, random).await;
    }
}

#[tokio::test]
async fn flipped_bits_are_found_remembered_and_repaired() {
    for seed in rig::seeds(300) {
        let _report = rig::ReportSeed(seed);
        let (disk, mut random) = (SimDisk::new(seed), StdRng::seed_from_u64(seed));
        let config =
            LogConfig { index_interval_bytes: *[0, 500, 4096].choose(&mut random).unwrap(), ..SMALL };
        let (mut log, mut model) = filled(&disk, config, 250, &mut random).await;
        for _ in 0..*[1, 1, 3, 100].choose(&mut random).unwrap() {
            disk.flip_random_bit(|path| has_extension(path, "log")).unwrap();
            if random.random_ratio(1, 4) {
                disk.flip_random_bit(|path| has_extension(path, "idx"));
            }
        }
        let mut stored = Vec::new();
        for (path, _) in files(&disk, "log") {
            stored.extend(disk.mount().read(&path).await.unwrap().unwrap());
        }
        let mut rest = &stored[..];
        let is_spoiled = |batch: &&std::rc::Rc<super::model::Stored>| {
            rest.split_off(..batch.bytes.len()).unwrap() != batch.bytes
        };
        let spoiled: Vec<_> =
            model.batches.iter().filter(is_spoiled).map(|batch| batch.header.base_offset).collect();

        if random.random() {
            log = reopen(&disk, config).await;
        }
        for _ in 0..random.random_range(0..50) {
            let outcome = log.read(model.any_offset(&mut random), model.end(), 500, true).await;
            assert!(!matches!(outcome, Err(ReadError::Io(_))));
        }
        let damage = scrub(&mut log, random.random_range(0..5000)).await.unwrap();
        assert_eq!(damage.start, spoiled[0]);
        rig::checkpoint(&mut log).await;

        let mut log = reopen(&disk, config).await;
        assert_eq!((log.damage(), log.end()), (Some(damage.clone()), model.end()));
        for &offset in &spoiled {
            assert!(matches!(log.read(offset, model.end(), 500, true).await, Err(ReadError::Damaged)));
        }
        if random.random_ratio(1, 3) {
            let offset = model.any_offset(&mut random);
            log.truncate(offset).await.unwrap();
            assert!((model.up_to(offset.min(damage.start)).end()..=offset).contains(&log.end()));
            model = model.up_to(log.end());
            repair(&mut log, &model, &mut random).await;
            assert!(read_all(&mut log).await == model.bytes_from(model.start));
        } else {
            repair(&mut log, &model, &mut random).await;
            assert_whole(&mut reopen(&disk, config).await, &model, &mut random).await;
        }
    }
}

#[tokio::test]
async fn a_missing_middle_segment_is_damage() {
    let (disk, _, model, mut random) = fixture().await;
    disk.remove_file(&files(&disk, "log")[1].0).await.unwrap();
    disk.crash(Crash::Kill);
    let mut log = open(&disk, SMALL).await;
    assert!(log.lost_synced_data() && log.damage().is_some());
    assert_eq!(log.end(), model.end());
    repair(&mut log, &model, &mut random).await;
    assert_whole(&mut reopen(&disk, SMALL).await, &model, &mut random).await;
}

#[tokio::test]
async fn a_synced_tail_that_is_gone_shortens_the_log_and_is_reported() {
    let (disk, _, model, mut random) = fixture().await;
    let (path, size) = files(&disk, "log").pop().unwrap();
    disk.open(&path).await.unwrap().truncate(size - 1).await.unwrap();
    disk.crash(Crash::Kill);
    let mut log = open(&disk, SMALL).await;
    assert!(log.lost_synced_data());
    assert_whole(&mut log, &model.up_to(model.end() + -1), &mut random).await;
}

#[tokio::test]
async fn missing_indexes_are_rebuilt() {
    let (disk, mut log, model, mut random) = fixture().await;
    let indexes = files(&disk, "idx");
    assert!(indexes.len() > 2);
    for (path, _) in &indexes {
        disk.remove_file(path).await.unwrap();
    }
    assert_whole(&mut log, &model, &mut random).await;
    assert_eq!(files(&disk, "idx").len(), indexes.len());
    rig::checkpoint(&mut log).await;
    assert_whole(&mut reopen(&disk, SMALL).await, &model, &mut random).await;
}

#[tokio::test]
async fn a_read_that_meets_a_missing_index_changes_and_syncs_nothing() {
    let (disk, mut log, ..) = fixture().await;
    disk.remove_file(&files(&disk, "idx")[0].0).await.unwrap();
    disk.fail_calls(&[Call::Sync, Call::Change], 1.0);
    log.read(Offset(0), log.end(), 1, true).await.unwrap().unwrap();
    assert!(log.has_findings() && !log.dir().is_failed());

    log.record_findings();
    assert!(log.begin_index_rebuild().await.unwrap().unwrap().run().await.is_err());
    assert!(log.dir().is_failed());
}

#[tokio::test]
async fn without_a_readable_checkpoint_no_byte_is_deleted() {
    let (disk, _, model, mut random) = fixture().await;
    disk.flip_bit(&file_named(&disk, "checkpoint"), 5, 3);
    let mut log = reopen(&disk, SMALL).await;
    assert!(log.lost_synced_data());
    assert_whole(&mut log, &model, &mut random).await;

    disk.flip_bit(&file_named(&disk, "checkpoint"), 20, 0);
    disk.flip_bit(&files(&disk, "log")[1].0, 5000, 0);
    let mut log = reopen(&disk, SMALL).await;
    assert!(log.lost_synced_data() && log.end() < model.end());
    let set_aside: u64 = files(&disk, "cut").iter().map(|(_, size)| size).sum();
    assert_eq!(log.size() + set_aside, model.bytes_from(model.start).len() as u64);
    let kept = model.up_to(log.end());
    assert_whole(&mut log, &kept, &mut random).await;
}

#[tokio::test]
async fn a_newer_checkpoint_is_refused() {
    let (disk, ..) = fixture().await;
    let mut bytes = b"HWCP\0\x04".to_vec();
    bytes.extend(crc32c::crc32c(&bytes).to_be_bytes());
    disk.mount().write_atomically(&file_named(&disk, "checkpoint"), &bytes).await.unwrap();
    let before = disk.files();
    let error = rig::try_open(&disk, SMALL).await.err().unwrap();
    assert!(error.to_string().contains("run the newer Highwater"), "{error}");
    assert_eq!(disk.files(), before);
}

#[tokio::test]
async fn a_repair_with_other_batches_is_refused() {
    let (disk, mut log, model, mut random) = fixture().await;
    disk.flip_bit(&files(&disk, "log")[0].0, 70, 0);
    let damage = scrub(&mut log, 5000).await.unwrap();
    let (mut other_epoch, other_size) = (model.batches[0].bytes.clone(), rig::plain(5000));
    place(&mut other_epoch, Offset(0), LeaderEpoch(1));
    let other_size = [&other_size.header_at(Offset(0), rig::EPOCH)[..], other_size.payload()].concat();
    for bytes in [other_epoch.into(), other_size.into(), model.bytes_from(damage.end)] {
        assert!(matches!(log.repair(bytes).await, Err(CopyError::Invalid(_))));
        assert_eq!(log.damage(), Some(damage.clone()));
    }
    repair(&mut log, &model, &mut random).await;
    assert_whole(&mut log, &model, &mut random).await;
}

#[tokio::test]
async fn a_follower_keeps_what_precedes_a_bad_batch() {
    let (mut model, mut random, epoch) = (Model::default(), StdRng::seed_from_u64(0), LeaderEpoch(3));
    model.push_random(epoch, &mut random);
    let (good, offset) = (model.bytes_from(Offset(0)), model.end());
    let placed = |offset, epoch| {
        [&rig::plain(9).header_at(offset, LeaderEpoch(epoch))[..], rig::plain(9).payload()].concat()
    };
    let mut flipped = placed(offset, 3);
    flipped[65] ^= 1;
    for (bad, expected) in [
        (flipped, InvalidCopy::Crc(offset)),
        (placed(offset + 1, 3), InvalidCopy::Offset { found: offset + 1, expected: offset }),
        (placed(offset, 2), InvalidCopy::Epoch { offset, epoch: LeaderEpoch(2) }),
        (placed(offset, 5), InvalidCopy::Epoch { offset, epoch: LeaderEpoch(5) }),
        (placed(offset, 3)[..64].to_vec(), InvalidCopy::Incomplete),
    ] {
        let mut log = open(&SimDisk::new(0), CONFIG).await;
        let outcome = log.append_copied(Bytes::from([&good, &bad[..]].concat()), LeaderEpoch(4), NOW).await;
        assert!(matches!(&outcome, Err(CopyError::Invalid(found)) if *found == expected), "{outcome:?}");
        assert_eq!(read_all(&mut log).await, good);
    }
}

/// Five batches of one size in epoch 2, synced with no checkpoint. One bit of the third is flipped.
async fn recover_flipped_tail(position: u64, bit: u8) -> (Log, u64, u64) {
    let disk = SimDisk::new(0);
    let mut log = open(&disk, CONFIG).await;
    for _ in 0..5 {
        log.append(&rig::plain(20), LeaderEpoch(2), NOW).await.unwrap();
    }
    log.begin_flush(None).unwrap().run().await.unwrap();
    disk.flip_bit(&files(&disk, "log")[0].0, log.size() / 5 * 2 + position, bit);
    let recovered = reopen(&disk, CONFIG).await;
    (recovered, files(&disk, "cut").iter().map(|(_, size)| size).sum(), log.size())
}

#[tokio::test]
async fn synced_batches_behind_a_bad_one_are_kept_aside() {
    // In its offset, its length and its record.
    for position in [7, 9, 70] {
        let (log, set_aside, written) = recover_flipped_tail(position, 0).await;
        assert_eq!((log.end(), log.size() + set_aside), (Offset(2), written));
    }
}

#[tokio::test]
async fn a_raised_epoch_in_the_tail_is_not_believed() {
    let (log, set_aside, written) = recover_flipped_tail(15, 2).await;
    assert_eq!(
        (log.end(), log.last_epoch(), log.size() + set_aside),
        (Offset(2), Some(LeaderEpoch(2)), written)
    );
}

#[tokio::test]
async fn a_truncation_can_learn_that_damage_would_deepen_it() {
    let (disk, mut log, model, _) = fixture().await;
    disk.flip_bit(&files(&disk, "log")[0].0, 3, 0);
    let damage = scrub(&mut log, 5000).await.unwrap();
    let inside = damage.end + -1;
    assert_eq!(log.hides_boundary(inside).await.unwrap(), inside > damage.start);
    assert!(!log.hides_boundary(damage.start).await.unwrap());
    assert!(!log.hides_boundary(model.up_to(model.end() + -1).end()).await.unwrap());
}

#[tokio::test]
async fn an_unreadable_sector_at_the_end_of_an_index_stops_no_append() {
    let (disk, mut random) = (SimDisk::new(0), StdRng::seed_from_u64(0));
    let (mut log, mut model) =
        filled(&disk, LogConfig { index_interval_bytes: 0, ..CONFIG }, 100, &mut random).await;
    let (index, size) = files(&disk, "idx").remove(0);
    disk.spoil_sector(&index, size - 1);
    for _ in 0..200 {
        log.append(&model.push_random(LeaderEpoch(2), &mut random), LeaderEpoch(2), NOW).await.unwrap();
    }
    model.check_some_lookups(&mut log, &mut random).await;
    assert_eq!(scrub(&mut log, 1000).await, None);
    assert_eq!(read_all(&mut log).await, model.bytes_from(model.start));
}
