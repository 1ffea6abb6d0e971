//! `highwater partitions moves`.

use cluster::client::Cluster;
use cluster::metadata::Image;
use serde_json::json;
use server::diagnostics::bytes;
use wire::kafka::{AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic};
use wire::peer::{Order, PlannedMove};
use wire::{ErrorCode, PartitionId};

use crate::cli::confirm::confirm_move;
use crate::cli::moves::{Step, follow, rate};
use crate::cli::operate::{self, Selection};
use crate::cli::options::{self, Client};
use crate::cli::output::{self, counted, joined};
use crate::cli::submit::submit;
use crate::cli::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Moves {
    /// Topics and partitions. Without any, all
    #[arg(value_parser = options::topic_or_partition)]
    partitions: Vec<Selection>,

    /// Send them back to where they began
    #[arg(long, conflicts_with_all = ["throttle", "wait"])]
    cancel: bool,

    /// Give them another rate, in bytes a second for each broker; 0 is no limit
    #[arg(long, value_name = "RATE", value_parser = rate)]
    throttle: Option<u64>,

    /// Return only once they are done
    #[arg(long)]
    wait: bool,

    /// Show what would be cancelled, and change nothing
    #[arg(long, requires = "cancel")]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short, requires = "cancel")]
    yes: bool,
}

impl Moves {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let snapshot = operate::take_snapshot(cluster).await?;
        let (image, sizes) = (&snapshot.image, snapshot.sizes());
        let mut ids = operate::select(image, &self.partitions)?;
        ids.retain(|id| image.moving.contains(id));
        let steps = Vec::from_iter(
            ids.iter().map(|&id| Step::of(&snapshot, &sizes, id, image.partitions[&id].target())),
        );
        let rate_of = |id| self.throttle.unwrap_or(image.partitions[id].reassignment.rate);
        let rows = ids.iter().zip(&steps).map(|(id, it)| {
            let throttle = if rate_of(id) == 0 { "-".into() } else { format!("{}/s", bytes(rate_of(id))) };
            let copied = format!("{} of {}", bytes(it.copied_bytes.min(it.bytes)), bytes(it.bytes));
            [it.name(), joined(&it.from, ","), joined(&it.to, ","), copied, throttle]
        });
        if !client.json {
            let table = output::table(["PARTITION", "FROM", "TO", "COPIED", "THROTTLE"], rows);
            output::line(if ids.is_empty() { "No partition is moving.".into() } else { table })?;
        }
        let targets = Vec::from_iter(ids.iter().zip(&steps).map(|(id, step)| (*id, step.to.clone())));
        let is_cancelled = self.cancel && !self.dry_run && !ids.is_empty();
        if is_cancelled {
            if !self.yes {
                confirm_move(&format!(
                    "cancel {}, and delete what has been copied",
                    counted(ids.len(), "move")
                ))?;
            }
            cancel(cluster, image, &ids).await?;
        }
        if let Some(rate) = self.throttle {
            let again = targets
                .iter()
                .cloned()
                .map(|(partition, to)| Order::Move(PlannedMove { partition, from: to.clone(), to, rate }));
            operate::order(cluster, &Vec::from_iter(again), false).await?;
        }
        if self.wait {
            follow(cluster, &targets, steps.iter().map(|it| it.bytes).sum()).await?;
        }
        match client.json {
            true => output::json(&json!({"moves": steps, "cancelled": is_cancelled, "finished": self.wait})),
            false if is_cancelled => output::line(format!("Cancelled {}.", counted(ids.len(), "move"))),
            false => Ok(()),
        }
    }
}

async fn cancel(cluster: &Cluster, image: &Image, ids: &[PartitionId]) -> Outcome {
    let topics = ids.chunk_by(|a, b| a.topic == b.topic).map(|ids| ReassignableTopic {
        name: image.topics[&ids[0].topic].name.clone(),
        partitions: ids
            .iter()
            .map(|id| ReassignablePartition { partition_index: id.index, replicas: None })
            .collect(),
    });
    let timeout_ms = cluster.patience().as_millis() as i32;
    let request =
        AlterPartitionReassignmentsRequest { timeout_ms, topics: topics.collect(), ..Default::default() };
    let response = submit(cluster, &request).await?;
    let results = response
        .responses
        .into_iter()
        .flat_map(|it| it.partitions)
        .map(|it| (it.error_code, it.error_message));
    let refusals = results.chain([(response.error_code, response.error_message)]);
    // A move may have ended meanwhile.
    let refusals =
        refusals.filter(|(code, _)| code.is_error() && *code != ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);
    match joined(refusals.map(|(code, why)| why.unwrap_or_else(|| code.to_string())), "\n") {
        reasons if reasons.is_empty() => Ok(()),
        reasons => Err(Failure::refused(reasons)),
    }
}
