//! Merges the file, the environment and the command line, and judges each name and value alone.

use std::collections::BTreeMap;

use super::catalog::{self, Effect, Setting};
use super::kind::Kind;
use super::{Settings, names, properties};

/// Where a node's settings come from. Each field overrides the one before it.
#[derive(Clone, Default)]
pub struct Sources {
    /// A name for use in errors, and the contents.
    pub file: Option<(String, Vec<u8>)>,
    /// May be the whole environment: only `KAFKA_*` and `CLUSTER_ID` are read.
    pub environment: Vec<(String, String)>,
    pub overrides: Vec<(String, String)>,
}

/// What there is to say about a node's settings, a line for each point.
#[derive(Default)]
pub(super) struct Report {
    pub notes: Vec<String>,
    pub errors: Vec<String>,
    /// The settings whose values were refused.
    pub refused: Vec<&'static str>,
}

impl Sources {
    /// Returns the valid values of the settings that Highwater knows, or why the file is unreadable.
    pub(super) fn read(&self, report: &mut Report) -> Result<Settings, String> {
        let mut given = BTreeMap::new();
        if let Some((file, bytes)) = &self.file {
            let entries = properties::parse(bytes).map_err(|error| format!("{file}: {error}"))?;
            given.extend(entries.into_iter().map(|(name, value)| (name, (value, file.as_str()))));
        }
        for (variable, value) in &self.environment {
            given.extend(setting_name(variable).map(|name| (name, (value.clone(), variable.as_str()))));
        }
        for (name, value) in &self.overrides {
            given.insert(name.trim().to_owned(), (value.clone(), "--config"));
        }

        // As in Kafka's image, where other containers must be able to reach what is advertised.
        if let Some((advertised, origin @ "KAFKA_ADVERTISED_LISTENERS")) =
            given.get("advertised.listeners").cloned()
        {
            given.entry("listeners".into()).or_insert_with(|| (on_every_interface(&advertised), origin));
        }

        // Such a file would start a cluster of one on every machine.
        if given.contains_key("zookeeper.connect") && !given.contains_key("process.roles") {
            report.errors.push(
                "zookeeper.connect is set, but Highwater does not use ZooKeeper; set process.roles and \
                 controller.quorum.voters"
                    .into(),
            );
        }

        let mut settings = Settings::new();
        for (name, (value, origin)) in given {
            let value = value.trim();
            let verdict = match catalog::node_setting(&name) {
                Some(setting) if value.is_empty() && empty_means_unset(&setting) => Ok(None),
                Some(setting) => match setting.kind.check(&name, value) {
                    Ok(value) => {
                        settings.insert(name, value);
                        Ok(remark(&setting))
                    }
                    Err(error) => {
                        report.refused.push(setting.name);
                        Err(error)
                    }
                },
                None => judge_unknown(&name, value).map(Some),
            };
            match verdict {
                Ok(note) => report.notes.extend(note.map(|note| format!("{origin}: {note}"))),
                Err(error) => report.errors.push(format!("{origin}: {error}")),
            }
        }
        Ok(settings)
    }
}

/// The setting that an environment variable stands for, by the rule of Kafka's Docker image.
fn setting_name(variable: &str) -> Option<String> {
    if variable == "CLUSTER_ID" {
        return Some("cluster.id".into());
    }
    let rest = variable.strip_prefix("KAFKA_")?;
    let words: Vec<_> = rest.split('_').collect();
    let is_for_launcher = matches!(
        words[..],
        [.., "OPTS"]
            | ["JMX" | "LOG4J", ..]
            | ["TOOLS", "LOG4J", ..]
            | ["VERSION" | "HOME" | "DEBUG" | "LOG"]
    );
    // Kubernetes describes each service to every pod. No setting has either in its name.
    let is_from_kubernetes = words.contains(&"PORT") || words.ends_with(&["SERVICE", "HOST"]);
    (!is_for_launcher && !is_from_kubernetes)
        .then(|| rest.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_"))
}

fn on_every_interface(listeners: &str) -> String {
    let without_host = |listener: &str| match listener.split_once("://").zip(listener.rsplit_once(':')) {
        Some(((name, _), (_, port))) => format!("{name}://:{port}"),
        None => listener.into(),
    };
    listeners.split(',').map(without_host).collect::<Vec<_>>().join(",")
}

/// Templates leave `broker.rack=` behind. An empty cleanup policy is a value, though: keep everything.
fn empty_means_unset(setting: &Setting) -> bool {
    matches!(setting.kind, Kind::Text | Kind::List) || setting.name == "replica.selector.class"
}

fn remark(setting: &Setting) -> Option<String> {
    match setting.effect {
        Effect::Acts | Effect::Hidden => None,
        Effect::Unused => Some(no_effect(setting.name)),
    }
}

fn no_effect(name: &str) -> String {
    format!("{name} is a Kafka setting that has no effect in Highwater")
}

/// A note or an error. Neither shows the value, which may be a password.
fn judge_unknown(name: &str, value: &str) -> Result<String, String> {
    let shown = name.escape_debug();
    if let Some(feature) = missing_protection(name, value) {
        Err(format!("{shown} needs {feature}, which Highwater does not have yet; remove it to run without"))
    } else if catalog::kafka_only().any(|known| known == name) || name.starts_with("listener.name.") {
        Ok(no_effect(&shown.to_string()))
    } else if catalog::topic_setting(name).is_some_and(|setting| setting.synonyms.is_empty()) {
        Err(format!("{name} is a topic setting; remove it here and set it on each topic"))
    } else if let Some(meant) = names::meant_on_node(name) {
        Err(match catalog::topic_setting(name) {
            Some(_) => format!("{name} is a topic setting; on a node its name is {meant}"),
            None => format!("{shown} is not a setting; did you mean {meant}?"),
        })
    } else {
        Ok(format!("{shown} is not a setting of Highwater or of Kafka, and is ignored"))
    }
}

/// Ignoring one of these would leave a cluster more open than its operator believes.
fn missing_protection(name: &str, value: &str) -> Option<&'static str> {
    let words: Vec<_> = name.split('.').collect();
    let is = |harmless: &str| value.eq_ignore_ascii_case(harmless);
    match words[..] {
        _ if value.is_empty() => None,
        [.., "ssl", "client", "auth"] if is("none") => None,
        ["security", "inter", "broker", "protocol"] if !is("PLAINTEXT") => Some("TLS or SASL"),
        ["ssl", ..] | ["listener", "name", _, "ssl", ..] => Some("TLS"),
        ["sasl", ..] | ["listener", "name", _, "sasl", ..] | ["listener", "name", _, _, "sasl", ..] => {
            Some("SASL")
        }
        ["delegation", "token", "secret", "key"] => Some("delegation tokens"),
        ["authorizer", "class", "name"] | [.., "principal", "builder", "class"] => Some("authorization"),
        ["create", "topic", "policy", "class", "name"] | ["alter", "config", "policy", "class", "name"] => {
            Some("policy plug-ins")
        }
        _ => None,
    }
}
