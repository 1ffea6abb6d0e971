//! Work on a view while its log goes on changing.

use highwater_log::sim::{Crash, SimDisk};
use highwater_log::{LogConfig, RewriteError, View};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use wire::Offset;
use wire::platform::Disk;

use super::rig::{self, CONFIG, EPOCH, NOW, files, filled, open, plain, read_all};

const SMALL: LogConfig = LogConfig { segment_bytes: 15_000, index_interval_bytes: 0, ..CONFIG };

#[tokio::test]
async fn a_view_shows_no_later_append_and_explains_a_deleted_segment() {
    let mut log = open(&SimDisk::new(0), SMALL).await;
    log.append(&plain(100), EPOCH, NOW).await.unwrap();
    let view = View::clone(&log);
    for size in [100, 20_000, 100] {
        log.append(&plain(size), EPOCH, NOW).await.unwrap();
    }
    assert_eq!(view.read(Offset(0), log.end(), usize::MAX, true).await.unwrap().unwrap().end(), Offset(1));

    log.raise_start(Offset(3));
    super::retention::tidy(&mut log).await.unwrap();
    let error = view.read(Offset(0), Offset(1), usize::MAX, true).await.err().unwrap();
    assert!(view.explains(&error) && !log.explains(&error));
}

#[tokio::test]
async fn damage_that_a_view_finds_in_truncated_bytes_is_not_recorded() {
    let disk = SimDisk::new(0);
    let mut log = open(&disk, CONFIG).await;
    log.append(&plain(100), EPOCH, NOW).await.unwrap();
    let view = View::clone(&log);
    log.truncate(Offset(0)).await.unwrap();
    log.append(&plain(500), EPOCH, NOW).await.unwrap();
    view.scrub(Offset(0), 1000).await.unwrap();
    assert!(log.has_findings() && !log.record_findings());
    assert_eq!(log.damage(), None);
}

#[tokio::test]
async fn an_index_is_rebuilt_beside_appends_and_gives_way_to_a_truncation() {
    for truncates in [false, true] {
        let (disk, mut random) = (SimDisk::new(0), StdRng::seed_from_u64(0));
        let (mut log, mut model) = filled(&disk, SMALL, 400, &mut random).await;
        disk.remove_file(&files(&disk, "idx")[1].0).await.unwrap();
        while log.read(model.any_offset(&mut random), log.end(), 1, true).await.is_ok() && !log.has_findings()
        {
        }
        log.record_findings();
        let rebuild = log.begin_index_rebuild().await.unwrap().unwrap();
        let epoch = log.last_epoch().unwrap();
        if truncates {
            log.truncate(Offset(5)).await.unwrap();
            model = model.up_to(log.end());
        }
        for _ in 0..200 {
            log.append(&model.push_random(epoch, &mut random), epoch, NOW).await.unwrap();
        }
        match rebuild.run().await {
            Ok(rebuilt) if !truncates => log.install_index(rebuilt),
            Err(RewriteError::Overtaken) if truncates => {}
            _ => panic!("only a truncation stops a rebuild"),
        }
        for _ in 0..100 {
            model.check_some_lookups(&mut log, &mut random).await;
        }
        assert!(!log.has_findings());
    }
}

#[tokio::test]
async fn a_crash_at_any_step_of_a_rebuild_leaves_searches_right() {
    for seed in rig::seeds(150) {
        let _report = rig::ReportSeed(seed);
        let (disk, mut random) = (SimDisk::new(seed), StdRng::seed_from_u64(seed));
        let (mut log, model) = filled(&disk, SMALL, 200, &mut random).await;
        disk.flip_random_bit(|path| rig::has_extension(path, "idx")).unwrap();
        for offset in 0..log.end().0 {
            log.read(Offset(offset), log.end(), 1, true).await.unwrap();
        }
        log.record_findings();
        // The new index has other entries than the old one.
        log.configure(LogConfig { index_interval_bytes: 700, ..SMALL });
        disk.crash_after(random.random_range(0..30), Crash::PowerCut);
        if let Ok(Some(rebuild)) = log.begin_index_rebuild().await
            && let Ok(rebuilt) = rebuild.run().await
        {
            log.install_index(rebuilt);
            _ = log.checkpoint().await;
        }
        disk.crash(Crash::PowerCut);
        let mut log = open(&disk, SMALL).await;
        log.truncate(model.any_offset(&mut random)).await.unwrap();
        let model = model.up_to(log.end());
        for _ in 0..20 {
            model.check_some_lookups(&mut log, &mut random).await;
        }
        assert!(read_all(&mut log).await == model.bytes_from(model.start));
    }
}
