//! Finds offsets by time in a partition whose older records are only in the bucket.

use log::Timestamped;
use wire::batch::Decompressor;
use wire::{ErrorCode, LeaderEpoch};

use super::Tiering;
use crate::replication::{Bound, FoundOffset, Isolation, Snapshot};

impl Tiering {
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
