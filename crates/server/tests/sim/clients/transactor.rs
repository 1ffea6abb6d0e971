//! A transactional producer in either protocol, and a reader of committed records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use broker::coordinator::transactions::Protocol;
use parking_lot::Mutex;
use wire::batch::{BatchBuilder, Codec, Sieve, batches};
use wire::kafka::*;
use wire::peer::Identity;
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset, Records, Request};

use super::{Client, Consumer, TIMEOUT};
use crate::check::cleaning::push_record;
use crate::check::records;
use crate::world::Topic;

const GROUP: &str = "relay";
const ATTEMPTS: usize = 12;
const RETRIED: [ErrorCode; 11] = [
    ErrorCode::CONCURRENT_TRANSACTIONS,
    ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode::COORDINATOR_NOT_AVAILABLE,
    ErrorCode::KAFKA_STORAGE_ERROR,
    ErrorCode::NOT_COORDINATOR,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::UNKNOWN_TOPIC_ID,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::UNSTABLE_OFFSET_COMMIT,
];

/// Its clones are the same producer.
#[derive(Clone)]
pub struct Transactor {
    client: Client,
    pub id: &'static str,
    pub protocol: Protocol,
    /// The coordinators' topics.
    states: Topic,
    offsets: Topic,
    pub timeout_ms: i32,
    pub memory: Arc<Mutex<Memory>>,
}

#[derive(Clone, Default)]
pub struct Memory {
    pub identity: Option<Identity>,
    sequences: BTreeMap<&'static str, i32>,
    leaders: BTreeMap<&'static str, NodeId>,
    /// A request of this epoch may still be under way, or may have been written unbeknown.
    pub has_doubts: bool,
}

impl Transactor {
    pub fn new(client: &Client, protocol: Protocol, (states, offsets): (Topic, Topic)) -> Self {
        Self {
            client: client.clone(),
            id: "relay",
            protocol,
            states,
            offsets,
            timeout_ms: 60_000,
            memory: Arc::default(),
        }
    }

    fn version(&self, classic: i16, newer: i16) -> i16 {
        if self.protocol == Protocol::TransactionV1 { classic } else { newer }
    }

    pub fn identity(&self) -> Identity {
        self.memory.lock().identity.expect("it has claimed its id")
    }

    fn adopt(&self, identity: Identity) {
        let memory = &mut *self.memory.lock();
        (memory.identity, memory.sequences, memory.has_doubts) = (Some(identity), BTreeMap::new(), false);
    }

