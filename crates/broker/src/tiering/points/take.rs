//! How the curator finds an end for each partition that splits no transaction.
//!
//! A transaction's commit markers reach its partitions one by one. So the coordinators first finish the commits that are
//! under way, and hold back all others. While they do, every transaction has all its commit markers or none, and the
//! curator reads the groups' offsets and the high watermarks. A restore aborts what is still open at those ends. The hold
//! takes a few round trips. The uploads, which take longer, come after it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cluster::config::{self, Scope, Source};
use cluster::metadata::{Image, OFFSETS_TOPIC, SHARE_STATE_TOPIC, TRANSACTIONS_TOPIC, Topic, is_internal};
use futures_util::future::join_all;
use tokio::time::timeout;
use wire::tiering::{
    GroupOffsets, PointEnd, PointId, PointStep, PointStepRequest, PointStepResponse, PointTopic,
    RestorePoint, Uncovered,
};
use wire::{ErrorCode, NodeId, PartitionId, platform};

use super::steps::UPLOAD_PATIENCE;
use super::{Curator, Fault};
use crate::coordinator::transactions::LONGEST_HOLD;

/// What a cluster held at one moment.
struct Cut {
    image: Arc<Image>,
    ends: BTreeMap<PartitionId, PointEnd>,
    groups: Vec<GroupOffsets>,
}

impl Curator {
    pub(super) async fn write_point(&self, is_manual: bool) -> Result<PointId, Fault> {
        let (time_ms, token, image) = (self.host.now_ms(), self.host.random(), self.host.replicas.image());
        let coordinators = led(&image, partitions_of(&image, TRANSACTIONS_TOPIC))?;
        // Transactions are not held up for a point that cannot succeed.
        led(&image, partitions_of(&image, OFFSETS_TOPIC).chain(self.covered(&image)))?;
        let cut = async {
            let held = self.step(&image, PointStep::Hold((token, image.version)), &coordinators).await?;
            self.read_cut(held.version, !coordinators.is_empty()).await
        };
        let cut = timeout(LONGEST_HOLD, cut).await;
        let released = self.step(&image, PointStep::Release(token), &coordinators).await;
        let mut cut = cut.map_err(|_| Fault::cluster("some broker does not answer in time"))??;
        released?;
        if cut.image.topics.values().any(|topic| topic.tiered_since > image.version) {
            return Err(Fault::cluster("a topic has just become tiered"));
        }
        // A position from before the uploads orders the points as their cuts are ordered.
        let position = self.confirm().await?;
        self.await_uploads(&mut cut).await?;
        let id = PointId { position, time_ms: time_ms.max(0), is_manual };
        let point = self.describe(cut);
        self.confirm().await?;
        self.host.store.put_point(id, &point).await.map(|()| id)
    }

    /// The coordinators have written markers by the metadata of `version` at most. An older image could lack one of the
    /// topics, or name a deposed leader that lacks a marker.
    async fn read_cut(&self, version: u64, is_held: bool) -> Result<Cut, Fault> {
        let image = self.image_from(version).await;
        // In this order, no group's offset lies beyond its partition's end.
        let shards = led(
            &image,
            partitions_of(&image, OFFSETS_TOPIC).chain(partitions_of(&image, SHARE_STATE_TOPIC)),
        )?;
        let groups = self.step(&image, PointStep::ListOffsets, &shards).await?.groups;
        let found = self.step(&image, PointStep::FindEnds, &led(&image, self.covered(&image))?).await?;
        if !is_held && self.image_from(found.version).await.topics_by_name.contains_key(TRANSACTIONS_TOPIC) {
            return Err(Fault::cluster("the cluster has just had its first transaction"));
        }
        let mut ends = BTreeMap::from_iter(found.ends.into_iter().map(|end| (end.partition, end)));
        let late =
            BTreeSet::from_iter(self.covered(&image).filter(|id| !ends.contains_key(id)).map(|id| id.topic));
        ends.retain(|id, _| !late.contains(&id.topic));
        Ok(Cut { image, ends, groups })
    }

    async fn image_from(&self, version: u64) -> Arc<Image> {
        _ = self.host.replicas.images().wait_for(|image| image.version >= version).await;
        self.host.replicas.image()
    }

    async fn await_uploads(&self, cut: &mut Cut) -> Result<(), Fault> {
        let mut waiting = cut.ends.clone();
        let late_at = platform::now() + self.host.config.upload_interval;
        while !waiting.is_empty() {
            if platform::now() > late_at {
                self.taking.fail(Fault::Backlog);
            }
            let asked = Vec::from_iter(waiting.values().copied());
            for end in self.step(&cut.image, PointStep::Upload, &asked).await?.ends {
                waiting.remove(&end.partition);
                cut.ends.insert(end.partition, end);
            }
        }
        Ok(())
    }

