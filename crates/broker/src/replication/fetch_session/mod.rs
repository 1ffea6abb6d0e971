//! The leader's end of a follower's connection. `wire::peer::ReplicaFetchRequest` describes the protocol.

mod cursors;
mod reads;

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cursors::{Cursors, Response};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::consume_budget;
use tokio::time::{Sleep, sleep};
use wire::peer::{Position, ReplicaAckRequest, ReplicaFetchRequest, ReplicaFetchResponse};
use wire::{BrokerEpoch, NodeId, PartitionId, platform};

use super::{Inbox, Replicas};

const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 256 << 20;
/// Where records follow each other this closely, a new high watermark waits to travel with the next records. Sending
/// it alone would double the number of responses.
const HIGH_WATERMARK_DELAY: Duration = Duration::from_millis(10);

/// A follower's fetch session, which lasts as long as its connection.
pub struct FetchSession {
    cursors: Mutex<Cursors>,
    /// Partitions that have changed on this leader.
    inbox: Arc<Inbox>,
    /// Positions have arrived, perhaps while an earlier fetch is waiting.
    has_positions: Notify,
    /// Ends the wait of the fetches that are open.
    interruptions: watch::Sender<()>,
    /// Held by the fetch that is being answered.
    pace: tokio::sync::Mutex<Pace>,
}

/// Tells whether more records are likely to follow soon.
#[derive(Default)]
struct Pace {
    records_sent_at: Option<Instant>,
    /// A single timer that is reset for each fetch. A new timer for each fetch would wake the runtime each
    /// time.
    lull: Option<Pin<Box<Sleep>>>,
}

impl Pace {
    fn note_records(&mut self, now: Instant) {
        if self.records_sent_at.replace(now).is_some_and(|before| now <= before + HIGH_WATERMARK_DELAY) {
            let lull = self.lull.get_or_insert_with(|| Box::pin(sleep(HIGH_WATERMARK_DELAY)));
            lull.as_mut().reset((now + HIGH_WATERMARK_DELAY).into());
        }
    }

    async fn lull(&mut self) {
        if let Some(lull) = &mut self.lull {
            lull.await;
        }
    }
}

impl FetchSession {
    pub fn new(replicas: &Replicas) -> Arc<Self> {
        let inbox = Arc::<Inbox>::default();
        Arc::new(Self {
            cursors: Cursors::new(replicas.shared.clone(), inbox.clone()).into(),
            inbox,
            has_positions: Notify::new(),
            interruptions: watch::Sender::default(),
            pace: Default::default(),
        })
    }

    pub async fn acknowledge(&self, replicas: &Replicas, request: ReplicaAckRequest) {
        if request.positions.is_empty() {
            self.interruptions.send_replace(());
            return;
        }
        self.take(replicas, (request.follower, request.broker_epoch), request.positions, request.allowance)
            .await;
    }

    /// Takes the follower's positions at once. The future then waits for something to answer, and is safe to cancel.
    pub async fn fetch(
        self: Arc<Self>,
        replicas: &Replicas,
        mut request: ReplicaFetchRequest,
    ) -> impl Future<Output = ReplicaFetchResponse> + use<> {
        let positions = std::mem::take(&mut request.positions);
        self.take(replicas, (request.follower, request.broker_epoch), positions, request.allowance).await;
        let interrupted = self.interruptions.subscribe();
        async move { self.answer(&request, interrupted).await }
    }

    async fn take(
        &self,
        replicas: &Replicas,
        follower: (NodeId, BrokerEpoch),
        positions: Vec<(PartitionId, Position)>,
        allowance: u32,
    ) {
        self.cursors.lock().hear_from(follower, allowance as usize);
        for (id, position) in positions {
            self.cursors.lock().take_position(id, replicas.get(id), position);
            consume_budget().await;
        }
        self.has_positions.notify_one();
    }

    async fn answer(
        &self,
        request: &ReplicaFetchRequest,
        mut interrupted: watch::Receiver<()>,
    ) -> ReplicaFetchResponse {
        let pace = &mut *self.pace.lock().await;
        let mut deadline = pin!(sleep(Duration::from_millis(request.wait_ms.into()).min(MAX_WAIT)));
        let max_bytes = (request.max_bytes as usize).clamp(1, MAX_BYTES);
        let min_bytes = (request.min_bytes as usize).clamp(1, max_bytes);
        let mut response = Response::new(max_bytes, request.partition_max_bytes as usize);
        loop {
            self.cursors.lock().queue_changed();
            while self.cursors.lock().serve_next(&mut response) {
                consume_budget().await;
            }
            if response.is_urgent || response.bytes >= min_bytes {
                break;
            }
            let has_high_watermarks = self.cursors.lock().has_high_watermarks();
            let throttled_for = self.cursors.lock().throttled_for();
            tokio::select! {
                biased;
                () = self.inbox.filled() => {}
                () = self.has_positions.notified() => {}
                _ = interrupted.changed() => break,
                () = &mut deadline => break,
                () = pace.lull(), if has_high_watermarks => break,
                () = async { sleep(throttled_for.unwrap_or_default().min(MAX_WAIT)).await }, if throttled_for.is_some() => {}
            }
        }
        if response.bytes > 0 {
            pace.note_records(platform::now());
        }
        self.cursors.lock().add_high_watermarks(&mut response);
        ReplicaFetchResponse { partitions: response.partitions }
    }
}
