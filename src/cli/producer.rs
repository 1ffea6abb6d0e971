//! An idempotent producer for one topic.

use std::collections::BTreeMap;

use cluster::client::{Cluster, ClusterError, Topic};
use wire::batch::{BatchBuilder, Codec};
use wire::kafka::{
    InitProducerIdRequest, PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData,
};
use wire::{ApiError, ErrorCode, ProducerId, Records};

use super::record_json::{Data, Line};

/// How many bytes of records to gather for a write.
pub const BATCH_BYTES: usize = 512 << 10;

pub struct Producer<'a> {
    pub topic: Topic,
    pub codec: Codec,
    pub acks: i16,
    pub acknowledged: usize,
    cluster: &'a Cluster,
    id: ProducerId,
    epoch: i16,
    sequences: BTreeMap<i32, i32>,
}

impl<'a> Producer<'a> {
    pub async fn start(cluster: &'a Cluster, topic: Topic) -> Result<Self, ClusterError> {
        let identity = cluster.retry(async || {
            let answer = cluster.call_any(&InitProducerIdRequest::default()).await?;
            let refusal = answer.error_code.because("no producer id can be had; see `highwater status`");
            let id = answer.producer_id.filter(|_| !refusal.code.is_error()).ok_or(refusal)?;
            Ok((id, answer.producer_epoch))
        });
        let (id, epoch) = identity.await?;
        Ok(Self {
            topic,
            codec: Codec::None,
            acks: -1,
            acknowledged: 0,
            cluster,
            id,
            epoch,
            sequences: BTreeMap::new(),
        })
    }

    /// After a failure, `acknowledged` tells how many of the first lines were written.
    pub async fn write(&mut self, index: i32, lines: &[Line]) -> Result<(), ClusterError> {
        let (mut rest, mut at_once) = (lines, lines.len());
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(at_once.min(rest.len()));
            match self.send(index, batch).await {
                Ok(()) => rest = later,
                // The topic's size limit applies to a batch, so the lines may fit in smaller batches.
                Err(ClusterError::Refused(error)) if is_too_large(error.code) && batch.len() > 1 => {
                    at_once = batch.len() / 2;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn send(&mut self, index: i32, lines: &[Line]) -> Result<(), ClusterError> {
        let sequence = self.sequences.entry(index).or_default();
        let mut batch = BatchBuilder::new(self.codec);
        batch.producer(self.id, self.epoch, *sequence);
        for line in lines {
            let headers = Vec::from_iter(line.headers.iter().map(|it| (&it.key.0[..], bytes(&it.value))));
            batch.push(line.timestamp.unwrap_or_default(), bytes(&line.key), bytes(&line.value), &headers);
        }
        let wait = self.cluster.patience().min(Cluster::ATTEMPT);
        let request = ProduceRequest {
            transactional_id: None,
            acks: self.acks,
            timeout_ms: wait.as_millis() as i32,
            topic_data: vec![TopicProduceData {
                name: self.topic.name.clone(),
                topic_id: self.topic.id,
                partition_data: vec![PartitionProduceData { index, records: Records::Memory(batch.build()) }],
            }],
        };
        let partition = format!("{}:{index}", self.topic.name);
        let judge = |response| verdict(&partition, response);
        self.cluster.call_leader(&mut self.topic, index, &request, wait, judge).await?;
        *sequence = sequence.wrapping_add(lines.len() as i32) & i32::MAX;
        self.acknowledged += lines.len();
        Ok(())
    }
}

fn bytes(data: &Option<Data>) -> Option<&[u8]> {
    data.as_ref().map(|it| &it.0[..])
}

fn is_too_large(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::MESSAGE_TOO_LARGE | ErrorCode::RECORD_LIST_TOO_LARGE)
}

fn verdict(partition: &str, response: ProduceResponse) -> Result<(), ApiError> {
    let answer = response.responses.into_iter().flat_map(|topic| topic.partition_responses).next();
    let (code, message) =
        answer.map_or((ErrorCode::UNKNOWN_SERVER_ERROR, None), |it| (it.error_code, it.error_message));
    let remedy = match code {
        ErrorCode::NONE | ErrorCode::DUPLICATE_SEQUENCE_NUMBER => return Ok(()),
        ErrorCode::NOT_ENOUGH_REPLICAS | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND => {
            "bring its replicas back, or lower the topic's min.insync.replicas"
        }
        ErrorCode::POLICY_VIOLATION => "see `highwater mirrors list`",
        ErrorCode::INVALID_RECORD => "a compacted topic needs keys, which --key-separator gives",
        _ if is_too_large(code) => "shorten the line, or raise the topic's max.message.bytes",
        _ => "see `highwater status`",
    };
    let reason = message.map(|message| format!(": {message}")).unwrap_or_default();
    Err(code.because(format!("{partition} did not acknowledge a write{reason}; {remedy}")))
}

pub fn partition_of_key(key: &[u8], partitions: usize) -> i32 {
    ((murmur2(key) & 0x7fff_ffff) as usize % partitions) as i32
}

/// The hash by which Kafka's Java client places a key, so that both put it in the same partition.
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    let mix = |bits: u32| bits.wrapping_mul(0x5bd1_e995);
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(SEED ^ key.len() as u32, |hash, word| {
        let word = mix(u32::from_le_bytes(*word));
        mix(hash) ^ mix(word ^ word >> 24)
    });
    if !tail.is_empty() {
        hash = mix(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
    }
    hash = mix(hash ^ hash >> 13);
    hash ^ hash >> 15
}
