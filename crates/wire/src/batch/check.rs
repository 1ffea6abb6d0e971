//! Validates a producer's batch before the leader appends it, like Kafka's `LogValidator`.

use bytes::Bytes;

use super::compression::Form;
use super::decompressor::{Decompressor, Inline};
use super::header::{MAGIC, NO_TIMESTAMP};
use super::{
    Batch, BatchHeader, CheckedBatch, Codec, HEADER_SIZE, Levels, Malformed, Record, framing, record,
};
use crate::{ApiError, ErrorCode, Offset};

const MAX_RECORD_ERRORS: usize = 100;
/// The largest batch that is checked inline. Clients' default batches fit, and take about a millisecond.
const QUICK_BYTES: usize = 1280 << 10;

/// The topic's settings, and what the request's version allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub max_bytes: usize,
    pub requires_key: bool,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub allows_zstd: bool,
    /// The codec to store. `None` keeps the producer's codec.
    pub codec: Option<Codec>,
    pub levels: Levels,
}

impl Rules {
    /// Admits every well-formed batch.
    pub const LENIENT: Self = Self {
        max_bytes: usize::MAX,
        requires_key: false,
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: i64::MAX,
        allows_zstd: true,
        codec: None,
        levels: Levels::DEFAULT,
    };
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} ({code})")]
pub struct BatchError {
    pub code: ErrorCode,
    pub message: String,
    /// The first few records at fault, by their index in the batch.
    pub records: Vec<(i32, String)>,
}

impl From<ApiError> for BatchError {
    fn from(ApiError { code, message }: ApiError) -> Self {
        Self { code, message, records: Vec::new() }
    }
}

/// Checks one partition's part of a produce request.
pub fn check(records: Bytes, rules: &Rules, now_ms: i64) -> Result<CheckedBatch, BatchError> {
    let attempt = |limit| check_with(&records, rules, now_ms, Effort::Within(limit)).transpose();
    Inline::run_now(attempt).unwrap_or_else(|| Err(unreadable(Malformed::TooLarge).into()))
}

/// Like `check`, for a thread that serves connections. Any check that is not quick runs on `decompressor`.
pub async fn check_on(
    decompressor: &impl Decompressor,
    records: Bytes,
    rules: Rules,
    now_ms: i64,
) -> Result<CheckedBatch, BatchError> {
    if let Some(checked) = check_with(&records, &rules, now_ms, Effort::Quick)? {
        return Ok(checked);
    }
    let attempt = move |limit| check_with(&records, &rules, now_ms, Effort::Within(limit)).transpose();
    decompressor.run(attempt).await.unwrap_or_else(|| Err(unreadable(Malformed::TooLarge).into()))
}

/// How much work a check may do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    /// Only small batches, and no recompression, because a high level is slow even for a small batch.
    Quick,
    /// The most bytes that the records may decompress to.
    Within(usize),
}

/// Returns `None` if the batch needs more than `effort` allows.
fn check_with(
    records: &Bytes,
    rules: &Rules,
    now_ms: i64,
    effort: Effort,
) -> Result<Option<CheckedBatch>, BatchError> {
    let limit = match effort {
        Effort::Quick if records.len() > QUICK_BYTES => return Ok(None),
        Effort::Quick => QUICK_BYTES,
        Effort::Within(limit) => limit,
    };
    let batch = only_batch(records)?;
    check_envelope(&batch, rules)?;
    check_header(&batch.header, rules)?;

    let (sent, payload) = (batch.header, records.slice(HEADER_SIZE..));
    let codec = rules.codec.unwrap_or(sent.codec);
    if codec != sent.codec && effort == Effort::Quick {
        return Ok(None);
    }
    let mut header = BatchHeader { log_append_time: false, has_delete_horizon: false, codec, ..sent };
    let framed = match sent.codec {
        Codec::Lz4 => framing::check_lz4(&payload).map_err(unreadable)?,
        _ => &payload,
    };
    let inspected = sent.codec.inspect(framed, limit, |plain, form| {
        let is_usual = form == Form::Usual && framed.len() == payload.len();
        let renumbered = record::renumbered(&header, plain);
        // Encode an unusual payload again, so that every consumer can read what is stored.
        let is_kept = codec == sent.codec && is_usual && renumbered.is_none();
        if !is_kept && effort == Effort::Quick {
            return Ok(None);
        }
        let plain = renumbered.as_deref().unwrap_or(plain);
        let newest = check_records(&header, plain, rules, now_ms)?;
        Ok::<_, BatchError>(Some((newest, (!is_kept).then(|| codec.compress(plain, rules.levels)))))
    });
    if matches!(inspected, Err(Malformed::TooLarge)) {
        return Ok(None);
    }
    let Some((newest, recompressed)) = inspected.map_err(unreadable)?? else { return Ok(None) };
    let is_as_sent = recompressed.is_none();
    let payload = recompressed.map_or(payload, Bytes::from);
    if HEADER_SIZE + payload.len() > rules.max_bytes {
        return Err(ApiError::into(ErrorCode::MESSAGE_TOO_LARGE.because(format!(
            "as it would be stored, with the topic's compression.type, the batch has {} bytes, and the limit is {}; send less, or \
             raise max.message.bytes",
            HEADER_SIZE + payload.len(),
            rules.max_bytes
        ))));
    }

    // Some producers leave the max timestamp unset, and lookups by time depend on it.
    header.max_timestamp = if rules.log_append_time { now_ms } else { newest };
    header.log_append_time = rules.log_append_time;
    let encoded_header = if header == sent && is_as_sent {
        *records.first_chunk().expect("a batch has a header")
    } else {
        header.seal(&payload)
    };
    Ok(Some(CheckedBatch { header, encoded_header, payload }))
}

