//! Bounds the memory that all of a broker's groups use for their members' subscriptions and assignments.

use std::sync::Arc;
use std::time::{Duration, Instant};

use broker::coordinator::Coordinator;
use broker::coordinator::groups::Groups;
use cluster::client::{Loan, Pool, Purpose};
use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;
use wire::{ApiError, ErrorCode, platform};

const LEAST_LIMIT: usize = 16 << 20;
const BETWEEN_COUNTS: Duration = Duration::from_secs(1);
/// An estimate above this is recounted periodically, to release the memory of members that have left.
const WORTH_RECOUNTING: usize = 1 << 20;

pub struct Subscriptions {
    groups: Arc<Coordinator<Groups>>,
    pool: Arc<Pool>,
    limit: usize,
    estimate: Mutex<Estimate>,
    is_large: Notify,
}

/// The estimate does not see members rejoin or leave, nor groups arrive with a new leadership. Only a recount
/// is exact.
#[derive(Default)]
struct Estimate {
    /// The bytes at the last count, plus all that has been admitted since.
    bytes: usize,
    counted_at: Option<Instant>,
    /// Reserves those bytes in the pool, so that requests and replies cannot use them too.
    loan: Option<Loan>,
}

impl Subscriptions {
    /// Subscriptions get at most half of the pool, whose size is `pool_bytes`.
    pub fn new(groups: Arc<Coordinator<Groups>>, pool: Arc<Pool>, pool_bytes: usize) -> Self {
        let limit = (pool_bytes / 2).max(LEAST_LIMIT);
        Self { groups, pool, limit, estimate: Mutex::default(), is_large: Notify::new() }
    }

    /// One member may take a quarter of the free room, so that a few large members cannot keep out ordinary ones.
    pub(super) async fn admit(&self, bytes: usize) -> Result<(), ApiError> {
        if bytes == 0 {
            return Ok(());
        }
        let fits = |held: usize| bytes <= self.limit.saturating_sub(held) / 4;
        let estimate = &mut *self.estimate.lock().await;
        let is_recent = estimate.counted_at.is_some_and(|at| platform::now() < at + BETWEEN_COUNTS);
        if !fits(estimate.bytes) && !is_recent {
            self.count(estimate).await;
            if !fits(estimate.bytes) {
                tracing::warn!(
                    "groups' members take {} bytes, so some are refused; raise queued.max.request.bytes",
                    estimate.bytes
                );
            }
        }
        if fits(estimate.bytes) {
            self.hold(estimate, estimate.bytes + bytes);
            return Ok(());
        }
        // The error is fatal only after a fresh count. Otherwise the client gets an error that it retries.
        let code = if is_recent {
            ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
        } else {
            ErrorCode::GROUP_MAX_SIZE_REACHED
        };
        Err(code.because("the broker has no room for this subscription; raise queued.max.request.bytes"))
    }

    pub async fn keep_counting(&self) -> ! {
        loop {
            self.is_large.notified().await;
            sleep(BETWEEN_COUNTS * 5).await;
            self.count(&mut *self.estimate.lock().await).await;
        }
    }

    async fn count(&self, estimate: &mut Estimate) {
        let counts =
            self.groups.collect_within(BETWEEN_COUNTS, |groups, _| vec![groups.member_bytes()]).await;
        estimate.counted_at = Some(platform::now());
        self.hold(estimate, counts.into_iter().sum());
    }

    fn hold(&self, estimate: &mut Estimate, bytes: usize) {
        estimate.bytes = bytes;
        estimate.loan = None;
        estimate.loan = Some(self.pool.force(Purpose::Subscriptions, bytes));
        if bytes > WORTH_RECOUNTING {
            self.is_large.notify_one();
        }
    }
}
