//! A simulator that is too kind proves nothing, so its faults are tested too.

use std::collections::BTreeSet;
use std::io::{ErrorKind, IoSlice};
use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;
use wire::platform::Disk;

use super::{Call, Crash, SimDisk};

async fn contents(disk: &SimDisk, path: &str) -> Option<Vec<u8>> {
    disk.mount().read(Path::new(path)).await.unwrap().map(Vec::from)
}

/// A synced "old", followed by an unsynced "newer".
async fn half_synced(seed: u64) -> SimDisk {
    let disk = SimDisk::new(seed);
    disk.mount().write_atomically(Path::new("/f"), b"old").await.unwrap();
    disk.open(Path::new("/f")).await.unwrap().write_at(3, &[IoSlice::new(b"newer")]).await.unwrap();
    disk
}

#[tokio::test]
async fn a_power_cut_spoils_only_what_is_unsynced_and_a_seed_repeats_it() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..5000 {
        let (disk, twin) = (half_synced(seed).await, half_synced(seed).await);
        disk.crash(Crash::Kill);
        assert_eq!(contents(&disk, "/f").await.unwrap(), b"oldnewer");
        disk.crash(Crash::PowerCut);
        twin.crash(Crash::PowerCut);
        assert_eq!(contents(&disk, "/f").await, contents(&twin, "/f").await);
        outcomes.insert(contents(&disk, "/f").await.unwrap());
    }
    assert!(outcomes.iter().all(|bytes| bytes.starts_with(b"old")));
    for expected in [&b"old"[..], b"oldne", b"oldn\0\0er", b"oldnewer"] {
        assert!(outcomes.contains(expected), "{expected:?}");
    }
}

#[tokio::test]
async fn unsynced_directory_changes_survive_in_any_combination() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..100 {
        let disk = half_synced(seed).await;
        disk.create(Path::new("/a")).await.unwrap().sync().await.unwrap();
        disk.rename(Path::new("/f"), Path::new("/g")).await.unwrap();
        disk.crash(Crash::PowerCut);
        outcomes
            .insert(disk.list(Path::new("/")).await.unwrap().into_iter().map(|e| e.name).collect::<String>());
    }
    assert_eq!(Vec::from_iter(outcomes), ["af", "ag", "f", "g"]);
}

#[tokio::test]
async fn a_sync_that_failed_is_not_made_up_for_by_the_next() {
    let disk = half_synced(0).await;
    let file = disk.open(Path::new("/f")).await.unwrap();
    disk.fail_calls(&[Call::Sync], 1.0);
    file.sync().await.unwrap_err();
    disk.heal();
    file.sync().await.unwrap();
    disk.crash(Crash::PowerCut);
    assert_eq!(contents(&disk, "/f").await.unwrap(), b"old");
}

#[tokio::test]
async fn an_ended_process_loses_its_locks_and_its_say() {
    let disk = half_synced(0).await;
    let process = disk.mount();
    let _held = process.lock(Path::new("/lock")).await.unwrap();
    assert_eq!(disk.lock(Path::new("/lock")).await.unwrap_err().kind(), ErrorKind::WouldBlock);
    disk.wipe();
    assert!(process.create(Path::new("/late")).await.is_err());
    assert_eq!(disk.files(), []);
    disk.lock(Path::new("/lock")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_hung_call_ends_when_the_disk_heals() {
    let disk = half_synced(0).await;
    disk.hang();
    let mut listing = disk.list(Path::new("/"));
    assert!(tokio::time::timeout(Duration::from_secs(3600), &mut listing).await.is_err());
    disk.heal();
    assert_eq!(listing.now_or_never().unwrap().unwrap().len(), 1);
}
