//! Reads a few records of a partition, from any offset.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use cluster::client::{Cluster, Topic};
use wire::batch::{self, Malformed, Record};
use wire::kafka::{FetchPartition, FetchRequest, FetchResponse, FetchTopic};
use wire::{ErrorCode, Offset};

use crate::cli::record_json::{Data, Header, Line};
use crate::cli::{Failure, Outcome};

const FETCH_BYTES: i32 = 256 << 10;
/// A page ends with the batch that takes it beyond this size, after decompression.
const PAGE_BYTES: usize = 4 << 20;
/// Records in the bucket take a moment to come.
const WAIT: Duration = Duration::from_millis(500);

pub struct Page {
    /// Never empty. An offset in it that `records` lacks has no record.
    pub offsets: Range<Offset>,
    pub records: BTreeMap<Offset, Line>,
}

impl Page {
    /// `None` if `from` lies outside the log.
    pub async fn read(
        cluster: &Cluster,
        topic: &mut Topic,
        index: i32,
        from: Offset,
    ) -> Outcome<Option<Self>> {
        let partition = FetchPartition {
            partition: index,
            fetch_offset: from,
            partition_max_bytes: FETCH_BYTES,
            ..Default::default()
        };
        let request = FetchRequest {
            max_wait_ms: WAIT.as_millis() as i32,
            min_bytes: 1,
            topics: vec![FetchTopic {
                topic: topic.name.clone(),
                topic_id: topic.id,
                partitions: vec![partition],
            }],
            ..Default::default()
        };
        let name = format!("{}:{index}", topic.name);
        let judge = |response: FetchResponse| {
            let refusal =
                |code: ErrorCode| Err(code.because(format!("{name} cannot be read; see `highwater status`")));
            // A quota holds back the whole response.
            let Some(data) = response.responses.into_iter().flat_map(|topic| topic.partitions).next() else {
                return refusal(ErrorCode::OFFSET_NOT_AVAILABLE);
            };
            match data.error_code {
                ErrorCode::OFFSET_OUT_OF_RANGE => Ok(None),
                ErrorCode::TOPIC_AUTHORIZATION_FAILED => Err(data
                    .error_code
                    .because(format!("no ACL allows reading {name}; see `highwater acls list`"))),
                ErrorCode::NONE if data.high_watermark.is_some_and(|end| end <= from) => Ok(None),
                ErrorCode::NONE => match Self::decode(&data.records.into_bytes(), from) {
                    Ok(page) if page.offsets.is_empty() => refusal(ErrorCode::OFFSET_NOT_AVAILABLE),
                    decoded => Ok(Some(decoded)),
                },
                code => refusal(code),
            }
        };
        let decoded = cluster.call_leader(topic, index, &request, WAIT, judge).await?;
        decoded.transpose().map_err(|error| {
            Failure::refused(format!(
                "{name} is damaged after offset {from}: {error}; see `highwater partitions verify`"
            ))
        })
    }

    fn decode(batches: &[u8], from: Offset) -> Result<Self, Malformed> {
        let mut page = Self { offsets: from..from, records: BTreeMap::new() };
        let mut bytes = 0;
        for batch in batch::batches(batches) {
            let batch = batch?;
            if !batch.has_valid_crc() {
                return Err(Malformed::Invalid("CRC"));
            }
            for record in batch.records()?.iter().filter(|_| !batch.header.is_control) {
                let record = record?;
                if record.offset >= from {
                    bytes += size_of_line(page.records.entry(record.offset).or_insert(line_of(record)));
                }
            }
            page.offsets.end = batch.header.end_offset();
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(page)
    }
}

fn line_of(record: Record) -> Line {
    let data = |bytes: &[u8]| Data(bytes.into());
    Line {
        key: record.key.map(data),
        value: record.value.map(data),
        headers: record
            .headers
            .map(|(name, value)| Header { key: data(name), value: value.map(data) })
            .collect(),
        ..Line::default()
    }
}

/// A little more than the record takes in a batch.
pub fn size_of_line(line: &Line) -> usize {
    const FRAMING: usize = 16;
    let size = |data: Option<&Data>| FRAMING + data.map_or(0, |data| data.0.len());
    let headers = line.headers.iter().map(|header| size(Some(&header.key)) + size(header.value.as_ref()));
    size(line.key.as_ref()) + size(line.value.as_ref()) + headers.sum::<usize>()
}
