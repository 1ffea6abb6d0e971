//! One topic: its size, and its settings.

use std::collections::BTreeMap;

use cluster::config::Source;
use cluster::metadata::Topic;
use serde_json::{Value, json};
use wire::inspect::{DescribeReplicasRequest, Lag, ReplicaDescription};
use wire::kafka::{DescribeConfigsRequest, DescribeConfigsResource, TOPIC_RESOURCE};
use wire::{ApiError, ErrorCode, PartitionId};

use super::{Picture, groups, overview};
use crate::http::Request;

/// The topic in the query parameter `topic`.
pub fn named<'a>(picture: &'a Picture, request: &Request) -> Result<&'a Topic, ApiError> {
    let name = request.query("topic").ok_or_else(|| ErrorCode::INVALID_REQUEST.because("name a topic"))?;
    let unknown = || ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(format!("there is no topic {name}"));
    picture.snapshot.image.topics_by_name.get(&name).map(|topic| &**topic).ok_or_else(unknown)
}

pub async fn describe(picture: &Picture, request: &Request) -> Result<Value, ApiError> {
    let topic = named(picture, request)?;
    let whole_logs = picture.snapshot.image.partitions_of(topic.id).map(|(id, _)| (id, groups::UNCOMMITTED));
    let whole_logs = Vec::from_iter(whole_logs);
    let (size, settings, lags) =
        tokio::join!(size(picture, topic), settings(picture, topic), groups::measure(picture, whole_logs));
    let ages = lags.values().filter(|lag| lag.records > 0).filter_map(Lag::seconds);
    let mut row = overview::topic(picture, topic);
    row["mirror"] = json!(topic.source.mirror());
    row["oldest_seconds"] = json!(ages.reduce(f64::max));
    row["size"] = size;
    row["settings"] = settings;
    Ok(row)
}

async fn size(picture: &Picture, topic: &Topic) -> Value {
    let answers = picture.ask_all(&DescribeReplicasRequest { topics: vec![topic.id] }).await;
    let mut by_partition = BTreeMap::<PartitionId, Vec<ReplicaDescription>>::new();
    for replica in answers.into_iter().flat_map(|(_, answer)| answer.replicas) {
        by_partition.entry(replica.partition).or_default().push(replica);
    }
    let sum_of_largest = |figure: fn(&ReplicaDescription) -> u64| -> u64 {
        by_partition.values().filter_map(|replicas| replicas.iter().map(figure).max()).sum()
    };
    json!({
        "offsets": sum_of_largest(|replica| {
            (replica.high_watermark - replica.tiered_start.unwrap_or(replica.log_start)).max(0) as u64
        }),
        "bytes": sum_of_largest(|replica| replica.size_bytes),
        "bytes_of_all_replicas": by_partition.values().flatten().map(|replica| replica.size_bytes).sum::<u64>(),
        "bucket_bytes": (topic.tiered_since > 0).then(|| sum_of_largest(|replica| replica.tiered_bytes)),
        "is_partial": by_partition.len() < topic.partitions as usize,
    })
}

/// The `rows`, or the `problem` that hides them.
async fn settings(picture: &Picture, topic: &Topic) -> Value {
    let refusal = json!({"problem": "The settings need an ACL that allows DescribeConfigs on the topic."});
    if picture.refused_settings.contains(&topic.name) {
        return refusal;
    }
    let resource = DescribeConfigsResource {
        resource_type: TOPIC_RESOURCE,
        resource_name: topic.name.clone(),
        configuration_keys: None,
    };
    let request = DescribeConfigsRequest {
        resources: vec![resource],
        include_synonyms: false,
        include_documentation: true,
    };
    let result = picture.ask_best(&request).await.and_then(|mut response| response.results.pop());
    let mut settings = match result {
        Some(result) if result.error_code == ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
            picture.refused_settings.add(&topic.name);
            return refusal;
        }
        Some(result) if !result.error_code.is_error() => result.configs,
        _ => return json!({"problem": "No broker tells the settings."}),
    };
    settings.sort_by(|one, other| one.name.cmp(&other.name));
    let sources = [(Source::Topic, "topic"), (Source::Cluster, "cluster"), (Source::Default, "default")];
    let rows = settings.into_iter().map(|setting| {
        let source = sources.iter().find(|(source, _)| *source as i8 == setting.config_source);
        json!({
            "name": setting.name,
            "value": setting.value,
            "source": source.map_or("broker", |(_, name)| name),
            "documentation": setting.documentation,
        })
    });
    json!({"rows": Value::from_iter(rows)})
}
