//! Decides which segments have expired, and frees the space below each log's start.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use log::{CONCURRENT_SYNCS, Log, Removal, Retention};
use tokio::time::{sleep, sleep_until};
use wire::platform;

use super::rewrite;
use crate::replication::shared::Shared;
use crate::replication::{Replica, Replicas};

const RETRY: Duration = Duration::from_millis(500);

/// Only a leader decides. Its followers take the new start from their fetches.
pub async fn expire_segments(replicas: &Replicas) -> ! {
    let Shared { config, short_of_room, .. } = &*replicas.shared;
    let mut due_at = platform::now() + config.retention_check_interval;
    loop {
        let due = tokio::select! {
            biased;
            () = sleep_until(due_at.into()) => {
                due_at = platform::now() + config.retention_check_interval;
                replicas.all()
            }
            () = async { short_of_room.filled().await; sleep(RETRY).await } => {
                short_of_room.take().into_iter().filter_map(|id| replicas.get(id)).collect()
            }
        };
        for replica in due {
            expire(&replica).await;
            tokio::task::consume_budget().await;
        }
    }
}

async fn expire(replica: &Arc<Replica>) {
    let config = replica.config();
    let has_dated_segments = {
        let (mut log, now_ms) = (replica.writer().await, replica.shared.now_ms());
        log.sweep_producers(now_ms);
        log.date_segments(now_ms)
    };
    if has_dated_segments {
        replica.checkpoint_soon();
    }
    let snapshot = replica.snapshot();
    // A copy takes its start from its source, and so keeps its records if the source is gone. A tiered partition's
    // archiver decides for it.
    let deletes = config.deletes && !snapshot.partition.lineage.is_copy() && config.tiered.is_none();
    if deletes && snapshot.check_leader(None).is_ok() {
        let retention = Retention { ms: config.retention_ms, bytes: config.retention_bytes };
        replica.expire_untiered(snapshot.retention_point(retention, snapshot.high_watermark).await);
    }
    // An earlier trim may have been put off.
    if snapshot.log.may_need_trim() {
        replica.shared.trimming.post(replica.id);
    }
}

/// Rewrites the first segments that are mostly deleted. This is apart from the deletions, which must not wait for it.
pub async fn trim_segments(replicas: &Replicas) -> ! {
    let trimming = &replicas.shared.trimming;
    loop {
        trimming.filled().await;
        for replica in trimming.take().into_iter().filter_map(|id| replicas.get(id)) {
            let outcome = async {
                let begun = {
                    let mut log = replica.writer().await;
                    if log.is_open() && !log.dir().is_failed() { log.begin_trim().await? } else { None }
                };
                let Some(mut trim) = begun else { return Ok(()) };
                let (replacement, _trim) =
                    rewrite::in_background(&replica, async move { (trim.run().await, trim) }).await;
                rewrite::install(&replica, replacement?).await
            };
            rewrite::conclude(&replica, "freeing the space of deleted records", outcome.await).await;
        }
    }
}

pub async fn delete_segments(replicas: &Replicas) -> ! {
    let deleting = &replicas.shared.deleting;
    loop {
        deleting.filled().await;
        let due: Vec<_> = deleting.take().into_iter().filter_map(|id| replicas.get(id)).collect();
        let delete = |replica: Arc<Replica>| async move {
            let outcome = delete_from(&replica).await;
            if outcome.is_err() {
                // This puts the replica back in the set, unless its directory has failed.
                replica.tick();
            }
            outcome
        };
        let outcomes: Vec<_> =
            stream::iter(due).map(delete).buffer_unordered(CONCURRENT_SYNCS).collect().await;
        if outcomes.iter().any(Result::is_err) {
            sleep(RETRY).await;
        }
    }
}

/// Stores a replica's new start, and removes the files that its log no longer needs.
pub(super) async fn delete_from(replica: &Arc<Replica>) -> io::Result<()> {
    {
        let log = replica.writer().await;
        if !log.is_open() || !log.has_segments_to_delete() {
            return Ok(());
        }
    }
    checkpoint_making_room(replica).await?;
    {
        let mut log = replica.writer().await;
        if !log.is_open() {
            return Ok(());
        }
        log.drop_deleted().await.inspect_err(|error| _ = replica.disk_failed(error))?;
    }
    checkpoint_making_room(replica).await?;
    remove_files(replica, Log::begin_removal).await?;
    if replica.snapshot().log.may_need_trim() {
        replica.shared.trimming.post(replica.id);
    }
    Ok(())
}

/// On a full disk, deleting the indexes of expired segments makes room for the checkpoint.
async fn checkpoint_making_room(replica: &Arc<Replica>) -> io::Result<()> {
    let outcome = replica.checkpoint().await;
    let dir = replica.snapshot().log.dir().clone();
    if outcome.is_ok() || dir.is_failed() || !dir.is_full() {
        return outcome;
    }
    remove_files(replica, Log::begin_index_removal).await?;
    replica.checkpoint().await
}

async fn remove_files(replica: &Arc<Replica>, plan: fn(&Log) -> Removal) -> io::Result<()> {
    let removed = replica.with_log(plan).await.run().await?;
    replica.writer().await.finish_removal(removed);
    Ok(())
}
