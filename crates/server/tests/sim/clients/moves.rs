//! An administrator who moves partitions.

use wire::kafka::{
    AlterPartitionReassignmentsRequest, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResource,
    IncrementalAlterableConfig, ReassignablePartition, ReassignableTopic,
};
use wire::{ErrorCode, NodeId};

use super::Client;
use crate::world::Topic;

const BROKER_RESOURCE: i8 = 4;

impl Client {
    /// With no replicas, it cancels.
    pub fn reassign(
        &self,
        topic: Topic,
        to: Option<Vec<NodeId>>,
    ) -> impl Future<Output = ErrorCode> + Send + use<> {
        let partitions = vec![ReassignablePartition { partition_index: 0, replicas: to }];
        let topics = vec![ReassignableTopic { name: topic.name.into(), partitions }];
        self.insist(
            AlterPartitionReassignmentsRequest { timeout_ms: 1000, topics, ..Default::default() },
            |it| {
                Some(it.responses[0].partitions[0].error_code)
                    .filter(|&code| code != ErrorCode::REQUEST_TIMED_OUT)
            },
        )
    }

    /// Limits every replica of the topic on one side, which is `leader` or `follower`.
    pub fn throttle(&self, topic: Topic, side: &str, rate: u64) -> impl Future<Output = ()> + Send + use<> {
        let name = format!("{side}.replication.throttled.rate");
        let configs =
            vec![IncrementalAlterableConfig { name, config_operation: 0, value: Some(rate.to_string()) }];
        let resources = vec![IncrementalAlterConfigsResource {
            resource_type: BROKER_RESOURCE,
            resource_name: String::new(),
            configs,
        }];
        let set_rate = self
            .insist(IncrementalAlterConfigsRequest { resources, validate_only: false }, |it| {
                (!it.responses[0].error_code.is_error()).then_some(())
            });
        let enlist = self.configure(topic, &format!("{side}.replication.throttled.replicas"), "*");
        async move {
            set_rate.await;
            enlist.await;
        }
    }
}
