//! Finds the groups and clients that are using a topic, for whoever is about to delete it.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use cluster::client::{Cluster, Group};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use server::clients::{Client, survey};
use tokio::time::timeout;
use wire::clients::DescribeClientsRequest;

use crate::cli::output::{joined, printable};
use crate::cli::{Outcome, groups};

/// A cluster that is in trouble must still let a topic be deleted.
const PATIENCE: Duration = Duration::from_secs(3);
const GROUPS_AT_ONCE: usize = 8;
const NAMES_SHOWN: usize = 10;

/// A list is `None` if it could not be had.
#[derive(Default, Serialize)]
pub struct InUse {
    /// The groups that have assigned any of the topic's partitions.
    groups: Option<BTreeSet<String>>,
    /// The clients that have written or read the topic in the last minute.
    producers: Option<BTreeSet<String>>,
    consumers: Option<BTreeSet<String>>,
}

impl InUse {
    pub async fn find(cluster: &Cluster, topic: &str) -> Self {
        let request = DescribeClientsRequest { topic: Some(topic.into()), ..Default::default() };
        let (groups, clients) = tokio::join!(
            timeout(PATIENCE, groups_of(cluster, topic)),
            timeout(PATIENCE, survey(cluster, &request))
        );
        let clients = clients.ok().and_then(Result::ok).map(|survey| survey.clients);
        let those = |test: fn(&wire::clients::TopicUse) -> bool| {
            let users = clients.as_ref()?.iter().filter(|client| client.use_of(topic).is_some_and(test));
            Some(users.map(name_of).collect())
        };
        Self {
            groups: groups.ok().and_then(Result::ok),
            producers: those(|usage| usage.writes),
            consumers: those(|usage| usage.reads),
        }
    }
}

async fn groups_of(cluster: &Cluster, topic: &str) -> Outcome<BTreeSet<String>> {
    let live = groups::all(cluster).await?.into_iter().filter(|(_, (_, state))| state != "Empty");
    let reader = async |(id, _): (String, _)| {
        let found = groups::look_up(&Group::new(cluster, &id)).await?;
        Outcome::Ok(
            found.is_some_and(|group| group.members.iter().any(|member| member.reads(topic))).then_some(id),
        )
    };
    let found: Vec<_> = stream::iter(live).map(reader).buffer_unordered(GROUPS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

fn name_of(client: &Client) -> String {
    let report = &client.report;
    format!("{} ({} at {})", report.client_id.as_deref().unwrap_or("*"), report.user, report.address)
}

/// A line for each list that has names, or could not be had.
impl fmt::Display for InUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [
            ("Groups that read it", &self.groups),
            ("Producers in the last minute", &self.producers),
            ("Consumers in the last minute", &self.consumers),
        ];
        for (title, names) in lists {
            match names {
                None => writeln!(f, "{title}: not known.")?,
                Some(names) if names.is_empty() => {}
                Some(names) => {
                    let more = names.len().saturating_sub(NAMES_SHOWN);
                    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
                    let first = joined(names.iter().take(NAMES_SHOWN).map(|name| printable(name)), ", ");
                    writeln!(f, "{title}: {first}{more}.")?;
                }
            }
        }
        Ok(())
    }
}
