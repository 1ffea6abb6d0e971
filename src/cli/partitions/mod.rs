//! `highwater partitions`.

mod moves;
mod recover;
mod salvage;
mod verify;

use cluster::client::Cluster;
use cluster::metadata::Image;
use control::controller::plan::Planner;
use serde_json::json;
use wire::kafka::{ElectLeadersRequest, TopicPartitions};
use wire::{ErrorCode, PartitionId};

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
    /// Spread replicas over racks, and even out the brokers' replicas and leaderships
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

/// Returns the partitions that have a new leader, and those that were refused one with the reason.
async fn elect(
    cluster: &Cluster,
    image: &Image,
    ids: &[PartitionId],
    is_unclean: bool,
) -> Outcome<(Vec<String>, Vec<(String, String)>)> {
    let topics = ids.chunk_by(|a, b| a.topic == b.topic).map(|ids| TopicPartitions {
        topic: image.topics[&ids[0].topic].name.clone(),
        partitions: ids.iter().map(|id| id.index).collect(),
    });
    let request = ElectLeadersRequest {
        election_type: is_unclean.into(),
        topic_partitions: Some(topics.collect()),
        timeout_ms: cluster.patience().as_millis() as i32,
    };
    let response = super::topics::submit(cluster, &request).await?;
    if response.error_code.is_error() {
        return Err(response.error_code.because("the cluster refused the election").into());
    }
    let (mut elected, mut refused) = (Vec::new(), Vec::new());
    for topic in response.replica_election_results {
        for result in topic.partition_result {
            let name = format!("{}:{}", topic.topic, result.partition_id);
            match result.error_code {
                ErrorCode::NONE => elected.push(name),
                ErrorCode::ELECTION_NOT_NEEDED => {}
                code => refused.push((name, result.error_message.unwrap_or_else(|| code.to_string()))),
            }
        }
    }
    Ok((elected, refused))
}

async fn rebalance(client: &Client, cluster: &Cluster, flags: &Flags) -> Outcome {
    let snapshot = operate::take_snapshot(cluster).await?;
    let moves = Planner::new(&snapshot.image, &snapshot.sizes()).rebalance();
    let plan = Plan::propose(flags, client, cluster, &snapshot, moves).await?;
    let is_done = plan.carry_out(cluster).await?;
    if is_done {
        // One that is refused keeps its leader until the next automatic election.
        elect(cluster, &snapshot.image, &operate::select(&snapshot.image, &[])?, false).await?;
    }
    client.print(&plan.json(is_done), plan.verdict(is_done))
}
