//! Brings a replica's log to disk. The syncs themselves run without either lock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cluster::metadata::Durability;
use log::{Flush, Log, Tail};
use tokio::time::sleep;
use wire::Offset;
use wire::platform::{self, Task};

use super::{Replica, Role, State, Writer};
use crate::replication::syncer::Syncer;

/// Bounds the bytes that a restart must recover, besides the small tails of many logs. A smaller burst of
/// writes is not slowed to the device's speed.
const MAX_BACKLOG: u64 = 1 << 30;
/// A checkpoint costs several times a sync. When many logs are dirty, one that has grown by less than this gets a
/// checkpoint only once in `ROUNDS_BETWEEN_CHECKPOINTS`.
const WORTH_A_CHECKPOINT: usize = 64 << 10;
const ROUNDS_BETWEEN_CHECKPOINTS: u32 = 12;

/// The sync that the topic's settings have called for. A replica has one at a time.
#[derive(Default)]
enum PendingSync {
    #[default]
    None,
    /// The shard's syncer has been asked.
    Shared,
    /// A task waits for `flush.ms`, or flushes this log alone.
    Own { _task: Task },
}

#[derive(Default)]
pub(super) struct WriteBack {
    sync: PendingSync,
    /// Bytes appended since the last checkpoint began.
    growth: usize,
    /// When the periodic write-back last gave the log a checkpoint.
    checkpointed_at: Option<Instant>,
    /// Whether the replica is in its shard's dirty set.
    is_dirty: bool,
}

impl Replica {
    pub(super) fn durability(&self) -> Durability {
        self.config.read().durability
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

    /// Starts the sync that the topic's durability, `flush.messages` or `flush.ms` calls for.
    pub(super) fn sync_if_due(self: &Arc<Self>, state: &mut State) {
        let unsynced = (state.log.end() - state.synced_end).cast_unsigned();
        if unsynced == 0 || !matches!(state.write_back.sync, PendingSync::None) || state.log.dir().is_failed()
        {
            return;
        }
        let config = self.config.read();
        let is_due = config.durability.is_synced()
            || config.flush_messages.is_some_and(|limit| unsynced >= limit)
            || matches!(&state.role, Role::Follower(following) if following.leader_needs_sync);
        // The periodic write-back meets any longer interval by itself.
        let period = self.shared.config.high_watermark_checkpoint_interval;
        if is_due {
            self.ask_syncer(state);
        } else if let Some(interval) = config.flush_interval.filter(|&interval| interval < period) {
            let replica = self.clone();
            let _task = Task::spawn(async move {
                sleep(interval).await;
                replica.ask_syncer(&mut replica.state.lock());
            });
            state.write_back.sync = PendingSync::Own { _task };
        }
    }

    fn ask_syncer(&self, state: &mut State) {
        state.write_back.sync = PendingSync::Shared;
        state.syncer.inbox.post(self.id);
    }

    /// Whether the synced end is about to rise.
    pub(in crate::replication) fn expects_quick_sync(&self) -> bool {
        let state = self.state.lock();
        state.syncer.is_quick() && matches!(state.write_back.sync, PendingSync::Shared)
    }

    /// Gives the syncer the unsynced bytes, and the offset at which they end. A log whose bytes are too many for a redo
    /// file is flushed beside the syncer's rounds instead, so that small writes do not wait for it.
    pub(in crate::replication) fn begin_sync(self: &Arc<Self>, syncer: &Syncer) -> Option<(Tail, Offset)> {
        let state = &mut *self.state.lock();
        // The request may have come from a replica of the same id, in another directory.
        if !std::ptr::eq(syncer, &*state.syncer) {
            return None;
        }
        let tail = state.log.unsynced_tail();
        if tail.is_none() {
            self.flush_alone(state);
        }
        Some((tail?, state.log.end()))
    }

    /// The syncer's round for the records below `end` is over.
    pub(in crate::replication) fn finish_sync(self: &Arc<Self>, end: Offset) {
        self.update(|state| match state.log.synced_end() < end {
            true => self.flush_alone(state),
            false => state.write_back.sync = PendingSync::None,
        });
    }

    fn flush_alone(self: &Arc<Self>, state: &mut State) {
        let (replica, syncer) = (self.clone(), state.syncer.clone());
        let _task = Task::spawn(async move {
            if syncer.time(replica.flush(|log| log.begin_flush(None))).await.is_err() {
                // A full disk fails again at once.
                sleep(Duration::from_millis(100)).await;
            }
            replica.update(|state| state.write_back.sync = PendingSync::None);
        });
        state.write_back.sync = PendingSync::Own { _task };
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

impl Writer<'_> {
    /// The log has moved to the directory of that syncer.
    pub(in crate::replication) fn use_syncer(&mut self, syncer: Arc<Syncer>) {
        let replica = self.replica;
        self.publish(|state| {
            state.syncer = syncer;
            if matches!(state.write_back.sync, PendingSync::Shared) {
                state.write_back.sync = PendingSync::None;
            }
            replica.mark_dirty(state);
        });
    }
}
