//! A broker decompresses large batches away from the threads that serve sockets, with borrowed memory.

use std::sync::Arc;

use cluster::client::{Pool, Purpose};
use tokio::sync::Semaphore;
use wire::batch::{DECOMPRESSION_LIMITS, Decompressor};
use wire::platform::Platform;

#[derive(Clone)]
pub struct Decompression {
    platform: Platform,
    pool: Arc<Pool>,
    pool_bytes: usize,
    threads: Arc<Semaphore>,
}

impl Decompression {
    pub fn new(platform: Platform, pool: Arc<Pool>, pool_bytes: usize) -> Self {
        // Twice the cores, so that a few slow batches leave threads for the rest.
        let threads = Arc::new(Semaphore::new(platform.host.cores() * 2));
        Self { platform, pool, pool_bytes, threads }
    }
}

impl Decompressor for Decompression {
    /// Safe to cancel.
    async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(usize) -> Option<T> + Send + Sync + 'static,
    ) -> Option<T> {
        let work = Arc::new(work);
        for limit in DECOMPRESSION_LIMITS {
            // Two loans of half the pool cannot be held together, which leaves memory for the other clients.
            let bytes = limit.min(self.pool_bytes / 2);
            let loan = self.pool.borrow(Purpose::Decompression, bytes).await;
            let thread = self.threads.clone().acquire_owned().await;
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
