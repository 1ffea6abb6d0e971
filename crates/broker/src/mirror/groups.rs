//! Copies the committed offsets of the groups that this broker coordinates, and the start offsets of its share groups.

use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::{Image, OFFSETS_TOPIC};
use futures_util::future::join_all;
use wire::kafka::OffsetFetchResponseGroup;
use wire::mirror::GroupsStatus;
use wire::share::Reset;
use wire::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, TopicId, platform};

use super::client::{Edge, Layout};
use super::ends;
use super::selection::Selection;
use super::source::{GroupKind, Source};
use super::topics::Relation;
use super::trouble::Trouble;
use super::worker::Worker;
use crate::coordinator::groups::MirroredOffset;
use crate::coordinator::partition_of;

const GROUPS_AT_ONCE: usize = 100;
const MAX_NAMED_GROUPS: usize = 100;

/// The groups of one of the source's coordinators.
pub async fn list(
    source: &Source,
    broker: NodeId,
    selection: &Selection,
) -> Result<Vec<(String, GroupKind)>, Trouble> {
    Ok(source.groups(broker).await?.into_iter().filter(|(id, _)| selection.takes_group(id)).collect())
}

/// With `requires_stable`, the round also finds the offsets that wait for the end of a transaction, and fails if a
/// coordinator moves. Without it, a later round copies what this one misses.
pub async fn copy(worker: &Worker, requires_stable: bool) -> Result<GroupsStatus, Trouble> {
    let (source, image) = (worker.source()?, worker.host.replicas.image());
    let Some(home) = image.topics_by_name.get(OFFSETS_TOPIC) else { return Ok(GroupsStatus::default()) };
    let me = worker.host.replicas.config().node_id;
    let led = image.partitions_of(home.id).filter(|(_, partition)| partition.leader == Some(me));
    let shards = Vec::from_iter(led.map(|(id, _)| id.index));
    if shards.is_empty() {
        return Ok(GroupsStatus::default());
    }
    let layout = source.layout(platform::now()).await?;
    let mut round = Round::new(worker, &image, &layout);
    // One group's or coordinator's trouble must not keep the others' groups from being copied.
    let coordinators =
        layout.topics.get(OFFSETS_TOPIC).iter().flat_map(|it| &it.partitions).all(|it| it.0.is_some());
    let mut outcome = coordinators
        .then_some(())
        .ok_or_else(|| Trouble::passing("some of the source's groups have no coordinator"));
    for &broker in &layout.brokers {
        let copied = async {
            let check_coordinators = || async {
                match source {
                    Source::Cluster(client) if requires_stable => {
                        client.check_coordinators(broker, &layout).await
                    }
                    _ => Ok(()),
                }
            };
            check_coordinators().await?;
            let mut listed = list(source, broker, worker.selection()?).await?;
            check_coordinators().await?;
            listed.retain(|(id, _)| shards.binary_search(&partition_of(id, home.partitions)).is_ok());
            for kind in [GroupKind::Consumer, GroupKind::Share] {
                let ids = Vec::from_iter(listed.extract_if(.., |(_, own)| *own == kind).map(|(id, _)| id));
                let mut rest = &ids[..];
                while !rest.is_empty() {
                    let some = &rest[..rest.len().min(GROUPS_AT_ONCE)];
                    let groups = source.group_offsets(broker, kind, some, requires_stable).await?;
                    rest = &rest[groups.len().min(rest.len())..];
                    outcome = outcome.clone().and(round.take(kind, groups).await);
                }
            }
            Ok(())
        };
        let copied = copied.await;
        outcome = outcome.and(copied);
    }
    outcome?;
    let (shard_count, version, behind) = (home.partitions, image.version, Vec::from_iter(round.behind));
    Ok(GroupsStatus { shards, shard_count, version, behind, ..round.status })
}

struct Round<'a> {
    worker: &'a Worker,
    image: &'a Image,
    layout: &'a Layout,
    /// The names of the source's topics, since a new source names them by id.
    names: BTreeMap<TopicId, &'a str>,
    /// The high watermarks that this round has asked for. `None` if a partition's leader has not told.
    copied: BTreeMap<PartitionId, Option<Offset>>,
    /// The leader epochs in which those were told.
    epochs: BTreeMap<PartitionId, LeaderEpoch>,
    behind: BTreeSet<TopicId>,
    status: GroupsStatus,
}

impl<'a> Round<'a> {
    fn new(worker: &'a Worker, image: &'a Image, layout: &'a Layout) -> Self {
        let names = layout.topics.iter().map(|(name, topic)| (topic.id, &**name)).collect();
        Self {
            worker,
            image,
            layout,
            names,
            copied: BTreeMap::new(),
            epochs: BTreeMap::new(),
            behind: BTreeSet::new(),
            status: GroupsStatus::default(),
        }
    }

    async fn take(&mut self, kind: GroupKind, groups: Vec<OffsetFetchResponseGroup>) -> Result<(), Trouble> {
        let mut outcome = Ok(());
        let mut wanted = Vec::new();
        for group in groups {
            match group.error_code {
                ErrorCode::NONE => wanted.push((group.group_id.clone(), self.offsets_of(group))),
                // The group has been deleted since it was listed.
                ErrorCode::GROUP_ID_NOT_FOUND => {}
                code => outcome = Err(Trouble::refused("to tell some group's offsets", code)),
            }
        }
        wanted.retain(|(_, offsets)| !offsets.is_empty());
        outcome = outcome.and(self.clamp(&mut wanted).await);
        let round = &*self;
        let stores = wanted
            .into_iter()
            .map(|(id, offsets)| async move { (round.store(kind, &id, offsets).await, id) });
        for (stored, id) in join_all(Vec::from_iter(stores)).await {
            match stored {
                Ok(true) => self.status.copied += 1,
                Ok(false) if self.status.running.len() < MAX_NAMED_GROUPS => self.status.running.push(id),
                Ok(false) => {}
                Err(error) => {
                    outcome =
                        Err(Trouble::local(format!("a group's offsets cannot be stored: {}", error.message)))
                }
            }
        }
        outcome
    }

