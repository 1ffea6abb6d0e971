//! The share coordinator: one partition of `__share_group_state`. All states of a group lie in the same partition.
//!
//! A partition's leader claims its state and gets a token, and only the latest token can store. A later claim, a reset
//! and a deletion each end the token, so a leader learns from its next store that its copy is stale.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cluster::config::NodeConfig;
use cluster::metadata::{Image, SHARE_STATE_TOPIC};
use wire::peer::CoordinatorPosition;
use wire::share::{
    Claim, Reset, SharePartitionSummary, ShareState, ShareStateResponse, Stage, StateOrder, Store,
    StuckDeadLetters,
};
use wire::tiering::{GroupOffset, GroupOffsets};
use wire::{ApiError, DecodeError, ErrorCode, LeaderEpoch, PartitionId, Reader, Wire, message};

use super::{Machine, Stored, WriteBatch};

/// For each partition of `__share_group_state`.
const MAX_STATES: usize = 200_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

message! {
    struct Claimed {
        /// The highest leader epoch that has claimed the state.
        leader_epoch: LeaderEpoch,
        /// False after a reset, which ends the token.
        is_claimed: bool,
        token: CoordinatorPosition,
        sequence: u64,
        state: ShareState,
        /// How many partitions the topic had when the group began to read it.
        first_partitions: i32,
        /// Set if the group has worked here while the topic was a mirror's copy: `TopicSource::since`.
        copy_since: u64,
    }
}

impl Stored for Claimed {
    /// The group id and the partition.
    type Key = (String, PartitionId);
    const KIND: i16 = 10_000;
    const VERSION: i16 = 0;
}

pub struct ShareStates {
    states: BTreeMap<(String, PartitionId), Claimed>,
    next_sweep: Option<Instant>,
}

fn copy_since(image: &Image, id: PartitionId) -> u64 {
    image
        .topics
        .get(&id.topic)
        .filter(|topic| topic.source.mirror().is_some())
        .map_or(0, |topic| topic.source.since)
}

/// A topic that this broker has not heard of yet would pass for a deleted one.
fn check_known(image: &Image, id: PartitionId) -> Result<(), ApiError> {
    let why = "the share coordinator does not know the partition";
    if image.partitions.contains_key(&id) {
        Ok(())
    } else {
        Err(ErrorCode::COORDINATOR_NOT_AVAILABLE.because(why))
    }
}

impl ShareStates {
    pub fn answer(
        &mut self,
        batch: &mut WriteBatch,
        group: &str,
        order: StateOrder,
    ) -> Result<ShareStateResponse, ApiError> {
        match &order {
            StateOrder::Describe => {}
            // These may find nothing to write, and a deposed coordinator must not call them done.
            StateOrder::DeleteTopics(_) | StateOrder::DeleteGroup => batch.confirm_leadership()?,
            _ => batch.check_can_commit()?,
        }
        match order {
            StateOrder::Describe => {
                return Ok(ShareStateResponse {
                    partitions: self.describe(&batch.image, group),
                    ..Default::default()
                });
            }
            StateOrder::Claim(claim) => return self.claim(batch, group, claim),
            StateOrder::Reset(reset) => return self.reset(batch, group, reset),
            StateOrder::Store(store) => self.store(batch, group, store)?,
            StateOrder::DeleteTopics(topics) => self.delete(batch, group, |id| topics.contains(&id.topic)),
            StateOrder::DeleteGroup => self.delete(batch, group, |_| true),
        }
        Ok(ShareStateResponse::default())
    }

    /// The states of `group`, from partition `from` on.
    fn of_group(&self, group: &str, from: PartitionId) -> impl Iterator<Item = (PartitionId, &Claimed)> {
        let later = self.states.range((group.into(), from)..);
        later
            .take_while(move |((id, _), _)| id == group)
            .map(|((_, partition), claimed)| (*partition, claimed))
    }

    fn put(&mut self, batch: &mut WriteBatch, key: (String, PartitionId), claimed: Claimed) {
        Claimed::write_under(&key, Some(&claimed), batch);
        self.states.insert(key, claimed);
    }

