//! Asks the cluster to elect leaders.

use cluster::client::Cluster;
use cluster::metadata::Image;
use wire::kafka::{ElectLeadersRequest, TopicPartitions};
use wire::{ErrorCode, PartitionId};

use crate::cli::Outcome;
use crate::cli::submit::submit;

/// Returns the partitions that have a new leader, and the partitions whose election failed, with the reason.
pub async fn elect(
    cluster: &Cluster,
    image: &Image,
    ids: &[PartitionId],
    is_unclean: bool,
) -> Outcome<(Vec<String>, Vec<(String, String)>)> {
    let topics = ids.chunk_by(|a, b| a.topic == b.topic).map(|ids| TopicPartitions {
        topic: image.topics[&ids[0].topic].name.clone(),
        partitions: ids.iter().map(|id| id.index).collect(),
    });
    let request = ElectLeadersRequest {
        election_type: is_unclean.into(),
        topic_partitions: Some(topics.collect()),
        timeout_ms: cluster.patience().as_millis() as i32,
    };
    let response = submit(cluster, &request).await?;
    if response.error_code.is_error() {
        return Err(response.error_code.because("the cluster refused the election").into());
    }
    let (mut elected, mut refused) = (Vec::new(), Vec::new());
    for topic in response.replica_election_results {
        for result in topic.partition_result {
            let name = format!("{}:{}", topic.topic, result.partition_id);
            match result.error_code {
                ErrorCode::NONE => elected.push(name),
                ErrorCode::ELECTION_NOT_NEEDED => {}
                code => refused.push((name, result.error_message.unwrap_or_else(|| code.to_string()))),
            }
        }
    }
    Ok((elected, refused))
}
