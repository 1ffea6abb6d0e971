//! The one definition of every setting.

mod dynamic;
mod groups;
mod node;
mod security;
mod setting;
mod share;
mod tiering;
mod topic;
mod transactions;

pub(super) use dynamic::{BUCKET_RATES, CLEANER, THROTTLES, TUNING};
pub(super) use groups::{GROUPS, PER_GROUP};
pub(super) use node::{NODE, RACK_AWARE_SELECTOR};
pub(super) use security::{PER_LISTENER, SECURITY};
pub(super) use setting::{Effect, Setting, Synonym};
pub(super) use share::{PER_SHARE_GROUP, SHARE};
pub(super) use tiering::{BUCKET, TIERING};
pub(super) use topic::TOPIC;
pub(super) use transactions::TRANSACTIONS;

use super::Mechanism;

pub(super) fn topic_setting(name: &str) -> Option<&'static Setting> {
    TOPIC.iter().find(|setting| setting.name == name)
}

pub(super) fn group_settings() -> impl Iterator<Item = &'static Setting> {
    PER_GROUP.iter().chain(PER_SHARE_GROUP)
}

/// The node settings that supply topic defaults, such as `log.retention.ms`.
pub(super) fn topic_defaults() -> impl Iterator<Item = Setting> {
    TOPIC.iter().flat_map(|setting| setting.synonyms.iter().map(|synonym| synonym.of(setting)))
}

/// The node settings that can change at run time, except those in `TUNING`.
pub(super) fn dynamic_settings() -> impl Iterator<Item = Setting> {
    topic_defaults().chain(THROTTLES.iter().chain(BUCKET_RATES).chain(CLEANER).copied())
}

/// The settings that a node reads once, at its start.
pub(super) fn fixed_settings() -> impl Iterator<Item = Setting> {
    [NODE, GROUPS, SHARE, TRANSACTIONS, PER_LISTENER, SECURITY, TIERING, BUCKET]
        .into_iter()
        .flatten()
        .copied()
}

/// Everything that Highwater knows in a node's file.
pub(super) fn node_settings() -> impl Iterator<Item = Setting> {
    fixed_settings().chain(dynamic_settings())
}

pub(super) fn node_setting(name: &str) -> Option<Setting> {
    node_settings().find(|setting| setting.name == name)
}

/// The setting behind `listener.name.NAME.setting`, or `listener.name.NAME.MECHANISM.setting`.
pub(super) fn listener_setting(name: &str) -> Option<Setting> {
    let (_, rest) = name.strip_prefix("listener.name.")?.split_once('.')?;
    let of_mechanism =
        rest.split_once('.').filter(|(first, _)| Mechanism::named(&first.to_uppercase()).is_some());
    PER_LISTENER.iter().find(|it| it.name == of_mechanism.map_or(rest, |(_, rest)| rest)).copied()
}

/// The settings of Apache Kafka 4.4's nodes that Highwater does not have.
pub(super) fn kafka_only() -> impl Iterator<Item = &'static str> {
    include_str!("kafka_only.txt").lines()
}
