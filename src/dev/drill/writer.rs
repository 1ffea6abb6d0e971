//! The drill's producer. It writes the numbers from 0 up, and repeats each until it is acknowledged.

use std::cell::{Cell, Ref, RefCell};
use std::time::{Duration, Instant};

use bytes::Bytes;
use cluster::client::{Cluster, ClusterError, Topic};
use tokio::time::{sleep, timeout};
use wire::batch::{self, BatchBuilder, Codec};
use wire::kafka::{
    CreatableTopic, CreateTopicsRequest, FetchPartition, FetchRequest, FetchTopic, InitProducerIdRequest,
    PartitionProduceData, ProduceRequest, TopicProduceData,
};
use wire::platform::{Address, os};
use wire::{ErrorCode, Offset, ProducerId, Records};

use super::settings::Settings;
use crate::cli::{Failure, Outcome};

pub const TOPIC: &str = "drill";
const PACE: Duration = Duration::from_millis(2);
/// This back-off and `REQUEST_LIMIT` are far shorter than the defaults of clients, so that a measured stall
/// comes from the cluster.
const BACKOFF: Duration = Duration::from_millis(10);
const REQUEST_LIMIT: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Tally {
    /// Every number below it was acknowledged.
    pub acknowledged: u64,
    pub longest_stall: Duration,
}

pub struct Writer {
    brokers: Vec<Address>,
    acks: i16,
    is_idempotent: bool,
    tally: RefCell<Tally>,
    is_finished: Cell<bool>,
}

/// A producer's id, its epoch and its next sequence number.
type Identity = (ProducerId, i16, i32);

impl Writer {
    pub async fn prepare(brokers: Vec<Address>, settings: &Settings) -> Outcome<Self> {
        let (acks, is_idempotent) = (if settings.acks_all { -1 } else { 1 }, settings.is_idempotent);
        let this =
            Self { brokers, acks, is_idempotent, tally: RefCell::default(), is_finished: Cell::new(false) };
        let topic = CreatableTopic {
            name: TOPIC.into(),
            num_partitions: 1,
            replication_factor: -1,
            ..Default::default()
        };
        let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
        let result = this.cluster(0).call_any(&request).await?.topics.pop().unwrap_or_default();
        if result.error_code.is_error() {
            return Err(result.error_code.because(result.error_message.unwrap_or_default()).into());
        }
        Ok(this)
    }

