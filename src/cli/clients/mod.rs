//! `highwater clients`: who uses the cluster, and how to slow or stop a client.

mod list;
mod quotas;

use std::net::IpAddr;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use cluster::client::Cluster;
use futures_util::future::join_all;
use serde_json::json;
use wire::NodeId;
use wire::clients::{ClientFilter, DisconnectClientsRequest};

use super::options::Client;
use super::output::{counted, joined};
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
    /// Show each client and what it does, the busiest first
    List(list::List),
    /// Give a user, a client id or an address a quota, which applies on each broker
    Throttle(quotas::Throttle),
    /// Remove every quota of a user, a client id or an address
    Unthrottle(quotas::Unthrottle),
    /// Show all quotas
    Quotas,
    /// Close a client's connections. The client is free to connect again
    Disconnect(Disconnect),
}

/// Which clients are meant. Each flag narrows the choice.
#[derive(clap::Args)]
struct Subject {
    /// A user's name, without `User:`
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,

    /// The client's `client.id`
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,

    /// The IP address from which the client connects
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
}

impl Subject {
    fn filter(&self) -> ClientFilter {
        let address = self.address.map(|address| address.to_canonical().to_string());
        ClientFilter { user: self.user.clone(), client_id: self.client_id.clone(), address }
    }

    fn required(&self) -> Outcome<ClientFilter> {
        let filter = Some(self.filter()).filter(|filter| *filter != ClientFilter::default());
        filter.ok_or_else(|| Failure::usage("name the client with --user, --client-id or --address"))
    }
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = client.cluster()?;
    match verb {
        Verb::List(list) => list.run(&client, &cluster).await,
        Verb::Throttle(throttle) => throttle.run(&client, &cluster).await,
        Verb::Unthrottle(unthrottle) => unthrottle.run(&client, &cluster).await,
        Verb::Quotas => quotas::list(&client, &cluster).await,
        Verb::Disconnect(disconnect) => disconnect.run(&client, &cluster).await,
    }
}

#[derive(clap::Args)]
struct Disconnect {
    #[command(flatten)]
    subject: Subject,

    /// Count the connections, and close none
    #[arg(long)]
    dry_run: bool,
}

impl Disconnect {
    async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let request =
            &DisconnectClientsRequest { filter: self.subject.required()?, validate_only: self.dry_run };
        let brokers = cluster.retry(async || cluster.metadata(Some(&[]), false).await).await?.brokers;
        let ask =
            |broker: NodeId| async move { (broker, cluster.call(broker, request, Duration::ZERO).await) };
        let (mut connections, mut unanswered) = (0, Vec::new());
        for (broker, answer) in join_all(brokers.iter().map(|it| ask(it.node_id))).await {
            match answer {
                Ok(response) if response.error_code.is_error() => {
                    return Err(response
                        .error_code
                        .because("closing connections needs Alter on the cluster")
                        .into());
                }
                Ok(response) => connections += response.connections,
                Err(_) => unanswered.push(broker),
            }
        }
        if connections == 0 && unanswered.is_empty() {
            return Err(Failure::refused(format!(
                "{} has no connection; see `highwater clients list`",
                request.filter
            )));
        }
        let verb = if self.dry_run { "Would close" } else { "Closed" };
        client.print(
            &json!({"disconnected": !self.dry_run, "connections": connections, "unanswered": unanswered}),
            format!("{verb} {} of {}.", counted(connections, "connection"), request.filter),
        )?;
        if !unanswered.is_empty() {
            let brokers = joined(unanswered, ", ");
            return Err(Failure::unreachable(format!(
                "these brokers did not answer, and may keep theirs: {brokers}"
            )));
        }
        Ok(())
    }
}