    /// The state for a partition that has none yet.
    fn begin_state(&self, image: &Image, group: &str, id: PartitionId) -> Result<Claimed, ApiError> {
        if self.states.len() >= MAX_STATES {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED.because(format!(
                "a partition of {SHARE_STATE_TOPIC} holds at most {MAX_STATES} states; delete share groups that are not needed"
            )));
        }
        let sibling = self
            .of_group(group, PartitionId { index: 0, ..id })
            .next()
            .filter(|(other, _)| other.topic == id.topic);
        let now = image.topics.get(&id.topic).map_or(0, |topic| topic.partitions);
        Ok(Claimed {
            first_partitions: sibling.map_or(now, |(_, it)| it.first_partitions),
            ..Default::default()
        })
    }

    fn claim(
        &mut self,
        batch: &mut WriteBatch,
        group: &str,
        claim: Claim,
    ) -> Result<ShareStateResponse, ApiError> {
        check_known(&batch.image, claim.partition)?;
        let key = (group.to_owned(), claim.partition);
        let known = match self.states.get(&key) {
            Some(known) if known.leader_epoch > claim.leader_epoch => {
                return Err(ErrorCode::FENCED_LEADER_EPOCH.because("a later leader has the state"));
            }
            Some(known) => known.clone(),
            None => {
                let new = self.begin_state(&batch.image, group, claim.partition)?;
                let Some(next) = claim.start else {
                    let is_added = claim.partition.index >= new.first_partitions;
                    return Ok(ShareStateResponse {
                        error_code: ErrorCode::RESOURCE_NOT_FOUND,
                        is_added,
                        ..Default::default()
                    });
                };
                Claimed {
                    state: ShareState { next, leader_epoch: Some(claim.leader_epoch), ..Default::default() },
                    ..new
                }
            }
        };
        // No position of the log comes twice, so no token does, even after a deletion.
        let token = batch.coordinator_position;
        let response = ShareStateResponse { token, state: known.state.clone(), ..Default::default() };
        let copy_since = copy_since(&batch.image, claim.partition);
        let claimed = Claimed {
            leader_epoch: claim.leader_epoch,
            is_claimed: true,
            token,
            sequence: 0,
            copy_since,
            ..known
        };
        self.put(batch, key, claimed);
        Ok(response)
    }

    fn store(&mut self, batch: &mut WriteBatch, group: &str, store: Store) -> Result<(), ApiError> {
        let key = (group.to_owned(), store.partition);
        let is_current = |known: &&mut Claimed| {
            known.is_claimed && known.token == store.token && known.sequence <= store.sequence
        };
        let Some(known) = self.states.get_mut(&key).filter(is_current) else {
            return Err(
                ErrorCode::FENCED_STATE_EPOCH.because("the state has since been claimed, reset or deleted")
            );
        };
        (known.sequence, known.state) = (store.sequence, store.state);
        Claimed::write_under(&key, Some(known), batch);
        Ok(())
    }

    fn reset(
        &mut self,
        batch: &mut WriteBatch,
        group: &str,
        reset: Reset,
    ) -> Result<ShareStateResponse, ApiError> {
        reset.starts.iter().try_for_each(|&(id, _)| check_known(&batch.image, id))?;
        let mut response = ShareStateResponse::default();
        for (id, (next, leader_epoch)) in reset.starts {
            let (key, since) = ((group.to_owned(), id), copy_since(&batch.image, id));
            let state = ShareState { next, leader_epoch, ..Default::default() };
            let known = match self.states.get(&key) {
                // The topic has been promoted since the mirror read these offsets.
                _ if reset.is_mirrored && since == 0 => continue,
                Some(own) if reset.is_mirrored && own.copy_since == since => {
                    response.has_own_state = true;
                    continue;
                }
                Some(known) if reset.is_mirrored && known.state == state && !known.is_claimed => continue,
                Some(known) => known.clone(),
                None => self.begin_state(&batch.image, group, id)?,
            };
            let copy_since = if reset.is_mirrored { 0 } else { since };
            self.put(batch, key, Claimed { is_claimed: false, state, copy_since, ..known });
            batch.part();
        }
        Ok(response)
    }

    fn delete(&mut self, batch: &mut WriteBatch, group: &str, is_meant: impl Fn(&PartitionId) -> bool) {
        for id in
            Vec::from_iter(self.of_group(group, PartitionId::default()).map(|(id, _)| id).filter(is_meant))
        {
            let key = (group.to_owned(), id);
            Claimed::write_under(&key, None, batch);
            batch.part();
            self.states.remove(&key);
        }
    }

    fn describe(&self, image: &Image, group: &str) -> Vec<SharePartitionSummary> {
        let live =
            self.of_group(group, PartitionId::default()).filter(|(id, _)| image.partitions.contains_key(id));
        live.map(|(id, claimed)| summarize(id, &claimed.state)).collect()
    }

    /// The start offsets in tiered topics, for a restore point.
    pub(crate) fn tiered_offsets(&self, image: &Image) -> Vec<GroupOffsets> {
        let is_tiered =
            |id: &PartitionId| image.topics.get(&id.topic).is_some_and(|topic| topic.tiered_since > 0);
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for ((group, partition), claimed) in self.states.iter().filter(|((_, id), _)| is_tiered(id)) {
            let offset =
                GroupOffset { partition: *partition, offset: claimed.state.start(), metadata: String::new() };
            groups.entry(group).or_default().push(offset);
        }
        groups
            .into_iter()
            .map(|(id, offsets)| GroupOffsets { id: id.clone(), is_share: true, offsets })
            .collect()
    }

    pub fn stuck_dead_letters(&self, image: &Image) -> impl Iterator<Item = StuckDeadLetters> {
        let troubled = self.states.iter().filter(|(_, claimed)| !claimed.state.problem.is_empty());
        troubled.filter(|((_, id), _)| image.partitions.contains_key(id)).map(|((group, id), claimed)| {
            let SharePartitionSummary { partition, dead_letters, problem, .. } =
                summarize(*id, &claimed.state);
            StuckDeadLetters { group: group.clone(), partition, count: dead_letters, problem }
        })
    }

    /// Every group's states in the partitions that exist.
    pub fn summaries(&self, image: &Image) -> Vec<(String, SharePartitionSummary)> {
        let live = self.states.iter().filter(|((_, id), _)| image.partitions.contains_key(id));
        live.map(|((group, id), claimed)| (group.clone(), summarize(*id, &claimed.state))).collect()
    }
}

