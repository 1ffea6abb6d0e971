//! A group that reads all of a seed's topics, in one protocol or in both at once.

use cluster::metadata::OFFSETS_TOPIC;
use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::sync::watch;

use super::plan::Plan;
use crate::clients::Pace;
use crate::clients::group::Protocol::{Classic, Consumer};
use crate::clients::group::{Group, SESSION_MS};
use crate::world::{Cluster, Topic};

pub fn node_settings() -> [(&'static str, String); 3] {
    [
        ("group.initial.rebalance.delay.ms", "100".into()),
        ("group.consumer.heartbeat.interval.ms", "500".into()),
        ("group.consumer.session.timeout.ms", SESSION_MS.to_string()),
    ]
}

/// Half of the seeds have one. Its offsets lie where the first topic does, which the faults aim at.
pub fn start(
    cluster: &mut Cluster,
    plan: &Plan,
    topics: &[Topic],
    pace: &watch::Sender<Pace>,
) -> Option<Group> {
    cluster.random.random_bool(0.5).then_some(())?;
    let mut settings = plan.topics[0].settings.clone();
    settings.retain(|(name, _)| {
        ["min.insync.replicas", "flush.messages", "internal.segment.bytes"].contains(name)
    });
    let offsets = cluster.create_topic(OFFSETS_TOPIC, &plan.topics[0].replicas, &settings);
    let group = Group::new(&cluster.client, offsets, topics);
    let protocols = *[&[Classic][..], &[Consumer], &[Classic, Consumer]].choose(&mut cluster.random).unwrap();
    for _ in 0..2 {
        cluster.spawn(group.clone().run(protocols.into(), pace.subscribe()));
    }
    Some(group)
}

/// Commits must get beyond all that was acknowledged before.
pub fn demand_progress(cluster: &mut Cluster, group: &Group) {
    let latest = || Vec::from_iter(group.counts.lock().values().map(|it| it.acknowledged.last().copied()));
    let before = latest();
    cluster.run_until("the group has committed again for every topic", |_| {
        latest().iter().zip(&before).all(|(now, before)| now > before)
    });
}
