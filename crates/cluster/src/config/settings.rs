//! Settings as plain text, whom they belong to, and the names that other modules need.

use std::collections::BTreeMap;

/// Values by setting name.
pub type Settings = BTreeMap<String, String>;

/// Settings that the controller applies to whole partitions, so they cannot be set for a single broker.
pub const CLUSTER_WIDE: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];
/// The controller raises the internal topics to these replication factors, so brokers send it their values.
pub const OFFSETS_REPLICATION_FACTOR: &str = "offsets.topic.replication.factor";
pub const TRANSACTIONS_REPLICATION_FACTOR: &str = "transaction.state.log.replication.factor";
pub const SHARE_STATE_REPLICATION_FACTOR: &str = "share.coordinator.state.topic.replication.factor";

/// What an administrative request is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    /// One broker, or the default for all of them.
    Broker,
    Group,
}
