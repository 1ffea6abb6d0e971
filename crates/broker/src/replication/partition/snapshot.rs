//! A replica at one moment. Whatever works on a snapshot holds no lock, however long it takes.

use std::sync::Arc;

use bytes::Bytes;
use cluster::metadata::Partition;
use log::{CopySlice, ReadError, View};
use wire::batch::{self, BatchHeader, Decompressor, HEADER_SIZE};
use wire::inspect::{FingerprintResponse, Lag, ReplicaDescription};
use wire::kafka::ProducerState;
use wire::peer::ReadCopyResponse;
use wire::platform::BadSector;
use wire::{ErrorCode, LeaderEpoch, Offset, Records};

use super::tier::Remote;
use super::{Archive, Isolation, Replica, check_epoch};
use crate::replication::rules::foreign::end_of_foreign;

const STEP_BYTES: usize = 1 << 20;
/// Transaction markers do not count as lag. This bounds the search for a record among markers.
const MAX_MARKERS: usize = 16;

pub struct Snapshot {
    pub(in crate::replication) replica: Arc<Replica>,
    pub log: Arc<View>,
    pub(crate) partition: Arc<Partition>,
    pub(in crate::replication) serving: Serving,
    pub(crate) high_watermark: Offset,
    pub(crate) last_stable: Offset,
    pub(super) remote: Remote,
}

/// A replica's role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serving {
    Idle,
    Leader { knows_high_watermark: bool },
    Follower,
    Closed,
}

