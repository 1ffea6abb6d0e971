//! The lag of the groups that this broker coordinates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cluster::metrics::{Labels, Scrape};
use futures_util::future::join_all;
use tokio::time::timeout;
use wire::inspect::{Lag, MeasureLagRequest};
use wire::{NodeId, Offset, PartitionId};

use super::Serving;

/// Lag that is not known within this time is left out, so that a slow broker does not fail the whole scrape.
const LIMIT: Duration = Duration::from_secs(2);

type Position = (PartitionId, Offset);

pub async fn add(scrape: &mut Scrape, serving: &Serving) {
    let (groups, image) =
        (serving.broker.groups.collect_within(LIMIT, |it| it.summaries()).await, serving.replicas.image());
    let mut by_leader = BTreeMap::<NodeId, BTreeSet<Position>>::new();
    let position = |(topic, index): &(String, i32), offset: &Offset| {
        image.partition_named(topic, *index).ok().map(|(id, partition)| ((id, *offset), partition.leader))
    };
    for (partition, offset) in groups.iter().flat_map(|it| &it.offsets) {
        if let Some((position, Some(leader))) = position(partition, offset) {
            by_leader.entry(leader).or_default().insert(position);
        }
    }
    let answers = join_all(by_leader.into_iter().map(|it| timeout(LIMIT, measure(serving, it)))).await;
    let lags = BTreeMap::from_iter(answers.into_iter().flatten().flatten().flatten());

    for group in &groups {
        let labels = &Labels::of([("consumergroup", &group.id)]);
        scrape.gauge("kafka_consumergroup_members", "The group's members.", labels, group.members);
        let mut sums = BTreeMap::<&str, i64>::new();
        for (partition @ (topic, index), offset) in &group.offsets {
            let labels = &Labels::of([("consumergroup", &group.id), ("topic", topic), ("partition", index)]);
            scrape.gauge("kafka_consumergroup_current_offset", "The committed offset.", labels, offset.0);
            let Some(lag) = position(partition, offset).and_then(|(it, _)| lags.get(&it)) else { continue };
            scrape.gauge(
                "kafka_consumergroup_lag",
                "Offsets that the group has yet to commit.",
                labels,
                lag.records,
            );
            if let Some(seconds) = lag.seconds() {
                let help = "The age of the oldest record that the group has yet to commit.";
                scrape.seconds("highwater_consumergroup_lag_seconds", help, labels, seconds);
            }
            *sums.entry(topic).or_default() += lag.records;
        }
        for (topic, sum) in sums {
            let labels = &Labels::of([("consumergroup", &group.id), ("topic", &topic)]);
            scrape.gauge("kafka_consumergroup_lag_sum", "The lag over a topic's partitions.", labels, sum);
        }
    }
}

async fn measure(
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
