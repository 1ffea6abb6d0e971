//! `highwater mirrors pause`, `resume`, `alter` and `delete`.

use std::path::PathBuf;

use cluster::client::Cluster;
use serde_json::json;
use wire::mirror::{MirrorOrder, MirrorSettings, PlanMirrorRequest};

use super::create::{plan, read_source};
use super::{find, kept_pattern, order};
use crate::cli::confirm::confirm;
use crate::cli::options::Client;
use crate::cli::output::{counted, shown};
use crate::cli::{Failure, Outcome, moves, operate};

pub async fn set_state(client: &Client, cluster: &Cluster, name: &str, change: MirrorOrder) -> Outcome {
    let state = if change == MirrorOrder::Pause { "paused" } else { "running" };
    find(cluster, name).await?;
    order(cluster, name, change, false).await?;
    client.print(&json!({"name": name, "state": state}), format!("Mirror {name} is {state}."))
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Alter {
    name: String,

    /// A new address or login for the same source
    #[arg(long, value_name = "FILE", group = "change")]
    source_config: Option<PathBuf>,

    /// The topics to take from now on. Those that are being copied go on
    #[arg(long, value_name = "REGEX", value_parser = kept_pattern, group = "change")]
    topics: Option<String>,

    /// The groups to copy
    #[arg(long, value_name = "REGEX", value_parser = kept_pattern, group = "change")]
    groups: Option<String>,

    /// Bytes a second that each broker fetches; 0 is no limit
    #[arg(long, value_name = "RATE", value_parser = moves::rate, group = "change")]
    throttle: Option<u64>,

    /// Stop copying ACLs and quotas, or with =false begin to. Those that have been copied stay
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", group = "change")]
    skip_acls: Option<bool>,
}

impl Alter {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let (name, snapshot) = (&self.name, operate::outline(cluster).await?);
        let old = snapshot.image.mirror_named(name).map_err(operate::failure)?;
        let read = |path| read_source(Some(path), &old.settings.bucket);
        let settings = MirrorSettings {
            topics: self.topics.unwrap_or_else(|| old.settings.topics.clone()),
            groups: self.groups.unwrap_or_else(|| old.settings.groups.clone()),
            rate: self.throttle.unwrap_or(old.settings.rate),
            copies_access: self.skip_acls.map_or(old.settings.copies_access, |skips| !skips),
            ..self.source_config.as_deref().map(read).transpose()?.unwrap_or_default()
        };
        if self.source_config.is_some() {
            let request =
                PlanMirrorRequest { name: name.clone(), settings: settings.clone(), ..Default::default() };
            let found = plan(cluster, snapshot.answered_by, &request).await?.source_cluster;
            if found != old.source_cluster {
                let (found, source) = (shown(&found), shown(&old.source_cluster));
                return Err(Failure::refused(format!(
                    "the file names cluster {found}, and the mirror's source is {source}"
                )));
            }
        }
        order(cluster, name, MirrorOrder::Alter(settings), false).await?;
        client.print(&json!({"name": name, "altered": true}), format!("Altered mirror {name}."))
    }
}

#[derive(clap::Args)]
pub struct Delete {
    name: String,

    /// Delete the topics that are still copies too. Promoted topics stay
    #[arg(long)]
    with_topics: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Delete {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let name = &self.name;
        let topics =
            Vec::from_iter(find(cluster, name).await?.copies_of(name).map(|topic| topic.name.clone()));
        let what = match topics.len() {
            0 => format!("mirror {name}"),
            count => format!("mirror {name} and {}", counted(count, "topic")),
        };
        if self.with_topics && !topics.is_empty() && !self.yes {
            confirm(&format!("delete {what}"))?;
        }
        order(cluster, name, MirrorOrder::Delete(self.with_topics), false).await?;
        client.print(&json!({"name": name, "deleted": true, "topics": topics}), format!("Deleted {what}."))
    }
}
