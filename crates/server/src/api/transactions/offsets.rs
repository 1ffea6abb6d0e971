//! Committing a group's offsets in a transaction.

use std::sync::Arc;

use broker::coordinator::partition_of;
use cluster::metadata::OFFSETS_TOPIC;
use wire::kafka::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, OffsetCommitRequest, OffsetCommitRequestPartition,
    OffsetCommitRequestTopic, TxnOffsetCommitRequest, TxnOffsetCommitResponse, TxnOffsetCommitResponseTopic,
};
use wire::peer::{Identity, NamedPartition, VerifyTransactionRequest};
use wire::{ApiError, ErrorCode, platform};

use super::verification::verify_locally;
use super::{abortable_as_known, fenced_as_known, verify_transaction};
use crate::api::find_coordinator::create_if_missing;
use crate::api::groups::refuse_commit;
use crate::api::{Broker, Caller, Handler, Reply};

/// The partition of `__consumer_offsets` that holds the group's offsets.
async fn home_of(broker: &Broker, caller: &Caller, group: &str) -> Result<NamedPartition, ApiError> {
    create_if_missing(broker, caller, OFFSETS_TOPIC).await?;
    let count = broker.replicas.image().topics_by_name.get(OFFSETS_TOPIC).map(|it| it.partitions);
    let unborn = || ErrorCode::COORDINATOR_NOT_AVAILABLE.because(format!("{OFFSETS_TOPIC} is being created"));
    Ok((OFFSETS_TOPIC.into(), partition_of(group, count.ok_or_else(unborn)?)))
}

impl Handler<Broker> for AddOffsetsToTxnRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<AddOffsetsToTxnResponse> {
        let Self { transactional_id, producer_id: id, producer_epoch: epoch, group_id } = self;
        let added = async {
            let (producer, partitions) =
                (Identity { id, epoch }, vec![home_of(broker, caller, &group_id).await?]);
            verify_locally(
                broker,
                VerifyTransactionRequest {
                    transactional_id,
                    producer,
                    partitions,
                    may_add: true,
                    ..Default::default()
                },
            )
            .await
        };
        let error_code = fenced_as_known(ApiError::fields(&added.await).0, version >= 2);
        caller.last_step_at = platform::now();
        Reply::Now(AddOffsetsToTxnResponse { throttle_time_ms: 0, error_code })
    }
}

impl Handler<Broker> for TxnOffsetCommitRequest {
    async fn handle(
        mut self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<TxnOffsetCommitResponse> {
        let transactional_id = std::mem::take(&mut self.transactional_id);
        let producer = Identity { id: self.producer_id, epoch: self.producer_epoch };
        let request = Arc::new(plain_commit(self));
        let is_older_protocol = version < 5;
        let sent_after = caller.last_step_at;
        let committed = async {
            let (partitions, own) =
                (vec![home_of(broker, caller, &request.group_id).await?], request.clone());
            let asked = VerifyTransactionRequest {
                transactional_id,
                producer,
                partitions,
                may_add: !is_older_protocol,
                ..Default::default()
            };
            let verified = (
                producer.id,
                verify_transaction(broker, asked, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS).await?,
            );
            let answer = broker.groups.ask(&request.group_id, move |groups, batch| {
                if is_older_protocol {
                    groups.check_not_delayed(producer.id, sent_after)?;
                }
                groups.commit_in_transaction(batch, verified, &own, version)
            });
            answer.await.await
        };
        let refuse = |error: ApiError| refuse_commit(&request, abortable_as_known(error.code, version >= 4));
        let topics = committed.await.unwrap_or_else(refuse).into_iter().map(|it| {
            TxnOffsetCommitResponseTopic { name: it.name, topic_id: it.topic_id, partitions: it.partitions }
        });
        caller.last_step_at = platform::now();
        Reply::Now(TxnOffsetCommitResponse { throttle_time_ms: 0, topics: topics.collect() })
    }
}

fn plain_commit(request: TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| OffsetCommitRequestPartition {
            partition_index: it.partition_index,
            committed_offset: it.committed_offset,
            committed_leader_epoch: it.committed_leader_epoch,
            committed_metadata: it.committed_metadata,
        });
        OffsetCommitRequestTopic {
            name: topic.name,
            topic_id: topic.topic_id,
            partitions: partitions.collect(),
        }
    });
    OffsetCommitRequest {
        group_id: request.group_id,
        generation_id_or_member_epoch: request.generation_id,
        member_id: request.member_id,
        group_instance_id: request.group_instance_id,
        topics: topics.collect(),
        ..Default::default()
    }
}
