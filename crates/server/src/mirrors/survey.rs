//! Asks every broker for its part in the mirrors, and puts the answers together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError};
use cluster::metadata::{Image, Mirror, MirrorState, Topic};
use cluster::regex::Regex;
use futures_util::future::join_all;
use wire::mirror::{
    CopyStatus, DescribeMirrorsRequest, DescribeMirrorsResponse, MirrorStatus, MirrorTrouble,
};
use wire::{ApiError, ErrorCode, NodeId, PartitionId, TopicId};

use crate::diagnostics::ClusterSnapshot;

/// The part of a mirror that a command is about. `None` is all of it.
pub type Topics<'a> = Option<&'a Regex>;

/// The answers of the brokers that have answered.
#[derive(Default)]
pub struct Statuses(Vec<(NodeId, MirrorStatus)>);

impl Statuses {
    /// With `refresh`, the brokers first ask that mirror's source.
    pub async fn ask(cluster: &Cluster, refresh: Option<&str>) -> Result<Self, ClusterError> {
        let brokers =
            Vec::from_iter(cluster.metadata(Some(&[]), false).await?.brokers.iter().map(|it| it.node_id));
        let request = DescribeMirrorsRequest { refresh: refresh.map(Into::into) };
        let wait = refresh.map_or(Duration::ZERO, |_| cluster.patience());
        let answers =
            join_all(Vec::from_iter(brokers.iter().map(|&id| cluster.call(id, &request, wait)))).await;
        let answers = Vec::from_iter(answers.into_iter().map(Result::unwrap_or_default));
        match answers.iter().find(|answer| answer.error_code.is_error()) {
            Some(refusal) => Err(refusal.error_code.because("no ACL allows this on the cluster").into()),
            None => Ok(brokers.into_iter().zip(answers).collect()),
        }
    }
}

impl FromIterator<(NodeId, DescribeMirrorsResponse)> for Statuses {
    fn from_iter<T: IntoIterator<Item = (NodeId, DescribeMirrorsResponse)>>(answers: T) -> Self {
        Self(
            answers
                .into_iter()
                .flat_map(|(id, answer)| answer.mirrors.into_iter().map(move |it| (id, it)))
                .collect(),
        )
    }
}

/// One mirror, as the metadata and the brokers show it.
pub struct Survey {
    pub image: Image,
    pub mirror: Arc<Mirror>,
    pub(super) topics: Vec<Arc<Topic>>,
    /// Each partition of `topics`. `None` if its leader has not told of it.
    pub copies: BTreeMap<PartitionId, Option<CopyStatus>>,
    /// Each trouble, and the partitions that have it.
    pub(super) troubles: BTreeMap<MirrorTrouble, Vec<PartitionId>>,
    pub(super) statuses: Vec<MirrorStatus>,
}

impl Survey {
    pub fn of(image: &Image, mirror: &Arc<Mirror>, statuses: &Statuses, selected: Topics<'_>) -> Self {
        let is_selected = |name: &str| selected.is_none_or(|pattern| pattern.is_match(name));
        let topics =
            Vec::from_iter(image.copies_of(&mirror.name).filter(|it| is_selected(&it.name)).cloned());
        let ids = topics.iter().flat_map(|topic| image.partitions_of(topic.id));
        let mut copies = BTreeMap::from_iter(ids.map(|(id, _)| (id, None)));
        let mut troubles = BTreeMap::<_, Vec<_>>::new();
        let own = statuses.0.iter().filter(|(_, status)| status.name == mirror.name);
        for (broker, status) in own.clone() {
            for copy in &status.partitions {
                let Some(slot) = copies.get_mut(&copy.partition) else { continue };
                if image.partitions[&copy.partition].leader == Some(*broker) {
                    *slot = Some(CopyStatus {
                        is_fresh: copy.is_fresh && status.point == mirror.point,
                        ..copy.clone()
                    });
                    for trouble in &copy.troubles {
                        let alike = MirrorTrouble { topic: String::new(), ..trouble.clone() };
                        troubles.entry(alike).or_default().push(copy.partition);
                    }
                }
            }
            let concerned = status.troubles.iter().filter(|it| it.topic.is_empty() || is_selected(&it.topic));
            concerned.for_each(|trouble| _ = troubles.entry(trouble.clone()).or_default());
        }
        let statuses = own.map(|(_, status)| status.clone()).collect();
        Self { image: image.clone(), mirror: mirror.clone(), topics, copies, troubles, statuses }
    }

