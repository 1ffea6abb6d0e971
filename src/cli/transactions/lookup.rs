//! Finds the partitions and transactional ids that a command names.

use cluster::client::Cluster;
use wire::NodeId;
use wire::kafka::DescribedTransaction;

use super::snapshot;
use crate::cli::output::shown;
use crate::cli::{Failure, Outcome, options};

pub async fn check_targets(cluster: &Cluster, targets: &[(String, Option<i32>)]) -> Outcome {
    for (name, index) in targets {
        let count = options::find_topic(cluster, name).await??.partitions.len() as i32;
        if let Some(index) = index.filter(|&index| index >= count) {
            return Err(Failure::refused(format!(
                "there is no {name}:{index}; see `highwater topics describe {name}`"
            )));
        }
    }
    Ok(())
}

pub async fn look_up(cluster: &Cluster, id: &str) -> Outcome<(DescribedTransaction, Option<NodeId>)> {
    let missing = || format!("there is no transactional id {}; see `highwater transactions list`", shown(id));
    snapshot::describe(cluster, id).await?.ok_or_else(|| Failure::refused(missing()))
}
