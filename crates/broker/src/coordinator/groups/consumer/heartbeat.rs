//! ConsumerGroupHeartbeat, by which a member joins, reports its partitions, gets its assignment and leaves.

use std::collections::BTreeSet;
use std::time::Duration;

use wire::kafka::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, NewAssignment, TopicIdPartitions,
};
use wire::{ApiError, ErrorCode, PartitionId};

use super::assign::ASSIGNORS;
use super::targets::compile;
use super::{AWAY, Consumers, Member, by_topic};
use crate::coordinator::groups::records::Consumer;
use crate::coordinator::groups::refusals::{check_member, too_large};
use crate::coordinator::groups::{Scope, Sender};

const LEAVING: i32 = -1;
/// The heartbeat interval of a member that is reconciling. librdkafka waits only this long for the next
/// response, so the interval must cover a commit and a slow link.
const EAGER_INTERVAL: Duration = Duration::from_secs(1);
/// The limit for all topic names of one subscription together.
pub const MAX_SUBSCRIPTION_BYTES: usize = 1 << 20;

pub fn check_heartbeat(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), ApiError> {
    let is_blank = |text: &Option<String>| text.as_ref().is_some_and(|it| it.trim().is_empty());
    let (epoch, topics) = (request.member_epoch, &request.subscribed_topic_names);
    let faults = [
        (request.group_id.trim().is_empty(), "GroupId can't be empty."),
        (request.member_id.is_empty() && (epoch != 0 || version > 0), "MemberId can't be empty."),
        (is_blank(&request.instance_id), "InstanceId can't be empty."),
        (is_blank(&request.rack_id), "RackId can't be empty."),
        (epoch < AWAY, "MemberEpoch is invalid."),
        (epoch == AWAY && request.instance_id.is_none(), "Only a static member can leave for a while."),
        (epoch == 0 && request.rebalance_timeout_ms < 0, "A member that joins must give RebalanceTimeoutMs."),
        (
            epoch == 0 && request.topic_partitions.as_ref().is_none_or(|it| !it.is_empty()),
            "A member that joins must give an empty TopicPartitions.",
        ),
        (
            epoch == 0 && topics.is_none() && request.subscribed_topic_regex.is_none(),
            "A member that joins must give SubscribedTopicNames or SubscribedTopicRegex.",
        ),
        (
            topics.iter().flatten().map(|it| it.len() + 1).sum::<usize>() > MAX_SUBSCRIPTION_BYTES,
            "The names of the topics are over 1 MiB; subscribe by a regular expression.",
        ),
    ];
    if let Some((_, why)) = faults.into_iter().find(|&(is_so, _)| is_so) {
        return Err(ErrorCode::INVALID_REQUEST.because(why));
    }
    if let Some(name) = request.server_assignor.as_deref().filter(|it| !ASSIGNORS.contains(it)) {
        let why = format!("there is no assignor {name}; set group.remote.assignor to one of {ASSIGNORS:?}");
        return Err(ErrorCode::UNSUPPORTED_ASSIGNOR.because(why));
    }
    request.subscribed_topic_regex.iter().try_for_each(|it| compile(it).map(drop))
}

impl Consumers {
    pub fn heartbeat(
        &mut self,
        scope: &mut Scope,
        sender: &Sender,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        let id =
            if request.member_id.is_empty() { sender.nonce.to_string() } else { request.member_id.clone() };
        let owned: Option<BTreeSet<_>> = request.topic_partitions.as_ref().map(|topics| {
            let each = topics
                .iter()
                .flat_map(|it| it.partitions.iter().map(|&index| PartitionId { topic: it.topic_id, index }));
            each.collect()
        });
        let mut response =
            ConsumerGroupHeartbeatResponse { member_id: Some(id.clone()), ..Default::default() };
        if request.member_epoch == 0 {
            self.ensure_member(scope, &id, &request.instance_id, |former| {
                former.epoch == AWAY || former.classic_protocol.is_some()
            })?;
        } else {
            check_member(&self.members, (&id, &request.instance_id), |it| &it.stored.instance_id)?;
        }
        match request.member_epoch {
            0 => {}
            epoch @ (LEAVING | AWAY) => {
                self.leave(scope, &id, epoch);
                return Ok(ConsumerGroupHeartbeatResponse { member_epoch: epoch, ..response });
            }
            epoch => check_epoch(&self.members[&id].stored, epoch, owned.as_ref())?,
        }

        // After an error a member sends all its fields again, and may have missed an assignment.
        let has_subscription =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let is_full = has_subscription && request.rebalance_timeout_ms >= 0 && owned.is_some();
        let is_behind = request.member_epoch != self.members[&id].stored.epoch;
        let before = self.members[&id].stored.assigned.clone();
        self.update(scope, &id, sender, |member| update(member, request));
        self.reconcile(scope, &id, owned.as_ref());

        // librdkafka sends no full request after a timeout, so an assignment is repeated until the member
        // reports it.
        let Member { stored: member, has_confirmed, .. } = self.member(&id);
        let has_changed = member.assigned != before;
        *has_confirmed =
            owned.map_or(*has_confirmed && !has_changed, |it| it.iter().eq(member.assigned.keys()));
        let epoch = member.epoch;
        if is_full || is_behind || has_changed || !*has_confirmed {
            let each = by_topic(member.assigned.keys()).into_iter();
            let topic_partitions =
                each.map(|(topic_id, partitions)| TopicIdPartitions { topic_id, partitions }).collect();
            response.assignment = Some(NewAssignment { topic_partitions });
        }
        let mut interval =
            scope.config.consumer_heartbeat_interval(scope.batch.image.group_settings(scope.id));
        if self.reconciling.contains(&id) {
            interval = interval.min(EAGER_INTERVAL);
        }
        (response.member_epoch, response.heartbeat_interval_ms) = (epoch, interval.as_millis() as i32);
        Ok(response)
    }

