//! `highwater clients throttle`, `unthrottle` and `quotas`.

use cluster::client::Cluster;
use serde_json::{Map, Value, json};
use wire::access::QuotaKind;
use wire::clients::{ClientFilter, DescribeClientsRequest};
use wire::kafka::*;

use super::Subject;
use crate::cli::options::{Client, change, verdict};
use crate::cli::output::{self, joined, shown};
use crate::cli::{Failure, Outcome, moves};

const USER: &str = "user";
const CLIENT: &str = "client-id";
const ADDRESS: &str = "ip";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("rate").required(true).multiple(true))]
pub struct Throttle {
    #[command(flatten)]
    subject: Subject,

    /// Bytes a second that the client may write, such as 1MiB
    #[arg(long, group = "rate", value_name = "RATE", value_parser = moves::rate)]
    producer_byte_rate: Option<u64>,

    /// Bytes a second that the client may read
    #[arg(long, group = "rate", value_name = "RATE", value_parser = moves::rate)]
    consumer_byte_rate: Option<u64>,

    /// The share of one thread that the client's requests may take
    #[arg(long, group = "rate", value_name = "PERCENT")]
    request_percentage: Option<f64>,

    /// Partitions a second that the client may create or delete
    #[arg(long, group = "rate", value_name = "RATE")]
    controller_mutation_rate: Option<f64>,

    /// Connections a second that an address may open
    #[arg(long, group = "rate", value_name = "RATE")]
    connection_creation_rate: Option<u32>,

    /// Check the request, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Unthrottle {
    #[command(flatten)]
    subject: Subject,

    /// Show what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

fn entity(filter: &ClientFilter) -> Outcome<Vec<QuotaEntity>> {
    if filter.address.is_some() && (filter.user.is_some() || filter.client_id.is_some()) {
        return Err(Failure::usage("a quota is for an address alone, or for a user, a client id or both"));
    }
    let parts = [(USER, &filter.user), (CLIENT, &filter.client_id), (ADDRESS, &filter.address)];
    let given = parts.into_iter().filter(|(_, name)| name.is_some());
    Ok(given
        .map(|(kind, name)| QuotaEntity { entity_type: kind.into(), entity_name: name.clone() })
        .collect())
}

async fn describe(cluster: &Cluster) -> Outcome<Vec<DescribedQuota>> {
    let request = DescribeClientQuotasRequest::default();
    let response = cluster.retry(async || cluster.call_any(&request).await).await?;
    verdict(response.error_code, response.error_message)?;
    Ok(response.entries.unwrap_or_default())
}

async fn alter(cluster: &Cluster, alteration: QuotaAlteration, validate_only: bool) -> Outcome {
    let response =
        change(cluster, &AlterClientQuotasRequest { entries: vec![alteration], validate_only }).await?;
    response.entries.into_iter().try_for_each(|it| verdict(it.error_code, it.error_message))
}

fn as_text(values: &[QuotaValue]) -> String {
    joined(values.iter().map(|it| format!("{}={}", it.key, it.value)), ", ")
}

fn as_json(values: &[QuotaValue]) -> Value {
    let number =
        |rate: f64| if rate.fract() == 0.0 && rate < 1e15 { json!(rate as u64) } else { json!(rate) };
    Map::from_iter(values.iter().map(|it| (it.key.clone(), number(it.value)))).into()
}

impl Throttle {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let filter = self.subject.required()?;
        let (entity, values) = (entity(&filter)?, self.values(&filter)?);
        let ops =
            values.iter().map(|it| QuotaOperation { key: it.key.clone(), value: it.value, remove: false });
        alter(cluster, QuotaAlteration { entity, ops: ops.collect() }, self.dry_run).await?;
        let verb = if self.dry_run { "Would throttle" } else { "Throttled" };
        client.print(
            &json!({"changed": !self.dry_run, "subject": subject_json(&filter), "quotas": as_json(&values)}),
            format!("{verb} {filter} on each broker: {}.", as_text(&values)),
        )?;
        warn_if_idle(cluster, &filter).await;
        warn_if_overridden(cluster, &filter, &values).await;
        Ok(())
    }

