//! `highwater topics describe`: the controller's view of each partition, beside each replica's own.

use std::collections::BTreeMap;

use cluster::client::{Cluster, Topic};
use cluster::config::{Settings, Source};
use cluster::metadata::{Health, Partition};
use serde::Serialize;
use server::diagnostics::{ClusterSnapshot, Verdict, bytes};
use wire::inspect::BrokerStatus;
use wire::kafka::{
    DescribeConfigsRequest, DescribeConfigsResource, MetadataResponsePartition, TOPIC_RESOURCE,
};
use wire::{LeaderEpoch, NodeId, Offset, PartitionId};

use crate::cli::options::Client;
use crate::cli::output::{self, counted, joined, or_dash};
use crate::cli::replicas::{self, Reports, Size};
use crate::cli::{Outcome, kafka, status};

const MIN_ISR: &str = "min.insync.replicas";

/// With any of them, only the partitions that pass one are shown.
#[derive(clap::Args)]
pub struct Filters {
    /// Only partitions with a replica out of sync
    #[arg(long)]
    under_replicated_partitions: bool,

    /// Only partitions with no leader that answers, or whose writes are stalled
    #[arg(long)]
    unavailable_partitions: bool,

    /// Only partitions with fewer replicas in sync than min.insync.replicas
    #[arg(long)]
    under_min_isr_partitions: bool,

    /// Only partitions with exactly min.insync.replicas in sync
    #[arg(long)]
    at_min_isr_partitions: bool,
}

impl Filters {
    fn are_set(&self) -> bool {
        self.under_replicated_partitions
            || self.unavailable_partitions
            || self.under_min_isr_partitions
            || self.at_min_isr_partitions
    }

    fn pass(&self, partition: &Partition, health: Health) -> bool {
        self.under_replicated_partitions && partition.isr.len() < partition.assignment().len()
            || self.unavailable_partitions && matches!(health, Health::Offline | Health::Stalled)
            || self.under_min_isr_partitions && partition.is_under_min_isr()
            || self.at_min_isr_partitions && partition.isr.len() == usize::from(partition.min_isr)
    }
}

#[derive(Serialize)]
struct TopicView {
    name: String,
    id: String,
    /// The mirror that fills the topic, which then takes no writes.
    mirror: Option<String>,
    min_insync_replicas: Option<u32>,
    /// The settings that are set on the topic itself.
    settings: Settings,
    #[serde(flatten)]
    size: Size,
    partitions: Vec<PartitionView>,
}

#[derive(Serialize)]
struct PartitionView {
    partition: i32,
    leader: Option<NodeId>,
    leader_epoch: Option<LeaderEpoch>,
    isr: Vec<NodeId>,
    log_start: Option<Offset>,
    /// A tiered partition has the records below this offset only in the bucket.
    local_start: Option<Offset>,
    bucket_bytes: Option<u64>,
    high_watermark: Option<Offset>,
    /// Whether it takes writes with acks=all. `None` if it has just been created or deleted.
    writable: Option<bool>,
    /// The cause and the remedy, unless it is writable.
    trouble: Option<String>,
    replicas: Vec<ReplicaView>,
}

#[derive(Serialize)]
struct ReplicaView {
    broker: NodeId,
    rack: Option<String>,
    in_sync: bool,
    log_end: Option<Offset>,
    lag: Option<i64>,
    size_bytes: Option<u64>,
    problem: Option<String>,
}

