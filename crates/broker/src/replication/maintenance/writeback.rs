//! Syncs and checkpoints every log that has changed, at intervals.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use log::{CONCURRENT_SYNCS, LogDir};
use tokio::time::timeout;

use crate::replication::shard::Shard;

/// With more dirty logs than this on the broker, those that have barely grown get fewer checkpoints.
const CROWD: usize = 256;

pub async fn run(shard: &Shard) -> ! {
    let Shard { shared, signals, .. } = shard;
    let concurrency = CONCURRENT_SYNCS.div_ceil(shared.shard_count);
    loop {
        _ = timeout(shared.config.high_watermark_checkpoint_interval, signals.must_write_back.notified())
            .await;
        signals.backlog.store(0, Ordering::Relaxed);
        let dirty: Vec<_> = signals.dirty.take().into_iter().filter_map(|id| shard.get(id)).collect();
        let is_crowded = dirty.len() * shared.shard_count > CROWD;
        stream::iter(dirty).for_each_concurrent(concurrency, |replica| replica.write_back(is_crowded)).await;
    }
}

/// Keeps the redo files short, so that a start has little to write back.
pub async fn drain_redo(dir: Arc<LogDir>, interval: Duration) {
    loop {
        _ = timeout(interval, dir.redo_is_filling()).await;
        if !dir.is_failed() {
            _ = dir.drain_redo().await;
        }
    }
}
