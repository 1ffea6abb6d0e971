//! All that a broker's replication does in the background.

use std::sync::Arc;

use cluster::membership::Line;
use futures_util::FutureExt;
use futures_util::future::select_all;
use wire::BrokerEpoch;
use wire::platform::Task;

use super::maintenance::{compaction, cuts, disks, relocation, repair, retention, scrub, writeback};
use super::shard::Shard;
use super::{Replicas, pings};

impl Replicas {
    /// Does the background work. It returns only if every log directory has failed.
    pub async fn run(&self, line: Line, epoch: BrokerEpoch) {
        let run_shard = |shard: Arc<Shard>| async move {
            tokio::select! {
                biased;
                never = shard.keep_time() => never,
                never = writeback::run(&shard) => never,
            }
        };
        let mut tasks: Vec<Task> =
            self.shards.iter().map(|shard| Task::spawn(run_shard(shard.clone()))).collect();
        for shard in &self.shards {
            tasks.extend(shard.syncers.iter().cloned().map(|syncer| {
                let shard = shard.clone();
                Task::spawn(async move { syncer.run(&shard.replicas).await })
            }));
        }
        tasks.extend(
            self.dirs()
                .iter()
                .map(|dir| Task::spawn(writeback::drain_redo(dir.clone(), self.shared.clone()))),
        );
        tokio::select! {
            biased;
            () = disks::watch(self) => {}
            _ = select_all(tasks.iter_mut().map(|task| task.join().boxed())) => unreachable!("these tasks never end"),
            never = self.shared.send_reports(line, epoch) => never,
            never = pings::run(self) => never,
            never = self.dispose() => never,
            never = repair::run(self) => never,
            never = cuts::run(self) => never,
            never = scrub::run(self) => never,
            never = retention::expire_segments(self) => never,
            never = retention::delete_segments(self) => never,
            never = retention::trim_segments(self) => never,
            never = relocation::run(self) => never,
            never = compaction::run(self) => never,
        }
    }
}
