//! `highwater clients list`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use cluster::client::Cluster;
use server::clients::{self, Survey};
use server::diagnostics::bytes;
use wire::clients::{ClientReport, DescribeClientsRequest};

use super::Subject;
use crate::cli::Outcome;
use crate::cli::options::Client;
use crate::cli::output::{self, counted, joined, or_dash, shown};

const BETWEEN_LOOKS: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const TOPICS_IN_A_ROW: usize = 3;

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    subject: Subject,

    /// Only the clients that have written or read this topic in the last minute
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,

    /// What puts a client first
    #[arg(long, default_value = "load", value_name = "ORDER")]
    sort: Order,

    /// The most clients to show
    #[arg(long, default_value = "50", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,

    /// Look again every two seconds
    #[arg(long, short)]
    watch: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// Bytes in and out, and 10 KiB for each request
    Load,
    Requests,
    Bytes,
    Errors,
    Throttled,
    /// Open connections, and new connections a second
    Connections,
}

impl Order {
    fn measure(self, report: &ClientReport) -> f64 {
        let rates = &report.per_second;
        match self {
            Self::Load => rates.load(),
            Self::Requests => rates.requests,
            Self::Bytes => rates.bytes_in + rates.bytes_out,
            Self::Errors => rates.errors,
            Self::Throttled => rates.throttled_ms,
            Self::Connections => f64::from(report.connections) + rates.new_connections,
        }
    }
}

impl List {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        loop {
            let survey = self.look(cluster).await?;
            match (self.watch, client.json) {
                (false, _) => client.print(&survey, table(&survey))?,
                (true, true) => output::line(serde_json::json!(survey))?,
                (true, false) if io::stdout().is_terminal() => {
                    output::line(CLEAR_SCREEN.to_owned() + &table(&survey))?
                }
                (true, false) => output::line(table(&survey) + "\n")?,
            }
            if survey.omitted > 0 {
                let more = counted(survey.omitted, "more client");
                output::note(format!("Not shown: {more}. Use a filter, or a higher --limit."));
            }
            for broker in &survey.unanswered {
                output::note(format!("warning: broker {broker} did not answer, so its clients are missing"));
            }
            if !self.watch {
                return Ok(());
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
    }

    async fn look(&self, cluster: &Cluster) -> Outcome<Survey> {
        let request = DescribeClientsRequest { filter: self.subject.filter(), topic: self.topic.clone() };
        let mut survey = cluster.retry(async || clients::survey(cluster, &request).await).await?;
        survey.clients.sort_by(|a, b| self.sort.measure(&b.report).total_cmp(&self.sort.measure(&a.report)));
        survey.omitted += (survey.clients.len() as u32).saturating_sub(self.limit);
        survey.clients.truncate(self.limit as usize);
        Ok(survey)
    }
}

fn table(survey: &Survey) -> String {
    let header = [
        "USER",
        "CLIENT ID",
        "ADDRESS",
        "SOFTWARE",
        "CONNS",
        "REQ/S",
        "IN/S",
        "OUT/S",
        "BATCH",
        "ACKS",
        "ERRORS/S",
        "THROTTLED",
        "TOPICS",
    ];
    output::table(header, survey.clients.iter().map(row))
}

fn row(clients::Client { report, batch_size, .. }: &clients::Client) -> [String; 13] {
    let rates = &report.per_second;
    let name = |name: &str| or_dash(Some(shown(name)).filter(|it| !it.is_empty()));
    let connections = match rates.new_connections {
        ..5.0 => report.connections.to_string(),
        new => format!("{} +{new:.0}/s", report.connections),
    };
    let errors = match &report.last_error {
        Some(code) if rates.errors > 0.0 => format!("{} {code}", rate(rates.errors)),
        _ => "0".into(),
    };
    [
        name(&report.user),
        report.client_id.as_deref().map_or("(others)".into(), name),
        name(&report.address),
        name(format!("{} {}", report.software, report.software_version).trim()),
        connections,
        rate(rates.requests),
        bytes(rates.bytes_in as u64),
        bytes(rates.bytes_out as u64),
        or_dash(batch_size.map(bytes)),
        or_dash(report.acks.as_ref()),
        errors,
        or_dash((rates.throttled_ms > 0.0).then(|| format!("{} ms/s", rate(rates.throttled_ms)))),
        topics(report),
    ]
}

fn rate(rate: f64) -> String {
    if rate > 0.0 && rate < 9.95 { format!("{rate:.1}") } else { format!("{rate:.0}") }
}

fn topics(report: &ClientReport) -> String {
    let names = joined(report.topics.iter().take(TOPICS_IN_A_ROW).map(|topic| &topic.name), ",");
    match report.topics.len().saturating_sub(TOPICS_IN_A_ROW) + report.omitted_topics as usize {
        _ if names.is_empty() => "-".into(),
        0 => names,
        more => format!("{names} +{more}"),
    }
}
