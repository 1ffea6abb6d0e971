//! `highwater partitions`.

mod directories;
mod election;
mod moves;
mod recover;
mod salvage;
mod verify;

use cluster::client::Cluster;
use control::controller::plan::Planner;
use election::elect;
use serde_json::json;

use super::moves::{Flags, Plan};
use super::operate::{self, Selection};
use super::options::{self, Client};
use super::output::{self, counted};
use super::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Hand each partition back to its preferred leader
    Elect {
        /// Topics and partitions. Without any, all
        #[arg(value_parser = options::topic_or_partition)]
        partitions: Vec<Selection>,
    },
    /// Spread replicas over racks, and even out the brokers' replicas, bytes, leaderships and directories
    Rebalance(Flags),
    /// List the moves that are under way, or throttle or cancel them
    Moves(moves::Moves),
    /// Compare the replicas' committed records
    Verify {
        /// Topics and partitions. Without any, all
        #[arg(value_parser = options::topic_or_partition)]
        partitions: Vec<Selection>,
    },
    /// Give a partition without a leader one that may lack committed records
    Recover(recover::Recover),
    /// Print the records that replicas had to cut, for `highwater produce --format json`
    Salvage(salvage::Salvage),
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = client.cluster()?;
    match verb {
        Verb::Elect { partitions } => {
            let image = operate::outline(&cluster).await?.image;
            let (elected, refused) =
                elect(&cluster, &image, &operate::select(&image, &partitions)?, false).await?;
            let failures =
                Vec::from_iter(refused.iter().map(|(name, why)| json!({"partition": name, "reason": why})));
            refused
                .iter()
                .filter(|_| !client.json)
                .for_each(|(name, why)| output::note(format!("{name}: {why}")));
            let text = format!("Handed {} to the preferred leader.", counted(elected.len(), "partition"));
            client.print(&json!({"elected": elected, "refused": failures}), text)?;
            if refused.is_empty() { Ok(()) } else { Err(Failure::silent(1)) }
        }
        Verb::Rebalance(flags) => rebalance(&client, &cluster, &flags).await,
        Verb::Moves(moves) => moves.run(&client, &cluster).await,
        Verb::Verify { partitions } => verify::run(&client, &cluster, &partitions).await,
        Verb::Recover(recover) => recover.run(&client, &cluster).await,
        Verb::Salvage(salvage) => salvage.run(&client, &cluster).await,
    }
}

async fn rebalance(client: &Client, cluster: &Cluster, flags: &Flags) -> Outcome {
    let snapshot = operate::take_snapshot(cluster).await?;
    let moves = Planner::new(&snapshot.image, &snapshot.sizes()).rebalance();
    let plan = Plan::propose(flags, client, cluster, &snapshot, moves).await?;
    let is_done = plan.carry_out(cluster).await?;
    if is_done {
        // A partition whose election fails keeps its leader until the next automatic election.
        elect(cluster, &snapshot.image, &operate::select(&snapshot.image, &[])?, false).await?;
    }
    // Until the replicas have arrived, it is not known which directories they will fill.
    let relocations = match (plan.is_empty(), is_done) {
        (true, _) => directories::plan(&snapshot),
        (false, true) => directories::plan(&operate::take_snapshot(cluster).await?),
        (false, false) => Vec::new(),
    };
    let relocated = directories::carry_out(client, cluster, flags, &relocations).await?;
    let mut json = plan.json(is_done);
    json["directory_moves"] = json!(relocations);
    let reassigned = Some(plan.verdict(is_done)).filter(|_| !plan.is_empty() || relocated.is_none());
    client.print(&json, output::joined(reassigned.into_iter().chain(relocated), "\n"))
}
