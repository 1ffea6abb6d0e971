//! The members of share groups (KIP-932). What a group has done with its records is in `share_states`.
//!
//! Every member is assigned all partitions of its topics. Locks keep two members from the same record, so nothing is ever
//! revoked or rebalanced, and a member that dies leaves no partition idle.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cluster::config::ShareConfig;
use cluster::metadata::Image;
use wire::kafka::{
    DescribedAssignment, DescribedPartitions, DescribedShareGroup, DescribedShareMember, ListedGroup,
    NewAssignment, ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse, TopicIdPartitions,
};
use wire::{ApiError, ErrorCode};

use super::consumer::MAX_SUBSCRIPTION_BYTES;
use super::records::{ShareGroup, ShareMember, Stored};
use super::refusals::{check_id, is_not_a, not_empty, not_found, too_large, unknown_member};
use super::{Groups, MAX_ID_BYTES, MEMBER_BYTES, NAME_BYTES, Sender};
use crate::coordinator::WriteBatch;

const LEAVING: i32 = -1;

pub struct ShareGroups {
    config: ShareConfig,
    groups: BTreeMap<String, Group>,
    /// No session ends before this time.
    pub alarm: Option<Instant>,
}

/// A share group stays until it is deleted.
#[derive(Default)]
struct Group {
    epoch: i32,
    members: BTreeMap<String, Member>,
    /// Nobody may join while the group's offsets are being changed.
    held_until: Option<Instant>,
}

struct Member {
    stored: ShareMember,
    session_ends: Option<Instant>,
}

impl Group {
    fn raise_epoch(&mut self, batch: &mut WriteBatch, id: &str) {
        self.epoch += 1;
        ShareGroup::write_under(&id.into(), Some(&ShareGroup { epoch: self.epoch }), batch);
    }

    fn remove(&mut self, batch: &mut WriteBatch, id: &str, member: &str) {
        self.members.remove(member);
        ShareMember::write_under(&(id.into(), member.into()), None, batch);
        self.raise_epoch(batch, id);
    }

    fn check_not_held(&self, now: Instant) -> Result<(), ApiError> {
        match self.held_until.is_some_and(|end| now < end) {
            true => {
                Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.because("the group's offsets are being changed"))
            }
            false => Ok(()),
        }
    }

    fn state(&self) -> &'static str {
        if self.members.is_empty() { "Empty" } else { "Stable" }
    }
}

impl ShareGroups {
    pub fn new(config: ShareConfig) -> Self {
        Self { config, groups: BTreeMap::new(), alarm: None }
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn contains(&self, id: &str) -> bool {
        self.groups.contains_key(id)
    }

    pub fn member_bytes(&self) -> usize {
        let of_member = |member: &Member| {
            MEMBER_BYTES + member.stored.topics.iter().map(|name| NAME_BYTES + name.len()).sum::<usize>()
        };
        self.groups.values().flat_map(|group| group.members.values()).map(of_member).sum()
    }

    pub fn replay_group(&mut self, id: String, stored: Option<ShareGroup>) {
        match stored {
            Some(stored) => self.groups.entry(id).or_default().epoch = stored.epoch,
            None => _ = self.groups.remove(&id),
        }
    }

    pub fn replay_member(&mut self, (id, member): (String, String), stored: Option<ShareMember>) {
        match stored {
            Some(stored) => {
                self.groups
                    .entry(id)
                    .or_default()
                    .members
                    .insert(member, Member { stored, session_ends: None });
            }
            None => _ = self.groups.get_mut(&id).map(|group| group.members.remove(&member)),
        }
    }

    /// Removes the members whose sessions have ended, and starts the sessions of those that were replayed.
    pub fn wake(&mut self, batch: &mut WriteBatch) {
        for (id, group) in self.groups.iter_mut().filter(|(_, group)| !group.members.is_empty()) {
            let fresh = batch.now + self.config.policy(batch.image.group_settings(id)).session_timeout;
            let mut late = Vec::new();
            for (name, member) in &mut group.members {
                if *member.session_ends.get_or_insert(fresh) <= batch.now {
                    late.push(name.clone());
                }
            }
            for member in late {
                tracing::info!(
                    "group {id:?}: member {member:?} was removed, because it did not answer in time"
                );
                group.remove(batch, id, &member);
                batch.part();
            }
        }
        self.alarm = self
            .groups
            .values()
            .flat_map(|group| group.members.values())
            .filter_map(|it| it.session_ends)
            .min();
    }

    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        self.groups.iter().map(|(id, group)| ListedGroup {
            group_id: id.clone(),
            protocol_type: "share".into(),
            group_state: group.state().into(),
            group_type: "share".into(),
        })
    }

