//! How long a fetcher waits.

use std::time::{Duration, Instant};

use tokio::time::sleep_until;

use crate::replication::shared::Shared;

/// Most refusals mean that the leader is a moment behind on the metadata.
pub const FIRST_DELAY: Duration = Duration::from_millis(2);

/// The leader takes a follower that is silent for a session timeout to be gone.
pub fn longest_silence(shared: &Shared) -> Duration {
    shared.config.session_timeout / 4
}

pub fn back_off(delay: Duration, shared: &Shared) -> Duration {
    (delay * 2).min(shared.config.replica_fetch_backoff).min(longest_silence(shared)).max(FIRST_DELAY)
}

/// Sleeps until `time`, or for ever with `None`.
pub async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