    /// Retries for a while, as clients do, and then gives REQUEST_TIMED_OUT.
    async fn persist<R: Request>(
        &self,
        topic: Topic,
        (version, request): (i16, R),
        code_of: impl Fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response, ErrorCode> {
        for _ in 0..ATTEMPTS {
            let known = self.memory.lock().leaders.remove(topic.name);
            let node = match known {
                Some(node) => node,
                None => self.client.locate(topic, LeaderEpoch(0)).await.node,
            };
            let call =
                async { self.client.connect(node).await?.call_at(version, &request, TIMEOUT * 2).await.ok() };
            match call.await.map(|response| (code_of(&response), response)) {
                Some((ErrorCode::NONE, response)) => {
                    self.memory.lock().leaders.insert(topic.name, node);
                    return Ok(response);
                }
                Some((code, _)) if !RETRIED.contains(&code) => return Err(code),
                _ => self.memory.lock().has_doubts = true,
            }
            self.client.back_off().await;
        }
        Err(ErrorCode::REQUEST_TIMED_OUT)
    }

    /// The first call fences all other producers. Later ones only raise its own epoch.
    pub async fn claim(self) -> Result<(), ErrorCode> {
        let held = self.memory.lock().identity;
        let request = InitProducerIdRequest {
            transactional_id: Some(self.id.into()),
            transaction_timeout_ms: self.timeout_ms,
            producer_id: held.map(|it| it.id),
            producer_epoch: held.map_or(-1, |it| it.epoch),
        };
        let granted = self.persist(self.states, (4, request), |it| it.error_code).await?;
        self.adopt(Identity { id: granted.producer_id.unwrap(), epoch: granted.producer_epoch });
        Ok(())
    }

    pub async fn add(self, topic: Topic) -> Result<(), ErrorCode> {
        let Identity { id, epoch } = self.identity();
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.id.into(),
            v3_and_below_producer_id: id,
            v3_and_below_producer_epoch: epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic {
                name: topic.name.into(),
                partitions: vec![0],
            }],
            ..Default::default()
        };
        let code_of = |it: &AddPartitionsToTxnResponse| {
            it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        };
        self.persist(self.states, (3, request), code_of).await.map(drop)
    }

    pub async fn write(self, topic: Topic, value: String) -> Result<(), ErrorCode> {
        if self.protocol == Protocol::TransactionV1 {
            self.clone().add(topic).await?;
        }
        self.send(topic, value).await
    }

    pub fn request(&self, topic: Topic, sequence: i32, value: &str) -> ProduceRequest {
        let (Identity { id, epoch }, mut batch) = (self.identity(), BatchBuilder::new(Codec::None));
        push_record(batch.producer(id, epoch, sequence).transactional(), value);
        let partition_data = vec![PartitionProduceData { index: 0, records: Records::Memory(batch.build()) }];
        ProduceRequest {
            transactional_id: Some(self.id.into()),
            acks: -1,
            timeout_ms: 1000,
            topic_data: vec![TopicProduceData {
                name: topic.name.into(),
                partition_data,
                ..Default::default()
            }],
        }
    }

    /// The Produce request alone.
    pub async fn send(self, topic: Topic, value: String) -> Result<(), ErrorCode> {
        let sequence = self.memory.lock().sequences.get(topic.name).copied().unwrap_or(0);
        let request = self.request(topic, sequence, &value);
        let code_of = |it: &ProduceResponse| it.responses[0].partition_responses[0].error_code;
        self.persist(topic, (self.version(10, 12), request), code_of).await?;
        self.memory.lock().sequences.insert(topic.name, sequence + 1);
        Ok(())
    }

    pub async fn add_offsets(self) -> Result<(), ErrorCode> {
        let Identity { id: producer_id, epoch: producer_epoch } = self.identity();
        let request = AddOffsetsToTxnRequest {
            transactional_id: self.id.into(),
            producer_id,
            producer_epoch,
            group_id: GROUP.into(),
        };
        self.persist(self.states, (3, request), |it| it.error_code).await.map(drop)
    }

    pub fn offset_request(&self, source: Topic, offset: Offset, note: String) -> TxnOffsetCommitRequest {
        let Identity { id: producer_id, epoch: producer_epoch } = self.identity();
        let partitions = vec![TxnOffsetCommitRequestPartition {
            committed_offset: offset,
            committed_metadata: Some(note),
            ..Default::default()
        }];
        TxnOffsetCommitRequest {
            transactional_id: self.id.into(),
            group_id: GROUP.into(),
            producer_id,
            producer_epoch,
            topics: vec![TxnOffsetCommitRequestTopic {
                name: source.name.into(),
                topic_id: source.id.topic,
                partitions,
            }],
            ..Default::default()
        }
    }

    pub async fn commit_offset(self, source: Topic, offset: Offset, note: String) -> Result<(), ErrorCode> {
        if self.protocol == Protocol::TransactionV1 {
            self.clone().add_offsets().await?;
        }
        let request = self.offset_request(source, offset, note);
        let code_of = |it: &TxnOffsetCommitResponse| it.topics[0].partitions[0].error_code;
        self.persist(self.offsets, (self.version(3, 6), request), code_of).await.map(drop)
    }

    /// The group's offset and its note, once no transaction may change them.
    pub async fn stable_offset(self, source: Topic) -> Result<(Offset, String), ErrorCode> {
        let asked = OffsetFetchRequestTopic {
            name: source.name.into(),
            partition_indexes: vec![0],
            ..Default::default()
        };
        let request = OffsetFetchRequest {
            group_id: GROUP.into(),
            topics: Some(vec![asked]),
            require_stable: true,
            ..Default::default()
        };
        let code_of = |it: &OffsetFetchResponse| {
            it.topics.first().map_or(it.error_code, |it| it.partitions[0].error_code)
        };
        let found =
            self.persist(self.offsets, (7, request), code_of).await?.topics.remove(0).partitions.remove(0);
        Ok((found.committed_offset.max(Offset(0)), found.metadata.unwrap_or_default()))
    }

    /// As `highwater groups reset` does.
    pub async fn reset_offset(self, source: Topic) -> Result<(), ErrorCode> {
        self.set_offset(source, Offset(0)).await
    }

    /// Commits outside any transaction.
    pub async fn set_offset(self, source: Topic, committed_offset: Offset) -> Result<(), ErrorCode> {
        let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
        let topics =
            vec![OffsetCommitRequestTopic { name: source.name.into(), partitions, ..Default::default() }];
        let request = OffsetCommitRequest { group_id: GROUP.into(), topics, ..Default::default() };
        self.persist(self.offsets, (8, request), |it| it.topics[0].partitions[0].error_code).await.map(drop)
    }

    pub fn end_request(&self, committed: bool) -> EndTxnRequest {
        let Identity { id: producer_id, epoch: producer_epoch } = self.identity();
        EndTxnRequest { transactional_id: self.id.into(), producer_id, producer_epoch, committed }
    }

    pub async fn end(self, committed: bool) -> Result<(), ErrorCode> {
        let request = self.end_request(committed);
        let next = self.persist(self.states, (self.version(3, 5), request), |it| it.error_code).await?;
        next.producer_id.into_iter().for_each(|id| self.adopt(Identity { id, epoch: next.producer_epoch }));
        Ok(())
    }
}