pub async fn run(client: &Client, cluster: &Cluster, names: &[String], filters: &Filters) -> Outcome {
    let (brokers, mut topics, snapshot);
    if cluster.is_kafka().await? {
        topics = super::look_up(cluster, names).await?;
        snapshot = kafka::outline(cluster, Some(names).filter(|names| !names.is_empty())).await?;
        brokers = kafka::status(&snapshot).brokers;
    } else {
        brokers = status::ask(cluster).await?.brokers;
        topics = super::look_up(cluster, names).await?;
        snapshot = cluster.retry(async || ClusterSnapshot::observed(cluster).await).await?;
    }
    let verdict = snapshot.verdict();
    if filters.are_set() {
        for topic in &mut topics {
            let passes = |index| {
                let id = PartitionId { topic: topic.id, index };
                let partition = snapshot.image.partitions.get(&id);
                partition.is_some_and(|partition| filters.pass(partition, verdict.health(id, partition)))
            };
            topic.partitions.retain(|it| passes(it.partition_index));
        }
        topics.retain(|it| !it.partitions.is_empty());
    }
    let reports = replicas::ask(cluster, &topics).await;
    let mut settings = ask_settings(cluster, &topics).await?;
    let view = |topic: &Topic| {
        let (min_insync_replicas, settings) = settings.remove(&topic.name).unwrap_or_default();
        let partitions = topic
            .partitions
            .iter()
            .map(|it| view_partition(topic, it, &brokers, &reports).judged(topic, verdict));
        TopicView {
            name: topic.name.clone(),
            id: topic.id.to_string(),
            mirror: snapshot.image.topics.get(&topic.id).and_then(|it| it.source.mirror()).map(Into::into),
            min_insync_replicas,
            settings,
            size: Size::of(topic, &reports),
            partitions: partitions.collect(),
        }
    };
    let views: Vec<_> = topics.iter().map(view).collect();
    let text = match &views[..] {
        [] if filters.are_set() => "No partition is in that state.".into(),
        [] => "There are no topics. Make one with `highwater topics create NAME`.".into(),
        views => joined(views.iter().map(as_text), "\n\n"),
    };
    client.print(&views, text)
}

/// In words, what deleting a topic would destroy.
pub async fn contents(cluster: &Cluster, topic: &Topic) -> String {
    let reports = replicas::ask(cluster, std::slice::from_ref(topic)).await;
    let views = topic.partitions.iter().map(|partition| view_partition(topic, partition, &[], &reports));
    let records: Option<i64> = views.map(|view| Some(view.high_watermark? - view.log_start?)).sum();
    let records = records.map_or("an unknown number of records".into(), |count| counted(count, "record"));
    format!("{records} in {}", counted(topic.partitions.len(), "partition"))
}

/// Each topic's `min.insync.replicas`, wherever it comes from, and its own settings.
async fn ask_settings(
    cluster: &Cluster,
    topics: &[Topic],
) -> Outcome<BTreeMap<String, (Option<u32>, Settings)>> {
    let resources = topics.iter().map(|topic| DescribeConfigsResource {
        resource_type: TOPIC_RESOURCE,
        resource_name: topic.name.clone(),
        configuration_keys: None,
    });
    let request = DescribeConfigsRequest { resources: resources.collect(), ..Default::default() };
    let results = cluster.retry(async || cluster.call_any(&request).await).await?.results;
    let settings = results.into_iter().map(|result| {
        let min_isr = result.configs.iter().find(|setting| setting.name == MIN_ISR);
        let min_isr = min_isr.and_then(|setting| setting.value.as_ref()?.parse().ok());
        let own = result.configs.into_iter().filter(|setting| setting.config_source == Source::Topic as i8);
        let own = own.map(|setting| (setting.name, setting.value.unwrap_or_default()));
        (result.resource_name, (min_isr, own.collect()))
    });
    Ok(settings.collect())
}

fn view_partition(
    topic: &Topic,
    partition: &MetadataResponsePartition,
    brokers: &[BrokerStatus],
    reports: &Reports,
) -> PartitionView {
    let id = PartitionId { topic: topic.id, index: partition.partition_index };
    let report_of = |broker: NodeId| reports.get(&broker)?.get(&id);
    let leader = partition.leader_id.and_then(report_of);
    let replicas = partition.replica_nodes.iter().map(|&broker| {
        let (status, report) = (brokers.iter().find(|status| status.id == broker), report_of(broker));
        let problem = match report {
            Some(report) => report.problem.clone(),
            None if reports.contains_key(&broker) => Some("the broker has not opened this replica".into()),
            None if status.is_some_and(|status| status.state == "down") => Some("the broker is down".into()),
            None => Some("the broker did not answer".into()),
        };
        ReplicaView {
            broker,
            rack: status.and_then(|status| status.rack.clone()),
            in_sync: partition.isr_nodes.contains(&broker),
            log_end: report.map(|report| report.log_end),
            // The brokers answer at slightly different moments, so a follower can seem to be ahead.
            lag: leader.zip(report).map(|(leader, report)| (leader.log_end - report.log_end).max(0)),
            size_bytes: report.and_then(replicas::size_of),
            problem,
        }
    });
    PartitionView {
        partition: id.index,
        leader: partition.leader_id,
        leader_epoch: partition.leader_epoch,
        isr: partition.isr_nodes.clone(),
        log_start: leader.map(|leader| leader.tiered_start.unwrap_or(leader.log_start)),
        local_start: leader.map(|leader| leader.log_start),
        bucket_bytes: leader.filter(|leader| leader.tiered_start.is_some()).map(|leader| leader.tiered_bytes),
        high_watermark: leader.map(|leader| leader.high_watermark),
        writable: None,
        trouble: None,
        replicas: replicas.collect(),
    }
}

