//! What DescribeConfigs answers. Defaults are listed too, because tools read them.

use super::catalog::{self, Effect, Setting, TOPIC, TUNING};
use super::kind::Kind;
use super::topic::valid_value;
use super::{Layers, Scope, Source};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: Source,
    pub read_only: bool,
    /// A sensitive setting, whose value is never returned.
    pub is_secret: bool,
    /// Kafka's number for the setting's type.
    pub kind: i8,
    pub documentation: &'static str,
    /// Every value that applies, with the name under which it was set, in order of precedence.
    pub synonyms: Vec<(&'static str, Option<String>, Source)>,
}

/// Describes the settings, sorted by name. For a group, `layers.topic` holds the group's own values.
pub fn describe(scope: Scope, layers: &Layers) -> Vec<Described> {
    let mut all: Vec<_> = match scope {
        Scope::Topic => TOPIC.iter().filter_map(|setting| on_topic(setting, layers)).collect(),
        Scope::Group => catalog::group_settings().map(|setting| on_group(setting, layers)).collect(),
        Scope::Broker => {
            let fixed = catalog::fixed_settings()
                .map(|setting| Described { read_only: true, ..on_broker(&setting, layers) });
            let tuning =
                TUNING.iter().map(|setting| on_broker(setting, layers)).filter(|it| it.value.is_some());
            let dynamic = catalog::dynamic_settings().map(|setting| on_broker(&setting, layers));
            fixed.chain(dynamic).chain(tuning).collect()
        }
    };
    all.sort_by_key(|described| described.name);
    all
}

fn on_topic(setting: &'static Setting, layers: &Layers) -> Option<Described> {
    let winner = layers.find(setting).next().map(|found| (found.value, found.source));
    if winner.is_none() && setting.effect == Effect::Hidden {
        return None;
    }
    let fallback = setting.synonyms.last().map_or(*setting, |synonym| synonym.of(setting));
    let given = layers.find(setting).map(|found| (found.name, Some(found.written), found.source));
    Some(described(setting, winner, given.chain(default_of(&fallback)).collect()))
}

fn on_group(setting: &Setting, layers: &Layers) -> Described {
    let on_node = catalog::node_setting(&format!("group.{}", setting.name)).unwrap_or(*setting);
    let own = valid_value(layers.topic, setting).map(|value| (setting.name, Some(value), Source::Group));
    let synonyms: Vec<_> = own.into_iter().chain(on_broker(&on_node, layers).synonyms).collect();
    described(setting, synonyms[0].1.clone().map(|value| (value, synonyms[0].2)), synonyms)
}

fn on_broker(setting: &Setting, layers: &Layers) -> Described {
    let given = || {
        let layers = layers.below_topic().into_iter();
        layers.filter_map(|(layer, source)| Some((valid_value(layer, setting)?, source)))
    };
    let synonyms = given().map(|(value, source)| (setting.name, Some(value), source));
    described(setting, given().next(), synonyms.chain(default_of(setting)).collect())
}

fn default_of(setting: &Setting) -> Option<(&'static str, Option<String>, Source)> {
    Some((setting.name, Some(setting.default?.into()), Source::Default))
}

fn described(
    setting: &Setting,
    winner: Option<(String, Source)>,
    synonyms: Vec<(&'static str, Option<String>, Source)>,
) -> Described {
    let (value, source) = winner.unzip();
    Described {
        name: setting.name,
        value: value.or_else(|| setting.default.map(String::from)),
        source: source.unwrap_or(Source::Default),
        read_only: false,
        is_secret: setting.kind == Kind::Password,
        kind: setting.kind.code(),
        documentation: setting.documentation,
        synonyms,
    }
}
