//! Brings a replica's log to disk. The syncs themselves run without either lock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use log::{Flush, Log};
use tokio::task::yield_now;
use tokio::time::sleep;
use wire::platform::{self, Task};

use super::{Replica, Role, State};

/// Bounds the bytes that a restart must recover, besides the small tails of many logs. A smaller burst of
/// writes is not slowed to the device's speed.
const MAX_BACKLOG: u64 = 1 << 30;
/// A checkpoint costs several times a sync. When many logs are dirty, one that has grown by less than this gets a
/// checkpoint only once in `ROUNDS_BETWEEN_CHECKPOINTS`.
const WORTH_A_CHECKPOINT: usize = 64 << 10;
const ROUNDS_BETWEEN_CHECKPOINTS: u32 = 12;

#[derive(Default)]
pub(super) struct WriteBack {
    /// The sync that the topic's settings have called for, while it runs.
    sync: Option<Task>,
    /// Bytes appended since the last checkpoint began.
    growth: usize,
    /// When the periodic write-back last gave the log a checkpoint.
    checkpointed_at: Option<Instant>,
    /// Whether the replica is in its shard's dirty set.
    is_dirty: bool,
}

impl Replica {
    pub(super) fn needs_sync(&self) -> bool {
        self.config.read().flush_messages == Some(1)
    }

    pub(super) fn note_growth(&self, state: &mut State, bytes: usize) {
        state.write_back.growth += bytes;
        self.mark_dirty(state);
        let limit = MAX_BACKLOG / self.shared.shard_count as u64;
        let before = self.signals.backlog.fetch_add(bytes as u64, Ordering::Relaxed);
        if before < limit && before + bytes as u64 >= limit {
            self.signals.must_write_back.notify_one();
        }
    }

    pub(super) fn mark_dirty(&self, state: &mut State) {
        if !std::mem::replace(&mut state.write_back.is_dirty, true) {
            self.signals.dirty.post(self.id);
        }
    }

    /// Has the next round of the write-back store a change that was no append.
    pub(in crate::replication) fn checkpoint_soon(&self) {
        self.mark_dirty(&mut self.state.lock());
    }

    /// Starts the sync that `flush.messages` or `flush.ms` calls for. Whatever is appended during one sync shares the
    /// next.
    pub(super) fn sync_if_due(self: &Arc<Self>, state: &mut State) {
        let unsynced = (state.log.end() - state.log.synced_end()).cast_unsigned();
        if unsynced == 0 || state.write_back.sync.is_some() || state.log.dir().is_failed() {
            return;
        }
        let config = self.config.read();
        let is_due = config.flush_messages.is_some_and(|limit| unsynced >= limit)
            || matches!(&state.role, Role::Follower(following) if following.leader_needs_sync);
        // The periodic write-back meets any longer interval by itself.
        let period = self.shared.config.high_watermark_checkpoint_interval;
        let interval = config.flush_interval.filter(|&interval| interval < period);
        let Some(delay) = is_due.then_some(Duration::ZERO).or(interval) else { return };
        let replica = self.clone();
        state.write_back.sync = Some(Task::spawn(async move {
            // Even with no delay, requests that have already arrived go first, and share this sync.
            if delay.is_zero() {
                yield_now().await
            } else {
                sleep(delay).await
            }
            if replica.flush(Log::begin_shared_flush).await.is_err() {
                // A full disk fails again at once.
                sleep(Duration::from_millis(100)).await;
            }
            replica.update(|state| state.write_back.sync = None);
        }));
    }

    pub(in crate::replication) async fn checkpoint(self: &Arc<Self>) -> io::Result<()> {
        self.flush(|log| {
            let state = &mut *self.state.lock();
            state.write_back.is_dirty = false;
            state.write_back.growth = 0;
            log.begin_flush(Some(state.high_watermark))
        })
        .await
    }

    /// One round of the periodic write-back. `is_crowded` says that many logs are dirty.
    pub(in crate::replication) async fn write_back(self: Arc<Self>, is_crowded: bool) {
        let now = platform::now();
        let pause = self.shared.config.high_watermark_checkpoint_interval * ROUNDS_BETWEEN_CHECKPOINTS;
        let can_wait = {
            let write_back = &self.state.lock().write_back;
            let is_fresh = write_back.checkpointed_at.is_some_and(|at| now - at < pause);
            is_crowded && is_fresh && write_back.growth < WORTH_A_CHECKPOINT
        };
        if can_wait {
            self.signals.dirty.post(self.id);
            _ = self.flush(|log| log.begin_flush(None)).await;
        } else {
            self.state.lock().write_back.checkpointed_at = Some(now);
            _ = self.checkpoint().await;
        }
    }

    async fn flush(self: &Arc<Self>, begin: impl FnOnce(&mut Log) -> Option<Flush>) -> io::Result<()> {
        let flush = {
            let log = &mut *self.log.lock().await;
            // A sync that follows a failed one can succeed without having written anything.
            if log.dir().is_failed() {
                return Err(io::Error::other("its directory has failed"));
            }
            // Planning changes nothing that a view shows, so there is nothing to publish.
            self.state.lock().decided.apply(log);
            begin(log)
        };
        let Some(flush) = flush else { return Ok(()) };
        let flushed = flush.run().await.inspect_err(|error| {
            self.disk_failed(error);
            self.checkpoint_soon();
        })?;
        let mut writer = self.writer().await;
        if !writer.dir().is_failed() {
            writer.finish_flush(flushed);
        }
        Ok(())
    }
}
