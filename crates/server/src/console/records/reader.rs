//! Reads one partition for a page, in either direction.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use wire::batch::batches;
use wire::kafka::{
    EARLIEST, FetchPartition, FetchRequest, FetchTopic, LATEST, ListOffsetsPartition, ListOffsetsRequest,
    ListOffsetsTopic, PartitionData,
};
use wire::{ApiError, ErrorCode, NodeId, Offset, PartitionId};

use super::decode::Decoder;
use super::search::{Direction, Start};
use super::shown::Row;
use super::{DECOMPRESSED_BYTES, FETCHED_BYTES, Scan};

const READ_COMMITTED: i8 = 1;
const MAX_FETCH_BYTES: usize = 1 << 20;
/// The records exist, so a fetch waits only for those that are in the bucket.
const FETCH_WAIT: Duration = Duration::from_millis(2500);

pub struct Reader {
    index: i32,
    leader: Option<NodeId>,
    direction: Direction,
    /// What a `read_committed` consumer can read. `None` if the leader has not told.
    log: Option<Range<Offset>>,
    /// Where an earlier page has left the partition.
    resumed_at: Option<Offset>,
    unread: Range<Offset>,
    /// Read, and not yet on the page.
    rows: VecDeque<Row>,
    /// A fetch only goes forward. So a backward search guesses how many offsets one fetch can hold.
    stride: i64,
    problem: Option<String>,
}

type Offsets = BTreeMap<i32, Result<Option<Offset>, ErrorCode>>;

/// A reader for each partition of the search, at its first record.
pub async fn open(scan: &Scan<'_>) -> Result<Vec<Reader>, ApiError> {
    let search = &scan.search;
    let by_time = async {
        match search.start {
            Start::Time(time_ms) if search.positions.contains(&None) => list_offsets(scan, time_ms).await,
            _ => Offsets::new(),
        }
    };
    let (starts, ends, by_time) =
        tokio::join!(list_offsets(scan, EARLIEST), list_offsets(scan, LATEST), by_time);
    let mut readers = Vec::new();
    for (index, &resumed_at) in search.partitions.clone().zip(&search.positions) {
        let of =
            |offsets: &Offsets| offsets.get(&index).copied().unwrap_or(Err(ErrorCode::LEADER_NOT_AVAILABLE));
        let find = || -> Result<_, ErrorCode> {
            let end = of(&ends)?.unwrap_or_default();
            let start = of(&starts)?.unwrap_or_default().min(end);
            let position = match (resumed_at, search.start) {
                (Some(offset), _) | (None, Start::Offset(offset)) => offset,
                (None, Start::Time(_)) => of(&by_time)?.unwrap_or(end),
                (None, Start::End) => end,
            };
            Ok((start..end, position.clamp(start, end)))
        };
        let mut reader = Reader {
            index,
            leader: leader_of(scan, index),
            direction: search.direction,
            log: None,
            resumed_at,
            unread: Range::default(),
            rows: VecDeque::new(),
            stride: 1,
            problem: None,
        };
        match find() {
            Ok((log, position)) => {
                reader.unread = match search.direction {
                    Direction::Forward => position..log.end,
                    Direction::Backward => log.start..position,
                };
                reader.log = Some(log);
            }
            Err(code) => reader.fail(scan, code)?,
        }
        readers.push(reader);
    }
    Ok(readers)
}

fn leader_of(scan: &Scan<'_>, index: i32) -> Option<NodeId> {
    scan.picture.snapshot.image.partitions.get(&PartitionId { topic: scan.topic.id, index })?.leader
}

async fn list_offsets(scan: &Scan<'_>, timestamp: i64) -> Offsets {
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for partition_index in scan.search.partitions.clone() {
        if let Some(leader) = leader_of(scan, partition_index) {
            let asked = ListOffsetsPartition { partition_index, current_leader_epoch: None, timestamp };
            by_leader.entry(leader).or_default().push(asked);
        }
    }
    let requests = Vec::from_iter(by_leader.into_iter().map(|(leader, partitions)| {
        let topics = vec![ListOffsetsTopic { name: scan.topic.name.clone(), partitions }];
        (
            leader,
            ListOffsetsRequest { replica_id: -1, isolation_level: READ_COMMITTED, topics, timeout_ms: 0 },
        )
    }));
    let asked = Vec::from_iter(requests.iter().map(|(leader, request)| scan.picture.ask(*leader, request)));
    let topics = join_all(asked).await.into_iter().flatten().flat_map(|response| response.topics);
    let found = topics.flat_map(|topic| topic.partitions).map(|answer| {
        let outcome = if answer.error_code.is_error() { Err(answer.error_code) } else { Ok(answer.offset) };
        (answer.partition_index, outcome)
    });
    found.collect()
}

impl Reader {
    pub fn needs_more(&self) -> bool {
        self.rows.is_empty() && !self.unread.is_empty() && self.problem.is_none()
    }

    /// A partition with a problem counts, so that the next page tries it again.
    pub fn has_more(&self) -> bool {
        !self.rows.is_empty() || !self.unread.is_empty() || self.problem.is_some()
    }

    pub fn next_time(&self) -> Option<i64> {
        self.rows.front().map(|row| row.time_ms)
    }

