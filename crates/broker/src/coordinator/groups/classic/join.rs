//! JoinGroup, the first half of a rebalance: chooses the next generation's members, leader and protocol.

use bytes::Bytes;
use wire::kafka::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse, JoinGroupResponseMember};
use wire::{ApiError, ErrorCode};

use super::{Classic, Member, Phase};
use crate::coordinator::Promise;
use crate::coordinator::groups::refusals::{fenced_instance, inconsistent_protocol, rebalancing, too_large};
use crate::coordinator::groups::{MAX_GROUP_BYTES, Scope, Sender, millis};

/// Each join compares its protocols with those of every member.
const MAX_PROTOCOLS: usize = 32;

impl Member {
    fn metadata_for(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| it.name == protocol).map(|it| &it.metadata)
    }
}

impl Classic {
    pub fn join(
        &mut self,
        scope: &mut Scope,
        sender: &Sender,
        request: JoinGroupRequest,
        promise: Promise<JoinGroupResponse>,
    ) {
        let instance = &request.group_instance_id;
        let is_new = request.member_id.is_empty();
        let former = if is_new { self.find_instance(instance) } else { Some(request.member_id.clone()) };
        if let Err(error) = self.check_join(scope, &request, former.as_ref()) {
            return scope.batch.answer(promise, Err(error));
        }
        let id = if is_new { sender.new_member_id(instance) } else { request.member_id.clone() };
        if is_new && instance.is_none() && sender.version >= 4 {
            // The client must join again with this id, so a client that misses the answer leaves no member
            // behind (KIP-394).
            self.invited.insert(id.clone(), scope.after(millis(request.session_timeout_ms)));
            let error_code = ErrorCode::MEMBER_ID_REQUIRED;
            return scope
                .batch
                .answer(promise, Ok(JoinGroupResponse { error_code, member_id: id, ..Default::default() }));
        }

        self.invited.remove(&id);
        let known = former.as_ref().and_then(|former| self.members.remove(former));
        let is_known = known.is_some();
        let mut member = known.unwrap_or_default();
        member.refuse_waiting(scope, &if is_new { fenced_instance() } else { rebalancing() });
        let is_unchanged = member.protocols == request.protocols;
        member.stored.instance_id = member.stored.instance_id.or(request.group_instance_id);
        member.stored.client_id.clone_from(&sender.client_id);
        member.stored.client_host.clone_from(&sender.client_host);
        member.stored.rebalance_timeout_ms = request.rebalance_timeout_ms;
        member.stored.session_timeout_ms = request.session_timeout_ms;
        // The metadata is copied, because a slice would keep the whole request's buffer alive.
        let copy = |it: JoinGroupRequestProtocol| JoinGroupRequestProtocol {
            metadata: it.metadata.to_vec().into(),
            ..it
        };
        member.protocols = request.protocols.into_iter().map(copy).collect();
        member.is_unheard = false;
        member.renew(scope);
        self.members.insert(id.clone(), member);
        self.protocol_type = request.protocol_type;
        let leads = self.leader.is_none() || self.leader == former;
        if leads {
            self.leader = Some(id.clone());
        }

        let response = match self.phase {
            Phase::Stable if is_known && is_new && self.choose_protocol() == self.protocol => {
                self.store(scope);
                self.welcome_back(&id, former.filter(|_| leads), sender.version)
            }
            // An unchanged member has missed its JoinGroup response, and gets it again. Only the leader of a
            // stable group starts a rebalance without having changed.
            Phase::Stable if !is_new && is_unchanged && !leads => self.joined(&id),
            Phase::Syncing if !is_new && is_unchanged => self.joined(&id),
            _ => {
                self.member(&id).join = Some(promise);
                self.begin_rebalance(scope);
                if let Phase::Joining { not_before: Some(moment), .. } = &mut self.phase
                    && !is_known
                {
                    *moment = scope.batch.now + scope.config.initial_rebalance_delay;
                }
                return self.advance(scope);
            }
        };
        scope.batch.answer(promise, Ok(response));
    }

    /// `former` is the member whose place the request takes.
    fn check_join(
        &self,
        scope: &Scope,
        request: &JoinGroupRequest,
        former: Option<&String>,
    ) -> Result<(), ApiError> {
        if !request.member_id.is_empty() && !self.invited.contains_key(&request.member_id) {
            let who = (&*request.member_id, &request.group_instance_id);
            self.check_member(who)?;
        } else if former.is_none() && self.members.len() + self.invited.len() >= scope.config.max_size {
            return Err(too_large("group.max.size"));
        } else if !request.member_id.is_empty() && request.group_instance_id.is_some() {
            // Only dynamic members get MEMBER_ID_REQUIRED. With an instance id, this member could duplicate
            // an instance.
            return Err(fenced_instance());
        }
        let others = || self.members.iter().filter(|&(id, _)| Some(id) != former).map(|(_, it)| it);
        let is_common = |protocol: &JoinGroupRequestProtocol| {
            others().all(|it| it.metadata_for(&protocol.name).is_some())
        };
        let all = others().flat_map(|it| &it.protocols).chain(&request.protocols);
        if request.protocols.len() > MAX_PROTOCOLS
            || !self.members.is_empty() && request.protocol_type != self.protocol_type
            || !request.protocols.iter().any(is_common)
        {
            Err(inconsistent_protocol())
        } else if all.map(|it| it.name.len() + it.metadata.len()).sum::<usize>() > MAX_GROUP_BYTES {
            Err(too_large("the limit on the size of its subscriptions"))
        } else {
            Ok(())
        }
    }

