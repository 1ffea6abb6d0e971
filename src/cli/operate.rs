//! What the commands that audit and operate a cluster share.

use cluster::client::Cluster;
use cluster::metadata::Image;
use server::diagnostics::ClusterSnapshot;
use wire::inspect::OperateRequest;
use wire::peer::Order;
use wire::{ApiError, ErrorCode, PartitionId};

use super::submit::submit;
use super::{Failure, Outcome, options, output};

/// The most orders in one request. This bounds the size of a batch in the metadata log.
const AT_ONCE: usize = 2000;

pub type Selection = (String, Option<i32>);

/// The metadata and the quorum, with a warning if they may be out of date.
pub async fn outline(cluster: &Cluster) -> Outcome<ClusterSnapshot> {
    Ok(warn_if_stale(cluster.retry(async || ClusterSnapshot::outline(cluster).await).await?))
}

/// As `outline`, with what the brokers observe.
pub async fn observed(cluster: &Cluster) -> Outcome<ClusterSnapshot> {
    Ok(warn_if_stale(cluster.retry(async || ClusterSnapshot::observed(cluster).await).await?))
}

/// As `observed`, with the events and with each broker's description of itself.
pub async fn take_snapshot(cluster: &Cluster) -> Outcome<ClusterSnapshot> {
    Ok(warn_if_stale(cluster.retry(async || ClusterSnapshot::take(cluster).await).await?))
}

fn warn_if_stale(snapshot: ClusterSnapshot) -> ClusterSnapshot {
    if snapshot.quorum.is_none() {
        output::warn_stale(snapshot.answered_by);
    }
    snapshot
}

/// Returns an outcome for each order. Every order is safe to repeat.
pub async fn try_orders(
    cluster: &Cluster,
    orders: &[Order],
    validate_only: bool,
) -> Outcome<Vec<Result<(), ApiError>>> {
    let mut outcomes = Vec::new();
    for orders in orders.chunks(AT_ONCE) {
        let timeout_ms = cluster.patience().as_millis() as i32;
        let request = OperateRequest { orders: orders.into(), validate_only, timeout_ms };
        let response = submit(cluster, &request).await?;
        outcomes.extend(response.outcomes.into_iter().map(|it| match it.error_code {
            ErrorCode::NONE => Ok(()),
            code => Err(code.because(it.error_message)),
        }));
    }
    Ok(outcomes)
}

pub async fn order(cluster: &Cluster, orders: &[Order], validate_only: bool) -> Outcome {
    try_orders(cluster, orders, validate_only).await?.into_iter().try_for_each(|it| it.map_err(failure))
}

pub fn failure(error: ApiError) -> Failure {
    match error.code {
        ErrorCode::REQUEST_TIMED_OUT => Failure::unreachable(error.message),
        _ => Failure::refused(error.message),
    }
}

/// The partitions that `selections` name, by topic or singly. An empty list selects all partitions.
pub fn select(image: &Image, selections: &[Selection]) -> Outcome<Vec<PartitionId>> {
    let everything = Vec::from_iter(image.topics_by_name.keys().map(|name| (name.clone(), None)));
    let mut ids = Vec::new();
    for (topic, index) in if selections.is_empty() { &everything } else { selections } {
        let unknown =
            |error: ApiError| Failure::refused(format!("{}; see `highwater topics describe`", error.message));
        match *index {
            Some(index) => ids.push(image.partition_named(topic, index).map_err(unknown)?.0),
            None => ids
                .extend(image.partitions_of(image.topic_named(topic).map_err(unknown)?.id).map(|(id, _)| id)),
        }
    }
    Ok(ids)
}

pub fn partition(text: &str) -> Result<Selection, String> {
    options::topic_or_partition(text)
        .ok()
        .filter(|it| it.1.is_some())
        .ok_or("write a partition as orders:0".into())
}
