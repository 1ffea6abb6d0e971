//! Notices when a log directory fails, fills, has room again or becomes slow.

use std::sync::Arc;
use std::time::Duration;

use cluster::evidence::Trouble;
use log::LogDir;
use tokio::time::sleep;
use wire::peer::Symptom;
use wire::platform;

use crate::replication::Replicas;

const INTERVAL: Duration = Duration::from_millis(250);

/// Returns if every log directory has failed.
pub async fn watch(replicas: &Replicas) {
    let dirs = replicas.dirs();
    let state = |dir: &Arc<LogDir>| (dir.is_failed(), dir.is_full());
    let mut known = vec![(false, false); dirs.len()];
    while !known.iter().all(|&(is_failed, _)| is_failed) {
        sleep(INTERVAL).await;
        for dir in dirs.iter().filter(|dir| !dir.is_failed()) {
            dir.check_space().await;
        }
        if std::mem::replace(&mut known, dirs.iter().map(state).collect()) != known {
            for replica in replicas.all() {
                replica.tick();
                tokio::task::consume_budget().await;
            }
        }
        complain(replicas);
    }
}

fn complain(replicas: &Replicas) {
    let shared = &replicas.shared;
    let me = shared.config.node_id;
    let now = platform::now();
    let syncers = replicas.shards.iter().flat_map(|shard| &shard.syncers);
    let slowest =
        syncers.filter_map(|syncer| syncer.times.lock().slowness(shared.config.stall.limit, now)).max();
    shared.complaints.set(me, Symptom::SlowDisk, slowest);
    let is_full = replicas.dirs().iter().any(|dir| dir.is_full() && !dir.is_failed());
    shared.complaints.set(
        me,
        Symptom::FullDisk,
        is_full.then_some(Trouble { is_lasting: true, wait: Duration::ZERO }),
    );
}
