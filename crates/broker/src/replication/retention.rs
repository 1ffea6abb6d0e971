//! Raises the start of partitions, for retention and for clients, and frees the space below it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use log::{CONCURRENT_SYNCS, Log, Removal, Retention};
use tokio::sync::oneshot;
use tokio::time::sleep;
use wire::peer::{News, Position};
use wire::{ErrorCode, NodeId, Offset, platform, to_bytes};

use super::Replicas;
use super::replica::{Replica, Role, State};

const RETRY: Duration = Duration::from_millis(500);

impl Replica {
    /// Deletes the records below an offset, or else all that are committed. The receiver hears once
    /// every replica that could be elected has stored that, and fails if this leadership ends first.
    pub async fn delete_records(
        self: &Arc<Self>,
        below: Option<Offset>,
    ) -> Result<oneshot::Receiver<()>, ErrorCode> {
        let state = &mut *self.state.lock().await;
        let (is_certain, config) = (state.leader(None)?.knows_high_watermark(), self.config());
        if config.compacted && !config.deletes {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        let offset = match below {
            Some(offset) if (Offset(0)..=state.high_watermark).contains(&offset) => offset,
            None if is_certain => state.high_watermark,
            Some(offset) if is_certain || offset < Offset(0) => return Err(ErrorCode::OFFSET_OUT_OF_RANGE),
            // Clients retry this one.
            _ => return Err(ErrorCode::LEADER_NOT_AVAILABLE),
        };
        self.want_start(state, offset);
        let Role::Leader(leadership) = &mut state.role else { unreachable!("the lock is held") };
        leadership.awaiting_start.forget_departed();
        let done = leadership.awaiting_start.add(offset);
        self.settle(state, platform::now());
        Ok(done)
    }

    /// For a new leader that was away while records were deleted, before anyone can read from it.
    pub(super) async fn hide_deleted(&self, state: &mut State, start: Offset) {
        let start = start.min(state.log.end());
        if start > state.log.start() {
            state.high_watermark = state.high_watermark.max(start);
            state.log.raise_start(start);
            // Even on a disk that is only full, since this replica must not lead with the old start.
            if let Err(error) = state.log.checkpoint().await {
                state.log.dir().fail(&error);
            }
        }
    }

    pub async fn log_start(&self) -> Offset {
        self.state.lock().await.log.start()
    }

    fn want_start(&self, state: &mut State, offset: Offset) {
        if let Role::Leader(leadership) = &mut state.role
            && leadership.rules.want_start(offset)
        {
            state.feeds.wake(self.id);
        }
    }

    /// Notes how far a follower has cleaned, whose log is a prefix of this leader's.
    pub(super) fn acknowledge_cleaning(&self, state: &mut State, follower: NodeId, position: &Position) {
        if let Role::Leader(leadership) = &mut state.role {
            leadership.rules.acknowledge_cleaning(follower, position.start, position.cleaned);
        }
        // This finishes what an earlier leader began. With no epoch, nothing shows that the logs match.
        if position.last_epoch.is_some() {
            self.want_start(state, position.next_start);
        }
    }

    /// The least end from which a follower can go on. It matters only to one that ends below the start.
    pub(super) async fn copyable_from(
        self: &Arc<Self>,
        state: &mut State,
        end: Offset,
    ) -> Result<Offset, ErrorCode> {
        if end >= state.log.start() {
            return Ok(state.log.start());
        }
        state.log.first_batch().await.map_err(|error| self.disk_failed(state, &error).code)
    }

    pub(super) async fn order_to_start_over(self: &Arc<Self>, state: &mut State) -> Result<News, ErrorCode> {
        let log_start = self.copyable_from(state, Offset(0)).await?;
        let origin = to_bytes(&state.log.origin(log_start), 0);
        Ok(News { error_code: ErrorCode::OFFSET_OUT_OF_RANGE, log_start, origin, ..News::default() })
    }

    /// The part of `settle` that concerns the start.
    pub(super) fn settle_start(&self, state: &mut State) {
        let State { role, log, .. } = state;
        if let Role::Leader(leadership) = role {
            log.raise_start(leadership.rules.take_start(log.next_start(), log.dir().is_full()));
            let replicated = leadership.rules.replicated_start().unwrap_or_default();
            leadership.awaiting_start.release(replicated.min(log.start()));
        }
        if log.is_untidy() && !log.dir().is_failed() {
            self.shared.untidy.post(self.id);
        }
    }

    async fn apply_retention(self: &Arc<Self>) {
        let (config, now_ms) = (self.config(), self.shared.platform.host.wall_clock_ms());
        let state = &mut *self.state.lock().await;
        if state.log.date_segments(now_ms) {
            self.mark_dirty(state);
        }
        if config.deletes && state.leader(None).is_ok() {
            let retention = Retention { ms: config.retention_ms, bytes: config.retention_bytes };
            self.want_start(state, state.log.retention_point(retention, state.high_watermark, now_ms));
            self.settle(state, platform::now());
        }
    }

    /// Stores the start, and removes the files that the log no longer needs.
    pub(super) async fn tidy(self: &Arc<Self>) -> io::Result<()> {
        {
            let state = self.state.lock().await;
            if matches!(state.role, Role::Closed) || !state.log.is_untidy() {
                return Ok(());
            }
        }
        self.checkpoint_making_room().await?;
        {
            let state = &mut *self.state.lock().await;
            match &state.role {
                Role::Closed => return Ok(()),
                Role::Follower(_, fetcher) => fetcher.post(self.id),
                Role::Leader(_) | Role::Idle => {}
            }
            state.readers.wake(self.id);
            state.log.drop_deleted().await.inspect_err(|error| _ = self.disk_failed(state, error))?;
            self.settle(state, platform::now());
        }
        self.checkpoint_making_room().await?;
        self.remove_files(Log::begin_removal).await
    }

    async fn checkpoint_making_room(self: &Arc<Self>) -> io::Result<()> {
        let outcome = self.checkpoint().await;
        let dir = self.state.lock().await.log.dir().clone();
        if outcome.is_ok() || dir.is_failed() || !dir.is_full() {
            return outcome;
        }
        self.remove_files(Log::begin_index_removal).await?;
        self.checkpoint().await
    }

    async fn remove_files(&self, plan: fn(&Log) -> Removal) -> io::Result<()> {
        let removal = plan(&self.state.lock().await.log);
        let removed = removal.run().await?;
        self.state.lock().await.log.finish_removal(removed);
        Ok(())
    }
}

impl Replicas {
    pub(super) async fn apply_retention(&self) -> ! {
        loop {
            sleep(self.shared.config.retention_check_interval).await;
            for replica in self.all() {
                replica.apply_retention().await;
            }
        }
    }

    pub(super) async fn tidy_logs(&self) -> ! {
        let untidy = &self.shared.untidy;
        loop {
            untidy.filled().await;
            let due: Vec<_> = untidy.take().into_iter().filter_map(|id| self.get(id)).collect();
            let tidy = |replica: Arc<Replica>| async move {
                let is_stuck = replica.tidy().await.is_err();
                // It comes back here if it is still untidy.
                replica.settle(&mut *replica.state.lock().await, platform::now());
                is_stuck
            };
            let outcomes: Vec<_> =
                stream::iter(due).map(tidy).buffer_unordered(CONCURRENT_SYNCS).collect().await;
            if outcomes.contains(&true) {
                sleep(RETRY).await;
            }
        }
    }
}
