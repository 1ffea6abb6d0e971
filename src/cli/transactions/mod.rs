//! `highwater transactions`.

mod abort;
mod lookup;
mod snapshot;

use cluster::client::Cluster;
use lookup::{check_targets, look_up};
use serde_json::json;
use snapshot::{Hold, TransactionSnapshot};
use wire::platform::os;

use super::options::{self, Client};
use super::output::{self, joined, or_dash, shown};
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
    /// Show each transactional id, and the open transactions that hold readers back
    List {
        /// Only what is open on these, such as orders or orders:0
        #[arg(value_name = "TOPIC[:PARTITION]", value_parser = options::topic_or_partition)]
        targets: Vec<(String, Option<i32>)>,
    },
    /// Show one transactional id, and what its transaction has written to
    Describe { id: String },
    /// Abort an id's open transaction and fence its producer, or abort what hangs on a partition
    Abort(abort::Abort),
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = client.cluster()?;
    match verb {
        Verb::List { targets } => list(&client, &cluster, &targets).await,
        Verb::Describe { id } => describe(&client, &cluster, &id).await,
        Verb::Abort(abort) => abort.run(&client, &cluster).await,
    }
}

/// The exit code is 1 if a transaction hangs.
async fn list(client: &Client, cluster: &Cluster, targets: &[(String, Option<i32>)]) -> Outcome {
    check_targets(cluster, targets).await?;
    let TransactionSnapshot { mut transactions, holds } =
        snapshot::take(cluster, Some(targets).filter(|it| !it.is_empty())).await?;
    transactions
        .retain(|it| targets.is_empty() || holds.iter().any(|hold| hold.producer_id == it.producer_id));
    let listed = transactions.iter().map(|it| {
        json!({"transactional_id": it.transactional_id, "state": it.transaction_state, "producer_id": it.producer_id})
    });
    let rows = transactions
        .iter()
        .map(|it| [shown(&it.transactional_id), it.transaction_state.clone(), it.producer_id.to_string()]);
    let text = format!(
        "{}\n\n{}",
        output::table(["TRANSACTIONAL ID", "STATE", "PRODUCER"], rows),
        show_holds(&holds)
    );
    client.print(&json!({"transactions": Vec::from_iter(listed), "open": holds}), text)?;
    if holds.iter().any(|it| it.is_hanging) { Err(Failure::silent(1)) } else { Ok(()) }
}

async fn describe(client: &Client, cluster: &Cluster, id: &str) -> Outcome {
    let (found, coordinator) = look_up(cluster, id).await?;
    let each =
        found.topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic.clone(), Some(index))));
    let partitions = Vec::from_iter(each);
    // A topic can be deleted while it is part of a transaction.
    let existing = cluster.retry(async || cluster.metadata(None, false).await).await?.topics;
    let mut scope = partitions.clone();
    scope.retain(|(name, _)| existing.iter().any(|it| it.name.as_ref() == Some(name)));
    let mut holds = snapshot::take(cluster, Some(&scope)).await?.holds;
    holds.retain(|it| it.producer_id == found.producer_id);
    let age_ms = os::platform().host.wall_clock_ms() - found.transaction_start_time_ms;
    let open_seconds = (!partitions.is_empty()).then_some(age_ms.max(0) as f64 / 1000.0);
    let names =
        Vec::from_iter(partitions.iter().map(|(topic, index)| format!("{topic}:{}", or_dash(*index))));
    let mut text = format!(
        "{}: {}, producer {} with epoch {}, timeout {} ms, coordinated by broker {}",
        shown(id),
        found.transaction_state,
        found.producer_id,
        found.producer_epoch,
        found.transaction_timeout_ms,
        or_dash(coordinator),
    );
    if let Some(seconds) = open_seconds {
        text += &format!("\nOpen for {seconds:.1} s, on {}\n\n{}", joined(&names, ", "), show_holds(&holds));
    }
    let json = json!({
        "transactional_id": id,
        "state": found.transaction_state,
        "producer_id": found.producer_id,
        "producer_epoch": found.producer_epoch,
        "timeout_ms": found.transaction_timeout_ms,
        "coordinator": coordinator,
        "open_seconds": open_seconds,
        "partitions": names,
        "open": holds,
    });
    client.print(&json, text)
}

fn show_holds(holds: &[Hold]) -> String {
    if holds.is_empty() {
        return "No reader is held back.".into();
    }
    let rows = holds.iter().map(|it| {
        let partition = format!("{}:{}", it.topic, it.partition);
        let note = match (it.is_hanging, it.is_last_stable_offset) {
            (true, _) => format!("hangs; end it with `highwater transactions abort --hanging {partition}`"),
            (false, true) => "readers stop here".into(),
            (false, false) => String::new(),
        };
        let id = or_dash(it.transactional_id.as_deref().map(shown));
        [partition, it.first_offset.to_string(), id, it.producer_id.to_string(), note]
    });
    output::table(["PARTITION", "OPEN FROM", "TRANSACTIONAL ID", "PRODUCER", ""], rows)
}
