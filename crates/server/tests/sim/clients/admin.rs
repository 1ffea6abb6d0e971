//! An administrator's requests. Each is repeated until it has an answer.

use wire::kafka::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig, CreateTopicsRequest, DeleteTopicState,
    DeleteTopicsRequest, ElectLeadersRequest, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResource, IncrementalAlterableConfig, InitProducerIdRequest, TopicPartitions,
};
use wire::{ErrorCode, NodeId, ProducerId, Request};

use super::Client;
use crate::world::Topic;

const TOPIC_RESOURCE: i8 = 2;

impl Client {
    pub fn insist<R, T, J>(&self, request: R, judge: J) -> impl Future<Output = T> + Send + use<R, T, J>
    where
        R: Request + Send + Sync,
        R::Response: Send,
        J: Fn(R::Response) -> Option<T> + Send + Sync,
        T: Send,
    {
        let client = self.clone();
        async move {
            loop {
                match client.call(client.any_broker(), &request, client.admin_wait).await.and_then(&judge) {
                    Some(result) => return result,
                    None => client.back_off().await,
                }
            }
        }
    }

    pub fn producer_id(&self) -> impl Future<Output = ProducerId> + Send + use<> {
        self.insist(InitProducerIdRequest::default(), |it| {
            it.producer_id.filter(|_| !it.error_code.is_error())
        })
    }

    pub fn create_topic(
        &self,
        name: &str,
        replicas: &[NodeId],
        settings: &[(&str, String)],
    ) -> impl Future<Output = ()> + Send + use<> {
        let config = |(name, value): &(&str, String)| CreatableTopicConfig {
            name: (*name).into(),
            value: Some(value.clone()),
        };
        let topic = CreatableTopic {
            name: name.into(),
            num_partitions: -1,
            replication_factor: -1,
            assignments: Vec::from_iter(
                (!replicas.is_empty())
                    .then(|| CreatableReplicaAssignment { partition_index: 0, broker_ids: replicas.into() }),
            ),
            configs: settings.iter().map(config).collect(),
        };
        self.insist(
            CreateTopicsRequest { topics: vec![topic], timeout_ms: 1000, validate_only: false },
            |it| {
                [ErrorCode::NONE, ErrorCode::TOPIC_ALREADY_EXISTS]
                    .contains(&it.topics[0].error_code)
                    .then_some(())
            },
        )
    }

    pub fn delete_topic(&self, topic: Topic) -> impl Future<Output = ()> + Send + use<> {
        let topics = vec![DeleteTopicState { name: None, topic_id: topic.id.topic }];
        self.insist(DeleteTopicsRequest { topics, timeout_ms: 1000, ..Default::default() }, |it| {
            [ErrorCode::NONE, ErrorCode::UNKNOWN_TOPIC_ID].contains(&it.responses[0].error_code).then_some(())
        })
    }

    pub fn configure(
        &self,
        topic: Topic,
        name: &str,
        value: &str,
    ) -> impl Future<Output = ()> + Send + use<> {
        let set =
            IncrementalAlterableConfig { name: name.into(), config_operation: 0, value: Some(value.into()) };
        let resources = vec![IncrementalAlterConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: topic.name.into(),
            configs: vec![set],
        }];
        self.insist(IncrementalAlterConfigsRequest { resources, validate_only: false }, |it| {
            (!it.responses[0].error_code.is_error()).then_some(())
        })
    }

    pub fn elect(&self, topic: Topic, is_unclean: bool) -> impl Future<Output = ErrorCode> + Send + use<> {
        let request = ElectLeadersRequest {
            election_type: is_unclean.into(),
            topic_partitions: Some(vec![TopicPartitions { topic: topic.name.into(), partitions: vec![0] }]),
            timeout_ms: 1000,
        };
        self.insist(request, |it| {
            Some(it.replica_election_results.first()?.partition_result.first()?.error_code)
        })
    }
}
