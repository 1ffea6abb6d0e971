//! How the leader of a mirrored partition appends its source's batches, and what those leave behind at a promotion.

use std::sync::Arc;

use bytes::Bytes;
use log::CopyError;
use tokio::sync::oneshot;
use wire::batch::{BatchHeader, PlainMarker};
use wire::mirror::CopyPoint;
use wire::peer::{Proposed, TransactionResult};
use wire::{ApiError, ErrorCode, LeaderEpoch, Offset, PartitionEpoch, ProducerId, platform};

use super::append::not_leader;
use super::{Appender, Replica};
use crate::replication::rules::foreign::copied_end;

/// A part of what a mirror appends.
#[derive(Debug, PartialEq)]
pub enum Piece {
    /// Contiguous batches, which already carry the copy's leader epoch.
    Batches(Bytes),
    /// The marker is written anew, because a marker here also says where its transaction began.
    Marker(PlainMarker),
    /// The source's cleaner has emptied this producer's marker, which is in the next piece.
    EmptiedMarker(ProducerId),
}

pub enum Copied {
    /// The receiver hears once the batches are committed.
    Appended(oneshot::Receiver<()>),
    /// Nothing was appended. The caller tries again once the partition has left this epoch.
    AwaitsController(PartitionEpoch),
}

impl Replica {
    /// Appends `pieces`, which reach from `point` up to `end`. INVALID_TXN_STATE means that the outcome of a
    /// transaction is lost, and CORRUPT_MESSAGE that a batch is damaged.
    pub(crate) async fn append_copy(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        point: CopyPoint,
        pieces: &[Piece],
        end: Offset,
    ) -> Result<Copied, ApiError> {
        let mut appender = Appender { writer: self.writer().await, epoch };
        if appender.is_disk_full() {
            return Err(ErrorCode::KAFKA_STORAGE_ERROR.because("the broker's disk is nearly full"));
        }
        // The copier of an earlier pause or setting may have appended after its successor looked at the log.
        if appender.writer.end() != point.from {
            return Err(ErrorCode::OFFSET_NOT_AVAILABLE.because("the log has just grown"));
        }
        let awaited = self.update(|state| {
            let partition_epoch = state.partition.epoch;
            let rules = &mut state.leadership(Some(epoch)).map_err(not_leader)?.rules;
            rules.admit_append(true, &self.shared.peers.load(), platform::now())?;
            Ok::<_, ApiError>((!rules.may_copy(point, end)).then_some(partition_epoch))
        })?;
        if let Some(partition_epoch) = awaited {
            return Ok(Copied::AwaitsController(partition_epoch));
        }
        for piece in pieces {
            appender.append_piece(piece).await?;
        }
        self.traffic.written((end - point.from) as u64, appender.writer.appended);
        appender.commit().map(Copied::Appended)
    }

    /// Proposes a `Copy` or a `Cut` for a log that ends at `end`.
    pub(crate) async fn propose_for_copy(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        end: Offset,
        change: Proposed,
    ) {
        let writer = self.writer().await;
        self.update(|state| {
            if let Some(leadership) = state.leadership(Some(epoch)).ok().filter(|_| writer.end() == end) {
                leadership.rules.ask_for_mirror(change);
            }
        });
    }

    /// Tries again to abort what a promotion has left open.
    pub(in crate::replication) async fn abort_leftovers(self: &Arc<Self>) {
        let writer = self.writer().await;
        let own = self.snapshot();
        if let Some(promoted_in) =
            own.partition.lineage.promoted_in.filter(|_| own.check_leader(None).is_ok())
        {
            Appender { writer, epoch: own.partition.leader_epoch }.abort_mirrored(promoted_in).await;
        }
    }

    /// Below this offset, another cluster's producer may have written under the id of the batch's producer.
    pub(super) fn namesake_below(&self, header: &BatchHeader) -> Offset {
        if header.producer_id.is_none_or(|id| id >= self.shared.image.load().cluster.shared_ids_below) {
            return Offset(0);
        }
        let state = self.state.lock();
        copied_end(&*state.log, &state.partition.lineage).unwrap_or_default()
    }
}

impl Appender<'_> {
    async fn append_piece(&mut self, piece: &Piece) -> Result<(), ApiError> {
        match piece {
            Piece::Batches(bytes) => {
                let replica = self.writer.replica;
                self.writer.appended += bytes.len();
                match self.writer.append_mirrored(bytes.clone(), self.epoch, replica.shared.now_ms()).await {
                    Ok(()) => Ok(()),
                    Err(CopyError::Io(error)) => Err(replica.disk_failed(&error)),
                    Err(CopyError::Invalid(why)) => Err(ErrorCode::CORRUPT_MESSAGE.because(why.to_string())),
                }
            }
            Piece::Marker(marker) => self.append_plain_marker(marker).await,
            &Piece::EmptiedMarker(producer) => match self.writer.producers().open_epoch(producer) {
                Some(_) => Err(ErrorCode::INVALID_TXN_STATE.because(format!(
                    "the source has removed the marker that ends a transaction of producer {producer}"
                ))),
                None => Ok(()),
            },
        }
    }

    /// The marker gets no coordinator position, since positions of two clusters cannot be compared.
    async fn append_plain_marker(&mut self, plain: &PlainMarker) -> Result<(), ApiError> {
        let result =
            TransactionResult { producer: plain.producer, is_commit: plain.is_commit, ..Default::default() };
        let marker = self.writer.producers().marker(result, self.writer.end());
        let batch = marker.batch_of(plain.coordinator_epoch, plain.timestamp);
        self.append(&batch, self.writer.replica.shared.now_ms()).await.map(drop)
    }

    /// Aborts the transactions that were open at the promotion. No coordinator here would ever end them, so a
    /// failure is tried again.
    pub(super) async fn abort_mirrored(mut self, promoted_in: LeaderEpoch) {
        let Some(copied_end) = self.writer.end_before_epoch(promoted_in) else { return };
        if self.writer.dir().is_failed() {
            return;
        }
        let timestamp = self.writer.replica.shared.now_ms();
        for producer in self.writer.producers().open_below(copied_end) {
            let abort =
                PlainMarker { producer, is_commit: false, coordinator_epoch: LeaderEpoch(0), timestamp };
            if self.append_plain_marker(&abort).await.is_err() {
                return self.writer.replica.shared.cutting.post(self.writer.replica.id);
            }
        }
    }
}
