//! What the catalog says about one setting.

use crate::config::kind::Kind;

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub documentation: &'static str,
    /// For a topic setting, the names that set its default on a node; the first one set wins.
    pub synonyms: &'static [Synonym],
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Acts,
    /// Has an effect, but is meant for tests. DescribeConfigs lists the setting only where it is set.
    Hidden,
    /// Validated and stored so that tools work, but has no effect in Highwater.
    Unused,
}

/// A node setting that supplies a topic setting's default, such as `log.retention.hours` for `retention.ms`.
#[derive(Clone, Copy, Debug)]
pub struct Synonym {
    pub name: &'static str,
    /// The synonym's unit in milliseconds, if it differs from the topic setting's unit.
    pub(super) unit_ms: Option<i64>,
    /// The topic setting's default, in the synonym's unit.
    pub(super) default: Option<&'static str>,
}

impl Setting {
    pub(super) const fn new(name: &'static str, kind: Kind, documentation: &'static str) -> Self {
        Self { name, kind, default: None, documentation, synonyms: &[], effect: Effect::Acts }
    }

    pub(super) const fn default(self, value: &'static str) -> Self {
        Self { default: Some(value), ..self }
    }

    pub(super) const fn on_node(self, synonyms: &'static [Synonym]) -> Self {
        Self { synonyms, ..self }
    }

    pub(super) const fn effect(self, effect: Effect) -> Self {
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
        // Only the synonym of lowest priority has a default. Another synonym's default would appear to
        // override the synonyms after it.
        let is_last = setting.synonyms.last().is_some_and(|last| last.name == self.name);
        let default = self.default.or(setting.default).filter(|_| is_last);
        Setting { name: self.name, kind, default, ..*setting }
    }
}
