//! What the leader of a tiered partition knows of its records in the bucket.
//!
//! The log's own start is where the local records begin. The start that clients see is the manifest's, but never above
//! the log's: a record is gone only once the catalog and every electable replica agree on that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use log::{ReadError, Retention};
use tokio::sync::Notify;
use wire::tiering::{ArchiveId, Manifest};
use wire::{ErrorCode, LeaderEpoch, Offset, ProducerId};

use super::{Replica, Role, Snapshot, State};

#[derive(Clone)]
pub struct Archive {
    pub id: ArchiveId,
    pub manifest: Arc<Manifest>,
}

#[derive(Default)]
pub struct Tier {
    archive: Option<Archive>,
    /// What a client or a mirror has asked for. `wake` tells the archiver.
    wanted_start: Offset,
    wake: Arc<Notify>,
}

/// Where the records below the log's start are.
#[derive(Clone)]
pub enum Remote {
    Nowhere,
    /// The topic is tiered, and this replica follows, or has yet to hear from the catalog.
    Unknown,
    Known(Archive),
}

impl Remote {
    /// The start that clients see, if the log begins at `local`.
    pub fn start(&self, local: Offset) -> Option<Offset> {
        match self {
            Self::Nowhere => Some(local),
            Self::Unknown => Some(local).filter(|&local| local == Offset(0)),
            Self::Known(archive) => Some(archive.manifest.start.min(local)),
        }
    }
}

impl Replica {
    pub(super) fn remote(&self, state: &State) -> Remote {
        let Some(tiered) = self.config.read().tiered else { return Remote::Nowhere };
        let Role::Leader(leadership) = &state.role else { return Remote::Unknown };
        let archive = leadership.tier.as_ref().and_then(|tier| tier.archive.clone());
        archive.filter(|archive| archive.id.since == tiered.since).map_or(Remote::Unknown, Remote::Known)
    }

    /// Has a leader delete the records below `offset`, wherever they are.
    pub(super) fn want_start(&self, state: &mut State, offset: Offset) {
        let Role::Leader(leadership) = &mut state.role else { return };
        if self.config.read().tiered.is_some() {
            let tier = leadership.tier.get_or_insert_default();
            tier.wanted_start = tier.wanted_start.max(offset.min(state.high_watermark));
            tier.wake.notify_one();
        } else if leadership.rules.want_start(offset) {
            state.followers.wake(self.id);
        }
    }

    /// As `expire`, for a point that was worked out from the local log alone. It means nothing once the topic is tiered.
    pub(in crate::replication) fn expire_untiered(self: &Arc<Self>, offset: Offset) {
        self.update(|state| {
            if matches!(self.remote(state), Remote::Nowhere) {
                self.want_start(state, offset);
            }
        });
    }

    pub(crate) fn wanted_start(&self, epoch: LeaderEpoch) -> Offset {
        let mut state = self.state.lock();
        state
            .leadership(Some(epoch))
            .ok()
            .and_then(|it| it.tier.as_ref())
            .map_or(Offset(0), |tier| tier.wanted_start)
    }

    /// Takes a manifest that the catalog has committed.
    pub(crate) fn show_archive(self: &Arc<Self>, epoch: LeaderEpoch, archive: Archive, wake: Arc<Notify>) {
        self.update(|state| {
            if let Ok(leadership) = state.leadership(Some(epoch)) {
                let tier = leadership.tier.get_or_insert_default();
                (tier.archive, tier.wake) = (Some(archive), wake);
                state.consumers.wake(self.id);
            }
        });
    }

    /// Frees the disks of the records below `offset`. They are in the bucket, or below the manifest's start.
    pub(crate) fn evict(self: &Arc<Self>, epoch: LeaderEpoch, offset: Offset) {
        self.update(|state| {
            if state.leadership(Some(epoch)).is_ok_and(|leadership| leadership.rules.want_start(offset)) {
                state.followers.wake(self.id);
            }
        });
    }
}

impl Snapshot {
    /// A leader compacts nothing that the bucket still needs. A restore point would otherwise lack an old value, and end
    /// before the new one.
    pub(in crate::replication) fn awaits_upload_from(&self) -> Offset {
        let is_uploading = self.replica.config().tiered.is_some_and(|tiered| !tiered.is_copy_disabled);
        match is_uploading && self.check_leader(None).is_ok() {
            true => self.archive().map_or(Offset(0), |archive| archive.manifest.end()),
            false => Offset(i64::MAX),
        }
    }

    /// The start that the limits call for in the local log. It is at most `below`, or else the log's start.
    pub(crate) async fn retention_point(&self, retention: Retention, below: Offset) -> Offset {
        let point = self.log.retention_point(retention, below, self.replica.shared.now_ms());
        let Some(kept_bytes) = retention.bytes else { return point };
        let inside = self.log.trim_point(kept_bytes, below).await.map_err(Into::into);
        // Whole segments can go even if the first cannot be read.
        point.max(self.replica.finish_read(&self.log, inside).ok().flatten().unwrap_or(point))
    }

    /// The first offset that a limit of `kept_bytes` is sure to keep in the local log.
    pub async fn surplus_end(&self, kept_bytes: u64) -> Result<Offset, ErrorCode> {
        self.replica.finish_read(&self.log, self.log.surplus_end(kept_bytes).await.map_err(Into::into))
    }

    pub(crate) async fn bytes_between(&self, offsets: Range<Offset>) -> Result<u64, ErrorCode> {
        if offsets.is_empty() {
            return Ok(0);
        }
        let count = async {
            Ok(self
                .log
                .bytes_from(offsets.start)
                .await?
                .saturating_sub(self.log.bytes_from(offsets.end).await?))
        };
        self.replica.finish_read(&self.log, count.await)
    }

    /// Checked batches of one segment, at least one, and perhaps the markers of their aborted transactions.
    pub(crate) async fn read_for_archive(
        &self,
        offsets: Range<Offset>,
        max_bytes: usize,
        lists_aborts: bool,
    ) -> Result<(Bytes, BTreeMap<(Offset, ProducerId), Offset>), ErrorCode> {
        let read = async {
            let slice = self
                .log
                .read(offsets.start, offsets.end, max_bytes, true)
                .await?
                .ok_or(ReadError::Damaged)?;
            let bytes = self.replica.unless_damaged(slice.read().await)?;
            Ok((
                bytes,
                if lists_aborts { self.log.abort_markers_for(&slice).await? } else { BTreeMap::new() },
            ))
        };
        self.replica.finish_read(&self.log, read.await)
    }
}
