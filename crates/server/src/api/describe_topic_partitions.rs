use std::collections::BTreeSet;
use std::sync::Arc;

use cluster::metadata::{Image, Partition, check_topic_name, is_internal};
use cluster::security::{Operation, Resource};
use wire::kafka::{
    Cursor, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse as Response,
    DescribeTopicPartitionsResponsePartition as PartitionAnswer,
    DescribeTopicPartitionsResponseTopic as TopicAnswer,
};
use wire::{ErrorCode, Request};

use super::{Broker, Caller, Handler, Reply, metadata};

impl Handler<Broker> for DescribeTopicPartitionsRequest {
    async fn handle(self, broker: &Arc<Broker>, caller: &mut Caller, _: i16) -> Reply<Response> {
        let (image, mut response) = (broker.replicas.image(), Response::default());
        let mut names: BTreeSet<_> = self.topics.iter().map(|it| &it.name).collect();
        let refusal = |name: &String, error_code| TopicAnswer {
            error_code,
            name: Some(name.clone()),
            ..Default::default()
        };
        let is_astray =
            |it: &Cursor| it.partition_index < 0 || !names.is_empty() && !names.contains(&it.topic_name);
        if self.cursor.as_ref().is_some_and(is_astray) {
            response.topics =
                names.into_iter().map(|name| refusal(name, ErrorCode::INVALID_REQUEST)).collect();
            return Reply::Now(response);
        }
        let guard = caller.guard(&image, Self::NAME);
        if names.is_empty() {
            names.extend(image.topics_by_name.keys().filter(|name| guard.sees(name)));
        }
        let from = self.cursor.clone().unwrap_or_default();
        let mut room =
            (self.response_partition_limit.max(1) as usize).min(broker.config.max_partitions_per_describe);
        for name in names.into_iter().filter(|&name| *name >= from.topic_name) {
            if let Err(code) = guard.check(Operation::Describe, Resource::Topic, name) {
                response.topics.push(refusal(name, code));
                continue;
            }
            let Some(topic) = image.topics_by_name.get(name) else {
                let is_valid = check_topic_name(name).is_ok();
                let code = if is_valid {
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                } else {
                    ErrorCode::INVALID_TOPIC_EXCEPTION
                };
                response.topics.push(refusal(name, code));
                continue;
            };
            let first = if *name == from.topic_name { from.partition_index } else { 0 };
            let mut rest = image.partitions_of(topic.id).skip(first as usize);
            if room > 0 {
                let partitions: Vec<_> = rest
                    .by_ref()
                    .take(room)
                    .map(|(id, it)| describe(&image, id.index, it, &caller.listener))
                    .collect();
                room -= partitions.len();
                response.topics.push(TopicAnswer {
                    name: Some(name.clone()),
                    topic_id: topic.id,
                    is_internal: is_internal(name),
                    partitions,
                    topic_authorized_operations: guard.operations(Resource::Topic, name),
                    ..TopicAnswer::default()
                });
            }
            if let Some((next, _)) = rest.next() {
                response.next_cursor = Some(Cursor { topic_name: name.clone(), partition_index: next.index });
                break;
            }
        }
        Reply::Now(response)
    }
}

fn describe(image: &Image, partition_index: i32, partition: &Partition, listener: &str) -> PartitionAnswer {
    PartitionAnswer {
        error_code: ErrorCode::NONE,
        partition_index,
        leader_id: metadata::leader(image, partition, listener).ok(),
        leader_epoch: Some(partition.leader_epoch),
        replica_nodes: partition.replicas.clone(),
        isr_nodes: partition.isr.clone(),
        eligible_leader_replicas: Some(partition.elr.clone()),
        last_known_elr: Some(partition.last_known.clone()),
        offline_replicas: metadata::offline(image, partition),
    }
}