    /// The metadata is read last, so that it shows the topics which a refresh has just copied.
    pub async fn take(
        cluster: &Cluster,
        name: &str,
        topics: Topics<'_>,
        refresh: bool,
    ) -> Result<Self, ClusterError> {
        let statuses = Statuses::ask(cluster, refresh.then_some(name)).await?;
        let image = ClusterSnapshot::outline(cluster).await?.image;
        Ok(Self::of(&image, image.mirror_named(name)?, &statuses, topics))
    }

    /// Fails if waiting would not help.
    pub fn check_can_go_on(&self) -> Result<(), ApiError> {
        let name = &self.mirror.name;
        let why = match (self.mirror.state, self.troubles.iter().find(|(it, _)| it.needs_operator)) {
            (MirrorState::Promoted, _) => format!("mirror {name} is promoted, and copies nothing any more"),
            (MirrorState::Paused, _) => {
                format!(
                    "mirror {name} is paused; run `highwater mirrors resume {name}`, or if its source is gone, promote it with --force"
                )
            }
            (_, Some((trouble, ids))) => {
                format!("mirror {name} is stuck: {}\n  fix: {}", self.problem(trouble, ids), trouble.remedy)
            }
            _ => return Ok(()),
        };
        Err(ErrorCode::POLICY_VIOLATION.because(why))
    }

    /// Why a refresh has not shown all of the source, or `None` if it has.
    pub(super) fn gap(&self) -> Option<String> {
        if let Some((trouble, ids)) = self.troubles.iter().next() {
            return Some(self.problem(trouble, ids));
        }
        if self.statuses.iter().any(|it| it.point != self.mirror.point) {
            return Some("the mirror has just moved on to a later restore point".into());
        }
        if !self.statuses.iter().any(|it| (1..=self.image.version).contains(&it.topics_version)) {
            return Some("no broker has read the source's list of topics".into());
        }
        let stale = self.copies.iter().filter(|(_, copy)| !copy.as_ref().is_some_and(|it| it.is_fresh));
        let stale = Vec::from_iter(stale.map(|(&id, _)| id));
        if !stale.is_empty() {
            return Some(format!("no leader has compared {} with the source", self.image.names_of(&stale)));
        }
        let newest = self.topics.iter().map(|topic| topic.source.since).max().unwrap_or_default();
        let rounds = self.statuses.iter().map(|it| &it.groups).filter(|round| round.version >= newest);
        let shards = BTreeSet::from_iter(rounds.flat_map(|round| &round.shards));
        let count = self.statuses.iter().map(|it| it.groups.shard_count).max();
        (shards.is_empty() || count > Some(shards.len() as i32))
            .then(|| "some groups have not been copied".into())
    }

    /// A topic in which some group's offsets are not yet the source's.
    pub(super) fn topic_with_groups_behind(&self) -> Option<&str> {
        let behind = BTreeSet::from_iter(self.statuses.iter().flat_map(|it| &it.groups.behind));
        self.topics.iter().find(|topic| behind.contains(&topic.id)).map(|topic| &*topic.name)
    }

    /// Changes when a group commits on the source.
    pub(super) fn groups_checksum(&self, topic: TopicId) -> u32 {
        let parts = self.statuses.iter().filter_map(|it| it.groups.checksums.get(&topic));
        parts.fold(0, |sum, part| sum.wrapping_add(*part))
    }

    /// The groups that keep their own offsets, because they run on this cluster.
    pub fn running_groups(&self) -> BTreeSet<String> {
        self.statuses.iter().flat_map(|it| it.groups.running.clone()).collect()
    }

    pub(super) fn problem(&self, trouble: &MirrorTrouble, ids: &[PartitionId]) -> String {
        match ids {
            [] => trouble.cause.clone(),
            ids => format!("{}: {}", self.image.names_of(ids), trouble.cause),
        }
    }
}
