//! `highwater mirrors list` and `describe`.

use cluster::client::Cluster;
use server::diagnostics::bytes;
use server::mirrors::{Lag, Report, Statuses, Survey};

use super::{failure, find};
use crate::cli::options::Client;
use crate::cli::output::{self, counted, joined, or_dash, printable, shown};
use crate::cli::{Outcome, operate};

pub fn lag_cells(lag: Lag) -> (String, String) {
    (or_dash(lag.lag_records), or_dash(lag.lag_seconds.map(|seconds| format!("{seconds:.1} s"))))
}

fn source(report: &Report) -> String {
    printable(&report.source_bucket.clone().unwrap_or_else(|| report.bootstrap_servers.join(",")))
}

pub async fn list(client: &Client, cluster: &Cluster) -> Outcome {
    let image = operate::outline(cluster).await?.image;
    if image.mirrors.is_empty() {
        return client.print(&[(); 0], "There are no mirrors; see `highwater mirrors create --help`.");
    }
    let reports = Report::of_all(&image, &Statuses::ask(cluster, None).await.map_err(failure)?);
    let rows = reports.iter().map(|it| {
        let (records, time) = lag_cells(it.lag);
        [it.name.clone(), it.state.into(), source(it), it.topics.len().to_string(), records, time]
    });
    client.print(&reports, output::table(["MIRROR", "STATE", "SOURCE", "TOPICS", "LAG", "BEHIND BY"], rows))
}

pub async fn run(client: &Client, cluster: &Cluster, name: &str) -> Outcome {
    find(cluster, name).await?;
    let report = Report::of(&Survey::take(cluster, name, None, false).await.map_err(failure)?);
    client.print(&report, text(&report))
}

fn text(report: &Report) -> String {
    let matching = |pattern: &str| {
        if pattern.is_empty() { "all".into() } else { format!("those that match {}", printable(pattern)) }
    };
    let mut lines = vec![
        format!("Mirror {} is {}.", report.name, report.state),
        format!("Source: cluster {} at {}", shown(&report.source_cluster), source(report)),
        format!("Topics: {}", matching(&report.topic_pattern)),
        format!("Groups: {}", matching(&report.group_pattern)),
    ];
    if let Some(time_ms) = report.restore_point_ms {
        let course =
            if report.follows_bucket { "and the later ones as they come" } else { "and no later one" };
        lines.push(format!("Restore point: {}, {course}", output::time(time_ms)));
    }
    if !report.groups_running_here.is_empty() {
        let ids = joined(report.groups_running_here.iter().map(|id| shown(id)), ", ");
        lines.push(format!("Groups that run here, and keep their own offsets: {ids}"));
    }
    if report.throttle > 0 {
        lines.push(format!("Throttle: {}/s for each broker", bytes(report.throttle)));
    }
    if !report.copies_acls {
        lines.push("ACLs and quotas are not copied.".into());
    }
    if !report.promoted_topics.is_empty() {
        lines.push(format!("Promoted: {}", counted(report.promoted_topics.len(), "topic")));
    }
    if !report.topics.is_empty() {
        let rows = report.topics.iter().map(|it| {
            let (records, time) = lag_cells(it.lag);
            [it.name.clone(), it.partitions.len().to_string(), records, time]
        });
        lines.push(format!("\n{}", output::table(["TOPIC", "PARTITIONS", "LAG", "BEHIND BY"], rows)));
    }
    lines.extend(report.not_copied.iter().map(|line| format!("Not copied: {}", printable(line))));
    for trouble in &report.troubles {
        let heading = if trouble.is_stuck { "Stuck" } else { "Retrying" };
        lines.push(format!(
            "\n{heading}: {}\n  fix: {}",
            printable(&trouble.problem),
            printable(&trouble.fix)
        ));
    }
    lines.join("\n")
}