    /// Makes sure that the group has the member. A static member replaces its earlier instance (KIP-345).
    pub(super) fn ensure_member(
        &mut self,
        scope: &mut Scope,
        id: &str,
        instance: &Option<String>,
        is_replaceable: impl Fn(&Consumer) -> bool,
    ) -> Result<(), ApiError> {
        match self.find_instance(instance).filter(|former| former != id) {
            Some(former)
                if is_replaceable(&self.members[&former].stored) && !self.members.contains_key(id) =>
            {
                let stored = self.members[&former].stored.clone();
                self.put(scope, &former, None);
                self.put(scope, id, Some(Consumer { epoch: 0, previous_epoch: 0, ..stored }));
            }
            Some(former) => {
                let why =
                    format!("member {former} still has this group.instance.id; stop it, or use another id");
                return Err(ErrorCode::UNRELEASED_INSTANCE_ID.because(why));
            }
            None if self.members.contains_key(id) => {}
            None if self.members.len() >= scope.config.consumer_max_size => {
                return Err(too_large("group.consumer.max.size"));
            }
            None => {
                self.put(scope, id, Some(Consumer { instance_id: instance.clone(), ..Consumer::default() }));
                self.raise_epoch(scope);
            }
        }
        Ok(())
    }

    /// Applies `change` to the member, renews its session, and brings the target assignment up to date.
    pub(super) fn update(
        &mut self,
        scope: &mut Scope,
        id: &str,
        sender: &Sender,
        change: impl FnOnce(&mut Consumer),
    ) {
        let mut next = self.members[id].stored.clone();
        next.client_id.clone_from(&sender.client_id);
        next.client_host.clone_from(&sender.client_host);
        change(&mut next);
        next.interest.viewer =
            if next.interest.regex.is_empty() { Default::default() } else { sender.viewer.clone() };
        next.interest.topics.sort();
        next.interest.topics.dedup();
        // If a new target assignment is already due, the group epoch need not rise again.
        if next.interest != self.members[id].stored.interest
            && self.stored.epoch == self.stored.assignment_epoch
        {
            self.raise_epoch(scope);
        }
        self.put(scope, id, Some(next));
        self.renew(scope, id);
        self.update_targets(scope);
    }

    fn leave(&mut self, scope: &mut Scope, id: &str, epoch: i32) {
        if epoch == LEAVING {
            return self.remove(scope, id);
        }
        // A static member keeps its partitions until its session ends.
        let away = Consumer { epoch, revoking: Default::default(), ..self.members[id].stored.clone() };
        self.put(scope, id, Some(away));
        self.expect_action(scope, id, false);
    }
}

fn update(member: &mut Consumer, request: ConsumerGroupHeartbeatRequest) {
    let interest = &mut member.interest;
    if request.member_epoch == 0 {
        // A joining member starts afresh: a field that it omits does not keep its earlier value.
        *interest = Default::default();
        (member.classic_protocol, member.classic_session_timeout_ms) = (None, 0);
    }
    request.subscribed_topic_names.into_iter().for_each(|topics| interest.topics = topics);
    request.subscribed_topic_regex.into_iter().for_each(|regex| interest.regex = regex);
    interest.rack = request.rack_id.or(interest.rack.take());
    interest.assignor = request.server_assignor.or(interest.assignor.take());
    if request.rebalance_timeout_ms >= 0 {
        member.rebalance_timeout_ms = request.rebalance_timeout_ms;
    }
}

/// A member that missed the response which raised its epoch may go on, unless it reports a partition that it
/// has not been given.
fn check_epoch(member: &Consumer, epoch: i32, owned: Option<&BTreeSet<PartitionId>>) -> Result<(), ApiError> {
    let is_own = |it: &PartitionId| member.assigned.contains_key(it) || member.revoking.contains_key(it);
    let missed_an_answer = epoch == member.previous_epoch && member.epoch != AWAY;
    if epoch == member.epoch || missed_an_answer && owned.is_some_and(|owned| owned.iter().all(is_own)) {
        return Ok(());
    }
    let why =
        format!("the member's epoch is {}, not {epoch}; give up all partitions and join again", member.epoch);
    Err(ErrorCode::FENCED_MEMBER_EPOCH.because(why))
}
