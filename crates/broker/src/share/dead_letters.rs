//! Dead letters (KIP-1191): a record in another topic, for each record that a group has given up.

use std::sync::Arc;

use bytes::Bytes;
use cluster::config::SharePolicy;
use tokio::time::timeout;
use wire::batch::{self, BatchBuilder, Codec, Decompressor, Malformed, Record};
use wire::share::{Stage, WriteDeadLettersRequest, header};
use wire::{ApiError, ErrorCode, Offset, PartitionId};

use super::deliveries::DeadLetter;
use super::host::{Host, outcome};
use super::page::Batches;
use super::partition::SharePartition;
use super::read::{Found, Reader};
use crate::replication::{Acks, Doubts};

pub const LETTERS_AT_ONCE: usize = 500;
const PAGE_BYTES: usize = 256 << 10;
const ENABLING: &str = "errors.deadletterqueue.group.enable";

/// Writes the first few of `letters`, and returns how many are committed.
pub(super) async fn write(
    partition: &SharePartition,
    policy: &SharePolicy,
    letters: &[DeadLetter],
) -> Result<usize, ApiError> {
    let Some(name) = &policy.dead_letter_topic else { return Ok(letters.len()) };
    let host = &partition.host;
    host.config().check_dead_letter_topic(name).map_err(|why| ErrorCode::INVALID_CONFIG.because(why))?;
    if host.config().creates_dead_letter_topics {
        host.ensure_topic(name, &[(ENABLING, "true")]).await?;
    }
    let image = host.parts.replicas.image();
    let topic = image.topics_by_name.get(name).ok_or_else(|| {
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(format!(
            "there is no topic {name}; run `highwater topics create {name} --config {ENABLING}=true`"
        ))
    })?;
    let target = PartitionId { topic: topic.id, index: partition.id.index % topic.partitions };
    let leader = image.partitions[&target].leader.ok_or_else(|| {
        ErrorCode::LEADER_NOT_AVAILABLE
            .because(format!("{} has no leader; see `highwater status`", image.name_of(target)))
    })?;

    let composer = Composer {
        group: partition.group.clone(),
        topic: image.topics.get(&partition.id.topic).map(|topic| topic.name.clone()).unwrap_or_default(),
        index: partition.id.index,
        now_ms: host.now_ms(),
        max_bytes: image
            .topic_config(topic, leader, &host.parts.replicas.config().explicit)
            .max_message_bytes,
        letters: letters.into(),
    };
    let originals = match policy.copies_dead_records {
        true => read(partition, letters[0].offset).await?,
        false => None,
    };
    let builder = match originals {
        Some(originals) => {
            let own = composer.clone();
            let copied =
                host.parts.decompression.run(move |limit| own.with_originals(&originals, limit)).await;
            copied.unwrap_or_else(|| composer.bare(1))
        }
        // Retention has deleted the first record, and may have left the others.
        None if policy.copies_dead_records => composer.bare(1),
        None => composer.bare(letters.len()),
    };
    let request = WriteDeadLettersRequest { partition: target, batch: builder.build() };
    outcome(host.call(leader, &request).await?).map(|()| builder.record_count())
}

/// The batches from `from` on. `None` if that offset has been deleted.
async fn read(partition: &SharePartition, from: Offset) -> Result<Option<Bytes>, ApiError> {
    let unreadable = |code: ErrorCode| code.because(format!("offset {from} cannot be read now ({code})"));
    let (replica, own) = partition.leader(None).map_err(unreadable)?;
    let (epoch, inbox) = (own.partition.leader_epoch, &Arc::default());
    let reader = Reader { host: &partition.host, replica: &replica, epoch, reads_committed: false, inbox };
    loop {
        match reader.read(from, PAGE_BYTES, None).await {
            Ok(Found::Batches(Batches { bytes, .. }, _)) => return Ok(Some(bytes)),
            Ok(Found::Wait(wait)) => wait.await.map_err(unreadable)?,
            Ok(Found::Nothing | Found::NoRoom) => return Err(unreadable(ErrorCode::OFFSET_NOT_AVAILABLE)),
            Err(ErrorCode::OFFSET_OUT_OF_RANGE) => return Ok(None),
            Err(code) => return Err(unreadable(code)),
        }
    }
}

/// Makes one batch of the first few letters.
#[derive(Clone)]
struct Composer {
    group: Arc<str>,
    topic: String,
    index: i32,
    now_ms: i64,
    max_bytes: usize,
    letters: Vec<DeadLetter>,
}

