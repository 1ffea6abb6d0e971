//! A leader's appends. Producers, transaction markers, coordinators and mirrors differ in what they check first, and then all
//! go through [`Appender`].

use std::sync::Arc;

use cluster::metadata::Durability;
use log::{Sequence, Verification};
use tokio::sync::oneshot;
use wire::batch::CheckedBatch;
use wire::peer::{CoordinatorPosition, TransactionResult};
use wire::{ApiError, ErrorCode, LeaderEpoch, Offset, platform};

use super::{Leadership, Replica, Writer};
use crate::replication::Doubts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    None,
    Leader,
    All,
}

pub struct Appended {
    pub base_offset: Offset,
    pub log_start: Offset,
    /// The batch's latest timestamp, as it was first stored.
    pub timestamp: i64,
    /// What the producer's answer must wait for. It fails if this leadership ends first.
    pub durable: Option<oneshot::Receiver<()>>,
}

/// A transaction's result, and who asks for its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerOrder {
    Coordinator(TransactionResult),
    /// For a hanging transaction, which no coordinator will end (KIP-664). Only the epoch of its position counts.
    Operator(TransactionResult),
}

/// The log lock, held by a leader that may append.
pub(in crate::replication) struct Appender<'a> {
    pub(super) writer: Writer<'a>,
    pub(super) epoch: LeaderEpoch,
}

impl<'a> Appender<'a> {
    /// Fails unless the replica leads, in `epoch` if that is given. With `needs_min_isr`, it also fails if the write
    /// could not be committed now.
    pub async fn begin(
        replica: &'a Arc<Replica>,
        epoch: Option<LeaderEpoch>,
        needs_min_isr: bool,
    ) -> Result<Self, ApiError> {
        let writer = replica.writer().await;
        let state = replica.state.lock();
        let leader = state.leader(epoch).map_err(not_leader)?;
        leader.admit(needs_min_isr, &replica.shared.peers.load(), platform::now())?;
        Ok(Self { writer, epoch: state.partition.leader_epoch })
    }

    /// Where the next batch will go.
    pub fn position(&self) -> CoordinatorPosition {
        CoordinatorPosition { epoch: self.epoch, offset: self.writer.end() }
    }

    pub fn is_disk_full(&self) -> bool {
        self.writer.dir().is_full()
    }

    /// Returns the batch's base offset.
    pub async fn append(&mut self, batch: &CheckedBatch, now_ms: i64) -> Result<Offset, ApiError> {
        let appended = self.writer.append(batch, self.epoch, now_ms).await;
        let base_offset = appended.map_err(|error| self.writer.replica.disk_failed(&error))?;
        self.writer.appended += batch.header().size;
        Ok(base_offset)
    }

    /// The receiver hears once the whole log, as it is now, has been committed. It fails if the leadership ends first.
    pub fn commit(self) -> Result<oneshot::Receiver<()>, ApiError> {
        let end = self.writer.end();
        self.finish(|leadership| leadership.awaiting_commit.add(end))
    }

    /// Shows the new batches to the followers.
    fn finish<T>(mut self, wait: impl FnOnce(&mut Leadership) -> T) -> Result<T, ApiError> {
        // Only a failed disk can have ended the leadership, since a change of role waits for the log lock.
        self.writer.publish(|state| state.leadership(Some(self.epoch)).map(wait).map_err(not_leader))
    }
}

pub(super) fn not_leader(code: ErrorCode) -> ApiError {
    code.because("this broker does not lead the partition")
}

