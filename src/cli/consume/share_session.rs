//! A worker's share session with one leader.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cluster::client::{Cluster, ClusterError, Connection, Topic};
use wire::kafka::{
    AcknowledgementBatch, ShareAcknowledgeRequest, ShareFetchRequest, ShareFetchResponse,
    ShareFetchedPartition, SharePartitionAcknowledgements, ShareTopic,
};
use wire::platform::now;
use wire::{ApiError, ErrorCode, NodeId, TopicId};

use super::FETCH_BYTES;
use super::delivery::Acknowledgements;
use super::share_member::ShareMember;

const OPENING: i32 = 0;
const RECORD_LIMIT_MODE: i8 = 1;
const SHORTEST_LOCK: Duration = Duration::from_secs(1);

pub struct ShareSession<'a> {
    cluster: &'a Cluster,
    leader: NodeId,
    member: &'a ShareMember<'a>,
    topic_name: String,
    topic_id: TopicId,
    indexes: Vec<i32>,
    /// The session and its locks end with this connection.
    connection: Option<Connection>,
    next_epoch: i32,
    throttled_until: Instant,
    pub lock_duration: Duration,
}

impl<'a> ShareSession<'a> {
    /// The first fetch opens the session.
    pub fn new(cluster: &'a Cluster, leader: NodeId, member: &'a ShareMember<'a>, topic: &Topic) -> Self {
        Self {
            cluster,
            leader,
            member,
            topic_name: topic.name.clone(),
            topic_id: topic.id,
            indexes: Vec::new(),
            connection: None,
            next_epoch: OPENING,
            throttled_until: now(),
            lock_duration: SHORTEST_LOCK,
        }
    }

    pub fn want(&mut self, indexes: Vec<i32>) {
        if self.indexes != indexes {
            (self.indexes, self.next_epoch) = (indexes, OPENING);
        }
    }

    /// How long a quota still forbids the next fetch.
    pub fn throttle(&self) -> Option<Duration> {
        self.throttled_until.checked_duration_since(now()).filter(|pause| !pause.is_zero())
    }

    fn take_epoch(&mut self) -> i32 {
        let following = self.next_epoch.checked_add(1).unwrap_or(1);
        std::mem::replace(&mut self.next_epoch, following)
    }

    /// Some partitions may have records although another has an error.
    pub async fn fetch(
        &mut self,
        most: usize,
        wait: Duration,
    ) -> (Vec<ShareFetchedPartition>, Option<ClusterError>) {
        let response = match self.send_fetch(most, wait).await {
            Ok(response) => response,
            Err(error) => {
                (self.connection, self.next_epoch) = (None, OPENING);
                return (Vec::new(), Some(error));
            }
        };
        let millis = |count: i32| Duration::from_millis(count.max(0) as u64);
        self.throttled_until = now() + millis(response.throttle_time_ms);
        self.lock_duration = millis(response.acquisition_lock_timeout_ms).max(SHORTEST_LOCK);
        let partitions = Vec::from_iter(response.responses.into_iter().flat_map(|topic| topic.partitions));
        let refusal = partitions.iter().find(|partition| partition.error_code.is_error()).map(|partition| {
            let remedy = match partition.error_code {
                ErrorCode::TOPIC_AUTHORIZATION_FAILED => "highwater acls list",
                _ => "highwater status",
            };
            let name = format!("{}:{}", self.topic_name, partition.partition_index);
            partition.error_code.because(format!("{name} cannot be read; see `{remedy}`")).into()
        });
        (partitions, refusal)
    }

    async fn send_fetch(&mut self, most: usize, wait: Duration) -> Result<ShareFetchResponse, ClusterError> {
        let epoch = self.take_epoch();
        let added = self.indexes.iter().filter(|_| epoch == OPENING).map(|&index| (index, Vec::new()));
        let request = ShareFetchRequest {
            group_id: Some(self.member.group.id.clone()),
            member_id: Some(self.member.id.clone()),
            share_session_epoch: epoch,
            max_wait_ms: wait.as_millis() as i32,
            min_bytes: 1,
            max_bytes: FETCH_BYTES,
            max_records: most as i32,
            batch_size: most as i32,
            share_acquire_mode: RECORD_LIMIT_MODE,
            topics: self.topics(added.collect()),
            ..Default::default()
        };
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.cluster.connect(self.leader).await?),
        };
        let response = connection.call(&request, wait + Cluster::ATTEMPT).await;
        let response = response.map_err(|error| self.cluster.silence_of(self.leader, error))?;
        verdict(response.error_code, &response.error_message)?;
        Ok(response)
    }

    /// Goes by another connection than the fetches, because a quota may mute theirs for longer than a lock lasts.
    pub async fn acknowledge(&mut self, outcomes: Acknowledgements) -> Result<(), ClusterError> {
        if outcomes.is_empty() {
            return Ok(());
        }
        let request = ShareAcknowledgeRequest {
            group_id: Some(self.member.group.id.clone()),
            member_id: Some(self.member.id.clone()),
            share_session_epoch: self.take_epoch(),
            is_renew_ack: outcomes.values().any(|&outcome| outcome == AcknowledgementBatch::RENEW),
            topics: self.topics(batches(outcomes)),
        };
        // If this fails and leaves the epoch wrong, the next fetch learns that, and the session is opened again.
        let response = self.cluster.call(self.leader, &request, Duration::ZERO).await?;
        verdict(response.error_code, &response.error_message)?;
        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        Ok(partitions.try_for_each(|partition| verdict(partition.error_code, &partition.error_message))?)
    }

    fn topics(&self, partitions: BTreeMap<i32, Vec<AcknowledgementBatch>>) -> Vec<ShareTopic> {
        let partitions = partitions.into_iter().map(|(partition_index, acknowledgement_batches)| {
            SharePartitionAcknowledgements { partition_index, acknowledgement_batches }
        });
        vec![ShareTopic { topic_id: self.topic_id, partitions: partitions.collect() }]
    }
}

/// Joins consecutive offsets with the same outcome.
fn batches(outcomes: Acknowledgements) -> BTreeMap<i32, Vec<AcknowledgementBatch>> {
    let mut partitions = BTreeMap::<_, Vec<AcknowledgementBatch>>::new();
    for ((index, offset), outcome) in outcomes {
        let batches = partitions.entry(index).or_default();
        match batches.last_mut() {
            Some(last) if last.last_offset.next() == offset && last.acknowledge_types == [outcome] => {
                last.last_offset = offset;
            }
            _ => batches.push(AcknowledgementBatch {
                first_offset: offset,
                last_offset: offset,
                acknowledge_types: vec![outcome],
            }),
        }
    }
    partitions
}

fn verdict(code: ErrorCode, message: &Option<String>) -> Result<(), ApiError> {
    match code {
        ErrorCode::NONE => Ok(()),
        _ => Err(code.because(message.as_deref().unwrap_or("the leader refused; see `highwater status`"))),
    }
}