/// An offset that a client can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Earliest,
    EarliestLocal,
    /// The last offset that consumers can read from the bucket, and the one after it.
    LatestTiered,
    EarliestPending,
    Latest,
    LatestTimestamp,
    AtOrAfter(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct FoundOffset {
    pub offset: Offset,
    /// Set if the client asked by time.
    pub timestamp: Option<i64>,
    pub leader_epoch: Option<LeaderEpoch>,
}

impl Snapshot {
    /// The start that clients see. For a tiered partition only the leader knows it, from a moment after its election.
    pub fn start(&self) -> Option<Offset> {
        self.remote.start(self.log.start())
    }

    pub(crate) fn archive(&self) -> Option<&Archive> {
        if let Remote::Known(archive) = &self.remote { Some(archive) } else { None }
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        match self.archive().filter(|_| offset < self.log.start()) {
            Some(archive) => archive.manifest.epoch_at(offset),
            None => self.log.epoch_at(offset),
        }
    }

    /// Fails if the replica's disk has failed.
    pub fn check_disk(&self) -> Result<(), ErrorCode> {
        check_epoch(&self.log, &self.partition, None)
    }

    /// Fails unless the replica leads, in `epoch` if that is given.
    pub(crate) fn check_leader(&self, epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        check_epoch(&self.log, &self.partition, epoch)?;
        if matches!(self.serving, Serving::Leader { .. }) {
            Ok(())
        } else {
            Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)
        }
    }

    pub(crate) fn certain_high_watermark(&self, epoch: LeaderEpoch) -> Option<Offset> {
        self.check_leader(Some(epoch)).ok()?;
        (self.serving == Serving::Leader { knows_high_watermark: true }).then_some(self.high_watermark)
    }

    /// A search by time covers only the local records; `Tiering::find_offset` adds the others.
    pub async fn find_offset(
        &self,
        bound: Bound,
        isolation: Isolation,
        epoch: Option<LeaderEpoch>,
        decompressor: &impl Decompressor,
    ) -> Result<Option<FoundOffset>, ErrorCode> {
        self.check_leader(epoch)?;
        let log = &self.log;
        let is_certain = self.serving == Serving::Leader { knows_high_watermark: true };
        let end = if isolation == Isolation::Committed { self.last_stable } else { self.high_watermark };
        let current = Some(self.partition.leader_epoch);
        let untimed = |offset, leader_epoch| Ok(Some(FoundOffset { offset, timestamp: None, leader_epoch }));
        let searched = match bound {
            Bound::Earliest => {
                let start = self.start().ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?;
                return untimed(start, self.epoch_at(start).or(current));
            }
            Bound::EarliestLocal => return untimed(log.start(), log.epoch_at(log.start()).or(current)),
            Bound::LatestTiered | Bound::EarliestPending => {
                let end = match &self.remote {
                    Remote::Unknown => return Err(ErrorCode::OFFSET_NOT_AVAILABLE),
                    Remote::Known(Archive { manifest, .. }) if !manifest.sealed.is_empty() => {
                        manifest.sealed_end()
                    }
                    Remote::Known(_) | Remote::Nowhere => return Ok(None),
                };
                let offset = if bound == Bound::LatestTiered { end + -1 } else { end };
                return untimed(offset, self.epoch_at(offset).or(current));
            }
            Bound::Latest | Bound::LatestTimestamp if !is_certain => {
                return Err(ErrorCode::OFFSET_NOT_AVAILABLE);
            }
            Bound::Latest => return untimed(end, current),
            Bound::LatestTimestamp => log.offset_of_max_timestamp(end, decompressor).await,
            Bound::AtOrAfter(timestamp) => log.offset_for_time(timestamp, end, decompressor).await,
        };
        match self.replica.finish_read(log, searched)? {
            None if !is_certain => Err(ErrorCode::OFFSET_NOT_AVAILABLE),
            None => Ok(None),
            Some(record) => Ok(Some(FoundOffset {
                offset: record.offset,
                timestamp: Some(record.timestamp),
                leader_epoch: Some(record.leader_epoch),
            })),
        }
    }

    /// Where the epoch `asked` ends, so that a consumer can tell whether what it has read was overwritten (KIP-320).
    pub fn end_of_epoch(
        &self,
        asked: Option<LeaderEpoch>,
        epoch: Option<LeaderEpoch>,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
        self.check_leader(epoch)?;
        let current = self.partition.leader_epoch;
        Ok(asked.filter(|&asked| asked <= current).map(|asked| {
            if let Some(end) = end_of_foreign(&*self.log, &self.partition.lineage, asked) {
                return (asked, end);
            }
            let (found, end) = match (self.log.end_of_epoch(asked), self.archive()) {
                ((None, end), Some(archive)) => {
                    let (found, next) = archive.manifest.end_of_epoch(asked);
                    (found, next.map_or(end, |next| next.min(end)))
                }
                (known, _) => known,
            };
            (found.filter(|_| asked < current).unwrap_or(asked), end)
        }))
    }

    /// The producers that the replica knows now (KIP-664). Any replica answers, from its own log.
    pub async fn producers(&self, now_ms: i64) -> Result<Vec<ProducerState>, ErrorCode> {
        self.check_disk()?;
        Ok(self.replica.with_log(|log| log.producers().describe(log.producers_expire_before(now_ms))).await)
    }

    pub fn describe(&self) -> ReplicaDescription {
        ReplicaDescription {
            partition: self.replica.id,
            log_start: self.log.start(),
            log_end: self.log.end(),
            high_watermark: self.high_watermark,
            size_bytes: self.log.size(),
            problem: self.problem(),
            last_epoch: self.log.last_epoch(),
            compacted_to: self.log.compaction().rewritten,
            tiered_start: self.archive().and(self.start()),
            tiered_bytes: self.archive().map_or(0, |archive| archive.manifest.bytes()),
            ..ReplicaDescription::default()
        }
    }

    /// Why the replica cannot do all its work, if it cannot.
    fn problem(&self) -> Option<String> {
        let dir = self.log.dir();
        if dir.is_failed() {
            Some(format!("{} has failed; mend or replace it, and restart the broker", dir.path().display()))
        } else if let Some(damage) = self.log.damage() {
            let last = damage.end + -1;
            Some(format!(
                "offsets {} to {last} are damaged, and no replica has given a good copy yet",
                damage.start
            ))
        } else {
            dir.is_full().then(|| format!("{} is nearly full; free some space", dir.path().display()))
        }
    }

    /// How far behind a consumer is whose next offset is `from`. The age is measured only if `now_ms` is given.
    pub async fn lag_at(&self, from: Offset, now_ms: Option<i64>) -> Result<Lag, ErrorCode> {
        self.check_leader(None)?;
        let oldest = from.max(self.log.start());
        let age_ms = async { self.age_ms(oldest, now_ms?).await }.await.unwrap_or(-1);
        let records =
            (self.high_watermark - if from.0 < 0 { self.start().unwrap_or(oldest) } else { from }).max(0);
        Ok(Lag {
            error_code: ErrorCode::NONE,
            high_watermark: self.high_watermark,
            records,
            age_ms,
            is_beyond_end: from > self.log.end(),
        })
    }

    async fn age_ms(&self, mut from: Offset, now_ms: i64) -> Option<i64> {
        for _ in 0..MAX_MARKERS {
            let Some(slice) = self.log.read(from, self.high_watermark, 0, true).await.ok()? else {
                return Some(0);
            };
            let bytes = slice.range.file.read_at(slice.range.position, HEADER_SIZE).await.ok()?;
            let header = BatchHeader::parse(bytes.first_chunk()?).ok()?;
            if !header.is_control {
                return (header.max_timestamp >= 0).then(|| (now_ms - header.max_timestamp).max(0));
            }
            from = header.end_offset();
        }
        None
    }

    /// Checksums of committed batches from `from` on, by which replicas are compared.
    pub async fn fingerprint(&self, from: Offset) -> Result<FingerprintResponse, ErrorCode> {
        self.check_disk()?;
        if from < self.log.start().max(self.log.compaction().rewritten) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let read = async {
            match self.log.read(from, self.high_watermark, STEP_BYTES, true).await {
                Ok(Some(slice)) => match slice.range.read().await {
                    Err(error) if BadSector::caused(&error) => {
                        self.replica.suspect(from);
                        Ok(Some(Bytes::new()))
                    }
                    read => Ok(Some(read?)),
                },
                Ok(None) => Ok(None),
                Err(ReadError::Damaged) => Ok(Some(Bytes::new())),
                Err(error) => Err(error),
            }
        };
        let mut response = FingerprintResponse::default();
        let Some(bytes) = self.replica.finish_read(&self.log, read.await)? else { return Ok(response) };
        response.is_damaged = bytes.is_empty();
        let mut next = from;
        for batch in batch::batches(&bytes) {
            let is_sound = |batch: &batch::Batch| batch.has_valid_crc() && batch.header.end_offset() > next;
            let Some(batch) = batch.ok().filter(is_sound) else {
                response.is_damaged = true;
                self.replica.suspect(next);
                break;
            };
            next = batch.header.end_offset();
            // The header holds the checksum of the rest.
            response.batches.push((next, crc32c::crc32c(&batch.bytes[..HEADER_SIZE])));
        }
        Ok(response)
    }

    /// Checked batches, committed ones only, from the one that holds `from`. Empty if there are none.
    pub(crate) async fn read_batches(&self, from: Offset, max_bytes: usize) -> Result<Bytes, ErrorCode> {
        let read = async {
            match self.log.read(from, self.high_watermark, max_bytes, true).await? {
                Some(slice) => self.replica.unless_damaged(slice.read().await),
                None => Ok(Bytes::new()),
            }
        };
        self.replica.finish_read(&self.log, read.await)
    }

    pub async fn read_set_aside(&self, position: u64) -> Result<Bytes, ErrorCode> {
        self.check_disk()?;
        match self.log.set_aside().read(position).await {
            // An operator has just accepted the loss, or a newer copy has taken the file's room.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(ErrorCode::OFFSET_OUT_OF_RANGE),
            read => read.map_err(|error| self.replica.disk_failed(&error).code),
        }
    }

    /// Batches for another replica that is repairing its log. That replica checks them itself.
    pub async fn read_copy(&self, from: Offset) -> ReadCopyResponse {
        if self.check_disk().is_err() || from < self.log.start() {
            return ReadCopyResponse::default();
        }
        let copied = self.replica.read_for_replica(&self.log, from, STEP_BYTES).await;
        let records = copied.map(|(records, _)| records).unwrap_or_default();
        ReadCopyResponse { records, compaction: self.log.compaction() }
    }
}

impl Replica {
    /// The batches that continue a log which ends at `from`, and the offset after them. Sending them will not wait for
    /// the device, which would hold up the other partitions of the same response.
    pub(in crate::replication) async fn read_for_replica(
        self: &Arc<Self>,
        log: &View,
        from: Offset,
        max_bytes: usize,
    ) -> Result<(Records, Offset), ErrorCode> {
        let read = async {
            Ok(match log.read_for_replica(from, max_bytes).await? {
                None => (Records::default(), from),
                Some(CopySlice::Whole(slice)) => {
                    (self.unless_damaged(slice.checked(usize::MAX).await)?, slice.end())
                }
                Some(CopySlice::Straddling(header, bytes)) => {
                    let rest = self.shared.platform.compute(move || CopySlice::rest_of(header, &bytes, from));
                    (Records::Memory(rest.await?), header.end_offset())
                }
            })
        };
        self.finish_read(log, read.await)
    }
}
