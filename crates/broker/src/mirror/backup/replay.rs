//! One partition's records in a bucket, up to the restore point that the mirror is at.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::timeout;
use wire::batch::Shape;
use wire::kafka::PartitionData;
use wire::tiering::{ArchiveId, Manifest, PointId};
use wire::{ErrorCode, LeaderEpoch, Offset, Records};

use super::Backup;
use crate::mirror::client::Route;
use crate::mirror::lane::{Fetched, ROOM_BYTES};
use crate::mirror::trouble::Trouble;
use crate::tiering::{Fault, newest_by_branch};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// It keeps its manifest, which the source may replace. A failed read ends it, and the next one reads the new manifest.
pub struct Replay {
    backup: Arc<Backup>,
    manifest: Mutex<Option<(ArchiveId, Arc<Manifest>)>>,
    /// The point that the last answer came from.
    told: Mutex<Option<PointId>>,
}

/// What the bucket has for the partition.
struct Holdings {
    point: PointId,
    archive: ArchiveId,
    manifest: Arc<Manifest>,
    offsets: Range<Offset>,
}

impl Replay {
    pub fn new(backup: Arc<Backup>) -> Self {
        Self { backup, manifest: Mutex::default(), told: Mutex::default() }
    }

    async fn holdings(&self, route: &Route) -> Result<Holdings, Trouble> {
        let (point, store) = (self.backup.point().await?, &self.backup.store);
        let (archive, end) = point.end(route)?;
        let suffices = |manifest: &Manifest| manifest.branch == end.branch && manifest.end() >= end.end;
        let kept =
            self.manifest.lock().clone().filter(|(known, manifest)| *known == archive && suffices(manifest));
        let manifest = match kept {
            Some((_, manifest)) => manifest,
            None => {
                let missing = || Fault::Missing("the partition's records for the restore point".into());
                let version = newest_by_branch(&store.versions(archive).await?)
                    .remove(&end.branch)
                    .ok_or_else(missing)?;
                let manifest =
                    Some(store.manifest(archive, version).await?).filter(suffices).ok_or_else(missing)?;
                self.manifest.lock().insert((archive, Arc::new(manifest))).1.clone()
            }
        };
        let offsets = manifest.start.max(end.start).min(end.end)..end.end;
        Ok(Holdings { point: point.id, archive, manifest, offsets })
    }

    pub async fn log_start(&self, route: &Route) -> Result<Offset, Trouble> {
        Ok(self.holdings(route).await?.offsets.start)
    }

    pub async fn end_of_epoch(
        &self,
        route: &Route,
        epoch: LeaderEpoch,
    ) -> Result<(LeaderEpoch, Offset), Trouble> {
        let Holdings { manifest, offsets, .. } = self.holdings(route).await?;
        let (found, next) = manifest.end_of_epoch(epoch);
        Ok((found.unwrap_or(epoch), next.map_or(offsets.end, |next| next.min(offsets.end))))
    }

    pub async fn read(&self, route: &Route, offset: Offset) -> Result<Bytes, Trouble> {
        let holdings = self.holdings(route).await?;
        match holdings.offsets.contains(&offset) {
            true => self.batches(&holdings, offset).await,
            false => Err(Trouble::passing("the source has deleted the records meanwhile")),
        }
    }

    async fn batches(&self, holdings: &Holdings, offset: Offset) -> Result<Bytes, Trouble> {
        let Holdings { archive, manifest, offsets, .. } = holdings;
        let chunk = self.backup.reader.chunk(*archive, manifest, offset..offsets.end).await?;
        let Some(chunk) = chunk.filter(|chunk| chunk.entry.start < offsets.end) else {
            // The source has lost these records.
            return Ok(
                Shape::filler(offset..offsets.end.min(offset + Shape::MAX_SPAN), LeaderEpoch(-1)).into()
            );
        };
        let (bytes, _) = chunk.batches(offset..offsets.end, usize::MAX, true);
        Ok(Some(bytes)
            .filter(|bytes| !bytes.is_empty())
            .ok_or_else(|| Fault::Damaged(format!("offset {offset}")))?)
    }

    pub async fn fetch(&self, route: &Route, offset: Offset) -> Result<Fetched, Trouble> {
        let (host, mut holdings) = (&self.backup.host, self.holdings(route).await?);
        if offset == holdings.offsets.end && *self.told.lock() == Some(holdings.point) {
            let (mut images, name) =
                (host.replicas.images(), self.backup.mirror.as_deref().unwrap_or_default());
            let moved =
                images.wait_for(|image| image.mirrors.get(name).is_some_and(|it| it.point != holdings.point));
            _ = timeout(LONGEST_WAIT, moved).await;
            holdings = self.holdings(route).await?;
        }
        *self.told.lock() = Some(holdings.point);
        let Range { start, end } = holdings.offsets;
        let mut data =
            PartitionData { high_watermark: Some(end), log_start_offset: Some(start), ..Default::default() };
        if holdings.offsets.contains(&offset) {
            data.records = Records::Memory(self.batches(&holdings, offset).await?);
            self.backup.pace.admit(data.records.len()).await;
        } else if offset != end {
            data.error_code = ErrorCode::OFFSET_OUT_OF_RANGE;
        }
        let room = host.room.clone().acquire_many_owned(data.records.len().min(ROOM_BYTES) as u32).await;
        let room = Arc::new(room.expect("the semaphore is never closed"));
        Ok(Fetched { data, asked_ms: holdings.point.time_ms, room })
    }
}
