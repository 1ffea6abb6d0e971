//! Settings under Kafka's names. Files are read only through [`Surroundings`].
//!
//! `catalog` defines each setting once. Checking, the typed structs, DescribeConfigs and the tables
//! in docs/configuration.md all follow from it.

mod alter;
mod catalog;
mod client_file;
mod cluster_id;
mod describe;
mod environment;
mod groups;
mod http;
mod jaas;
mod kind;
mod limits;
mod listeners;
mod login;
mod memory;
mod names;
mod node;
pub mod properties;
mod providers;
mod security;
mod sources;
#[cfg(test)]
mod tests;
mod throttle;
mod tls;
mod topic;
mod transactions;
mod user_names;

use std::collections::BTreeMap;

pub use alter::{check_changeable, check_together, edit_list, for_new_topic, validate};
pub use client_file::ClientFile;
pub use cluster_id::ClusterId;
pub use describe::{Described, describe};
pub use groups::GroupConfig;
pub use http::HttpConfig;
pub use limits::ConnectionLimits;
pub use listeners::ListenerConfig;
pub use login::{ClientSecurity, Login, Mechanism, Secret, TokenSource};
pub use names::name_on_node;
pub use node::{ConfigError, NodeConfig};
pub use providers::Surroundings;
pub use security::{AclConfig, ListenerSecurityConfig, SaslSettings, SecurityConfig, TokenRules};
pub use sources::Sources;
pub use throttle::Side;
pub use tls::{ClientAuth, Store, TlsSettings};
pub use topic::{Layers, Source, TopicConfig};
pub use transactions::TransactionConfig;
pub use user_names::UserNames;

/// Values by setting name.
pub type Settings = BTreeMap<String, String>;

/// Settings on which the controller acts for whole partitions, so one broker cannot have its own.
pub const CLUSTER_WIDE: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];

/// The controller grows internal topics to these, so brokers tell it their values.
pub const OFFSETS_REPLICATION_FACTOR: &str = "offsets.topic.replication.factor";
pub const TRANSACTIONS_REPLICATION_FACTOR: &str = "transaction.state.log.replication.factor";

/// What an administrative request is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic,
    /// One broker, or the default for all of them.
    Broker,
    Group,
}
