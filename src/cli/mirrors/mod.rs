//! `highwater mirrors`: copies of another cluster's topics, at the same offsets.

mod change;
mod create;
mod describe;
mod promote;
mod verify;
mod wait;

use cluster::client::{Cluster, ClusterError};
use cluster::regex::{self, Regex};
use wire::inspect::OperateRequest;
use wire::mirror::MirrorOrder;
use wire::peer::Order;

use super::{Failure, Outcome, operate, options};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    client: options::Client,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Begin to copy a Kafka or Highwater cluster into this one, or to restore one from its bucket
    Create(create::Create),
    /// Show each mirror's state and lag
    List,
    /// Show a mirror's settings, its troubles, and each topic's lag
    Describe { name: String },
    /// Return once the records and groups that the source has now are copied
    ///
    /// --timeout limits the time without progress.
    Wait {
        name: String,

        /// Only the topics whose whole name matches
        #[arg(long, value_name = "REGEX", value_parser = pattern)]
        topics: Option<Regex>,
    },
    /// Compare every copied batch with the source's
    Verify {
        name: String,

        /// Only the topics whose whole name matches
        #[arg(long, value_name = "REGEX", value_parser = pattern)]
        topics: Option<Regex>,
    },
    /// Stop copying for now
    Pause { name: String },
    /// Go on copying
    Resume { name: String },
    /// Change a mirror's login, selection or throttle
    Alter(change::Alter),
    /// Make a mirror's topics writable, and stop copying them
    Promote(promote::Promote),
    /// Delete a mirror
    Delete(change::Delete),
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let (client, cluster) = (&client, &client.cluster()?);
    match verb {
        Verb::Create(create) => create.run(client, cluster).await,
        Verb::List => describe::list(client, cluster).await,
        Verb::Describe { name } => describe::run(client, cluster, &name).await,
        Verb::Wait { name, topics } => wait::run(client, cluster, &name, topics.as_ref()).await,
        Verb::Verify { name, topics } => verify::run(client, cluster, &name, topics.as_ref()).await,
        Verb::Pause { name } => change::set_state(client, cluster, &name, MirrorOrder::Pause).await,
        Verb::Resume { name } => change::set_state(client, cluster, &name, MirrorOrder::Resume).await,
        Verb::Alter(alter) => alter.run(client, cluster).await,
        Verb::Promote(promote) => promote.run(client, cluster).await,
        Verb::Delete(delete) => delete.run(client, cluster).await,
    }
}

fn pattern(text: &str) -> Result<Regex, String> {
    regex::compile(text)
        .map_err(|error| format!("{error}; give a regular expression, such as 'orders|audit\\..*'"))
}

/// As `pattern`, for one that the mirror keeps. An empty one would select everything.
fn kept_pattern(text: &str) -> Result<String, String> {
    if text.is_empty() {
        Err("give a regular expression; '.*' selects all".into())
    } else {
        pattern(text).map(|_| text.into())
    }
}

/// Returns once every broker has the change, so that a pause or a promotion holds for the next command.
async fn send(cluster: &Cluster, order: Order, validate_only: bool) -> Outcome {
    let request = OperateRequest {
        orders: vec![order],
        validate_only,
        timeout_ms: cluster.patience().as_millis() as i32,
    };
    match options::change(cluster, &request).await?.outcomes.pop() {
        Some(outcome) if outcome.error_code.is_error() => {
            Err(operate::failure(outcome.error_code.because(outcome.error_message)))
        }
        _ => Ok(()),
    }
}

async fn order(cluster: &Cluster, name: &str, order: MirrorOrder, validate_only: bool) -> Outcome {
    send(cluster, Order::Mirror((name.into(), order)), validate_only).await
}

/// The error codes of these steps would tell an operator nothing.
fn failure(error: ClusterError) -> Failure {
    match error {
        ClusterError::Refused(error) => Failure::refused(error.message),
        error => error.into(),
    }
}

/// The metadata, which has a mirror of this name.
async fn find(cluster: &Cluster, name: &str) -> Outcome<cluster::metadata::Image> {
    let image = operate::outline(cluster).await?.image;
    image.mirror_named(name).map_err(operate::failure)?;
    Ok(image)
}
