//! Counts the records that a change of retention or of the cleanup policy would destroy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cluster::client::{Cluster, Topic};
use cluster::config::{self, TopicConfig};
use serde::Serialize;
use server::diagnostics::bytes;
use wire::inspect::{FindSurplusRequest, ReplicaDescription};
use wire::platform::os;
use wire::{NodeId, Offset, PartitionId};

use super::layers::TopicLayers;
use super::{Proposal, span};
use crate::cli::offsets::{self, Role};
use crate::cli::output::{counted, joined, shown};
use crate::cli::replicas::{self, Reports};
use crate::cli::{Outcome, configs};

const TIERED: &str = "remote.storage.enable";
const KEYS: [&str; 4] = ["cleanup.policy", "retention.ms", "retention.bytes", TIERED];
const SHOWN: usize = 50;

/// Has an entry for each topic that would keep less than before.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Losses {
    topics: Vec<Loss>,
    /// Describes the topics that may keep less too, and that could not be counted.
    #[serde(skip)]
    pub uncounted: Vec<String>,
}

#[derive(Default, Serialize)]
struct Loss {
    topic: String,
    records: i64,
    /// The records that the counted partitions hold.
    of_records: i64,
    precision: Precision,
    uncounted_partitions: usize,
    reasons: BTreeSet<String>,
    /// The most that `retention.bytes` would take.
    #[serde(skip)]
    surplus_bytes: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Precision {
    #[default]
    Exact,
    /// Retention by size may stop at the end of a segment. Compaction depends on the keys, and leaves gaps among the
    /// offsets that are counted.
    AtMost,
}

/// What a topic would keep less of.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Tightening {
    retention_ms: Option<i64>,
    retention_bytes: Option<u64>,
    begins_compaction: bool,
    leaves_bucket: bool,
    has_gaps: bool,
    is_tiered: bool,
}

impl Tightening {
    pub(super) fn between(before: &TopicLayers, after: &TopicLayers) -> Option<Self> {
        fn lowered<T: Ord + Copy>(old: Option<T>, new: Option<T>) -> Option<T> {
            new.filter(|&new| old.is_none_or(|old| new < old))
        }
        let (old, new) = (TopicConfig::resolve(&before.layers()), TopicConfig::resolve(&after.layers()));
        let is_tiered = |it: &TopicLayers| {
            it.layers().topic.get(TIERED).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
        };
        let ms = |it: &TopicConfig| it.retention_ms.filter(|_| it.deletes);
        let size = |it: &TopicConfig| it.retention_bytes.filter(|_| it.deletes);
        let this = Self {
            retention_ms: lowered(ms(&old), ms(&new)),
            retention_bytes: lowered(size(&old), size(&new)),
            begins_compaction: new.compacted && !old.compacted,
            leaves_bucket: is_tiered(before) && !is_tiered(after),
            ..Self::default()
        };
        (this != Self::default()).then_some(Self {
            has_gaps: old.compacted,
            is_tiered: is_tiered(before),
            ..this
        })
    }
}

/// A partition under stricter rules. They are `None` if its settings cannot be read.
struct Affected<'a> {
    topic: &'a Topic,
    index: i32,
    leader: Option<NodeId>,
    rules: Option<Tightening>,
}

impl Proposal {
    pub async fn losses(&self, cluster: &Cluster) -> Outcome<Losses> {
        let is_relevant = |name: &str| {
            let is_default_of = |key| config::name_on_node(key) == Some(name);
            KEYS.contains(&name) || KEYS.into_iter().any(is_default_of) || name.starts_with("log.retention.")
        };
        let edited = self.topics.iter().filter(|(_, edits)| edits.names().any(is_relevant));
        let edited = Vec::from_iter(edited.map(|(name, _)| name.clone()));
        let names = if self.defaults.names().any(is_relevant) { None } else { Some(&edited[..]) };
        if names.is_some_and(<[_]>::is_empty) {
            return Ok(Losses::default());
        }
        let metadata = cluster.retry(async || cluster.metadata(names, false).await).await?;
        let (mut topics, mut uncounted) = (Vec::new(), Vec::new());
        for topic in metadata.topics {
            let name = topic.name.clone().unwrap_or_default();
            match Topic::try_from(topic) {
                Ok(topic) => topics.push(topic),
                Err(_) => uncounted.push(format!("topic {}, which cannot be read", shown(&name))),
            }
        }
        if names.is_none() {
            let brokers = metadata.brokers.iter().map(|broker| broker.node_id);
            uncounted.extend(self.unlisted_topics(cluster, brokers).await);
        }
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for topic in &topics {
            for partition in &topic.partitions {
                let (index, leader) = (partition.partition_index, partition.leader_id);
                // A partition follows the settings of whichever replica leads it.
                let judge = match self.broker {
                    Some(broker) if !partition.replica_nodes.contains(&broker) => continue,
                    Some(broker) => Some(broker),
                    None => leader,
                };
                by_leader.entry(judge).or_default().push(Affected { topic, index, leader, rules: None });
            }
        }
        let mut affected = Vec::new();
        for (broker, partitions) in by_leader {
            affected.extend(self.tighten(cluster, broker, partitions).await);
        }
        Ok(Losses { topics: count(cluster, &affected).await, uncounted })
    }

