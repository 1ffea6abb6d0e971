//! The reads of a fetch session. Most finish at once, from the page cache. A read that has to wait goes on as a task,
//! and the session's other partitions are served meanwhile.

use std::sync::Arc;

use futures_util::FutureExt;
use log::View;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use wire::peer::PartitionResponse;
use wire::platform::Task;
use wire::{ErrorCode, Offset, to_bytes};

use crate::replication::partition::OfferedRecords;
use crate::replication::{Inbox, Replica};

/// Bounds the memory and the device's time that a follower takes while it catches up. Partitions whose commits wait
/// for the follower are not limited.
const CATCH_UP_READS: usize = 8;

pub struct Reads {
    inbox: Arc<Inbox>,
    catch_up: Arc<Semaphore>,
}

pub enum Read {
    Done(Option<Outcome>),
    Waiting { outcome: oneshot::Receiver<Outcome>, _task: Task },
}

pub enum Outcome {
    Records {
        answer: PartitionResponse,
        end: Offset,
        throttles_leader: bool,
        _turn: Option<OwnedSemaphorePermit>,
    },
    /// Where the first batch of this view begins.
    FirstBatch(Arc<View>, Offset),
    Refusal(PartitionResponse),
}

impl Read {
    pub fn try_take(&mut self) -> Option<Outcome> {
        match self {
            Self::Done(outcome) => outcome.take(),
            Self::Waiting { outcome, .. } => outcome.try_recv().ok(),
        }
    }
}

impl Reads {
    pub fn new(inbox: Arc<Inbox>) -> Self {
        Self { inbox, catch_up: Arc::new(Semaphore::new(CATCH_UP_READS)) }
    }

    pub fn records(&self, replica: &Arc<Replica>, from: Offset, offer: OfferedRecords) -> Read {
        let OfferedRecords { response, log, max_bytes, is_awaited, throttles_leader } = offer;
        let catch_up = (!is_awaited).then(|| self.catch_up.clone());
        self.start(replica, move |replica| async move {
            let _turn = match catch_up {
                Some(turns) => turns.acquire_owned().await.ok(),
                None => None,
            };
            let (records, end) = replica.read_for_replica(&log, from, max_bytes).await?;
            Ok(Outcome::Records {
                answer: PartitionResponse { records, ..response },
                end,
                throttles_leader,
                _turn,
            })
        })
    }

    pub fn first_batch(&self, replica: &Arc<Replica>) -> Read {
        self.start(replica, |replica| async move {
            let (log, offset) = read_first_batch(&replica).await?;
            Ok(Outcome::FirstBatch(log, offset))
        })
    }

    /// The answer that has a follower start over at the leader's first batch.
    pub fn origin(&self, replica: &Arc<Replica>) -> Read {
        self.start(replica, |replica| async move {
            let (read_from, log_start) = read_first_batch(&replica).await?;
            let origin = replica.with_log(|log| log.origin(log_start)).await;
            replica.finish_read(&read_from, Ok(()))?;
            Ok(Outcome::Refusal(PartitionResponse {
                log_start,
                origin: to_bytes(&origin, 0),
                ..PartitionResponse::refusal(ErrorCode::OFFSET_OUT_OF_RANGE)
            }))
        })
    }

    fn start<F>(&self, replica: &Arc<Replica>, read: impl FnOnce(Arc<Replica>) -> F) -> Read
    where
        F: Future<Output = Result<Outcome, ErrorCode>> + Send + 'static,
    {
        let refusal = |code| Outcome::Refusal(PartitionResponse::refusal(code));
        let mut read = Box::pin(read(replica.clone()).map(move |outcome| outcome.unwrap_or_else(refusal)));
        if let Some(outcome) = (&mut read).now_or_never() {
            return Read::Done(Some(outcome));
        }
        let (done, outcome) = oneshot::channel();
        let inbox = self.inbox.clone();
        let id = replica.id;
        let _task = Task::spawn(async move {
            _ = done.send(read.await);
            inbox.post(id);
        });
        Read::Waiting { outcome, _task }
    }
}

async fn read_first_batch(replica: &Arc<Replica>) -> Result<(Arc<View>, Offset), ErrorCode> {
    let log = replica.snapshot().log;
    let offset = replica.finish_read(&log, log.first_batch().await.map_err(Into::into))?;
    Ok((log, offset))
}
