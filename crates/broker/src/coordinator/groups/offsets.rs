//! Committed offsets, from their commit to their expiry.

use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::{Image, Topic};
use wire::kafka::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitResponseTopic, OffsetDeleteRequest,
    OffsetDeleteResponseTopic, OffsetFetchRequestGroup, OffsetFetchRequestTopic,
    OffsetFetchResponsePartition, OffsetFetchResponseTopic, PartitionError,
};
use wire::{ApiError, ErrorCode, PartitionId, ProducerId, TopicId};

use super::mirrored::last_break;
use super::records::{Committed, NamedPartition};
use super::refusals::{check_id, illegal_generation, not_empty, not_found};
use super::{Group, Groups, MAX_GROUP_BYTES, Members, Scope};
use crate::coordinator::WriteBatch;

impl Groups {
    pub fn commit(
        &mut self,
        batch: &mut WriteBatch,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<Vec<OffsetCommitResponseTopic>, ApiError> {
        self.commit_as(None, batch, request, version)
    }

    /// With a `producer`, the offsets stay pending until that producer's transaction ends.
    pub(super) fn commit_as(
        &mut self,
        producer: Option<ProducerId>,
        batch: &mut WriteBatch,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<Vec<OffsetCommitResponseTopic>, ApiError> {
        self.check_room(&request.group_id)?;
        batch.check_can_commit()?;
        let image = batch.image.clone();
        self.with(&request.group_id, batch, |group, scope| {
            match producer {
                None => group.admit_commit(scope, request, version)?,
                Some(_) => group.admit_pending(scope, request, version)?,
            }
            let topics = request.topics.iter().map(|asked| {
                let topic = image.find_topic(&asked.name, asked.topic_id);
                let partitions = asked.partitions.iter().map(|it| {
                    let outcome = topic.and_then(|topic| {
                        group.commit(scope, producer, topic, it, request.retention_time_ms)
                    });
                    PartitionError {
                        partition_index: it.partition_index,
                        error_code: outcome.err().unwrap_or_default(),
                    }
                });
                let (name, topic_id) = (asked.name.clone(), asked.topic_id);
                OffsetCommitResponseTopic { name, topic_id, partitions: partitions.collect() }
            });
            Ok(topics.collect())
        })
    }

    /// An upper bound on the size of `fetch`'s answer, computed without copying any offsets.
    pub fn fetch_bytes(&self, batch: &WriteBatch, request: &OffsetFetchRequestGroup) -> usize {
        let group = self.groups.get(&request.group_id);
        let size = |it: Option<&Committed>| {
            size_of::<OffsetFetchResponsePartition>() + it.map_or(0, |it| it.metadata.len())
        };
        let of_topic = |asked: &OffsetFetchRequestTopic| {
            let topic = batch.image.find_topic(&asked.name, asked.topic_id).ok();
            let indexes = BTreeSet::from_iter(&asked.partition_indexes);
            indexes
                .into_iter()
                .map(|&index| size(group.zip(topic).and_then(|(it, topic)| it.offset(topic, index))))
                .sum::<usize>()
        };
        match &request.topics {
            Some(topics) => topics.iter().map(of_topic).sum(),
            None => group.iter().flat_map(|it| it.offsets.values()).map(Some).map(size).sum(),
        }
    }

    pub fn fetch(
        &self,
        batch: &WriteBatch,
        request: OffsetFetchRequestGroup,
    ) -> Result<Vec<OffsetFetchResponseTopic>, ApiError> {
        self.check_not_share_group(&request.group_id)?;
        let (image, blank) = (&batch.image, Group::default());
        let group = self.groups.get(&request.group_id).unwrap_or(&blank);
        if let Members::Consumers(consumers) = &group.members
            && (request.member_id.as_ref().is_some_and(|it| !it.is_empty()) || request.member_epoch >= 0)
        {
            consumers.admit_fetch(&request.member_id.unwrap_or_default(), request.member_epoch)?;
        }
        // A repeated partition is skipped, because an answer can be far longer than its question.
        let mut seen = BTreeSet::new();
        let answer = |mut asked: OffsetFetchRequestTopic| {
            let topic = image.find_topic(&asked.name, asked.topic_id);
            asked
                .partition_indexes
                .retain(|&index| topic.is_err() || seen.insert((topic.map(|it| it.id).ok(), index)));
            let partitions = asked.partition_indexes.iter().map(|&partition_index| {
                let none = OffsetFetchResponsePartition { partition_index, ..Default::default() };
                match topic.map(|topic| group.offset(topic, partition_index)) {
                    Ok(Some(it)) => {
                        let cut_to = it.cut_to(image, partition_index);
                        OffsetFetchResponsePartition {
                            committed_offset: cut_to.unwrap_or(it.offset),
                            committed_leader_epoch: it.leader_epoch.filter(|_| cut_to.is_none()),
                            metadata: Some(it.metadata.clone()),
                            ..none
                        }
                    }
                    Err(error_code @ ErrorCode::UNKNOWN_TOPIC_ID) => {
                        OffsetFetchResponsePartition { error_code, ..none }
                    }
                    // A consumer that heard of no offset would reset its position, and keep that after a restore.
                    // This is the only error that clients retry for one partition.
                    Err(_) if group.has_deleted_offset(image, &asked.name, partition_index) => {
                        let error_code = ErrorCode::UNSTABLE_OFFSET_COMMIT;
                        OffsetFetchResponsePartition { error_code, ..none }
                    }
                    Ok(None) | Err(_) => none,
                }
            });
            OffsetFetchResponseTopic {
                partitions: partitions.collect(),
                name: asked.name,
                topic_id: asked.topic_id,
            }
        };
        Ok(request.topics.unwrap_or_else(|| group.all_partitions(image)).into_iter().map(answer).collect())
    }

    pub fn delete_offsets(
        &mut self,
        batch: &mut WriteBatch,
        request: OffsetDeleteRequest,
    ) -> Result<Vec<OffsetDeleteResponseTopic>, ApiError> {
        check_id(&request.group_id)?;
        batch.check_can_commit()?;
        let image = batch.image.clone();
        self.with(&request.group_id, batch, |group, scope| {
            group.check_exists(scope.id)?;
            let subscribed = group.subscribed_topics(&image).ok_or_else(not_empty)?;
            let topics = request.topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|it| {
                    let error_code = if image.partition_named(&topic.name, it.partition_index).is_err() {
                        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                    } else if subscribed.contains(&topic.name) {
                        ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC
                    } else {
                        group.overrule(scope, &image.topics_by_name[&topic.name], it.partition_index, None);
                        scope.batch.part();
                        ErrorCode::NONE
                    };
                    PartitionError { partition_index: it.partition_index, error_code }
                });
                OffsetDeleteResponseTopic { partitions: partitions.collect(), name: topic.name }
            });
            Ok(topics.collect())
        })
    }

    pub fn delete(&mut self, batch: &mut WriteBatch, id: &str) -> Result<(), ApiError> {
        batch.check_can_commit()?;
        self.with(id, batch, |group, scope| {
            group.check_exists(id)?;
            if !group.members.is_empty() {
                return Err(not_empty());
            }
            for key in Vec::from_iter(group.offsets.keys().chain(group.pending.keys()).cloned()) {
                group.drop_pending(scope, &key, |_, _| true);
                group.remove_offset(scope, key);
            }
            group.members.delete(scope);
            Ok(())
        })
    }
}

