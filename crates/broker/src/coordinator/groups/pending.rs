//! Offsets that are committed in a transaction, and stay pending until the transaction ends.
//!
//! A pending offset is an ordinary record. The end of the transaction replaces it with a committed offset, or
//! deletes it, so a reader of the topic need not understand transaction markers.

use std::time::Instant;

use cluster::metadata::{Image, TRANSACTIONS_TOPIC, Topic};
use wire::kafka::{
    OffsetCommitRequest, OffsetCommitResponseTopic, OffsetFetchRequestGroup, OffsetFetchResponsePartition,
    OffsetFetchResponseTopic,
};
use wire::peer::CoordinatorPosition;
use wire::{ApiError, ErrorCode, ProducerId};

use super::offset_keys::keys;
use super::records::{Committed, Fence, NamedPartition, Pending, Stored};
use super::refusals::illegal_generation;
use super::{Group, Groups, Scope};
use crate::coordinator::{WriteBatch, delay};

/// How long a `Fence` is kept: far longer than any request can be delayed.
const FENCE_LIFETIME_MS: i64 = 3_600_000;
/// The first version of TxnOffsetCommit that knows the errors of the newer group protocol.
const KNOWS_MEMBER_EPOCHS: i16 = 6;

impl Groups {
    /// For a TxnOffsetCommit of the older protocol.
    pub fn check_not_delayed(&self, producer: ProducerId, sent_after: Instant) -> Result<(), ApiError> {
        delay::check(sent_after, self.outdated_at.get(&producer).copied().or(self.began_at))
    }

    /// `verified_at` is the position at which the transaction's coordinator saw the transaction open
    /// (KIP-890). `version` is the version of TxnOffsetCommit.
    pub fn commit_in_transaction(
        &mut self,
        batch: &mut WriteBatch,
        (producer, verified_at): (ProducerId, CoordinatorPosition),
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<Vec<OffsetCommitResponseTopic>, ApiError> {
        if self.fences.get(&producer).is_some_and(|it| it.coordinator_position >= verified_at) {
            return Err(ErrorCode::TRANSACTION_ABORTABLE.because("the transaction has ended meanwhile"));
        }
        // Any error makes the producer abort, so a deposed coordinator must not answer from stale state.
        batch.confirm_leadership()?;
        let topics = self.commit_as(Some(producer), batch, request, version)?;
        if topics.iter().flat_map(|it| &it.partitions).any(|it| !it.error_code.is_error()) {
            self.committers.entry(producer).or_default().insert(request.group_id.clone());
            self.outdated_at.insert(producer, batch.now);
        }
        Ok(topics)
    }

    /// Commits or drops the producer's pending offsets. An operator's abort has no `coordinator_position`.
    pub fn end_transaction(
        &mut self,
        batch: &mut WriteBatch,
        producer: ProducerId,
        is_commit: bool,
        coordinator_position: Option<CoordinatorPosition>,
    ) -> Result<(), ApiError> {
        let known = self.fences.get(&producer).map(|it| it.coordinator_position);
        if coordinator_position.is_some() && coordinator_position <= known {
            return Ok(());
        }
        batch.check_can_commit()?;
        if !is_commit {
            self.outdated_at.insert(producer, batch.now);
        }
        for id in self.committers.remove(&producer).unwrap_or_default() {
            self.with(&id, batch, |group, scope| group.end_transaction(scope, producer, is_commit));
        }
        // The fence is written last, so that a new coordinator that has only some of these records acts on
        // the retry.
        let fence = Fence {
            coordinator_position: coordinator_position.or(known).unwrap_or_default(),
            written_ms: batch.now_ms,
        };
        Fence::write_under(&producer, Some(&fence), batch);
        self.apply_fence(producer, Some(fence));
        Ok(())
    }

    /// As `fetch`, for `require_stable` (KIP-447): a partition whose offset may still change gets
    /// UNSTABLE_OFFSET_COMMIT.
    pub fn fetch_stable(
        &mut self,
        batch: &mut WriteBatch,
        request: OffsetFetchRequestGroup,
    ) -> Result<Vec<OffsetFetchResponseTopic>, ApiError> {
        if batch.can_commit || batch.image.topics_by_name.contains_key(TRANSACTIONS_TOPIC) {
            batch.confirm_leadership()?;
        }
        let group = self.groups.get(&request.group_id).filter(|group| !group.pending.is_empty());
        let mut topics = self.fetch(batch, request)?;
        let Some(group) = group else { return Ok(topics) };
        for answer in &mut topics {
            let topic = batch.image.find_topic(&answer.name, answer.topic_id);
            for partition in &mut answer.partitions {
                let partition_index = partition.partition_index;
                if topic.is_ok_and(|topic| group.has_pending(topic, partition_index)) {
                    let error_code = ErrorCode::UNSTABLE_OFFSET_COMMIT;
                    *partition =
                        OffsetFetchResponsePartition { partition_index, error_code, ..Default::default() };
                }
            }
        }
        Ok(topics)
    }

    pub(super) fn apply_fence(&mut self, producer: ProducerId, fence: Option<Fence>) {
        if let Some(fence) = fence {
            self.committers.remove(&producer);
            self.fences.insert(producer, fence);
        } else {
            self.fences.remove(&producer);
        }
    }

    pub(super) fn expire_fences(&mut self, batch: &mut WriteBatch) {
        self.outdated_at.retain(|_, at| (batch.now - *at).as_millis() < FENCE_LIFETIME_MS as u128);
        let oldest_ms = batch.now_ms - FENCE_LIFETIME_MS;
        for (producer, _) in self.fences.extract_if(.., |_, fence| fence.written_ms < oldest_ms) {
            Fence::write_under(&producer, None, batch);
            batch.part();
        }
    }
}

impl Group {
    fn has_pending(&self, topic: &Topic, index: i32) -> bool {
        let mut pending = keys(topic, index).filter_map(|key| self.pending.get(&key)).flatten();
        pending.any(|(_, it)| it.offset.topic_id == topic.id)
    }

