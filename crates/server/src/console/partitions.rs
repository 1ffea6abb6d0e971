//! Partitions, each with its replicas' logs as their own brokers see them.

use std::collections::BTreeMap;

use cluster::metadata::{Health, Partition, is_internal};
use futures_util::future::join_all;
use serde_json::{Value, json};
use wire::inspect::{DescribeLogsRequest, LogDescription};
use wire::{NodeId, PartitionId};

use super::{Page, Picture, search};
use crate::http::Request;

pub async fn list(picture: &Picture, request: &Request) -> Value {
    let (image, matches) = (&picture.snapshot.image, search(request));
    let (topic, index) =
        (request.query("topic"), request.query("index").and_then(|it| it.parse::<i32>().ok()));
    let verdict = picture.verdict();
    let only_troubled = request.query("troubled").is_some();
    let mut all: Vec<(bool, PartitionId, &Partition)> = Vec::new();
    for it in image.topics_by_name.values().filter(|it| topic.as_ref().is_none_or(|name| *name == it.name)) {
        let (is_internal, is_match) = (is_internal(&it.name), matches(&it.name));
        let is_wanted = |id: PartitionId, partition: &Partition| {
            index.is_none_or(|index| index == id.index)
                && (!only_troubled || verdict.health(id, partition) != Health::Whole)
                && (is_match || matches(&image.name_of(id)))
        };
        let wanted = image.partitions_of(it.id).filter(|(id, partition)| is_wanted(*id, partition));
        all.extend(wanted.map(|(id, partition)| (is_internal, id, &**partition)));
    }
    // A glimpse leaves out internal topics, and shows the least healthy partitions if not all fit.
    if let Some(size) = request.query("glimpse").and(request.query("size")).and_then(|it| it.parse().ok()) {
        all.retain(|it| !it.0);
        if all.len() > size {
            all.sort_by_key(|it| verdict.health(it.1, it.2));
        }
    }
    all.sort_by_key(|it| it.0);
    let page = Page::of(all, request);

    let ask = async |broker: NodeId| {
        let hosted = page.items.iter().filter(|it| it.2.replicas.contains(&broker));
        let request = DescribeLogsRequest { partitions: hosted.map(|it| it.1).collect() };
        let logs = picture.ask(broker, &request).await.unwrap_or_default().logs;
        Vec::from_iter(logs.into_iter().map(|it| ((it.replica.partition, broker), it)))
    };
    let answers = join_all(Vec::from_iter(picture.brokers.keys().copied().map(ask))).await;
    let logs = BTreeMap::from_iter(answers.into_iter().flatten());
    page.json(|&(_, id, partition)| row(picture, id, partition, &logs))
}

fn row(
    picture: &Picture,
    id: PartitionId,
    partition: &Partition,
    logs: &BTreeMap<(PartitionId, NodeId), LogDescription>,
) -> Value {
    let image = &picture.snapshot.image;
    let replica = |&broker: &NodeId| {
        let role = [
            (partition.leader == Some(broker), "leader"),
            (partition.isr.contains(&broker), "isr"),
            (partition.elr.contains(&broker), "elr"),
            (partition.is_newcomer(broker), "joining"),
        ];
        let log = logs.get(&(id, broker)).map(|LogDescription { replica, synced_end }| {
            json!({
                "start": replica.log_start,
                "end": replica.log_end,
                "synced_end": synced_end,
                "high_watermark": replica.high_watermark,
                "size_bytes": replica.size_bytes,
                "last_epoch": replica.last_epoch,
                "problem": replica.problem,
            })
        });
        let role = role.into_iter().find(|it| it.0).map_or("out", |it| it.1);
        json!({"broker": broker, "rack": image.rack_of(broker), "role": role, "log": log})
    };
    // A follower's high watermark can only trail the leader's, so the highest is the most recent.
    let marks =
        partition.replicas.iter().filter(|&&it| partition.trusts(it)).filter_map(|&it| logs.get(&(id, it)));
    let high_watermark = marks.map(|it| it.replica.high_watermark).max();
    // The brokers answer at different moments. Without this cap, an ISR member could seem to lack committed
    // records.
    let ends = partition.isr.iter().filter_map(|&it| Some(logs.get(&(id, it))?.replica.log_end));
    let high_watermark = high_watermark.map(|mark| ends.fold(mark, Ord::min));
    let trouble = picture.verdict().trouble(id, partition);
    json!({
        "topic": image.topics[&id.topic].name,
        "topic_id": id.topic.to_string(),
        "index": id.index,
        "health": match picture.verdict().health(id, partition) {
            Health::Offline => "offline",
            Health::UnderMinIsr => "under_min_isr",
            Health::Stalled => "stalled",
            Health::UnderReplicated => "under_replicated",
            Health::Whole => "whole",
        },
        "trouble": trouble.as_ref().map(|it| &it.cause),
        "remedy": trouble.as_ref().map(|it| &it.remedy),
        "leader_epoch": partition.leader_epoch,
        "min_isr": partition.min_isr,
        "high_watermark": high_watermark,
        "lost_from": Value::from_iter(image.losses_of(id).map(|it| it.from.0)),
        "replicas": Value::from_iter(partition.replicas.iter().map(replica)),
    })
}