    fn heartbeat(
        &mut self,
        batch: &mut WriteBatch,
        sender: &Sender,
        request: ShareGroupHeartbeatRequest,
    ) -> Result<ShareGroupHeartbeatResponse, ApiError> {
        let ShareGroupHeartbeatRequest {
            group_id: id,
            member_id,
            member_epoch,
            rack_id,
            subscribed_topic_names,
        } = request;
        let mut response = ShareGroupHeartbeatResponse {
            member_id: Some(member_id.clone()),
            member_epoch,
            ..Default::default()
        };
        let known =
            self.groups.get(&id).and_then(|group| group.members.get(&member_id)).map(|it| it.stored.clone());
        match (&known, self.groups.get(&id)) {
            (Some(known), _) if member_epoch > known.epoch => {
                return Err(ErrorCode::FENCED_MEMBER_EPOCH.because(format!(
                    "the member's epoch is {}, not {member_epoch}; join again",
                    known.epoch
                )));
            }
            (Some(_), _) => {}
            (None, _) if member_epoch != 0 => return Err(unknown_member()),
            (None, Some(group)) if group.members.len() >= self.config.max_size => {
                return Err(too_large("group.share.max.size"));
            }
            (None, group) => {
                group.map_or(Ok(()), |group| group.check_not_held(batch.now))?;
                batch.check_can_commit()?;
            }
        }
        let group = self.groups.entry(id.clone()).or_default();
        if member_epoch == LEAVING {
            group.remove(batch, &id, &member_id);
            return Ok(response);
        }

        // After an error a member sends its subscription again, and may have missed an assignment.
        let is_full = subscribed_topic_names.is_some();
        let mut next = known.clone().unwrap_or_default();
        (next.client_id, next.client_host) = (sender.client_id.clone(), sender.client_host.clone());
        next.rack = rack_id.or(next.rack);
        next.topics = subscribed_topic_names.unwrap_or(next.topics);
        next.topics.sort();
        next.topics.dedup();
        let existing = next.topics.iter().filter_map(|name| batch.image.topics_by_name.get(name));
        next.assigned = existing.map(|topic| (topic.id, topic.partitions)).collect();
        if known.as_ref() != Some(&next) {
            group.raise_epoch(batch, &id);
            next.epoch = group.epoch;
            ShareMember::write_under(&(id.clone(), member_id.clone()), Some(&next), batch);
        }
        if is_full || member_epoch != next.epoch {
            let all = |&(topic_id, count)| TopicIdPartitions { topic_id, partitions: (0..count).collect() };
            response.assignment =
                Some(NewAssignment { topic_partitions: next.assigned.iter().map(all).collect() });
        }
        let policy = self.config.policy(batch.image.group_settings(&id));
        (response.member_epoch, response.heartbeat_interval_ms) =
            (next.epoch, policy.heartbeat_interval.as_millis() as i32);
        let session_ends = Some(batch.now + policy.session_timeout);
        group.members.insert(member_id, Member { stored: next, session_ends });
        self.alarm = self.alarm.into_iter().chain(session_ends).min();
        Ok(response)
    }
}

fn check_heartbeat(request: &ShareGroupHeartbeatRequest) -> Result<(), ApiError> {
    let (epoch, topics) = (request.member_epoch, &request.subscribed_topic_names);
    let faults = [
        (request.group_id.trim().is_empty(), "GroupId can't be empty."),
        (request.member_id.trim().is_empty(), "MemberId can't be empty."),
        (request.member_id.len() > MAX_ID_BYTES, "MemberId is over 1 KiB."),
        (request.rack_id.as_ref().is_some_and(|rack| rack.trim().is_empty()), "RackId can't be empty."),
        (epoch < LEAVING, "MemberEpoch is invalid."),
        (
            epoch == 0 && topics.as_ref().is_none_or(Vec::is_empty),
            "A member that joins must give SubscribedTopicNames.",
        ),
        (
            topics.iter().flatten().map(|name| name.len() + 1).sum::<usize>() > MAX_SUBSCRIPTION_BYTES,
            "The names of the topics are over 1 MiB; subscribe to fewer.",
        ),
    ];
    faults
        .into_iter()
        .find(|&(is_so, _)| is_so)
        .map_or(Ok(()), |(_, why)| Err(ErrorCode::INVALID_REQUEST.because(why)))
}

