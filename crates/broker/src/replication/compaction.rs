//! Compacts each replica by itself, and lets tombstones go once all replicas are past them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use log::{Budget, Pass, Policy, Replacement, RewriteError};
use tokio::time::sleep;
use wire::platform::{self, Task};

use super::Replicas;
use super::replica::{Replica, Role, State};

/// Keeps a back-off of 0 from spinning.
const LEAST_REST: Duration = Duration::from_millis(10);

impl Replica {
    /// The part of `settle` that concerns tombstones.
    pub(super) fn settle_tombstones(&self, state: &mut State) {
        if let Role::Leader(leadership) = &state.role
            && state.log.raise_purged(leadership.rules.cleaned_by_all(state.log.stored_cleaned()))
        {
            state.feeds.wake(self.id);
        }
    }

    /// Runs a pass if one is due, and says whether that left keys for the next.
    async fn compact(self: Arc<Self>) -> bool {
        let outcome = async {
            let Some(mut pass) = self.plan_compaction().await? else { return Ok(false) };
            while let Some(replacement) = pass.advance().await? {
                self.install(replacement).await?;
            }
            let has_more = self.state.lock().await.log.finish_compaction(pass);
            self.checkpoint().await?;
            Ok(has_more)
        };
        let outcome = outcome.await;
        self.end_rewrite("compaction", outcome).await
    }

    async fn plan_compaction(self: &Arc<Self>) -> Result<Option<Pass>, RewriteError> {
        let (topic, node, host) = (self.config(), &self.shared.config, &self.shared.platform.host);
        let now_ms = host.wall_clock_ms();
        let policy = Policy {
            min_dirty_ratio: topic.min_dirty_ratio,
            min_lag_ms: topic.min_compaction_lag_ms,
            max_lag_ms: topic.max_compaction_lag_ms,
            delete_retention_ms: topic.delete_retention_ms,
            levels: topic.levels,
        };
        {
            let state = &mut *self.state.lock().await;
            let is_in_service = matches!(state.role, Role::Leader(_) | Role::Follower(..));
            if !topic.compacted || !is_in_service || state.log.damage().is_some() {
                return Ok(None);
            }
            if state.log.date_segments(now_ms) {
                self.mark_dirty(state);
            }
            if state.log.is_roll_overdue(&policy, now_ms) {
                state.log.roll().await?;
            }
            if !state.log.needs_compaction(&policy, state.high_watermark, now_ms) {
                return Ok(None);
            }
        }
        self.checkpoint().await?;
        let mut budget = Budget {
            map_bytes: node.cleaner_map_bytes / node.cleaner_threads,
            bytes_per_second: node.cleaner_bytes_per_second / node.cleaner_threads as f64,
            salt: [0; 16],
        };
        host.fill_random(&mut budget.salt);
        Ok(self.state.lock().await.log.begin_compaction(policy, budget, now_ms).await?)
    }

    /// Has the log take a rewritten segment, and frees the space of the old ones.
    pub(super) async fn install(self: &Arc<Self>, replacement: Replacement) -> Result<(), RewriteError> {
        let refused = match &mut *self.state.lock().await {
            State { role: Role::Closed, .. } => Some(replacement),
            state => state.log.replace(replacement),
        };
        let Some(refused) = refused else { return Ok(self.tidy().await?) };
        // Recovery removes what this cannot.
        _ = refused.discard().await;
        Err(RewriteError::Overtaken)
    }

    /// Acts on how a rewrite ended. One that failed comes to false.
    pub(super) async fn end_rewrite(
        self: &Arc<Self>,
        what: &str,
        outcome: Result<bool, RewriteError>,
    ) -> bool {
        let state = &mut *self.state.lock().await;
        match &outcome {
            Ok(_) | Err(RewriteError::Overtaken) => {}
            Err(RewriteError::Io(error)) => _ = self.disk_failed(state, error),
            Err(error) => {
                tracing::warn!("{}: {what} is put off, because {error}", self.name);
                if let &RewriteError::Damaged(offset) = error {
                    self.verify(state, offset).await;
                }
            }
        }
        self.settle(state, platform::now());
        outcome.unwrap_or(false)
    }
}

impl Replicas {
    pub(super) async fn compact_logs(&self) -> ! {
        let (config, mut has_more) = (&self.shared.config, false);
        if config.cleaner_threads == 0 {
            std::future::pending::<()>().await;
        }
        loop {
            sleep(if has_more { LEAST_REST } else { config.cleaner_backoff.max(LEAST_REST) }).await;
            let mut compacted = self.all();
            compacted.retain(|replica| replica.config.read().compacted);
            // Each has a task of its own, so that it delays none of the broker's other background work.
            let compact = |replica: Arc<Replica>| async move { Task::spawn(replica.compact()).join().await };
            let passes = stream::iter(compacted).map(compact).buffer_unordered(config.cleaner_threads);
            has_more = passes.fold(false, |any, has_more| async move { any || has_more }).await;
        }
    }
}
