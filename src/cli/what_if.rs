//! `highwater what-if`: what the loss of some nodes would do.

use server::diagnostics::{FailurePrediction, Target};

use super::output::{self, counted, joined};
use super::{Failure, Outcome, operate, options};

#[derive(clap::Args)]
pub struct Arguments {
    /// Nodes and racks that are lost together, such as `rack:b 4`
    #[arg(required_unless_present = "power_cut", value_name = "NODE|rack:NAME")]
    lost: Vec<Target>,

    /// They lose power and keep their disks. With no node named, all do
    #[arg(long)]
    power_cut: bool,

    #[command(flatten)]
    client: options::Client,
}

pub async fn run(Arguments { lost, power_cut, client }: Arguments) -> Outcome {
    let snapshot = operate::observed(&client.cluster()?).await?;
    if snapshot.lacks_settings {
        output::note(
            "Default settings are assumed, because this user lacks DescribeConfigs on the cluster or on a topic.",
        );
    }
    let prediction =
        FailurePrediction::of(&snapshot, snapshot.verdict(), &lost, power_cut).map_err(Failure::refused)?;
    client.print(&prediction, as_text(&prediction))?;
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
