//! Settings under Kafka's names. Files are read only through [`Surroundings`].
//!
//! `catalog` defines each setting once. Checking, the typed structs, DescribeConfigs and the tables
//! in docs/configuration.md all follow from it.

mod alter;
mod bucket;
mod catalog;
mod cleaner;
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
mod mechanism;
mod memory;
mod mirrored;
mod names;
mod new_topic;
mod node;
pub mod properties;
mod providers;
mod scoped;
mod secret;
mod security;
mod settings;
mod share;
mod sources;
mod stall;
#[cfg(test)]
mod tests;
mod throttle;
mod tiering;
mod tls;
mod topic;
mod transactions;
mod units;
mod user_names;
mod values;

pub use alter::{check_changeable, check_together, edit_list, for_new_topic, is_compacted, is_on, validate};
#[cfg(test)]
pub(crate) use bucket::ROLE_VARIABLES;
pub use bucket::{BucketConfig, bucket_properties};
pub(crate) use bucket::{BucketLogin, BucketPlace, Cloud};
pub use cleaner::CleanerConfig;
pub use client_file::ClientFile;
pub use cluster_id::ClusterId;
pub use describe::{Described, describe};
pub use groups::GroupConfig;
pub use http::HttpConfig;
pub(crate) use jaas::line as jaas_line;
pub use limits::ConnectionLimits;
pub use listeners::ListenerConfig;
pub use login::{ClientSecurity, Login, TokenSource};
pub use mechanism::Mechanism;
pub use mirrored::{MirroredSettings, is_mirrored};
pub use names::{is_kafka_broker_setting, is_unused, name_on_node};
pub use node::{ConfigError, NodeConfig};
pub use providers::Surroundings;
pub use secret::Secret;
pub use security::{AclConfig, ListenerSecurityConfig, SaslSettings, SecurityConfig, TokenRules};
pub use settings::{
    CLUSTER_WIDE, OFFSETS_REPLICATION_FACTOR, SHARE_STATE_REPLICATION_FACTOR, Scope, Settings,
    TRANSACTIONS_REPLICATION_FACTOR,
};
pub use share::{OffsetReset, ShareConfig, SharePolicy};
pub use sources::Sources;
pub use stall::StallConfig;
pub use throttle::{Side, relocation_rate};
pub use tiering::{BucketRates, TieringConfig, bucket_rates};
pub use tls::{ClientAuth, Store, TlsSettings};
pub use topic::{DELETION_PROTECTION, Layers, Source, TieredTopic, TopicConfig, deletion_grace_ms};
pub use transactions::TransactionConfig;
pub use units::{Unit, parse_duration, parse_size, without_unit};
pub use user_names::UserNames;
