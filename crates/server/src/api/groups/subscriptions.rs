//! Bounds what all of a broker's groups keep of their members' subscriptions and assignments.

use std::time::{Duration, Instant};

use cluster::client::{Loan, Purpose};
use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;
use wire::{ApiError, ErrorCode, platform};

use crate::api::Broker;

const LEAST_LIMIT: usize = 16 << 20;
const BETWEEN_COUNTS: Duration = Duration::from_secs(1);
/// An estimate above this is checked from time to time, so that the memory of members that left is free again.
const WORTH_RECOUNTING: usize = 1 << 20;

#[derive(Default)]
pub struct Subscriptions {
    estimate: Mutex<Estimate>,
    is_large: Notify,
}

/// Members rejoin and leave unnoticed, and a new leadership brings others, so only a count is exact.
#[derive(Default)]
struct Estimate {
    /// The bytes at the last count, plus all that has been admitted since.
    bytes: usize,
    counted_at: Option<Instant>,
    /// Keeps requests and replies from using the same memory.
    loan: Option<Loan>,
}

impl Broker {
    /// Subscriptions get half of the broker's pool at most. One member may take a quarter of what is free of that half,
    /// so that a few large members cannot keep out the ordinary ones.
    pub(super) async fn admit_subscription(&self, bytes: usize) -> Result<(), ApiError> {
        if bytes == 0 {
            return Ok(());
        }
        let limit = (self.config.limits.buffered_bytes / 2).max(LEAST_LIMIT);
        let fits = |held: usize| bytes <= limit.saturating_sub(held) / 4;
        let estimate = &mut *self.subscriptions.estimate.lock().await;
        let is_recent = estimate.counted_at.is_some_and(|at| platform::now() < at + BETWEEN_COUNTS);
        if !fits(estimate.bytes) && !is_recent {
            self.count_subscriptions(estimate).await;
            if !fits(estimate.bytes) {
                tracing::warn!(
                    "groups' members take {} bytes, so some are refused; raise queued.max.request.bytes",
                    estimate.bytes
                );
            }
        }
        if fits(estimate.bytes) {
            self.hold_for_subscriptions(estimate, estimate.bytes + bytes);
            return Ok(());
        }
        // Only a fresh count is a reason to give up.
        let code = if is_recent {
            ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
        } else {
            ErrorCode::GROUP_MAX_SIZE_REACHED
        };
        Err(code.because("the broker has no room for this subscription; raise queued.max.request.bytes"))
    }

    pub async fn recount_subscriptions(&self) -> ! {
        loop {
            self.subscriptions.is_large.notified().await;
            sleep(BETWEEN_COUNTS * 5).await;
            self.count_subscriptions(&mut *self.subscriptions.estimate.lock().await).await;
        }
    }

    async fn count_subscriptions(&self, estimate: &mut Estimate) {
        let counts = self.groups.collect_within(BETWEEN_COUNTS, |groups| vec![groups.member_bytes()]).await;
        estimate.counted_at = Some(platform::now());
        self.hold_for_subscriptions(estimate, counts.into_iter().sum());
    }

    fn hold_for_subscriptions(&self, estimate: &mut Estimate, bytes: usize) {
        estimate.bytes = bytes;
        estimate.loan = None;
        estimate.loan = Some(self.pool.force(Purpose::Subscriptions, bytes));
        if bytes > WORTH_RECOUNTING {
            self.subscriptions.is_large.notify_one();
        }
    }
}
