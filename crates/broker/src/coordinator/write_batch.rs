//! A write batch collects the records of the jobs that run together, and the replies that wait for those records.

use std::sync::Arc;
use std::time::Instant;

use cluster::metadata::Image;
use futures_util::future::Shared;
use tokio::sync::oneshot;
use wire::batch::{BatchBuilder, Codec};
use wire::peer::CoordinatorPosition;
use wire::{ApiError, ErrorCode};

/// A record batch of this size is closed at the next call of `WriteBatch::part`.
const BATCH_BYTES: usize = 256 << 10;

/// These errors are fatal to a client or its transaction. A deposed coordinator has stale state and could
/// give them wrongly, so the coordinator confirms its leadership first.
const FINAL: [ErrorCode; 6] = [
    ErrorCode::FENCED_INSTANCE_ID,
    ErrorCode::INVALID_PRODUCER_ID_MAPPING,
    ErrorCode::INVALID_TXN_STATE,
    ErrorCode::PRODUCER_FENCED,
    ErrorCode::TRANSACTION_ABORTABLE,
    ErrorCode::UNRELEASED_INSTANCE_ID,
];

/// Succeeds once a write batch and all earlier records are committed.
pub(super) type Commit = Shared<oneshot::Receiver<()>>;
pub(super) type Reply<T> = (Result<T, ApiError>, Commit);

/// The answer for which a client waits. If the promise is dropped, the client gets NOT_COORDINATOR.
#[derive(Debug)]
pub struct Promise<T>(oneshot::Sender<Reply<T>>);

impl<T> Promise<T> {
    pub(super) fn new() -> (Self, oneshot::Receiver<Reply<T>>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), receiver)
    }
}

/// What a job needs besides its machine: the time, the metadata, and a place for records and replies.
pub struct WriteBatch {
    pub now: Instant,
    /// The wall clock, for times that are stored.
    pub now_ms: i64,
    pub image: Arc<Image>,
    /// If this is false, a job should refuse to write, because every later reply would wait behind its record.
    pub can_commit: bool,
    /// Where the next record goes.
    pub coordinator_position: CoordinatorPosition,
    pub(super) record_batches: Vec<BatchBuilder>,
    pub(super) replies: Vec<Box<dyn FnOnce(Commit) + Send>>,
    must_write: bool,
    may_part: bool,
}

impl WriteBatch {
    pub fn new(
        now: Instant,
        now_ms: i64,
        image: Arc<Image>,
        can_commit: bool,
        coordinator_position: CoordinatorPosition,
    ) -> Self {
        Self {
            now,
            now_ms,
            image,
            can_commit,
            coordinator_position,
            record_batches: Vec::new(),
            replies: Vec::new(),
            must_write: false,
            may_part: true,
        }
    }

    /// A value of `None` deletes the key. All records between two calls of `part` survive together or not at all.
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) {
        if std::mem::take(&mut self.may_part)
            && self.record_batches.last().is_none_or(|it| it.size() >= BATCH_BYTES)
        {
            self.record_batches.push(BatchBuilder::new(Codec::None));
        }
        self.record_batches.last_mut().expect("the first write began one").push(
            self.now_ms,
            Some(key),
            value,
            &[],
        );
        self.coordinator_position.offset = self.coordinator_position.offset.next();
    }

    pub fn check_can_commit(&self) -> Result<(), ApiError> {
        let why = "the coordinator has too few replicas, or its disk is nearly full; see `highwater status`";
        if self.can_commit { Ok(()) } else { Err(ErrorCode::COORDINATOR_NOT_AVAILABLE.because(why)) }
    }

    /// Makes the answers of this batch wait for a new record. A deposed coordinator cannot commit a record,
    /// so its answers never leave.
    pub fn confirm_leadership(&mut self) -> Result<(), ApiError> {
        self.check_can_commit()?;
        self.must_write = true;
        Ok(())
    }

    /// Follows the last job. Writes a blank record if leadership must be confirmed and no job wrote a record.
    pub(super) fn close(&mut self, write_blank: fn(&mut Self)) {
        if self.must_write && self.record_batches.is_empty() {
            write_blank(self);
        }
    }

    pub fn last_batch_bytes(&self) -> usize {
        self.record_batches.last().filter(|_| !self.may_part).map_or(0, BatchBuilder::size)
    }

    pub fn part(&mut self) {
        self.may_part = true;
    }

    /// Even a refusal waits for the commit, because the refusal rests on state that a failover could undo.
    pub fn answer<T: Send + 'static>(&mut self, promise: Promise<T>, outcome: Result<T, ApiError>) {
        let outcome = match outcome {
            Err(error) if FINAL.contains(&error.code) => self.confirm_leadership().and(Err(error)),
            other => other,
        };
        self.replies.push(Box::new(move |commit| _ = promise.0.send((outcome, commit))));
    }
}
