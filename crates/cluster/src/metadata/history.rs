//! What has happened to the cluster: its events, and a receipt for each loss of committed records.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::Vector;
use wire::{LeaderEpoch, NodeId, Offset, PartitionId, message};

const MAX_OTHER_EVENTS: usize = 2_000;

message! {
    #[derive(Eq)]
    pub struct Event {
        /// The metadata version that added the event.
        version: u64,
        time_ms: i64,
        /// One of the constants below. A string, so that a later release can add kinds.
        kind: String,
        /// By name, since an event outlives its topic.
        topic: Option<String>,
        /// The partition's index, or -1 unless the event is about one partition.
        index: i32 = -1,
        /// The nodes whose role changed.
        nodes: Vec<NodeId>,
        text: String,
    }

    /// A loss receipt: the record of an election that lost committed records, or may have.
    pub struct Loss {
        partition: PartitionId,
        /// The leader epoch in which the winner began to overwrite the lost offsets.
        leader_epoch: LeaderEpoch,
        time_ms: i64,
        from: Offset,
        /// The highest log end offset that a replica has since truncated from, as reported by the brokers.
        to: Option<Offset>,
        /// The brokers that have set aside the records that they truncated.
        set_aside_on: Vec<NodeId>,
        /// Groups that had committed an offset beyond `from`.
        groups: BTreeMap<String, Offset>,
        /// Every replica took part in the election, so no other copy of the records can turn up.
        is_final: bool [2..] tag 0,
        /// No election is the cause. A final loss is a forced promotion's, and any other is a cut to match the source.
        is_of_mirror: bool [2..] tag 1,
    }
}

impl Loss {
    pub const MAX_GROUPS: usize = 100;
}

impl Event {
    pub const MAX_TEXT_BYTES: usize = 2000;
    /// The prefix of the text of an event about a group's settings.
    pub const OF_GROUP: &str = "the settings of group";

    pub const BROKER: &str = "broker";
    pub const CONTROLLER: &str = "controller";
    pub const ELECTION: &str = "election";
    pub const ISR: &str = "isr";
    /// A change of the ISR for which a live follower's lag was the cause.
    pub const LAG: &str = "lag";
    pub const LOSS: &str = "loss";
    pub const MIRROR: &str = "mirror";
    pub const MOVE: &str = "move";
    pub const REPAIR: &str = "repair";
    pub const SECURITY: &str = "security";
    pub const SETTINGS: &str = "settings";
    /// A decision about a node that is slow or silent, with its evidence.
    pub const SLOW: &str = "slow";
    pub const TOPIC: &str = "topic";
    pub const TRUNCATION: &str = "truncation";

    pub fn new(kind: &str, text: String) -> Self {
        Self { kind: kind.into(), text, ..Self::default() }
    }

    pub fn of_node(kind: &str, node: NodeId, text: String) -> Self {
        Self { nodes: vec![node], ..Self::new(kind, text) }
    }

    pub fn of_topic(kind: &str, topic: &str, text: String) -> Self {
        Self { topic: Some(topic.into()), ..Self::new(kind, text) }
    }

    pub fn partition(&self) -> Option<i32> {
        Some(self.index).filter(|&index| index >= 0)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    of_partitions: Vector<Arc<Event>>,
    others: Vector<Arc<Event>>,
}

impl History {
    /// Partition events have their own limit, so that a large failover cannot evict the event that caused it.
    pub const MAX_PARTITION_EVENTS: usize = 10_000;

    pub(super) fn push(&mut self, event: Arc<Event>) {
        let (events, limit) = match event.partition() {
            Some(_) => (&mut self.of_partitions, Self::MAX_PARTITION_EVENTS),
            None => (&mut self.others, MAX_OTHER_EVENTS),
        };
        events.push_back(event);
        if events.len() > limit {
            events.pop_front();
        }
    }

    /// The events after `version`, oldest first. Within a version, partition events come last,
    /// after their cause.
    pub fn after(&self, version: u64) -> Vec<&Arc<Event>> {
        let mut events = Vec::new();
        for all in [&self.others, &self.of_partitions] {
            let known = events.len();
            events.extend(all.iter().rev().take_while(|it| it.version > version));
            events[known..].reverse();
        }
        events.sort_by_key(|it| it.version);
        events
    }

    /// Newest first.
    pub fn of_partitions(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.of_partitions.iter().rev()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_partitions_events_is_bounded_and_keeps_its_cause() {
        let mut history = History::default();
        history.push(Arc::new(Event { version: 1, ..Event::new(Event::BROKER, "down".into()) }));
        for index in 0..History::MAX_PARTITION_EVENTS as i32 + 5 {
            history.push(Arc::new(Event { version: 1, index, ..Event::default() }));
        }
        let kept = history.after(0);
        assert_eq!(
            (kept.len(), &*kept[0].text, kept[1].index),
            (History::MAX_PARTITION_EVENTS + 1, "down", 5)
        );
        assert!(history.after(1).is_empty());
    }
}
