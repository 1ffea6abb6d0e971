//! A broker decompresses large batches away from the threads that serve sockets, with borrowed memory.

use std::sync::Arc;

use cluster::client::Purpose;
use wire::batch::{DECOMPRESSION_LIMITS, Decompressor};

use super::Broker;

impl Decompressor for Broker {
    /// Safe to cancel.
    async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(usize) -> Option<T> + Send + Sync + 'static,
    ) -> Option<T> {
        let work = Arc::new(work);
        for limit in DECOMPRESSION_LIMITS {
            // Two loans of half the pool cannot be held together, which leaves memory for the other clients.
            let bytes = limit.min(self.config.limits.buffered_bytes / 2);
            let loan = self.pool.borrow(Purpose::Decompression, bytes).await;
            let thread = self.decompression_threads.clone().acquire_owned().await;
            let work = work.clone();
            // The work cannot be interrupted, so its memory and its thread must outlive a caller that gives up.
            let attempt = move || {
                let _held = (loan, thread);
                work(limit)
            };
            if let Some(outcome) = self.platform.compute(attempt).await {
                return Some(outcome);
            }
        }
        None
    }
}
