//! Which of an archive's records have expired.

use std::sync::Arc;

use log::Retention;
use wire::Offset;
use wire::tiering::{ArchiveId, Entry, Manifest};

use super::tree::{OBJECT, Walk};
use super::{Cache, Fault};

/// The start that the limits call for, if `entries` of `manifest` are followed by `later_bytes` on the disk. No object
/// spans two segments, so this is at least as exact as for a log on disk.
pub async fn expired_up_to(
    cache: &Arc<Cache>,
    (archive, manifest): (ArchiveId, &Manifest),
    entries: &[Entry],
    later_bytes: u64,
    retention: Retention,
    now_ms: i64,
) -> Result<Offset, Fault> {
    let (mut walk, mut point) = (Walk::new(cache, archive, entries), manifest.start);
    let mut size = entries.iter().fold(later_bytes, |sum, entry| sum.saturating_add(entry.bytes));
    let has_limit = retention.ms.is_some() || retention.bytes.is_some_and(|bytes| size >= bytes);
    while let Some(entry) = walk.next().filter(|_| has_limit) {
        let rest = size.saturating_sub(entry.bytes);
        let is_expired = retention.ms.is_some_and(|ms| now_ms.saturating_sub(entry.newest_ms) > ms);
        let is_surplus = retention.bytes.is_some_and(|bytes| rest >= bytes);
        if is_expired || is_surplus || entry.end <= point {
            (size, point) = (rest, point.max(entry.end));
        } else if entry.level > OBJECT {
            walk.open(&entry).await?;
        } else {
            break;
        }
    }
    Ok(point)
}

/// Drops what lies below `start`.
pub fn raise_start(manifest: &mut Manifest, start: Offset) {
    let start = manifest.start.max(start);
    manifest.start = start;
    manifest.sealed.retain(|entry| entry.end > start);
    manifest.tail.retain(|entry| entry.end > start);
    let begun = manifest.epochs.partition_point(|&(_, at)| at <= start);
    manifest.epochs.drain(..begun.saturating_sub(1));
}
