//! Bounds what all of a broker's groups keep of their members' subscriptions and assignments.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::api::Broker;
use crate::platform;
use crate::wire::{ApiError, ErrorCode};

const LEAST_LIMIT: usize = 32 << 20;
const BETWEEN_COUNTS: Duration = Duration::from_secs(1);

/// The bytes at the last count plus all that has been admitted since, and when that count was.
#[derive(Default)]
pub struct Subscriptions(Mutex<(usize, Option<Instant>)>);

impl Broker {
    /// A member may take a quarter of what is free, so that a few large ones cannot keep out the ordinary.
    pub(super) async fn admit_subscription(&self, bytes: usize) -> Result<(), ApiError> {
        if bytes == 0 {
            return Ok(());
        }
        let limit = self.config.limits.buffered_bytes.max(LEAST_LIMIT);
        let fits = |held: usize| bytes <= limit.saturating_sub(held) / 4;
        let (held, counted_at) = &mut *self.subscriptions.0.lock().await;
        // Members come again and leave unnoticed, and leaderships bring others, so the sum is only an estimate.
        let is_recent = counted_at.is_some_and(|at| platform::now() < at + BETWEEN_COUNTS);
        if !fits(*held) && !is_recent {
            let counts = self.groups.glance(BETWEEN_COUNTS, |groups| vec![groups.member_bytes()]).await;
            (*held, *counted_at) = (counts.into_iter().sum(), Some(platform::now()));
            if !fits(*held) {
                tracing::warn!(
                    "groups' members take {held} bytes, so some are refused; raise queued.max.request.bytes"
                );
            }
        }
        if fits(*held) {
            *held += bytes;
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
}
