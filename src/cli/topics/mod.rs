//! `highwater topics`.

mod change;
mod deletion;
mod describe;
mod in_use;
mod list;
mod lookup;

pub use change::only;
pub use deletion::{deleted_on, grace_of};
pub use describe::contents;
use lookup::look_up;

use super::{Outcome, options};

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
    /// Show each topic with its size. Into a pipe or a file, print only the names
    List {
        /// Those in which coordinators keep their state too
        #[arg(long)]
        all: bool,

        /// Print the table with sizes into a pipe or a file too
        #[arg(long)]
        sizes: bool,

        /// Show the deleted topics that can still be restored
        #[arg(long, conflicts_with_all = ["all", "sizes"])]
        deleted: bool,
    },
    /// Show each partition's leader, ISR and high watermark, and each replica's size and lag
    Describe {
        /// Without any, every topic
        topics: Vec<String>,

        #[command(flatten)]
        filters: describe::Filters,
    },
    /// Change a topic's settings or its number of replicas, or add partitions
    Alter(change::Alter),
    /// Delete a topic. By default it can be restored for an hour
    Delete(deletion::Delete),
    /// Bring a deleted topic back, with its records, settings and groups' offsets
    Restore(deletion::Restore),
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = client.cluster_or_kafka()?;
    match verb {
        Verb::Create(create) => create.run(&client, &cluster).await,
        Verb::List { deleted: true, .. } => deletion::list(&client, &cluster).await,
        Verb::List { all, sizes, .. } => list::run(&client, &cluster, all, sizes).await,
        Verb::Describe { topics, filters } => describe::run(&client, &cluster, &topics, &filters).await,
        Verb::Alter(alter) => alter.run(&client, &cluster).await,
        Verb::Delete(delete) => delete.run(&client, &cluster).await,
        Verb::Restore(restore) => restore.run(&client, &cluster).await,
    }
}