fn invalid(message: impl Into<String>) -> ApiError {
    ErrorCode::INVALID_RECORD.because(message)
}

/// The error for records that cannot be parsed. The CRC was right, so the error is not retriable.
fn unreadable(error: Malformed) -> ApiError {
    match error {
        Malformed::TooLarge => ErrorCode::MESSAGE_TOO_LARGE.because(format!("{error}; send smaller batches")),
        _ => invalid(error.to_string()),
    }
}

fn only_batch(records: &[u8]) -> Result<Batch<'_>, ApiError> {
    match Batch::first(records) {
        Ok(Some(batch)) if batch.bytes.len() == records.len() => Ok(batch),
        Ok(_) => Err(invalid("a produce request must hold exactly one whole batch for each partition")),
        Err(error @ Malformed::Magic(0..MAGIC)) => Err(invalid(format!("{error}; upgrade the client"))),
        Err(error) => Err(ErrorCode::CORRUPT_MESSAGE.because(error.to_string())),
    }
}

fn check_envelope(batch: &Batch<'_>, rules: &Rules) -> Result<(), ApiError> {
    let BatchHeader { codec, base_offset, size, .. } = batch.header;
    if codec == Codec::Zstd && !rules.allows_zstd {
        return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE.because("zstd needs Produce version 7 or later"));
    }
    if base_offset != Offset(0) {
        return Err(invalid(format!("a producer's batch must have base offset 0, not {base_offset}")));
    }
    if size > rules.max_bytes {
        return Err(ErrorCode::MESSAGE_TOO_LARGE.because(format!(
            "the batch has {size} bytes and the limit is {}; send less, or raise max.message.bytes",
            rules.max_bytes
        )));
    }
    if !batch.has_valid_crc() {
        return Err(ErrorCode::CORRUPT_MESSAGE.because("the batch does not match its CRC"));
    }
    Ok(())
}

fn check_header(header: &BatchHeader, rules: &Rules) -> Result<(), ApiError> {
    let (count, delta) = (header.record_count, header.last_offset_delta);
    if count < 1 || delta != count - 1 {
        return Err(invalid(format!("the batch claims {count} records and a last offset delta of {delta}")));
    }
    if header.is_control {
        return Err(invalid("only brokers may write control batches"));
    }
    if header.producer_id.is_some() && (header.base_sequence < 0 || header.producer_epoch < 0) {
        return Err(invalid("a batch with a producer id needs a producer epoch and a sequence number"));
    }
    if header.is_transactional && header.producer_id.is_none() {
        return Err(invalid("a transactional batch needs a producer id"));
    }
    if header.log_append_time && rules.log_append_time {
        return Err(ErrorCode::INVALID_TIMESTAMP.because("only brokers may mark a batch as LogAppendTime"));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    Offset,
    NoKey,
    Timestamp,
}

impl Fault {
    fn explain(self, index: i32, record: &Record<'_>, now_ms: i64) -> String {
        match self {
            Self::Offset => format!("record {index} has offset delta {}", record.offset),
            Self::NoKey => format!("record {index} has no key, which a compacted topic requires"),
            Self::Timestamp => format!(
                "record {index} has timestamp {}, further from the broker's time ({now_ms}) than \
                 message.timestamp.before.max.ms or message.timestamp.after.max.ms allows",
                record.timestamp
            ),
        }
    }
}

/// Returns the greatest timestamp.
fn check_records(header: &BatchHeader, plain: &[u8], rules: &Rules, now_ms: i64) -> Result<i64, BatchError> {
    let window = now_ms.saturating_sub(rules.timestamp_before_max_ms)
        ..=now_ms.saturating_add(rules.timestamp_after_max_ms);
    let is_timely = |time| window.contains(&time) || time == NO_TIMESTAMP || rules.log_append_time;
    let mut newest = NO_TIMESTAMP;
    let (mut code, mut faults, mut records) = (ErrorCode::INVALID_RECORD, 0, Vec::new());
    for (index, record) in (0..).zip(record::walk(header, plain)) {
        let record = record.map_err(unreadable)?;
        newest = newest.max(record.timestamp);
        let fault = if record.offset != Offset(index.into()) {
            Fault::Offset
        } else if rules.requires_key && record.key.is_none() {
            Fault::NoKey
        } else if !is_timely(record.timestamp) {
            Fault::Timestamp
        } else {
            continue;
        };
        faults += 1;
        if fault == Fault::Timestamp {
            code = ErrorCode::INVALID_TIMESTAMP;
        }
        if records.len() < MAX_RECORD_ERRORS {
            records.push((index, fault.explain(index, &record, now_ms)));
        }
    }
    let Some((_, first)) = records.first() else { return Ok(newest) };
    let message = format!("{faults} of the batch's {} records are refused: {first}", header.record_count);
    Err(BatchError { code, message, records })
}
