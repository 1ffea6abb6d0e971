//! Merges the config file, the environment and the command line, and validates each setting on its own.

use std::collections::BTreeMap;

use super::catalog::{self, Effect, Setting};
use super::kind::Kind;
use super::providers::Providers;
use super::{Settings, Surroundings, environment, jaas, names, properties, units};

/// Where a node's settings come from. Each field overrides the one before it.
#[derive(Clone, Default)]
pub struct Sources {
    /// The config file's name, for error messages, and its contents.
    pub file: Option<(String, Vec<u8>)>,
    /// The environment, whose `KAFKA_*` variables are settings.
    pub surroundings: Surroundings,
    pub overrides: Vec<(String, String)>,
}

/// The notes and errors about a node's settings, one line each.
#[derive(Default)]
pub(super) struct Report {
    pub notes: Vec<String>,
    pub errors: Vec<String>,
    /// The settings whose values were refused.
    pub refused: Vec<&'static str>,
}

/// The valid values of the settings that Highwater knows.
pub(super) struct Read<'a> {
    pub settings: Settings,
    /// The original `${...}` text of the settings that a provider filled in, to show in place of
    /// their values.
    pub references: Settings,
    pub providers: Providers<'a>,
}

impl Sources {
    /// Each value with where it came from.
    fn merge(&self, report: &mut Report) -> Result<BTreeMap<String, (String, &str)>, String> {
        let mut given = BTreeMap::new();
        if let Some((file, bytes)) = &self.file {
            let entries = properties::parse(bytes).map_err(|error| format!("{file}: {error}"))?;
            given.extend(entries.into_iter().map(|(name, value)| (name, (value, file.as_str()))));
        }
        for environment::Variable { name, setting, value } in environment::variables(&self.surroundings) {
            let value = value.map_err(|why| format!("{name}: {why}"))?;
            let earlier = given.insert(setting.clone(), (value.clone(), name));
            if let Some((_, origin)) = earlier.filter(|(earlier, _)| *earlier != value) {
                report.notes.push(format!("{name} overrides {setting} of {origin}"));
            }
        }
        for (name, value) in &self.overrides {
            given.insert(name.trim().to_owned(), (value.clone(), "--config"));
        }

        // As in Kafka's Docker image, default to listening on every interface, so that other containers can
        // reach the advertised addresses.
        if let Some((advertised, origin @ "KAFKA_ADVERTISED_LISTENERS")) =
            given.get("advertised.listeners").cloned()
        {
            given.entry("listeners".into()).or_insert_with(|| (on_every_interface(&advertised), origin));
        }
        Ok(given)
    }

    /// Fails if a file is unreadable.
    pub(super) fn read(&self, report: &mut Report) -> Result<Read<'_>, String> {
        let mut given = self.merge(report)?;
        let of_providers = given.extract_if(.., |name, _| Providers::is_setting(name));
        let of_providers = of_providers.map(|(name, (value, _))| (name, value)).collect();
        let mut providers = Providers::new(&of_providers, &self.surroundings)?;

        // A ZooKeeper-mode config would otherwise start a separate single-node cluster on every machine.
        if given.contains_key("zookeeper.connect") && !given.contains_key("process.roles") {
            report.errors.push(
                "zookeeper.connect is set, but Highwater does not use ZooKeeper; set process.roles and \
                 controller.quorum.voters"
                    .into(),
            );
        }

        let (mut settings, mut references) = (Settings::new(), Settings::new());
        for (name, (written, origin)) in given {
            let setting = catalog::node_setting(&name).or_else(|| catalog::listener_setting(&name));
            let value =
                match providers.fill(&name, &written, setting.is_some_and(|it| it.kind == Kind::Password)) {
                    Ok(value) => value,
                    Err(error) => {
                        report.refused.extend(setting.map(|it| it.name));
                        report.errors.push(format!("{origin}: {error}"));
                        continue;
                    }
                };
            if value != written && setting.is_some_and(|it| matches!(it.kind, Kind::Text | Kind::List)) {
                references.insert(name.clone(), written);
            }
            let value = value.trim();
            let verdict = match setting {
                Some(setting) if value.is_empty() && empty_means_unset(&setting) => Ok(None),
                Some(setting) => {
                    match units::without_unit(&name, value).and_then(|it| setting.kind.check(&name, &it)) {
                        Ok(value) => {
                            // Only a listener's name can contain upper case.
                            settings.insert(name.to_lowercase(), value);
                            Ok(remark(&setting))
                        }
                        Err(error) => {
                            report.refused.push(setting.name);
                            Err(error)
                        }
                    }
                }
                None => judge_unknown(&name, value).map(Some),
            };
            match verdict {
                Ok(note) => report.notes.extend(note.map(|note| format!("{origin}: {note}"))),
                Err(error) => report.errors.push(format!("{origin}: {error}")),
            }
        }
        if let Some(path) = settings.get(jaas::FILE_SETTING).cloned() {
            jaas::load_file(&path, &self.surroundings, &mut settings)?;
        }
        Ok(Read { settings, references, providers })
    }
}

