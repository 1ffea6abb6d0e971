//! The names of a bucket's objects. Numbers have a fixed width, so that names sort as their numbers do.

use wire::peer::CoordinatorPosition;
use wire::tiering::{ArchiveId, ObjectName, PointId};
use wire::{LeaderEpoch, Offset, PartitionId, TopicId, Uuid};

pub const OWNERS: &str = "owner";
pub const POINTS: &str = "points";
pub const MANIFESTS: &str = "manifests";
pub const OBJECTS: &str = "objects";

/// One published manifest of an archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub branch: u32,
    pub sequence: u64,
}

pub fn owner(origin: Uuid) -> String {
    format!("{OWNERS}/{:032x}", origin.0)
}

/// `kind` is `MANIFESTS` or `OBJECTS`. The topic id is in hex, since some file systems ignore case.
pub fn folder(kind: &str, ArchiveId { partition, since }: ArchiveId) -> String {
    format!("{kind}/{:032x}-{since}-{}", partition.topic.0.0, partition.index)
}

pub fn manifest(archive: ArchiveId, Version { branch, sequence }: Version) -> String {
    format!("{}/{branch:010}-{sequence:020}", folder(MANIFESTS, archive))
}

pub fn object(archive: ArchiveId, ObjectName { start, base, salt }: ObjectName) -> String {
    format!("{}-{base}-{salt}", before_objects(archive, start))
}

/// Sorts just before the objects that begin at `start`.
pub fn before_objects(archive: ArchiveId, start: Offset) -> String {
    format!("{}/{:020}", folder(OBJECTS, archive), start.0)
}

pub fn point(PointId { position, time_ms, is_manual }: PointId) -> String {
    let kind = if is_manual { "manual" } else { "timed" };
    format!("{POINTS}/{:010}-{:020}-{time_ms}-{kind}", position.epoch.0, position.offset.0)
}

/// The parts of a name's last segment.
fn parts<const N: usize>(name: &str) -> Option<[&str; N]> {
    Vec::from_iter(name.rsplit('/').next()?.split('-')).try_into().ok()
}

/// The archive in whose folder `name` lies.
pub fn archive_of(name: &str) -> Option<ArchiveId> {
    let [topic, since, index] = parts(name.split('/').nth(1)?)?;
    let topic = TopicId(Uuid(u128::from_str_radix(topic, 16).ok()?));
    Some(ArchiveId {
        partition: PartitionId { topic, index: index.parse().ok()? },
        since: since.parse().ok()?,
    })
}

// Each of these ignores a name that this cluster would not have written, so that nobody else's file is ever deleted.

pub fn parse_manifest(name: &str) -> Option<(ArchiveId, Version)> {
    let [branch, sequence] = parts(name)?;
    let version = Version { branch: branch.parse().ok()?, sequence: sequence.parse().ok()? };
    Some((archive_of(name)?, version)).filter(|&(archive, version)| manifest(archive, version) == name)
}

pub fn parse_object(name: &str) -> Option<ObjectName> {
    let [start, base, salt] = parts(name)?;
    let parsed =
        ObjectName { start: Offset(start.parse().ok()?), base: base.parse().ok()?, salt: salt.parse().ok()? };
    (object(archive_of(name)?, parsed) == name).then_some(parsed)
}

pub fn parse_point(name: &str) -> Option<PointId> {
    let [epoch, offset, time_ms, kind] = parts(name)?;
    let position =
        CoordinatorPosition { epoch: LeaderEpoch(epoch.parse().ok()?), offset: Offset(offset.parse().ok()?) };
    Some(PointId { position, time_ms: time_ms.parse().ok()?, is_manual: kind == "manual" })
        .filter(|&id| point(id) == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_back_and_strangers_are_not() {
        let archive = ArchiveId { partition: PartitionId { topic: TopicId(Uuid(77)), index: 3 }, since: 9 };
        let (name, version) =
            (ObjectName { start: Offset(5), base: 2, salt: 8 }, Version { branch: 1, sequence: 4 });
        let id = PointId { time_ms: 1000, is_manual: true, ..PointId::default() };
        assert_eq!(parse_object(&object(archive, name)), Some(name));
        assert_eq!(parse_manifest(&manifest(archive, version)), Some((archive, version)));
        assert_eq!(parse_point(&point(id)), Some(id));

        assert_eq!(parse_object(&object(archive, name).replace("-3/", "-3/copy/")), None);
        assert_eq!(parse_manifest(&format!("{}/1-4", folder(MANIFESTS, archive))), None);
        assert_eq!(parse_point(&(point(id) + ".bak")), None);
    }
}
