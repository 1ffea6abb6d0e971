//! The console's overview of the cluster's nodes and topics.

use std::collections::BTreeMap;

use cluster::metadata::{MaintenanceState, Topic, is_internal};
use serde::Serialize;
use serde_json::{Value, json};
use wire::NodeId;

use super::{Page, Picture, search};
use crate::diagnostics::Counts;
use crate::http::Request;

#[derive(Clone, Copy, Default, Serialize)]
struct Load {
    leaders: usize,
    replicas: usize,
    in_sync: usize,
}

pub fn cluster(picture: &Picture, has_lab: bool, user: Option<String>) -> Value {
    let (snapshot, image, active) = (&picture.snapshot, &picture.snapshot.image, picture.active_controller());
    let mut loads = BTreeMap::<NodeId, Load>::new();
    for partition in image.partitions.values() {
        for id in &partition.replicas {
            let load = loads.entry(*id).or_default();
            load.leaders += usize::from(partition.leader == Some(*id));
            load.replicas += 1;
            load.in_sync += usize::from(partition.isr.contains(id));
        }
    }
    let liveness = snapshot.voter_liveness();
    let node = |id: NodeId| {
        let broker = image.brokers.get(&id).map(|broker| {
            json!({
                "state": broker.state.to_string(),
                "answers": picture.brokers.contains_key(&id),
                "impairment": broker.impairment.is_some().then(|| broker.impairment.to_string()),
                "load": loads.get(&id).copied().unwrap_or_default(),
                "rate": picture.rates.of_brokers.get(&id).copied().unwrap_or_default(),
            })
        });
        let controller = match liveness.get(&id) {
            None if broker.is_some() => None,
            None => Some("observer"),
            Some(_) if active == Some(id) => Some("active"),
            Some(_) if active.is_none() || snapshot.quorum.is_none() => Some("unknown"),
            Some(true) => Some("standby"),
            Some(false) => Some("down"),
        };
        let maintenance_state = match image.maintenance_state_of(id) {
            MaintenanceState::InService => None,
            MaintenanceState::Drained => Some("drained"),
            MaintenanceState::Retired => Some("retired"),
        };
        json!({"id": id, "rack": snapshot.rack_of(id), "standing": maintenance_state, "broker": broker, "controller": controller})
    };
    json!({
        "cluster_id": image.cluster_id(),
        "time_ms": picture.time_ms,
        "has_lab": has_lab,
        "user": user,
        "is_live": !picture.brokers.is_empty(),
        "active_controller": active,
        "nodes": Value::from_iter(snapshot.nodes().into_iter().map(node)),
        "topics": image.topics.len(),
        "partitions": picture.verdict().counts(),
        "problems": picture.verdict().problems(),
        "losses": image.losses.len(),
        "rate": picture.rates.is_known.then_some(picture.rates.of_cluster),
    })
}

pub fn topics(picture: &Picture, request: &Request) -> Value {
    let (image, matches) = (&picture.snapshot.image, search(request));
    let mut topics = Vec::from_iter(image.topics_by_name.values().filter(|it| matches(&it.name)));
    topics.sort_by_key(|it| is_internal(&it.name));
    Page::of(topics, request).json(|it| topic(picture, it))
}

pub fn topic(picture: &Picture, topic: &Topic) -> Value {
    let image = &picture.snapshot.image;
    let first = image.partitions_of(topic.id).next().map(|(_, it)| it);
    json!({
        "name": topic.name,
        "is_internal": is_internal(&topic.name),
        "partitions": Counts::from_iter(image.partitions_of(topic.id).map(|(id, it)| picture.verdict().health(id, it))),
        "replicas": first.map(|it| it.assignment().len()),
        "min_isr": first.map(|it| it.min_isr),
        "rate": picture.rates.of_topics.get(&topic.id).copied().unwrap_or_default(),
    })
}
