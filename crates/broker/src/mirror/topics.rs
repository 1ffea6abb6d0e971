//! Copies the source's topics: which there are, how many partitions they have, and their settings.

use std::collections::BTreeMap;

use cluster::config::{MirroredSettings, Settings, check_together, is_mirrored};
use cluster::metadata::{OFFSETS_TOPIC, Topic};
use wire::mirror::{MirrorOrder, TopicCopy};
use wire::peer::{Change, NewTopic};
use wire::{ErrorCode, TopicId, platform};

use super::client::SourceTopic;
use super::source::Source;
use super::trouble::Trouble;
use super::worker::{Chore, Worker};
use crate::replication::Replicas;

const TOPICS_AT_ONCE: usize = 200;

/// What a topic of this cluster is to the source's topic of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Copy,
    /// The topic was a copy, and has been promoted. Or its source was made anew, which its copiers report.
    FormerCopy,
    Stranger,
}

impl Relation {
    pub fn of(ours: &Topic, theirs: &SourceTopic, mirror: &str, source_cluster: &str) -> Self {
        // A source that is upgraded to Kafka 2.8 gives its topics ids.
        let is_same = [theirs.id, TopicId::ZERO].contains(&ours.source.topic);
        match ours.source.mirror() {
            Some(name) if name == mirror && is_same => Self::Copy,
            Some(name) if name == mirror => Self::FormerCopy,
            None if ours.source.is_promoted && ours.source.cluster == source_cluster => Self::FormerCopy,
            _ => Self::Stranger,
        }
    }
}

pub fn name_is_taken(ours: &Topic) -> Trouble {
    let name = &ours.name;
    match ours.source.mirror() {
        Some(other) => Trouble::lasting(
            format!("mirror {other} already copies topic {name}"),
            "leave it out with --topics",
        ),
        None => Trouble::lasting(
            format!("this cluster has a topic {name} of its own"),
            "if the source's is its promoted copy, use --failback; otherwise leave it out with --topics, or delete it here",
        ),
    }
}

pub fn omissions(topic: &str, settings: &MirroredSettings) -> Vec<String> {
    let line = |setting| format!("{setting:?} of topic {topic}, which Highwater lacks or does not allow");
    settings.lacking.iter().map(line).collect()
}

/// Returns the topics that are in trouble. `is_due` says whether an existing copy's settings are compared.
pub async fn copy(
    worker: &Worker,
    is_due: impl Fn(&str) -> bool,
) -> Result<BTreeMap<String, Trouble>, Trouble> {
    let (source, selection, replicas) = (worker.source()?, worker.selection()?, &worker.host.replicas);
    let layout = source.layout(platform::now()).await?;
    let image = replicas.image();
    let (mut troubled, mut due) = (BTreeMap::new(), Vec::new());
    for (name, theirs) in layout.topics.iter().filter(|(_, theirs)| !theirs.partitions.is_empty()) {
        let ours = image.topics_by_name.get(name);
        match ours.map(|ours| (ours, Relation::of(ours, theirs, worker.name(), &layout.cluster_id))) {
            Some((ours, Relation::Copy))
                if is_due(name) || (ours.partitions as usize) < theirs.partitions.len() =>
            {
                due.push(name.clone());
            }
            _ if !selection.takes_topic(name, theirs) => {}
            None => due.push(name.clone()),
            Some((ours, Relation::Stranger)) => _ = troubled.insert(name.clone(), name_is_taken(ours)),
            Some(_) => {}
        }
    }

    let new_topic = |name: &str| replicas.config().new_topic(name.into(), &*worker.host.platform.host);
    let (mut names, mut changes) = (Vec::new(), Vec::new());
    for (name, described) in settings_of(source, &due, replicas).await? {
        let (theirs, ours) = (&layout.topics[&name], image.topics_by_name.get(&name));
        let mut settings = match described {
            Ok(described) => {
                worker.omit(Chore::Topic(name.clone()), omissions(&name, &described));
                described.settings
            }
            Err(trouble) => {
                troubled.insert(name, trouble);
                continue;
            }
        };
        let partitions = theirs.partitions.len() as i32;
        let has_settings =
            |ours: &Topic| ours.settings.iter().filter(|(name, _)| is_mirrored(name)).eq(&settings);
        if !ours.is_some_and(|ours| ours.partitions >= partitions && has_settings(ours)) {
            if ours.is_none() {
                settings.extend(source.first_settings(&name).await?);
                // The source did not compare them with the limits that its topic inherited.
                if check_together(&settings).is_err() {
                    settings.retain(|name, _| !name.starts_with("local.retention."));
                }
            }
            changes.push(worker.change(MirrorOrder::CopyTopic(TopicCopy {
                mirror_id: worker.mirror.id,
                topic: NewTopic { partitions, settings, ..new_topic(&name) },
                source_topic: ours.map_or(theirs.id, |ours| ours.source.topic),
                source_leader_epoch: theirs.highest_epoch(),
            })));
            names.push(name);
        }
    }
    if !image.topics_by_name.contains_key(OFFSETS_TOPIC) {
        // The groups are copied by the leaders of this topic.
        changes.push(Change::CreateTopic(new_topic(OFFSETS_TOPIC)));
        names.push(OFFSETS_TOPIC.into());
    }
    for (name, outcome) in names.into_iter().zip(worker.administer(changes).await?) {
        // The next round sees a topic that somebody else has just created.
        if outcome.error_code.is_error()
            && (outcome.error_code, &*name) != (ErrorCode::TOPIC_ALREADY_EXISTS, OFFSETS_TOPIC)
        {
            let trouble = Trouble::local(format!("topic {name} cannot be copied: {}", outcome.error_message));
            troubled.insert(name, trouble);
        }
    }
    Ok(troubled)
}

/// The settings that this broker would give the copy of each of these topics.
pub async fn settings_of(
    source: &Source,
    names: &[String],
    replicas: &Replicas,
) -> Result<Vec<(String, Result<MirroredSettings, Trouble>)>, Trouble> {
    let (image, config, unset) = (replicas.image(), replicas.config(), Settings::new());
    let defaults = image.layers(&unset, Some(config.node_id), &config.explicit);
    let mut all = Vec::new();
    for names in names.chunks(TOPICS_AT_ONCE) {
        for (name, described) in names.iter().zip(source.settings(names).await?) {
            all.push((name.clone(), described.map(|described| MirroredSettings::of(&described, &defaults))));
        }
    }
    Ok(all)
}
