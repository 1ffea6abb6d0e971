//! Looks up a partition's offsets and timestamps at its leader.

use std::time::Duration;

use cluster::client::{Cluster, ClusterError, Topic};
use wire::kafka::{
    EARLIEST, FetchPartition, FetchRequest, FetchTopic, LATEST, ListOffsetsPartition, ListOffsetsRequest,
    ListOffsetsTopic,
};
use wire::{ErrorCode, Offset, batch};

/// The methods do not retry.
#[derive(Clone, Copy)]
pub struct Partition<'a> {
    pub cluster: &'a Cluster,
    pub topic: &'a Topic,
    pub index: i32,
}

impl Partition<'_> {
    /// The log's start and its high watermark.
    pub async fn bounds(self) -> Result<(Offset, Offset), ClusterError> {
        let (start, end) = (self.offset_at(EARLIEST).await?, self.offset_at(LATEST).await?);
        start.zip(end).ok_or_else(|| self.refusal(ErrorCode::OFFSET_NOT_AVAILABLE))
    }

    /// The offset of the first record at or after `timestamp`.
    pub async fn offset_at(self, timestamp: i64) -> Result<Option<Offset>, ClusterError> {
        let partitions =
            vec![ListOffsetsPartition { partition_index: self.index, timestamp, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: self.topic.name.clone(), partitions }];
        let request = ListOffsetsRequest { replica_id: -1, topics, ..Default::default() };
        let response = self.cluster.call(self.topic.leader(self.index)?, &request, Duration::ZERO).await?;
        let answer = response.topics.into_iter().flat_map(|it| it.partitions).next().unwrap_or_default();
        if answer.error_code.is_error() { Err(self.refusal(answer.error_code)) } else { Ok(answer.offset) }
    }

    /// The timestamp of the first record from that offset on, or `i64::MAX` if only markers are left.
    pub async fn time_at(self, fetch_offset: Offset) -> Option<i64> {
        let partitions = vec![FetchPartition {
            partition: self.index,
            fetch_offset,
            partition_max_bytes: 4096,
            ..Default::default()
        }];
        let topics = vec![FetchTopic { topic_id: self.topic.id, partitions, ..Default::default() }];
        let request = FetchRequest { topics, ..Default::default() };
        let mut response =
            self.cluster.call(self.topic.leader(self.index).ok()?, &request, Duration::ZERO).await.ok()?;
        let data = response.responses.pop()?.partitions.pop()?;
        let (bytes, mut end) = (data.records.into_bytes(), fetch_offset);
        let found = batch::batches(&bytes).flatten().find_map(|batch| {
            end = batch.header.end_offset();
            let records = batch.records().ok().filter(|_| !batch.header.is_control)?;
            records.iter().flatten().find(|it| it.offset >= fetch_offset).map(|it| it.timestamp)
        });
        found.or((Some(end) == data.high_watermark).then_some(i64::MAX))
    }

    fn refusal(self, code: ErrorCode) -> ClusterError {
        code.because(format!("{}:{} cannot be read; see `highwater status`", self.topic.name, self.index))
            .into()
    }
}