    /// Has the leaders of these partitions take a step, and joins their answers.
    async fn step(
        &self,
        image: &Image,
        step: PointStep,
        partitions: &[PointEnd],
    ) -> Result<PointStepResponse, Fault> {
        let mut requests = BTreeMap::<NodeId, PointStepRequest>::new();
        for &asked in partitions {
            let leader = image.partitions[&asked.partition].leader.expect("the partition is led");
            requests
                .entry(leader)
                .or_insert(PointStepRequest { step, partitions: Vec::new() })
                .partitions
                .push(asked);
        }
        let limit = if step == PointStep::Upload { UPLOAD_PATIENCE } else { Duration::ZERO } + LONGEST_HOLD;
        let calls = requests.iter().map(|(&leader, request)| self.host.calls.call(leader, request, limit));
        let mut joined = PointStepResponse::default();
        for (leader, answer) in requests.keys().zip(join_all(Vec::from_iter(calls)).await) {
            let answer = answer.map_err(|_| Fault::cluster(format!("broker {leader} does not answer")))?;
            if answer.error_code != ErrorCode::NONE {
                return Err(Fault::Cluster(format!("on broker {leader}, {}", answer.error_message)));
            }
            joined.version = joined.version.max(answer.version);
            joined.ends.extend(answer.ends);
            joined.groups.extend(answer.groups);
        }
        Ok(joined)
    }

    fn covered<'a>(&self, image: &'a Image) -> impl Iterator<Item = PartitionId> + use<'a> {
        let topics = image.topics.values().filter(|topic| why_uncovered(topic).is_none());
        topics.flat_map(|topic| image.partitions_of(topic.id)).map(|(id, _)| id)
    }

    fn describe(&self, Cut { image, ends, mut groups }: Cut) -> RestorePoint {
        let (mut topics, mut uncovered) = (Vec::new(), Vec::new());
        for topic in image.topics_by_name.values().filter(|topic| !is_internal(&topic.name)) {
            match image.partitions_of(topic.id).map(|(id, _)| ends.get(&id).copied()).collect() {
                Some(partitions) => topics.push(PointTopic { partitions, ..self.settings_of(&image, topic) }),
                None => {
                    let why = why_uncovered(topic).unwrap_or("its first upload is under way");
                    uncovered.push(Uncovered { topic: topic.name.clone(), why: why.into() });
                }
            }
        }
        groups.retain_mut(|group| {
            group.offsets.retain(|offset| ends.contains_key(&offset.partition));
            !group.offsets.is_empty()
        });
        let access = &image.access;
        RestorePoint {
            cluster_id: image.cluster_id(),
            origin: image.cluster.origin,
            topics,
            uncovered,
            groups,
            acls: access.acls.iter().map(|acl| (**acl).clone()).collect(),
            quotas: access.quotas.clone().into_iter().collect(),
            credentials: access.credentials.iter().map(|(key, it)| (key.clone(), (**it).clone())).collect(),
        }
    }

    fn settings_of(&self, image: &Image, topic: &Topic) -> PointTopic {
        let node = self.host.replicas.config();
        let described = config::describe(Scope::Topic, &image.layers(&topic.settings, None, &node.explicit));
        let inherited =
            described.into_iter().filter(|it| !matches!(it.source, Source::Topic | Source::Default));
        PointTopic {
            id: topic.id,
            since: topic.tiered_since,
            name: topic.name.clone(),
            settings: topic.settings.clone(),
            inherited: inherited.filter_map(|it| Some((it.name.into(), it.value?))).collect(),
            partitions: Vec::new(),
        }
    }
}

fn why_uncovered(topic: &Topic) -> Option<&'static str> {
    if topic.tiered_since == 0 {
        Some("it lacks remote.storage.enable")
    } else {
        config::is_on(&topic.settings, "remote.log.copy.disable").then_some("it has remote.log.copy.disable")
    }
}

fn partitions_of<'a>(image: &'a Image, topic: &str) -> impl Iterator<Item = PartitionId> + use<'a> {
    image
        .topics_by_name
        .get(topic)
        .into_iter()
        .flat_map(|topic| image.partitions_of(topic.id))
        .map(|(id, _)| id)
}

/// The partitions with their leader epochs. Fails if one has no leader.
fn led(image: &Image, partitions: impl Iterator<Item = PartitionId>) -> Result<Vec<PointEnd>, Fault> {
    let with_epoch = |partition| match &image.partitions[&partition] {
        state if state.leader.is_none() => Err(Fault::cluster("a partition has no leader")),
        state => Ok(PointEnd { partition, leader_epoch: state.leader_epoch, ..PointEnd::default() }),
    };
    partitions.map(with_epoch).collect()
}