    /// Leaves out the partitions that keep as much as before. `broker` is asked, because it may have its own defaults.
    async fn tighten<'a>(
        &self,
        cluster: &Cluster,
        broker: Option<NodeId>,
        mut partitions: Vec<Affected<'a>>,
    ) -> Vec<Affected<'a>> {
        let mut names = Vec::from_iter(partitions.iter().map(|it| &*it.topic.name));
        names.dedup();
        let describe = async |broker| configs::describe(cluster, broker, configs::TOPIC, &names, &KEYS).await;
        let described = match describe(broker).await {
            Ok(described) => described,
            Err(_) => describe(None).await.unwrap_or_default(),
        };
        let rules = BTreeMap::from_iter(described.iter().filter_map(|(name, described)| {
            let before = TopicLayers::of(described.as_ref().ok()?);
            Some((name, Tightening::between(&before, &before.after(self, name))))
        }));
        partitions.retain_mut(|partition| match rules.get(&partition.topic.name) {
            Some(&rules) => {
                partition.rules = rules;
                rules.is_some()
            }
            None => true,
        });
        partitions
    }
}

async fn count(cluster: &Cluster, affected: &[Affected<'_>]) -> Vec<Loss> {
    let topics = BTreeMap::from_iter(affected.iter().map(|it| (&it.topic.name, it.topic)));
    let now_ms = os::platform().host.wall_clock_ms();
    let reports = replicas::ask(cluster, &Vec::from_iter(topics.into_values().cloned())).await;
    let (mut by_time, mut by_size) = (offsets::Found::new(), BTreeMap::new());
    for &broker in reports.keys() {
        let led = affected.iter().filter(|it| it.leader == Some(broker));
        by_size.extend(find_surplus(cluster, broker, led.clone()).await);
        let wanted =
            led.filter_map(|it| Some((&*it.topic.name, it.index, (now_ms - it.rules?.retention_ms?).max(0))));
        by_time.extend(offsets::list(cluster, broker, Role::Consumer, wanted).await);
    }
    let mut losses = BTreeMap::new();
    for partition in affected {
        let topic = &partition.topic.name;
        let loss = losses.entry(topic).or_insert_with(|| Loss { topic: topic.clone(), ..Loss::default() });
        let by_time = by_time.get(&(topic.clone(), partition.index)).copied();
        let counted = partition
            .rules
            .zip(partition.log(&reports))
            .and_then(|(rules, log)| loss.add(rules, log, by_time, by_size.get(&log.partition).copied()));
        loss.uncounted_partitions += usize::from(counted.is_none());
    }
    losses.into_values().collect()
}

/// The first offset that `retention.bytes` is sure to keep in each partition. Kafka and the first release do not say.
async fn find_surplus<'a>(
    cluster: &Cluster,
    leader: NodeId,
    led: impl Iterator<Item = &'a Affected<'a>>,
) -> Vec<(PartitionId, Offset)> {
    let limits = Vec::from_iter(led.filter_map(|it| Some((it.id(), it.rules?.retention_bytes?))));
    if limits.is_empty() || cluster.is_kafka().await.unwrap_or(true) {
        return Vec::new();
    }
    cluster.call(leader, &FindSurplusRequest { limits }, Duration::ZERO).await.unwrap_or_default().first_kept
}

impl Affected<'_> {
    fn id(&self) -> PartitionId {
        PartitionId { topic: self.topic.id, index: self.index }
    }

    fn log<'a>(&self, reports: &'a Reports) -> Option<&'a ReplicaDescription> {
        reports.get(&self.leader?)?.get(&self.id())
    }
}

