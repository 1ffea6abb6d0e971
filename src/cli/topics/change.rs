//! `highwater topics create` and `alter`.

use std::collections::BTreeMap;

use cluster::client::{Cluster, Topic};
use cluster::metadata::Durability;
use control::controller::plan::Planner;
use serde_json::json;
use server::diagnostics::{self, ClusterSnapshot};
use wire::ErrorCode;
use wire::kafka::{
    CreatableTopic, CreatableTopicConfig, CreatableTopicResult, CreatePartitionsRequest,
    CreatePartitionsTopic, CreateTopicsRequest, IncrementalAlterConfigsRequest, TOPIC_RESOURCE,
};

use crate::cli::configs::Edits;
use crate::cli::moves::{Flags, Plan};
use crate::cli::options::{self, Client};
use crate::cli::output::{self, counted};
use crate::cli::preview::{self, Proposal};
use crate::cli::submit::{CHECK_OUTCOME, submit};
use crate::cli::{Failure, Outcome, kafka, operate};

#[derive(clap::Args)]
pub struct Create {
    topic: String,

    /// How many partitions [default: the cluster's num.partitions]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    /// How many replicas of each [default: the cluster's default.replication.factor]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,

    /// A topic setting
    #[arg(long, value_name = "NAME=VALUE", value_parser = options::setting)]
    config: Vec<(String, String)>,

    /// Succeed if the topic exists already
    #[arg(long)]
    if_not_exists: bool,

    /// Check the request, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Create {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let name = &self.topic;
        let configs = self
            .config
            .iter()
            .cloned()
            .map(|(name, value)| CreatableTopicConfig { name, value: Some(value) });
        let request = CreateTopicsRequest {
            topics: vec![CreatableTopic {
                name: name.clone(),
                num_partitions: self.partitions.unwrap_or(-1),
                replication_factor: self.replication_factor.unwrap_or(-1),
                assignments: Vec::new(),
                configs: configs.collect(),
            }],
            timeout_ms: cluster.patience().as_millis() as i32,
            validate_only: self.dry_run,
        };
        let result = only(submit(cluster, &request).await?.topics)?;
        if result.error_code == ErrorCode::TOPIC_ALREADY_EXISTS && self.if_not_exists {
            return client
                .print(&json!({"topic": name, "created": false}), format!("Topic {name} exists already."));
        }
        verdict(result.error_code, result.error_message.clone())?;
        if !self.dry_run {
            await_visible(cluster, name, |topic| topic.is_some()).await;
        }
        let is_kafka = cluster.is_kafka().await?;
        let given = self.config.iter().map(|(name, _)| name.as_str());
        preview::warn(preview::of_new_topic(&result, given, &Edits::default(), is_kafka));
        let survives = survives(cluster, &result, is_kafka).await;
        let json = json!({
            "topic": name,
            "created": !self.dry_run,
            "partitions": result.num_partitions,
            "replication_factor": result.replication_factor,
            "survives": survives,
        });
        let verb = if self.dry_run { "Would create" } else { "Created" };
        let partitions = counted(result.num_partitions, "partition");
        let replicas = counted(result.replication_factor, "replica");
        let survives = output::joined(survives.iter().map(|it| format!("\n  {it}")), "");
        client.print(&json, format!("{verb} topic {name}: {partitions}, {replicas} of each.{survives}"))
    }
}

