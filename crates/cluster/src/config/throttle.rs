//! The settings of replication throttles (KIP-73), which slow replicas that are catching up.

use wire::NodeId;

use super::Layers;
use super::catalog::{Setting, THROTTLES};
use super::kind::items;
use super::topic::valid_value;

/// The leader and the follower each have their own throttle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Leader,
    Follower,
}

impl Side {
    /// Bytes a second for the whole broker, or `None` if there is no limit.
    pub fn rate(self, layers: &Layers) -> Option<u64> {
        rate(&THROTTLES[self as usize], layers)
    }

    /// Whether the topic's list of throttled replicas includes this replica.
    pub fn throttles(self, layers: &Layers, partition: i32, broker: NodeId) -> bool {
        let name = match self {
            Self::Leader => "leader.replication.throttled.replicas",
            Self::Follower => "follower.replication.throttled.replicas",
        };
        let names_it =
            |(index, id): (&str, &str)| index.parse() == Ok(partition) && id.parse() == Ok(broker.0);
        let list = layers.topic.get(name).map_or("", String::as_str);
        items(list).any(|item| item == "*" || item.split_once(':').is_some_and(names_it))
    }
}

/// As `Side::rate`, for moves between a broker's own directories.
pub fn relocation_rate(layers: &Layers) -> Option<u64> {
    rate(&THROTTLES[2], layers)
}

pub(super) fn rate(setting: &Setting, layers: &Layers) -> Option<u64> {
    let value = layers.below_topic().into_iter().find_map(|(layer, _)| valid_value(layer, setting))?;
    value.parse().ok().filter(|&rate| rate < i64::MAX as u64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    #[test]
    fn each_side_has_its_own_rate_and_its_own_replicas() {
        let settings =
            |pairs: &[(&str, &str)]| Settings::from_iter(pairs.iter().map(|it| (it.0.into(), it.1.into())));
        let topic = settings(&[
            ("leader.replication.throttled.replicas", "0:1, 12:3"),
            ("follower.replication.throttled.replicas", "*"),
        ]);
        let broker = settings(&[("leader.replication.throttled.rate", "10")]);
        let cluster = settings(&[("leader.replication.throttled.rate", "20")]);
        let layers = Layers { topic: &topic, broker: &broker, cluster: &cluster, ..Layers::default() };
        assert_eq!((Side::Leader.rate(&layers), Side::Follower.rate(&layers)), (Some(10), None));
        let listed = [(0, 1), (12, 3), (2, 3), (0, 3)]
            .map(|(index, id)| Side::Leader.throttles(&layers, index, NodeId(id)));
        assert_eq!(listed, [true, true, false, false]);
        assert!(Side::Follower.throttles(&layers, 7, NodeId(7)));
    }
}
