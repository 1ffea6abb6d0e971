//! Asks the leaders how far behind some positions are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cluster::metadata::Image;
use futures_util::future::join_all;
use tokio::time::timeout;
use wire::inspect::{Lag, MeasureLagRequest};
use wire::{NodeId, Offset, PartitionId};

use super::Serving;

/// Lag that is not known within this time is left out, so that a slow broker does not fail the whole scrape.
pub const LIMIT: Duration = Duration::from_secs(2);

type Position = (PartitionId, Offset);

pub async fn measure(serving: &Serving, image: &Image, positions: Vec<Position>) -> BTreeMap<Position, Lag> {
    let mut by_leader = BTreeMap::<NodeId, BTreeSet<Position>>::new();
    for position @ (id, _) in positions {
        if let Some(leader) = image.partitions.get(&id).and_then(|partition| partition.leader) {
            by_leader.entry(leader).or_default().insert(position);
        }
    }
    let answers = join_all(by_leader.into_iter().map(|it| timeout(LIMIT, ask(serving, it)))).await;
    answers.into_iter().flatten().flatten().flatten().collect()
}

async fn ask(
    serving: &Serving,
    (leader, positions): (NodeId, BTreeSet<Position>),
) -> Option<Vec<(Position, Lag)>> {
    let request = MeasureLagRequest { positions: positions.into_iter().collect() };
    let response = serving.replicas.connect(leader).await.ok()?.call(&request, LIMIT).await.ok()?;
    Some(
        request
            .positions
            .into_iter()
            .zip(response.lags)
            .filter(|(_, it)| !it.error_code.is_error())
            .collect(),
    )
}
