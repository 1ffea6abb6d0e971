//! Which of a source's topics and groups a mirror takes.

use cluster::metadata::is_internal;
use cluster::regex::{self, Regex};
use wire::mirror::MirrorSettings;

use super::client::SourceTopic;
use super::trouble::Trouble;

/// Kafka's own topics that its metadata does not call internal.
const KAFKAS_OWN: [&str; 2] = ["__cluster_metadata", "__remote_log_metadata"];

pub struct Selection {
    topics: Regex,
    groups: Regex,
}

impl Selection {
    pub fn of(settings: &MirrorSettings) -> Result<Self, Trouble> {
        let compile = |pattern: &str| {
            let invalid = |error| {
                Trouble::lasting(format!("{pattern:?} is invalid: {error}"), "give a regular expression")
            };
            regex::compile(if pattern.is_empty() { "(?s).*" } else { pattern }).map_err(invalid)
        };
        Ok(Self { topics: compile(&settings.topics)?, groups: compile(&settings.groups)? })
    }

    pub fn takes_topic(&self, name: &str, topic: &SourceTopic) -> bool {
        !topic.is_internal && !is_internal(name) && !KAFKAS_OWN.contains(&name) && self.takes_name(name)
    }

    pub fn takes_name(&self, topic: &str) -> bool {
        self.topics.is_match(topic)
    }

    pub fn takes_group(&self, id: &str) -> bool {
        self.groups.is_match(id)
    }
}
