//! The tree that lists an archive's objects.
//!
//! A manifest holds only the root. Whenever the root has `FANOUT` entries of one level, they go into a page in the bucket.
//! So a million objects need a root of a few KiB, and five reads find any offset. Pages never change: retention only
//! raises the manifest's start, and nobody opens an entry that ends at or below it.

use std::sync::Arc;

use bytes::Bytes;
use wire::tiering::{ArchiveId, Entry, Extent, ObjectName};
use wire::{from_bytes, to_bytes};

use super::{Cache, Fault, names};

pub const CHUNK: i8 = 0;
pub const OBJECT: i8 = 1;
pub const FANOUT: usize = 16;

/// Visits entries in the order of their offsets.
pub struct Walk {
    cache: Arc<Cache>,
    archive: ArchiveId,
    /// The next entry is last.
    ahead: Vec<Entry>,
}

impl Walk {
    pub fn new<'a>(
        cache: &Arc<Cache>,
        archive: ArchiveId,
        roots: impl IntoIterator<Item = &'a Entry, IntoIter: DoubleEndedIterator>,
    ) -> Self {
        Self { cache: cache.clone(), archive, ahead: roots.into_iter().rev().cloned().collect() }
    }

    pub fn next(&mut self) -> Option<Entry> {
        self.ahead.pop()
    }

    /// Makes the entries below `entry` the next ones.
    pub async fn open(&mut self, entry: &Entry) -> Result<(), Fault> {
        self.ahead.extend(children(&self.cache, self.archive, entry).await?.into_iter().rev());
        Ok(())
    }

    /// The next chunk that is wanted. An entry that is not wanted is not opened.
    pub async fn next_chunk(&mut self, is_wanted: impl Fn(&Entry) -> bool) -> Result<Option<Entry>, Fault> {
        while let Some(entry) = self.next() {
            match entry.level {
                _ if !is_wanted(&entry) => {}
                CHUNK => return Ok(Some(entry)),
                _ => self.open(&entry).await?,
            }
        }
        Ok(None)
    }
}

/// The entries below `parent`, without what its end has made void.
pub async fn children(cache: &Arc<Cache>, archive: ArchiveId, parent: &Entry) -> Result<Vec<Entry>, Fault> {
    let decoded = from_bytes::<Vec<Entry>>(cache.get(archive, parent).await?, 0).ok();
    // Falling levels make every walk end.
    let is_sound = |all: &Vec<Entry>| all.iter().all(|child| (CHUNK..parent.level).contains(&child.level));
    let all =
        decoded.filter(is_sound).ok_or_else(|| Fault::Damaged(names::object(archive, parent.object)))?;
    let within = all.into_iter().filter(|child| child.start < parent.end);
    Ok(within.map(|child| Entry { end: child.end.min(parent.end), ..child }).collect())
}

pub fn extent(position: u64, bytes: &[u8]) -> Extent {
    Extent { position, length: bytes.len() as u32, crc: crc32c::crc32c(bytes) }
}

/// The entry above `children`, and the list that `object` must hold at `position`.
pub fn parent(children: &[Entry], object: ObjectName, position: u64) -> (Entry, Bytes) {
    let (first, last) = (&children[0], &children[children.len() - 1]);
    let greatest = |field: fn(&Entry) -> i64| children.iter().map(field).max().unwrap_or(-1);
    let list = to_bytes(&children.to_vec(), 0);
    let entry = Entry {
        level: first.level + 1,
        object,
        extent: extent(position, &list),
        start: first.start,
        end: last.end,
        bytes: children.iter().map(|child| child.bytes).sum(),
        max_timestamp: greatest(|child| child.max_timestamp),
        newest_ms: greatest(|child| child.newest_ms),
        aborts: Vec::new(),
    };
    (entry, list)
}

/// Where a root's last entries begin, if they fill a page.
pub fn full_page(root: &[Entry]) -> Option<usize> {
    let first = root.len().checked_sub(FANOUT)?;
    (root[first].level == root[root.len() - 1].level).then_some(first)
}
