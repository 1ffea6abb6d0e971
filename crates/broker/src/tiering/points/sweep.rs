//! Deletes old restore points, and the branches that only they had kept: those of deleted topics, and former ones.

use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::MirrorState;
use log::Retention;
use wire::Offset;
use wire::tiering::{ArchiveId, Manifest, PointId};

use super::{Curator, Fault, thinning};
use crate::tiering::names::{self, Version};
use crate::tiering::retention::{expired_up_to, raise_start};
use crate::tiering::{catalog, garbage};

type Branch = (ArchiveId, u32);

impl Curator {
    /// `suspects` are the branches that no point named at the last sweep. A branch goes only at the second sweep, since
    /// a point whose upload has timed out can still arrive.
    pub(super) async fn sweep(&self, suspects: &mut BTreeSet<Branch>) -> Result<(), Fault> {
        let (host, store) = (&self.host, &self.host.store);
        host.check_owner().await?;
        let mut archives = BTreeMap::<ArchiveId, Vec<Version>>::new();
        let take = |name: &str| {
            names::parse_manifest(name)
                .into_iter()
                .for_each(|(id, it)| archives.entry(id).or_default().push(it))
        };
        store.each_name(names::MANIFESTS, take).await?;
        let image = host.replicas.image();
        // A point that is being taken may name a branch that has just ended. No later point can.
        drop(self.turn.lock().await);

        let mut points = store.points().await?;
        self.confirm().await?;
        let mirrors = host.replicas.image().mirrors.clone();
        let is_being_restored =
            |id: &PointId| mirrors.values().any(|it| it.point == *id && it.state != MirrorState::Promoted);
        let surplus = thinning::surplus(&points, host.now_ms(), host.config.point_retention_ms);
        for id in surplus.into_iter().filter(|id| !is_being_restored(id)) {
            store.delete(&names::point(id)).await?;
            points.retain(|&other| other != id);
        }

        let mut ended = BTreeSet::new();
        for (&archive, versions) in &archives {
            let current =
                versions.last().filter(|_| !catalog::is_closed(&image, archive)).map(|it| it.branch);
            ended.extend(
                versions.iter().filter(|it| Some(it.branch) != current).map(|it| (archive, it.branch)),
            );
        }
        let mut unnamed = ended.clone();
        for &id in &points {
            if unnamed.is_empty() {
                break;
            }
            for topic in store.point(id).await?.topics {
                for end in topic.partitions {
                    unnamed.remove(&(ArchiveId { partition: end.partition, since: topic.since }, end.branch));
                }
            }
        }
        let doomed = BTreeSet::from_iter(unnamed.intersection(suspects).copied());
        *suspects = unnamed;

        for (archive, branch) in ended {
            let versions =
                Vec::from_iter(archives[&archive].iter().copied().filter(|it| it.branch == branch));
            if doomed.contains(&(archive, branch)) {
                // The newest goes last, or an older one would count in its place.
                for &version in &versions {
                    store.delete(&names::manifest(archive, version)).await?;
                }
            } else if !self.expire(archive, versions[versions.len() - 1]).await? {
                continue;
            }
            let is_closed = catalog::is_closed(&image, archive);
            garbage::collect(&host.reader.cache, archive, garbage::EVERYWHERE, is_closed).await?;
        }
        self.delete_strays(|archive| catalog::is_closed(&image, archive) && !archives.contains_key(&archive))
            .await
    }

    /// A restore point keeps no record that retention or a client has removed. Returns whether some have gone.
    async fn expire(&self, archive: ArchiveId, version: Version) -> Result<bool, Fault> {
        let (host, store) = (&self.host, &self.host.store);
        let former = store.manifest(archive, version).await?;
        let current =
            match store.versions(archive).await?.pop().filter(|newest| newest.branch > version.branch) {
                Some(newest) => store.manifest(archive, newest).await?,
                None => Manifest { start: Offset(0), ..former.clone() },
            };
        let retention = Retention { ms: Some(current.retention_ms).filter(|&ms| ms >= 0), bytes: None };
        let entries = [&former.sealed[..], &former.tail].concat();
        let expired =
            expired_up_to(&host.reader.cache, (archive, &former), &entries, 0, retention, host.now_ms())
                .await?;
        let start = expired.max(current.start.min(former.end()));
        if start <= former.start {
            return Ok(false);
        }
        let mut next = Manifest { sequence: former.sequence + 1, ..former };
        raise_start(&mut next, start);
        store.publish(archive, &next).await.map(|()| true)
    }

    /// Empties the folders of objects that have no manifest: an upload has arrived late, or a sweep was cut short.
    async fn delete_strays(&self, is_stray: impl Fn(ArchiveId) -> bool) -> Result<(), Fault> {
        let (cache, mut after) = (&self.host.reader.cache, String::new());
        loop {
            let (listed, has_more) = cache.store.list(names::OBJECTS, &after).await?;
            let archives = BTreeSet::from_iter(listed.iter().filter_map(|name| names::archive_of(name)));
            for archive in archives.into_iter().filter(|&archive| is_stray(archive)) {
                garbage::collect(cache, archive, garbage::EVERYWHERE, true).await?;
            }
            let Some(last) = listed.last().filter(|_| has_more) else { return Ok(()) };
            // This sorts after every object of the folder.
            let past_folder =
                names::archive_of(last).map(|archive| names::folder(names::OBJECTS, archive) + "/z");
            after = past_folder.unwrap_or_default().max(last.clone());
        }
    }
}
