//! Repairing a log from a replica that does not hold the same bytes.

use highwater_log::sim::{Crash, SimDisk};
use highwater_log::{Log, RewriteError};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use wire::Offset;

use super::compaction::{
    SMALL, Written, assert_no_stray_files, compact_fully, compact_once, fetch, follow, held,
};
use super::retention::tidy;
use super::rig::{self, has_extension};

/// Says whether the peer had all that the log needs.
async fn repair(log: &mut Log, peer: &mut Log) -> Result<bool, RewriteError> {
    while let Some(damage) = log.damage() {
        if log.can_repair_in_place(Offset(0), peer.compaction()).await? {
            match log.repair(fetch(peer, damage.start, 300).await).await {
                Err(highwater_log::CopyError::Io(error)) => return Err(error.into()),
                outcome => outcome.unwrap(),
            }
            continue;
        }
        let mut splice = log.begin_splice().await?.unwrap();
        while let Some(from) = splice.wanted().await? {
            if !splice.take(&fetch(peer, from, 300).await, peer.compaction()).await? {
                return Ok(false);
            }
        }
        assert!(log.replace(splice.finish().await?).is_none());
        tidy(log).await?;
    }
    Ok(true)
}

async fn catch_up(follower: &mut Log, leader: &mut Log) {
    while follower.end() < leader.end() {
        follow(follower, leader, 400).await;
    }
}

#[tokio::test]
async fn damage_is_repaired_whichever_replica_is_further_compacted() {
    for seed in rig::seeds(200) {
        let (_report, mut random) = (rig::ReportSeed(seed), StdRng::seed_from_u64(seed));
        let (disk, mut written) = (SimDisk::new(seed), Written::default());
        let (mut log, mut peer) = (rig::open(&disk, SMALL).await, rig::open(&SimDisk::new(0), SMALL).await);
        for _ in 0..3 {
            written.add(&mut peer, 12, &mut random).await;
            for step in 0..3 {
                match (step, random.random()) {
                    (0, true) => compact_once(&mut peer).await,
                    (1, _) => catch_up(&mut log, &mut peer).await,
                    (2, true) => compact_once(&mut log).await,
                    _ => {}
                }
            }
        }
        log.raise_start(Offset(*[0, 0, 5, 20].choose(&mut random).unwrap()));
        tidy(&mut log).await.unwrap();
        for _ in 0..random.random_range(1..4) {
            disk.flip_random_bit(|path| has_extension(path, "log"));
        }
        rig::scrub(&mut log, 500).await;

        let crash = *[Crash::Kill, Crash::PowerCut].choose(&mut random).unwrap();
        disk.crash_after(random.random_range(0..60), crash);
        _ = repair(&mut log, &mut peer).await;
        disk.crash(crash);
        let mut log = rig::open(&disk, SMALL).await;
        rig::scrub(&mut log, 500).await;
        assert!(repair(&mut log, &mut peer).await.unwrap());
        written.check(&mut log).await;

        log.roll().await.unwrap();
        compact_fully(&mut log, 1 << 20).await.unwrap();
        assert_eq!(held(&mut log).await, written.table().split_off(&log.start()));
        assert_no_stray_files(&disk, &log);
    }
}

#[tokio::test]
async fn no_repair_joins_a_value_with_the_place_where_its_tombstone_was() {
    for is_own_log_ahead in [true, false] {
        let (disk, mut written) = (SimDisk::new(0), Written::default());
        let (mut log, mut peer) = (rig::open(&disk, SMALL).await, rig::open(&SimDisk::new(0), SMALL).await);
        written.add(&mut peer, 30, &mut StdRng::seed_from_u64(0)).await;
        catch_up(&mut log, &mut peer).await;
        log.roll().await.unwrap();
        compact_fully(if is_own_log_ahead { &mut log } else { &mut peer }, 1 << 20).await.unwrap();
        disk.flip_bit(&rig::files(&disk, "log")[0].0, 30, 0);
        rig::scrub(&mut log, 500).await.unwrap();
        assert!(!repair(&mut log, &mut peer).await.unwrap());
    }
}
