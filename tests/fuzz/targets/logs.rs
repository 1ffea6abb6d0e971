//! A log directory's files and their names: segments, indexes, summaries, checkpoints, redo files, `highwater.json`
//! and `clean-shutdown`.
//!
//! Each part of an input replaces a file, or adds one. Then the log is recovered, read and scrubbed.

use std::path::PathBuf;
use std::sync::Arc;

use log::sim::SimDisk;
use log::{CleanShutdown, DataDirs, Log, LogConfig};
use wire::batch::{self, Inline, Marker, Rules};
use wire::platform::Disk;
use wire::{LeaderEpoch, NodeId, PartitionId, TopicId, Uuid};

use super::batches::samples;
use crate::rig::checksums::{mend_batches, mend_envelope};
use crate::rig::fixture::Files;
use crate::rig::machine::{DATA_DIR, FixedHost, NOW, disk_with};
use crate::rig::{Target, choose, chosen, parts, runtime};

const PARTITION: PartitionId = PartitionId { topic: TopicId(Uuid(7)), index: 0 };
const CONFIG: LogConfig = LogConfig {
    segment_bytes: 900,
    segment_ms: i64::MAX,
    segment_jitter_ms: 0,
    index_interval_bytes: 100,
    producer_expiry_ms: 86_400_000,
};

// The bits of a part's first byte. The file's name follows, then a zero, and the contents.
const MENDS: u8 = 1;
const IS_ABOVE_THE_LOG: u8 = 2;

async fn open(disk: Arc<dyn Disk>) -> Option<(DataDirs, Log)> {
    let paths = [PathBuf::from(DATA_DIR)];
    let inspected = DataDirs::inspect(disk, &paths, &paths[0], NodeId(1), None).await.ok()?;
    let dirs = inspected.claim(&*FixedHost::with_file(&[])).await.ok()?;
    dirs.dirs()[0].enable_format_2();
    dirs.take_clean_marker().await.ok()?;
    let log = dirs.open_log(PARTITION, "orders", CONFIG).await.ok()?;
    Some((dirs, log))
}

/// Several segments. The first have summaries, and the last batch is in a redo file too.
async fn written() -> Files {
    let disk = SimDisk::new(0);
    let (dirs, mut log) = open(disk.mount()).await.unwrap();
    for (count, sample) in (0..).zip(samples()) {
        let batch = batch::check(sample.into(), &Rules::LENIENT, NOW).unwrap();
        log.append(&batch, LeaderEpoch(count / 4), NOW).await.unwrap();
        if count == 6 || count == 7 {
            log.checkpoint().await.unwrap();
        }
    }
    log.append(&Marker::default().batch(NOW), LeaderEpoch(3), NOW).await.unwrap();
    if let Some(flush) = log.begin_flush(None) {
        log.finish_flush(flush.run().await.unwrap());
    }
    log.append(&Marker::default().batch(NOW), LeaderEpoch(3), NOW).await.unwrap();
    log.dir().sync_tails(vec![log.unsynced_tail().unwrap()]).await;
    let log_ends = [(PARTITION, log.end())].into();
    dirs.write_clean_marker(&CleanShutdown { log_ends, ..Default::default() }).await.unwrap();
    let mut files = Files::new();
    for (path, _) in disk.files() {
        let name = path.strip_prefix(DATA_DIR).unwrap().display().to_string();
        files.insert(name, disk.mount().read(&path).await.unwrap().unwrap());
    }
    files
}

fn mend(name: &str, contents: &mut [u8]) {
    match name.rsplit('.').next() {
        Some("log") => mend_batches(contents),
        Some("idx") => contents.get_mut(6..).unwrap_or_default().chunks_mut(28).for_each(mend_envelope),
        Some("json") => {}
        _ if name.starts_with("redo") => {
            let mut rest = contents;
            while let Some((&mut length, after)) = std::mem::take(&mut rest).split_first_chunk_mut()
                && let Some((frame, later)) = after.split_at_mut_checked(u32::from_be_bytes(length) as usize)
            {
                mend_batches(frame);
                mend_envelope(frame);
                rest = later;
            }
        }
        _ => mend_envelope(contents),
    }
}

async fn recover(mut files: Files, input: &[u8]) -> bool {
    let folder = files.keys().find_map(|name| name.split_once('/')).unwrap().0.to_owned();
    for part in parts(input) {
        let (bits, part) = choose(part, 4);
        let Some(end) = part.iter().position(|&byte| byte == 0) else { return false };
        let (name, mut contents) = (String::from_utf8_lossy(&part[..end]), part[end + 1..].to_vec());
        if name.trim_matches('.').is_empty() || name.contains('/') || name == folder {
            return false;
        }
        if bits & MENDS != 0 {
            mend(&name, &mut contents);
        }
        files.insert(
            if bits & IS_ABOVE_THE_LOG == 0 { format!("{folder}/{name}") } else { name.into() },
            contents.into(),
        );
    }
    let Some((_dirs, mut log)) = open(disk_with(&files).await).await else { return false };
    let mut from = log.start();
    while from < log.end() {
        if let Ok(Some(slice)) = log.read(from, log.end(), 500, true).await {
            _ = log.aborted_in(&slice).await;
        }
        let Ok(next) = log.scrub(from, 500).await.map(|step| step.end) else { break };
        log.record_findings();
        assert!(next > from, "the scrub stands still");
        from = next;
    }
    _ = log.offset_for_time(NOW + 1, log.end(), &Inline).await;
    log.damage().is_none() && !log.lost_synced_data()
}

pub fn target() -> Target {
    let runtime = runtime();
    let (files, mut seeds) = (runtime.block_on(written()), Vec::new());
    for (path, contents) in &files {
        let (place, name) = path.split_once('/').map_or((IS_ABOVE_THE_LOG, &path[..]), |(_, name)| (0, name));
        seeds.extend(
            [0, MENDS].map(|mends| chosen(place | mends, [name.as_bytes(), &[0], contents].concat())),
        );
    }
    let parse = move |input: &[u8]| runtime.block_on(recover(files.clone(), input));
    let words = &[".1", ".draft", ".removed", ".leaving", ".aside", "redo.1", "meta.properties"];
    Target { seeds, memory: 768 << 20, words, parse: Box::new(parse) }
}
