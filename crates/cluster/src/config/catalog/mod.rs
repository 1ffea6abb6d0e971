//! The one definition of every setting.

mod groups;
mod node;
mod running;
mod security;
mod topic;
mod transactions;

pub(super) use groups::{GROUPS, OF_A_GROUP};
pub(super) use node::{NODE, RACK_AWARE_SELECTOR};
pub(super) use running::{THROTTLES, TUNING};
pub(super) use security::{OF_A_LISTENER, SECURITY};
pub(super) use topic::TOPIC;
pub(super) use transactions::TRANSACTIONS;

use super::Mechanism;
use super::kind::Kind;

#[derive(Clone, Copy, Debug)]
pub(super) struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub documentation: &'static str,
    /// For a topic setting, the names that set its default on a node; the first one set wins.
    pub synonyms: &'static [Synonym],
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Acts,
    /// Acts, but is for tests, and is listed only where it is set.
    Hidden,
    /// Checked and kept so that tools work, though Highwater has no use for it.
    Unused,
}

/// A topic setting's name on a node.
#[derive(Clone, Copy, Debug)]
pub(super) struct Synonym {
    pub name: &'static str,
    /// How many milliseconds its unit has, where that is not the topic setting's unit.
    unit_ms: Option<i64>,
    /// The topic setting's default in that unit.
    default: Option<&'static str>,
}

impl Setting {
    const fn new(name: &'static str, kind: Kind, documentation: &'static str) -> Self {
        Self { name, kind, default: None, documentation, synonyms: &[], effect: Effect::Acts }
    }

    const fn default(self, value: &'static str) -> Self {
        Self { default: Some(value), ..self }
    }

    const fn on_node(self, synonyms: &'static [Synonym]) -> Self {
        Self { synonyms, ..self }
    }

    const fn effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }
}

impl Synonym {
    /// Converts a checked value to the topic setting's unit. A negative time means no limit.
    pub fn convert(&self, value: String) -> String {
        match self.unit_ms.zip(value.parse::<i64>().ok()) {
            Some((unit, count)) => (count * unit).max(-1).to_string(),
            None => value,
        }
    }

    /// The definition of this name as a node setting.
    pub fn of(&self, setting: &Setting) -> Setting {
        let kind = match (self.unit_ms, setting.kind) {
            (Some(_), Kind::Long(least)) => Kind::int_from(least as i32),
            (_, kind) => kind,
        };
        // Only the name that yields to all others has a default, or it would seem to override them.
        let is_last = setting.synonyms.last().is_some_and(|last| last.name == self.name);
        let default = self.default.or(setting.default).filter(|_| is_last);
        Setting { name: self.name, kind, default, ..*setting }
    }
}

pub(super) fn topic_setting(name: &str) -> Option<&'static Setting> {
    TOPIC.iter().find(|setting| setting.name == name)
}

/// The nodes' defaults for topic settings.
pub(super) fn topic_defaults() -> impl Iterator<Item = Setting> {
    TOPIC.iter().flat_map(|setting| setting.synonyms.iter().map(|synonym| synonym.of(setting)))
}

/// The settings that act, and that can change while a node runs.
pub(super) fn dynamic_settings() -> impl Iterator<Item = Setting> {
    topic_defaults().chain(THROTTLES.iter().copied())
}

/// The settings that a node reads once, at its start.
pub(super) fn fixed_settings() -> impl Iterator<Item = Setting> {
    [NODE, GROUPS, TRANSACTIONS, OF_A_LISTENER, SECURITY].into_iter().flatten().copied()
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
    OF_A_LISTENER.iter().find(|it| it.name == of_mechanism.map_or(rest, |(_, rest)| rest)).copied()
}

/// The settings of Apache Kafka 4.4's nodes that Highwater does not have.
pub(super) fn kafka_only() -> impl Iterator<Item = &'static str> {
    include_str!("kafka_only.txt").lines()
}
