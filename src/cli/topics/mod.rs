//! `highwater topics`.

mod change;
mod describe;
mod lookup;

use cluster::client::Cluster;
use cluster::metadata::is_internal;
use lookup::{TOPIC_RESOURCE, look_up};
use serde_json::{Value, json};

use super::{Outcome, options, output, status};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    client: options::Client,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Create a topic
    Create(change::Create),
    /// Print the name of each topic
    List {
        /// Those in which coordinators keep their state too
        #[arg(long)]
        all: bool,
    },
    /// Show each partition's leader, ISR and high watermark, and how far each replica lags
    Describe {
        /// Without any, every topic
        topics: Vec<String>,

        #[command(flatten)]
        filters: describe::Filters,
    },
    /// Change a topic's settings or its number of replicas, or add partitions
    Alter(change::Alter),
    /// Delete a topic and all its records
    Delete(change::Delete),
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = client.cluster()?;
    match verb {
        Verb::Create(create) => create.run(&client, &cluster).await,
        Verb::List { all } => list(&client, &cluster, all).await,
        Verb::Describe { topics, filters } => describe::run(&client, &cluster, &topics, &filters).await,
        Verb::Alter(alter) => alter.run(&client, &cluster).await,
        Verb::Delete(delete) => delete.run(&client, &cluster).await,
    }
}

async fn list(client: &options::Client, cluster: &Cluster, all: bool) -> Outcome {
    status::ask(cluster).await?;
    let mut topics = look_up(cluster, &[]).await?;
    topics.retain(|it| all || !is_internal(&it.name));
    if !client.json {
        return topics.iter().try_for_each(|topic| output::line(&topic.name));
    }
    output::json(&Value::from_iter(topics.iter().map(|topic| {
        json!({
            "name": topic.name,
            "id": topic.id.to_string(),
            "partitions": topic.partitions.len(),
            "replication_factor": topic.partitions[0].replica_nodes.len(),
        })
    })))
}