    pub fn tally(&self) -> Ref<'_, Tally> {
        self.tally.borrow()
    }

    pub fn finish(&self) {
        self.is_finished.set(true);
    }

    /// Each attempt starts with a different broker, since an isolated leader still names itself as the
    /// leader.
    fn cluster(&self, turn: usize) -> Cluster {
        let mut brokers = self.brokers.clone();
        brokers.rotate_left(turn % self.brokers.len());
        Cluster::new(os::platform().network, brokers, PATIENCE)
    }

    pub async fn write(&self) -> Outcome {
        let (mut identity, mut last_at, mut turn) = (None, None, 0);
        while !self.is_finished.get() {
            match self.write_until_refused(&self.cluster(turn), &mut identity, &mut last_at).await {
                // The partition has lost what this producer wrote, so a client would start afresh.
                Err(ClusterError::Refused(error))
                    if [ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode::UNKNOWN_PRODUCER_ID]
                        .contains(&error.code) =>
                {
                    identity = None;
                }
                Err(error) if !error.is_transient() => {
                    return Err(Failure::from(error).and("The drill cannot write."));
                }
                _ => sleep(BACKOFF).await,
            }
            turn += 1;
        }
        Ok(())
    }

    async fn write_until_refused(
        &self,
        cluster: &Cluster,
        identity: &mut Option<Identity>,
        last_at: &mut Option<Instant>,
    ) -> Result<(), ClusterError> {
        let too_slow = |_| ErrorCode::REQUEST_TIMED_OUT.because("the broker is silent");
        let topic = timeout(REQUEST_LIMIT, cluster.topic(TOPIC, false)).await.map_err(too_slow)??;
        if self.is_idempotent && identity.is_none() {
            let answer = timeout(REQUEST_LIMIT, cluster.call_any(&InitProducerIdRequest::default()))
                .await
                .map_err(too_slow)??;
            let id =
                answer.producer_id.ok_or_else(|| answer.error_code.because("no producer id can be had"))?;
            *identity = Some((id, answer.producer_epoch, 0));
        }
        while !self.is_finished.get() {
            let request = self.request(&topic, *identity);
            let call = cluster.call(topic.leader(0)?, &request, REQUEST_LIMIT);
            let response = timeout(REQUEST_LIMIT, call).await.map_err(too_slow)??;
            let answer = response.responses.into_iter().flat_map(|it| it.partition_responses).next();
            match answer.map_or(ErrorCode::UNKNOWN_SERVER_ERROR, |it| it.error_code) {
                ErrorCode::NONE | ErrorCode::DUPLICATE_SEQUENCE_NUMBER => self.count(last_at),
                code => return Err(code.because("the leader refused a record").into()),
            }
            if let Some((.., sequence)) = identity {
                *sequence += 1;
            }
            sleep(PACE).await;
        }
        Ok(())
    }

    fn count(&self, last_at: &mut Option<Instant>) {
        let (mut tally, now) = (self.tally.borrow_mut(), Instant::now());
        tally.acknowledged += 1;
        tally.longest_stall = tally.longest_stall.max(now - last_at.replace(now).unwrap_or(now));
    }

    fn request(&self, topic: &Topic, identity: Option<Identity>) -> ProduceRequest {
        let mut batch = BatchBuilder::new(Codec::None);
        if let Some((id, epoch, sequence)) = identity {
            batch.producer(id, epoch, sequence);
        }
        // The number is also the key, so that compaction removes nothing.
        let number = self.tally().acknowledged.to_string();
        batch.push(
            os::platform().host.wall_clock_ms(),
            Some(number.as_bytes()),
            Some(number.as_bytes()),
            &[],
        );
        let partition_data = vec![PartitionProduceData { index: 0, records: Records::Memory(batch.build()) }];
        ProduceRequest {
            transactional_id: None,
            acks: self.acks,
            timeout_ms: REQUEST_LIMIT.as_millis() as i32,
            topic_data: vec![TopicProduceData { name: TOPIC.into(), topic_id: topic.id, partition_data }],
        }
    }

    /// The numbers that a consumer finds, once all that the leader holds is committed.
    pub async fn read_back(&self) -> Outcome<Vec<u64>> {
        let (cluster, mut numbers, mut next) = (self.cluster(0), Vec::new(), Offset(0));
        let mut topic = cluster.retry(async || cluster.topic(TOPIC, false).await).await?;
        loop {
            let bytes = fetch(&cluster, &mut topic, next).await?;
            if bytes.is_empty() {
                return Ok(numbers);
            }
            for batch in batch::batches(&bytes).flatten() {
                let records = batch.records().map_err(Failure::refused)?;
                let number = |value: &[u8]| str::from_utf8(value).ok()?.parse::<u64>().ok();
                numbers.extend(records.iter().flatten().filter_map(|it| number(it.value?)));
                next = batch.header.end_offset();
            }
        }
    }
}

async fn fetch(cluster: &Cluster, topic: &mut Topic, fetch_offset: Offset) -> Result<Bytes, ClusterError> {
    let partitions =
        vec![FetchPartition { fetch_offset, partition_max_bytes: 1 << 20, ..Default::default() }];
    let topics = vec![FetchTopic { topic_id: topic.id, partitions, ..Default::default() }];
    let request = FetchRequest { topics, ..Default::default() };
    let records = cluster.call_leader(topic, 0, &request, Duration::ZERO, |response| {
        let data = response.responses.into_iter().flat_map(|it| it.partitions).next().unwrap_or_default();
        match data.error_code {
            ErrorCode::NONE => Ok(data.records.into_bytes()),
            code => Err(code.because("the drill cannot read its records back")),
        }
    });
    records.await
}
