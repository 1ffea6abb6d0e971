//! Repairs damaged batches with another replica's copy, and rebuilds damaged indexes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cluster::metadata::Event;
use log::{CopyError, RewriteError};
use tokio::time::sleep;
use wire::peer::{Compaction, ReadCopyRequest};
use wire::{NodeId, Offset, batch, platform};

use super::rewrite;
use crate::replication::{Replica, Replicas};

const RETRY: Duration = Duration::from_secs(1);

pub async fn run(replicas: &Replicas) -> ! {
    let damaged = &replicas.shared.damaged;
    loop {
        damaged.filled().await;
        let began_at = platform::now();
        for replica in damaged.take().into_iter().filter_map(|id| replicas.get(id)) {
            let mut from = Offset(0);
            while let Some(next) = repair_some(&replica, from).await {
                from = next;
            }
            replica.resign_if_unfit();
            rewrite::conclude(&replica, "the rebuild of an index", rebuild_indexes(&replica).await).await;
            if replica.snapshot().log.needs_repair() {
                damaged.post(replica.id);
            }
        }
        // A repair that cannot finish may have copied most of a segment.
        sleep(((platform::now() - began_at) * 4).clamp(RETRY, RETRY * 15)).await;
    }
}

async fn rebuild_indexes(replica: &Arc<Replica>) -> Result<(), RewriteError> {
    loop {
        let mut log = replica.writer().await;
        if !log.is_open() || log.dir().is_failed() {
            return Ok(());
        }
        let Some(rebuild) = log.begin_index_rebuild().await? else { return Ok(()) };
        drop(log);
        let rebuilt = rewrite::in_background(replica, rebuild.run()).await?;
        replica.writer().await.install_index(rebuilt);
        replica.checkpoint_soon();
    }
}

/// Tries to repair the first damage above `above`, and returns where to look next.
async fn repair_some(replica: &Arc<Replica>, above: Offset) -> Option<Offset> {
    let snapshot = replica.snapshot();
    let damage = snapshot.log.damage_above(above).filter(|_| snapshot.check_disk().is_ok())?;
    let from = damage.start.max(snapshot.log.start());
    let sources = snapshot.partition.replicas_where(|&id| id != replica.shared.config.node_id);
    for &source in &sources {
        let Some((copy, compaction)) = read_copy(replica, source, from).await else { continue };
        let log = replica.snapshot().log;
        let fits = log.can_repair_in_place(from, compaction).await;
        if !replica.finish_read(&log, fits.map_err(Into::into)).ok()? {
            // A splice always begins with the log's first damage. If that damage could not be repaired, a
            // splice for later damage would fail too.
            let outcome = if above == Offset(0) { splice(replica, sources).await } else { Ok(false) };
            let is_repaired = rewrite::conclude(replica, "a repair", outcome).await.unwrap_or(false);
            return Some(if is_repaired { above } else { damage.end });
        }
        if overwrite(replica, copy, from, source).await {
            return Some(above);
        }
    }
    Some(damage.end)
}

/// Repairs in place, and says whether the damage has shrunk.
async fn overwrite(replica: &Arc<Replica>, copy: Bytes, from: Offset, source: NodeId) -> bool {
    let mut log = replica.writer().await;
    let Some(damage) = log.damage_above(from).filter(|_| log.is_open()) else { return false };
    // The other log may have diverged from this one. Batches with the same epoch and offset have not.
    let has_same_history =
        |batch: &batch::Batch| log.epoch_at(batch.header.base_offset) == Some(batch.header.leader_epoch);
    let usable = batch::batches(&copy).map_while(Result::ok).take_while(has_same_history);
    let size: usize = usable.map(|batch| batch.header.size).sum();
    if let Err(CopyError::Io(error)) = log.repair(copy.slice(..size)).await {
        replica.disk_failed(&error);
    }
    let has_shrunk = log.damage_above(from).as_ref() != Some(&damage);
    if has_shrunk {
        replica.tell(
            Event::REPAIR,
            &format!("repaired the log at offset {} from broker {source}", damage.start),
        );
    }
    has_shrunk
}

/// Writes the first damaged segment anew, and says whether the other replicas had all that it lacked.
async fn splice(replica: &Arc<Replica>, sources: Vec<NodeId>) -> Result<bool, RewriteError> {
    let Some(mut splice) = replica.writer().await.begin_splice().await? else { return Ok(false) };
    'gaps: loop {
        let wanted;
        (wanted, splice) =
            rewrite::in_background(replica, async move { (splice.wanted().await, splice) }).await;
        let Some(from) = wanted? else { break };
        for &source in &sources {
            let Some((copy, compaction)) = read_copy(replica, source, from).await else { continue };
            let taken;
            (taken, splice) =
                rewrite::in_background(
                    replica,
                    async move { (splice.take(&copy, compaction).await, splice) },
                )
                .await;
            if taken? {
                continue 'gaps;
            }
        }
        splice.abandon().await?;
        return Ok(false);
    }
    rewrite::install(replica, splice.finish().await?).await?;
    replica.tell(Event::REPAIR, "repaired the log by writing a segment anew");
    Ok(true)
}

async fn read_copy(replica: &Replica, source: NodeId, from: Offset) -> Option<(Bytes, Compaction)> {
    let request = ReadCopyRequest { partition: replica.id, from };
    let limit = replica.shared.config.session_timeout * 2;
    let response = replica.shared.connect(source).await.ok()?.call(&request, limit).await.ok()?;
    Some((response.records.into_bytes(), response.compaction)).filter(|(copy, _)| !copy.is_empty())
}