impl Groups {
    pub fn share_heartbeat(
        &mut self,
        batch: &mut WriteBatch,
        sender: &Sender,
        request: ShareGroupHeartbeatRequest,
    ) -> Result<ShareGroupHeartbeatResponse, ApiError> {
        check_heartbeat(&request)?;
        self.check_may_be_share_group(&batch.image, &request.group_id)?;
        self.shares.heartbeat(batch, sender, request)
    }

    fn check_may_be_share_group(&self, image: &Image, id: &str) -> Result<(), ApiError> {
        image.require_format(2)?;
        check_id(id)?;
        if self.groups.contains_key(id) { Err(is_not_a("share", id)) } else { self.check_limits(id) }
    }

    pub fn is_share_group(&self, id: &str) -> bool {
        self.shares.contains(id)
    }

    fn share_group(&self, id: &str) -> Result<&Group, ApiError> {
        let missing = || if self.groups.contains_key(id) { is_not_a("share", id) } else { not_found(id) };
        self.shares.groups.get(id).ok_or_else(missing)
    }

    pub fn describe_share_group(&self, image: &Image, id: &str) -> Result<DescribedShareGroup, ApiError> {
        let group = self.share_group(id)?;
        let named = |&(topic_id, count)| {
            let topic_name = image.topics.get(&topic_id)?.name.clone();
            Some(DescribedPartitions { topic_id, topic_name, partitions: (0..count).collect() })
        };
        let members = group.members.iter().map(|(id, Member { stored, .. })| DescribedShareMember {
            member_id: id.clone(),
            rack_id: stored.rack.clone(),
            member_epoch: stored.epoch,
            client_id: stored.client_id.clone(),
            client_host: stored.client_host.clone(),
            subscribed_topic_names: stored.topics.clone(),
            assignment: DescribedAssignment {
                topic_partitions: stored.assigned.iter().filter_map(named).collect(),
            },
        });
        Ok(DescribedShareGroup {
            group_state: group.state().into(),
            group_epoch: group.epoch,
            assignment_epoch: group.epoch,
            assignor_name: "simple".into(),
            members: members.collect(),
            ..Default::default()
        })
    }

    pub(crate) fn find_subscriber(&self, id: &str, topic: &String) -> Result<(), ApiError> {
        match self
            .share_group(id)?
            .members
            .values()
            .any(|member| member.stored.topics.binary_search(topic).is_ok())
        {
            true => Ok(()),
            false => {
                Err(ErrorCode::UNKNOWN_MEMBER_ID.because("no member of the group subscribes to the topic"))
            }
        }
    }

    /// Keeps an empty share group empty, for `span` or until `release_share_group`.
    pub(crate) fn hold_share_group(
        &mut self,
        batch: &mut WriteBatch,
        id: &str,
        span: Duration,
        may_create: bool,
    ) -> Result<(), ApiError> {
        if may_create && !self.shares.contains(id) {
            self.check_may_be_share_group(&batch.image, id)?;
            batch.check_can_commit()?;
            self.shares.groups.entry(id.into()).or_default().raise_epoch(batch, id);
        }
        let group = self.share_group(id)?;
        if !group.members.is_empty() {
            return Err(not_empty());
        }
        group.check_not_held(batch.now)?;
        batch.confirm_leadership()?;
        self.shares.groups.get_mut(id).expect("it was just found").held_until = Some(batch.now + span);
        Ok(())
    }

    pub(crate) fn release_share_group(
        &mut self,
        batch: &mut WriteBatch,
        id: &str,
        deletes: bool,
    ) -> Result<(), ApiError> {
        let group = self.shares.groups.get_mut(id).ok_or_else(|| not_found(id))?;
        group.held_until = None;
        if deletes {
            // A hold does not outlast a failover of the coordinator.
            if !group.members.is_empty() {
                return Err(not_empty());
            }
            self.shares.groups.remove(id);
            ShareGroup::write_under(&id.into(), None, batch);
        }
        Ok(())
    }
}