/// Describes the failures that the new topic survives. Empty if the client may not read the topic's settings.
async fn survives(cluster: &Cluster, created: &CreatableTopicResult, is_kafka: bool) -> Vec<String> {
    let value = |name| created.configs.iter().flatten().find(|it| it.name == name)?.value.as_deref();
    let number = |name| value(name)?.trim().parse::<usize>().ok();
    let (Some(min_isr), Ok(copies)) =
        (number("min.insync.replicas"), usize::try_from(created.replication_factor))
    else {
        return Vec::new();
    };
    let image = match is_kafka {
        true => {
            kafka::outline(cluster, Some(std::slice::from_ref(&created.name))).await.unwrap_or_default().image
        }
        false => ClusterSnapshot::outline(cluster).await.unwrap_or_default().image,
    };
    let in_each_rack = |replicas: &[_]| {
        let mut counts = BTreeMap::new();
        replicas.iter().for_each(|&id| *counts.entry(image.rack_of(id)).or_default() += 1);
        counts.into_values().collect()
    };
    let racks =
        Vec::from_iter(image.partitions_of(created.topic_id).map(|(_, it)| in_each_rack(&it.replicas)));
    let min_racks = number("min.insync.racks").unwrap_or(1);
    let is_cached = value("write.caching").is_some_and(|it| it.trim().eq_ignore_ascii_case("true"));
    let durability = Durability::of(is_cached, number("flush.messages").map(|it| it as u64));
    let mut sentences = diagnostics::survives(copies, min_isr.min(copies), min_racks, &racks, durability);
    // The last sentence is on power cuts, and Kafka waits for no sync.
    if is_kafka {
        sentences.pop();
    }
    sentences
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Alter {
    topic: String,

    /// The new number of partitions, which can only grow. Keys then map to other partitions
    #[arg(long, group = "change", value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,

    /// A topic setting to set
    #[arg(long, group = "change", value_name = "NAME=VALUE", value_parser = options::setting)]
    config: Vec<(String, String)>,

    /// A topic setting to return to its default
    #[arg(long, group = "change", value_name = "NAME")]
    delete_config: Vec<String>,

    /// The new number of replicas of each partition, which are copied or deleted as needed
    #[arg(long, group = "change", conflicts_with = "partitions", value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    replication_factor: Option<u16>,

    #[command(flatten)]
    flags: Flags,
}

impl Alter {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let name = &self.topic;
        let (topic, dry_run) = (options::find_topic(cluster, name).await??, self.flags.dry_run);
        if self.replication_factor.is_some() && cluster.is_kafka().await? {
            return Err(Failure::refused(kafka::CANNOT_MOVE));
        }
        // The change takes several requests, so all are validated before any is carried out.
        self.apply(cluster, true).await?;
        let proposal = Proposal::of_topic(name, self.edits());
        if !self.config.is_empty() {
            let copies = self.replication_factor.map_or(topic.partitions[0].replica_nodes.len(), usize::from);
            preview::warn(proposal.without_effect(cluster, &[(&topic, copies)]).await);
        }
        let losses = proposal.losses(cluster).await?;
        if !(dry_run || self.flags.yes) {
            preview::confirm_losses(&losses)?;
        }
        let (mut json, mut moved) = (json!({}), String::new());
        if let Some(copies) = self.replication_factor {
            let snapshot = operate::take_snapshot(cluster).await?;
            let moves = Planner::new(&snapshot.image, &snapshot.sizes())
                .set_replication_factor(topic.id, copies.into());
            let plan =
                Plan::propose(&self.flags, client, cluster, &snapshot, moves.map_err(Failure::refused)?)
                    .await?;
            let is_done = plan.carry_out(cluster).await?;
            (json, moved) = (plan.json(is_done), plan.verdict(is_done) + "\n");
        }
        if !dry_run {
            self.apply(cluster, false).await?;
        }
        let changes = (self.partitions.iter().map(|count| counted(count, "partition")))
            .chain(self.replication_factor.iter().map(|count| counted(count, "replica")))
            .chain(
                self.config.iter().map(|(name, value)| format!("{name}={}", preview::in_words(name, value))),
            )
            .chain(self.delete_config.iter().map(|name| format!("{name} at its default")));
        let verb = if dry_run { "Would alter" } else { "Altered" };
        (json["topic"], json["altered"]) = (json!(name), json!(!dry_run));
        json["destroys"] = json!(losses);
        json["uncounted"] = json!(losses.uncounted);
        let losses = losses.text(if dry_run { "would destroy" } else { "destroys" });
        let text = format!("{moved}{verb} topic {name}: {}.\n{losses}", output::joined(changes, ", "));
        client.print(&json, text.trim_end())
    }

    fn edits(&self) -> Edits {
        Edits::of_flags(&self.config, &self.delete_config)
    }

    async fn apply(&self, cluster: &Cluster, validate_only: bool) -> Outcome {
        let resource = self.edits().resource(TOPIC_RESOURCE, &self.topic);
        if !resource.configs.is_empty() {
            let request = IncrementalAlterConfigsRequest { resources: vec![resource], validate_only };
            let result = only(submit(cluster, &request).await?.responses)?;
            verdict(result.error_code, result.error_message)?;
        }
        if let Some(count) = self.partitions {
            let request = CreatePartitionsRequest {
                topics: vec![CreatePartitionsTopic { name: self.topic.clone(), count, assignments: None }],
                timeout_ms: cluster.patience().as_millis() as i32,
                validate_only,
            };
            let result = only(submit(cluster, &request).await?.results)?;
            verdict(result.error_code, result.error_message)?;
            if !validate_only {
                let has_grown = |topic: &Topic| topic.partitions.len() >= count as usize;
                await_visible(cluster, &self.topic, |topic| topic.is_some_and(has_grown)).await;
            }
        }
        Ok(())
    }
}

pub fn only<T>(mut results: Vec<T>) -> Outcome<T> {
    results.pop().ok_or_else(|| Failure::refused("the broker's answer was empty").and(CHECK_OUTCOME))
}

pub fn verdict(code: ErrorCode, message: Option<String>) -> Outcome {
    let error = code.because(message.unwrap_or_else(|| "the cluster refused the change".into()));
    match code {
        ErrorCode::NONE => Ok(()),
        ErrorCode::REQUEST_TIMED_OUT | ErrorCode::NOT_CONTROLLER => Err(Failure::unreachable(error)
            .and("No controller answered; see `highwater status`.")
            .and(CHECK_OUTCOME)),
        _ => Err(error.into()),
    }
}

/// Waits until the metadata shows the change, for a script's next command. A timeout is no error, since the
/// change has been made.
pub async fn await_visible(cluster: &Cluster, name: &str, shows: impl Fn(Option<&Topic>) -> bool) {
    let shown = async {
        while options::find_topic(cluster, name).await.is_ok_and(|found| !shows(found.as_ref().ok())) {
            tokio::time::sleep(Cluster::PAUSE / 10).await;
        }
    };
    _ = tokio::time::timeout(cluster.patience(), shown).await;
}