    fn values(&self, filter: &ClientFilter) -> Outcome<Vec<QuotaValue>> {
        let rates = [
            (QuotaKind::Produce, self.producer_byte_rate.map(|rate| rate as f64)),
            (QuotaKind::Fetch, self.consumer_byte_rate.map(|rate| rate as f64)),
            (QuotaKind::Request, self.request_percentage),
            (QuotaKind::Mutation, self.controller_mutation_rate),
            (QuotaKind::Connection, self.connection_creation_rate.map(f64::from)),
        ];
        let given = rates.into_iter().filter_map(|(kind, rate)| Some((kind, rate?)));
        let checked = given.map(|(kind, value)| {
            if (kind == QuotaKind::Connection) != filter.address.is_some() {
                return Err(Failure::usage(
                    "--connection-creation-rate goes with --address, and the other rates with --user or --client-id",
                ));
            }
            kind.check(value).map_err(Failure::usage)?;
            Ok(QuotaValue { key: kind.name().into(), value })
        });
        checked.collect()
    }
}

fn subject_json(filter: &ClientFilter) -> Value {
    json!({"user": filter.user, "client_id": filter.client_id, "address": filter.address})
}

/// A quota for a misspelt name would otherwise pass in silence.
async fn warn_if_idle(cluster: &Cluster, filter: &ClientFilter) {
    let request = DescribeClientsRequest { filter: filter.clone(), topic: None };
    if server::clients::survey(cluster, &request).await.is_ok_and(|survey| survey.clients.is_empty()) {
        output::note(format!(
            "warning: {filter} has not been seen in the last minute; see `highwater clients list`"
        ));
    }
}

/// In Kafka's order, a quota that names a user beats a quota for a client id alone, and one that names both beats either.
async fn warn_if_overridden(cluster: &Cluster, filter: &ClientFilter, values: &[QuotaValue]) {
    let overrides = |quota: &DescribedQuota| {
        let part =
            |kind: &str| quota.entity.iter().find(|it| it.entity_type == kind).map(|it| &it.entity_name);
        let takes_precedence = match (&filter.user, &filter.client_id) {
            (Some(_), None) => part(USER) == Some(&filter.user) && part(CLIENT).is_some(),
            (None, Some(_)) => {
                part(USER).is_some()
                    && part(CLIENT).is_none_or(|name| name.is_none() || *name == filter.client_id)
            }
            _ => false,
        };
        takes_precedence && quota.values.iter().any(|theirs| values.iter().any(|ours| ours.key == theirs.key))
    };
    if describe(cluster).await.is_ok_and(|quotas| quotas.iter().any(overrides)) {
        output::note(
            "warning: a more specific quota wins for some users or client ids; see `highwater clients quotas`, and \
             give both --user and --client-id to be sure",
        );
    }
}

impl Unthrottle {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let filter = self.subject.required()?;
        let entity = entity(&filter)?;
        let Some(quota) = describe(cluster).await?.into_iter().find(|quota| quota.entity == entity) else {
            return Err(Failure::refused(format!(
                "{filter} has no quota of its own; see `highwater clients quotas`"
            )));
        };
        let ops =
            quota.values.iter().map(|it| QuotaOperation { key: it.key.clone(), value: 0.0, remove: true });
        alter(cluster, QuotaAlteration { entity, ops: ops.collect() }, self.dry_run).await?;
        let verb = if self.dry_run { "Would remove" } else { "Removed" };
        client.print(
            &json!({"changed": !self.dry_run, "subject": subject_json(&filter), "removed": as_json(&quota.values)}),
            format!("{verb} the quotas of {filter}: {}.", as_text(&quota.values)),
        )
    }
}

pub async fn list(client: &Client, cluster: &Cluster) -> Outcome {
    let quotas = describe(cluster).await?;
    let json = Vec::from_iter(quotas.iter().map(|quota| {
        let entity = quota.entity.iter().map(|it| (it.entity_type.clone(), json!(it.entity_name)));
        json!({"entity": Map::from_iter(entity), "quotas": as_json(&quota.values)})
    }));
    if quotas.is_empty() {
        return client.print(&json, "There are no quotas.");
    }
    let row = |quota: &DescribedQuota| {
        let name = |kind: &str| match quota.entity.iter().find(|it| it.entity_type == kind) {
            Some(part) => part.entity_name.as_deref().map_or("(default)".into(), shown),
            None => "-".into(),
        };
        [name(USER), name(CLIENT), name(ADDRESS), as_text(&quota.values)]
    };
    client.print(&json, output::table(["USER", "CLIENT ID", "ADDRESS", "QUOTAS"], quotas.iter().map(row)))
}
