//! A group whose partitions the coordinator assigns (KIP-848).
//!
//! Each member has a target assignment, and moves towards it one heartbeat at a time. A member gets a
//! partition only after the previous owner has revoked it, so two members never own the same partition.

mod assign;
mod heartbeat;
mod migration;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use cluster::metadata::Image;
pub use heartbeat::{MAX_SUBSCRIPTION_BYTES, check_heartbeat};
use targets::Resolved;
pub use targets::compile;
use wire::kafka::{DescribedAssignment, DescribedConsumer, DescribedConsumerGroup, DescribedPartitions};
use wire::{ApiError, ErrorCode, PartitionId, TopicId};

use super::records::{Consumer, ConsumerGroup, Stored};
use super::refusals::{illegal_generation, unknown_member};
use super::{Scope, millis};

/// The epoch of a static member that has left and is expected back.
const AWAY: i32 = -2;

#[derive(Default)]
pub struct Consumers {
    pub stored: ConsumerGroup,
    members: BTreeMap<String, Member>,
    /// The partitions that any member is assigned or is still revoking.
    held: BTreeSet<PartitionId>,
    /// The members that have not reached their target assignments (KIP-848).
    reconciling: BTreeSet<String>,
    resolved: Resolved,
}

#[derive(Default)]
struct Member {
    stored: Consumer,
    session_ends: Option<Instant>,
    /// The end of the rebalance timeout, while the group waits for the member to revoke, join or sync.
    must_act_by: Option<Instant>,
    /// Whether the member has reported exactly the partitions that it is assigned.
    has_confirmed: bool,
}

impl Consumer {
    fn holds(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    fn has_its_target(&self) -> bool {
        self.revoking.is_empty() && self.assigned.keys().eq(&self.target)
    }

    /// As in Kafka, a member that joins with both topic names and a regular expression gets only the named
    /// topics at first. The other topics follow with the next heartbeat.
    fn gets_later(&self, partition: &PartitionId, image: &Image) -> bool {
        let (names, topic) = (&self.interest.topics, image.topics.get(&partition.topic));
        self.epoch == 0 && !names.is_empty() && topic.is_some_and(|it| names.binary_search(&it.name).is_err())
    }

    fn session_timeout(&self, scope: &Scope) -> Duration {
        match self.classic_protocol {
            Some(_) => millis(self.classic_session_timeout_ms),
            None => scope.config.consumer_session_timeout(scope.batch.image.group_settings(scope.id)),
        }
    }
}

impl Consumers {
    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn member_bytes(&self) -> usize {
        let of_member = |Member { stored: Consumer { interest, .. }, .. }: &Member| {
            let names = interest.topics.iter().chain([&interest.regex]);
            super::MEMBER_BYTES + names.map(|it| super::NAME_BYTES + it.len()).sum::<usize>()
        };
        self.members.values().map(of_member).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn apply(&mut self, id: &str, stored: Option<Consumer>) {
        let former = self.members.remove(id).unwrap_or_default();
        former.stored.holds().for_each(|partition| _ = self.held.remove(partition));
        self.reconciling.remove(id);
        if let Some(stored) = stored {
            self.held.extend(stored.holds());
            self.reconciling.extend((!stored.has_its_target()).then(|| id.into()));
            self.members.insert(id.into(), Member { stored, ..former });
        }
    }

    fn put(&mut self, scope: &mut Scope, id: &str, stored: Option<Consumer>) {
        if self.members.get(id).map(|it| &it.stored) != stored.as_ref() {
            Consumer::write_under(&(scope.id.into(), id.into()), stored.as_ref(), scope.batch);
            self.apply(id, stored);
        }
    }

    fn store(&mut self, scope: &mut Scope) {
        self.stored.changed_ms = scope.batch.now_ms;
        ConsumerGroup::write_under(&scope.id.into(), Some(&self.stored), scope.batch);
    }

    /// Raises the group epoch, so that the next heartbeat computes a new target assignment.
    fn raise_epoch(&mut self, scope: &mut Scope) {
        self.stored.epoch += 1;
        self.store(scope);
    }

    fn remove(&mut self, scope: &mut Scope, id: &str) {
        self.put(scope, id, None);
        self.raise_epoch(scope);
    }

    fn member(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the member has been checked")
    }

    fn find_instance(&self, instance: &Option<String>) -> Option<String> {
        instance.as_ref()?;
        self.members.iter().find(|(_, it)| it.stored.instance_id == *instance).map(|(id, _)| id.clone())
    }

    fn renew(&mut self, scope: &mut Scope, id: &str) {
        let member = self.member(id);
        member.session_ends = Some(scope.after(member.stored.session_timeout(scope)));
    }

    /// Starts the member's rebalance timeout if it must act, and ends it if not.
    fn expect_action(&mut self, scope: &mut Scope, id: &str, must_act: bool) {
        let member = self.member(id);
        let timeout = millis(member.stored.rebalance_timeout_ms);
        member.must_act_by = must_act.then(|| member.must_act_by.unwrap_or_else(|| scope.after(timeout)));
    }

    pub fn begin(&mut self, scope: &mut Scope) {
        // Computed afresh, because a compacted log can show a partition's new owner before the old owner's
        // revocation.
        self.held = self.members.values().flat_map(|it| it.stored.holds()).copied().collect();
        for id in Vec::from_iter(self.members.keys().cloned()) {
            self.renew(scope, &id);
            self.expect_action(scope, &id, !self.members[&id].stored.revoking.is_empty());
        }
    }

    pub fn wake(&mut self, scope: &mut Scope) {
        let mut is_late = |deadline: Option<Instant>| deadline.is_some_and(|it| scope.has_passed(it));
        let late = self.members.iter().filter(|(_, it)| is_late(it.session_ends) || is_late(it.must_act_by));
        for id in Vec::from_iter(late.map(|(id, _)| id.clone())) {
            tracing::info!(
                "group {:?}: member {id:?} was removed, because it did not answer in time",
                scope.id
            );
            self.remove(scope, &id);
        }
    }

    /// Takes one step towards the member's target. `owned` is the partitions that the member reported, if it
    /// did.
    fn reconcile(&mut self, scope: &mut Scope, id: &str, owned: Option<&BTreeSet<PartitionId>>) {
        let (member, epoch) = (&self.members[id].stored, self.stored.assignment_epoch);
        let may_read = |partition: &PartitionId| owned.is_none_or(|owned| owned.contains(partition));
        if member.epoch == epoch && !self.reconciling.contains(id) || member.revoking.keys().any(may_read) {
            return;
        }
        let mut next = member.clone();
        let is_wanted = |(partition, _): &(PartitionId, i32)| member.target.binary_search(partition).is_ok();
        (next.assigned, next.revoking) = next.assigned.into_iter().partition(is_wanted);
        if !next.revoking.keys().any(may_read) {
            next.revoking.clear();
            if next.epoch != epoch {
                (next.previous_epoch, next.epoch) = (next.epoch, epoch);
            }
            let is_free = |it: &&PartitionId| !self.held.contains(it) || member.revoking.contains_key(it);
            let due = member.target.iter().filter(|it| !member.gets_later(it, &scope.batch.image));
            next.assigned.extend(due.filter(is_free).map(|&partition| (partition, epoch)));
        }
        let must_revoke = !next.revoking.is_empty();
        self.put(scope, id, Some(next));
        self.expect_action(scope, id, false);
        self.expect_action(scope, id, must_revoke);
    }

    /// An offset commit can race with a heartbeat that raised the member epoch. The commit is accepted if the
    /// member has owned its partitions since the commit's epoch.
    pub fn admit_commit(
        &self,
        id: &str,
        epoch: i32,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), ApiError> {
        let member = &self.members.get(id).ok_or_else(unknown_member)?.stored;
        let was_held =
            |it| member.assigned.get(&it).or(member.revoking.get(&it)).is_some_and(|&since| since <= epoch);
        if epoch < member.epoch && partitions.all(was_held) { Ok(()) } else { self.admit_fetch(id, epoch) }
    }

    pub fn admit_fetch(&self, id: &str, epoch: i32) -> Result<(), ApiError> {
        match &self.members.get(id).ok_or_else(unknown_member)?.stored {
            member if member.epoch == epoch => Ok(()),
            member if member.classic_protocol.is_some() => Err(illegal_generation()),
            _ => Err(ErrorCode::STALE_MEMBER_EPOCH
                .because("the member's epoch has moved on; try with the new one")),
        }
    }

    pub fn state(&self) -> &'static str {
        let ConsumerGroup { epoch, assignment_epoch, .. } = self.stored;
        if self.is_empty() {
            "Empty"
        } else if epoch > assignment_epoch {
            "Assigning"
        } else if !self.reconciling.is_empty() || self.members.values().any(|it| it.stored.epoch != epoch) {
            "Reconciling"
        } else {
            "Stable"
        }
    }

