//! Which transactions are open on which partitions, and whether a coordinator will end them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use cluster::client::{Cluster, ClusterError, Coordinator, Topic};
use cluster::metadata::TRANSACTIONS_TOPIC;
use serde::Serialize;
use wire::kafka::{
    DescribeProducersRequest, DescribeProducersTopic, DescribeTransactionsRequest, DescribedTransaction,
    ListTransactionsRequest, ListedTransaction,
};
use wire::{ErrorCode, NodeId, Offset, ProducerId};

/// A transaction's open part on one partition.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Hold {
    pub topic: String,
    pub partition: i32,
    pub first_offset: Offset,
    pub producer_id: ProducerId,
    pub producer_epoch: i16,
    #[serde(skip)]
    pub coordinator_epoch: i32,
    /// This is the partition's oldest open transaction, so its first offset is the last stable offset.
    pub is_last_stable_offset: bool,
    pub transactional_id: Option<String>,
    /// No coordinator will end this transaction (KIP-664).
    pub is_hanging: bool,
}

pub struct TransactionSnapshot {
    pub transactions: Vec<ListedTransaction>,
    pub holds: Vec<Hold>,
}

/// Topics, each with one of its partitions or all. `None` is every topic.
pub type Scope<'a> = Option<&'a [(String, Option<i32>)]>;

pub async fn take(cluster: &Cluster, scope: Scope<'_>) -> Result<TransactionSnapshot, ClusterError> {
    let mut holds = cluster.retry(async || find_holds(cluster, scope).await).await?;
    let transactions = cluster.retry(async || list(cluster).await).await?;
    let mut described = BTreeMap::new();
    for hold in &mut holds {
        hold.is_hanging = true;
        let Some(listed) = transactions.iter().find(|it| it.producer_id == hold.producer_id) else {
            continue;
        };
        let id = &listed.transactional_id;
        if !described.contains_key(id) {
            described.insert(id, describe(cluster, id).await?.map(|(it, _)| it.topics).unwrap_or_default());
        }
        hold.is_hanging =
            !described[id].iter().any(|it| it.topic == hold.topic && it.partitions.contains(&hold.partition));
        hold.transactional_id = Some(id.clone());
    }
    // A transaction that its coordinator did not know may just have ended, so the partitions are asked again.
    if holds.iter().any(|it| it.is_hanging) {
        let later = cluster.retry(async || find_holds(cluster, scope).await).await?;
        let place = |it: &Hold| (it.topic.clone(), it.partition, it.first_offset);
        holds.retain(|hold| !hold.is_hanging || later.iter().any(|it| place(it) == place(hold)));
    }
    Ok(TransactionSnapshot { transactions, holds })
}

/// Describes a transactional id, and names its coordinator. `None` if there is no such id.
pub async fn describe(
    cluster: &Cluster,
    id: &str,
) -> Result<Option<(DescribedTransaction, Option<NodeId>)>, ClusterError> {
    let coordinator = Coordinator::of_transaction(cluster, id);
    let request = DescribeTransactionsRequest { transactional_ids: vec![id.into()] };
    let found = coordinator.call(&request, |mut response| {
        let found = response.transaction_states.pop().unwrap_or_default();
        match found.error_code {
            ErrorCode::NONE => Ok(Some(found)),
            ErrorCode::TRANSACTIONAL_ID_NOT_FOUND => Ok(None),
            code => Err(code.because("the transaction's coordinator cannot answer; see `highwater status`")),
        }
    });
    Ok(found.await?.map(|it| (it, coordinator.node())))
}

/// Fails unless every coordinator answers, because a transaction that was missed would seem to hang.
async fn list(cluster: &Cluster) -> Result<Vec<ListedTransaction>, ClusterError> {
    let leaders = async || {
        let found = cluster.metadata(Some(&[TRANSACTIONS_TOPIC.into()]), false).await?.topics;
        let partitions = found.into_iter().flat_map(|it| it.partitions);
        Ok::<_, ClusterError>(Vec::from_iter(partitions.map(|it| (it.leader_id, it.leader_epoch))))
    };
    let retriable =
        |code: ErrorCode| code.because("not every coordinator can answer; see `highwater status`");
    let (before, mut by_broker) = (leaders().await?, BTreeMap::new());
    for (leader, _) in &before {
        let leader = leader.ok_or(retriable(ErrorCode::COORDINATOR_NOT_AVAILABLE))?;
        if let Entry::Vacant(entry) = by_broker.entry(leader) {
            let response = cluster.call(leader, &ListTransactionsRequest::default(), Duration::ZERO).await?;
            if response.error_code.is_error() {
                return Err(retriable(response.error_code).into());
            }
            entry.insert(response.transaction_states);
        }
    }
    if leaders().await? != before {
        return Err(retriable(ErrorCode::NOT_COORDINATOR).into());
    }
    let mut all = Vec::from_iter(by_broker.into_values().flatten());
    all.sort_by(|a, b| a.transactional_id.cmp(&b.transactional_id));
    Ok(all)
}

/// Partitions without a leader are left out.
async fn find_holds(cluster: &Cluster, scope: Scope<'_>) -> Result<Vec<Hold>, ClusterError> {
    let names = scope.map(|all| Vec::from_iter(all.iter().map(|it| it.0.clone())));
    let mut requests = BTreeMap::<NodeId, DescribeProducersRequest>::new();
    for topic in cluster.metadata(names.as_deref(), false).await?.topics {
        let Topic { name, partitions, .. } = topic.try_into()?;
        for (index, leader) in partitions.iter().filter_map(|it| Some((it.partition_index, it.leader_id?))) {
            if scope
                .is_none_or(|all| all.iter().any(|it| it.0 == name && it.1.is_none_or(|only| only == index)))
            {
                let asked = DescribeProducersTopic { name: name.clone(), partition_indexes: vec![index] };
                requests.entry(leader).or_default().topics.push(asked);
            }
        }
    }
    let mut holds = Vec::new();
    for (leader, request) in requests {
        for topic in cluster.call(leader, &request, Duration::ZERO).await?.topics {
            for answer in topic.partitions {
                let (name, partition) = (&topic.name, answer.partition_index);
                if answer.error_code.is_error() {
                    let why = format!("{name}:{partition} cannot be read; see `highwater status`");
                    return Err(answer.error_code.because(why).into());
                }
                let oldest =
                    answer.active_producers.iter().filter_map(|it| it.current_txn_start_offset).min();
                holds.extend(answer.active_producers.iter().filter_map(|it| {
                    Some(Hold {
                        topic: name.clone(),
                        partition,
                        first_offset: it.current_txn_start_offset?,
                        producer_id: it.producer_id,
                        producer_epoch: it.producer_epoch as i16,
                        coordinator_epoch: it.coordinator_epoch,
                        is_last_stable_offset: it.current_txn_start_offset == oldest,
                        transactional_id: None,
                        is_hanging: false,
                    })
                }));
            }
        }
    }
    holds.sort();
    Ok(holds)
}