    pub fn take(&mut self) -> Option<Row> {
        self.rows.pop_front()
    }

    /// Where the next page goes on.
    pub fn position(&self) -> Option<Offset> {
        match self.direction {
            _ if self.log.is_none() => self.resumed_at,
            Direction::Forward => Some(self.rows.front().map_or(self.unread.start, |row| row.offset)),
            Direction::Backward => Some(self.rows.front().map_or(self.unread.end, |row| row.end)),
        }
    }

    pub fn describe(&self) -> Value {
        let (start, end) = self.log.as_ref().map(|log| (log.start, log.end)).unzip();
        json!({"index": self.index, "start": start, "end": end, "problem": self.problem})
    }

    /// Makes one fetch, which may yield no row. Fails only if the user may not read the topic.
    pub async fn read_more(&mut self, scan: &mut Scan<'_>) -> Result<(), ApiError> {
        let is_backward = self.direction == Direction::Backward;
        let from = match is_backward {
            true => self.unread.end + -self.stride.min(self.unread.end - self.unread.start),
            false => self.unread.start,
        };
        // Several rounds over all partitions must fit in the page's budget.
        let max_bytes = MAX_FETCH_BYTES.min(FETCHED_BYTES / 4 / scan.search.positions.len());
        let PartitionData { records, aborted_transactions, .. } =
            match self.fetch(scan, from, max_bytes).await {
                Ok(data) => data,
                Err(code) => return self.fail(scan, code),
            };
        let bytes = records.into_bytes();
        scan.fetched_bytes += bytes.len();
        let (mut reached, mut wanted_bytes, mut first) = (from, 0, from);
        for batch in batches(&bytes).flatten() {
            reached = batch.header.end_offset();
            first = first.min(batch.header.base_offset);
            wanted_bytes += if batch.header.base_offset < self.unread.end { batch.header.size } else { 0 };
        }
        if reached <= from {
            return self.fail(scan, ErrorCode::REQUEST_TIMED_OUT);
        }
        if is_backward && reached < self.unread.end {
            // The newest records are missing. A stride of 1 always gets them, so the halving ends.
            self.stride = (reached - from).min((self.unread.end - from) / 2).max(1);
            return Ok(());
        }
        let offsets_per_byte = (self.unread.end - first) as f64 / wanted_bytes.max(1) as f64;
        self.stride = ((offsets_per_byte * (max_bytes / 2) as f64) as i64).max(1);

        let (search, turn, partition) = (scan.search.clone(), scan.turn.clone(), self.index);
        let (unread, budget) = (self.unread.clone(), DECOMPRESSED_BYTES - scan.decompressed_bytes);
        let decode = move || {
            let _turn = turn;
            Decoder { search: &search, partition, unread, budget }.decode(&bytes, aborted_transactions)
        };
        let decoded = scan.platform.compute(decode).await;
        scan.decompressed_bytes += decoded.decompressed_bytes;
        scan.records_seen += decoded.records_seen;
        (self.rows, self.unread) = (decoded.rows, decoded.unread);
        if is_backward && wanted_bytes == 0 {
            // No batch holds these offsets.
            self.unread.end = from;
        }
        Ok(())
    }

    async fn fetch(
        &self,
        scan: &Scan<'_>,
        from: Offset,
        max_bytes: usize,
    ) -> Result<PartitionData, ErrorCode> {
        let partition = FetchPartition {
            partition: self.index,
            fetch_offset: from,
            partition_max_bytes: max_bytes as i32,
            ..Default::default()
        };
        let request = FetchRequest {
            max_wait_ms: FETCH_WAIT.as_millis() as i32,
            min_bytes: 1,
            max_bytes: max_bytes as i32,
            isolation_level: READ_COMMITTED,
            topics: vec![FetchTopic {
                topic: scan.topic.name.clone(),
                topic_id: scan.topic.id,
                partitions: vec![partition],
            }],
            ..Default::default()
        };
        let leader = self.leader.ok_or(ErrorCode::LEADER_NOT_AVAILABLE)?;
        let response = scan.picture.ask(leader, &request).await.ok_or(ErrorCode::LEADER_NOT_AVAILABLE)?;
        match response.responses.into_iter().flat_map(|topic| topic.partitions).next() {
            Some(data) if data.error_code.is_error() => Err(data.error_code),
            Some(data) => Ok(data),
            None if response.error_code.is_error() => Err(response.error_code),
            None => Err(ErrorCode::REQUEST_TIMED_OUT),
        }
    }

    /// One partition's trouble leaves the others readable.
    fn fail(&mut self, scan: &Scan<'_>, code: ErrorCode) -> Result<(), ApiError> {
        self.problem = Some(match code {
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
                return Err(code
                    .because(format!("records need an ACL that allows Read on topic {}", scan.topic.name)));
            }
            ErrorCode::LEADER_NOT_AVAILABLE => "no leader answers".into(),
            ErrorCode::REQUEST_TIMED_OUT => {
                "no records came in time, because of a quota or a slow bucket".into()
            }
            ErrorCode::OFFSET_OUT_OF_RANGE => "the next records have just been deleted".into(),
            code => format!("the leader answers {code}"),
        });
        Ok(())
    }
}
