//! Which of a source topic's settings its copy takes.

use wire::kafka::DescribeConfigsResourceResult;

use super::catalog::{self, Effect};
use super::{Layers, Settings, Source};

/// A copy has its own replicas, durability and storage. The settings whose names begin so belong to those.
const OWN: [&str; 9] = [
    "deletion.",
    "flush.",
    "follower.replication.",
    "leader.replication.",
    "local.retention.",
    "min.insync.",
    "remote.",
    "unclean.leader.",
    "write.caching",
];

/// Whether a mirror keeps this topic setting as the source has it.
pub fn is_mirrored(name: &str) -> bool {
    !OWN.iter().any(|prefix| name.starts_with(prefix))
}

#[derive(Debug, Default, PartialEq)]
pub struct MirroredSettings {
    pub settings: Settings,
    /// What somebody has set on the source, and Highwater lacks or does not allow, as `name=value`.
    pub lacking: Vec<String>,
}

impl MirroredSettings {
    /// The settings that make a topic here behave as the described one. `defaults` are what the topic would inherit.
    pub fn of(described: &[DescribeConfigsResourceResult], defaults: &Layers) -> Self {
        let mut copy = Self::default();
        for theirs in described.iter().filter(|theirs| is_mirrored(&theirs.name)) {
            let Some(value) = &theirs.value else { continue };
            let ours = catalog::topic_setting(&theirs.name);
            let Some((ours, value)) = ours.and_then(|ours| Some((ours, ours.kind.canonical(value.trim())?)))
            else {
                if theirs.config_source != Source::Default as i8 || ours.is_some() {
                    copy.lacking.push(format!("{}={value}", theirs.name));
                }
                continue;
            };
            let inherited = defaults.find(ours).next().map(|found| found.value);
            let inherited = inherited.or_else(|| ours.kind.canonical(ours.default?));
            let differs = Some(&value) != inherited.as_ref() && ours.effect != Effect::Unused;
            if differs || theirs.config_source == Source::Topic as i8 {
                copy.settings.insert(theirs.name.clone(), value);
            }
        }
        copy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_takes_what_its_source_sets_or_inherits_but_keeps_its_own_durability() {
        let described = [
            ("retention.ms", "7776000000", Source::Node),
            ("segment.ms", "604800000", Source::Default),
            ("cleanup.policy", "delete", Source::Topic),
            ("max.message.bytes", "1048588", Source::Default),
            ("min.insync.replicas", "1", Source::Topic),
            ("message.format.version", "2.4-IV1", Source::Default),
            ("message.downconversion.enable", "false", Source::Topic),
            ("segment.bytes", "100", Source::Topic),
        ]
        .map(|(name, value, source)| DescribeConfigsResourceResult {
            name: name.into(),
            value: Some(value.into()),
            config_source: source as i8,
            ..Default::default()
        });
        let node = Settings::from([("message.max.bytes".into(), "500".into())]);
        let copy = MirroredSettings::of(&described, &Layers { node: &node, ..Layers::default() });
        let taken = Vec::from_iter(copy.settings.iter().map(|(name, value)| format!("{name}={value}")));
        assert_eq!(taken, ["cleanup.policy=delete", "max.message.bytes=1048588", "retention.ms=7776000000"]);
        assert_eq!(copy.lacking, ["message.downconversion.enable=false", "segment.bytes=100"]);
    }
}
