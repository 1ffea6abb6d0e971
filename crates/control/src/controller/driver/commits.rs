//! Group commit: the requests that wait while one batch is in flight share the next batch.
//!
//! The requests of a batch are decided in order, in one draft, so each sees the decisions before it. An answer
//! may therefore depend on another request's records, and no answer leaves until the whole batch is committed.

use std::time::Instant;

use tokio::sync::{Mutex, mpsc, oneshot};
use wire::{platform, to_bytes};

use super::Driver;
use crate::controller::{Controller, Draft};

/// How many requests can be queued, and how many can share a batch. Further callers wait for room, in order.
pub(super) const MAX_REQUESTS: usize = 256;
/// A batch takes no further request once its records are this large. One request is never split.
pub(super) const MAX_BATCH_BYTES: usize = 256 << 10;

/// Applies one request to a draft. Returns `None`, and decides nothing, if the caller has stopped waiting.
type Decision = Box<dyn FnOnce(&mut Controller, &mut Draft, Instant) -> Option<Reply> + Send>;
/// Sends a caller its answer. Dropping the reply tells the caller that this node is not the controller.
type Reply = Box<dyn FnOnce() + Send>;

/// The decisions that wait for the next batch.
pub(super) struct Queue {
    sender: mpsc::Sender<Decision>,
    receiver: Mutex<mpsc::Receiver<Decision>>,
}

impl Queue {
    pub(super) fn new() -> Self {
        let (sender, receiver) = mpsc::channel(MAX_REQUESTS);
        Self { sender, receiver: Mutex::new(receiver) }
    }

    /// Queues `rules`, and returns their result once the batch that holds their records is committed.
    pub(super) async fn decide<T: Send + 'static>(
        &self,
        rules: impl FnOnce(&mut Controller, &mut Draft, Instant) -> T + Send + 'static,
    ) -> Option<T> {
        let (caller, answered) = oneshot::channel();
        let decision: Decision = Box::new(move |controller, draft, now| {
            if caller.is_closed() {
                return None;
            }
            let answer = rules(controller, draft, now);
            Some(Box::new(move || _ = caller.send(answer)))
        });
        self.sender.send(decision).await.ok()?;
        answered.await.ok()
    }
}

impl Driver {
    pub(super) async fn commit_batches(&self) -> ! {
        let mut ticks = self.ticks.receiver.lock().await;
        let mut requests = self.requests.receiver.lock().await;
        loop {
            // A tick is always the first decision in its batch. A tick compares the metadata with the
            // versions that brokers report, so it must not see uncommitted records.
            let first = tokio::select! {
                biased;
                tick = ticks.recv() => tick,
                request = requests.recv() => request,
            };
            let first = first.expect("each queue holds its own sender");
            let others = std::iter::from_fn(|| requests.try_recv().ok());
            let Some((draft, replies)) = self.draft_batch(std::iter::once(first).chain(others)) else {
                continue;
            };
            if let Some((batch, events)) = draft.finish() {
                if !self.quorum.commit(&batch).await {
                    continue;
                }
                events.iter().for_each(|event| tracing::info!("{event}"));
            }
            replies.into_iter().for_each(|reply| reply());
        }
    }

    /// Takes decisions until the batch is full. Returns `None` unless this node is the active controller.
    fn draft_batch(&self, waiting: impl Iterator<Item = Decision>) -> Option<(Draft, Vec<Reply>)> {
        let term = self.quorum.active_term()?;
        let mut draft = Draft::new(self.quorum.image(), self.platform.host.wall_clock_ms());
        self.found_cluster(&mut draft);
        let mut controller = self.controller.lock();
        let (_, controller) = controller.as_mut().filter(|(made_for, _)| *made_for == term)?;
        let mut replies = Vec::new();
        let mut bytes = 0;
        for decision in waiting.take(MAX_REQUESTS) {
            let earlier_records = draft.records().len();
            replies.extend(decision(controller, &mut draft, platform::now()));
            let is_full = draft.records()[earlier_records..].iter().any(|record| {
                bytes += to_bytes(record, record.format()).len();
                bytes >= MAX_BATCH_BYTES
            });
            if is_full {
                break;
            }
        }
        Some((draft, replies))
    }
}
