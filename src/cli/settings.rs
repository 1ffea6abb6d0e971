//! `highwater settings`: the settings of the whole cluster, of one broker or of one group.

use cluster::client::{Cluster, ClusterError};
use cluster::config::{self, Scope, Source};
use serde_json::{Map, Value, json};
use wire::kafka::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult,
    IncrementalAlterConfigsRequest,
};
use wire::{ErrorCode, NodeId};

use super::configs::{BROKER as BROKER_RESOURCE, Edits};
use super::options::{self, Client};
use super::preview::{self, Losses, Proposal};
use super::{Failure, Outcome, log_levels, output, status};

const GROUP_RESOURCE: i8 = 32;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    verb: Verb,

    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show the settings that have been given a value, and where each comes from
    Get(Get),
    /// Change settings while the cluster runs
    Set(Set),
}

/// Whose settings are meant.
#[derive(clap::Args)]
#[group(multiple = false)]
struct Subject {
    /// A broker's id. Without one, the settings for all brokers
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    node: Option<i32>,

    /// A consumer group or a share group, which need not exist yet
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
}

#[derive(clap::Args)]
struct Get {
    #[command(flatten)]
    subject: Subject,

    /// Show the defaults of the broker or the group too
    #[arg(long, requires = "Subject")]
    all: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
struct Set {
    #[command(flatten)]
    subject: Subject,

    /// A setting to set
    #[arg(long, group = "change", value_name = "NAME=VALUE", value_parser = options::setting)]
    config: Vec<(String, String)>,

    /// A setting to unset, so that the value behind it applies again
    #[arg(long, group = "change", value_name = "NAME")]
    delete_config: Vec<String>,

    /// Check the request, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first, even if the change destroys records
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(Arguments { verb, client }: Arguments) -> Outcome {
    let cluster = client.cluster_or_kafka()?;
    match verb {
        Verb::Get(get) => get.run(&client, &cluster).await,
        Verb::Set(set) => set.run(&client, &cluster).await,
    }
}

async fn check_is_broker(cluster: &Cluster, node: Option<i32>) -> Outcome {
    // Kafka describes its quorum only to users with more rights than the settings need.
    if cluster.is_kafka().await? {
        let running = cluster.retry(async || cluster.metadata(Some(&[]), false).await).await?.brokers;
        let absent = node.filter(|&id| running.iter().all(|broker| broker.node_id != NodeId(id)));
        let refusal = |id| Failure::refused(format!("no broker {id} is up; `highwater status` lists them"));
        return absent.map_or(Ok(()), |id| Err(refusal(id)));
    }
    let status = status::ask(cluster).await?;
    if let Some(id) = node.map(NodeId).filter(|&id| status.brokers.iter().all(|it| it.id != id)) {
        return Err(Failure::refused(match status.voters.iter().any(|(voter, _)| *voter == id) {
            true => format!("node {id} is only a controller, and has no settings but those in its file"),
            false => format!("there is no broker {id}; `highwater status` lists them"),
        }));
    }
    Ok(())
}

impl Get {
    async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let subject = &self.subject;
        if subject.group.is_none() {
            check_is_broker(cluster, subject.node).await?;
        }
        let mut settings = cluster.retry(async || describe(cluster, subject).await).await?;
        settings.retain(|it| self.all || it.config_source != Source::Default as i8);
        if let Some(node) = subject.node {
            // Kafka has a logger for each of its classes.
            let wants_all = self.all && !cluster.is_kafka().await?;
            settings.extend(log_levels::describe(cluster, NodeId(node), wants_all).await?);
        }
        settings.sort_by(|a, b| a.name.cmp(&b.name));
        let entry = |it: &DescribeConfigsResourceResult| {
            (it.name.clone(), json!({"value": it.value, "source": source(it), "changeable": !it.read_only}))
        };
        let json = subject.named_in(json!({"settings": Map::from_iter(settings.iter().map(entry))}));
        if settings.is_empty() {
            return client.print(&json, format!("Nothing is set for {}.", subject.name()));
        }
        let row = |it: &DescribeConfigsResourceResult| {
            let changes = if it.read_only { "at a restart" } else { "at run time" };
            [it.name.clone(), output::or_dash(it.value.as_ref()), source(it).into(), changes.into()]
        };
        client
            .print(&json, output::table(["SETTING", "VALUE", "SOURCE", "CHANGES"], settings.iter().map(row)))
    }
}

impl Set {
    async fn change_log_levels(self, client: &Client, cluster: &Cluster) -> Outcome {
        check_is_broker(cluster, self.subject.node).await?;
        let node = self.subject.node.map(NodeId);
        let brokers =
            log_levels::change(cluster, node, (&self.config, &self.delete_config), self.dry_run).await?;
        let changes = (self.config.iter().map(|(name, level)| format!("{name}={}", level.to_uppercase())))
            .chain(self.delete_config.iter().map(|name| format!("{name} unset")));
        let text = format!(
            "{} {} {}: {}. A broker forgets its log levels at a restart.",
            if self.dry_run { "Would change" } else { "Changed" },
            if brokers.len() == 1 { "broker" } else { "brokers" },
            output::joined(&brokers, ", "),
            output::joined(changes, ", "),
        );
        let set = Map::from_iter(self.config.into_iter().map(|(name, level)| (name, level.into())));
        let json =
            json!({"changed": !self.dry_run, "set": set, "unset": self.delete_config, "brokers": brokers});
        client.print(&self.subject.named_in(json), text)
    }

