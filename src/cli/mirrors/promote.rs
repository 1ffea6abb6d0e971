//! `highwater mirrors promote`.

use std::sync::Arc;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError};
use cluster::metadata::{MirrorState, Topic};
use cluster::regex::Regex;
use serde_json::json;
use server::mirrors::{self, Prepared, Report};
use wire::ErrorCode;
use wire::mirror::MirrorOrder;

use super::describe::lag_cells;
use super::wait::countdown;
use super::{failure, find, pattern, send};
use crate::cli::Outcome;
use crate::cli::confirm::confirm;
use crate::cli::options::{self, Client};
use crate::cli::output::{self, counted, joined, shown};

#[derive(clap::Args)]
pub struct Promote {
    name: String,

    /// Only the topics whose whole name matches. The mirror goes on with the others
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    topics: Option<Regex>,

    /// For a source that is gone: give up what has not been copied, and abort open transactions
    #[arg(long)]
    force: bool,

    /// For how long the source must take no write and no commit
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = options::duration, conflicts_with = "force")]
    quiet_for: Duration,

    /// Make the checks, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Promote {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let (name, topics) = (&self.name, self.topics.as_ref());
        let image = find(cluster, name).await?;
        let is_meant = |topic: &Arc<Topic>| topics.is_some_and(|pattern| pattern.is_match(&topic.name));
        let is_repeated =
            image.promoted_by(&image.mirrors[name]).any(is_meant) && !image.copies_of(name).any(is_meant);
        if is_repeated || image.mirrors[name].state == MirrorState::Promoted {
            let nothing = json!({"name": name, "promoted": false, "topics": [], "groups_running_here": []});
            return client.print(&nothing, "That is promoted already.");
        }
        // The question comes first, so that nothing can change on the source while it waits for an answer.
        if !self.yes && !self.dry_run {
            let which = if topics.is_some() { "the matching topics" } else { "all topics" };
            let cost = if self.force { ", without the records that have not been copied" } else { "" };
            confirm(&format!("end the copy of {which} of mirror {name}, and make them writable{cost}"))?;
        }
        let Prepared { order, survey } = match self.force {
            true => mirrors::prepare_forced(cluster, name, topics).await.map_err(failure)?,
            false => {
                let is_bucket = !image.mirrors[name].settings.bucket.is_empty();
                if image.mirrors[name].follows_bucket() && !self.dry_run {
                    mirrors::wait(cluster, name, topics, countdown()).await.map_err(failure)?;
                    // From here on the source stands still, whatever its cluster does.
                    super::order(cluster, name, MirrorOrder::Hold, false).await?;
                }
                let quiet = if is_bucket { Duration::ZERO } else { self.quiet_for };
                let prepared = mirrors::prepare_whole(cluster, name, topics, quiet, countdown()).await;
                prepared.map_err(|error| {
                    let is_silent = matches!(&error, ClusterError::Refused(it) if it.code == ErrorCode::REQUEST_TIMED_OUT);
                    failure(error).and(format!("Nothing was promoted.{}", if is_silent { " If the source is gone, add --force." } else { "" }))
                })?
            }
        };
        send(cluster, order, self.dry_run).await?;
        self.tell(client, &Report::of(&survey))
    }

    fn tell(&self, client: &Client, report: &Report) -> Outcome {
        let (names, running) =
            (Vec::from_iter(report.topics.iter().map(|it| &it.name)), &report.groups_running_here);
        if !running.is_empty() {
            let ids = joined(running.iter().map(|id| shown(id)), ", ");
            output::note(format!("These groups already run here, and keep their own offsets: {ids}"));
        }
        let verb = if self.dry_run { "Would promote" } else { "Promoted" };
        let mut text = format!("{verb} {} of mirror {}.", counted(names.len(), "topic"), self.name);
        if let Some(time_ms) = report.restore_point_ms.filter(|_| !self.force) {
            text += &format!(" The records are as of {}.", output::time(time_ms));
        }
        if self.force {
            text += &match report.lag.lag_seconds {
                Some(_) => format!(" The source's last {} may be missing.", lag_cells(report.lag).1),
                None => " The source's newest records may be missing.".into(),
            };
        }
        let json = json!({"name": self.name, "promoted": !self.dry_run, "topics": names, "groups_running_here": running});
        client.print(&json, text)
    }
}
