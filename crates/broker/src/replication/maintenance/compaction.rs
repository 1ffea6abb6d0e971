//! The log cleaner. Each replica compacts its own log.

use std::sync::Arc;
use std::time::Duration;

use cluster::config::{CleanerConfig, Settings};
use cluster::metadata::Image;
use futures_util::{StreamExt, stream};
use log::{Budget, Pass, Policy, RewriteError};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use wire::platform::Task;

use super::rewrite;
use crate::replication::partition::Serving;
use crate::replication::shared::Shared;
use crate::replication::{Replica, Replicas};

/// Keeps a back-off of 0 from spinning.
const LEAST_REST: Duration = Duration::from_millis(10);

pub async fn run(replicas: &Replicas) -> ! {
    let mut has_more = false;
    loop {
        let threads = rest(replicas, has_more).await.threads;
        let mut compacted = replicas.all();
        compacted.retain(|replica| replica.config().compacted);
        // Each pass has a task of its own, so that it delays none of the broker's other background work.
        let spawn = |replica: Arc<Replica>| async move {
            Task::spawn(compact(replica, replicas.images())).join().await
        };
        let passes = stream::iter(compacted).map(spawn).buffer_unordered(threads);
        has_more = passes.fold(false, |any, has_more| async move { any || has_more }).await;
    }
}

/// Waits until the next round is due. The settings may change meanwhile.
async fn rest(replicas: &Replicas, has_more: bool) -> CleanerConfig {
    let (since, mut images) = (Instant::now(), replicas.images());
    loop {
        let config = config(&replicas.shared);
        let due = since + if has_more { LEAST_REST } else { config.backoff.max(LEAST_REST) };
        tokio::select! {
            biased;
            () = sleep_until(due), if config.threads > 0 => return config,
            _ = images.changed() => {}
        }
    }
}

fn config(shared: &Shared) -> CleanerConfig {
    let (image, node) = (shared.image.load(), &shared.config);
    node.cleaner.with(&image.layers(&Settings::new(), Some(node.node_id), &node.explicit))
}

/// Runs a pass if one is due, and says whether the pass left keys for the next.
async fn compact(replica: Arc<Replica>, mut images: watch::Receiver<Arc<Image>>) -> bool {
    let outcome = async {
        let Some(mut pass) = plan(&replica).await? else { return Ok(false) };
        let rate = pass.rate();
        loop {
            let advance = rewrite::in_background(&replica, async move { (pass.advance().await, pass) });
            let step;
            (step, pass) = tokio::select! {
                biased;
                advanced = advance => advanced,
                never = follow_rate(&replica.shared, &mut images, &rate) => never,
            };
            let Some(replacement) = step? else { break };
            rewrite::install(&replica, replacement).await?;
        }
        let has_more = replica.writer().await.finish_compaction(pass);
        replica.checkpoint().await?;
        Ok(has_more)
    };
    rewrite::conclude(&replica, "compaction", outcome.await).await.unwrap_or(false)
}

/// A pass can take hours, so it follows a new limit at once.
async fn follow_rate(
    shared: &Shared,
    images: &mut watch::Receiver<Arc<Image>>,
    rate: &watch::Sender<f64>,
) -> ! {
    while images.changed().await.is_ok() {
        let cleaner = config(shared);
        rate.send_replace(cleaner.bytes_per_second / cleaner.threads.max(1) as f64);
    }
    std::future::pending().await
}

async fn plan(replica: &Arc<Replica>) -> Result<Option<Pass>, RewriteError> {
    let topic = replica.config();
    let now_ms = replica.shared.now_ms();
    let policy = Policy {
        min_dirty_ratio: topic.min_dirty_ratio,
        min_lag_ms: topic.min_compaction_lag_ms,
        max_lag_ms: topic.max_compaction_lag_ms,
        delete_retention_ms: topic.delete_retention_ms,
        levels: topic.levels,
        held_from: replica.snapshot().awaits_upload_from(),
    };
    {
        let mut log = replica.writer().await;
        let snapshot = replica.snapshot();
        let is_in_service = matches!(snapshot.serving, Serving::Leader { .. } | Serving::Follower);
        if !topic.compacted || !is_in_service || log.damage().is_some() {
            return Ok(None);
        }
        if log.date_segments(now_ms) {
            replica.checkpoint_soon();
        }
        if log.is_roll_overdue(&policy, now_ms) {
            log.roll().await?;
        }
        if !log.needs_compaction(&policy, snapshot.high_watermark, now_ms) {
            return Ok(None);
        }
    }
    replica.checkpoint().await?;
    let cleaner = config(&replica.shared);
    if cleaner.threads == 0 {
        return Ok(None);
    }
    let mut budget = Budget {
        map_bytes: cleaner.map_bytes / cleaner.threads,
        bytes_per_second: cleaner.bytes_per_second / cleaner.threads as f64,
        salt: [0; 16],
    };
    replica.shared.platform.host.fill_random(&mut budget.salt);
    Ok(replica.writer().await.begin_compaction(policy, budget, now_ms))
}
