//! A topic with retention, deletions or compaction, beside the others.

use rand::Rng;
use rand::rngs::StdRng;
use tokio::sync::watch;

use super::plan::{Plan, pick};
use crate::clients::Pace;
use crate::world::{Cluster, Pending, Topic};

pub const MUST_REACH: [&str; 1] = ["records deleted"];

pub fn node_settings(random: &mut StdRng) -> Vec<(&'static str, String)> {
    let settings = [("log.retention.check.interval.ms", pick(random, &[300, 2000]))];
    settings.map(|(name, value)| (name, value.to_string())).into()
}

/// In half of the runs: creates the topic like the first planned one, and starts its clients. Returns
/// the topic and its producers.
pub fn start(
    cluster: &mut Cluster,
    plan: &Plan,
    pace: &watch::Sender<Pace>,
) -> Option<(Topic, [Pending<()>; 2])> {
    let (random, like) = (&mut cluster.random, &plan.topics[0]);
    random.random_bool(0.5).then_some(())?;
    let policy = pick(random, &["delete"]);
    let deletes = policy.contains("delete");
    let choices: [(_, &[_]); 5] = [
        ("cleanup.policy", &[Some(policy)]),
        ("retention.ms", &[None, None, Some("1500"), Some("6000")]),
        ("retention.bytes", &[None, None, Some("0"), Some("1500")]),
        ("segment.ms", &[Some("300"), Some("2000")]),
        ("compression.type", &[None, None, Some("snappy")]),
    ];
    let own = choices.into_iter().filter_map(|(name, values)| Some((name, pick(random, values)?.into())));
    let settings: Vec<_> = like.settings.iter().cloned().chain(own).collect();
    let has_deleter = deletes && random.random();

    let (topic, client) = (cluster.create_topic("prices", &like.replicas, &settings), cluster.client.clone());
    if has_deleter {
        cluster.spawn(client.clone().keep_deleting(topic, pace.subscribe()));
    }
    cluster.spawn(client.clone().keep_rereading(topic, policy.contains("compact")));
    Some((
        topic,
        [(); 2].map(|()| cluster.spawn(client.clone().produce_exactly_once(topic, pace.subscribe()))),
    ))
}
