//! `highwater topics delete`, `list --deleted` and `restore`.

use std::time::Duration;

use cluster::client::{Cluster, Topic};
use cluster::config::DELETION_PROTECTION;
use serde_json::{Value, json};
use wire::deleted::{DeletedTopic, ListDeletedTopicsRequest, ListDeletedTopicsResponse};
use wire::kafka::{DeleteTopicState, DeleteTopicsRequest};
use wire::peer::Order;
use wire::{ErrorCode, NodeId, TopicId, Uuid};

use super::change::{await_visible, only, verdict};
use super::in_use::InUse;
use crate::cli::confirm::{confirm, confirm_move};
use crate::cli::options::{self, Client};
use crate::cli::submit::submit;
use crate::cli::{Failure, Outcome, configs, operate, output, status};

#[derive(clap::Args)]
pub struct Delete {
    topic: String,

    /// Destroy the records at once, so that the topic cannot be restored
    #[arg(long)]
    purge: bool,

    /// With --purge: destroy this topic, which is deleted already. See `topics list --deleted`
    #[arg(long, requires = "purge", allow_hyphen_values = true)]
    id: Option<Uuid>,

    /// Succeed if there is no such topic
    #[arg(long)]
    if_exists: bool,

    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Delete {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let name = &self.topic;
        if self.id.is_some() {
            return self.purge_deleted(client, cluster).await;
        }
        match options::find_topic(cluster, name).await? {
            Ok(topic) => self.delete(client, cluster, &topic).await,
            // A repeated command must not destroy an older topic of the same name.
            Err(missing) => match self.kept_namesakes(cluster).await? {
                kept if kept.is_empty() => self.report_missing(client, missing),
                kept => Err(Failure::refused(format!(
                    "{name} is deleted already; to purge what is kept, add its --id"
                ))
                .and(table(&kept))),
            },
        }
    }

    async fn kept_namesakes(&self, cluster: &Cluster) -> Outcome<Vec<DeletedTopic>> {
        match self.purge && !cluster.is_kafka().await? {
            true => deleted_named(cluster, &self.topic, None).await,
            false => Ok(Vec::new()),
        }
    }

    fn report_missing(&self, client: &Client, missing: Failure) -> Outcome {
        let name = &self.topic;
        match self.if_exists {
            true => {
                client.print(&json!({"topic": name, "deleted": false}), format!("There is no topic {name}."))
            }
            false => Err(missing),
        }
    }

    async fn delete(&self, client: &Client, cluster: &Cluster, topic: &Topic) -> Outcome {
        let name = &topic.name;
        let what = format!("topic {name}, with {}", super::describe::contents(cluster, topic).await);
        let in_use = InUse::find(cluster, name).await;
        let grace = match grace_of(cluster, topic.id).await {
            // The first release closes the connection, and keeps nothing. A purge must not rest on that guess.
            Err(_) if !self.purge => Duration::ZERO,
            grace => grace?,
        };
        // Either sign shows that the controller knows this order, which it checks as it checks a deletion.
        if (self.dry_run || !self.yes) && (!grace.is_zero() || is_protected(cluster, name).await) {
            operate::order(cluster, &[Order::PurgeTopic(topic.id)], true).await?;
        }
        let is_kept = !grace.is_zero() && !self.purge;
        let report = |verb: &str, afterwards: String| {
            let json = json!({
                "topic": name,
                "id": topic.id.to_string(),
                "deleted": !self.dry_run,
                "kept_ms": if is_kept { grace.as_millis() as u64 } else { 0 },
                "in_use": in_use,
            });
            client.print(&json, format!("{verb} {what}.\n{afterwards}").trim_end())
        };
        let kept_for = humantime::format_duration(grace);
        let undo = match (is_kept, self.dry_run) {
            (true, false) => {
                format!("It is kept for {kept_for}, and `highwater topics restore {name}` brings it back.")
            }
            (true, true) => format!("It would be kept for {kept_for}, and could be restored until then."),
            (false, false) => "It cannot be restored.".into(),
            (false, true) => "It could not be restored.".into(),
        };
        if self.dry_run {
            return report("Would delete", format!("{in_use}{undo}"));
        }
        if !self.yes {
            in_use.to_string().lines().for_each(output::note);
            if is_kept {
                confirm_move(&format!("delete {what}"))
            } else {
                confirm(&format!("delete {what}"))
            }?;
        }
        // Deletes by id, so that a topic that was recreated under this name during the prompt is safe.
        if self.purge && !grace.is_zero() {
            operate::order(cluster, &[Order::PurgeTopic(topic.id)], false).await?;
        } else {
            let request = DeleteTopicsRequest {
                topics: vec![DeleteTopicState { name: None, topic_id: topic.id }],
                topic_names: Vec::new(),
                timeout_ms: cluster.patience().as_millis() as i32,
            };
            let result = only(submit(cluster, &request).await?.responses)?;
            verdict(result.error_code, result.error_message)?;
        }
        await_visible(cluster, name, |found| found.is_none_or(|found| found.id != topic.id)).await;
        report("Deleted", if self.yes { format!("{in_use}{undo}") } else { undo })
    }

    async fn purge_deleted(&self, client: &Client, cluster: &Cluster) -> Outcome {
        let Some(topic) = deleted_named(cluster, &self.topic, self.id).await?.pop() else {
            return self.report_missing(client, none_deleted(&self.topic));
        };
        let what = format!("the topic {} that was deleted at {}", topic.name, output::time(topic.deleted_ms));
        if !self.dry_run && !self.yes {
            confirm(&format!("purge {what}"))?;
        }
        operate::order(cluster, &[Order::PurgeTopic(topic.id)], self.dry_run).await?;
        let verb = if self.dry_run { "Would purge" } else { "Purged" };
        let json = json!({"topic": self.topic, "deleted": !self.dry_run, "kept_ms": 0});
        client.print(&json, format!("{verb} {what}."))
    }
}

