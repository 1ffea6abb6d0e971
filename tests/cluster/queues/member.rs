//! A share group's member on a lone node, which holds, releases and rejects records as a test tells it.

use std::ops::RangeInclusive;

use wire::kafka::*;
use wire::{ErrorCode, Offset, TopicId};

use crate::harness::wait_for;
use crate::security::Raw;

/// It reads partition 0 of `jobs`.
pub struct Member {
    raw: Raw,
    group: String,
    topic_id: TopicId,
    epochs: std::ops::RangeFrom<i32>,
}

impl Member {
    pub fn join(mut raw: Raw, group: &str) -> Self {
        let topics = raw.call(&MetadataRequest::default()).topics;
        let topic_id = topics.iter().find(|topic| topic.name.as_deref() == Some("jobs")).unwrap().topic_id;
        raw.call(&FindCoordinatorRequest { coordinator_keys: vec![group.into()], ..Default::default() });
        let mut member = Self { raw, group: group.into(), topic_id, epochs: 0.. };
        wait_for("the member to join", || (member.heartbeat(0) == ErrorCode::NONE).then_some(()));
        member
    }

    fn heartbeat(&mut self, member_epoch: i32) -> ErrorCode {
        let request = ShareGroupHeartbeatRequest {
            group_id: self.group.clone(),
            member_id: "one".into(),
            member_epoch,
            rack_id: None,
            subscribed_topic_names: Some(vec!["jobs".into()]),
        };
        self.raw.call(&request).error_code
    }

    pub fn leave(mut self) {
        assert_eq!(self.heartbeat(-1), ErrorCode::NONE);
    }

    fn topics(&self, acknowledgement_batches: Vec<AcknowledgementBatch>) -> Vec<ShareTopic> {
        let partitions = vec![SharePartitionAcknowledgements { partition_index: 0, acknowledgement_batches }];
        vec![ShareTopic { topic_id: self.topic_id, partitions }]
    }

    pub fn fetch(&mut self, max_records: i32) -> ShareFetchResponse {
        let request = ShareFetchRequest {
            group_id: Some(self.group.clone()),
            member_id: Some("one".into()),
            share_session_epoch: self.epochs.next().unwrap(),
            max_wait_ms: 500,
            max_records,
            share_acquire_mode: 1,
            topics: self.topics(Vec::new()),
            ..Default::default()
        };
        self.raw.call(&request)
    }

    /// Acquires these offsets, which must be the next.
    #[track_caller]
    pub fn take(&mut self, offsets: RangeInclusive<i64>) -> ShareFetchResponse {
        let count = offsets.clone().count() as i32;
        let response = wait_for("records", || Some(self.fetch(count)).filter(|it| !it.responses.is_empty()));
        let acquired = response.responses[0].partitions[0].acquired_records.iter();
        let acquired = Vec::from_iter(acquired.flat_map(|run| run.first_offset.0..=run.last_offset.0));
        assert_eq!(acquired, Vec::from_iter(offsets), "{response:?}");
        response
    }

    pub fn try_acknowledge(&mut self, offsets: RangeInclusive<i64>, outcome: i8) -> ErrorCode {
        let batch = AcknowledgementBatch {
            first_offset: Offset(*offsets.start()),
            last_offset: Offset(*offsets.end()),
            acknowledge_types: vec![outcome],
        };
        let request = ShareAcknowledgeRequest {
            group_id: Some(self.group.clone()),
            member_id: Some("one".into()),
            share_session_epoch: self.epochs.next().unwrap(),
            is_renew_ack: false,
            topics: self.topics(vec![batch]),
        };
        let response = self.raw.call(&request);
        response.responses.first().map_or(response.error_code, |topic| topic.partitions[0].error_code)
    }

    #[track_caller]
    pub fn acknowledge(&mut self, offsets: RangeInclusive<i64>, outcome: i8) {
        assert_eq!(self.try_acknowledge(offsets, outcome), ErrorCode::NONE);
    }

    #[track_caller]
    pub fn take_and_reject(&mut self, offsets: RangeInclusive<i64>) {
        self.take(offsets.clone());
        self.acknowledge(offsets, AcknowledgementBatch::REJECT);
    }
}