    /// Returns false if the group keeps offsets of its own.
    async fn store(&self, kind: GroupKind, id: &str, offsets: Vec<MirroredOffset>) -> Result<bool, ApiError> {
        let (host, mirror, own) = (&self.worker.host, self.worker.name().to_owned(), id.to_owned());
        let stored = match kind {
            GroupKind::Consumer => {
                host.groups
                    .ask(id, move |groups, batch| groups.copy_offsets(batch, &mirror, &own, offsets))
                    .await
                    .await
            }
            GroupKind::Share => {
                let start =
                    |it: MirroredOffset| (it.partition, (it.offset, self.epochs.get(&it.partition).copied()));
                host.shares
                    .reset(id, Reset { starts: offsets.into_iter().map(start).collect(), is_mirrored: true })
                    .await
            }
        };
        match stored {
            // The group has members here, or is of the other kind here.
            Err(ApiError { code: ErrorCode::NON_EMPTY_GROUP | ErrorCode::GROUP_ID_NOT_FOUND, .. }) => {
                Ok(false)
            }
            stored => stored,
        }
    }

    /// A group's offsets in the mirror's topics.
    fn offsets_of(&mut self, group: OffsetFetchResponseGroup) -> Vec<MirroredOffset> {
        let mut offsets = Vec::new();
        for topic in group.topics {
            let name = if topic.name.is_empty() {
                self.names.get(&topic.topic_id).copied()
            } else {
                Some(&*topic.name)
            };
            let both =
                name.and_then(|name| self.image.topics_by_name.get(name).zip(self.layout.topics.get(name)));
            let Some((ours, theirs)) = both else { continue };
            if Relation::of(ours, theirs, self.worker.name(), &self.layout.cluster_id) != Relation::Copy {
                continue;
            }
            for found in topic.partitions {
                let (partition, offset) =
                    (PartitionId { topic: ours.id, index: found.partition_index }, found.committed_offset);
                if found.error_code.is_error() {
                    self.behind.insert(ours.id);
                } else if offset >= Offset(0) && (partition.index as usize) < theirs.partitions.len() {
                    let checksum = self.status.checksums.entry(ours.id).or_default();
                    let text = format!("{} {} {offset}", group.group_id, partition.index);
                    *checksum = checksum.wrapping_add(crc32c::crc32c(text.as_bytes()));
                    offsets.push(MirroredOffset {
                        partition,
                        offset,
                        metadata: found.metadata.unwrap_or_default(),
                    });
                }
            }
        }
        offsets
    }

    /// Lowers each offset to what has been copied, so that no consumer here would skip a record after a promotion.
    async fn clamp(&mut self, groups: &mut [(String, Vec<MirroredOffset>)]) -> Result<(), Trouble> {
        let all = groups.iter().flat_map(|(_, offsets)| offsets);
        let unknown =
            BTreeSet::from_iter(all.map(|it| it.partition).filter(|id| !self.copied.contains_key(id)));
        // A round can outlast the leaders of its own image.
        let (host, image) = (&self.worker.host, self.worker.host.replicas.image());
        let found =
            ends::ask(&host.calls, &image, Vec::from_iter(unknown.iter().map(|&id| (id, None)))).await;
        self.epochs.extend(found.iter().map(|(&id, &(epoch, _))| (id, epoch)));
        self.copied.extend(unknown.into_iter().map(|id| (id, found.get(&id).map(|&(_, end)| end))));
        let mut ahead = BTreeMap::new();
        for (_, offsets) in groups {
            offsets.retain_mut(|it| {
                let copied = self.copied.get(&it.partition).copied().flatten();
                if copied < Some(it.offset) {
                    ahead.insert(it.partition, copied);
                }
                copied.inspect(|&copied| it.offset = it.offset.min(copied)).is_some()
            });
        }
        // An offset beyond the source's own end is as far as it will ever get.
        let source_ends = self.source_ends(self.worker.source()?, ahead.keys().copied().collect()).await;
        let is_behind = |(id, copied): &(PartitionId, Option<Offset>)| *copied < source_ends[id];
        let is_unknown = ahead.iter().any(|(id, copied)| copied.is_none() || source_ends[id].is_none());
        self.behind.extend(ahead.into_iter().filter(is_behind).map(|(id, _)| id.topic));
        match is_unknown {
            true => Err(Trouble::local(
                "some groups' offsets are not copied, because a partition's leader does not answer",
            )),
            false => Ok(()),
        }
    }

    async fn source_ends(
        &self,
        source: &Source,
        ids: BTreeSet<PartitionId>,
    ) -> BTreeMap<PartitionId, Option<Offset>> {
        let route = |&id: &PartitionId| {
            Some((id, self.layout.route(&self.image.topics[&id.topic].name, id.index).ok()?))
        };
        let routes = BTreeMap::from_iter(ids.iter().filter_map(route));
        let found = source.offsets(&Vec::from_iter(routes.values()), Edge::HighWatermark).await;
        let mut ends = BTreeMap::from_iter(ids.into_iter().map(|id| (id, None)));
        ends.extend(routes.into_keys().zip(found.into_iter().map(Result::ok)));
        ends
    }
}
