//! Authorization of requests that write, read or measure records.

use cluster::security::Operation::*;
use cluster::security::{Guard, Resource};
use wire::batch::Batch;
use wire::kafka::*;
use wire::{ErrorCode, Records};

use super::{Authorization, Authorized, adding, sift};

impl Authorized for ProduceRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let is_transactional = |it: &PartitionProduceData| {
            let Records::Memory(bytes) = &it.records else { return false };
            Batch::first(bytes).is_ok_and(|batch| batch.is_some_and(|it| it.header.is_transactional))
        };
        let transaction = match &self.transactional_id {
            _ if !self.topic_data.iter().flat_map(|it| &it.partition_data).any(is_transactional) => Ok(()),
            Some(id) => guard.check(Write, Resource::TransactionalId, id),
            None => Err(guard.deny(Write, Resource::TransactionalId, "")),
        };
        let refuse = |TopicProduceData { name, topic_id, partition_data }, error_code| {
            let refuse = |it: &PartitionProduceData| PartitionProduceResponse {
                index: it.index,
                error_code,
                ..Default::default()
            };
            TopicProduceResponse {
                name,
                topic_id,
                partition_responses: partition_data.iter().map(refuse).collect(),
            }
        };
        let judge = |it: &TopicProduceData| {
            transaction.and_then(|()| guard.check_topic(Write, &it.name, it.topic_id))
        };
        adding(sift(&mut self.topic_data, judge, refuse), |it| &mut it.responses)
    }
}

impl Authorized for FetchRequest {
    /// A fetch session holds partitions that the request does not name, so the handler checks Read on the
    /// topic at each read.
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let poses_as_follower = self.replica_id.or(self.replica_state.replica_id).is_some();
        if !poses_as_follower || guard.check_privilege(ClusterAction).is_ok() {
            return Authorization::LeaveToHandler;
        }
        let error_code = ErrorCode::TOPIC_AUTHORIZATION_FAILED;
        let refuse = |it: &FetchPartition| PartitionData {
            partition_index: it.partition,
            error_code,
            ..Default::default()
        };
        let responses = self.topics.drain(..).map(|FetchTopic { topic, topic_id, partitions }| {
            FetchableTopicResponse { topic, topic_id, partitions: partitions.iter().map(refuse).collect() }
        });
        Authorization::Refuse(FetchResponse { responses: responses.collect(), ..Default::default() })
    }
}

impl Authorized for ListOffsetsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refuse = |ListOffsetsTopic { name, partitions }, error_code| {
            let indexes = partitions.iter().map(|it| it.partition_index);
            let refuse = |partition_index| ListOffsetsPartitionResponse {
                partition_index,
                error_code,
                ..Default::default()
            };
            ListOffsetsTopicResponse { name, partitions: indexes.map(refuse).collect() }
        };
        adding(sift(&mut self.topics, |it| guard.check(Describe, Resource::Topic, &it.name), refuse), |it| {
            &mut it.topics
        })
    }
}

impl Authorized for OffsetForLeaderEpochRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refuse = |OffsetForLeaderTopic { topic, partitions }, error_code| {
            let refuse = |partition| EpochEndOffset { partition, error_code, ..Default::default() };
            OffsetForLeaderTopicResult {
                topic,
                partitions: partitions.iter().map(|it| refuse(it.partition)).collect(),
            }
        };
        adding(sift(&mut self.topics, |it| guard.check(Describe, Resource::Topic, &it.topic), refuse), |it| {
            &mut it.topics
        })
    }
}

impl Authorized for DeleteRecordsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refuse = |DeleteRecordsTopic { name, partitions }, error_code| {
            let refuse = |partition_index| DeleteRecordsPartitionResult {
                partition_index,
                low_watermark: None,
                error_code,
            };
            DeleteRecordsTopicResult {
                name,
                partitions: partitions.iter().map(|it| refuse(it.partition_index)).collect(),
            }
        };
        adding(sift(&mut self.topics, |it| guard.check(Delete, Resource::Topic, &it.name), refuse), |it| {
            &mut it.topics
        })
    }
}

impl Authorized for DescribeProducersRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refuse = |DescribeProducersTopic { name, partition_indexes }, error_code| {
            let refuse = |partition_index| DescribeProducersPartitionResult {
                partition_index,
                error_code,
                ..Default::default()
            };
            DescribeProducersTopicResult {
                name,
                partitions: partition_indexes.into_iter().map(refuse).collect(),
            }
        };
        adding(sift(&mut self.topics, |it| guard.check(Read, Resource::Topic, &it.name), refuse), |it| {
            &mut it.topics
        })
    }
}
