//! The log cleaner. Each replica compacts its own log.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use log::{Budget, Pass, Policy, RewriteError};
use tokio::time::sleep;
use wire::platform::Task;

use super::rewrite;
use crate::replication::partition::Serving;
use crate::replication::{Replica, Replicas};

/// Keeps a back-off of 0 from spinning.
const LEAST_REST: Duration = Duration::from_millis(10);

pub async fn run(replicas: &Replicas) -> ! {
    let config = &replicas.shared.config;
    if config.cleaner_threads == 0 {
        std::future::pending::<()>().await;
    }
    let mut has_more = false;
    loop {
        sleep(if has_more { LEAST_REST } else { config.cleaner_backoff.max(LEAST_REST) }).await;
        let mut compacted = replicas.all();
        compacted.retain(|replica| replica.config().compacted);
        // Each pass has a task of its own, so that it delays none of the broker's other background work.
        let spawn = |replica: Arc<Replica>| async move { Task::spawn(compact(replica)).join().await };
        let passes = stream::iter(compacted).map(spawn).buffer_unordered(config.cleaner_threads);
        has_more = passes.fold(false, |any, has_more| async move { any || has_more }).await;
    }
}

/// Runs a pass if one is due, and says whether the pass left keys for the next.
async fn compact(replica: Arc<Replica>) -> bool {
    let outcome = async {
        let Some(mut pass) = plan(&replica).await? else { return Ok(false) };
        loop {
            let step;
            (step, pass) =
                rewrite::in_background(&replica, async move { (pass.advance().await, pass) }).await;
            let Some(replacement) = step? else { break };
            rewrite::install(&replica, replacement).await?;
        }
        let has_more = replica.writer().await.finish_compaction(pass);
        replica.checkpoint().await?;
        Ok(has_more)
    };
    rewrite::conclude(&replica, "compaction", outcome.await).await.unwrap_or(false)
}

async fn plan(replica: &Arc<Replica>) -> Result<Option<Pass>, RewriteError> {
    let topic = replica.config();
    let node = &replica.shared.config;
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
    let mut budget = Budget {
        map_bytes: node.cleaner_map_bytes / node.cleaner_threads,
        bytes_per_second: node.cleaner_bytes_per_second / node.cleaner_threads as f64,
        salt: [0; 16],
    };
    replica.shared.platform.host.fill_random(&mut budget.salt);
    Ok(replica.writer().await.begin_compaction(policy, budget, now_ms))
}
