//! Syncs and checkpoints every log that has changed, at intervals.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use log::{LogDir, background_syncs};
use tokio::time::timeout;

use crate::replication::shard::Shard;
use crate::replication::shared::Shared;

/// With more dirty logs than this on the broker, those that have barely grown get fewer checkpoints.
const CROWD: usize = 256;

/// The first pause is shorter by a random part, so that the tasks and nodes that share a disk do not all write at once.
fn pauses(shared: &Shared) -> impl FnMut() -> Duration + use<> {
    let interval = shared.config.high_watermark_checkpoint_interval;
    let mut random = [0];
    shared.platform.host.fill_random(&mut random);
    let mut first = Some(interval - interval / 512 * random[0].into());
    move || first.take().unwrap_or(interval)
}

pub async fn run(shard: &Shard) -> ! {
    let Shard { shared, signals, .. } = shard;
    let mut pauses = pauses(shared);
    loop {
        _ = timeout(pauses(), signals.must_write_back.notified()).await;
        signals.backlog.store(0, Ordering::Relaxed);
        let dirty: Vec<_> = signals.dirty.take().into_iter().filter_map(|id| shard.get(id)).collect();
        let is_crowded = dirty.len() * shared.shard_count > CROWD;
        let concurrency = background_syncs(dirty.len() * shared.shard_count).div_ceil(shared.shard_count);
        stream::iter(dirty).for_each_concurrent(concurrency, |replica| replica.write_back(is_crowded)).await;
    }
}

/// Keeps the redo files short, so that a start has little to write back.
pub async fn drain_redo(dir: Arc<LogDir>, shared: Arc<Shared>) {
    let mut pauses = pauses(&shared);
    loop {
        _ = timeout(pauses(), dir.redo_is_filling()).await;
        if !dir.is_failed() {
            _ = dir.drain_redo().await;
        }
    }
}
