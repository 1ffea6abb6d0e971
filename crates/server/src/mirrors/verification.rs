//! Has a copy's leader compare every batch with the source's, step by step.

use cluster::client::{Cluster, ClusterError, Topic};
use serde::Serialize;
use wire::mirror::{VerifyMirrorRequest, VerifyMirrorResponse};
use wire::{Offset, PartitionId};

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub topic: String,
    pub partition: i32,
    pub compared_from: Offset,
    pub compared_to: Offset,
    /// The offsets that the source has beyond the copy's end.
    pub not_copied: i64,
    pub difference: Option<String>,
}

/// Compares what had been copied when the comparison began.
pub async fn compare(cluster: &Cluster, mut topic: Topic, index: i32) -> Result<Comparison, ClusterError> {
    let mut comparison = Comparison { topic: topic.name.clone(), partition: index, ..Comparison::default() };
    let (partition, mut goal) = (PartitionId { topic: topic.id, index }, None);
    let judge = |step: VerifyMirrorResponse| match step.error_code.is_error() {
        true => Err(step.error_code.because(step.error_message)),
        false => Ok(step),
    };
    while comparison.difference.is_none() && goal.is_none_or(|goal| comparison.compared_to < goal) {
        let request = VerifyMirrorRequest { partition, from: comparison.compared_to };
        let step = cluster.call_leader(&mut topic, index, &request, cluster.patience(), judge).await?;
        if goal.is_none() {
            (comparison.compared_from, comparison.not_copied) = (step.start, step.uncopied);
        }
        goal = Some(goal.map_or(step.copied, |goal| step.copied.min(goal)));
        (comparison.compared_to, comparison.difference) = (step.end, step.difference);
    }
    Ok(comparison)
}
