//! Keeps the target assignment in line with the members' subscriptions and with the cluster's topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cluster::metadata::{Asker, Image, Topic};
use cluster::regex::{self, Regex};
use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet};
use wire::access::{Operation, Resource};
use wire::kafka::Acl;
use wire::{ApiError, ErrorCode, TopicId};

use super::Consumers;
use super::assign::{self, ASSIGNORS, Racks, Reader};
use crate::coordinator::groups::Scope;
use crate::coordinator::groups::records::{Consumer, Interest, Viewer};

/// The metadata against which the group last resolved its subscriptions.
#[derive(Default)]
pub struct Resolved {
    version: u64,
    topics: OrdMap<String, Arc<Topic>>,
    acls: OrdSet<Arc<Acl>>,
    /// Which of those topics each regular expression matches.
    matches: BTreeMap<(String, Viewer), BTreeSet<TopicId>>,
}

impl Interest {
    fn pattern(&self) -> (String, Viewer) {
        (self.regex.clone(), self.viewer.clone())
    }
}

impl Viewer {
    fn sees(&self, image: &Image, topic: &str) -> bool {
        let decide = |host| {
            let asker = Asker { principal: &self.principal, host };
            image
                .access
                .decide(asker, Operation::Describe, Resource::Topic, topic)
                .unwrap_or(self.sees_unlisted)
        };
        self.principal.is_empty() || self.host.parse().is_ok_and(decide)
    }
}

/// An expression must match a whole name.
pub fn compile(regex: &str) -> Result<Regex, ApiError> {
    regex::compile(regex).map_err(|error| {
        ErrorCode::INVALID_REGULAR_EXPRESSION
            .because(format!("SubscribedTopicRegex `{regex}` is not a valid regular expression: {error}."))
    })
}

fn matching<'a>(
    image: &Image,
    topics: impl IntoIterator<Item = &'a Arc<Topic>>,
    (regex, viewer): &(String, Viewer),
) -> BTreeSet<TopicId> {
    let Some(regex) = (!regex.is_empty()).then(|| compile(regex).ok()).flatten() else {
        return BTreeSet::new();
    };
    topics
        .into_iter()
        .filter(|it| regex.is_match(&it.name) && viewer.sees(image, &it.name))
        .map(|it| it.id)
        .collect()
}

impl Consumers {
    fn interests(&self) -> impl Iterator<Item = &Interest> {
        self.members.values().map(|it| &it.stored.interest)
    }

    pub fn subscribed_topics(&self, image: &Image) -> BTreeSet<String> {
        let regexes = BTreeSet::from_iter(self.interests().map(Interest::pattern));
        let matched = regexes
            .into_iter()
            .flat_map(|it| matching(image, image.topics.values(), &it))
            .map(|id| &image.topics[&id].name);
        self.interests().flat_map(|it| &it.topics).chain(matched).cloned().collect()
    }

