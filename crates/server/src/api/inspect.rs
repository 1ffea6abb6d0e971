//! Highwater's own requests by which the command line inspects a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cluster::metadata::{Health, Image};
use tokio::time::timeout;
use wire::inspect::{
    BrokerStatus, ControllerStatus, DescribeReplicasRequest, DescribeReplicasResponse, DescribeStatusRequest,
    DescribeStatusResponse, TroubledPartition,
};
use wire::peer::DescribeVotersRequest;
use wire::{ErrorCode, NodeId};

use super::{Broker, Caller, Handler, Reply};

const MAX_TROUBLED: usize = 100;

impl Handler<Broker> for DescribeReplicasRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeReplicasResponse> {
        let (topics, mut response) = (BTreeSet::from_iter(self.topics), DescribeReplicasResponse::default());
        for replica in broker.replicas.all() {
            if topics.contains(&replica.id.topic) {
                response.replicas.push(replica.snapshot().describe());
            }
        }
        Reply::Now(response)
    }
}

impl Handler<Broker> for DescribeStatusRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<DescribeStatusResponse> {
        let controllers = dedicated_controllers(broker).await.unwrap_or_default();
        let image = broker.replicas.image();
        let mut troubled: Vec<_> =
            image.partitions.iter().filter(|(_, it)| it.health() != Health::Whole).collect();
        troubled.sort_by_key(|(id, it)| (it.health(), &image.topics[&id.topic].name, id.index));
        let count = |health| troubled.iter().filter(|(_, it)| it.health() == health).count() as u32;
        let worst = troubled.iter().take(MAX_TROUBLED).map(|(id, partition)| TroubledPartition {
            topic: image.topics[&id.topic].name.clone(),
            index: id.index,
            reason: partition.trouble().unwrap_or_default(),
        });
        Reply::Now(DescribeStatusResponse {
            error_code: ErrorCode::NONE,
            cluster_id: image.cluster.id,
            answered_by: broker.config.node_id,
            active_controller: broker.controllers.active(),
            voters: broker.controllers.voters(),
            brokers: brokers(&image, &caller.listener),
            topics: image.topics.len() as u32,
            partitions: image.partitions.len() as u32,
            offline: count(Health::Offline),
            under_min_isr: count(Health::UnderMinIsr),
            under_replicated: count(Health::UnderReplicated),
            troubled: worst.collect(),
            cluster_name: image.cluster_id(),
            format: image.cluster.format,
            controllers,
        })
    }
}

async fn dedicated_controllers(broker: &Broker) -> Option<Vec<ControllerStatus>> {
    broker.controllers.active()?;
    // The active controller waits up to an election timeout for the profile of a frozen controller.
    let (request, limit) =
        (DescribeVotersRequest { wants_profiles: true }, broker.config.election_timeout * 2);
    let quorum = timeout(limit, broker.controllers.line().ask(&request, limit)).await.ok()?;
    let image = broker.replicas.image();
    let dedicated = quorum.followers.iter().filter(|it| !image.brokers.contains_key(&it.node));
    let controllers = dedicated.map(|it| ControllerStatus {
        id: it.node,
        is_live: it.is_live,
        release: quorum.profiles.get(&it.node).map(|it| it.release.clone()).unwrap_or_default(),
    });
    Some(controllers.collect())
}

fn brokers(image: &Image, listener: &str) -> Vec<BrokerStatus> {
    let mut load = BTreeMap::<NodeId, (u32, u32)>::new();
    for partition in image.partitions.values() {
        for &id in &partition.replicas {
            let (leaders, replicas) = load.entry(id).or_default();
            *leaders += u32::from(partition.leader == Some(id));
            *replicas += 1;
        }
    }
    let brokers = image.brokers.values().map(|broker| {
        let (leaders, replicas) = load.get(&broker.id).copied().unwrap_or_default();
        let address = broker.listeners.get(listener).unwrap_or(&broker.peer_address).clone();
        BrokerStatus {
            id: broker.id,
            rack: broker.rack.clone(),
            address,
            state: broker.state.to_string(),
            leaders,
            replicas,
            release: broker.release.clone(),
        }
    });
    brokers.collect()
}
