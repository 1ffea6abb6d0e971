//! The requests about a share group that its coordinator answers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use broker::coordinator::groups::{MEMBER_BYTES, NAME_BYTES};
use cluster::metadata::Image;
use wire::kafka::*;
use wire::share::{Reset, SharePartitionSummary};
use wire::{ApiError, ErrorCode, Offset, PartitionId, Request, TopicId};

use super::admin::{operations, plain};
use super::members::sender;
use super::{ask_each, later};
use crate::api::broker::find_topic;
use crate::api::{Broker, Caller, Handler, Reply};

impl Handler<Broker> for ShareGroupHeartbeatRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<ShareGroupHeartbeatResponse> {
        let respond = |outcome: Result<_, _>| {
            let (error_code, error_message) = ApiError::fields(&outcome);
            ShareGroupHeartbeatResponse { error_code, error_message, ..outcome.unwrap_or_default() }
        };
        let names = self
            .subscribed_topic_names
            .iter()
            .flatten()
            .chain(&self.rack_id)
            .map(|name| NAME_BYTES + name.len());
        let bytes = names.sum::<usize>() + if self.member_epoch == 0 { MEMBER_BYTES } else { 0 };
        if let Err(error) = broker.subscriptions.admit(bytes).await {
            return Reply::Now(respond(Err(error)));
        }
        let (id, sender) = (self.group_id.clone(), sender(broker, caller, version, &self.member_id));
        later(
            1,
            broker.groups.ask(&id, move |groups, batch| groups.share_heartbeat(batch, &sender, self)).await,
            respond,
        )
    }
}

impl Handler<Broker> for ShareGroupDescribeRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<ShareGroupDescribeResponse> {
        let guard = caller.guard(&broker.replicas.image(), Self::NAME);
        let outcomes = ask_each(broker, plain(self.group_ids), |groups, batch, id, ()| {
            groups.describe_share_group(&batch.image, id)
        })
        .await;
        let groups = outcomes.into_iter().map(|(group_id, outcome)| {
            let (error_code, error_message) = ApiError::fields(&outcome);
            let authorized_operations = operations(&guard, self.include_authorized_operations, &group_id);
            DescribedShareGroup {
                error_code,
                error_message,
                group_id,
                authorized_operations,
                ..outcome.unwrap_or_default()
            }
        });
        Reply::Now(ShareGroupDescribeResponse { groups: groups.collect(), ..Default::default() })
    }
}

impl Handler<Broker> for DescribeShareGroupOffsetsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        _: &mut Caller,
        _: i16,
    ) -> Reply<DescribeShareGroupOffsetsResponse> {
        let questions = self.groups.into_iter().map(|asked| (asked.group_id, asked.topics));
        let questions =
            ask_each(broker, questions, |groups, _, id, topics| Ok((groups.is_share_group(id), topics)))
                .await;
        let mut groups = Vec::new();
        for (group_id, question) in questions {
            let outcome = async {
                // As in Kafka, a group that does not exist has no offsets, and no error.
                let (exists, topics) = question?;
                let summaries = if exists { broker.shares.describe(&group_id).await? } else { Vec::new() };
                Ok(offsets(&broker.replicas.image(), topics, summaries))
            };
            let outcome = outcome.await;
            let (error_code, error_message) = ApiError::fields(&outcome);
            groups.push(ShareGroupOffsets {
                group_id,
                topics: outcome.unwrap_or_default(),
                error_code,
                error_message,
            });
        }
        Reply::Now(DescribeShareGroupOffsetsResponse { groups, ..Default::default() })
    }
}