    pub(super) fn has_deleted_offset(&self, image: &Image, name: &str, index: i32) -> bool {
        let mut topics =
            image.deleted.named_since(name, 0).into_iter().filter_map(|id| image.deleted.get(id));
        topics.any(|topic| self.offset(topic, index).is_some() || self.has_pending(topic, index))
    }

    /// A producer that names no member is fenced by its transactional id alone.
    pub(super) fn admit_pending(
        &mut self,
        scope: &mut Scope,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<(), ApiError> {
        let names_nobody = request.member_id.is_empty() && request.group_instance_id.is_none();
        if names_nobody && request.generation_id_or_member_epoch < 0 {
            return Ok(());
        }
        self.admit_commit(scope, request, i16::MAX).or_else(|error| match error.code {
            ErrorCode::REBALANCE_IN_PROGRESS => Ok(()),
            ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::STALE_MEMBER_EPOCH
                if version < KNOWS_MEMBER_EPOCHS =>
            {
                Err(illegal_generation())
            }
            _ => Err(error),
        })
    }

    pub(super) fn add_pending(
        &mut self,
        scope: &mut Scope,
        partition: NamedPartition,
        producer: ProducerId,
        offset: Committed,
    ) {
        let rivals = self.pending.get(&partition).into_iter().flat_map(|it| it.values());
        let rank = rivals.map(|it| it.rank + 1).max().unwrap_or(0);
        self.put_pending(scope, &partition, producer, Some(Pending { offset, rank }));
    }

    /// Commits or deletes an offset, and drops its pending offsets, so that no open transaction can overwrite
    /// it.
    pub(super) fn overrule(
        &mut self,
        scope: &mut Scope,
        topic: &Topic,
        index: i32,
        offset: Option<Committed>,
    ) {
        for key in keys(topic, index) {
            self.drop_pending(scope, &key, |_, pending| pending.offset.topic_id == topic.id);
        }
        self.set_offset(scope, topic, index, offset);
    }

    fn end_transaction(&mut self, scope: &mut Scope, producer: ProducerId, is_commit: bool) {
        let own =
            self.pending.iter().filter_map(|(key, all)| Some((key.clone(), all.get(&producer)?.clone())));
        for (partition, Pending { offset, rank }) in Vec::from_iter(own) {
            self.drop_pending(scope, &partition, |id, other| {
                id == producer || is_commit && other.rank < rank && other.offset.topic_id == offset.topic_id
            });
            if is_commit && let Some(topic) = scope.batch.image.kept_topic(offset.topic_id).cloned() {
                self.set_offset(scope, &topic, partition.1, Some(offset));
            }
            scope.batch.part();
        }
    }

    pub(super) fn drop_pending(
        &mut self,
        scope: &mut Scope,
        partition: &NamedPartition,
        test: impl Fn(ProducerId, &Pending) -> bool,
    ) {
        let doomed = self.pending.get(partition).into_iter().flatten().filter(|&(&id, it)| test(id, it));
        for producer in Vec::from_iter(doomed.map(|(&id, _)| id)) {
            self.put_pending(scope, partition, producer, None);
        }
    }

    fn put_pending(
        &mut self,
        scope: &mut Scope,
        partition: &NamedPartition,
        producer: ProducerId,
        pending: Option<Pending>,
    ) {
        Pending::write_under(
            &(scope.id.into(), (partition.clone(), producer)),
            pending.as_ref(),
            scope.batch,
        );
        self.apply_pending(partition.clone(), producer, pending);
    }

    pub(super) fn apply_pending(
        &mut self,
        partition: NamedPartition,
        producer: ProducerId,
        new: Option<Pending>,
    ) {
        let all = self.pending.entry(partition.clone()).or_default();
        match new {
            Some(new) => all.insert(producer, new),
            None => all.remove(&producer),
        };
        if all.is_empty() {
            self.pending.remove(&partition);
        }
    }
}
