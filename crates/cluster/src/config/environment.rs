//! The environment variables by which the Docker images of Apache and Bitnami set up Kafka.

use std::path::Path;

use super::Surroundings;
use super::jaas::FILE_SETTING;

/// Where Apache's image looks for the files that its variables name.
const SECRETS: &str = "/etc/kafka/secrets";

pub(super) struct Variable<'a> {
    pub name: &'a str,
    pub setting: String,
    pub value: Result<String, String>,
}

/// The environment variables that stand for settings. If two stand for the same setting, the later wins.
pub(super) fn variables(surroundings: &Surroundings) -> Vec<Variable<'_>> {
    let mut found = Vec::new();
    for (name, value) in &surroundings.environment {
        let in_secrets = Path::new(SECRETS).join(value);
        let (path, contents) = (|| Ok(in_secrets.display().to_string()), || surroundings.text(&in_secrets));
        let special = match name.as_str() {
            _ if value.is_empty() && (name.ends_with("_FILENAME") || name.ends_with("_CREDENTIALS")) => {
                continue;
            }
            "CLUSTER_ID" | "KAFKA_KRAFT_CLUSTER_ID" => Some(("cluster.id", Ok(value.clone()))),
            "KAFKA_OPTS" => jaas_file(surroundings).map(|path| (FILE_SETTING, Ok(path.into()))),
            "KAFKA_SSL_KEYSTORE_FILENAME" => Some(("ssl.keystore.location", path())),
            "KAFKA_SSL_TRUSTSTORE_FILENAME" => Some(("ssl.truststore.location", path())),
            "KAFKA_SSL_KEY_CREDENTIALS" => Some(("ssl.key.password", contents())),
            "KAFKA_SSL_KEYSTORE_CREDENTIALS" => Some(("ssl.keystore.password", contents())),
            "KAFKA_SSL_TRUSTSTORE_CREDENTIALS" => Some(("ssl.truststore.password", contents())),
            _ => None,
        };
        let is_special = special.is_some();
        let meaning = special.map(|(setting, value)| (setting.to_owned(), value));
        let meaning = meaning.or_else(|| Some((setting_name(name)?, Ok(value.clone()))));
        found.extend(meaning.map(|(setting, value)| (is_special, Variable { name, setting, value })));
    }
    found.sort_by_key(|(is_special, it)| (*is_special, it.name.starts_with("KAFKA_CFG_"), it.name));
    found.into_iter().map(|(_, variable)| variable).collect()
}

/// Highwater's image says so. A `KAFKA_*` variable could not serve, because it would override a mounted file.
pub(super) fn is_in_container(surroundings: &Surroundings) -> bool {
    surroundings.variable("HIGHWATER_IN_CONTAINER") == Some("true")
}

/// The JAAS file that `KAFKA_OPTS` names.
pub(super) fn jaas_file(surroundings: &Surroundings) -> Option<&str> {
    let mut options = surroundings.variable("KAFKA_OPTS")?.split_whitespace().rev();
    let path = options.find_map(|it| it.trim_matches('"').strip_prefix("-D")?.strip_prefix(FILE_SETTING))?;
    // A second `=` tells Java to read no other file.
    Some(path.strip_prefix('=')?.trim_start_matches('=').trim_matches(['"', '\'']))
}

fn setting_name(variable: &str) -> Option<String> {
    let rest = variable.strip_prefix("KAFKA_CFG_").or(variable.strip_prefix("KAFKA_"))?;
    let words: Vec<_> = rest.split('_').collect();
    let is_for_launcher = matches!(
        words[..],
        [.., "OPTS"]
            | ["JMX" | "LOG4J", ..]
            | ["TOOLS", "LOG4J", ..]
            | ["VERSION" | "HOME" | "DEBUG" | "LOG"]
    );
    // Kubernetes gives every pod `*_PORT*` and `*_SERVICE_HOST` variables for each service. No setting
    // has such a name.
    let is_from_kubernetes = words.contains(&"PORT") || words.ends_with(&["SERVICE", "HOST"]);
    (!is_for_launcher && !is_from_kubernetes)
        .then(|| rest.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_"))
}
