//! Highwater's own requests by which the command line inspects a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cluster::metadata::{BrokerState, Health, Impairment, is_internal};
use tokio::time::timeout;
use wire::inspect::{
    BrokerStatus, ControllerStatus, DescribeReplicasRequest, DescribeReplicasResponse, DescribeStatusRequest,
    DescribeStatusResponse, ReplicaDescription, TroubledPartition,
};
use wire::peer::{DescribeVotersRequest, DescribeVotersResponse};
use wire::{ErrorCode, NodeId};

use super::{Broker, Caller, Handler, Reply};
use crate::diagnostics::Verdict;

const MAX_TROUBLED: usize = 100;

impl Handler<Broker> for DescribeReplicasRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<DescribeReplicasResponse> {
        let (topics, mut response) = (BTreeSet::from_iter(self.topics), DescribeReplicasResponse::default());
        for replica in broker.replicas.all() {
            if topics.contains(&replica.id.topic) {
                // A move that ends meanwhile must not look as if it had failed, so it is asked about first.
                let is_relocating = broker.replicas.relocation_of(replica.id).is_some();
                let snapshot = replica.snapshot();
                let place =
                    broker.replicas.dirs().iter().position(|dir| Arc::ptr_eq(dir, snapshot.log.dir()));
                let directory = place.unwrap_or_default() as u16;
                response.replicas.push(ReplicaDescription {
                    directory,
                    is_relocating,
                    ..snapshot.describe()
                });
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
        let (quorum, observation) = tokio::join!(biased; describe_quorum(broker), broker.observe_cluster());
        let image = broker.replicas.image();
        let verdict = Verdict { image: &image, observation: &observation };
        let healths = image.partitions.iter().map(|(&id, partition)| (verdict.health(id, partition), id));
        let mut troubled = Vec::from_iter(healths.filter(|&(health, _)| health != Health::Whole));
        troubled.sort_by_key(|&(health, id)| {
            let topic = &image.topics[&id.topic].name;
            (health, is_internal(topic), topic, id.index)
        });
        let worst = troubled.iter().take(MAX_TROUBLED).filter_map(|&(_, id)| {
            let trouble = verdict.trouble(id, &image.partitions[&id])?;
            let topic = image.topics[&id.topic].name.clone();
            Some(TroubledPartition { topic, index: id.index, reason: trouble.cause, remedy: trouble.remedy })
        });
        let counts = verdict.counts();
        let dedicated = quorum.followers.iter().filter(|it| !image.brokers.contains_key(&it.node));
        let absent_voters = dedicated.clone().filter(|it| it.votes && !it.is_live);
        let mut problems = verdict.problems();
        problems.extend(absent_voters.map(|it| format!("controller {} is down", it.node)));
        let controllers = dedicated.map(|it| ControllerStatus {
            id: it.node,
            is_live: it.is_live,
            release: quorum.profiles.get(&it.node).map(|it| it.release.clone()).unwrap_or_default(),
        });
        Reply::Now(DescribeStatusResponse {
            error_code: ErrorCode::NONE,
            cluster_id: image.cluster.id,
            answered_by: broker.config.node_id,
            active_controller: broker.controllers.active(),
            voters: broker.controllers.voters(),
            brokers: brokers(verdict, &caller.listener),
            topics: image.topics.len() as u32,
            partitions: image.partitions.len() as u32,
            offline: counts.offline,
            under_min_isr: counts.under_min_isr,
            under_replicated: counts.under_replicated,
            stalled: counts.stalled,
            problems,
            troubled: worst.collect(),
            cluster_name: image.cluster_id(),
            format: image.cluster.format,
            controllers: controllers.collect(),
        })
    }
}

/// Empty if no controller is active.
async fn describe_quorum(broker: &Broker) -> DescribeVotersResponse {
    if broker.controllers.active().is_none() {
        return DescribeVotersResponse::default();
    }
    // The active controller waits up to an election timeout for the profile of a frozen controller.
    let (request, limit) =
        (DescribeVotersRequest { wants_profiles: true }, broker.config.election_timeout * 2);
    timeout(limit, broker.controllers.line().ask(&request, limit)).await.unwrap_or_default()
}

fn brokers(verdict: Verdict, listener: &str) -> Vec<BrokerStatus> {
    let image = verdict.image;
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
        let impairment = match broker.state {
            BrokerState::Active if verdict.answers(broker.id) => broker.impairment,
            BrokerState::Active => Impairment::Silent,
            BrokerState::Fenced | BrokerState::Stopping => Impairment::None,
        };
        BrokerStatus {
            impairment: impairment.code().unwrap_or_default().into(),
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
