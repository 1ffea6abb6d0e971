//! A crash at every call of a truncation, followed by a second crash. Random work rarely lines these up.

use highwater_log::LogConfig;
use highwater_log::sim::{Crash, SimDisk};
use wire::Offset;

use super::rig::{CONFIG, EPOCH, NOW, checkpoint, open, plain};

/// Two batches of one size to a segment, so that any old one would fit behind a new one.
const PAIRS: LogConfig = LogConfig { segment_bytes: 200, ..CONFIG };

/// Returns whether the cut finished before the crash.
async fn crash_in_cut(seed: u64, calls: u64, crash: Crash, is_reset: bool) -> bool {
    let disk = SimDisk::new(seed);
    let mut log = open(&disk, PAIRS).await;
    for _ in 0..6 {
        log.append(&plain(9), EPOCH, NOW).await.unwrap();
    }
    checkpoint(&mut log).await;
    disk.crash_after(calls, crash);
    let goal = Offset(if is_reset { 0 } else { 1 });
    let is_done =
        if is_reset { log.reset(highwater_log::Origin::at(goal)).await } else { log.truncate(goal).await }
            .is_ok();
    disk.crash(crash);

    let mut log = open(&disk, PAIRS).await;
    assert!(log.end() == goal || (log.end() == Offset(6) && !is_done), "a cut ended at {}", log.end());
    let end = log.append(&plain(9), EPOCH, NOW).await.unwrap().next();
    log.begin_flush(None).unwrap().run().await.unwrap();
    disk.crash(Crash::PowerCut);

    let log = open(&disk, PAIRS).await;
    assert_eq!(log.end(), end, "seed {seed}, {crash:?} after {calls} calls");
    is_done
}

#[tokio::test]
async fn a_cut_is_all_or_nothing_and_spares_later_batches() {
    for seed in 0..30 {
        for crash in [Crash::Kill, Crash::PowerCut] {
            for is_reset in [false, true] {
                let mut calls = 0;
                while !crash_in_cut(seed, calls, crash, is_reset).await {
                    calls += 1;
                }
                assert!(calls > 10);
            }
        }
    }
}
