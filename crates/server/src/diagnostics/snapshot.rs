//! Asks the brokers for the metadata, and for each broker's own state.

use std::collections::BTreeMap;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError};
use cluster::metadata::{Batch, FORMAT, Image};
use futures_util::future::join_all;
use wire::inspect::{
    DescribeBrokerRequest, DescribeBrokerResponse, DescribeImageRequest, DescribeImageResponse,
    DescribeReplicasRequest, Observation, ReplicaDescription, SummaryRequest,
};
use wire::peer::DescribeVotersResponse;
use wire::platform::Address;
use wire::{ErrorCode, NodeId, PartitionId, TopicId};

use super::Verdict;
use crate::mirrors::Statuses;

#[derive(Default)]
pub struct ClusterSnapshot {
    pub answered_by: NodeId,
    /// The image lacks the topics that the client may not see.
    pub image: Image,
    /// The client may not see all settings, so `image` has defaults in place of some settings.
    pub lacks_settings: bool,
    pub voters: Vec<(NodeId, Address)>,
    /// `None` if no controller is active, so that the image may be out of date.
    pub quorum: Option<DescribeVotersResponse>,
    /// Empty in an outline.
    pub observation: Observation,
    /// Each running broker's description of itself, or why the broker did not answer.
    pub brokers: BTreeMap<NodeId, Result<DescribeBrokerResponse, String>>,
    pub replicas: BTreeMap<(PartitionId, NodeId), ReplicaDescription>,
    pub mirrors: Statuses,
}

impl ClusterSnapshot {
    /// Asks every broker, once.
    pub async fn take(cluster: &Cluster) -> Result<Self, ClusterError> {
        let mut snapshot = Self::observe(cluster, 0).await?;
        let topics = Vec::from_iter(snapshot.image.topics.keys().copied());
        snapshot.ask_replicas(cluster, topics).await?;
        let up = snapshot.up();
        let answers =
            join_all(up.iter().map(|&id| cluster.call(id, &DescribeBrokerRequest {}, Duration::ZERO))).await;
        let why = |error| match error {
            ClusterError::Unreachable(mut failures) => failures.remove(0).1.to_string(),
            other => other.to_string(),
        };
        snapshot.brokers = up.into_iter().zip(answers.into_iter().map(|it| it.map_err(why))).collect();
        if !snapshot.image.mirrors.is_empty() {
            snapshot.mirrors = Statuses::ask(cluster, None).await?;
        }
        Ok(snapshot)
    }

    /// Only the metadata without its events, and the quorum.
    pub async fn outline(cluster: &Cluster) -> Result<Self, ClusterError> {
        Self::ask(cluster, u64::MAX).await
    }

    /// An outline that can give a verdict.
    pub async fn observed(cluster: &Cluster) -> Result<Self, ClusterError> {
        Self::observe(cluster, u64::MAX).await
    }

    /// The metadata is read last, so that it shows the fencing of a broker that has just died.
    async fn observe(cluster: &Cluster, events_after: u64) -> Result<Self, ClusterError> {
        let observation = cluster.call_any(&SummaryRequest { wants_observation: true }).await?.observation;
        let mut snapshot = Self { observation, ..Self::ask(cluster, events_after).await? };
        snapshot.observation.lacks_controller = snapshot.quorum.is_none();
        Ok(snapshot)
    }

    pub fn verdict(&self) -> Verdict<'_> {
        Verdict { image: &self.image, observation: &self.observation }
    }

    async fn ask(cluster: &Cluster, events_after: u64) -> Result<Self, ClusterError> {
        let (response, image) = describe_image(cluster, events_after, Duration::ZERO).await?;
        let quorum = Some(response.quorum).filter(|it| !it.error_code.is_error());
        Ok(Self {
            answered_by: response.answered_by,
            image,
            lacks_settings: response.withholds_settings,
            voters: response.voters,
            quorum,
            ..Self::default()
        })
    }

    /// Adds the replicas of these topics, from the brokers that answer.
    pub async fn ask_replicas(
        &mut self,
        cluster: &Cluster,
        topics: Vec<TopicId>,
    ) -> Result<(), ClusterError> {
        cluster.metadata(Some(&[]), false).await?;
        let (request, up) = (DescribeReplicasRequest { topics }, self.up());
        let answers = join_all(up.iter().map(|&id| cluster.call(id, &request, Duration::ZERO))).await;
        for (id, answer) in up.into_iter().zip(answers) {
            self.replicas
                .extend(answer.unwrap_or_default().replicas.into_iter().map(|it| ((it.partition, id), it)));
        }
        Ok(())
    }

    /// Without a quorum, the metadata goes on calling a dead broker active.
    pub fn is_up(&self, broker: NodeId) -> bool {
        self.image.is_active(broker) && (self.quorum.is_some() || self.verdict().answers(broker))
    }

    fn up(&self) -> Vec<NodeId> {
        self.image.brokers.keys().copied().filter(|&id| self.is_up(id)).collect()
    }

    /// Each partition's largest replica, in bytes.
    pub fn sizes(&self) -> BTreeMap<PartitionId, u64> {
        let mut sizes = BTreeMap::new();
        for ((id, _), replica) in &self.replicas {
            let size = sizes.entry(*id).or_default();
            *size = replica.size_bytes.max(*size);
        }
        sizes
    }

    /// Each voter, and whether it is known to run.
    pub fn voter_liveness(&self) -> BTreeMap<NodeId, bool> {
        match &self.quorum {
            Some(quorum) => {
                quorum.followers.iter().filter(|it| it.votes).map(|it| (it.node, it.is_live)).collect()
            }
            None => self.voters.iter().map(|&(id, _)| (id, self.is_up(id))).collect(),
        }
    }

    /// The rack of a broker, or of a running controller.
    pub fn rack_of(&self, node: NodeId) -> Option<&str> {
        self.image.rack_of(node).or_else(|| self.quorum.as_ref()?.profiles.get(&node)?.rack.as_deref())
    }

    /// Brokers and controllers, in order.
    pub fn nodes(&self) -> Vec<NodeId> {
        let controllers =
            self.quorum.iter().flat_map(|it| &it.followers).filter(|it| !it.addresses.is_empty());
        let mut nodes =
            Vec::from_iter(self.image.brokers.keys().copied().chain(self.voter_liveness().into_keys()));
        nodes.extend(controllers.map(|it| it.node));
        nodes.sort();
        nodes.dedup();
        nodes
    }
}

/// The events after metadata version `after`, in an image that holds nothing else. Waits up to `wait` for a
/// change.
pub async fn events(cluster: &Cluster, after: u64, wait: Duration) -> Result<Image, ClusterError> {
    Ok(describe_image(cluster, after, wait.max(Duration::from_millis(1))).await?.1)
}

async fn describe_image(
    cluster: &Cluster,
    events_after: u64,
    wait: Duration,
) -> Result<(DescribeImageResponse, Image), ClusterError> {
    let request =
        DescribeImageRequest { format: FORMAT, events_after, events_wait_ms: wait.as_millis() as u32 };
    let response = cluster.call_any(&request).await?;
    if response.error_code.is_error() {
        return Err(response.error_code.because("the broker would not describe the cluster").into());
    }
    let unreadable =
        |error| ErrorCode::CORRUPT_MESSAGE.because(format!("the broker's metadata is unreadable: {error}"));
    let image = Image::from_snapshot(Batch::decode(response.snapshot.clone()).map_err(unreadable)?);
    Ok((response, image))
}
