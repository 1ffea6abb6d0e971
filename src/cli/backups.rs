//! `highwater backups`: the restore points in a bucket.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cluster::client::{Cluster, ClusterError};
use cluster::config::bucket_properties;
use server::backups::{PointReport, Report};
use server::diagnostics::bytes;
use wire::Request;
use wire::access::Hidden;
use wire::tiering::{BackupsResponse, CreateBackupRequest, ListBackupsRequest};

use super::output::{self, counted, shown};
use super::{Context, Failure, Outcome, operate, options};

const URL: &str = "remote.storage.url";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    client: options::Client,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Write a restore point now, and return once the bucket holds all of it
    Create,
    /// Show the restore points, and which topics the newest covers
    List {
        /// Another cluster's bucket [default: this cluster's]
        #[arg(long, value_name = "URL")]
        source_bucket: Option<String>,

        /// A properties file with that bucket's remote.storage settings [default: this cluster's endpoint and keys]
        #[arg(long, value_name = "FILE", requires = "source_bucket")]
        source_config: Option<PathBuf>,
    },
}

/// The endpoint and the keys of another cluster's bucket. `url` stands in for the file's own.
pub fn read_bucket_file(path: Option<&Path>) -> Outcome<BTreeMap<String, Hidden>> {
    let Some(path) = path else { return Ok(BTreeMap::new()) };
    let contents = std::fs::read(path).context(format!("cannot read --source-config {}", path.display()))?;
    let mut properties = bucket_properties(&contents, &options::surroundings())
        .map_err(|why| Failure::usage(format!("{}: {why}", path.display())))?;
    properties.remove(URL);
    Ok(properties.into_iter().map(|(name, value)| (name, Hidden(value.into()))).collect())
}

pub async fn ask<R: Request<Response = BackupsResponse>>(cluster: &Cluster, request: &R) -> Outcome<Report> {
    let snapshot = operate::outline(cluster).await?;
    snapshot.image.require_format(2).map_err(operate::failure)?;
    let ask = async || {
        let brokers = cluster.metadata(Some(&[]), false).await?.brokers;
        let is_up = |id| brokers.iter().any(|broker| broker.node_id == id);
        let broker = brokers
            .first()
            .filter(|_| !is_up(snapshot.answered_by))
            .map_or(snapshot.answered_by, |it| it.node_id);
        Ok(Report::try_from(cluster.call(broker, request, cluster.patience()).await?)?)
    };
    cluster.retry(ask).await.map_err(|error| match error {
        ClusterError::Refused(error) => Failure::refused(error.message),
        error => error.into(),
    })
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = &client.cluster()?;
    let (report, mut lines) = match verb {
        Verb::Create => {
            let report = ask(cluster, &CreateBackupRequest {}).await?;
            let (time, topics) = (&report.points[0].time, counted(report.topics.len(), "topic"));
            let line = format!("Wrote the restore point of {time} to {}, with {topics}.", shown(&report.url));
            (report, vec![line])
        }
        Verb::List { source_bucket, source_config } => {
            let (bucket, properties) =
                (source_bucket.unwrap_or_default(), read_bucket_file(source_config.as_deref())?);
            let report = ask(cluster, &ListBackupsRequest { bucket, properties }).await?;
            let lines = listing(&report);
            (report, lines)
        }
    };
    if !report.not_covered.is_empty() {
        let rows = report.not_covered.iter().map(|topic| [shown(&topic.name), output::printable(&topic.why)]);
        lines.push(output::table(["NOT COVERED", "WHY"], rows));
    }
    client.print(&report, lines.join("\n\n"))
}

fn listing(report: &Report) -> Vec<String> {
    let url = shown(&report.url);
    if report.points.is_empty() {
        return vec![format!(
            "{url} holds no restore point. A cluster writes them once a topic has remote.storage.enable."
        )];
    }
    let kind = |point: &PointReport| if point.is_manual { "manual" } else { "timed" }.into();
    let points = report.points.iter().map(|point| [point.time.clone(), kind(point)]);
    let topics = report.topics.iter().map(|it| [shown(&it.name), it.partitions.to_string(), bytes(it.bytes)]);
    vec![
        output::table(["RESTORE POINT", "KIND"], points),
        format!("{url} holds {}. The newest covers:", counted(report.points.len(), "restore point")),
        output::table(["TOPIC", "PARTITIONS", "SIZE"], topics),
    ]
}