impl Group {
    pub(super) fn apply_offset(&mut self, partition: NamedPartition, committed: Option<Committed>) {
        match committed {
            Some(committed) => self.offsets.insert(partition, committed),
            None => self.offsets.remove(&partition),
        };
    }

    fn all_partitions(&self, image: &Image) -> Vec<OffsetFetchRequestTopic> {
        let mut topics = BTreeMap::new();
        for (topic, index, _) in self.current_offsets(image) {
            let blank = || OffsetFetchRequestTopic {
                name: topic.name.clone(),
                topic_id: topic.id,
                ..Default::default()
            };
            topics.entry(&topic.name).or_insert_with(blank).partition_indexes.push(index);
        }
        topics.into_values().collect()
    }

    pub(super) fn admit_commit(
        &mut self,
        scope: &mut Scope,
        request: &OffsetCommitRequest,
        version: i16,
    ) -> Result<(), ApiError> {
        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && self.members.is_empty() {
            return Ok(());
        }
        if self.is_blank() {
            return Err(if version >= 9 { not_found(scope.id) } else { illegal_generation() });
        }
        match &mut self.members {
            Members::Classic(group) => {
                group.admit_commit(scope, (&request.member_id, &request.group_instance_id), epoch)
            }
            Members::Consumers(group) => {
                let partitions = request.topics.iter().flat_map(|asked| {
                    let topic = scope
                        .batch
                        .image
                        .find_topic(&asked.name, asked.topic_id)
                        .map_or(TopicId::ZERO, |it| it.id);
                    asked.partitions.iter().map(move |it| PartitionId { topic, index: it.partition_index })
                });
                group.admit_commit(&request.member_id, epoch, partitions)
            }
        }
    }

