//! Finds offsets by time, and the age of a record, in a partition whose older records are only in the bucket.

use std::time::Duration;

use log::Timestamped;
use tokio::time::timeout;
use wire::batch::{Decompressor, batches};
use wire::inspect::Lag;
use wire::{ErrorCode, LeaderEpoch, Offset};

use super::Tiering;
use crate::replication::{Bound, FoundOffset, Isolation, Snapshot};

/// A lag in seconds is measured often, and is not worth a wait. The download goes on for the next time.
const AGE_PATIENCE: Duration = Duration::from_millis(300);

impl Tiering {
    /// As `Snapshot::lag_at`, with the age of a record that is only in the bucket.
    pub async fn lag_at(&self, own: &Snapshot, from: Offset, now_ms: Option<i64>) -> Result<Lag, ErrorCode> {
        let (lag, oldest) = (own.lag_at(from, now_ms).await?, from.max(own.start().unwrap_or_default()));
        if oldest >= own.log.start() {
            return Ok(lag);
        }
        let age_ms = async {
            let (now_ms, archive) = now_ms.zip(own.archive())?;
            let chunk = timeout(AGE_PATIENCE, self.chunk(archive, oldest..oldest.next())).await.ok()?.ok()?;
            let (bytes, _) = chunk.batches(chunk.skip_empty(oldest)..own.high_watermark, 0, true);
            let timestamp = batches(&bytes).next()?.ok()?.header.max_timestamp;
            (timestamp >= 0).then(|| (now_ms - timestamp).max(0))
        };
        Ok(Lag { age_ms: age_ms.await.unwrap_or(-1), ..lag })
    }

    /// As `Snapshot::find_offset`, over all of the partition.
    pub async fn find_offset(
        &self,
        own: &Snapshot,
        (bound, isolation): (Bound, Isolation),
        epoch: Option<LeaderEpoch>,
        decompressor: &impl Decompressor,
    ) -> Result<Option<FoundOffset>, ErrorCode> {
        let local = own.find_offset(bound, isolation, epoch, decompressor);
        if !matches!(bound, Bound::AtOrAfter(_) | Bound::LatestTimestamp) {
            return local.await;
        }
        own.check_leader(epoch)?;
        let offsets = own.start().ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?..own.log.start();
        let Some((archive, host)) = own.archive().zip(self.host.as_ref()).filter(|_| !offsets.is_empty())
        else {
            return local.await;
        };
        let (reader, archive) = (&host.reader, (archive.id, &*archive.manifest));
        let search = async |timestamp| {
            let found = reader.offset_for_time(archive, offsets.clone(), timestamp, decompressor).await;
            Ok::<_, ErrorCode>(host.finish_read(found)?.map(
                |Timestamped { offset, timestamp, leader_epoch }| FoundOffset {
                    offset,
                    timestamp: Some(timestamp),
                    leader_epoch: Some(leader_epoch),
                },
            ))
        };
        if let Bound::AtOrAfter(timestamp) = bound {
            return match search(timestamp).await? {
                None => local.await,
                found => Ok(found),
            };
        }
        let local = local.await?;
        let greatest =
            host.finish_read(reader.max_timestamp(archive, offsets.clone(), decompressor).await)?;
        if greatest >= local.and_then(|found| found.timestamp).unwrap_or(0) {
            search(greatest).await
        } else {
            Ok(local)
        }
    }
}