impl PartitionView {
    fn judged(self, topic: &Topic, verdict: Verdict) -> Self {
        let id = PartitionId { topic: topic.id, index: self.partition };
        let Some(partition) = verdict.image.partitions.get(&id) else { return self };
        let is_writable = verdict.health(id, partition) >= Health::UnderReplicated;
        let trouble = verdict.trouble(id, partition).filter(|_| !is_writable);
        Self {
            writable: Some(is_writable),
            trouble: trouble.map(|it| format!("{}; {}", it.cause, it.remedy)),
            ..self
        }
    }
}

fn as_text(topic: &TopicView) -> String {
    let mut facts = vec![counted(topic.partitions.len(), "partition")];
    let sizes = topic.size.size_bytes.zip(topic.size.disk_bytes);
    facts.extend(sizes.map(|(one, all)| format!("{} ({} on disk)", bytes(one), bytes(all))));
    let in_bucket = topic.partitions.iter().filter_map(|it| it.bucket_bytes).reduce(|sum, size| sum + size);
    facts.extend(in_bucket.map(|size| format!("{} in the bucket", bytes(size))));
    facts.extend(topic.mirror.as_ref().map(|name| format!("read-only copy of mirror {name}")));
    facts.extend(topic.min_insync_replicas.map(|count| format!("{MIN_ISR}={count}")));
    let others = topic.settings.iter().filter(|(name, _)| *name != MIN_ISR);
    facts.extend(others.map(|(name, value)| format!("{name}={value}")));

    let rows = topic.partitions.iter().map(|partition| {
        let each = |cell: &dyn Fn(&ReplicaView) -> String| joined(partition.replicas.iter().map(cell), "\n");
        let state = |replica: &ReplicaView| {
            let role = match replica.in_sync {
                _ if partition.leader == Some(replica.broker) => "leader",
                true => "in sync",
                false => "out of sync",
            };
            replica.problem.as_ref().map_or(role.into(), |problem| format!("{role}: {problem}"))
        };
        [
            partition.partition.to_string(),
            partition.leader.map_or("none".into(), |leader| leader.to_string()),
            or_dash(partition.leader_epoch),
            or_dash(Some(joined(&partition.isr, ",")).filter(|isr| !isr.is_empty())),
            or_dash(partition.high_watermark),
            each(&|replica| replica.broker.to_string()),
            each(&|replica| or_dash(replica.rack.as_ref())),
            each(&|replica| or_dash(replica.log_end)),
            each(&|replica| or_dash(replica.lag)),
            each(&|replica| or_dash(replica.size_bytes.map(bytes))),
            each(&state),
        ]
    });
    let header = [
        "PARTITION",
        "LEADER",
        "EPOCH",
        "ISR",
        "HIGH WATERMARK",
        "REPLICA",
        "RACK",
        "LOG END",
        "LAG",
        "SIZE",
        "STATE",
    ];
    let troubles = topic
        .partitions
        .iter()
        .filter_map(|it| Some(format!("\n{}:{}: {}", topic.name, it.partition, it.trouble.as_ref()?)));
    format!(
        "Topic {}: {}\n{}{}",
        topic.name,
        facts.join(", "),
        output::table(header, rows),
        joined(troubles, "")
    )
}
