//! Deletes the objects that no manifest lists: expired, replaced, or left by an upload that failed.
//!
//! An object's name has the sequence number of the manifest at its upload, and only the next manifest can take it in. So
//! once a later manifest lacks the object, every manifest to come lacks it too. That needs no clock and no lock, and holds
//! even if a deposed leader does the deleting.

use std::ops::Range;
use std::sync::Arc;

use wire::Offset;
use wire::tiering::{ArchiveId, Manifest, ObjectName};

use super::store::newest_by_branch;
use super::tree::{OBJECT, Walk};
use super::{Cache, Fault, names};

pub const EVERYWHERE: Range<Offset> = Offset(0)..Offset(i64::MAX);

/// Looks at the objects that begin among `starts`. If the archive `is_closed`, no manifest will take in any more.
pub async fn collect(
    cache: &Arc<Cache>,
    archive: ArchiveId,
    starts: Range<Offset>,
    is_closed: bool,
) -> Result<(), Fault> {
    let store = &cache.store;
    let versions = store.versions(archive).await?;
    let newest = newest_by_branch(&versions);
    let mut manifests = Vec::new();
    for &version in newest.values() {
        manifests.push(store.manifest(archive, version).await?);
    }
    let outdated = versions.iter().filter(|&version| newest[&version.branch] != *version);
    store.delete_all(outdated.map(|&version| names::manifest(archive, version)).collect()).await?;

    let decided_below = if is_closed { u64::MAX } else { manifests.last().map_or(0, |it| it.sequence) };
    let (folder, mut after) =
        (names::folder(names::OBJECTS, archive), names::before_objects(archive, starts.start));
    loop {
        let (mut listed, has_more) = store.list(&folder, &after).await?;
        let mut garbage = Vec::new();
        for object in listed.iter().filter_map(|name| names::parse_object(name)) {
            if object.start < starts.end
                && object.base < decided_below
                && !is_listed(cache, archive, &manifests, object).await?
            {
                garbage.push(names::object(archive, object));
            }
        }
        store.delete_all(garbage).await?;
        match listed.pop().filter(|last| has_more && *last < names::before_objects(archive, starts.end)) {
            Some(last) => after = last,
            None => return Ok(()),
        }
    }
}

async fn is_listed(
    cache: &Arc<Cache>,
    archive: ArchiveId,
    manifests: &[Manifest],
    object: ObjectName,
) -> Result<bool, Fault> {
    for manifest in manifests {
        let roots = manifest.sealed.iter().chain(&manifest.tail);
        let mut walk =
            Walk::new(cache, archive, roots.filter(|it| (it.start..it.end).contains(&object.start)));
        while let Some(entry) = walk.next() {
            if entry.end <= manifest.start || !(entry.start..entry.end).contains(&object.start) {
                continue;
            }
            if entry.object == object {
                return Ok(true);
            }
            if entry.level > OBJECT {
                walk.open(&entry).await?;
            }
        }
    }
    Ok(false)
}
