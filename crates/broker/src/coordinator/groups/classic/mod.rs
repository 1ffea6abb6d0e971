//! A classic group. A rebalance has two halves: all members join, then their leader's assignment is
//! handed out. Only the outcome is stored, so a failover in the middle starts the rebalance again.

mod join;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use wire::ApiError;
use wire::consumer_protocol::{self, CONSUMER};
use wire::kafka::{
    DescribedGroup, DescribedGroupMember, GroupHeartbeatRequest, JoinGroupRequestProtocol, JoinGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};

use super::records::{ClassicGroup, ClassicMember, Stored};
use super::refusals::{
    check_member, illegal_generation, inconsistent_protocol, rebalancing, too_large, unknown_member,
};
use super::{MAX_GROUP_BYTES, Scope, millis};
use crate::coordinator::Promise;

#[derive(Default)]
pub struct Classic {
    pub protocol_type: String,
    pub generation: i32,
    pub protocol: Option<String>,
    pub changed_ms: i64,
    leader: Option<String>,
    phase: Phase,
    members: BTreeMap<String, Member>,
    /// Member ids that were given out with MEMBER_ID_REQUIRED, and the deadline for joining with each.
    invited: BTreeMap<String, Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    Joining {
        deadline: Instant,
        /// A group that was empty waits a little for more members.
        not_before: Option<Instant>,
    },
    Syncing,
    Stable,
}

#[derive(Default)]
struct Member {
    stored: ClassicMember,
    /// In the member's order of preference.
    protocols: Vec<JoinGroupRequestProtocol>,
    join: Option<Promise<JoinGroupResponse>>,
    sync: Option<Promise<SyncGroupResponse>>,
    session_ends: Option<Instant>,
    /// Set until the member has sent SyncGroup for this generation.
    must_sync_by: Option<Instant>,
    /// The member was loaded from the log, and has sent nothing since.
    is_unheard: bool,
}

impl Member {
    fn renew(&mut self, scope: &mut Scope) {
        self.session_ends = Some(scope.after(millis(self.stored.session_timeout_ms)));
    }

    fn refuse_waiting(&mut self, scope: &mut Scope, error: &ApiError) {
        if let Some(promise) = self.join.take() {
            scope.batch.answer(promise, Err(error.clone()));
        }
        if let Some(promise) = self.sync.take() {
            scope.batch.answer(promise, Err(error.clone()));
            self.renew(scope);
        }
    }
}

impl Classic {
    pub fn member_bytes(&self) -> usize {
        let of_member = |it: &Member| {
            let protocols =
                it.protocols.iter().map(|it| super::NAME_BYTES + it.name.len() + it.metadata.len());
            super::MEMBER_BYTES + protocols.sum::<usize>() + it.stored.assignment.len()
        };
        self.members.values().map(of_member).sum()
    }

