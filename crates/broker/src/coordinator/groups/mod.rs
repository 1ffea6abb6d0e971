//! The groups of one partition of `__consumer_offsets`: their members and their offsets.
//!
//! In a `classic` group a member assigns the partitions, and all rebalance together. In a `consumer`
//! group (KIP-848) the coordinator assigns them, and each member moves at its own pace. In a `share` group
//! the members read the same partitions.

mod classic;
mod consumer;
mod inspect;
mod limits;
mod members;
mod mirrored;
mod offset_keys;
mod offsets;
mod pending;
mod records;
mod refusals;
mod scope;
mod share;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Instant;

use bytes::Bytes;
use classic::Classic;
use cluster::config::{GroupConfig, NodeConfig};
use cluster::metadata::OFFSETS_TOPIC;
use consumer::Consumers;
pub(super) use consumer::compile as compile_regex;
use limits::{MAX_GROUP_BYTES, MAX_GROUPS, MAX_ID_BYTES};
pub use limits::{MEMBER_BYTES, NAME_BYTES};
pub(crate) use mirrored::MirroredOffset;
pub use records::Viewer;
use records::{
    ClassicGroup, Committed, Consumer, ConsumerGroup, Fence, NamedPartition, Pending, ShareGroup,
    ShareMember, Stored,
};
use scope::{Scope, millis};
use share::ShareGroups;
use wire::{ApiError, DecodeError, ErrorCode, ProducerId, Reader, Uuid, Wire};

use super::{Machine, WriteBatch};

pub struct Groups {
    config: GroupConfig,
    groups: BTreeMap<String, Group>,
    /// No id is both here and in `groups`.
    shares: ShareGroups,
    /// Each group's `alarm`.
    alarms: BTreeSet<(Instant, String)>,
    next_sweep: Option<Instant>,
    /// The groups in which a producer may have pending offsets.
    committers: BTreeMap<ProducerId, BTreeSet<String>>,
    fences: BTreeMap<ProducerId, Fence>,
    /// When each producer last sent offsets or aborted. Any offsets that it had sent before are outdated.
    outdated_at: BTreeMap<ProducerId, Instant>,
    began_at: Option<Instant>,
}

/// A group with no state at all counts as nonexistent, and is not kept.
#[derive(Default)]
struct Group {
    members: Members,
    offsets: BTreeMap<NamedPartition, Committed>,
    pending: BTreeMap<NamedPartition, BTreeMap<ProducerId, Pending>>,
    /// No timeout of the group ends before this time. A heartbeat moves its member's deadline, but not this
    /// alarm.
    alarm: Option<Instant>,
}

enum Members {
    Classic(Classic),
    Consumers(Consumers),
}

/// Who sent a request that can add a member.
#[derive(Clone, Debug)]
pub struct Sender {
    pub client_id: String,
    pub client_host: String,
    pub version: i16,
    /// Random, if the request has no member id.
    pub nonce: Uuid,
    pub viewer: Viewer,
}

impl Default for Members {
    fn default() -> Self {
        Self::Classic(Classic::default())
    }
}

impl Members {
    fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumers(group) => group.is_empty(),
        }
    }

    /// Forgets a group that is empty.
    fn delete(&mut self, scope: &mut Scope) {
        match std::mem::take(self) {
            Self::Classic(group) => group.delete(scope),
            Self::Consumers(_) => ConsumerGroup::write_under(&scope.id.into(), None, scope.batch),
        }
    }

    fn replay_into_consumers(&mut self) -> &mut Consumers {
        if let Self::Classic(_) = self {
            *self = Self::Consumers(Consumers::default());
        }
        let Self::Consumers(group) = self else { unreachable!("it has just become one") };
        group
    }
}

impl Group {
    fn is_blank(&self) -> bool {
        self.offsets.is_empty()
            && self.pending.is_empty()
            && matches!(&self.members, Members::Classic(group) if group.is_blank())
    }

    fn check_exists(&self, id: &str) -> Result<(), ApiError> {
        if self.is_blank() { Err(refusals::not_found(id)) } else { Ok(()) }
    }
}

impl Groups {
    /// About how much memory the members take.
    pub fn member_bytes(&self) -> usize {
        let of_group = |group: &Group| match &group.members {
            Members::Classic(group) => group.member_bytes(),
            Members::Consumers(group) => group.member_bytes(),
        };
        self.groups.values().map(of_group).sum::<usize>() + self.shares.member_bytes()
    }

    /// For a request that can create a classic or a consumer group.
    fn check_room(&self, id: &str) -> Result<(), ApiError> {
        self.check_not_share_group(id)?;
        self.check_limits(id)
    }

    fn check_not_share_group(&self, id: &str) -> Result<(), ApiError> {
        if self.shares.contains(id) { Err(refusals::is_not_a("consumer", id)) } else { Ok(()) }
    }

    fn check_limits(&self, id: &str) -> Result<(), ApiError> {
        if id.len() > MAX_ID_BYTES {
            return Err(
                ErrorCode::INVALID_GROUP_ID.because(format!("a group.id has at most {MAX_ID_BYTES} bytes"))
            );
        }
        if self.groups.len() + self.shares.len() < MAX_GROUPS
            || self.groups.contains_key(id)
            || self.shares.contains(id)
        {
            return Ok(());
        }
        Err(ErrorCode::GROUP_MAX_SIZE_REACHED.because(format!(
            "a partition of {OFFSETS_TOPIC} holds at most {MAX_GROUPS} groups; delete those that are not needed"
        )))
    }

