//! A bucket and prefix belong to the one cluster whose mark they hold.
//!
//! A cluster looks before it marks, and again before it writes or deletes anything else. If two clusters mark at once,
//! each then sees the other, so no conditional write is needed.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use wire::{Uuid, platform};

use super::{Fault, Store, names};

/// All partitions of a broker share one look at the mark for this long.
const SUCCESS_MEMORY: Duration = Duration::from_secs(5);
const FAILURE_MEMORY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Ownership {
    /// The latest verdict, and until when it counts.
    latest: Mutex<Option<(Instant, Result<(), Fault>)>>,
}

impl Ownership {
    /// Succeeds if the bucket has just held the mark of the cluster `origin`, and no other.
    pub async fn check(&self, store: &Store, origin: Uuid) -> Result<(), Fault> {
        let mut latest = self.latest.lock().await;
        if let Some((_, verdict)) = latest.as_ref().filter(|(until, _)| platform::now() < *until) {
            return verdict.clone();
        }
        let verdict = look(store, origin).await;
        let memory = if verdict.is_ok() { SUCCESS_MEMORY } else { FAILURE_MEMORY };
        latest.insert((platform::now() + memory, verdict)).1.clone()
    }

    /// Marks a bucket that has no mark.
    pub async fn mark(&self, store: &Store, origin: Uuid) -> Result<(), Fault> {
        if let Err(Fault::Unmarked(name)) = look(store, origin).await {
            store.put(&name, Vec::new()).await?;
            *self.latest.lock().await = None;
        }
        Ok(())
    }
}

async fn look(store: &Store, origin: Uuid) -> Result<(), Fault> {
    let (own, (marks, _)) = (names::owner(origin), store.list(names::OWNERS, "").await?);
    let is_foreign = |mark: &&String| **mark != own && mark.len() == own.len();
    match marks.iter().find(is_foreign) {
        Some(foreign) => Err(Fault::Foreign(foreign.clone())),
        None if marks.contains(&own) => Ok(()),
        None => Err(Fault::Unmarked(own)),
    }
}