    fn commit(
        &mut self,
        scope: &mut Scope,
        producer: Option<ProducerId>,
        topic: &Topic,
        asked: &OffsetCommitRequestPartition,
        retention_ms: i64,
    ) -> Result<(), ErrorCode> {
        let metadata = asked.committed_metadata.clone().unwrap_or_default();
        if !(0..topic.partitions).contains(&asked.partition_index) {
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
        }
        if metadata.len() > scope.config.max_metadata_bytes {
            return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
        }
        // Every record repeats the group id and the topic name, so a short request could otherwise write
        // gigabytes.
        if scope.batch.last_batch_bytes() > MAX_GROUP_BYTES {
            return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        let committed = Committed {
            offset: asked.committed_offset,
            leader_epoch: asked.committed_leader_epoch,
            metadata,
            committed_ms: scope.batch.now_ms,
            topic_id: topic.id,
            retention_ms,
            copy_since: topic.source.mirror().map_or(0, |_| topic.source.since),
            after_break: last_break(
                &scope.batch.image,
                PartitionId { topic: topic.id, index: asked.partition_index },
            ),
        };
        let index = asked.partition_index;
        match producer {
            None => self.overrule(scope, topic, index, Some(committed)),
            Some(producer) => self.add_pending(scope, (topic.name.clone(), index), producer, committed),
        }
        Ok(())
    }

    /// `None` if the group has members that are not consumers.
    fn subscribed_topics(&self, image: &Image) -> Option<BTreeSet<String>> {
        match &self.members {
            Members::Classic(group) => group.subscribed_topics(),
            Members::Consumers(group) => Some(group.subscribed_topics(image)),
        }
    }

    /// Removes expired offsets, and then the group if nothing is left of it.
    pub(super) fn expire(&mut self, scope: &mut Scope) {
        let (image, now_ms) = (scope.batch.image.clone(), scope.batch.now_ms);
        // During a rebalance, some members' subscriptions are not known yet.
        let is_rebalancing = matches!(&self.members, Members::Classic(group) if group.is_rebalancing());
        let subscribed = self.subscribed_topics(&image).filter(|_| !is_rebalancing);
        let changed_ms = match &self.members {
            Members::Classic(group) => group.changed_ms,
            Members::Consumers(group) => group.stored.changed_ms,
        };
        let emptied_ms = if self.members.is_empty() { changed_ms } else { 0 };
        let retention_ms = scope.config.retention.as_millis() as i64;
        let is_stale = |it: &Committed| {
            let ends_ms = match it.retention_ms {
                0.. => it.committed_ms.saturating_add(it.retention_ms),
                _ => it.committed_ms.max(emptied_ms).saturating_add(retention_ms),
            };
            image.kept_topic(it.topic_id).is_none_or(|topic| {
                let is_unread = subscribed.as_ref().is_some_and(|all| !all.contains(&topic.name));
                now_ms >= ends_ms && is_unread && !topic.is_deleted()
            })
        };
        let doomed = self.offsets.iter().filter(|(key, it)| is_stale(it) && !self.pending.contains_key(key));
        for partition in Vec::from_iter(doomed.map(|(partition, _)| partition.clone())) {
            self.remove_offset(scope, partition);
        }
        if self.offsets.is_empty() && self.pending.is_empty() && self.members.is_empty() {
            self.members.delete(scope);
        }
    }
}
