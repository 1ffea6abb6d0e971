//! `highwater what-if`: what the loss of some nodes would do.

use std::time::{SystemTime, UNIX_EPOCH};

use cluster::client::Cluster;
use cluster::metadata::{Image, is_internal};
use serde::Serialize;
use server::diagnostics::{FailurePrediction, Target};
use wire::tiering::ListBackupsRequest;

use super::output::{self, counted, joined, shown};
use super::{Failure, Outcome, backups, operate, options};

#[derive(clap::Args)]
pub struct Arguments {
    /// Nodes and racks that are lost together, such as `rack:b 4`
    #[arg(required_unless_present_any = ["power_cut", "cluster"], value_name = "NODE|rack:NAME")]
    lost: Vec<Target>,

    /// They lose power and keep their disks. With no node named, all do
    #[arg(long)]
    power_cut: bool,

    /// Every node is lost, and only the bucket is left
    #[arg(long, conflicts_with_all = ["lost", "power_cut"])]
    cluster: bool,

    #[command(flatten)]
    client: options::Client,
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    prediction: &'a FailurePrediction,
    /// Set if every broker's disks are lost.
    restore: Option<Restore>,
}

/// What the bucket would bring back.
#[derive(Serialize)]
struct Restore {
    /// The age of the newest restore point, if there is one.
    lost_seconds: Option<u64>,
    restored_topics: Vec<String>,
    lost_topics: Vec<String>,
}

impl Restore {
    async fn of(cluster: &Cluster, image: &Image) -> Outcome<Self> {
        let is_in_use = image.topics.values().any(|topic| topic.tiered_since > 0);
        let report =
            if is_in_use { Some(backups::ask(cluster, &ListBackupsRequest::default()).await?) } else { None };
        let is_restored =
            |name: &String| report.iter().flat_map(|it| &it.topics).any(|topic| topic.name == *name);
        let names = image.topics_by_name.keys().filter(|name| !is_internal(name)).cloned();
        let (restored_topics, lost_topics) = names.partition(is_restored);
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let newest = report.as_ref().and_then(|report| report.points.last());
        let lost_seconds = newest.map(|point| ((now_ms - point.time_ms).max(0) as u64).div_ceil(1000));
        Ok(Self { lost_seconds, restored_topics, lost_topics })
    }

    fn as_text(&self) -> String {
        let Some(seconds) = self.lost_seconds else {
            return "There is no restore point, so every topic is LOST. Topics with remote.storage.enable get one.".into();
        };
        let restored = counted(self.restored_topics.len(), "topic");
        let text =
            format!("The bucket restores {restored}, without the last {}.", counted(seconds, "second"));
        match &self.lost_topics[..] {
            [] => text,
            lost => format!(
                "{text} It lacks these, which are LOST: {}",
                joined(lost.iter().map(|it| shown(it)), ", ")
            ),
        }
    }
}

pub async fn run(Arguments { mut lost, power_cut, cluster: is_all_lost, client }: Arguments) -> Outcome {
    let cluster = client.cluster()?;
    let snapshot = operate::observed(&cluster).await?;
    if is_all_lost {
        lost = snapshot.nodes().into_iter().map(Target::Node).collect();
    }
    if snapshot.lacks_settings {
        output::note(
            "Default settings are assumed, because this user lacks DescribeConfigs on the cluster or on a topic.",
        );
    }
    let prediction =
        FailurePrediction::of(&snapshot, snapshot.verdict(), &lost, power_cut).map_err(Failure::refused)?;
    let has_no_disk_left =
        !power_cut && snapshot.image.brokers.keys().all(|id| prediction.nodes.contains(id));
    let restore = if has_no_disk_left { Some(Restore::of(&cluster, &snapshot.image).await?) } else { None };
    let text = joined([as_text(&prediction)].into_iter().chain(restore.iter().map(Restore::as_text)), "\n\n");
    client.print(&Answer { prediction: &prediction, restore }, text)?;
    if prediction.survives { Ok(()) } else { Err(Failure::silent(1)) }
}

fn as_text(prediction: &FailurePrediction) -> String {
    let FailurePrediction { nodes, quorum, writable, read_only, offline, may_lose_data, .. } = prediction;
    let what = if prediction.power_cut { "a power cut of" } else { "the loss, with the disks, of" };
    let noun = if nodes.len() == 1 { "node" } else { "nodes" };
    let verdict = if quorum.survives { "goes on" } else { "is LOST, so no leader can be elected" };
    let mut lines = vec![
        format!("After {what} {noun} {}:", joined(nodes, ", ")),
        format!("  Partitions: {writable} take writes, {read_only} read-only, {offline} offline"),
        match may_lose_data {
            0 => "  Data: no record acknowledged with acks=all is lost".into(),
            count => format!("  Data: {} could LOSE acknowledged records", counted(count, "partition")),
        },
        format!("  Quorum: {verdict} ({} of {} left)", quorum.left, counted(quorum.voters, "voter")),
    ];
    lines.extend(prediction.coordinators.iter().map(|it| {
        format!(
            "  Coordinators of {}: of {}, {} move to another broker and {} stop",
            it.of, it.shares, it.moved, it.stopped
        )
    }));
    let rows = prediction.partitions.iter().map(|it| {
        let data = if it.may_lose_data { "at risk" } else { "safe" };
        [it.topic.clone(), output::ranges(&it.partitions), it.service.into(), data.into(), it.reason.into()]
    });
    if !prediction.partitions.is_empty() {
        lines.push(format!("\n{}", output::table(["TOPIC", "PARTITIONS", "SERVICE", "DATA", "WHY"], rows)));
    }
    lines.join("\n")
}