/// For how long the cluster would keep the topic after a deletion.
pub async fn grace_of(cluster: &Cluster, candidate: TopicId) -> Outcome<Duration> {
    if cluster.is_kafka().await? {
        return Ok(Duration::ZERO);
    }
    let response = cluster.call_any(&ListDeletedTopicsRequest { candidate }).await?;
    Ok(Duration::from_millis(response.grace_ms.unsigned_abs()))
}

/// False if the user may not see the topic's settings.
async fn is_protected(cluster: &Cluster, name: &str) -> bool {
    let described = configs::describe(cluster, None, configs::TOPIC, &[name], &[DELETION_PROTECTION]).await;
    let mut settings = described.unwrap_or_default().into_values().flatten();
    settings.any(|it| {
        configs::value_of(&it, DELETION_PROTECTION).is_some_and(|on| on.eq_ignore_ascii_case("true"))
    })
}

#[derive(clap::Args)]
pub struct Restore {
    topic: String,

    /// Restore it under this name, for example because a new topic has taken its own
    #[arg(long = "as", value_name = "NEW")]
    new_name: Option<String>,

    /// Which topic to restore, if several of that name are deleted
    #[arg(long, allow_hyphen_values = true)]
    id: Option<Uuid>,

    /// Check that it can be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Restore {
    pub async fn run(self, client: &Client, cluster: &Cluster) -> Outcome {
        let (old, new) = (&self.topic, self.new_name.as_ref().unwrap_or(&self.topic));
        let kept = deleted_named(cluster, old, self.id).await?;
        let topic = match &kept[..] {
            [] => return Err(none_deleted(old)),
            [topic] => topic,
            _ => {
                let why = format!("{} deleted topics were named {old}; choose one with --id", kept.len());
                return Err(Failure::refused(why).and(table(&kept)));
            }
        };
        let order = Order::RestoreTopic((topic.id, new.clone()));
        only(operate::try_orders(cluster, &[order], self.dry_run).await?)?.map_err(|error| {
            match error.code {
            ErrorCode::TOPIC_ALREADY_EXISTS => operate::failure(error).and(format!(
                "A client may have created it again. Add `--as {old}-restored`, or stop its clients and run \
                 `highwater topics delete {new} --purge` first."
            )),
            _ => operate::failure(error),
        }
        })?;
        if !self.dry_run {
            await_visible(cluster, new, |found| found.is_some()).await;
        }
        let verb = if self.dry_run { "Would restore" } else { "Restored" };
        let renaming = if new == old { String::new() } else { format!(" as {new}") };
        let json = json!({"topic": new, "id": topic.id.to_string(), "restored": !self.dry_run});
        client.print(
            &json,
            format!("{verb} topic {old}{renaming}, with its records, settings and groups' offsets."),
        )
    }
}

pub async fn list(client: &Client, cluster: &Cluster) -> Outcome {
    let topics = ask(cluster).await?.topics;
    let json = topics.iter().map(|topic| {
        json!({
            "name": topic.name,
            "id": topic.id.to_string(),
            "partitions": topic.partitions,
            "deleted_ms": topic.deleted_ms,
            "kept_until_ms": topic.kept_until_ms,
        })
    });
    client.print(&Value::from_iter(json), table(&topics))
}

/// The deleted topics that have a replica on one broker.
pub struct DeletedOn {
    /// Those that the user may see.
    pub topics: Vec<DeletedTopic>,
    pub is_moving: bool,
}

/// `None` if the broker has none.
pub async fn deleted_on(cluster: &Cluster, broker: NodeId) -> Outcome<Option<DeletedOn>> {
    // Some broker may be too old for the request, and nothing is kept then.
    if status::ask(cluster).await?.format < 2 {
        return Ok(None);
    }
    let ListDeletedTopicsResponse { mut topics, holders, leavers, .. } = ask(cluster).await?;
    topics.retain(|topic| topic.brokers.contains(&broker));
    Ok(holders.contains(&broker).then(|| DeletedOn { topics, is_moving: leavers.contains(&broker) }))
}

impl DeletedOn {
    pub fn names(&self) -> String {
        match self.topics.is_empty() {
            true => "topics that you may not see".into(),
            false => output::joined(self.topics.iter().map(|topic| &topic.name), ", "),
        }
    }
}

fn table(topics: &[DeletedTopic]) -> String {
    let rows = topics.iter().map(|topic| {
        let [deleted, kept_until] = [topic.deleted_ms, topic.kept_until_ms].map(output::time);
        [topic.name.clone(), topic.partitions.to_string(), deleted, kept_until, topic.id.to_string()]
    });
    output::table(["TOPIC", "PARTITIONS", "DELETED", "KEPT UNTIL", "ID"], rows)
}

async fn ask(cluster: &Cluster) -> Outcome<ListDeletedTopicsResponse> {
    Ok(cluster.retry(async || cluster.call_any(&ListDeletedTopicsRequest::default()).await).await?)
}

async fn deleted_named(cluster: &Cluster, name: &str, id: Option<Uuid>) -> Outcome<Vec<DeletedTopic>> {
    let mut topics = ask(cluster).await?.topics;
    topics.retain(|topic| topic.name == name && id.is_none_or(|id| id == topic.id.0));
    Ok(topics)
}

fn none_deleted(name: &str) -> Failure {
    Failure::refused(format!("no such topic {} is deleted and kept", output::shown(name)))
        .and("See `highwater topics list --deleted`. If it has been purged, `highwater events` says why.")
}
