//! Syncs a shard's logs in one directory, round after round. Whatever is appended during one round shares the next.

use std::sync::Arc;

use log::LogDir;
use tokio::task::{consume_budget, yield_now};

use super::{Inbox, ReplicaMap};

/// Bounds the memory of one round, and how long its first records wait for the last to be copied.
const ROUND_BYTES: usize = 4 << 20;

pub struct Syncer {
    pub dir: Arc<LogDir>,
    /// The replicas that have asked for a sync.
    pub inbox: Arc<Inbox>,
}

impl Syncer {
    pub async fn run(&self, replicas: &ReplicaMap) -> ! {
        loop {
            self.inbox.filled().await;
            // Requests that have already arrived go first, and share this sync.
            yield_now().await;
            let mut waiting = self.inbox.take().into_iter().peekable();
            while waiting.peek().is_some() {
                let mut tails = Vec::new();
                let mut members = Vec::new();
                let mut bytes = 0;
                while let Some(id) = waiting.next_if(|_| bytes < ROUND_BYTES) {
                    let Some(replica) = replicas.read().get(&id).cloned() else { continue };
                    if let Some((tail, end)) = replica.begin_sync() {
                        bytes += tail.size();
                        tails.push(tail);
                        members.push((replica, end));
                    }
                    consume_budget().await;
                }
                if !tails.is_empty() {
                    self.dir.sync_tails(tails).await;
                }
                for (replica, end) in members {
                    replica.finish_sync(end);
                    consume_budget().await;
                }
            }
        }
    }
}
