//! A topic with retention, deletions or compaction, beside the others.

use rand::Rng;
use rand::rngs::StdRng;
use tokio::sync::watch;

use super::plan::{Plan, pick};
use crate::clients::Pace;
use crate::world::{Cluster, Pending, Topic};

pub const MUST_REACH: [&str; 3] = ["records deleted", "record compacted away", "tombstone dropped"];

pub fn node_settings(random: &mut StdRng) -> Vec<(&'static str, String)> {
    let settings = [
        ("log.retention.check.interval.ms", pick(random, &[300, 2000])),
        ("log.cleaner.backoff.ms", pick(random, &[300, 2000])),
        // The first holds three keys.
        ("log.cleaner.dedupe.buffer.size", pick(random, &[100, 1 << 20])),
    ];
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
    let policy = pick(random, &["delete", "compact", "compact", "compact,delete"]);
    let deletes = policy.contains("delete");
    let choices: [(_, &[_]); 9] = [
        ("cleanup.policy", &[Some(policy)]),
        ("retention.ms", &[None, None, Some("1500"), Some("6000")]),
        ("retention.bytes", &[None, None, Some("0"), Some("1500")]),
        ("segment.ms", &[Some("300"), Some("2000")]),
        ("delete.retention.ms", &[Some("0"), Some("1000")]),
        ("min.cleanable.dirty.ratio", &[None, Some("0"), Some("0")]),
        ("min.compaction.lag.ms", &[None, None, None, Some("1000")]),
        ("max.compaction.lag.ms", &[None, None, Some("2000")]),
        ("compression.type", &[None, None, Some("snappy")]),
    ];
    let own = choices.into_iter().filter(|(name, _)| deletes || !name.starts_with("retention"));
    let own = own.filter_map(|(name, values)| Some((name, pick(random, values)?.into())));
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
