//! The last step of `highwater partitions rebalance`: it evens out each broker's own directories.

use std::time::Duration;

use cluster::client::Cluster;
use control::controller::plan::{Directory, level_directories};
use indicatif::ProgressBar;
use serde::Serialize;
use server::diagnostics::{ClusterSnapshot, bytes};
use wire::inspect::DescribeReplicasRequest;
use wire::kafka::{AlterReplicaLogDir, AlterReplicaLogDirTopic, AlterReplicaLogDirsRequest};
use wire::{NodeId, PartitionId};

use crate::cli::confirm::confirm_move;
use crate::cli::moves::{Flags, POLL};
use crate::cli::options::Client;
use crate::cli::output::{self, counted};
use crate::cli::{Failure, Outcome};

#[derive(Serialize)]
pub struct Relocation {
    broker: NodeId,
    topic: String,
    partition: i32,
    from: String,
    to: String,
    bytes: u64,
    #[serde(skip)]
    id: PartitionId,
    /// The place of `to` in the broker's `log.dirs`.
    #[serde(skip)]
    place: usize,
}

pub fn plan(snapshot: &ClusterSnapshot) -> Vec<Relocation> {
    let image = &snapshot.image;
    let mut relocations = Vec::new();
    for (&broker, description) in snapshot.brokers.iter().filter(|_| image.cluster.format >= 2) {
        let disks = description.as_ref().map_or(&[][..], |it| &it.disks);
        let mut directories = Vec::from_iter(
            disks.iter().map(|disk| Directory { available: disk.available_bytes, ..Directory::default() }),
        );
        let own =
            snapshot.replicas.iter().filter(|((_, node), _)| *node == broker).map(|(_, replica)| replica);
        for replica in own.filter(|it| image.partitions.get(&it.partition).is_some_and(|it| !it.is_moving()))
        {
            let place = usize::from(replica.directory);
            if disks.get(place).is_some_and(|disk| !disk.is_failed) {
                directories[place].replicas.insert((replica.size_bytes, replica.partition));
            }
        }
        relocations.extend(level_directories(directories).into_iter().map(|(id, from, place)| Relocation {
            broker,
            topic: image.topics[&id.topic].name.clone(),
            partition: id.index,
            from: disks[from].path.clone(),
            to: disks[place].path.clone(),
            bytes: snapshot.replicas[&(id, broker)].size_bytes,
            id,
            place,
        }));
    }
    relocations
}

/// Shows the plan, asks, and carries it out. Returns a line for the verdict, unless there is nothing to move.
pub async fn carry_out(
    client: &Client,
    cluster: &Cluster,
    flags: &Flags,
    plan: &[Relocation],
) -> Outcome<Option<String>> {
    if plan.is_empty() {
        return Ok(None);
    }
    if !client.json {
        let rows = plan
            .iter()
            .map(|it| [it.name(), it.broker.to_string(), it.from.clone(), it.to.clone(), bytes(it.bytes)]);
        output::line(output::table(["PARTITION", "BROKER", "FROM", "TO", "TO COPY"], rows))?;
    }
    let what = format!(
        "{} between directories ({})",
        counted(plan.len(), "replica"),
        bytes(plan.iter().map(|it| it.bytes).sum())
    );
    if flags.dry_run {
        return Ok(Some(format!("Would move {what}.")));
    }
    if !flags.yes {
        confirm_move(&format!("move {what}"))?;
    }
    for relocation in plan {
        relocation.begin(cluster).await?;
    }
    if flags.no_wait {
        return Ok(Some(format!("Began to move {what}. `highwater events` shows each that is done.")));
    }
    let bar = ProgressBar::new(plan.len() as u64);
    for relocation in bar.wrap_iter(plan.iter()) {
        relocation.await_end(cluster).await?;
    }
    bar.finish_and_clear();
    Ok(Some(format!("Moved {what}.")))
}

impl Relocation {
    fn name(&self) -> String {
        format!("{}:{}", self.topic, self.partition)
    }

    async fn begin(&self, cluster: &Cluster) -> Outcome {
        let topics =
            vec![AlterReplicaLogDirTopic { name: self.topic.clone(), partitions: vec![self.partition] }];
        let request =
            AlterReplicaLogDirsRequest { dirs: vec![AlterReplicaLogDir { path: self.to.clone(), topics }] };
        let response =
            cluster.retry(async || cluster.call(self.broker, &request, Duration::ZERO).await).await?;
        match response.results.iter().flat_map(|it| &it.partitions).find(|it| it.error_code.is_error()) {
            Some(refusal) => Err(self.failure(&refusal.error_code.to_string())),
            None => Ok(()),
        }
    }

    async fn await_end(&self, cluster: &Cluster) -> Outcome {
        let request = DescribeReplicasRequest { topics: vec![self.id.topic] };
        loop {
            let response =
                cluster.retry(async || cluster.call(self.broker, &request, Duration::ZERO).await).await?;
            match response.replicas.iter().find(|replica| replica.partition == self.id) {
                Some(replica) if replica.is_relocating => tokio::time::sleep(POLL).await,
                Some(replica) if usize::from(replica.directory) != self.place => {
                    return Err(self.failure("it gave up, or was restarted; see `highwater events`"));
                }
                _ => return Ok(()),
            }
        }
    }

    fn failure(&self, why: &str) -> Failure {
        Failure::refused(format!("broker {} did not move {} to {}: {why}", self.broker, self.name(), self.to))
    }
}
