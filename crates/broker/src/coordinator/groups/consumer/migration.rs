//! Classic members in a consumer group, so that an application can change protocol one process at a time
//! (KIP-848).
//!
//! Each classic member rebalances alone, with no leader. Its JoinGroup acts as a heartbeat, and its member
//! epoch serves as its generation.

use std::collections::BTreeSet;

use cluster::metadata::Image;
use wire::consumer_protocol::{self, Assignment, CONSUMER, Subscription};
use wire::kafka::{
    GroupHeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
    TopicPartitions,
};
use wire::{ApiError, ErrorCode, PartitionId};

use super::heartbeat::MAX_SUBSCRIPTION_BYTES;
use super::{Consumers, named};
use crate::coordinator::groups::records::{Consumer, ConsumerGroup, Interest};
use crate::coordinator::groups::refusals::{
    check_member, illegal_generation, inconsistent_protocol, rebalancing, unknown_member,
};
use crate::coordinator::groups::{Classic, Scope, Sender};

impl Consumers {
    /// Converts a classic group to a consumer group. The members keep their partitions.
    pub fn succeed(classic: &mut Classic, scope: &mut Scope) -> Result<Self, ApiError> {
        let epoch = classic.generation;
        let members = classic.members().map(|(id, it)| {
            let is_consumer = classic.protocol_type == CONSUMER;
            let subscription =
                decode_unless_empty::<Subscription>(&it.subscription).filter(|_| is_consumer)?;
            // A client-side assignor that sends user data cannot be replaced by a server-side assignor.
            let assignment = decode_unless_empty::<Assignment>(&it.assignment)
                .filter(|it| it.user_data.as_ref().is_none_or(|data| data.is_empty()))?;
            let assigned = ids(&scope.batch.image, &assignment.assigned_partitions);
            let member = Consumer {
                instance_id: it.instance_id.clone(),
                client_id: it.client_id.clone(),
                client_host: it.client_host.clone(),
                rebalance_timeout_ms: it.rebalance_timeout_ms,
                interest: interest(subscription),
                epoch,
                previous_epoch: epoch,
                target: assigned.iter().copied().collect(),
                assigned: assigned.into_iter().map(|partition| (partition, epoch)).collect(),
                classic_protocol: Some(classic.protocol.clone().unwrap_or_default()),
                classic_session_timeout_ms: it.session_timeout_ms,
                ..Consumer::default()
            };
            Some((id.clone(), member))
        });
        let members: Vec<_> = members.collect::<Option<_>>().ok_or_else(|| {
            ErrorCode::GROUP_ID_NOT_FOUND.because(format!(
                "the members of group {} use a protocol or an assignor that only the classic protocol has; stop \
                 them first, or set group.protocol=classic",
                scope.id
            ))
        })?;
        std::mem::take(classic).delete(scope);
        let mut group =
            Self { stored: ConsumerGroup { epoch, ..ConsumerGroup::default() }, ..Self::default() };
        members.into_iter().for_each(|(id, member)| group.put(scope, &id, Some(member)));
        group.raise_epoch(scope);
        group.begin(scope);
        Ok(group)
    }

    pub fn join_classic(
        &mut self,
        scope: &mut Scope,
        sender: &Sender,
        request: JoinGroupRequest,
    ) -> Result<JoinGroupResponse, ApiError> {
        let (protocol, instance) = (&request.protocols[0], &request.group_instance_id);
        let subscription = consumer_protocol::decode::<Subscription>(&protocol.metadata)
            .ok()
            .filter(|_| {
                request.protocol_type == CONSUMER && protocol.metadata.len() <= MAX_SUBSCRIPTION_BYTES
            })
            .ok_or_else(inconsistent_protocol)?;
        let mut id = request.member_id.clone();
        if id.is_empty() {
            id = sender.new_member_id(instance);
            if instance.is_none() && sender.version >= 4 {
                let error_code = ErrorCode::MEMBER_ID_REQUIRED;
                return Ok(JoinGroupResponse { error_code, member_id: id, ..Default::default() });
            }
        } else if instance.is_some() {
            check_member(&self.members, (&id, instance), |it| &it.stored.instance_id)?;
        }
        self.ensure_member(scope, &id, instance, |_| true)?;
        let owned = ids(&scope.batch.image, &subscription.owned_partitions);
        self.update(scope, &id, sender, |member| {
            (member.interest, member.rebalance_timeout_ms) =
                (interest(subscription), request.rebalance_timeout_ms);
            member.classic_protocol = Some(protocol.name.clone());
            member.classic_session_timeout_ms = request.session_timeout_ms;
        });
        self.reconcile(scope, &id, Some(&owned));
        // Restarts the rebalance timeout, within which the member must send SyncGroup.
        self.expect_action(scope, &id, false);
        self.expect_action(scope, &id, true);
        Ok(JoinGroupResponse {
            generation_id: self.members[&id].stored.epoch,
            protocol_type: Some(CONSUMER.into()),
            protocol_name: Some(protocol.name.clone()),
            member_id: id,
            ..JoinGroupResponse::default()
        })
    }

