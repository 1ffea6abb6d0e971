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
    pub problem: Option<String>,
}

/// Compares what had been copied when the comparison began.
pub async fn compare(cluster: &Cluster, mut topic: Topic, index: i32) -> Comparison {
    let mut comparison = Comparison { topic: topic.name.clone(), partition: index, ..Comparison::default() };
    let (partition, mut goal) = (PartitionId { topic: topic.id, index }, None);
    let judge = |step: VerifyMirrorResponse| match step.error_code.is_error() {
        true => Err(step.error_code.because(step.error_message)),
        false => Ok(step),
    };
    while comparison.problem.is_none() && goal.is_none_or(|goal| comparison.compared_to < goal) {
        let request = VerifyMirrorRequest { partition, from: comparison.compared_to };
        match cluster.call_leader(&mut topic, index, &request, cluster.patience(), judge).await {
            Ok(step) => {
                if goal.is_none() {
                    comparison.compared_from = step.start;
                }
                goal = Some(goal.map_or(step.copied, |goal| step.copied.min(goal)));
                (comparison.compared_to, comparison.problem) = (step.end, step.difference);
            }
            Err(ClusterError::Refused(error)) => comparison.problem = Some(error.message),
            Err(error) => comparison.problem = Some(error.to_string()),
        }
    }
    comparison
}
