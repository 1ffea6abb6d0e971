//! Shows a plan of reassignments, submits it to the controller, and follows its progress.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::Cluster;
use cluster::config;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::json;
use server::diagnostics::{ClusterSnapshot, bytes};
use wire::peer::{Order, PlannedMove};
use wire::{NodeId, PartitionId};

use super::confirm::confirm_move;
use super::options::Client;
use super::output::{self, counted, joined};
use super::{Failure, Outcome, operate};

const SHOWN: usize = 50;
pub const POLL: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Flags {
    /// Bytes a second that each broker sends, and takes, for the moves; 0 is no limit
    #[arg(long, default_value = "50MiB", value_name = "RATE", value_parser = rate)]
    pub throttle: u64,

    /// Return once the moves have begun
    #[arg(long)]
    pub no_wait: bool,

    /// Show what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

pub fn rate(text: &str) -> Result<u64, String> {
    config::parse_size(text.trim_end_matches("/s"))
        .map_err(|_| "give bytes a second, such as 50000000 or 50MiB".into())
}

#[derive(Serialize)]
pub struct Step {
    topic: String,
    partition: i32,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
    /// The bytes that the partition's new replicas must copy in total.
    pub bytes: u64,
    pub copied_bytes: u64,
}

impl Step {
    /// `sizes` is `snapshot.sizes()`.
    pub fn of(
        snapshot: &ClusterSnapshot,
        sizes: &BTreeMap<PartitionId, u64>,
        id: PartitionId,
        to: &[NodeId],
    ) -> Self {
        let (from, size) =
            (snapshot.image.partitions[&id].assignment(), sizes.get(&id).copied().unwrap_or(0));
        let added = || to.iter().filter(|it| !from.contains(it));
        Self {
            topic: snapshot.image.topics[&id.topic].name.clone(),
            partition: id.index,
            from: from.into(),
            to: to.into(),
            bytes: size * added().count() as u64,
            copied_bytes: added()
                .filter_map(|&node| snapshot.replicas.get(&(id, node)))
                .map(|it| it.size_bytes)
                .sum(),
        }
    }

    pub fn name(&self) -> String {
        format!("{}:{}", self.topic, self.partition)
    }
}

/// A plan that an operator has agreed to.
pub struct Plan<'a> {
    flags: &'a Flags,
    moves: Vec<PlannedMove>,
    steps: Vec<Step>,
}

impl<'a> Plan<'a> {
    /// Has the controller validate the plan, shows the plan, and asks for confirmation.
    pub async fn propose(
        flags: &'a Flags,
        client: &Client,
        cluster: &Cluster,
        snapshot: &ClusterSnapshot,
        moves: Vec<PlannedMove>,
    ) -> Outcome<Self> {
        let plan = Self::validated(flags, cluster, snapshot, moves).await?;
        if !client.json && !plan.moves.is_empty() {
            let rows = plan
                .steps
                .iter()
                .take(SHOWN)
                .map(|it| [it.name(), joined(&it.from, ","), joined(&it.to, ","), bytes(it.bytes)]);
            output::line(output::table(["PARTITION", "FROM", "TO", "TO COPY"], rows))?;
            if plan.steps.len() > SHOWN {
                output::line(format!("and {} more; --json lists them all", plan.steps.len() - SHOWN))?;
            }
        }
        if !(flags.yes || flags.dry_run || plan.moves.is_empty()) {
            confirm_move(&plan.summary("reassign", "copy"))?;
        }
        Ok(plan)
    }

    /// As `propose`, for a command that shows and confirms the plan itself.
    pub async fn validated(
        flags: &'a Flags,
        cluster: &Cluster,
        snapshot: &ClusterSnapshot,
        mut moves: Vec<PlannedMove>,
    ) -> Outcome<Self> {
        moves.iter_mut().for_each(|it| it.rate = flags.throttle);
        moves.sort_by_key(|it| (&snapshot.image.topics[&it.partition.topic].name, it.partition.index));
        let sizes = snapshot.sizes();
        let steps = Vec::from_iter(moves.iter().map(|it| Step::of(snapshot, &sizes, it.partition, &it.to)));
        let plan = Self { flags, moves, steps };
        operate::order(cluster, &plan.orders(), true).await?;
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }

