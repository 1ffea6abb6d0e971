//! Checks for settings that arrive in requests.

use std::collections::BTreeSet;

use super::catalog::{self, Setting, TUNING};
use super::{Scope, Settings, kind, names};

/// Validates a dynamic config change, and returns the value in the form in which it is stored.
pub fn validate(scope: Scope, name: &str, value: &str) -> Result<String, String> {
    let setting = changeable(scope, name)?;
    // Repeated appends could exceed the protocol's limit on the length of a string.
    if value.len() > i16::MAX as usize {
        return Err(format!("{name} would be {} bytes long; shorten it to {}", value.len(), i16::MAX));
    }
    setting.kind.check(name, value)
}

/// Validates a new topic's settings, and returns them in the form in which they are stored.
pub fn for_new_topic(given: &Settings) -> Result<Settings, String> {
    let checked = given.iter().map(|(name, value)| Ok((name.clone(), validate(Scope::Topic, name, value)?)));
    let settings = checked.collect::<Result<_, String>>()?;
    check_together(&settings).map(|()| settings)
}

/// Checks the constraints between a topic's settings, which must each be valid already.
pub fn check_together(settings: &Settings) -> Result<(), String> {
    let number = |name: &str| settings.get(name).and_then(|it| it.trim().parse::<i64>().ok());
    if let Some((min, max)) = number("min.compaction.lag.ms").zip(number("max.compaction.lag.ms"))
        && min > max
    {
        return Err(format!(
            "min.compaction.lag.ms ({min}) is above max.compaction.lag.ms ({max}); change either"
        ));
    }
    for whole in
        ["retention.ms", "retention.bytes"].into_iter().filter(|_| is_on(settings, "remote.storage.enable"))
    {
        let Some(local) = number(&format!("local.{whole}")).filter(|&local| local != -2) else { continue };
        match number(whole) {
            Some(limit @ 0..) if !(0..=limit).contains(&local) => {
                return Err(format!(
                    "local.{whole} ({local}) would keep more than {whole} ({limit}); change either"
                ));
            }
            limit if limit != Some(local) && is_on(settings, "remote.log.copy.disable") => {
                return Err(format!(
                    "with remote.log.copy.disable new records stay on the disks, against local.{whole}; set that to -2"
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether a checked boolean setting is set, and true.
pub fn is_on(settings: &Settings, name: &str) -> bool {
    settings.get(name).is_some_and(|value| value == "true")
}

/// Whether a topic's own settings ask for compaction.
pub fn is_compacted(topic: &Settings) -> bool {
    topic.get("cleanup.policy").is_some_and(|policy| kind::items(policy).any(|it| it == "compact"))
}

/// Adds items to a list, or removes them. With no `current` value the edit starts from the default.
pub fn edit_list(
    scope: Scope,
    name: &str,
    current: Option<&str>,
    items: &str,
    append: bool,
) -> Result<String, String> {
    let setting = changeable(scope, name)?;
    if !setting.kind.is_list() {
        return Err(format!(
            "{name} is not a list, so nothing can be appended or subtracted; set it instead"
        ));
    }
    let current = kind::items(current.or(setting.default).unwrap_or_default());
    let list: Vec<_> = if append {
        let mut seen = BTreeSet::new();
        current.chain(kind::items(items)).filter(|&item| seen.insert(item)).collect()
    } else {
        let unwanted: BTreeSet<_> = kind::items(items).collect();
        current.filter(|item| !unwanted.contains(item)).collect()
    };
    setting.kind.check(name, &list.join(","))
}

pub fn check_changeable(scope: Scope, name: &str) -> Result<(), String> {
    changeable(scope, name).map(drop)
}

fn changeable(scope: Scope, name: &str) -> Result<Setting, String> {
    let unknown = |scope: &str, meant: Option<&str>| match meant {
        Some(meant) => format!("{name} is not a {scope} setting; did you mean {meant}?"),
        None => format!("{name} is not a {scope} setting; docs/configuration.md lists them"),
    };
    match scope {
        Scope::Topic => {
            catalog::topic_setting(name).copied().ok_or_else(|| unknown("topic", names::meant_on_topic(name)))
        }
        Scope::Group => catalog::group_settings().find(|it| it.name == name).copied().ok_or_else(|| unknown("group", None)),
        Scope::Broker => catalog::dynamic_settings().chain(TUNING.iter().copied()).find(|setting| setting.name == name).ok_or_else(|| {
            if catalog::node_setting(name).is_some() {
                format!(
                    "{name} cannot change while a node runs; set it in the node's file and restart the node"
                )
            } else if catalog::kafka_only().any(|known| known == name) {
                format!("{name} is a Kafka setting that Highwater does not have; leave it out")
            } else {
                unknown("broker", names::meant_on_node(name))
            }
        }),
    }
}
