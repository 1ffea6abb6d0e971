//! The rules of one leadership: which writes it takes, what is committed, and who is in sync.
//!
//! A leader never changes the ISR. It proposes, and acts on what the controller has committed.

mod cleaning;
mod copying;
mod full_disks;
mod progress;
mod proposals;
mod syncs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cleaning::Start;
use cluster::metadata::{Durability, Partition};
pub use progress::Ends;
use progress::Progress;
use wire::peer::{Proposal, Proposed};
use wire::{ApiError, BrokerEpoch, ErrorCode, NodeId, Offset};

use super::peers::Peers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// How long a member of the ISR may go without catching up.
    pub lag: Duration,
    /// How long a broker may be silent and still be counted on.
    pub session: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Leader {
    me: NodeId,
    limits: Limits,
    partition: Arc<Partition>,
    elected_at: Instant,
    /// The log's end at the election. Earlier leaders may have committed anything below it.
    epoch_start: Offset,
    log: Ends,
    high_watermark: Offset,
    start: Start,
    /// Boxed, since a map takes room for eleven values, and there are usually two.
    followers: BTreeMap<NodeId, Box<Progress>>,
    /// The proposal stays until the partition's epoch moves, because until then it may still take effect.
    pending: Option<Proposal>,
    /// What a mirror needs recorded, until it becomes the pending proposal.
    for_mirror: Option<Proposed>,
    draining_since: Option<Instant>,
    resigned_at: Option<Instant>,
    pub durability: Durability,
    /// The leader's log has damage that stops the followers, and none of them has a copy to repair it with.
    pub is_unfit: bool,
    /// The leader's own disk has no room for more records.
    pub is_full: bool,
}

impl Leader {
    pub fn new(
        partition: Arc<Partition>,
        log: Ends,
        high_watermark: Offset,
        limits: Limits,
        now: Instant,
    ) -> Self {
        let me = partition.leader.expect("a leader's partition has one");
        let mut leader = Self {
            me,
            limits,
            partition: Arc::default(),
            elected_at: now,
            epoch_start: log.end,
            log,
            high_watermark,
            start: Start::default(),
            followers: BTreeMap::new(),
            pending: None,
            for_mirror: None,
            draining_since: None,
            resigned_at: None,
            durability: Durability::default(),
            is_unfit: false,
            is_full: false,
        };
        leader.update(partition, now);
        leader
    }

    /// Takes a newer state of the same leader epoch.
    pub fn update(&mut self, partition: Arc<Partition>, now: Instant) {
        let answered = self.pending.take_if(|it| it.epoch != partition.epoch).map(|it| it.change);
        for &id in partition.replicas.iter().filter(|&&id| id != self.me) {
            let follower = self.followers.entry(id).or_default();
            match (self.partition.isr.contains(&id), partition.isr.contains(&id)) {
                (false, true) => follower.caught_up_at = Some(now),
                (true, false) => {
                    follower.forget_position();
                    if matches!(&answered, Some(Proposed::Shrink(evicted)) if evicted.contains(&id)) {
                        follower.evicted_for_lag(self.limits.lag, now);
                    }
                }
                _ => {}
            }
        }
        self.draining_since = partition.successor.map(|_| self.draining_since.unwrap_or(now));
        self.partition = partition;
    }

    /// Whether a write may be appended. Refusing is always safe.
    pub fn admit(&self, awaits_commit: bool, peers: &Peers, now: Instant) -> Result<(), ApiError> {
        if self.partition.lineage.is_copy() {
            return Err(ErrorCode::POLICY_VIOLATION.because(
                "the topic is a mirror's copy; write to its source, or run `highwater mirrors promote`",
            ));
        }
        self.admit_append(awaits_commit, peers, now)
    }

