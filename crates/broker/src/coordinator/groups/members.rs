//! Routes each member's request to the classic or consumer group of that id. A join can convert the group.

use wire::kafka::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, GroupHeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, MemberIdentity, MemberResponse, SyncGroupRequest, SyncGroupResponse,
};
use wire::{ApiError, ErrorCode};

use super::refusals::{check_id, inconsistent_protocol, not_found, unknown_member};
use super::{Classic, Consumers, Groups, Members, Sender, consumer, millis};
use crate::coordinator::{Promise, WriteBatch};

impl Groups {
    pub fn join(
        &mut self,
        batch: &mut WriteBatch,
        sender: &Sender,
        mut request: JoinGroupRequest,
        promise: Promise<JoinGroupResponse>,
    ) {
        if let Err(error) = self.check_join(&request) {
            return batch.answer(promise, Err(error));
        }
        if request.rebalance_timeout_ms < 0 {
            request.rebalance_timeout_ms = request.session_timeout_ms;
        }
        self.with(&request.group_id.clone(), batch, |group, scope| {
            // An empty group takes the protocol of the first member to join.
            if let Members::Consumers(former) = &group.members
                && former.is_empty()
            {
                let mut classic = Classic::default();
                classic.changed_ms = former.stored.changed_ms;
                group.members.delete(scope);
                group.members = Members::Classic(classic);
            }
            match &mut group.members {
                Members::Classic(group) => group.join(scope, sender, request, promise),
                Members::Consumers(group) => {
                    let outcome = group.join_classic(scope, sender, request);
                    scope.batch.answer(promise, outcome);
                }
            }
        });
    }

    fn check_join(&self, request: &JoinGroupRequest) -> Result<(), ApiError> {
        check_id(&request.group_id)?;
        if request.session_timeout_ms < 0
            || !self.config.session_timeouts.contains(&millis(request.session_timeout_ms))
        {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT
                .because(format!("session.timeout.ms must be within {:?}", self.config.session_timeouts)));
        }
        if request.protocol_type.is_empty()
            || request.protocols.is_empty()
            || self.shares.contains(&request.group_id)
        {
            return Err(inconsistent_protocol());
        }
        self.check_room(&request.group_id)
    }

    pub fn sync(
        &mut self,
        batch: &mut WriteBatch,
        request: SyncGroupRequest,
        promise: Promise<SyncGroupResponse>,
    ) {
        if let Err(error) = check_id(&request.group_id) {
            return batch.answer(promise, Err(error));
        }
        self.with(&request.group_id.clone(), batch, |group, scope| match &mut group.members {
            Members::Classic(group) => group.sync(scope, request, promise),
            Members::Consumers(group) => {
                let outcome = group.sync_classic(scope, &request);
                scope.batch.answer(promise, outcome);
            }
        });
    }

    pub fn heartbeat(
        &mut self,
        batch: &mut WriteBatch,
        request: &GroupHeartbeatRequest,
    ) -> Result<(), ApiError> {
        check_id(&request.group_id)?;
        self.with(&request.group_id, batch, |group, scope| match &mut group.members {
            Members::Classic(group) => group.heartbeat(scope, request),
            Members::Consumers(group) => group.heartbeat_classic(scope, request),
        })
    }

    /// LeaveGroup. An administrator names a static member by its instance id alone.
    pub fn leave(
        &mut self,
        batch: &mut WriteBatch,
        id: &str,
        leaving: Vec<MemberIdentity>,
    ) -> Result<Vec<MemberResponse>, ApiError> {
        check_id(id)?;
        self.with(id, batch, |group, scope| {
            group.check_exists(id).map_err(|_| unknown_member())?;
            let leave = |MemberIdentity { member_id, group_instance_id, .. }| {
                let outcome = match &mut group.members {
                    Members::Classic(group) => group.leave(scope, &member_id, &group_instance_id),
                    Members::Consumers(group) => group.leave_classic(scope, &member_id, &group_instance_id),
                };
                MemberResponse { member_id, group_instance_id, error_code: ApiError::fields(&outcome).0 }
            };
            let responses = leaving.into_iter().map(leave).collect();
            if let Members::Classic(group) = &mut group.members {
                group.advance(scope);
            }
            Ok(responses)
        })
    }

    pub fn consumer_heartbeat(
        &mut self,
        batch: &mut WriteBatch,
        sender: &Sender,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        consumer::check_heartbeat(&request, sender.version)?;
        self.check_room(&request.group_id)?;
        self.with(&request.group_id.clone(), batch, |group, scope| {
            if let Members::Classic(classic) = &mut group.members {
                match request.member_epoch {
                    0 => group.members = Members::Consumers(Consumers::succeed(classic, scope)?),
                    // The member has outlived its group. This error makes the member join again.
                    1.. => return Err(unknown_member()),
                    _ => return Err(not_found(scope.id)),
                }
            }
            let Members::Consumers(group) = &mut group.members else { unreachable!("it has become one") };
            group.heartbeat(scope, sender, request)
        })
    }
}
