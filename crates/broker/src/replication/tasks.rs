//! All that a broker's replication does in the background.

use std::sync::Arc;

use cluster::membership::Line;
use futures_util::FutureExt;
use futures_util::future::select_all;
use wire::BrokerEpoch;
use wire::platform::Task;

use super::Replicas;
use super::maintenance::{compaction, repair, retention, scrub, writeback};
use super::shard::Shard;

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
        let mut shards: Vec<Task> =
            self.shards.iter().map(|shard| Task::spawn(run_shard(shard.clone()))).collect();
        tokio::select! {
            biased;
            () = self.watch_dirs() => {}
            _ = select_all(shards.iter_mut().map(|shard| shard.join().boxed())) => unreachable!("a shard never ends"),
            never = self.shared.send_reports(line, epoch) => never,
            never = writeback::drain_redo(self) => never,
            never = self.dispose() => never,
            never = repair::run(self) => never,
            never = scrub::run(self) => never,
            never = retention::expire_segments(self) => never,
            never = retention::delete_segments(self) => never,
            never = compaction::run(self) => never,
        }
    }
}