/// What one replica shows a reader of committed records.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub records: BTreeMap<Offset, String>,
    /// Where the next read starts.
    pub end: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

impl Client {
    /// One fetch. `None` if it fails, or brings damaged bytes.
    pub async fn read_committed(&self, topic: Topic, node: NodeId, from: Offset) -> Option<Reading> {
        let mut consumer = Consumer::new(self, topic);
        consumer.position = from;
        let request = FetchRequest { isolation_level: 1, ..consumer.fetch_request(None, 0) };
        let data = self.call(node, &request, Duration::ZERO).await?.responses.pop()?.partitions.pop()?;
        let (last_stable, high_watermark) = (data.last_stable_offset?, data.high_watermark?);
        let mut reading = Reading { end: from, last_stable, high_watermark, ..Reading::default() };
        let mut sieve = Sieve::new(data.aborted_transactions);
        for batch in batches(&data.records.into_bytes()) {
            let batch =
                batch.ok().filter(|it| it.has_valid_crc()).expect("a broker has served a damaged batch");
            if sieve.passes(&batch.header) {
                reading.records.extend(records(&batch).into_iter().filter(|&(offset, _)| offset >= from));
            }
            reading.end = batch.header.end_offset();
            assert!(
                reading.end <= last_stable,
                "a read reached {}, past the last stable offset",
                reading.end
            );
        }
        Some(reading)
    }

    pub async fn read_all_committed(self, topic: Topic, node: NodeId) -> Option<Reading> {
        let mut all = Reading::default();
        loop {
            let more = self.read_committed(topic, node, all.end).await?;
            let is_done = more.end == all.end;
            all = Reading { records: all.records.into_iter().chain(more.records).collect(), ..more };
            if is_done {
                return Some(all).filter(|it| it.end >= it.last_stable);
            }
        }
    }

    /// Aborts whatever is open there, as an operator does with transactions that hang. `None` if none is.
    pub async fn abort_by_hand(self, topic: Topic, leader: NodeId) -> Option<()> {
        let topics = vec![DescribeProducersTopic { name: topic.name.into(), partition_indexes: vec![0] }];
        let mut described = self.call(leader, &DescribeProducersRequest { topics }, Duration::ZERO).await?;
        let producers = described.topics.pop()?.partitions.pop()?.active_producers.into_iter();
        let markers =
            producers.filter(|it| it.current_txn_start_offset.is_some()).map(|it| WritableTxnMarker {
                producer_id: it.producer_id,
                producer_epoch: it.producer_epoch as i16,
                topics: vec![WritableTxnMarkerTopic { name: topic.name.into(), partition_indexes: vec![0] }],
                coordinator_epoch: LeaderEpoch(it.coordinator_epoch.max(0)),
                ..Default::default()
            });
        let written =
            self.call(leader, &WriteTxnMarkersRequest { markers: markers.collect() }, TIMEOUT).await?;
        (written.markers.first()?.topics[0].partitions[0].error_code == ErrorCode::NONE).then_some(())
    }
}
