//! What an archiver does when its archive no longer continues its log.
//!
//! It begins a new branch. The former branch keeps its manifest, and so its objects, while a restore point names it.

use cluster::config::TopicConfig;
use wire::Offset;
use wire::tiering::Manifest;

use super::upload::OBJECT_BYTES;
use super::{Archiver, Fault};
use crate::replication::Snapshot;
use crate::tiering::names::Version;
use crate::tiering::tree::{self, OBJECT};

impl Archiver {
    /// An empty branch that follows `former`, and begins where the log does.
    pub(super) fn new_branch(&self, former: &Manifest) -> Result<Manifest, Fault> {
        let (own, (config, _), now_ms) = (self.own()?, self.settings()?, self.host.now_ms());
        Ok(Manifest {
            branch: former.branch + 1,
            written_in: self.epoch,
            start: own.log.start().max(former.start),
            has_caught_up: former.has_caught_up,
            is_compacted: config.compacted,
            clean_to: own.log.compaction().cleaner_checkpoint,
            began_ms: now_ms,
            level_ms: now_ms,
            ..Manifest::default()
        })
    }

    /// Takes over the bucket's manifest if the catalog has lost that commit, as an unclean election there can cause.
    /// Otherwise the objects that only the bucket's manifest lists would pass for garbage.
    pub(super) async fn catch_up_with_bucket(&mut self) -> Result<(), Fault> {
        if self.has_seen_bucket {
            return Ok(());
        }
        let own = Version { branch: self.manifest.branch, sequence: self.manifest.sequence };
        if let Some(newest) = self.host.store.versions(self.archive).await?.pop()
            && (newest >= own || newest.sequence >= own.sequence)
        {
            let published = self.host.store.manifest(self.archive, newest).await?;
            if published != *self.manifest {
                tracing::warn!(
                    "{}: the bucket's list of objects is ahead of the cluster's",
                    self.replica.name
                );
                self.is_matched = false;
                self.commit(published).await?;
            }
        }
        self.has_seen_bucket = true;
        Ok(())
    }

    /// Where the log parts from the archive, if it does. Only the loss of committed records can cause that (KIP-101).
    pub(super) fn shared_end(&self) -> Result<Option<Offset>, Fault> {
        let (own, manifest) = (self.own()?, &self.manifest);
        let (log, end) = (&own.log, manifest.end());
        let span_ends = manifest.epochs.iter().skip(1).map(|&(_, start)| start).chain([end]);
        let lowest = log.start().max(manifest.start);
        let spans = manifest.epochs.iter().zip(span_ends).filter(|&(_, span_end)| span_end > lowest);
        let mut partings = spans.filter_map(|(&(epoch, start), span_end)| match log.end_of_epoch(epoch) {
            (Some(found), found_end) if found == epoch => (found_end < span_end).then_some(found_end),
            (_, found_end) => Some(found_end.min(start)),
        });
        // This also covers a start that has passed the last upload.
        let (_, known_end) = log.end_of_epoch(manifest.written_in);
        let parting = partings.next().into_iter().chain((known_end < end).then_some(known_end)).min();
        // The outcome of a transaction that is open again may differ from the one that the archive has noted.
        Ok(parting
            .map(|parting| parting.min(own.last_stable).max(log.start()))
            .filter(|&shared| shared < end))
    }

    pub(super) async fn branch_if_due(&mut self) -> Result<(), Fault> {
        let shared_end = if self.is_matched { None } else { self.shared_end()? };
        let next = match shared_end {
            Some(end) if self.manifest.is_compacted => self.new_branch(&Manifest {
                start: self.manifest.start.min(end),
                ..Manifest::clone(&self.manifest)
            })?,
            Some(end) => self.cut(end).await?,
            None if self.manifest.is_compacted && self.is_outdated()? => self.new_branch(&self.manifest)?,
            None => {
                self.is_matched = true;
                return Ok(());
            }
        };
        // No manifest that a deposed leader publishes late may become the former branch's newest.
        self.host.store.publish(self.archive, &self.manifest).await?;
        if let Some(end) = shared_end {
            tracing::warn!(
                "{}: the bucket's records from offset {end} on are no longer in the log",
                self.replica.name
            );
        }
        self.commit(Manifest { written_in: self.epoch, ..next }).await?;
        self.is_matched = true;
        Ok(())
    }

    /// A branch with the records below `end`.
    async fn cut(&self, end: Offset) -> Result<Manifest, Fault> {
        let mut next = Manifest::clone(&self.manifest);
        (next.branch, next.start) = (next.branch + 1, next.start.min(end));
        next.tail.clear();
        next.epochs.retain(|&(_, start)| start < end);
        while let Some(mut last) = next.sealed.pop_if(|last| last.end > end) {
            if last.start >= end || end == next.start {
                continue;
            }
            if last.level > OBJECT {
                let children = tree::children(&self.host.reader.cache, self.archive, &last).await?;
                next.sealed.extend(children.into_iter().filter(|child| child.end > next.start));
            } else {
                // Counting too few bytes only makes retention keep more.
                (last.end, last.bytes) = (end, 0);
                next.sealed.push(last);
            }
        }
        Ok(next)
    }

    /// Whether the cleaner may have removed a tombstone or a marker that the archive needs. Those were all written, or
    /// first cleaned, after the archive was last level, and stay for delete.retention.ms. Half of that allows for clocks.
    pub(super) fn may_lack_tombstones(&self, own: &Snapshot, config: &TopicConfig) -> bool {
        let manifest = &self.manifest;
        let trailed_ms = self.host.now_ms() - self.level_ms.max(manifest.level_ms);
        manifest.is_compacted
            && manifest.start < manifest.end()
            && own.log.compaction().tombstone_removal > manifest.end().max(manifest.clean_to)
            && !(0..config.delete_retention_ms / 2).contains(&trailed_ms)
    }

    /// Whether a compacted log should be uploaded anew.
    fn is_outdated(&self) -> Result<bool, Fault> {
        let (own, (config, tiered), manifest) = (self.own()?, self.settings()?, &self.manifest);
        let (compaction, now_ms) = (own.log.compaction(), self.host.now_ms());
        let is_bloated = manifest.bytes() > own.log.size() * 2 + config.segment_bytes.min(OBJECT_BYTES);
        // A deleted key must leave the bucket too.
        let is_old = now_ms - manifest.began_ms > self.host.config.point_retention_ms
            && compaction.cleaner_checkpoint > manifest.clean_to;
        let is_worth_it = self.may_lack_tombstones(&own, &config)
            || is_bloated
            || is_old && manifest.end() >= compaction.cleaner_checkpoint;
        Ok(!config.compacted || is_worth_it && !tiered.is_copy_disabled)
    }
}
