//! Syncs a shard's logs in one directory, round after round. Whatever is appended during one round shares the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cluster::evidence::SyncTimes;
use log::LogDir;
use parking_lot::Mutex;
use tokio::task::{consume_budget, yield_now};
use wire::platform;

use super::{Inbox, ReplicaMap};

/// Bounds the memory of one round, and how long its first records wait for the last to be copied.
const ROUND_BYTES: usize = 4 << 20;

/// A follower on a quick disk waits this long for its sync, so that one acknowledgement tells of both the write and the
/// sync. The timer can add another millisecond.
pub const SYNC_PATIENCE: Duration = Duration::from_millis(1);

pub struct Syncer {
    pub dir: Arc<LogDir>,
    /// The replicas that have asked for a sync.
    pub inbox: Inbox,
    pub times: Mutex<SyncTimes>,
    timing_turn: tokio::sync::Mutex<()>,
    is_quick: AtomicBool,
}

impl Syncer {
    pub fn new(dir: Arc<LogDir>) -> Self {
        Self {
            dir,
            inbox: Inbox::default(),
            times: Mutex::default(),
            timing_turn: Default::default(),
            is_quick: false.into(),
        }
    }

    /// Times the flush of one log. Only one is timed at a time, so that a moment's delay does not count many times.
    pub async fn time<T>(&self, flush: impl Future<Output = T>) -> T {
        let (turn, began_at) = (self.timing_turn.try_lock(), platform::now());
        let outcome = flush.await;
        if turn.is_ok() {
            self.times.lock().record(platform::now() - began_at, platform::now());
        }
        outcome
    }

    /// Whether the last round was quick enough for a follower to wait for the next.
    pub fn is_quick(&self) -> bool {
        self.is_quick.load(Ordering::Relaxed)
    }

    pub async fn run(&self, replicas: &ReplicaMap) -> ! {
        loop {
            if self.inbox.is_empty() {
                self.inbox.filled().await;
            } else {
                // Under load, requests that have already arrived go first, and share this sync.
                yield_now().await;
            }
            let mut waiting = self.inbox.take().into_iter().peekable();
            while waiting.peek().is_some() {
                let mut tails = Vec::new();
                let mut members = Vec::new();
                let mut bytes = 0;
                while let Some(id) = waiting.next_if(|_| bytes < ROUND_BYTES) {
                    let Some(replica) = replicas.read().get(&id).cloned() else { continue };
                    if let Some((tail, end)) = replica.begin_sync(self) {
                        bytes += tail.size();
                        tails.push(tail);
                        members.push((replica, end));
                    }
                    consume_budget().await;
                }
                if !tails.is_empty() {
                    let began_at = platform::now();
                    self.times.lock().begin(began_at);
                    self.dir.sync_tails(tails).await;
                    let now = platform::now();
                    self.times.lock().finish(now);
                    self.is_quick.store(now < began_at + SYNC_PATIENCE * 2, Ordering::Relaxed);
                }
                for (replica, end) in members {
                    replica.finish_sync(end);
                    consume_budget().await;
                }
            }
        }
    }
}