    fn with<T>(
        &mut self,
        id: &str,
        batch: &mut WriteBatch,
        act: impl FnOnce(&mut Group, &mut Scope) -> T,
    ) -> T {
        let group = match self.groups.get_mut(id) {
            Some(group) => group,
            None => self.groups.entry(id.into()).or_default(),
        };
        let before = group.alarm;
        let mut scope = Scope { id, batch, config: &self.config, alarm: before };
        let outcome = act(group, &mut scope);
        group.alarm = scope.alarm.filter(|_| !group.is_blank());
        if group.alarm != before {
            before.into_iter().for_each(|at| _ = self.alarms.remove(&(at, id.into())));
            self.alarms.extend(group.alarm.map(|at| (at, id.into())));
        }
        if group.is_blank() {
            self.groups.remove(id);
        }
        outcome
    }

    fn with_each(&mut self, batch: &mut WriteBatch, mut act: impl FnMut(&mut Group, &mut Scope)) {
        for id in Vec::from_iter(self.groups.keys().cloned()) {
            self.with(&id, batch, &mut act);
            batch.part();
        }
    }

    fn replay_into(&mut self, id: String, change: impl FnOnce(&mut Group)) {
        let group = self.groups.entry(id.clone()).or_default();
        change(group);
        if group.is_blank() {
            self.groups.remove(&id);
        }
    }
}

impl Machine for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Effect = Infallible;

    fn new(config: &NodeConfig) -> Self {
        Self {
            config: config.groups.clone(),
            groups: BTreeMap::new(),
            shares: ShareGroups::new(config.share.clone()),
            alarms: BTreeSet::new(),
            next_sweep: None,
            committers: BTreeMap::new(),
            fences: BTreeMap::new(),
            outdated_at: BTreeMap::new(),
            began_at: None,
        }
    }

    fn replay(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), DecodeError> {
        let key = &mut Reader::new(key, 0, false);
        match i16::read(key)? {
            Committed::KIND => {
                let ((id, partition), committed) = Committed::decode(key, value)?;
                self.replay_into(id, |group| group.apply_offset(partition, committed));
            }
            ClassicGroup::KIND => {
                let (id, stored) = ClassicGroup::decode(key, value)?;
                self.replay_into(id, |group| group.members = Members::Classic(Classic::restored(stored)));
            }
            ConsumerGroup::KIND => {
                let (id, stored) = ConsumerGroup::decode(key, value)?;
                self.replay_into(id, |group| match stored {
                    Some(stored) => group.members.replay_into_consumers().stored = stored,
                    None => group.members = Members::default(),
                });
            }
            Consumer::KIND => {
                let ((id, member), stored) = Consumer::decode(key, value)?;
                self.replay_into(id, |group| match (&group.members, stored) {
                    (Members::Classic(_), None) => {}
                    (_, stored) => group.members.replay_into_consumers().apply(&member, stored),
                });
            }
            Pending::KIND => {
                let ((id, (partition, producer)), pending) = Pending::decode(key, value)?;
                if pending.is_some() {
                    self.committers.entry(producer).or_default().insert(id.clone());
                }
                self.replay_into(id, |group| group.apply_pending(partition, producer, pending));
            }
            Fence::KIND => {
                let (producer, fence) = Fence::decode(key, value)?;
                self.apply_fence(producer, fence);
            }
            ShareGroup::KIND => {
                let (id, stored) = ShareGroup::decode(key, value)?;
                self.shares.replay_group(id, stored);
            }
            ShareMember::KIND => {
                let (ids, stored) = ShareMember::decode(key, value)?;
                self.shares.replay_member(ids, stored);
            }
            _ => return Err(DecodeError::Invalid("kind of record")),
        }
        Ok(())
    }

    fn begin(&mut self, batch: &mut WriteBatch) {
        self.began_at = Some(batch.now);
        self.next_sweep = Some(batch.now + self.config.retention_check_interval);
        self.with_each(batch, |group, scope| match &mut group.members {
            Members::Classic(group) => group.begin(scope),
            Members::Consumers(group) => group.begin(scope),
        });
        self.shares.wake(batch);
    }

    fn next_alarm(&self) -> Option<Instant> {
        self.alarms
            .first()
            .map(|&(at, _)| at)
            .into_iter()
            .chain(self.next_sweep)
            .chain(self.shares.alarm)
            .min()
    }

    fn write_blank(batch: &mut WriteBatch) {
        Fence::write_under(&ProducerId(-1), None, batch);
    }

    fn wake(&mut self, batch: &mut WriteBatch) {
        while let Some((_, id)) = self.alarms.first().filter(|(at, _)| *at <= batch.now).cloned() {
            self.with(&id, batch, |group, scope| {
                scope.alarm = None;
                match &mut group.members {
                    Members::Classic(group) => group.wake(scope),
                    Members::Consumers(group) => group.wake(scope),
                }
            });
            batch.part();
        }
        if self.shares.alarm.is_some_and(|at| at <= batch.now) {
            self.shares.wake(batch);
        }
        if self.next_sweep.is_some_and(|at| at <= batch.now) {
            self.next_sweep = Some(batch.now + self.config.retention_check_interval);
            if batch.can_commit {
                self.with_each(batch, Group::expire);
                self.expire_fences(batch);
            }
        }
    }
}

impl Sender {
    fn new_member_id(&self, instance: &Option<String>) -> String {
        let name = instance.as_ref().unwrap_or(&self.client_id);
        format!("{}-{}", &name[..name.floor_char_boundary(1000)], self.nonce)
    }
}
