//! `highwater mirrors wait`.

use cluster::client::Cluster;
use indicatif::ProgressBar;
use server::mirrors::{self, Report, Topics};

use super::{failure, find};
use crate::cli::options::Client;
use crate::cli::output::counted;
use crate::cli::{Failure, Outcome};

/// Shows on a terminal how many records are left, until it is dropped.
pub fn countdown() -> impl FnMut(i64) {
    let bar = ProgressBar::new_spinner();
    move |left| bar.set_message(format!("{} left", counted(left, "record")))
}

pub async fn run(client: &Client, cluster: &Cluster, name: &str, topics: Topics<'_>) -> Outcome {
    find(cluster, name).await?;
    let report = Report::of(&mirrors::wait(cluster, name, topics, countdown()).await.map_err(failure)?);
    if topics.is_some() && report.topics.is_empty() {
        return Err(Failure::refused(format!("--topics matches no topic that mirror {name} fills")));
    }
    let (topics, groups) = (counted(report.topics.len(), "topic"), counted(report.groups, "group"));
    client.print(&report, format!("Mirror {name} has caught up, with {topics} and {groups}."))
}
