//! Monotonic time. The simulator controls it through tokio.

use std::time::Instant;

pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
