//! What a broker asks for when it creates a topic of its own accord.

use wire::peer::NewTopic;
use wire::platform::Host;
use wire::{TopicId, Uuid};

use super::NodeConfig;
use crate::metadata::{
    CATALOG_PARTITIONS, CATALOG_TOPIC, OFFSETS_TOPIC, SHARE_STATE_TOPIC, TRANSACTIONS_TOPIC,
};

impl NodeConfig {
    /// A new topic with this broker's defaults, or with the settings of the internal topic of that name.
    pub fn new_topic(&self, name: String, host: &dyn Host) -> NewTopic {
        let mut new = NewTopic {
            id: TopicId(Uuid::random(host)),
            name,
            partitions: self.num_partitions.unwrap_or(-1),
            replication_factor: self.default_replication_factor.unwrap_or(-1),
            ..NewTopic::default()
        };
        let Self { groups, share, transactions, offsets_replication_factor, .. } = self;
        let (partitions, copies, segment_bytes, min_isr) = match &*new.name {
            OFFSETS_TOPIC => {
                (groups.topic_partitions, *offsets_replication_factor, groups.topic_segment_bytes, None)
            }
            TRANSACTIONS_TOPIC => (
                transactions.topic_partitions,
                transactions.topic_replication_factor,
                transactions.topic_segment_bytes,
                transactions.topic_min_isr,
            ),
            SHARE_STATE_TOPIC => (
                share.topic_partitions,
                share.topic_replication_factor,
                share.topic_segment_bytes,
                share.topic_min_isr,
            ),
            CATALOG_TOPIC => {
                (CATALOG_PARTITIONS, *offsets_replication_factor, groups.topic_segment_bytes, None)
            }
            _ => return new,
        };
        (new.partitions, new.replication_factor) = (partitions, copies.unwrap_or(-1));
        let settings = [
            ("cleanup.policy", Some("compact".into())),
            ("compression.type", Some("producer".into())),
            ("segment.bytes", Some(segment_bytes.to_string())),
            ("min.insync.replicas", min_isr.map(|it| it.to_string())),
            // A transaction's outcome, an acknowledgement and an object in the bucket must never be forgotten.
            ("unclean.leader.election.enable", (new.name != OFFSETS_TOPIC).then(|| "false".into())),
        ];
        new.settings = settings.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
        new
    }
}