impl Composer {
    /// Returns false if the letter does not fit. The first letter always goes in, if need be without its original.
    fn push(&self, builder: &mut BatchBuilder, original: Option<&Record>) -> bool {
        /// More than the lengths and deltas of a record or of a header take.
        const FRAMING: usize = 24;
        let letter = self.letters[builder.record_count()];
        let message = match letter.cause {
            Stage::Rejected => "Offset rejected by client.",
            _ => "Offset delivery count exceeded the threshold.",
        };
        let context = [
            (header::TOPIC, self.topic.clone()),
            (header::PARTITION, self.index.to_string()),
            (header::OFFSET, letter.offset.to_string()),
            (header::GROUP, self.group.to_string()),
            (header::DELIVERY_COUNT, letter.deliveries.to_string()),
            (header::MESSAGE, message.into()),
        ];
        let own = original.into_iter().flat_map(|record| record.headers.clone());
        let mut headers =
            Vec::from_iter(own.filter(|(name, _)| !name.starts_with(header::PREFIX.as_bytes())));
        headers.extend(context.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))));
        let (key, value) = original.map_or((None, None), |record| (record.key, record.value));
        let parts = headers.iter().map(|&(name, value)| (Some(name), value)).chain([(key, value)]);
        let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let size: usize = parts.map(|(name, value)| FRAMING + length(name) + length(value)).sum();
        match (builder.size() + size <= self.max_bytes, builder.record_count(), original) {
            (false, 1.., _) => return false,
            (false, 0, Some(_)) => return self.push(builder, None),
            _ => builder.push(self.now_ms, key, value, &headers),
        };
        true
    }

    fn bare(&self, most: usize) -> BatchBuilder {
        let mut builder = BatchBuilder::new(Codec::None);
        while builder.record_count() < most && self.push(&mut builder, None) {}
        builder
    }

    /// The letters whose offsets `batches` cover. `None` if a batch decompresses to more than `limit`.
    fn with_originals(&self, batches: &[u8], limit: usize) -> Option<BatchBuilder> {
        let (mut builder, mut has_room) = (BatchBuilder::new(Codec::None), true);
        let awaited =
            |builder: &BatchBuilder| self.letters.get(builder.record_count()).map(|letter| letter.offset);
        for batch in batch::batches(batches).flatten() {
            let end = batch.header.end_offset();
            if awaited(&builder).is_some_and(|offset| offset < end) && has_room {
                let visited = batch.visit_records(limit, |record| {
                    // A record below this one has been compacted away.
                    while let Some(offset) =
                        awaited(&builder).filter(|&offset| has_room && offset <= record.offset)
                    {
                        has_room = self.push(&mut builder, Some(&record).filter(|_| offset == record.offset));
                    }
                });
                if visited == Err(Malformed::TooLarge) {
                    return None;
                }
            }
            while has_room && awaited(&builder).is_some_and(|offset| offset < end) {
                has_room = self.push(&mut builder, None);
            }
        }
        Some(builder).filter(|builder| builder.record_count() > 0)
    }
}

/// At the leader of a dead-letter partition.
pub(super) async fn append(host: &Host, request: WriteDeadLettersRequest) -> Result<(), ApiError> {
    let name = host.parts.replicas.image().name_of(request.partition);
    let refused = |code: ErrorCode, why: &str| code.because(format!("{name} refuses them: {why}"));
    let replica = host.parts.replicas.get(request.partition);
    let replica =
        replica.ok_or_else(|| refused(ErrorCode::NOT_LEADER_OR_FOLLOWER, "its leader is changing"))?;
    let (config, now_ms) = (replica.config(), host.now_ms());
    if !config.takes_dead_letters {
        return Err(refused(ErrorCode::POLICY_VIOLATION, &format!("set {ENABLING}=true on that topic")));
    }
    // Another broker's clock has dated the letters.
    let rules = batch::Rules {
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
        ..config.batch_rules()
    };
    let batch = batch::check_on(&host.parts.decompression, request.batch, rules, now_ms).await;
    let batch = batch.map_err(|error| refused(error.code, &error.message))?;
    let appended = replica.produce(&batch, Acks::All, None, Doubts::default(), now_ms).await;
    let commit =
        appended.map_err(|error| refused(error.code, &error.message))?.durable.expect("acks=all waits");
    match timeout(host.config().write_timeout, commit).await {
        Ok(Ok(())) => Ok(()),
        _ => Err(refused(ErrorCode::REQUEST_TIMED_OUT, "they were not committed; see `highwater status`")),
    }
}
