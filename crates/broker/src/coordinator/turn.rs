//! What a machine is given to act with, and what comes of it: records, and replies that wait for them.

use std::sync::Arc;
use std::time::Instant;

use cluster::metadata::Image;
use futures_util::future::Shared;
use tokio::sync::oneshot;
use wire::batch::{BatchBuilder, Codec};
use wire::peer::CoordinatorPosition;
use wire::{ApiError, ErrorCode};

use super::Machine;

/// Records beyond this go into another batch, at the next point where they may be parted.
const BATCH_BYTES: usize = 256 << 10;

/// Refusals that end a client or its transaction. A coordinator that has been replaced would give them wrongly.
const FINAL: [ErrorCode; 6] = [
    ErrorCode::FENCED_INSTANCE_ID,
    ErrorCode::INVALID_PRODUCER_ID_MAPPING,
    ErrorCode::INVALID_TXN_STATE,
    ErrorCode::PRODUCER_FENCED,
    ErrorCode::TRANSACTION_ABORTABLE,
    ErrorCode::UNRELEASED_INSTANCE_ID,
];

/// Ends well once all that the machine had written by some turn is committed.
pub(super) type Commit = Shared<oneshot::Receiver<()>>;
pub(super) type Reply<T> = (Result<T, ApiError>, Commit);

/// A client that waits. Dropping it sends the client to look for its coordinator again.
#[derive(Debug)]
pub struct Promise<T>(oneshot::Sender<Reply<T>>);

impl<T> Promise<T> {
    pub(super) fn new() -> (Self, oneshot::Receiver<Reply<T>>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), receiver)
    }
}

pub struct Turn {
    pub now: Instant,
    /// By the wall clock, for what is stored.
    pub now_ms: i64,
    pub image: Arc<Image>,
    /// If not, a write that can be refused should be: every later reply would wait behind it.
    pub can_commit: bool,
    /// Where the next record goes.
    pub coordinator_position: CoordinatorPosition,
    pub(super) batches: Vec<BatchBuilder>,
    pub(super) replies: Vec<Box<dyn FnOnce(Commit) + Send>>,
    must_write: bool,
    may_part: bool,
}

impl Turn {
    pub(super) fn new(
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
            batches: Vec::new(),
            replies: Vec::new(),
            must_write: false,
            may_part: true,
        }
    }

    /// No value deletes the key. All records between two calls of `part` survive together or not at all.
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) {
        if std::mem::take(&mut self.may_part) && self.batches.last().is_none_or(|it| it.size() >= BATCH_BYTES)
        {
            self.batches.push(BatchBuilder::new(Codec::None));
        }
        self.batches.last_mut().expect("the first write began one").push(self.now_ms, Some(key), value, &[]);
        self.coordinator_position.offset = self.coordinator_position.offset.next();
    }

    pub fn check_can_commit(&self) -> Result<(), ApiError> {
        let why = "the coordinator has too few replicas, or its disk is nearly full; see `highwater status`";
        if self.can_commit { Ok(()) } else { Err(ErrorCode::COORDINATOR_NOT_AVAILABLE.because(why)) }
    }

    /// Makes the answers of this turn wait for a new record, which a coordinator that has been replaced cannot commit.
    pub fn prove_tenure(&mut self) -> Result<(), ApiError> {
        self.check_can_commit()?;
        self.must_write = true;
        Ok(())
    }

    /// After the turn's last job.
    pub(super) fn close<M: Machine>(&mut self) {
        if self.must_write && self.batches.is_empty() {
            M::write_blank(self);
        }
    }

    pub fn last_batch_bytes(&self) -> usize {
        self.batches.last().filter(|_| !self.may_part).map_or(0, BatchBuilder::size)
    }

    pub fn part(&mut self) {
        self.may_part = true;
    }

    /// Even a refusal waits for the commit, because it tells of state that a failover could undo.
    pub fn answer<T: Send + 'static>(&mut self, promise: Promise<T>, outcome: Result<T, ApiError>) {
        let outcome = match outcome {
            Err(error) if FINAL.contains(&error.code) => self.prove_tenure().and(Err(error)),
            other => other,
        };
        self.replies.push(Box::new(move |commit| _ = promise.0.send((outcome, commit))));
    }
}