    /// As `admit`, whoever the batches come from.
    pub fn admit_append(&self, awaits_commit: bool, peers: &Peers, now: Instant) -> Result<(), ApiError> {
        if self.partition.successor.is_some() {
            return Err(
                ErrorCode::NOT_LEADER_OR_FOLLOWER.because("this broker is handing the partition over")
            );
        }
        if awaits_commit && !self.partition.can_commit_with(self.reachable_isr(peers, now)) {
            let (isr, reachable) = (&self.partition.isr, Vec::from_iter(self.reachable_isr(peers, now)));
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS.because(format!(
                "the partition has {}, but of its ISR {isr:?} only {reachable:?} can be reached",
                self.partition.minimum()
            )));
        }
        if awaits_commit && !self.is_full && self.is_held_up_by_full_followers() {
            let full = Vec::from_iter(self.full_followers());
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS.because(format!(
                "the partition has {}, and the disks of brokers {full:?} are full",
                self.partition.minimum()
            )));
        }
        Ok(())
    }

    /// The leader's own log has grown, or more of it is synced.
    pub fn log_changed(&mut self, log: Ends, now: Instant) {
        if log.end > self.log.end {
            // An idle follower does not fetch again, yet it was caught up until this moment.
            let idle = self.followers.values_mut().filter(|it| it.end() == Some(self.log.end));
            idle.for_each(|follower| follower.caught_up_at = Some(now));
        }
        self.log = log;
    }

    /// A follower's log is a prefix of the leader's, and reaches this far.
    pub fn acknowledge(&mut self, follower: NodeId, broker_epoch: BrokerEpoch, ends: Ends, now: Instant) {
        assert!(ends.end <= self.log.end, "a follower is ahead of its leader");
        let committed = self.possibly_committed();
        if let Some(progress) = self.followers.get_mut(&follower) {
            progress.fetched(broker_epoch, ends, self.log.end, now);
            if !self.partition.isr.contains(&follower) && progress.end() >= Some(committed) {
                progress.arrived_at.get_or_insert(committed);
            }
        }
    }

    /// Commits what every replica that could be elected holds, and enough of them have synced. Returns the high
    /// watermark.
    pub fn advance(&mut self, peers: &Peers, now: Instant) -> Offset {
        // The members of the ELR (KIP-966) hold every commit only because nothing commits below the minimum ISR.
        if self.partition.is_under_min_isr() || self.high_watermark == self.log.end {
            return self.high_watermark;
        }
        let counts = |id, follower: &Progress| self.counts_on(id, follower, peers, now);
        let awaited = self.followers.iter().filter(|&(&id, follower)| counts(id, follower));
        let held = awaited.map(|(_, it)| it.ends.map_or(self.high_watermark, |ends| self.held(ends)));
        let reached = held.fold(self.held(self.log), Offset::min);
        if reached <= self.high_watermark {
            return self.high_watermark;
        }
        let reached = reached.min(self.synced_by_minimum());
        // A departed replica may have records of a later epoch at the same offsets, and would win a comparison of logs.
        // So records of an earlier epoch commit only with a record of this epoch, as in Raft, or once it is forgotten.
        if self.partition.departed.is_empty() || reached > self.epoch_start {
            self.high_watermark = self.high_watermark.max(reached);
        }
        self.high_watermark
    }

    /// The high watermark may trail what an earlier leader committed, but the start of the epoch cannot.
    fn possibly_committed(&self) -> Offset {
        self.high_watermark.max(self.epoch_start)
    }

    /// Whether commits wait for that follower, so that nothing may slow it.
    pub fn awaits(&self, id: NodeId, peers: &Peers, now: Instant) -> bool {
        self.followers.get(&id).is_some_and(|follower| self.counts_on(id, follower, peers, now))
    }

    /// A replica that is about to join is waited for too, or it might never reach the high watermark.
    fn counts_on(&self, id: NodeId, follower: &Progress, peers: &Peers, now: Instant) -> bool {
        self.maximal_isr_holds(id)
            || self.may_join(id, follower, peers, now) && !follower.lags(self.log.end, self.limits.lag, now)
    }

    /// False while clients may have seen a higher watermark from the previous leader than this leader has (KIP-207).
    pub fn knows_high_watermark(&self) -> bool {
        self.high_watermark >= self.epoch_start
    }

    /// What the follower has acknowledged since it last left the ISR.
    pub fn ends_of(&self, follower: NodeId) -> Option<Ends> {
        self.followers.get(&follower)?.ends
    }

    /// For each follower in the order of the ids, how much of the log it holds as a commit needs it.
    pub fn held_by_followers(&self) -> impl Iterator<Item = (NodeId, Option<Offset>)> {
        self.followers.iter().map(|(&id, follower)| (id, follower.ends.map(|ends| self.held(ends))))
    }

    /// Whether the follower's pace counts as evidence: it is in the ISR, or is on probation and has caught up once.
    pub fn judges(&self, id: NodeId, peers: &Peers, now: Instant) -> bool {
        self.followers.get(&id).filter(|follower| !follower.is_full).is_some_and(|follower| {
            self.partition.isr.contains(&id)
                || peers.get(id).is_left_out
                    && !self.partition.is_newcomer(id)
                    && !follower.lags(self.log.end, self.limits.lag, now)
        })
    }

    /// The members of the ISR that have not fetched for a session timeout. Every commit waits for them.
    pub fn unheard_isr(&self, peers: &Peers, now: Instant) -> Vec<NodeId> {
        let isr = self.partition.isr.iter().copied();
        isr.filter(|&id| !self.is_heard(id, self.limits.session, peers, now)).collect()
    }

    /// A follower in that rack from which a consumer can read at `offset` (KIP-392).
    pub fn nearby_replica(&self, rack: &str, offset: Offset, peers: &Peers, now: Instant) -> Option<NodeId> {
        let is_near = |id| peers.get(id).rack.as_deref() == Some(rack);
        // Followers take a new start first, and would send the consumer straight back.
        let holds = |id| self.ends_of(id).is_some_and(|it| (self.wanted_start()..=it.end).contains(&offset));
        let serves =
            |&id: &NodeId| is_near(id) && holds(id) && self.is_heard(id, self.limits.session, peers, now);
        self.partition.isr.iter().copied().find(serves).filter(|_| !is_near(self.me))
    }

    /// Whether the leader needs no tick, because time alone can change nothing.
    pub fn is_at_rest(&self, peers: &Peers, now: Instant) -> bool {
        let is_level = |id: &NodeId, it: &Progress| {
            self.partition.isr.contains(id) && it.ends.is_some_and(|ends| self.held(ends) == self.log.end)
        };
        self.pending.is_none()
            && self.partition.successor.is_none()
            && self.followers.iter().all(|(id, follower)| is_level(id, follower))
            && self.reachable_isr(peers, now).count() == self.partition.isr.len()
    }

    /// Whether only the passing of time could call for a proposal.
    pub fn is_undisturbed(&self) -> bool {
        let Partition { replicas, isr, successor, .. } = &*self.partition;
        isr.len() == replicas.len()
            && !self.partition.may_lack_syncs()
            && successor.is_none()
            && !self.partition.is_moving()
            && self.pending.is_none()
            && self.for_mirror.is_none()
            && !self.is_unfit
            && !self.is_full
            && self.full_followers().next().is_none()
    }

    fn held(&self, ends: Ends) -> Offset {
        if self.durability == Durability::AllSynced { ends.synced } else { ends.end }
    }

    /// The controller may already have accepted a proposed member, so it counts (KIP-497).
    pub fn maximal_isr_holds(&self, id: NodeId) -> bool {
        self.partition.isr.contains(&id)
            || matches!(&self.pending, Some(Proposal { change: Proposed::Expand(members), .. })
                if members.iter().any(|(member, _)| *member == id))
    }

    fn may_join(&self, id: NodeId, follower: &Progress, peers: &Peers, now: Instant) -> bool {
        let peer = peers.get(id);
        peer.is_active
            && peer.epoch == follower.broker_epoch
            && follower.start >= self.start.taken
            && !follower.is_full
            && !(peer.is_left_out && self.partition.can_spare(id, |member| &peers.get(member).rack))
            && self.is_heard(id, self.limits.session, peers, now)
            && (self.partition.is_under_min_isr() || !follower.is_banned(now))
    }

    fn is_heard(&self, id: NodeId, within: Duration, peers: &Peers, now: Instant) -> bool {
        let heard_at = peers.get(id).fetched_at.map_or(self.elected_at, |at| at.max(self.elected_at));
        id == self.me || now <= heard_at + within
    }

    fn reachable_isr(&self, peers: &Peers, now: Instant) -> impl Iterator<Item = NodeId> + Clone {
        self.partition
            .isr
            .iter()
            .copied()
            .filter(move |&id| self.is_heard(id, self.limits.session, peers, now))
    }
}
