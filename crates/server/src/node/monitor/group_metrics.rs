//! The lag of the groups that this broker coordinates.

use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::Image;
use cluster::metrics::{Labels, Scrape};
use wire::Offset;
use wire::peer::NamedPartition;

use super::Serving;
use super::lags::{self, LIMIT};

pub async fn add(scrape: &mut Scrape, serving: &Serving) {
    let image = serving.replicas.image();
    let mut groups = serving.broker.groups.collect_within(LIMIT, |it, image| it.summaries(image)).await;
    for group in &mut groups {
        add_uncommitted(&mut group.offsets, &image);
    }
    let position = |(topic, index): &(String, i32), offset: &Offset| {
        image.partition_named(topic, *index).ok().map(|(id, _)| (id, *offset))
    };
    let offsets = groups.iter().flat_map(|it| &it.offsets);
    let positions = offsets.filter_map(|(partition, offset)| position(partition, offset)).collect();
    let lags = lags::measure(serving, &image, positions).await;

    for group in &groups {
        let labels = &Labels::of([("consumergroup", &group.id)]);
        scrape.gauge("kafka_consumergroup_members", "The group's members.", labels, group.members);
        let mut sums = BTreeMap::<&str, i64>::new();
        for (partition @ (topic, index), offset) in &group.offsets {
            let labels = &Labels::of([("consumergroup", &group.id), ("topic", topic), ("partition", index)]);
            scrape.gauge(
                "kafka_consumergroup_current_offset",
                "The committed offset, or -1.",
                labels,
                offset.0,
            );
            let Some(lag) = position(partition, offset).and_then(|it| lags.get(&it)) else { continue };
            if lag.is_beyond_end {
                let help = "1 if the committed offset lies beyond the log's end, as it does after a loss of records.";
                scrape.gauge("highwater_consumergroup_beyond_end", help, labels, 1);
                continue;
            }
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

/// Adds the other partitions of the group's topics with the offset -1, whose lag is the whole log.
fn add_uncommitted(offsets: &mut Vec<(NamedPartition, Offset)>, image: &Image) {
    let mut all = BTreeMap::from_iter(offsets.drain(..));
    let names = BTreeSet::from_iter(all.keys().map(|(topic, _)| topic.clone()));
    for topic in names.iter().filter_map(|name| image.topics_by_name.get(name)) {
        (0..topic.partitions)
            .for_each(|index| _ = all.entry((topic.name.clone(), index)).or_insert(Offset(-1)));
    }
    offsets.extend(all);
}
