//! Moves replicas between this broker's directories, one at a time (KIP-113). A restart forgets the moves that are left.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cluster::config::{self, Settings};
use cluster::metadata::Event;
use log::{LogDir, Relocation, RewriteError};
use parking_lot::Mutex;
use tokio::time::sleep;
use wire::{ErrorCode, PartitionId, platform};

use crate::replication::{Inbox, Replica, Replicas};

const RETRY: Duration = Duration::from_millis(500);
/// Retention waits for a move, so a move gives up once the log has doubled, and has grown by this much besides.
const GROWTH_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct Relocations {
    targets: Mutex<BTreeMap<PartitionId, Arc<LogDir>>>,
    due: Inbox,
}

impl Replicas {
    /// Begins to move a replica. Naming the directory that it is in cancels its move.
    pub async fn relocate(&self, replica: &Arc<Replica>, target: &Arc<LogDir>) -> Result<(), ErrorCode> {
        let relocations = &self.shared.relocations;
        let log = replica.snapshot().log;
        if Arc::ptr_eq(log.dir(), target) && !target.is_failed() {
            relocations.targets.lock().remove(&replica.id);
            return Ok(());
        }
        self.image().require_format(2).map_err(|error| error.code)?;
        let has_room = target.space().await.is_ok_and(|space| space.available > log.size());
        if log.dir().is_failed() || target.is_failed() || target.is_full() || !has_room {
            return Err(ErrorCode::KAFKA_STORAGE_ERROR);
        }
        relocations.targets.lock().insert(replica.id, target.clone());
        relocations.due.post(replica.id);
        Ok(())
    }

    /// The directory to which the replica is being moved.
    pub fn relocation_of(&self, id: PartitionId) -> Option<Arc<LogDir>> {
        self.shared.relocations.targets.lock().get(&id).cloned()
    }
}

pub async fn run(replicas: &Replicas) -> ! {
    let Relocations { targets, due } = &replicas.shared.relocations;
    loop {
        due.filled().await;
        for id in due.take() {
            let Some(target) = replicas.relocation_of(id) else { continue };
            if let Some(replica) = replicas.get(id) {
                match relocate(replicas, &replica, &target).await {
                    Ok(()) => {}
                    Err(RewriteError::Overtaken) => {
                        due.post(id);
                        sleep(RETRY).await;
                        continue;
                    }
                    Err(error) => {
                        replica.tell(
                            Event::MOVE,
                            &format!("could not move it to {}: {error}", target.path().display()),
                        );
                    }
                }
                // Expired segments have stayed while they were being copied.
                replica.tick();
            }
            targets.lock().retain(|&other, wanted| other != id || !Arc::ptr_eq(wanted, &target));
        }
    }
}

/// Also returns `Ok` if the move is no longer wanted.
async fn relocate(
    replicas: &Replicas,
    replica: &Arc<Replica>,
    target: &Arc<LogDir>,
) -> Result<(), RewriteError> {
    if Arc::ptr_eq(replica.snapshot().log.dir(), target) {
        return Ok(());
    }
    let begun = replica.with_log(|log| log.begin_relocation(target.clone())).await;
    let mut relocation = begun.ok_or(RewriteError::Overtaken)?;
    let is_wanted = || replicas.relocation_of(replica.id).is_some_and(|wanted| Arc::ptr_eq(&wanted, target));
    let largest = replica.snapshot().log.size() * 2 + GROWTH_BYTES;
    let outcome = async {
        loop {
            let (bytes, copied_at) = (relocation.step(&replica.snapshot().log).await?, platform::now());
            // The wait is in slices, because the throttle can be raised and the move cancelled.
            loop {
                if !is_wanted() {
                    return Ok(false);
                } else if replica.snapshot().log.size() > largest {
                    return Err(io::Error::other("the log grows faster than it is copied").into());
                }
                match time_for(replicas, bytes).saturating_sub(platform::now() - copied_at) {
                    Duration::ZERO => break,
                    rest => sleep(rest.min(RETRY)).await,
                }
            }
            if Relocation::is_nearly_done(bytes) {
                break;
            }
        }
        let mut log = replica.writer().await;
        if !log.is_open() {
            return Ok(false);
        }
        replicas.dirs.finish_relocation(&mut log, &mut relocation).await?;
        log.use_syncer(replicas.shard_of(replica.id).syncer_of(target).clone());
        Ok(true)
    };
    // If either removal fails, the next start finishes it.
    match outcome.await {
        Ok(true) => {
            replica.tell(Event::MOVE, &format!("moved it to {}", target.path().display()));
            _ = relocation.tidy().await;
            Ok(())
        }
        outcome => {
            _ = relocation.abandon().await;
            outcome.map(drop)
        }
    }
}

/// How long the throttle takes to let that many bytes through.
fn time_for(replicas: &Replicas, bytes: u64) -> Duration {
    let (image, node, no_topic) = (replicas.image(), &replicas.shared.config, Settings::new());
    let rate = config::relocation_rate(&image.layers(&no_topic, Some(node.node_id), &node.explicit));
    rate.map_or(Duration::ZERO, |rate| Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64))
}
