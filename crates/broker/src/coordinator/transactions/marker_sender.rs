//! Sends a transaction's commit or abort markers to the leaders of its partitions (KIP-98).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cluster::metadata::{Image, OFFSETS_TOPIC, is_internal};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::timeout;
use wire::peer::{NamedPartition, TransactionResult, WriteMarkersRequest};
use wire::{ErrorCode, NodeId, PartitionId, TopicId};

use super::Transactions;
use crate::coordinator::groups::Groups;
use crate::coordinator::{Coordinator, Job, Runner};
use crate::replication::{Calls, MarkerOrder, Replicas};

/// The markers that a transaction still lacks.
#[derive(Debug)]
pub struct Markers {
    pub(super) result: TransactionResult,
    pub(super) partitions: Vec<NamedPartition>,
    /// As `Transaction::started_in`.
    pub(super) started_in: u64,
}

/// The topics that have had this name since the metadata `version`. One that is deleted needs its markers too, or the
/// transaction would hang there after a restore.
pub(super) fn topics_named(image: &Image, name: &str, version: u64) -> BTreeSet<TopicId> {
    let current = image.topics_by_name.get(name).map(|topic| topic.id);
    current.into_iter().chain(image.deleted.named_since(name, version)).collect()
}

pub struct MarkerSender {
    pub node: NodeId,
    pub replicas: Arc<Replicas>,
    pub groups: Arc<Coordinator<Groups>>,
    pub calls: Calls,
    /// How long one attempt waits for a marker to be committed.
    pub patience: Duration,
}

impl MarkerSender {
    pub fn runner(self: Arc<Self>) -> Runner<Transactions> {
        Arc::new(move |(id, markers)| {
            let (marker_sender, coordinator_position) = (self.clone(), markers.result.coordinator_position);
            async move {
                let unmarked = marker_sender.deliver(markers).await;
                Box::new(move |machine: &mut Transactions, batch: &mut _| {
                    machine.hear_of_markers(batch, &id, coordinator_position, unmarked);
                }) as Job<Transactions>
            }
            .boxed()
        })
    }

    /// Tries each partition once, and returns the partitions that must be tried again.
    async fn deliver(&self, Markers { result, partitions, started_in }: Markers) -> Vec<NamedPartition> {
        let (image, mut by_leader) = (self.replicas.newest_image(), BTreeMap::new());
        for (name, index) in partitions {
            for topic in topics_named(&image, &name, started_in) {
                let Some(state) = image.partitions.get(&PartitionId { topic, index }) else { continue };
                let blank = || WriteMarkersRequest { result, ..Default::default() };
                let request = by_leader.entry(state.leader).or_insert_with(blank);
                request.partitions.push((name.clone(), index));
                request.topic_ids.push(topic);
            }
        }
        let attempts = by_leader.into_iter().map(|(leader, request)| async move {
            match leader {
                None => request.partitions,
                Some(leader) if leader == self.node => self.receive(request).await.await,
                Some(leader) => match self.calls.call(leader, &request, self.patience * 2).await {
                    Ok(response) => response.unmarked,
                    Err(_) => request.partitions,
                },
            }
        });
        BTreeSet::from_iter(join_all(attempts).await.concat()).into_iter().collect()
    }

    /// Writes markers to partitions that this broker leads. The future returns the partitions that failed,
    /// and is safe to cancel.
    pub async fn receive(&self, request: WriteMarkersRequest) -> BoxFuture<'static, Vec<NamedPartition>> {
        let mut commits = Vec::new();
        for (place, partition) in request.partitions.into_iter().enumerate() {
            let topic = request.topic_ids.get(place).copied();
            let commit = self.mark(&partition, topic, MarkerOrder::Coordinator(request.result)).await;
            commits.push(commit.map(|outcome| outcome.err().map(|_| partition)));
        }
        join_all(commits).map(|failed| failed.into_iter().flatten().collect()).boxed()
    }

    /// Writes one marker. Without a `topic`, the partition's name decides. The future waits for the commit.
    pub async fn mark(
        &self,
        partition: &NamedPartition,
        topic: Option<TopicId>,
        order: MarkerOrder,
    ) -> BoxFuture<'static, Result<(), ErrorCode>> {
        let (commit, patience) = (self.write(partition, topic, order).await, self.patience);
        async move { timeout(patience, commit?).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT)) }.boxed()
    }

    async fn write(
        &self,
        (name, index): &NamedPartition,
        topic: Option<TopicId>,
        order: MarkerOrder,
    ) -> Result<BoxFuture<'static, Result<(), ErrorCode>>, ErrorCode> {
        let image = self.replicas.newest_image();
        let topic = topic.or_else(|| Some(image.topics_by_name.get(name)?.id));
        let id = topic.map(|topic| PartitionId { topic, index: *index });
        let id =
            id.filter(|id| image.partitions.contains_key(id)).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        if name == OFFSETS_TOPIC {
            let (result, coordinator_position) = match order {
                MarkerOrder::Coordinator(result) => (result, Some(result.coordinator_position)),
                MarkerOrder::Operator(result) => (result, None),
            };
            let end = move |groups: &mut Groups, batch: &mut _| {
                groups.end_transaction(batch, result.producer.id, result.is_commit, coordinator_position)
            };
            return Ok(self.groups.ask_at(id, end).await.map(|it| it.map_err(|error| error.code)).boxed());
        }
        if is_internal(name) {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
        }
        let replica = self.replicas.get(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let commit = replica.write_marker(order).await?;
        Ok(commit.map(|it| it.map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER)).boxed())
    }
}
