//! The leader's end of a follower's connection. `wire::peer::ReplicaFetchRequest` describes the protocol.

mod cursors;
mod reads;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cursors::{Cursors, Response};
use parking_lot::Mutex;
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
    /// Partitions that have changed on this leader. It is stirred when positions arrive, and for an interruption.
    inbox: Arc<Inbox>,
    /// Rises to end the wait of the fetches that are open.
    interruptions: AtomicU64,
    /// Held by the fetch that is being answered.
    pace: tokio::sync::Mutex<Pace>,
}

/// The timers are reset for each fetch, which costs far less than new timers would.
struct Pace {
    deadline: Pin<Box<Sleep>>,
    records_sent_at: Option<Instant>,
    /// Runs while more records are likely to follow soon.
    lull: Pin<Box<Sleep>>,
}

impl Pace {
    fn new() -> Self {
        let timer = || Box::pin(sleep(Duration::ZERO));
        Self { deadline: timer(), records_sent_at: None, lull: timer() }
    }

    fn note_records(&mut self, now: Instant) {
        if self.records_sent_at.replace(now).is_some_and(|before| now <= before + HIGH_WATERMARK_DELAY) {
            self.lull.as_mut().reset((now + HIGH_WATERMARK_DELAY).into());
        }
    }
}

impl FetchSession {
    pub fn new(replicas: &Replicas) -> Arc<Self> {
        let inbox = Arc::<Inbox>::default();
        Arc::new(Self {
            cursors: Cursors::new(replicas.shared.clone(), inbox.clone()).into(),
            inbox,
            interruptions: AtomicU64::new(0),
            pace: Pace::new().into(),
        })
    }

    pub async fn acknowledge(&self, replicas: &Replicas, request: ReplicaAckRequest) {
        if request.positions.is_empty() {
            self.interruptions.fetch_add(1, Ordering::Relaxed);
            return self.inbox.stir();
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
        let interruptions = self.interruptions.load(Ordering::Relaxed);
        async move { self.answer(&request, interruptions).await }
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
        self.inbox.stir();
    }

    async fn answer(&self, request: &ReplicaFetchRequest, interruptions: u64) -> ReplicaFetchResponse {
        let pace = &mut *self.pace.lock().await;
        let deadline = platform::now() + Duration::from_millis(request.wait_ms.into()).min(MAX_WAIT);
        pace.deadline.as_mut().reset(deadline.into());
        let max_bytes = (request.max_bytes as usize).clamp(1, MAX_BYTES);
        let min_bytes = (request.min_bytes as usize).clamp(1, max_bytes);
        let mut response = Response::new(max_bytes, request.partition_max_bytes as usize);
        loop {
            self.cursors.lock().queue_changed();
            while self.cursors.lock().serve_next(&mut response) {
                consume_budget().await;
            }
            let is_interrupted = self.interruptions.load(Ordering::Relaxed) != interruptions;
            if response.is_urgent || response.bytes >= min_bytes || is_interrupted {
                break;
            }
            let has_high_watermarks = self.cursors.lock().has_high_watermarks();
            let throttled_for = self.cursors.lock().throttled_for();
            tokio::select! {
                biased;
                () = self.inbox.stirred() => {}
                () = &mut pace.deadline => break,
                () = &mut pace.lull, if has_high_watermarks => break,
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