    fn orders(&self) -> Vec<Order> {
        self.moves.iter().cloned().map(Order::Move).collect()
    }

    fn bytes(&self) -> u64 {
        self.steps.iter().map(|it| it.bytes).sum()
    }

    pub fn summary(&self, reassign: &str, copy: &str) -> String {
        let copies: usize =
            self.steps.iter().map(|step| step.to.iter().filter(|it| !step.from.contains(it)).count()).sum();
        let (partitions, replicas) = (counted(self.moves.len(), "partition"), counted(copies, "replica"));
        format!("{reassign} {partitions} and {copy} {replicas} ({})", bytes(self.bytes()))
    }

    /// Starts the moves, and returns whether all of them have finished.
    pub async fn carry_out(&self, cluster: &Cluster) -> Outcome<bool> {
        if self.flags.dry_run {
            return Ok(false);
        }
        operate::order(cluster, &self.orders(), false).await?;
        if self.flags.no_wait {
            return Ok(false);
        }
        let targets = Vec::from_iter(self.moves.iter().map(|it| (it.partition, it.to.clone())));
        follow(cluster, &targets, self.bytes()).await.map(|()| true)
    }

    pub fn json(&self, is_done: bool) -> serde_json::Value {
        json!({"moves": self.steps, "bytes": self.bytes(), "started": !self.flags.dry_run, "finished": is_done})
    }

    pub fn verdict(&self, is_done: bool) -> String {
        match is_done {
            _ if self.moves.is_empty() => "No partition needs to move.".into(),
            _ if self.flags.dry_run => format!("{}.", self.summary("Would reassign", "copy")),
            true => format!("{}.", self.summary("Reassigned", "copied")),
            false => format!(
                "{}. `highwater partitions moves` shows how far it is.",
                self.summary("Began to reassign", "to copy")
            ),
        }
    }
}

/// Returns once none of these partitions is moving.
pub async fn follow(cluster: &Cluster, targets: &[(PartitionId, Vec<NodeId>)], total: u64) -> Outcome {
    let style = ProgressStyle::with_template("{wide_bar} {binary_bytes}/{binary_total_bytes}, {msg}");
    let bar = ProgressBar::new(total).with_style(style.expect("the template is valid"));
    let mut stalled_on = Vec::new();
    loop {
        let look = async || {
            let mut snapshot = ClusterSnapshot::outline(cluster).await?;
            let moving = snapshot.image.moving.iter().map(|id| id.topic).collect();
            snapshot.ask_replicas(cluster, moving).await.map(|()| snapshot)
        };
        let snapshot = cluster
            .retry(look)
            .await
            .map_err(|error| Failure::from(error).and("The moves go on by themselves."))?;
        let (image, sizes) = (&snapshot.image, snapshot.sizes());
        let moving = Vec::from_iter(targets.iter().filter(|(id, _)| image.moving.contains(id)));
        if moving.is_empty() {
            bar.finish_and_clear();
            let strayed = targets
                .iter()
                .filter(|(id, to)| image.partitions.get(id).is_some_and(|it| it.replicas != *to));
            return match Vec::from_iter(strayed.map(|(id, _)| *id))[..] {
                [] => Ok(()),
                ref ids => Err(Failure::refused(format!(
                    "the moves of {} were cancelled or changed",
                    image.names_of(ids)
                ))),
            };
        }
        let left = moving
            .iter()
            .map(|(id, to)| Step::of(&snapshot, &sizes, *id, to))
            .map(|it| it.bytes.saturating_sub(it.copied_bytes));
        bar.set_position(total.saturating_sub(left.sum()));
        bar.set_message(format!("{} left", counted(moving.len(), "move")));
        let mut down =
            Vec::from_iter(moving.iter().flat_map(|(_, to)| to).copied().filter(|&id| !image.is_active(id)));
        down.sort();
        down.dedup();
        if down != stalled_on && !down.is_empty() {
            bar.suspend(|| {
                output::note(format!(
                    "brokers {down:?} are down; start them, or `highwater partitions moves --cancel`"
                ))
            });
        }
        stalled_on = down;
        tokio::time::sleep(POLL).await;
    }
}