    fn hear(
        &mut self,
        scope: &mut Scope,
        who: (&str, &Option<String>),
        generation: i32,
    ) -> Result<(), ApiError> {
        check_member(&self.members, who, |it| &it.stored.instance_id)?;
        let member = &self.members[who.0].stored;
        member.classic_protocol.as_ref().ok_or_else(unknown_member)?;
        if member.epoch != generation {
            return Err(illegal_generation());
        }
        self.renew(scope, who.0);
        Ok(())
    }

    pub fn sync_classic(
        &mut self,
        scope: &mut Scope,
        request: &SyncGroupRequest,
    ) -> Result<SyncGroupResponse, ApiError> {
        let id = &request.member_id;
        self.hear(scope, (id, &request.group_instance_id), request.generation_id)?;
        self.expect_action(scope, id, false);
        let member = &self.members[id].stored;
        let each = named(&scope.batch.image, member.assigned.keys()).topic_partitions.into_iter();
        let assigned_partitions =
            each.map(|it| TopicPartitions { topic: it.topic_name, partitions: it.partitions }).collect();
        Ok(SyncGroupResponse {
            protocol_type: Some(CONSUMER.into()),
            protocol_name: member.classic_protocol.clone(),
            assignment: consumer_protocol::encode(&Assignment { assigned_partitions, user_data: None }, 0),
            ..SyncGroupResponse::default()
        })
    }

    /// Answers REBALANCE_IN_PROGRESS if joining again would bring the member nearer to its target assignment.
    pub fn heartbeat_classic(
        &mut self,
        scope: &mut Scope,
        request: &GroupHeartbeatRequest,
    ) -> Result<(), ApiError> {
        let id = &request.member_id;
        self.hear(scope, (id, &request.group_instance_id), request.generation_id)?;
        self.update_targets(scope);
        let member = &self.members[id].stored;
        let can_gain = member.target.iter().any(|it| !self.held.contains(it));
        if member.epoch == self.stored.epoch && member.revoking.is_empty() && !can_gain {
            return Ok(());
        }
        self.expect_action(scope, id, true);
        Err(rebalancing())
    }

    pub fn leave_classic(
        &mut self,
        scope: &mut Scope,
        id: &str,
        instance: &Option<String>,
    ) -> Result<(), ApiError> {
        let id =
            if id.is_empty() { self.find_instance(instance).ok_or_else(unknown_member)? } else { id.into() };
        check_member(&self.members, (&id, instance), |it| &it.stored.instance_id)?;
        self.remove(scope, &id);
        Ok(())
    }
}

/// A member that has yet to finish its first rebalance has neither a subscription nor an assignment.
fn decode_unless_empty<T: wire::Wire + Default>(bytes: &bytes::Bytes) -> Option<T> {
    if bytes.is_empty() { Some(T::default()) } else { consumer_protocol::decode(bytes).ok() }
}

fn interest(subscription: Subscription) -> Interest {
    let rack = subscription.rack_id.filter(|it| !it.is_empty());
    Interest { topics: subscription.topics, rack, ..Interest::default() }
}

/// Leaves out partitions that do not exist.
fn ids(image: &Image, topics: &[TopicPartitions]) -> BTreeSet<PartitionId> {
    let each = topics
        .iter()
        .flat_map(|it| it.partitions.iter().map(|&index| image.partition_named(&it.topic, index)));
    each.flatten().map(|(id, _)| id).collect()
}