fn on_every_interface(listeners: &str) -> String {
    let without_host = |listener: &str| match listener.split_once("://").zip(listener.rsplit_once(':')) {
        Some(((name, _), (_, port))) => format!("{name}://:{port}"),
        None => listener.into(),
    };
    listeners.split(',').map(without_host).collect::<Vec<_>>().join(",")
}

/// Whether an empty value means "unset", as when a template leaves `broker.rack=`. An empty cleanup policy is
/// a real value, and keeps everything.
fn empty_means_unset(setting: &Setting) -> bool {
    match setting.name {
        "ssl.endpoint.identification.algorithm" => false,
        "replica.selector.class" => true,
        name if name.starts_with("ssl.") || name.starts_with("sasl.mechanism.") => true,
        _ => matches!(setting.kind, Kind::Text | Kind::List | Kind::Password),
    }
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

/// Returns a note or an error for an unknown setting. Neither shows the value, which may be a password.
fn judge_unknown(name: &str, value: &str) -> Result<String, String> {
    let shown = name.escape_debug();
    if let Some(feature) = missing_protection(name, value) {
        Err(format!("{shown} needs {feature}, which Highwater does not have; remove it to run without"))
    } else if is_tiering_plug_in(name, value) {
        Err(format!(
            "{name} is for a Java plug-in, and Highwater reaches the bucket by itself; remove it, and set \
             remote.storage.url"
        ))
    } else if let Some((prefix, meant)) = names::meant_on_listener(name) {
        Err(format!("{shown} is not a setting; did you mean {}{meant}?", prefix.escape_debug()))
    } else if catalog::kafka_only().any(|known| known == name) || name.starts_with("listener.name.") {
        Ok(no_effect(&shown.to_string()))
    } else if catalog::topic_setting(name).is_some_and(|setting| setting.synonyms.is_empty()) {
        Err(format!("{name} is a topic setting; remove it here and set it on each topic"))
    } else if name == "log.level" {
        Ok("log.level is ignored here; give the node --log-level, or HIGHWATER_LOG".into())
    } else if let Some(meant) = names::meant_on_node(name) {
        Err(match catalog::topic_setting(name) {
            Some(_) => format!("{name} is a topic setting; on a node its name is {meant}"),
            None => format!("{shown} is not a setting; did you mean {meant}?"),
        })
    } else if may_be_part_of_a_key(name) {
        Ok(STRAY_LINE.into())
    } else {
        Ok(format!("{shown} is not a setting of Highwater or of Kafka, and is ignored"))
    }
}

/// Kafka's default manager of metadata does not count, because Highwater has that job built in.
fn is_tiering_plug_in(name: &str, value: &str) -> bool {
    const DEFAULT: &str =
        "org.apache.kafka.server.log.remote.metadata.storage.TopicBasedRemoteLogMetadataManager";
    let words: Vec<_> = name.split('.').collect();
    matches!(words[..], ["remote", "log", "storage" | "metadata", "manager", "class", "name" | "path"])
        && !["", DEFAULT].contains(&value)
}

pub const STRAY_LINE: &str =
    "a line that names no setting is ignored; to continue a value, end its lines with \\";

/// Whether a name looks like base64. The lines of a PEM key that was pasted without continuations are parsed
/// as names, and must not be logged.
pub fn may_be_part_of_a_key(name: &str) -> bool {
    name.bytes().all(|it| it.is_ascii_alphanumeric() || b"+/".contains(&it))
        && name.contains(char::is_uppercase)
}

/// The missing security feature that a setting needs, if any. Ignoring such a setting would leave the cluster
/// more open than its operator believes.
fn missing_protection(name: &str, value: &str) -> Option<&'static str> {
    let words: Vec<_> = name.split('.').collect();
    let is_built_in = |class: &str| value.starts_with("org.apache.kafka.") && value.ends_with(class);
    match words[..] {
        _ if value.is_empty() => None,
        [.., "principal", "builder", "class"] if is_built_in(".DefaultKafkaPrincipalBuilder") => None,
        [.., "server", "callback", "handler", "class"]
            if is_built_in(".OAuthBearerValidatorCallbackHandler") =>
        {
            None
        }
        [.., "login", "callback", "handler", "class"] if is_built_in(".OAuthBearerLoginCallbackHandler") => {
            None
        }
        [.., "jwt", "validator", "class"] if is_built_in("JwtValidator") => None,
        [.., "principal", "builder", "class"]
        | [.., "callback", "handler", "class"]
        | [.., "jwt", "validator", "class"]
        | [.., "sasl", "login", "class"]
        | [.., "ssl", "engine", "factory", "class"]
        | ["client", "quota", "callback", "class"] => Some("Java plug-ins"),
        ["delegation", "token", "secret", "key"] => Some("delegation tokens"),
        ["create", "topic", "policy", "class", "name"] | ["alter", "config", "policy", "class", "name"] => {
            Some("policy plug-ins")
        }
        _ => None,
    }
}
