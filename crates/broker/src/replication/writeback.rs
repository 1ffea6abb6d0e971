//! Brings logs to disk: at once where a topic asks for it, and steadily everywhere else.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use log::{CONCURRENT_SYNCS, Flush};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use wire::platform::{self, Task};

use super::Replicas;
use super::replica::{Replica, Role, State};

/// A restart reads about this much at most, beyond the small tails of a crowd of logs. A smaller burst is not held
/// to the device's speed.
const MAX_BACKLOG: u64 = 1 << 30;
/// A checkpoint costs several times a sync. With more logs than this to write back, one that has grown by less than
/// `WORTH_A_CHECKPOINT` gets one only every so many rounds.
const CROWD: usize = 256;
const WORTH_A_CHECKPOINT: usize = 64 << 10;
const ROUNDS_BETWEEN_CHECKPOINTS: u32 = 12;

impl Replica {
    pub(super) fn grew(&self, state: &mut State, bytes: usize) {
        state.growth += bytes;
        self.mark_dirty(state);
        let before = self.shared.backlog.fetch_add(bytes as u64, Ordering::Relaxed);
        if before < MAX_BACKLOG && before + bytes as u64 >= MAX_BACKLOG {
            self.shared.must_write_back.notify_one();
        }
    }

    pub(super) fn mark_dirty(&self, state: &mut State) {
        if !std::mem::replace(&mut state.is_dirty, true) {
            self.shared.dirty.post(self.id);
        }
    }

    /// Starts the sync that `flush.messages` or `flush.ms` calls for. Whatever is appended while one
    /// runs shares the next.
    pub(super) fn sync_if_due(self: &Arc<Self>, state: &mut State) {
        let unsynced = (state.log.end() - state.log.synced_end()).cast_unsigned();
        if unsynced == 0 || state.sync.is_some() || state.log.dir().is_failed() {
            return;
        }
        let config = self.config.read();
        let is_due = config.flush_messages.is_some_and(|limit| unsynced >= limit)
            || state.leader_needs_sync && matches!(state.role, Role::Follower(..));
        // The steady write-back keeps a longer interval by itself.
        let interval =
            config.flush_interval.filter(|&it| it < self.shared.config.high_watermark_checkpoint_interval);
        let Some(delay) = is_due.then_some(Duration::ZERO).or(interval) else { return };
        let replica = self.clone();
        state.sync = Some(Task::spawn(async move {
            // Even with no delay, requests that have already arrived go first, and share this sync.
            if delay.is_zero() {
                yield_now().await
            } else {
                sleep(delay).await
            }
            if replica.flush(|state| state.log.begin_shared_flush()).await.is_err() {
                // A full disk fails again at once.
                sleep(Duration::from_millis(100)).await;
            }
            let state = &mut *replica.state.lock().await;
            let _this_task = state.sync.take();
            replica.settle(state, platform::now());
        }));
    }

    pub(super) async fn checkpoint(self: &Arc<Self>) -> io::Result<()> {
        self.flush(|state| {
            (state.is_dirty, state.growth) = (false, 0);
            state.log.begin_flush(Some(state.high_watermark))
        })
        .await
    }

    /// Syncs the log, without holding its lock meanwhile.
    async fn flush(self: &Arc<Self>, begin: impl FnOnce(&mut State) -> Option<Flush>) -> io::Result<()> {
        let flush = {
            let state = &mut *self.state.lock().await;
            // A sync that follows a failed one can succeed without having written anything.
            if state.log.dir().is_failed() {
                return Err(io::Error::other("its directory has failed"));
            }
            begin(state)
        };
        let Some(flush) = flush else { return Ok(()) };
        let flushed = flush.run().await;
        let state = &mut *self.state.lock().await;
        let before = (state.log.synced_end(), state.log.stored_cleaned());
        match flushed {
            Ok(flushed) if !state.log.dir().is_failed() => state.log.finish_flush(flushed),
            Ok(_) => {}
            Err(error) => {
                self.disk_failed(state, &error);
                self.mark_dirty(state);
                return Err(error);
            }
        }
        if let Role::Follower(_, fetcher) = &state.role
            && (state.log.synced_end(), state.log.stored_cleaned()) != before
        {
            fetcher.post(self.id);
        }
        self.settle(state, platform::now());
        Ok(())
    }

    async fn write_back(self: Arc<Self>, is_crowded: bool) {
        let with_checkpoint = {
            let (state, now) = (&mut *self.state.lock().await, platform::now());
            let pause = self.shared.config.high_watermark_checkpoint_interval * ROUNDS_BETWEEN_CHECKPOINTS;
            let is_fresh = state.written_back_at.is_some_and(|at| now - at < pause);
            let may_wait = is_crowded && is_fresh && state.growth < WORTH_A_CHECKPOINT;
            if may_wait {
                self.shared.dirty.post(self.id)
            } else {
                state.written_back_at = Some(now)
            }
            !may_wait
        };
        _ = match with_checkpoint {
            true => self.checkpoint().await,
            false => self.flush(|state| state.log.begin_flush(None)).await,
        };
    }
}

impl Replicas {
    pub(super) async fn write_back(&self) -> ! {
        let shared = &self.shared;
        loop {
            _ = timeout(shared.config.high_watermark_checkpoint_interval, shared.must_write_back.notified())
                .await;
            shared.backlog.store(0, Ordering::Relaxed);
            for dir in self.dirs().iter().filter(|dir| !dir.is_failed()) {
                _ = dir.drain_redo().await;
            }
            let dirty: Vec<_> = shared.dirty.take().into_iter().filter_map(|id| self.get(id)).collect();
            let is_crowded = dirty.len() > CROWD;
            stream::iter(dirty).for_each_concurrent(CONCURRENT_SYNCS, |it| it.write_back(is_crowded)).await;
        }
    }
}
