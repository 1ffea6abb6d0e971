//! What members send to join, stay in and leave a group.

use std::sync::Arc;

use broker::coordinator::groups::{MEMBER_BYTES, NAME_BYTES, Sender, Viewer};
use wire::kafka::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, GroupHeartbeatRequest,
    GroupHeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    MemberIdentity, SyncGroupRequest, SyncGroupResponse,
};
use wire::{ApiError, Uuid};

use super::later;
use crate::api::{Broker, Caller, Handler, Reply};

pub(super) fn sender(broker: &Broker, caller: &Caller, version: i16, member_id: &str) -> Sender {
    Sender {
        client_id: caller.client_id.clone(),
        // Kafka's tools print the host with a leading slash.
        client_host: format!("/{}", caller.host),
        version,
        nonce: if member_id.is_empty() { Uuid::random(&*broker.platform.host) } else { Uuid::ZERO },
        viewer: match caller.is_bound {
            true => Viewer {
                principal: caller.principal.as_str().into(),
                host: caller.host.to_string(),
                sees_unlisted: caller.listener_security.policy.acls.allows_unlisted,
            },
            false => Viewer::default(),
        },
    }
}

impl Handler<Broker> for JoinGroupRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<JoinGroupResponse> {
        let (id, member_id) = (self.group_id.clone(), self.member_id.clone());
        let protocols = self.protocols.iter().map(|it| NAME_BYTES + it.name.len() + it.metadata.len());
        if let Err(error) = broker.subscriptions.admit(MEMBER_BYTES + protocols.sum::<usize>()).await {
            return Reply::Now(JoinGroupResponse { error_code: error.code, member_id, ..Default::default() });
        }
        let sender = sender(broker, caller, version, &member_id);
        let answer = broker
            .groups
            .submit(&id, move |groups, batch, promise| groups.join(batch, &sender, self, promise));
        later(1, answer.await, |outcome| {
            outcome.unwrap_or_else(|error| JoinGroupResponse {
                error_code: error.code,
                member_id,
                ..Default::default()
            })
        })
    }
}

impl Handler<Broker> for SyncGroupRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<SyncGroupResponse> {
        let bytes = self.assignments.iter().map(|it| it.assignment.len()).sum();
        if let Err(error) = broker.subscriptions.admit(bytes).await {
            return Reply::Now(SyncGroupResponse { error_code: error.code, ..Default::default() });
        }
        let id = self.group_id.clone();
        let answer = broker.groups.submit(&id, |groups, batch, promise| groups.sync(batch, self, promise));
        later(1, answer.await, |outcome| {
            outcome.unwrap_or_else(|error| SyncGroupResponse { error_code: error.code, ..Default::default() })
        })
    }
}

impl Handler<Broker> for GroupHeartbeatRequest {
    async fn handle(self, broker: &Arc<Broker>, _: &mut Caller, _: i16) -> Reply<GroupHeartbeatResponse> {
        let id = self.group_id.clone();
        let answer = broker.groups.ask(&id, move |groups, batch| groups.heartbeat(batch, &self));
        later(1, answer.await, |outcome| GroupHeartbeatResponse {
            error_code: ApiError::fields(&outcome).0,
            ..Default::default()
        })
    }
}

impl Handler<Broker> for LeaveGroupRequest {
    async fn handle(
        mut self,
        broker: &Arc<Broker>,
        _: &mut Caller,
        version: i16,
    ) -> Reply<LeaveGroupResponse> {
        if version < 3 {
            self.members = vec![MemberIdentity { member_id: self.member_id, ..Default::default() }];
        }
        let (id, count) = (self.group_id.clone(), self.members.len());
        let answer =
            broker.groups.ask(&id, move |groups, batch| groups.leave(batch, &self.group_id, self.members));
        later(count, answer.await, move |outcome| match outcome {
            Ok(only) if version < 3 => {
                LeaveGroupResponse { error_code: only[0].error_code, ..Default::default() }
            }
            Ok(members) => LeaveGroupResponse { members, ..Default::default() },
            Err(error) => LeaveGroupResponse { error_code: error.code, ..Default::default() },
        })
    }
}

impl Handler<Broker> for ConsumerGroupHeartbeatRequest {
    async fn handle(
        self,
        broker: &Arc<Broker>,
        caller: &mut Caller,
        version: i16,
    ) -> Reply<ConsumerGroupHeartbeatResponse> {
        let names = self.subscribed_topic_names.iter().flatten().chain(&self.subscribed_topic_regex);
        let bytes = names.map(|it| NAME_BYTES + it.len()).sum::<usize>()
            + if self.member_epoch == 0 { MEMBER_BYTES } else { 0 };
        if let refused @ Err(_) = broker.subscriptions.admit(bytes).await {
            let (error_code, error_message) = ApiError::fields(&refused);
            return Reply::Now(ConsumerGroupHeartbeatResponse {
                error_code,
                error_message,
                ..Default::default()
            });
        }
        let (id, sender) = (self.group_id.clone(), sender(broker, caller, version, &self.member_id));
        let answer =
            broker.groups.ask(&id, move |groups, batch| groups.consumer_heartbeat(batch, &sender, self));
        later(1, answer.await, |outcome| {
            let (error_code, error_message) = ApiError::fields(&outcome);
            ConsumerGroupHeartbeatResponse { error_code, error_message, ..outcome.unwrap_or_default() }
        })
    }
}
