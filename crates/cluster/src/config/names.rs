//! What a setting's name stands for, and which setting a mistaken name meant.

use super::catalog::{self, Effect, TOPIC, TUNING};

/// Whether Highwater accepts the setting only so that Kafka's tools and scripts work.
pub fn is_unused(name: &str) -> bool {
    let mut all =
        catalog::node_settings().chain(TOPIC.iter().chain(TUNING).chain(catalog::group_settings()).copied());
    all.any(|setting| setting.name == name && setting.effect == Effect::Unused)
}

/// False for a name that no Kafka broker reads. Kafka stores any name that it is given.
pub fn is_kafka_broker_setting(name: &str) -> bool {
    name.starts_with("listener.name.")
        || catalog::node_setting(name).is_some()
        || catalog::kafka_only().chain(TUNING.iter().map(|setting| setting.name)).any(|known| known == name)
}

/// The node setting that `name` most resembles. A topic setting's name yields its synonym on a node.
pub(super) fn meant_on_node(name: &str) -> Option<&'static str> {
    let own = catalog::node_settings().map(|setting| setting.name);
    let by_topic_name =
        TOPIC.iter().filter_map(|setting| Some((setting.name, setting.synonyms.first()?.name)));
    let spellings = own.chain(catalog::kafka_only()).map(|name| (name, name));
    nearest(name, by_topic_name.chain(spellings))
}

/// Splits off a listener's prefix, and returns it with the security setting that the rest most resembles.
pub(super) fn meant_on_listener(name: &str) -> Option<(&str, &'static str)> {
    let (_, rest) = name.strip_prefix("listener.name.")?.split_once('.')?;
    let rest = &rest[rest.find("sasl.").unwrap_or(0)..];
    let spellings = catalog::PER_LISTENER.iter().map(|it| (it.name, it.name));
    let meant = nearest(rest, spellings).filter(|_| catalog::kafka_only().all(|known| known != rest))?;
    Some((&name[..name.len() - rest.len()], meant))
}

/// The node setting that gives a topic setting its default.
pub fn name_on_node(of_topic: &str) -> Option<&'static str> {
    Some(catalog::topic_setting(of_topic)?.synonyms.first()?.name)
}

/// The topic setting that `name` most resembles. A node-level synonym yields the topic setting's name.
pub(super) fn meant_on_topic(name: &str) -> Option<&'static str> {
    let spellings = TOPIC.iter().flat_map(|setting| {
        let synonyms = setting.synonyms.iter().map(|synonym| synonym.name);
        synonyms.chain([setting.name]).map(|spelling| (spelling, setting.name))
    });
    nearest(name, spellings)
}

/// Finds the closest match among pairs of a spelling and the name that it stands for. The first wins a tie.
fn nearest(
    name: &str,
    spellings: impl Iterator<Item = (&'static str, &'static str)>,
) -> Option<&'static str> {
    // No real name is this long, and the comparison is slow for long names.
    if name.len() > 100 {
        return None;
    }
    let name = name.to_ascii_lowercase().replace(['_', '-'], ".");
    // Strip the prefixes that remain from environment variables, such as `KAFKA_CFG_*`.
    let name = name.trim_start_matches("kafka.").trim_start_matches("cfg.");
    let near = spellings.filter_map(|(spelling, meant)| Some((distance(name, spelling)?, meant)));
    near.min_by_key(|&(distance, _)| distance).map(|(_, meant)| meant)
}

/// `None` if the two are unrelated.
fn distance(name: &str, real: &str) -> Option<usize> {
    let typos = strsim::osa_distance(name, real);
    if typos <= if real.len() < 12 { 1 } else { 2 } {
        return Some(typos);
    }
    let lacks_first_word = real.split_once('.').is_some_and(|(_, rest)| rest == name);
    (name.contains('.') && (lacks_first_word || without_unit(name) == without_unit(real))).then_some(3)
}

fn without_unit(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((stem, "ms" | "seconds" | "minutes" | "hours" | "days" | "enable")) => stem,
        _ => name,
    }
}
