//! Authorization of requests about producer ids and transactions.

use cluster::security::Operation::*;
use cluster::security::{Guard, Resource};
use wire::ErrorCode;
use wire::kafka::*;

use super::groups::refuse_all;
use super::{Authorization, Authorized, Verdict, adding, amend, sift, unless, whole};

whole! { |request, guard|
    InitProducerIdRequest => match &request.transactional_id {
        Some(id) => check_owner(guard, id),
        None if guard.allows_any(Write, Resource::Topic) => Ok(()),
        None => guard.check_cluster(IdempotentWrite),
    };
    AddOffsetsToTxnRequest => check_committer(guard, &request.transactional_id, &request.group_id);
    EndTxnRequest => check_owner(guard, &request.transactional_id);
}

fn check_owner(guard: &Guard, id: &str) -> Verdict {
    guard.check(Write, Resource::TransactionalId, id)
}

fn check_committer(guard: &Guard, id: &str, group: &str) -> Verdict {
    check_owner(guard, id)?;
    guard.check(Read, Resource::Group, group)
}

impl Authorized for AddPartitionsToTxnRequest {
    fn authorize(&mut self, guard: &Guard, version: i16) -> Authorization<Self::Response> {
        // In Kafka only brokers send these versions.
        if version >= 4 {
            let refuse = |error_code| AddPartitionsToTxnResponse { error_code, ..Default::default() };
            return unless(guard.check_privilege(ClusterAction), refuse);
        }
        let (owner, topics) =
            (check_owner(guard, &self.v3_and_below_transactional_id), &self.v3_and_below_topics);
        let verdicts = Vec::from_iter(
            topics.iter().map(|it| owner.and_then(|()| guard.check(Write, Resource::Topic, &it.name))),
        );
        unless(verdicts.iter().copied().fold(owner, Result::and), |_| {
            let results = topics.iter().zip(&verdicts).map(|(topic, verdict)| {
                let partition_error_code = verdict.err().unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED);
                let refuse = |&partition_index: &i32| AddPartitionsToTxnPartitionResult {
                    partition_index,
                    partition_error_code,
                };
                AddPartitionsToTxnTopicResult {
                    name: topic.name.clone(),
                    results_by_partition: topic.partitions.iter().map(refuse).collect(),
                }
            });
            AddPartitionsToTxnResponse {
                results_by_topic_v3_and_below: results.collect(),
                ..Default::default()
            }
        })
    }
}

impl Authorized for TxnOffsetCommitRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let committer = check_committer(guard, &self.transactional_id, &self.group_id);
        let topics = sift(
            &mut self.topics,
            |it| committer.and_then(|()| guard.check_topic(Read, &it.name, it.topic_id)),
            |TxnOffsetCommitRequestTopic { name, topic_id, partitions }, code| {
                let partitions = refuse_all(partitions.iter().map(|it| it.partition_index), code);
                TxnOffsetCommitResponseTopic { name, topic_id, partitions }
            },
        );
        if self.topics.is_empty() {
            return Authorization::Refuse(TxnOffsetCommitResponse { throttle_time_ms: 0, topics });
        }
        adding(topics, |it| &mut it.topics)
    }
}

impl Authorized for WriteTxnMarkersRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let verdict =
            if guard.allows_on_cluster(ClusterAction) { Ok(()) } else { guard.check_cluster(Alter) };
        let refuse = |marker: WritableTxnMarker, code| {
            let topics = marker.topics.into_iter().map(|it| WritableTxnMarkerTopicResult {
                name: it.name,
                partitions: refuse_all(it.partition_indexes.into_iter(), code),
            });
            WritableTxnMarkerResult { producer_id: marker.producer_id, topics: topics.collect() }
        };
        adding(sift(&mut self.markers, |_| verdict, refuse), |it| &mut it.markers)
    }
}

impl Authorized for DescribeTransactionsRequest {
    fn authorize(&mut self, guard: &Guard, _: i16) -> Authorization<Self::Response> {
        let refused = sift(
            &mut self.transactional_ids,
            |id| guard.check(Describe, Resource::TransactionalId, id),
            |transactional_id, error_code| DescribedTransaction {
                transactional_id,
                error_code,
                ..Default::default()
            },
        );
        amend(|response: &mut DescribeTransactionsResponse, guard| {
            response
                .transaction_states
                .iter_mut()
                .for_each(|it| it.topics.retain(|it| guard.sees(&it.topic)));
            response.transaction_states.extend(refused);
        })
    }
}

impl Authorized for ListTransactionsRequest {
    fn authorize(&mut self, _: &Guard, _: i16) -> Authorization<Self::Response> {
        amend(|response: &mut ListTransactionsResponse, guard| {
            response
                .transaction_states
                .retain(|it| guard.allows(Describe, Resource::TransactionalId, &it.transactional_id));
        })
    }
}
