//! The summary that `highwater status` prints.

use std::collections::BTreeMap;

use cluster::metadata::{BrokerState, Health, Impairment, is_internal};
use wire::NodeId;
use wire::inspect::{BrokerStatus, ControllerStatus, DescribeStatusResponse, TroubledPartition};
use wire::peer::DescribeVotersResponse;

use super::Verdict;

const MAX_TROUBLED: usize = 100;

/// The caller adds who answers, the active controller and the voters.
pub fn status(verdict: Verdict, quorum: &DescribeVotersResponse, listener: &str) -> DescribeStatusResponse {
    let image = verdict.image;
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
    DescribeStatusResponse {
        cluster_id: image.cluster.id,
        brokers: brokers(verdict, listener),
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
        ..DescribeStatusResponse::default()
    }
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
