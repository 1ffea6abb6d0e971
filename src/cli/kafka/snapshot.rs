//! Builds an image of a Kafka cluster, so that the same rules judge it as judge Highwater.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError, Topic};
use cluster::config::Settings;
use cluster::metadata::{self, Broker, BrokerState, FORMAT, Image, Partition, Reassignment, Record};
use futures_util::future::join_all;
use server::diagnostics::{self, ClusterSnapshot};
use wire::inspect::{DescribeBrokerResponse, DescribeStatusResponse, DiskDescription, ReplicaDescription};
use wire::kafka::{
    DescribeClusterRequest, DescribeLogDirsResult, DescribeQuorumRequest, ListPartitionReassignmentsRequest,
    MetadataResponse, MetadataResponsePartition, QuorumPartition, QuorumTopic,
};
use wire::peer::{DescribeVotersResponse, MetadataFollower};
use wire::platform::Address;
use wire::{ErrorCode, NodeId, PartitionId};

use super::logs;
use crate::cli::{Outcome, configs};

const MIN_ISR: &str = "min.insync.replicas";
const JUDGED_SETTINGS: [&str; 2] = [MIN_ISR, "unclean.leader.election.enable"];
/// Stands for the listener through which this client reaches the brokers.
const LISTENER: &str = "CLIENT";
/// A voter fetches twice a second. One that has not fetched for this long counts as down.
const VOTER_SILENCE_MS: i64 = 5000;

/// The brokers and the named topics, or all topics. Needs no controller and no right on the cluster.
pub async fn outline(cluster: &Cluster, names: Option<&[String]>) -> Outcome<ClusterSnapshot> {
    let metadata = cluster.retry(async || cluster.metadata(names, false).await).await?;
    let answered_by = cluster.informant().unwrap_or_default();
    let mut snapshot = ClusterSnapshot { answered_by, ..ClusterSnapshot::default() };
    snapshot.image.cluster.format = FORMAT;
    snapshot.image.apply(Record::ClusterName(metadata.cluster_id.clone().unwrap_or_default()));
    add_brokers(cluster, &metadata, &mut snapshot.image).await;

    let topics = Vec::from_iter(metadata.topics.into_iter().flat_map(Topic::try_from));
    let names = Vec::from_iter(topics.iter().map(|topic| &*topic.name));
    let described = async || configs::describe(cluster, None, configs::TOPIC, &names, &JUDGED_SETTINGS).await;
    let described = cluster.retry(described).await?;
    let mut moves = moves(cluster, answered_by).await;
    for topic in &topics {
        let values = described.get(&topic.name).and_then(|it| it.as_ref().ok());
        snapshot.lacks_settings |= values.is_none();
        let values = values.into_iter().flatten().filter_map(|it| Some((it.name.clone(), it.value.clone()?)));
        let settings = Settings::from_iter(values);
        let min_isr = settings.get(MIN_ISR).and_then(|it| it.parse().ok()).unwrap_or(1);
        let (id, name, partitions) = (topic.id, topic.name.clone(), topic.partitions.len() as i32);
        snapshot.image.apply(Record::Topic(Arc::new(metadata::Topic {
            id,
            name,
            partitions,
            settings,
            ..Default::default()
        })));
        for described in &topic.partitions {
            let index = described.partition_index;
            let reassignment = moves.remove(&(topic.name.clone(), index)).unwrap_or_default();
            let partition = Partition { reassignment, ..partition(described, min_isr) };
            snapshot.image.apply(Record::Partition((PartitionId { topic: id, index }, Arc::new(partition))));
        }
    }
    Ok(snapshot)
}

/// An outline of everything, with the quorum and with each broker's disks.
pub async fn take_snapshot(cluster: &Cluster) -> Outcome<ClusterSnapshot> {
    let mut snapshot = outline(cluster, None).await?;
    add_quorum(cluster, &mut snapshot).await?;
    snapshot.observation.lacks_controller = snapshot.quorum.is_none();
    let up =
        Vec::from_iter(snapshot.image.brokers.keys().copied().filter(|&id| snapshot.image.is_active(id)));
    let answers = join_all(up.iter().map(|&id| logs::directories(cluster, id, None))).await;
    for (id, answer) in up.into_iter().zip(answers) {
        let report = match answer {
            Ok(directories) => Ok(add_disks(&mut snapshot, id, &directories)),
            Err(ClusterError::Unreachable(mut failures)) => Err(failures.remove(0).1.to_string()),
            Err(other) => Err(other.to_string()),
        };
        snapshot.observation.unanswered.extend(report.is_err().then_some(id));
        snapshot.brokers.insert(id, report);
    }
    Ok(snapshot)
}

pub fn status(snapshot: &ClusterSnapshot) -> DescribeStatusResponse {
    DescribeStatusResponse {
        answered_by: snapshot.answered_by,
        active_controller: snapshot.quorum.as_ref().map(|quorum| quorum.leader),
        voters: snapshot.voters.clone(),
        ..diagnostics::status(snapshot.verdict(), &snapshot.quorum.clone().unwrap_or_default(), LISTENER)
    }
}