fn offsets(
    image: &Image,
    asked: Option<Vec<ShareOffsetsQuestionTopic>>,
    summaries: Vec<SharePartitionSummary>,
) -> Vec<ShareTopicOffsets> {
    let summaries = BTreeMap::from_iter(summaries.into_iter().map(|summary| (summary.partition, summary)));
    let mut wanted = BTreeMap::<String, BTreeSet<i32>>::new();
    match asked {
        Some(asked) => {
            asked.into_iter().for_each(|it| wanted.entry(it.topic_name).or_default().extend(it.partitions))
        }
        None => {
            for (id, topic) in summaries.keys().filter_map(|id| Some((id, image.topics.get(&id.topic)?))) {
                wanted.entry(topic.name.clone()).or_default().insert(id.index);
            }
        }
    }
    let of_topic = |(topic_name, indexes): (String, BTreeSet<i32>)| {
        let topic_id = find_topic(image, &topic_name, TopicId::ZERO).unwrap_or_default();
        let partitions = indexes.into_iter().map(|partition_index| {
            let summary = summaries.get(&PartitionId { topic: topic_id, index: partition_index });
            SharePartitionOffset {
                partition_index,
                start_offset: summary.map(|summary| summary.start),
                leader_epoch: summary.and_then(|summary| summary.leader_epoch),
                lag: summary.and_then(SharePartitionSummary::lag).unwrap_or(-1),
                ..Default::default()
            }
        });
        ShareTopicOffsets { partitions: partitions.collect(), topic_name, topic_id }
    };
    wanted.into_iter().map(of_topic).collect()
}

impl Handler<Broker> for AlterShareGroupOffsetsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<AlterShareGroupOffsetsResponse> {
        let (image, mut starts) = (broker.replicas.image(), BTreeMap::new());
        let mut of_topic = |NewShareOffsets { topic_name, partitions }| {
            let partitions =
                partitions.into_iter().map(|NewShareOffset { partition_index, start_offset }| {
                    let outcome = match image.partition_named(&topic_name, partition_index) {
                        Ok(_) if start_offset < Offset(0) => {
                            Err(ErrorCode::INVALID_REQUEST.because("an offset is 0 or more"))
                        }
                        Ok((id, _)) => Ok(starts.insert(id, (start_offset, None))),
                        Err(_) => {
                            Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because("there is no such partition"))
                        }
                    };
                    let (error_code, error_message) = ApiError::fields(&outcome);
                    AlteredSharePartition { partition_index, error_code, error_message }
                });
            let topic_id = find_topic(&image, &topic_name, TopicId::ZERO).unwrap_or_default();
            AlteredShareTopic { partitions: partitions.collect(), topic_name, topic_id }
        };
        let responses = self.topics.into_iter().map(&mut of_topic).collect();
        let reset = Reset { starts: starts.into_iter().collect(), is_mirrored: false };
        let outcome = broker.shares.reset(&self.group_id, reset).await.map(|_| responses);
        if outcome.is_ok() {
            caller.audit(format_args!("did reset the offsets of Group {:?}", self.group_id));
        }
        let (error_code, error_message) = ApiError::fields(&outcome);
        let responses = outcome.unwrap_or_default();
        Reply::Now(AlterShareGroupOffsetsResponse {
            throttle_time_ms: 0,
            error_code,
            error_message,
            responses,
        })
    }
}

impl Handler<Broker> for DeleteShareGroupOffsetsRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        _: i16,
    ) -> Reply<DeleteShareGroupOffsetsResponse> {
        let (image, mut topics) = (broker.replicas.image(), BTreeSet::new());
        let of_topic = |DoomedShareTopic { topic_name }| {
            let found = find_topic(&image, &topic_name, TopicId::ZERO)
                .map_err(|code| code.because("there is no such topic"));
            topics.extend(found.clone());
            let (error_code, error_message) = ApiError::fields(&found);
            DeletedShareTopic { topic_name, topic_id: found.unwrap_or_default(), error_code, error_message }
        };
        let responses = self.topics.into_iter().map(of_topic).collect();
        let outcome = broker
            .shares
            .delete_offsets(&self.group_id, topics.into_iter().collect())
            .await
            .map(|()| responses);
        if outcome.is_ok() {
            caller.audit(format_args!("did Delete on the offsets of Group {:?}", self.group_id));
        }
        let (error_code, error_message) = ApiError::fields(&outcome);
        let responses = outcome.unwrap_or_default();
        Reply::Now(DeleteShareGroupOffsetsResponse {
            throttle_time_ms: 0,
            error_code,
            error_message,
            responses,
        })
    }
}
