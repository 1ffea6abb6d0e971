//! Sends a transaction's commit or abort markers to the leaders of its partitions (KIP-98).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cluster::metadata::{OFFSETS_TOPIC, is_internal};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::timeout;
use wire::peer::{NamedPartition, WriteMarkersRequest};
use wire::{ErrorCode, NodeId};

use super::Transactions;
use crate::coordinator::groups::Groups;
use crate::coordinator::{Coordinator, Job, Runner};
use crate::replication::{Calls, MarkerOrder, Replicas};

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
        Arc::new(move |(id, request)| {
            let (marker_sender, coordinator_position) = (self.clone(), request.result.coordinator_position);
            async move {
                let unmarked = marker_sender.deliver(request).await;
                Box::new(move |machine: &mut Transactions, batch: &mut _| {
                    machine.hear_of_markers(batch, &id, coordinator_position, unmarked);
                }) as Job<Transactions>
            }
            .boxed()
        })
    }

    /// Tries each partition once, and returns the partitions that must be tried again.
    async fn deliver(
        &self,
        WriteMarkersRequest { result, partitions }: WriteMarkersRequest,
    ) -> Vec<NamedPartition> {
        let (image, mut by_leader) = (self.replicas.image(), BTreeMap::<_, Vec<_>>::new());
        for partition in partitions {
            // A partition that has been deleted needs no marker.
            if let Ok((_, state)) = image.partition_named(&partition.0, partition.1) {
                by_leader.entry(state.leader).or_default().push(partition);
            }
        }
        let attempts = by_leader.into_iter().map(|(leader, partitions)| async move {
            let request = WriteMarkersRequest { result, partitions };
            match leader {
                None => request.partitions,
                Some(leader) if leader == self.node => self.receive(request).await.await,
                Some(leader) => match self.calls.call(leader, &request, self.patience * 2).await {
                    Ok(response) => response.unmarked,
                    Err(_) => request.partitions,
                },
            }
        });
        join_all(attempts).await.concat()
    }

    /// Writes markers to partitions that this broker leads. The future returns the partitions that failed,
    /// and is safe to cancel.
    pub async fn receive(&self, request: WriteMarkersRequest) -> BoxFuture<'static, Vec<NamedPartition>> {
        let mut commits = Vec::new();
        for partition in request.partitions {
            let commit = self.mark(&partition, MarkerOrder::Coordinator(request.result)).await;
            commits.push(commit.map(|outcome| outcome.err().map(|_| partition)));
        }
        join_all(commits).map(|failed| failed.into_iter().flatten().collect()).boxed()
    }

    /// Writes one marker. The future waits for its commit.
    pub async fn mark(
        &self,
        partition: &NamedPartition,
        order: MarkerOrder,
    ) -> BoxFuture<'static, Result<(), ErrorCode>> {
        let (commit, patience) = (self.write(partition, order).await, self.patience);
        async move { timeout(patience, commit?).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT)) }.boxed()
    }

    async fn write(
        &self,
        (topic, index): &NamedPartition,
        order: MarkerOrder,
    ) -> Result<BoxFuture<'static, Result<(), ErrorCode>>, ErrorCode> {
        let image = self.replicas.image();
        let (id, _) =
            image.partition_named(topic, *index).map_err(|_| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        if topic == OFFSETS_TOPIC {
            let (result, coordinator_position) = match order {
                MarkerOrder::Coordinator(result) => (result, Some(result.coordinator_position)),
                MarkerOrder::Operator(result) => (result, None),
            };
            let end = move |groups: &mut Groups, batch: &mut _| {
                groups.end_transaction(batch, result.producer.id, result.is_commit, coordinator_position)
            };
            return Ok(self.groups.ask_at(id, end).await.map(|it| it.map_err(|error| error.code)).boxed());
        }
        if is_internal(topic) {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
        }
        let replica = self.replicas.get(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let commit = replica.write_marker(order).await?;
        Ok(commit.map(|it| it.map_err(|_| ErrorCode::NOT_LEADER_OR_FOLLOWER)).boxed())
    }
}