impl Replica {
    /// Appends a producer's batch, unless it is a retry of one that the log holds.
    pub async fn produce(
        self: &Arc<Self>,
        batch: &CheckedBatch,
        acks: Acks,
        verification: Option<Verification>,
        doubts: Doubts,
        now_ms: i64,
    ) -> Result<Appended, ApiError> {
        let header = batch.header();
        let mut appender = Appender::begin(self, None, acks == Acks::All).await.inspect_err(|_| {
            if let Ok(leadership) = self.state.lock().leadership(None) {
                leadership.gaps.restart(header);
            }
        })?;
        let now = platform::now();
        // A table of producers that is full may be refusing every write, and then no append would sweep it.
        appender.writer.sweep_producers(now_ms);
        let mut sequence = appender.writer.admit(batch, verification, self.namesake_below(header), now_ms);
        if header.producer_id.is_some() {
            let state = &mut *self.state.lock();
            sequence = state.leadership(None).map_err(not_leader)?.gaps.judge(header, sequence, doubts, now);
        }
        let (base_offset, end, timestamp) = match sequence? {
            // The first copy may not be committed yet, so a retry waits as a new batch does.
            Sequence::Repeat { base_offset, last_offset, timestamp } => {
                (base_offset, last_offset.next(), timestamp)
            }
            Sequence::New if appender.is_disk_full() => {
                return Err(ErrorCode::KAFKA_STORAGE_ERROR.because("the broker's disk is nearly full"));
            }
            Sequence::New => {
                let base_offset = appender.append(batch, now_ms).await?;
                let end = appender.writer.end();
                self.traffic.written((end - base_offset) as u64, header.size);
                (base_offset, end, header.max_timestamp)
            }
        };
        // For a tiered partition, 0 is the only start that is sure not to be too high.
        let log_start = if self.config.read().tiered.is_some() { Offset(0) } else { appender.writer.start() };
        let durable = appender.finish(|leadership| match acks {
            Acks::All => Some(leadership.awaiting_commit.add_timed(end, Some(now))),
            Acks::Leader if self.durability() == Durability::AllSynced => {
                Some(leadership.awaiting_sync.add(end))
            }
            Acks::Leader | Acks::None => None,
        })?;
        Ok(Appended { base_offset, log_start, timestamp, durable })
    }

    /// Appends a transaction marker, unless the log has that marker or a later one. The receiver hears once the marker
    /// is committed.
    pub async fn write_marker(
        self: &Arc<Self>,
        order: MarkerOrder,
    ) -> Result<oneshot::Receiver<()>, ErrorCode> {
        let mut appender = match Appender::begin(self, None, true).await {
            // A failback has made the partition a copy, so its source says how the transaction ends here.
            Err(error)
                if error.code == ErrorCode::POLICY_VIOLATION
                    && matches!(order, MarkerOrder::Coordinator(_)) =>
            {
                let (done, receiver) = oneshot::channel();
                _ = done.send(());
                return Ok(receiver);
            }
            begun => begun.map_err(|error| error.code)?,
        };
        let (MarkerOrder::Coordinator(result) | MarkerOrder::Operator(result)) = order;
        let producers = appender.writer.producers();
        let last = producers.last_marker_position(result.producer.id);
        let due = match order {
            // A retry that has been slow to arrive would otherwise end the producer's next transaction.
            MarkerOrder::Coordinator(_) => Some(result).filter(|_| last < Some(result.coordinator_position)),
            MarkerOrder::Operator(_)
                if last.is_some_and(|last| last.epoch > result.coordinator_position.epoch) =>
            {
                return Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED);
            }
            MarkerOrder::Operator(_) => match producers.open_epoch(result.producer.id) {
                Some(epoch) if epoch != result.producer.epoch => {
                    return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
                }
                Some(_) => {
                    Some(TransactionResult { coordinator_position: last.unwrap_or_default(), ..result })
                }
                None => None,
            },
        };
        if let Some(result) = due {
            // A marker is written even on a disk that is nearly full: it is small, and consumers wait for it.
            let now_ms = self.shared.now_ms();
            let batch = producers.marker(result, appender.writer.end()).batch(now_ms);
            appender.append(&batch, now_ms).await.map_err(|error| error.code)?;
        }
        appender.commit().map_err(|error| error.code)
    }
}
