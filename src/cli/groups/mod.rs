//! `highwater groups`.

mod describe;
mod position;
mod queue;
mod redrive;
mod refusals;
mod reset;

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, Group};
use cluster::metadata::OFFSETS_TOPIC;
pub use describe::{SHARE, look_up};
pub use position::Partition;
use refusals::{check_empty, missing};
use serde_json::{Value, json};
use wire::kafka::{DeleteGroupsRequest, ListGroupsRequest};
use wire::{ApiError, ErrorCode};

use super::Outcome;
use super::confirm::confirm;
use super::options::Client;
use super::output::{self, counted, shown};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show each group's protocol and state
    List,
    /// Show who reads each partition, and how far behind they are in records and in seconds
    Describe {
        /// Without any, every group
        groups: Vec<String>,
    },
    /// Move the offsets of a group that has no members
    Reset(reset::Reset),
    /// Delete a group that has no members, with its offsets
    Delete(Delete),
    /// Send a share group's dead letters back to the partitions that they came from
    Redrive(redrive::Redrive),
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster =
        if matches!(verb, Verb::Redrive(_)) { client.cluster()? } else { client.cluster_or_kafka()? };
    match verb {
        Verb::List => list(&client, &cluster).await,
        Verb::Describe { groups } if groups.is_empty() => {
            describe::run(&client, &cluster, all(&cluster).await?.into_keys().collect()).await
        }
        Verb::Describe { groups } => describe::run(&client, &cluster, groups).await,
        Verb::Reset(reset) => reset.run(&client, &cluster).await,
        Verb::Delete(delete) => delete.run(&client, &cluster).await,
        Verb::Redrive(redrive) => redrive.run(&client, &cluster).await,
    }
}

/// Each group's protocol and state.
pub async fn all(cluster: &Cluster) -> Outcome<BTreeMap<String, (String, String)>> {
    let ask_all = async || {
        let mut groups = BTreeMap::new();
        let metadata = cluster.metadata(Some(&[OFFSETS_TOPIC.into()]), false).await?;
        if metadata.topics.iter().flat_map(|topic| &topic.partitions).any(|share| share.leader_id.is_none()) {
            let why = format!(
                "some groups cannot be listed, because {OFFSETS_TOPIC} is partly offline; see `highwater status`"
            );
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE.because(why).into());
        }
        for broker in metadata.brokers {
            let response =
                cluster.call(broker.node_id, &ListGroupsRequest::default(), Duration::ZERO).await?;
            if response.error_code.is_error() {
                return Err(response
                    .error_code
                    .because(format!("broker {} cannot list its groups", broker.node_id))
                    .into());
            }
            groups
                .extend(response.groups.into_iter().map(|it| (it.group_id, (it.group_type, it.group_state))));
        }
        Ok(groups)
    };
    Ok(cluster.retry(ask_all).await?)
}

async fn list(client: &Client, cluster: &Cluster) -> Outcome {
    let groups = all(cluster).await?;
    let json = groups
        .iter()
        .map(|(id, (protocol, state))| json!({"group": id, "protocol": protocol, "state": state}));
    let rows = groups.iter().map(|(id, (protocol, state))| [shown(id), protocol.clone(), state.clone()]);
    client.print(&Value::from_iter(json), output::table(["GROUP", "PROTOCOL", "STATE"], rows))
}

#[derive(clap::Args)]
struct Delete {
    group: String,

    /// Succeed if there is no such group
    #[arg(long)]
    if_exists: bool,

    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Delete {
    async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let (id, group) = (&self.group, Group::new(cluster, &self.group));
        let report = |deleted: bool, text| client.print(&json!({"group": id, "deleted": deleted}), text);
        let found = match look_up(&group).await? {
            Some(found) => found,
            None if self.if_exists => return report(false, format!("There is no group {id}.")),
            None => return Err(missing(&group)),
        };
        check_empty(&group, found.members.len())?;
        let offsets = if found.is_share() { group.share_starts().await? } else { group.offsets().await? };
        let what = format!("group {id}, with {}", counted(offsets.len(), "offset"));
        if self.dry_run {
            return report(false, format!("Would delete {what}."));
        }
        if !self.yes {
            confirm(&format!("delete {what}"))?;
        }
        let request = DeleteGroupsRequest { groups_names: vec![id.clone()] };
        let deletion = group.call(&request, |response| -> Result<(), ApiError> {
            // An earlier attempt may have deleted the group, and its response may have been lost.
            let mut refusals =
                response.results.into_iter().filter(|it| it.error_code != ErrorCode::GROUP_ID_NOT_FOUND);
            refusals.try_for_each(|it| group.verdict(it.error_code, it.error_message))
        });
        deletion.await?;
        report(true, format!("Deleted {what}."))
    }
}