impl Loss {
    /// `by_time` and `by_size` are the first offsets that each limit keeps. Returns `None` if the partition cannot be counted.
    fn add(
        &mut self,
        rules: Tightening,
        log: &ReplicaDescription,
        by_time: Option<Option<Offset>>,
        by_size: Option<Offset>,
    ) -> Option<()> {
        let (start, end) = (log.tiered_start.unwrap_or(log.log_start), log.high_watermark);
        let held = (end - start).max(0);
        let mut causes = Vec::new();
        if let Some(ms) = rules.retention_ms {
            let old = by_time?.unwrap_or(end).min(end) - start;
            causes.push((old, Precision::Exact, format!("those older than {}", span(ms as u128))));
        }
        if let Some(limit) = rules.retention_bytes {
            // Kafka does not tell how much its bucket holds.
            if rules.is_tiered && log.tiered_start.is_none() {
                return None;
            }
            // What is both on the disk and in the bucket counts twice, which errs on the safe side.
            let surplus = (replicas::size_of(log)? + log.tiered_bytes).saturating_sub(limit);
            // Records differ in size, so without the leader's word the surplus may hold nearly all of them.
            let first_kept = by_size.filter(|_| !rules.is_tiered).unwrap_or(end).min(end);
            let records = if surplus > 0 { first_kept - start } else { 0 };
            self.surplus_bytes += if records > 0 { surplus } else { 0 };
            let reason = format!("the oldest, down to {} in each partition", bytes(limit));
            causes.push((records, Precision::AtMost, reason));
        }
        if rules.begins_compaction {
            causes.push((held - 1, Precision::AtMost, "all but the newest of each key".into()));
        }
        if rules.leaves_bucket {
            causes.push((log.log_start - start, Precision::Exact, "those that only the bucket holds".into()));
        }
        self.of_records += held;
        causes.retain(|&(records, ..)| records > 0);
        // Each cause takes the oldest records, so the largest includes the others.
        if let Some(&(records, precision, _)) = causes.iter().max() {
            self.records += records;
            self.precision = self.precision.max(if rules.has_gaps { Precision::AtMost } else { precision });
        }
        self.reasons.extend(causes.into_iter().map(|(.., reason)| reason));
        Some(())
    }

    fn is_harmless(&self) -> bool {
        self.records == 0 && self.uncounted_partitions == 0
    }

    fn text(&self) -> String {
        let Self { topic, records, of_records, .. } = self;
        let size = match (self.surplus_bytes, self.reasons.len()) {
            (surplus @ 1.., 1) => format!("up to {}, in ", bytes(surplus)),
            _ => String::new(),
        };
        let counted_part = format!(
            "{size}{}{records} of the {} in topic {topic}: {}",
            self.precision.words(),
            counted(of_records, "record"),
            joined(&self.reasons, ", and ")
        );
        let partitions = counted(self.uncounted_partitions, "partition");
        match (records, self.uncounted_partitions) {
            (_, 0) => counted_part,
            (0, _) => {
                format!("an unknown number of records in topic {topic}, because {partitions} cannot be read")
            }
            _ => format!("{counted_part}; and an unknown number in {partitions} that cannot be read"),
        }
    }
}

impl Precision {
    fn words(self) -> &'static str {
        match self {
            Self::Exact => "",
            Self::AtMost => "up to ",
        }
    }
}

impl Losses {
    pub fn destroys_nothing(&self) -> bool {
        self.uncounted.is_empty() && self.topics.iter().all(Loss::is_harmless)
    }

    /// As in "up to 12 records".
    pub fn total(&self) -> String {
        if !self.uncounted.is_empty() || self.topics.iter().any(|loss| loss.uncounted_partitions > 0) {
            return "an unknown number of records".into();
        }
        let precision = self.topics.iter().map(|loss| loss.precision).max().unwrap_or_default();
        format!(
            "{}{}",
            precision.words(),
            counted(self.topics.iter().map(|loss| loss.records).sum::<i64>(), "record")
        )
    }

    /// Whole lines, or nothing if no topic would keep less. `verb` is "destroys" or "would destroy".
    pub fn text(&self, verb: &str) -> String {
        let mut harmful = Vec::from_iter(self.topics.iter().filter(|loss| !loss.is_harmless()));
        harmful.sort_by_key(|loss| std::cmp::Reverse(loss.records));
        let lines = harmful.iter().take(SHOWN).map(|loss| format!("This {verb} {}.\n", loss.text()));
        let text = match harmful.len() {
            0 if self.topics.is_empty() || !self.uncounted.is_empty() => String::new(),
            0 => format!("This {verb} no record that exists now.\n"),
            1..=SHOWN => lines.collect(),
            all => format!(
                "{}The same goes for {} more topics; --json lists them all.\n",
                String::from_iter(lines),
                all - SHOWN
            ),
        };
        match self.uncounted.is_empty() {
            true => text,
            false => format!("{text}Not counted, and may lose records: {}.\n", joined(&self.uncounted, "; ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_the_leaders_word_a_limit_on_size_may_take_every_record() {
        let count = |is_tiered, log: &ReplicaDescription, by_size| {
            let rules = Tightening { retention_bytes: Some(100), is_tiered, ..Tightening::default() };
            let mut loss = Loss::default();
            loss.add(rules, log, None, by_size).map(|()| loss.records)
        };
        let local = ReplicaDescription { high_watermark: Offset(50), size_bytes: 101, ..Default::default() };
        assert_eq!(count(false, &local, Some(Offset(7))), Some(7));
        assert_eq!(count(false, &local, None), Some(50));
        assert_eq!(count(true, &local, None), None);
        let tiered =
            ReplicaDescription { size_bytes: 60, tiered_bytes: 60, tiered_start: Some(Offset(0)), ..local };
        assert_eq!(count(true, &tiered, Some(Offset(0))), Some(50));
    }
}
