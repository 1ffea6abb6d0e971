//! What compaction, repairs and trims share: all write a segment anew.

use std::sync::Arc;

use log::{Replacement, RewriteError};
use wire::platform::Task;

use super::retention;
use crate::replication::Replica;

/// Runs work that decompresses or compresses batches on a thread that serves no socket.
pub async fn in_background<T: Send + 'static>(
    replica: &Replica,
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    Task::spawn_on(&replica.shared.platform.background, work).join().await
}

/// Has the log take a rewritten segment, and frees the space of the old ones.
pub async fn install(replica: &Arc<Replica>, replacement: Replacement) -> Result<(), RewriteError> {
    let refused = {
        let mut log = replica.writer().await;
        if log.is_open() { log.replace(replacement) } else { Some(replacement) }
    };
    let Some(refused) = refused else { return Ok(retention::delete_from(replica).await?) };
    // If this removal fails, recovery removes the files.
    _ = refused.discard().await;
    Err(RewriteError::Overtaken)
}

/// Acts on how a rewrite has ended. `None` if it failed.
pub async fn conclude<T>(replica: &Arc<Replica>, what: &str, outcome: Result<T, RewriteError>) -> Option<T> {
    match &outcome {
        Ok(_) | Err(RewriteError::Overtaken) => {}
        Err(RewriteError::Io(error)) => _ = replica.disk_failed(error),
        Err(error) => {
            tracing::warn!("{}: {what} is put off, because {error}", replica.name);
            if let &RewriteError::Damaged(offset) = error {
                replica.suspect(offset);
            }
        }
    }
    // Expired segments stay while a rewrite may be reading them.
    if replica.with_log(|log| log.has_segments_to_delete()).await {
        replica.shared.deleting.post(replica.id);
    }
    outcome.ok()
}