/// The metadata lists only the running brokers. Kafka tells of the others from 4.0 on, and replicas name them too.
async fn add_brokers(cluster: &Cluster, metadata: &MetadataResponse, image: &mut Image) {
    let mut add = |id, state, rack, address| {
        let listeners = [(LISTENER.into(), address)].into();
        image.apply(Record::Broker(Arc::new(Broker { id, state, rack, listeners, ..Broker::default() })));
    };
    let partitions = metadata.topics.iter().flat_map(|topic| &topic.partitions);
    for &id in BTreeSet::from_iter(partitions.flat_map(|it| &it.replica_nodes)) {
        add(id, BrokerState::Fenced, None, Address::default());
    }
    let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
    for broker in cluster.call_any(&request).await.unwrap_or_default().brokers {
        add(
            broker.broker_id,
            BrokerState::Fenced,
            broker.rack,
            Address::new(&broker.host, broker.port as u16),
        );
    }
    for broker in &metadata.brokers {
        add(
            broker.node_id,
            BrokerState::Active,
            broker.rack.clone(),
            Address::new(&broker.host, broker.port as u16),
        );
    }
}

/// Empty without a controller, or without the right to describe the cluster.
async fn moves(cluster: &Cluster, broker: NodeId) -> BTreeMap<(String, i32), Reassignment> {
    let mut moves = BTreeMap::new();
    let answer = cluster.call(broker, &ListPartitionReassignmentsRequest::default(), Duration::ZERO).await;
    for topic in answer.unwrap_or_default().topics {
        for partition in topic.partitions {
            let without = |those: &[NodeId]| {
                partition.replicas.iter().copied().filter(|id| !those.contains(id)).collect()
            };
            let (from, to) = (without(&partition.adding_replicas), without(&partition.removing_replicas));
            moves.insert(
                (topic.name.clone(), partition.partition_index),
                Reassignment { from, to, ..Default::default() },
            );
        }
    }
    moves
}

fn partition(described: &MetadataResponsePartition, min_isr: usize) -> Partition {
    let replicas = described.replica_nodes.clone();
    Partition {
        leader: described.leader_id,
        isr: described.isr_nodes.clone(),
        // Kafka, too, asks for no more replicas than the partition has.
        min_isr: min_isr.min(replicas.len()) as u16,
        replicas,
        ..Partition::default()
    }
}

/// A broker passes the request on to the active controller, so no answer means that there is none.
async fn add_quorum(cluster: &Cluster, snapshot: &mut ClusterSnapshot) -> Outcome {
    let topics = vec![QuorumTopic {
        topic_name: "__cluster_metadata".into(),
        partitions: vec![QuorumPartition::default()],
    }];
    let Ok(response) =
        cluster.call(snapshot.answered_by, &DescribeQuorumRequest { topics }, Duration::ZERO).await
    else {
        return Ok(());
    };
    if response.error_code == ErrorCode::CLUSTER_AUTHORIZATION_FAILED {
        return Err(response.error_code.because("the broker would not describe the cluster").into());
    }
    let Some(quorum) = response.topics.iter().flat_map(|topic| &topic.partitions).next() else {
        return Ok(());
    };
    let Some(leader) = quorum.leader_id.filter(|_| !quorum.error_code.is_error()) else { return Ok(()) };
    // The leader reports the present as the time of its own fetch.
    let now_ms =
        quorum.current_voters.iter().map(|voter| voter.last_fetch_timestamp).max().unwrap_or_default();
    let followers = quorum.current_voters.iter().map(|voter| MetadataFollower {
        node: voter.replica_id,
        votes: true,
        is_live: voter.replica_id == leader || now_ms - voter.last_fetch_timestamp < VOTER_SILENCE_MS,
        ..MetadataFollower::default()
    });
    snapshot.quorum =
        Some(DescribeVotersResponse { leader, followers: followers.collect(), ..Default::default() });
    let address = |id| {
        let listener = response.nodes.iter().find(|node| node.node_id == id)?.listeners.first()?;
        Some(Address::new(&listener.host, listener.port))
    };
    let voters = quorum.current_voters.iter().map(|voter| voter.replica_id);
    snapshot.voters = voters.map(|id| (id, address(id).unwrap_or_default())).collect();
    Ok(())
}

fn add_disks(
    snapshot: &mut ClusterSnapshot,
    broker: NodeId,
    directories: &[DescribeLogDirsResult],
) -> DescribeBrokerResponse {
    for ((topic, index), size_bytes) in logs::sizes(directories) {
        if let Ok((partition, _)) = snapshot.image.partition_named(topic, index) {
            snapshot.replicas.insert(
                (partition, broker),
                ReplicaDescription { partition, size_bytes, ..Default::default() },
            );
        }
    }
    let failed = directories.iter().filter(|it| it.error_code.is_error());
    snapshot.observation.failed_disks.extend(failed.map(|it| (broker, it.log_dir.clone())));
    let measured = directories.iter().filter(|it| it.error_code.is_error() || it.total_bytes > 0);
    let disks = measured.map(|it| DiskDescription {
        path: it.log_dir.clone(),
        is_failed: it.error_code.is_error(),
        total_bytes: it.total_bytes.max(0) as u64,
        available_bytes: it.usable_bytes.max(0) as u64,
    });
    DescribeBrokerResponse { lag_limit_ms: u64::MAX, disks: disks.collect(), ..Default::default() }
}