    pub fn restored(stored: Option<ClassicGroup>) -> Self {
        let Some(ClassicGroup { protocol_type, generation, protocol, leader, changed_ms, members }) = stored
        else {
            return Self::default();
        };
        let member = |(id, stored): (String, ClassicMember)| {
            let (name, metadata) = (protocol.clone().unwrap_or_default(), stored.subscription.clone());
            (
                id,
                Member {
                    stored,
                    protocols: vec![JoinGroupRequestProtocol { name, metadata }],
                    is_unheard: true,
                    ..Member::default()
                },
            )
        };
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable };
        let members = members.into_iter().map(member).collect();
        Self {
            protocol_type,
            generation,
            protocol,
            changed_ms,
            leader,
            phase,
            members,
            invited: BTreeMap::new(),
        }
    }

    fn store(&mut self, scope: &mut Scope) {
        self.changed_ms = scope.batch.now_ms;
        let stored = ClassicGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            changed_ms: self.changed_ms,
            members: self.members().map(|(id, member)| (id.clone(), member.clone())).collect(),
        };
        ClassicGroup::write_under(&scope.id.into(), Some(&stored), scope.batch);
    }

    /// Deletes the group. Members with a waiting JoinGroup or SyncGroup are told to join again.
    pub fn delete(mut self, scope: &mut Scope) {
        self.members.values_mut().for_each(|member| member.refuse_waiting(scope, &rebalancing()));
        if self.generation > 0 {
            ClassicGroup::write_under(&scope.id.into(), None, scope.batch);
        }
    }

    pub fn members(&self) -> impl Iterator<Item = (&String, &ClassicMember)> {
        self.members.iter().map(|(id, member)| (id, &member.stored))
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn is_rebalancing(&self) -> bool {
        !matches!(self.phase, Phase::Empty | Phase::Stable)
    }

    pub fn is_blank(&self) -> bool {
        self.is_empty() && self.generation == 0 && self.invited.is_empty()
    }

    pub fn begin(&mut self, scope: &mut Scope) {
        self.members.values_mut().for_each(|member| member.renew(scope));
    }

    pub fn wake(&mut self, scope: &mut Scope) {
        self.invited.retain(|_, deadline| !scope.has_passed(*deadline));
        let mut is_late = |deadline: Option<Instant>| deadline.is_some_and(|it| scope.has_passed(it));
        let is_gone = |(_, it): &(&String, &Member)| {
            it.join.is_none() && it.sync.is_none() && (is_late(it.session_ends) || is_late(it.must_sync_by))
        };
        for id in Vec::from_iter(self.members.iter().filter(is_gone).map(|(id, _)| id.clone())) {
            tracing::info!(
                "group {:?}: member {id:?} was removed, because it did not answer in time",
                scope.id
            );
            self.remove(scope, &id);
        }
        self.advance(scope);
    }

    fn remove(&mut self, scope: &mut Scope, id: &str) {
        self.members.remove(id).iter_mut().for_each(|it| it.refuse_waiting(scope, &unknown_member()));
        self.begin_rebalance(scope);
    }

    /// A failover forgets a member id that a static member got during a rebalance. FENCED_INSTANCE_ID would
    /// be fatal to that member, so it gets UNKNOWN_MEMBER_ID and joins again.
    fn check_member(&self, who: (&str, &Option<String>)) -> Result<(), ApiError> {
        check_member(&self.members, who, |it| &it.stored.instance_id).map_err(|error| {
            if self.find_instance(who.1).is_some_and(|id| self.members[&id].is_unheard) {
                unknown_member()
            } else {
                error
            }
        })
    }

    fn find_instance(&self, instance: &Option<String>) -> Option<String> {
        instance.as_ref()?;
        self.members().find(|(_, it)| it.instance_id == *instance).map(|(id, _)| id.clone())
    }

    /// Call `advance` after the last member of a LeaveGroup request has left.
    pub fn leave(&mut self, scope: &mut Scope, id: &str, instance: &Option<String>) -> Result<(), ApiError> {
        let id =
            if id.is_empty() { self.find_instance(instance).ok_or_else(unknown_member)? } else { id.into() };
        if self.invited.remove(&id).is_none() {
            self.check_member((&id, instance))?;
            self.remove(scope, &id);
        }
        Ok(())
    }

    /// Checks the member and its generation, and renews its session.
    fn hear(
        &mut self,
        scope: &mut Scope,
        who: (&str, &Option<String>),
        generation: i32,
    ) -> Result<(), ApiError> {
        self.check_member(who)?;
        if generation != self.generation {
            return Err(illegal_generation());
        }
        let member = self.member(who.0);
        member.is_unheard = false;
        member.renew(scope);
        Ok(())
    }

    fn member(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the member has been checked")
    }

    pub fn heartbeat(&mut self, scope: &mut Scope, request: &GroupHeartbeatRequest) -> Result<(), ApiError> {
        self.hear(scope, (&request.member_id, &request.group_instance_id), request.generation_id)?;
        if matches!(self.phase, Phase::Joining { .. }) { Err(rebalancing()) } else { Ok(()) }
    }

    /// Members commit their offsets just before they rejoin, so commits are allowed during the join phase.
    pub fn admit_commit(
        &mut self,
        scope: &mut Scope,
        who: (&str, &Option<String>),
        generation: i32,
    ) -> Result<(), ApiError> {
        self.hear(scope, who, generation)?;
        if self.phase == Phase::Syncing { Err(rebalancing()) } else { Ok(()) }
    }

    pub fn sync(
        &mut self,
        scope: &mut Scope,
        request: SyncGroupRequest,
        promise: Promise<SyncGroupResponse>,
    ) {
        if let Err(error) = self.check_sync(scope, &request) {
            return scope.batch.answer(promise, Err(error));
        }
        let member = self.member(&request.member_id);
        member.refuse_waiting(scope, &rebalancing());
        (member.sync, member.must_sync_by) = (Some(promise), None);
        if self.phase == Phase::Stable {
            return self.hand_out(scope, &request.member_id);
        }
        if self.leader == Some(request.member_id) {
            self.members.values_mut().for_each(|it| it.stored.assignment = Bytes::new());
            for given in request.assignments {
                // The assignment is copied, because a slice would keep the whole request's buffer alive.
                let assignment = Bytes::copy_from_slice(&given.assignment);
                self.members.entry(given.member_id).and_modify(|it| it.stored.assignment = assignment);
            }
            self.phase = Phase::Stable;
            self.store(scope);
            let (generation, count) = (self.generation, self.members.len());
            tracing::info!("group {:?}: generation {generation} is stable, with {count} members", scope.id);
            Vec::from_iter(self.members.keys().cloned()).iter().for_each(|id| self.hand_out(scope, id));
        }
    }

    fn check_sync(&mut self, scope: &mut Scope, request: &SyncGroupRequest) -> Result<(), ApiError> {
        self.hear(scope, (&request.member_id, &request.group_instance_id), request.generation_id)?;
        if request.protocol_type.as_ref().is_some_and(|it| *it != self.protocol_type)
            || request.protocol_name.is_some() && request.protocol_name != self.protocol
        {
            Err(inconsistent_protocol())
        } else if matches!(self.phase, Phase::Joining { .. }) {
            Err(rebalancing())
        } else if request.assignments.iter().map(|it| it.assignment.len()).sum::<usize>() > MAX_GROUP_BYTES {
            Err(too_large("the limit on the size of its assignments"))
        } else {
            Ok(())
        }
    }

    fn hand_out(&mut self, scope: &mut Scope, id: &str) {
        let (protocol_type, protocol_name) = (Some(self.protocol_type.clone()), self.protocol.clone());
        let member = self.member(id);
        let Some(promise) = member.sync.take() else { return };
        member.renew(scope);
        let assignment = member.stored.assignment.clone();
        let response = SyncGroupResponse { protocol_type, protocol_name, assignment, ..Default::default() };
        scope.batch.answer(promise, Ok(response));
    }

    fn rebalance_timeout(&self) -> Duration {
        millis(self.members().map(|(_, it)| it.rebalance_timeout_ms).max().unwrap_or(0))
    }

    /// `None` if some member's metadata is not a consumer's subscription.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for protocol in self.members.values().flat_map(|it| &it.protocols) {
            // Every version of a subscription starts with its topics.
            let listed = consumer_protocol::decode::<Vec<String>>(&protocol.metadata);
            topics.extend(listed.ok().filter(|_| self.protocol_type == CONSUMER)?);
        }
        Some(topics)
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn describe(&self) -> DescribedGroup {
        let is_stable = self.phase == Phase::Stable;
        let if_stable = |bytes: &Bytes| if is_stable { bytes.clone() } else { Bytes::new() };
        let members = self.members().map(|(id, it)| DescribedGroupMember {
            member_id: id.clone(),
            group_instance_id: it.instance_id.clone(),
            client_id: it.client_id.clone(),
            client_host: it.client_host.clone(),
            member_metadata: if_stable(&it.subscription),
            member_assignment: if_stable(&it.assignment),
        });
        DescribedGroup {
            group_state: self.state().into(),
            protocol_type: self.protocol_type.clone(),
            protocol_data: self.protocol.clone().filter(|_| is_stable).unwrap_or_default(),
            members: members.collect(),
            ..DescribedGroup::default()
        }
    }
}
