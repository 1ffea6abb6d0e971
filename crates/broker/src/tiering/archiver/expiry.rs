//! How an archiver raises a partition's start, and frees the disks of what the bucket holds.

use cluster::config::TopicConfig;
use log::Retention;
use wire::Offset;
use wire::tiering::Manifest;

use super::{Archiver, Fault, unreadable};
use crate::replication::Snapshot;
use crate::tiering::retention::{expired_up_to, raise_start};

const NO_LIMIT: Retention = Retention { ms: None, bytes: None };

/// A mirror's copy takes its start from its source.
fn retention(config: &TopicConfig, own: &Snapshot) -> Retention {
    let deletes = config.deletes && !own.partition.lineage.is_copy();
    if deletes { Retention { ms: config.retention_ms, bytes: config.retention_bytes } } else { NO_LIMIT }
}

impl Archiver {
    async fn commit_start(&mut self, start: Offset, retention_ms: i64) -> Result<(), Fault> {
        if start > self.manifest.start || retention_ms != self.manifest.retention_ms {
            let mut next = Manifest { retention_ms, ..Manifest::clone(&self.manifest) };
            raise_start(&mut next, start);
            self.garbage.below_start = true;
            self.commit(next).await?;
        }
        self.replica.evict(self.epoch, self.manifest.start);
        Ok(())
    }

    /// For DeleteRecords, and for a mirror.
    pub(super) async fn take_wanted_start(&mut self) -> Result<(), Fault> {
        self.commit_start(self.replica.wanted_start(self.epoch), self.manifest.retention_ms).await
    }

    /// Where the log would begin on the disks, if the bucket held all below `below`.
    pub(super) async fn local_point(&self, own: &Snapshot, below: Offset) -> Result<Offset, Fault> {
        let (_, tiered) = self.settings()?;
        let stays_whole = self.manifest.is_compacted || tiered.is_copy_disabled;
        let local = Retention { ms: tiered.local_retention_ms, bytes: tiered.local_retention_bytes };
        Ok(own.retention_point(if stays_whole { NO_LIMIT } else { local }, below).await)
    }

    pub(super) async fn evict(&self) -> Result<(), Fault> {
        // With only what the bucket's own manifest lists, not even the loss of the catalog costs a record.
        let published_end = self.desk.published.borrow().as_ref().map_or(Offset(0), |it| it.sealed_end());
        let below = published_end.min(self.manifest.sealed_end());
        self.replica.evict(self.epoch, self.local_point(&self.own()?, below).await?);
        Ok(())
    }

    /// Each byte counts once: those of the sealed objects, and then those of the log beyond them.
    pub(super) async fn apply_retention(&mut self) -> Result<(), Fault> {
        let (own, (config, _), manifest) = (self.own()?, self.settings()?, &self.manifest);
        let (retention, sealed_end) = (retention(&config, &own), manifest.sealed_end());
        let mut start = manifest.start;
        if !manifest.is_compacted {
            let later_bytes = own.bytes_between(sealed_end..own.high_watermark).await.map_err(unreadable)?;
            let (cache, now_ms) = (&self.host.reader.cache, self.host.now_ms());
            start = expired_up_to(
                cache,
                (self.archive, manifest),
                &manifest.sealed,
                later_bytes,
                retention,
                now_ms,
            )
            .await?;
        }
        if manifest.is_compacted || start >= sealed_end {
            // Records that are not committed may yet be lost, and must not push others out.
            let uncommitted =
                own.bytes_between(own.high_watermark..own.log.end()).await.map_err(unreadable)?;
            let retention = Retention {
                bytes: retention.bytes.map(|bytes| bytes.saturating_add(uncommitted)),
                ..retention
            };
            start = start.max(own.retention_point(retention, own.high_watermark).await);
        }
        self.commit_start(start, retention.ms.unwrap_or(-1)).await
    }
}
