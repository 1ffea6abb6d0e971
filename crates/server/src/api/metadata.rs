use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cluster::metadata::{BrokerState, Image, Partition, Topic, check_topic_name, is_internal};
use cluster::security::{Operation, Resource};
use wire::kafka::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker,
    MetadataResponsePartition, MetadataResponseTopic, NodeEndpoint,
};
use wire::peer::Change;
use wire::{ErrorCode, NodeId, Request, TopicId};

use super::broker::last_endpoint;
use super::mutations::Excess;
use super::{Broker, Caller, Handler, Reply};

/// The longest wait for the auto-creation of topics. The creation goes on afterwards.
const CREATION_TIMEOUT_MS: i32 = 500;
/// For librdkafka, a broker that is down stays listed for this many session timeouts. Version 2.16 can hang
/// for good if its coordinator or leader vanishes from the list. Other clients would only try the broker in
/// vain, and kafka-python would give up.
const SESSIONS_STILL_LISTED: u32 = 2;

impl Handler<Broker> for MetadataRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<MetadataResponse> {
        let mut asked = self.topics.filter(|topics| version > 0 || !topics.is_empty());
        let mut seen = BTreeSet::new();
        asked.iter_mut().for_each(|topics| topics.retain(|it| seen.insert(name_or_id(it))));
        let refusals = match &asked {
            Some(topics) if self.allow_auto_topic_creation && broker.config.auto_create_topics => {
                create(broker, caller, topics).await
            }
            _ => BTreeMap::new(),
        };
        broker.replicas.await_failover().await;
        let image = broker.replicas.image();
        let guard = caller.guard(&image, Self::NAME);
        let known = |topic: &Arc<Topic>| MetadataResponseTopic {
            topic_authorized_operations: match self.include_topic_authorized_operations {
                true => guard.operations(Resource::Topic, &topic.name),
                false => i32::MIN,
            },
            ..describe(&image, topic, &caller.listener)
        };
        let look_up = |topic: MetadataRequestTopic| {
            let (name, topic_id) = name_or_id(&topic);
            if let Err(error_code) =
                guard.check_topic(Operation::Describe, name.as_deref().unwrap_or_default(), topic_id)
            {
                return MetadataResponseTopic { error_code, name, topic_id, ..Default::default() };
            }
            let (found, error_code) = match &name {
                Some(name) if check_topic_name(name).is_err() => (None, ErrorCode::INVALID_TOPIC_EXCEPTION),
                Some(name) => {
                    let refusal = refusals.get(name).copied();
                    (image.topics_by_name.get(name), refusal.unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))
                }
                None => (image.topics.get(&topic_id), ErrorCode::UNKNOWN_TOPIC_ID),
            };
            found.map_or_else(
                || MetadataResponseTopic { error_code, name, topic_id, ..Default::default() },
                known,
            )
        };
        let listed =
            |NodeEndpoint { node_id, host, port, rack }| MetadataResponseBroker { node_id, host, port, rack };
        let grace = broker.config.session_timeout * SESSIONS_STILL_LISTED;
        let is_listed = |id: &&NodeId| {
            image.state_of(**id) != BrokerState::Fenced
                || caller.is_librdkafka && broker.replicas.was_needed_within(**id, grace)
        };
        Reply::Now(MetadataResponse {
            brokers: image
                .brokers
                .keys()
                .filter(is_listed)
                .filter_map(|&id| last_endpoint(&image, id, &caller.listener))
                .map(listed)
                .collect(),
            cluster_id: Some(image.cluster_id()),
            controller_id: broker.controller_for_clients(&image),
            topics: match asked {
                Some(topics) => topics.into_iter().map(look_up).collect(),
                None => image.topics_by_name.values().filter(|it| guard.sees(&it.name)).map(known).collect(),
            },
            cluster_authorized_operations: match self.include_cluster_authorized_operations {
                true => guard.cluster_operations(),
                false => i32::MIN,
            },
            ..MetadataResponse::default()
        })
    }
}

fn name_or_id(topic: &MetadataRequestTopic) -> (Option<String>, TopicId) {
    match &topic.name {
        Some(name) if !name.is_empty() || topic.topic_id == TopicId::ZERO => {
            (Some(name.clone()), TopicId::ZERO)
        }
        _ => (None, topic.topic_id),
    }
}

/// Auto-creates the missing topics, and returns the error code for each topic that is still missing.
async fn create(
    broker: &Broker,
    caller: &mut Caller,
    asked: &[MetadataRequestTopic],
) -> BTreeMap<String, ErrorCode> {
    let image = broker.replicas.image();
    let guard = caller.guard(&image, MetadataRequest::NAME);
    let is_missing = |name: &String| {
        !image.topics_by_name.contains_key(name) && check_topic_name(name).is_ok() && guard.sees(name)
    };
    let names: Vec<_> = asked.iter().filter_map(|it| it.name.clone()).filter(is_missing).collect();
    let changes = names
        .iter()
        .map(|name| {
            if !guard.allows_on_cluster(Operation::Create) {
                guard
                    .check(Operation::Create, Resource::Topic, name)
                    .map_err(|code| code.because("no ACL allows this"))?;
            }
            Ok(Change::CreateTopic(broker.new_topic(name.clone())))
        })
        .collect();
    let outcomes = broker.mutate(caller, changes, false, CREATION_TIMEOUT_MS, Excess::Delay).await;
    let codes = outcomes.into_iter().map(|outcome| match outcome.error_code {
        ErrorCode::NONE | ErrorCode::TOPIC_ALREADY_EXISTS | ErrorCode::REQUEST_TIMED_OUT => {
            ErrorCode::LEADER_NOT_AVAILABLE
        }
        code => code,
    });
    names.into_iter().zip(codes).collect()
}

fn describe(image: &Image, topic: &Topic, listener: &str) -> MetadataResponseTopic {
    let partitions = image.partitions_of(topic.id).map(|(id, partition)| {
        let leader = leader(image, partition, listener);
        MetadataResponsePartition {
            error_code: leader.err().unwrap_or(ErrorCode::NONE),
            partition_index: id.index,
            leader_id: leader.ok(),
            leader_epoch: Some(partition.leader_epoch),
            replica_nodes: partition.replicas.clone(),
            isr_nodes: partition.isr.clone(),
            offline_replicas: offline(image, partition),
        }
    });
    MetadataResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: is_internal(&topic.name),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

pub fn leader(image: &Image, partition: &Partition, listener: &str) -> Result<NodeId, ErrorCode> {
    let leader = partition.leader.ok_or(ErrorCode::LEADER_NOT_AVAILABLE)?;
    image.brokers[&leader]
        .listeners
        .contains_key(listener)
        .then_some(leader)
        .ok_or(ErrorCode::LISTENER_NOT_FOUND)
}

pub fn offline(image: &Image, partition: &Partition) -> Vec<NodeId> {
    partition.replicas_where(|&id| image.state_of(id) == BrokerState::Fenced)
}
