//! `highwater check`: the audit.

use serde_json::json;
use server::diagnostics;
use wire::platform::os;

use super::output::{self, counted, joined};
use super::{Failure, Outcome, kafka, operate, options};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    client: options::Client,
}

pub async fn run(Arguments { client }: Arguments) -> Outcome {
    let cluster = client.cluster_or_kafka()?;
    let is_kafka = cluster.is_kafka().await?;
    let snapshot = match is_kafka {
        true => kafka::take_snapshot(&cluster).await?,
        false => operate::take_snapshot(&cluster).await?,
    };
    if snapshot.lacks_settings {
        output::note(
            "Settings are not checked, because this user lacks DescribeConfigs on the cluster or on a topic.",
        );
    }
    let mut findings = diagnostics::check(&snapshot, os::platform().host.wall_clock_ms());
    if is_kafka {
        output::note(
            "This cluster is Apache Kafka, which does not tell of lost records, slow nodes or producers' acks.",
        );
        kafka::adapt_findings(&mut findings, snapshot.lacks_settings);
    }
    let each = findings.iter().map(|it| format!("[{}] {}\n  fix: {}\n\n", it.code, it.problem, it.fix));
    let (brokers, partitions) = (
        counted(snapshot.image.brokers.len(), "broker"),
        counted(snapshot.image.partitions.len(), "partition"),
    );
    let text = format!(
        "{}Checked {brokers} and {partitions}: {}.",
        joined(each, ""),
        counted(findings.len(), "finding")
    );
    client.print(&json!({"findings": findings}), text)?;
    if findings.is_empty() { Ok(()) } else { Err(Failure::silent(1)) }
}