fn summarize(partition: PartitionId, state: &ShareState) -> SharePartitionSummary {
    let ShareState { next, leader_epoch, problem, .. } = state;
    let mut summary = SharePartitionSummary {
        partition,
        start: state.start(),
        next: *next,
        leader_epoch: *leader_epoch,
        problem: problem.clone(),
        ..Default::default()
    };
    let mut by_deliveries = BTreeMap::new();
    for records in &state.unfinished {
        *match records.stage {
            Stage::Available => &mut summary.available,
            Stage::Acquired => &mut summary.in_flight,
            Stage::Rejected | Stage::Exhausted => &mut summary.dead_letters,
        } += records.count;
        *by_deliveries.entry(records.deliveries).or_default() += records.count;
    }
    SharePartitionSummary { by_deliveries: by_deliveries.into_iter().collect(), ..summary }
}

impl Machine for ShareStates {
    const TOPIC: &str = SHARE_STATE_TOPIC;
    type Effect = Infallible;

    fn new(_: &NodeConfig) -> Self {
        Self { states: BTreeMap::new(), next_sweep: None }
    }

    fn replay(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), DecodeError> {
        let key = &mut Reader::new(key, 0, false);
        if i16::read(key)? != Claimed::KIND {
            return Err(DecodeError::Invalid("kind of record"));
        }
        match Claimed::decode(key, value)? {
            (key, Some(claimed)) => self.states.insert(key, claimed),
            (key, None) => self.states.remove(&key),
        };
        Ok(())
    }

    fn begin(&mut self, batch: &mut WriteBatch) {
        self.next_sweep = Some(batch.now + SWEEP_INTERVAL);
    }

    fn next_alarm(&self) -> Option<Instant> {
        self.next_sweep
    }

    /// Removes the states of purged topics.
    fn wake(&mut self, batch: &mut WriteBatch) {
        if self.next_sweep.is_some_and(|at| at <= batch.now) {
            self.begin(batch);
            let (image, can_commit) = (batch.image.clone(), batch.can_commit);
            for (key, _) in
                self.states.extract_if(.., |(_, id), _| can_commit && image.kept_topic(id.topic).is_none())
            {
                Claimed::write_under(&key, None, batch);
                batch.part();
            }
        }
    }

    fn write_blank(batch: &mut WriteBatch) {
        Claimed::write_under(&Default::default(), None, batch);
    }
}