    pub fn describe(&self, image: &Image) -> DescribedConsumerGroup {
        let members = self.members.iter().map(|(id, Member { stored, .. })| DescribedConsumer {
            member_id: id.clone(),
            instance_id: stored.instance_id.clone(),
            rack_id: stored.interest.rack.clone(),
            member_epoch: stored.epoch,
            client_id: stored.client_id.clone(),
            client_host: stored.client_host.clone(),
            subscribed_topic_names: stored.interest.topics.clone(),
            subscribed_topic_regex: Some(stored.interest.regex.clone()),
            assignment: named(image, stored.assigned.keys()),
            target_assignment: named(image, stored.target.iter()),
            member_type: stored.classic_protocol.is_none().into(),
        });
        DescribedConsumerGroup {
            group_state: self.state().into(),
            group_epoch: self.stored.epoch,
            assignment_epoch: self.stored.assignment_epoch,
            assignor_name: self.assignor().into(),
            members: members.collect(),
            ..DescribedConsumerGroup::default()
        }
    }
}

fn by_topic<'a>(partitions: impl Iterator<Item = &'a PartitionId>) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.for_each(|it| topics.entry(it.topic).or_default().push(it.index));
    topics
}

/// Leaves out topics that are gone.
fn named<'a>(image: &Image, partitions: impl Iterator<Item = &'a PartitionId>) -> DescribedAssignment {
    let named = by_topic(partitions).into_iter().filter_map(|(topic_id, partitions)| {
        Some(DescribedPartitions {
            topic_id,
            topic_name: image.topics.get(&topic_id)?.name.clone(),
            partitions,
        })
    });
    DescribedAssignment { topic_partitions: named.collect() }
}