    async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let mut names = self.config.iter().map(|(name, _)| name).chain(&self.delete_config);
        if self.subject.group.is_none() && names.any(|name| log_levels::logger_of(name).is_some()) {
            return self.change_log_levels(client, cluster).await;
        }
        // As in Kafka, a broker accepts the deletion of any name, so a typo would go unnoticed without this
        // check.
        let scope = if self.subject.group.is_some() { Scope::Group } else { Scope::Broker };
        let is_kafka = cluster.is_kafka().await?;
        for name in self.delete_config.iter().filter(|_| !is_kafka) {
            config::check_changeable(scope, name).map_err(Failure::refused)?;
        }
        let edits = Edits::of_flags(&self.config, &self.delete_config);
        let mut losses = Losses::default();
        if scope == Scope::Broker {
            let broker = self.subject.node.map(NodeId);
            losses =
                Proposal { defaults: edits.clone(), broker, ..Proposal::default() }.losses(cluster).await?;
        }
        if !(self.dry_run || self.yes || losses.destroys_nothing()) {
            self.send(cluster, &edits, true).await?;
            preview::confirm_losses(&losses)?;
        }
        self.send(cluster, &edits, self.dry_run).await?;
        if scope == Scope::Broker {
            preview::warn(preview::of_broker_settings(&edits, is_kafka));
        }
        // A worker that starts next must find the group's settings on every leader.
        if scope == Scope::Group && !self.dry_run {
            options::await_spread(cluster).await;
        }
        let changes =
            (self.config.iter().map(|(name, value)| format!("{name}={}", preview::in_words(name, value))))
                .chain(self.delete_config.iter().map(|name| format!("{name} unset")));
        let verb = if self.dry_run { "Would change" } else { "Changed" };
        let destroyed = losses.text(if self.dry_run { "would destroy" } else { "destroys" });
        let text = format!("{verb} {}: {}.\n{destroyed}", self.subject.name(), output::joined(changes, ", "));
        let set: Map<_, _> =
            self.config.into_iter().map(|(name, value)| (name, Value::from(value))).collect();
        let json = json!({
            "changed": !self.dry_run,
            "set": set,
            "unset": self.delete_config,
            "destroys": losses,
            "uncounted": losses.uncounted,
        });
        client.print(&self.subject.named_in(json), text.trim_end())
    }

    async fn send(&self, cluster: &Cluster, edits: &Edits, validate_only: bool) -> Outcome {
        let resources = vec![edits.resource(self.subject.resource_type(), &self.subject.resource_name())];
        let request = IncrementalAlterConfigsRequest { resources, validate_only };
        let check_outcome = "The change may still take effect; check with `highwater settings get`.";
        let silence =
            |error| Failure::unreachable(format!("the broker did not answer: {error}")).and(check_outcome);
        let response = match self.subject.node {
            // A Kafka broker takes no other broker's settings.
            Some(id) if cluster.is_kafka().await? => {
                cluster.call(NodeId(id), &request, cluster.patience()).await?
            }
            _ => cluster.retry(async || cluster.call_once(&request).await).await?.map_err(silence)?,
        };
        for result in response.responses {
            let error = result.error_code.because(result.error_message.unwrap_or_default());
            match error.code {
                ErrorCode::NONE => {}
                ErrorCode::REQUEST_TIMED_OUT => return Err(Failure::unreachable(error).and(check_outcome)),
                _ => return Err(error.into()),
            }
        }
        Ok(())
    }
}

/// The value that a setting has for a group.
pub async fn of_group(cluster: &Cluster, group: &str, name: &str) -> Outcome<Option<String>> {
    let subject = Subject { node: None, group: Some(group.into()) };
    let settings = cluster.retry(async || describe(cluster, &subject).await).await?;
    Ok(settings.into_iter().find(|setting| setting.name == name).and_then(|setting| setting.value))
}

/// A broker's settings are asked of that broker, because no other node knows its properties file.
async fn describe(
    cluster: &Cluster,
    subject: &Subject,
) -> Result<Vec<DescribeConfigsResourceResult>, ClusterError> {
    let resource = DescribeConfigsResource {
        resource_type: subject.resource_type(),
        resource_name: subject.resource_name(),
        configuration_keys: None,
    };
    let request = DescribeConfigsRequest { resources: vec![resource], ..Default::default() };
    let response = match subject.node {
        None => cluster.call_any(&request).await?,
        Some(id) => {
            cluster.metadata(Some(&[]), false).await?;
            cluster.call(NodeId(id), &request, std::time::Duration::ZERO).await?
        }
    };
    let result = response.results.into_iter().next().unwrap_or_default();
    match result.error_code {
        ErrorCode::NONE => Ok(result.configs),
        code => Err(code.because(result.error_message.unwrap_or_default()).into()),
    }
}

impl Subject {
    fn resource_type(&self) -> i8 {
        if self.group.is_some() { GROUP_RESOURCE } else { BROKER_RESOURCE }
    }

    fn resource_name(&self) -> String {
        self.group.clone().or(self.node.map(|id| id.to_string())).unwrap_or_default()
    }

    fn named_in(&self, mut json: Value) -> Value {
        match &self.group {
            Some(id) => json["group"] = id.as_str().into(),
            None => json["node"] = self.node.into(),
        }
        json
    }

    fn name(&self) -> String {
        match (&self.group, self.node) {
            (Some(id), _) => format!("group {}", output::shown(id)),
            (None, Some(id)) => format!("broker {id}"),
            (None, None) => "the cluster".into(),
        }
    }
}

fn source(setting: &DescribeConfigsResourceResult) -> &'static str {
    let names = [
        (Source::Group, "group"),
        (Source::Broker, "broker"),
        (Source::Cluster, "cluster"),
        (Source::Node, "file"),
        (Source::Logger, "process"),
    ];
    names
        .into_iter()
        .find(|&(source, _)| source as i8 == setting.config_source)
        .map_or("default", |(_, name)| name)
}