    /// The assignor that most members ask for.
    pub(super) fn assignor(&self) -> &'static str {
        let votes = |name: &&str| self.interests().filter(|it| it.assignor.as_deref() == Some(name)).count();
        ASSIGNORS.into_iter().rev().max_by_key(votes).expect("there are some")
    }

    pub(super) fn update_targets(&mut self, scope: &mut Scope) {
        let image = scope.batch.image.clone();
        let is_current = self.stored.epoch == self.stored.assignment_epoch;
        if std::mem::replace(&mut self.resolved.version, image.version) == image.version && is_current {
            return;
        }
        // If a member names a rack, a change of replicas matters too, so the checksum below must decide.
        if !self.match_regexes(&image) && is_current && self.interests().all(|it| it.rack.is_none()) {
            return;
        }
        let readers: Vec<_> = self.members.values().map(|it| self.reader(&image, &it.stored)).collect();
        let topics = BTreeSet::from_iter(readers.iter().flat_map(|it| &it.topics));
        let wanted = BTreeSet::from_iter(readers.iter().filter_map(|it| it.rack));
        let racks: Racks = topics.into_iter().map(|&id| (id, racks_of(&image, id, &wanted))).collect();
        let checksum = checksum(&racks);
        if is_current && checksum == self.stored.checksum {
            return;
        }

        let targets = assign::assign(self.assignor(), &readers, &racks);
        for (id, target) in Vec::from_iter(self.members.keys().cloned()).iter().zip(targets) {
            if self.members[id].stored.target != target {
                self.put(scope, id, Some(Consumer { target, ..self.members[id].stored.clone() }));
                // The assignment epoch is stored last, so a new coordinator that finds only some targets
                // assigns again.
                scope.batch.part();
            }
        }
        self.stored.epoch += i32::from(is_current);
        (self.stored.assignment_epoch, self.stored.checksum) = (self.stored.epoch, checksum);
        self.store(scope);
        let (epoch, count) = (self.stored.epoch, self.members.len());
        tracing::info!("group {:?}: epoch {epoch} is assigned, to {count} members", scope.id);
    }

    /// Updates the regular expressions' matches from the topics that have changed. Returns whether any change
    /// may concern the members.
    fn match_regexes(&mut self, image: &Image) -> bool {
        let mut known = std::mem::take(&mut self.resolved.matches);
        let before = std::mem::replace(&mut self.resolved.topics, image.topics_by_name.clone());
        if !std::mem::replace(&mut self.resolved.acls, image.access.acls.clone()).ptr_eq(&image.access.acls) {
            known.retain(|(_, viewer), _| viewer.principal.is_empty());
        }
        let (mut gone, mut come) = (Vec::new(), Vec::new());
        for change in before.diff(&image.topics_by_name).take_while(|_| !known.is_empty()) {
            match change {
                DiffItem::Add(_, new) => come.push(new),
                DiffItem::Remove(_, old) => gone.push(old),
                DiffItem::Update { old: (_, old), new: (_, new) } => {
                    gone.push(old);
                    come.push(new);
                }
            }
        }
        let is_named =
            |topic: &&Arc<Topic>| self.interests().any(|it| it.topics.binary_search(&topic.name).is_ok());
        let mut has_changed = gone.iter().chain(&come).any(is_named);
        for pattern in BTreeSet::from_iter(self.interests().map(Interest::pattern)) {
            let matches = match known.remove(&pattern) {
                Some(mut matches) => {
                    gone.iter().for_each(|topic| has_changed |= matches.remove(&topic.id));
                    let new = if come.is_empty() {
                        BTreeSet::new()
                    } else {
                        matching(image, come.iter().copied(), &pattern)
                    };
                    has_changed |= !new.is_empty();
                    matches.extend(new);
                    matches
                }
                None => {
                    has_changed = true;
                    matching(image, image.topics.values(), &pattern)
                }
            };
            self.resolved.matches.insert(pattern, matches);
        }
        has_changed
    }

    fn reader<'a>(&self, image: &Image, member: &'a Consumer) -> Reader<'a> {
        let named = member.interest.topics.iter().filter_map(|name| Some(image.topics_by_name.get(name)?.id));
        Reader {
            topics: named.chain(self.resolved.matches[&member.interest.pattern()].iter().copied()).collect(),
            rack: member.interest.rack.as_deref(),
            instance: member.instance_id.as_deref(),
            previous: &member.target,
        }
    }
}

/// The racks of each partition's replicas. Only the members' racks count, so that a reassignment between
/// other racks causes no rebalance.
fn racks_of<'a>(image: &'a Image, topic: TopicId, wanted: &BTreeSet<&str>) -> Vec<BTreeSet<&'a str>> {
    let rack = |id| image.brokers.get(id)?.rack.as_deref().filter(|it| wanted.contains(it));
    image.partitions_of(topic).map(|(_, it)| it.replicas.iter().filter_map(rack).collect()).collect()
}

fn checksum(racks: &Racks) -> u32 {
    let mut sum = 0;
    let mut add = |bytes: &[u8]| sum = crc32c::crc32c_append(sum, bytes);
    for (topic, partitions) in racks {
        add(&topic.0.0.to_be_bytes());
        for racks in partitions {
            racks.iter().for_each(|rack| add(rack.as_bytes()));
            add(b";");
        }
    }
    sum
}