    /// The response for a restarted static member. The assignment stays, so a leader must not compute another
    /// (KIP-814). Before v9, the response names the old member id as the leader to achieve that.
    fn welcome_back(&self, id: &str, led_as: Option<String>, version: i16) -> JoinGroupResponse {
        match led_as {
            Some(leader) if version < 9 => {
                JoinGroupResponse { leader, members: Vec::new(), ..self.joined(id) }
            }
            _ => JoinGroupResponse { skip_assignment: led_as.is_some(), ..self.joined(id) },
        }
    }

    fn joined(&self, id: &str) -> JoinGroupResponse {
        let leader = self.leader.clone().unwrap_or_default();
        let protocol = self.protocol.as_deref().unwrap_or_default();
        let members =
            self.members.iter().take_while(|_| leader == id).map(|(id, it)| JoinGroupResponseMember {
                member_id: id.clone(),
                group_instance_id: it.stored.instance_id.clone(),
                metadata: it.metadata_for(protocol).cloned().unwrap_or_default(),
            });
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            member_id: id.into(),
            members: members.collect(),
            leader,
            ..JoinGroupResponse::default()
        }
    }

    pub(super) fn begin_rebalance(&mut self, scope: &mut Scope) {
        if matches!(self.phase, Phase::Joining { .. }) {
            return;
        }
        for member in self.members.values_mut() {
            member.must_sync_by = None;
            if member.sync.is_some() {
                member.refuse_waiting(scope, &rebalancing());
            }
        }
        let not_before = self.is_empty().then(|| scope.batch.now + scope.config.initial_rebalance_delay);
        self.phase = Phase::Joining { deadline: scope.batch.now + self.rebalance_timeout(), not_before };
    }

    /// Ends the join phase once all members have joined, or the rebalance timeout has passed.
    pub fn advance(&mut self, scope: &mut Scope) {
        let Phase::Joining { deadline, not_before } = self.phase else { return };
        let is_early = !self.members.is_empty() && not_before.is_some_and(|it| !scope.has_passed(it));
        let are_all_there = self.invited.is_empty() && self.members.values().all(|it| it.join.is_some());
        if !scope.has_passed(deadline) && (is_early || !are_all_there) {
            return;
        }
        // A static member keeps its place until its session ends.
        self.members.retain(|_, it| it.join.is_some() || it.stored.instance_id.is_some());
        let has_joined = |id: &&String| self.members.get(*id).is_some_and(|it| it.join.is_some());
        let leader = self.leader.iter().chain(self.members.keys()).find(has_joined).cloned();
        if leader.is_none() && !self.members.is_empty() {
            let deadline = scope.after(self.rebalance_timeout().max(millis(1000)));
            self.phase = Phase::Joining { deadline, not_before: None };
            return;
        }
        (self.generation, self.leader, self.protocol) = (self.generation + 1, leader, self.choose_protocol());
        let Some(protocol) = self.protocol.clone() else {
            self.phase = Phase::Empty;
            return self.store(scope);
        };
        self.phase = Phase::Syncing;
        let must_sync_by = scope.after(self.rebalance_timeout());
        for id in Vec::from_iter(self.members.keys().cloned()) {
            let response = self.joined(&id);
            let member = self.member(&id);
            member.stored.subscription = member.metadata_for(&protocol).cloned().unwrap_or_default();
            if let Some(promise) = member.join.take() {
                member.must_sync_by = Some(must_sync_by);
                member.renew(scope);
                scope.batch.answer(promise, Ok(response));
            }
        }
    }

    /// Each member votes for its preferred protocol among those that all members support.
    fn choose_protocol(&self) -> Option<String> {
        let is_common = |name: &&String| self.members.values().all(|it| it.metadata_for(name).is_some());
        let first = self.members.values().next()?;
        let common: Vec<_> = first.protocols.iter().map(|it| &it.name).filter(is_common).collect();
        let votes = |name: &&&String| {
            let favourites =
                self.members.values().map(|it| it.protocols.iter().find(|it| common.contains(&&it.name)));
            favourites.flatten().filter(|it| it.name == ***name).count()
        };
        common.iter().rev().max_by_key(votes).map(|&name| name.clone())
    }
}
