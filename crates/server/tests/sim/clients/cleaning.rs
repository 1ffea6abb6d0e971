//! Clients of a topic that is cleaned.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::watch;
use wire::batch::batches;
use wire::kafka::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use wire::peer::ReadCopyRequest;
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset};

use super::{Client, Consumer, Pace, Route, TIMEOUT};
use crate::check::{Sighting, records};
use crate::world::{Millis, Topic, trace};

const EARLIEST: i64 = -2;

type Records = Vec<(Offset, String)>;

/// Where some batches begin and end, and their records. `None` if they are damaged.
fn parse(bytes: &[u8]) -> Option<(Offset, Offset, Records)> {
    let first = batches(bytes).next()?.ok()?.header.base_offset;
    let (mut end, mut found) = (first, Vec::new());
    for batch in batches(bytes) {
        let batch = batch.ok().filter(|it| it.has_valid_crc() && it.header.base_offset == end)?;
        found.extend(records(&batch));
        end = batch.header.end_offset();
    }
    Some((first, end, found))
}

impl Client {
    /// Asks one node, once. `None` if no answer came.
    pub fn delete_records(
        &self,
        topic: Topic,
        node: NodeId,
        offset: i64,
        timeout: Millis,
    ) -> impl Future<Output = Option<Result<Offset, ErrorCode>>> + Send + use<> {
        let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset }];
        let topics = vec![DeleteRecordsTopic { name: topic.name.into(), partitions }];
        let (client, request) = (self.clone(), DeleteRecordsRequest { topics, timeout_ms: timeout as i32 });
        async move {
            {
                let checker = &mut *client.checker.lock();
                let requested = &mut checker.starts(topic.id).requested;
                *requested = Offset(if offset == -1 { i64::MAX } else { offset }).max(*requested);
            }
            let response = client.call(node, &request, Duration::from_millis(timeout)).await?;
            let answer = &response.topics[0].partitions[0];
            assert_eq!(answer.error_code.is_error(), answer.low_watermark.is_none());
            if let Some(start) = answer.low_watermark {
                assert!(
                    start.0 >= offset,
                    "the records below {offset} are deleted, yet the start is {start}"
                );
                trace::reach("records deleted");
                let checker = &mut *client.checker.lock();
                let starts = checker.starts(topic.id);
                starts.promised = starts.promised.max(Offset(offset));
                starts.deleted = starts.deleted.max(Offset(offset));
            }
            Some(answer.low_watermark.ok_or(answer.error_code))
        }
    }

    /// Deletes up to somewhere near the end, now and then.
    pub async fn keep_deleting(self, topic: Topic, pace: watch::Receiver<Pace>) {
        let goes_on = || matches!(*pace.borrow(), Pace::Every(_));
        while goes_on() {
            let leader = self.locate(topic, LeaderEpoch(0)).await.node;
            let end = self.ledger(topic, |it| it.committed().keys().last().map_or(0, |last| last.0 + 1));
            let offset = (end - self.draw(0..=12) as i64).max(0);
            self.delete_records(topic, leader, offset, self.draw(100..=2000)).await;
            self.pause(200..=5000).await;
        }
    }

    pub async fn earliest(&self, topic: Topic, route: Route) -> Option<Offset> {
        let mut request = Consumer::new(self, topic).end_request(Some(route.epoch));
        request.topics[0].partitions[0].timestamp = EARLIEST;
        self.call(route.node, &request, Duration::ZERO).await?.topics[0].partitions[0].offset
    }

    /// Reads from the start to the end, over and over. Only compaction lets it miss a record on the way.
    pub async fn keep_rereading(self, topic: Topic, is_compacted: bool) {
        let mut epoch = LeaderEpoch(0);
        loop {
            let route = self.locate(topic, epoch).await;
            epoch = route.epoch;
            self.read_through(topic, route, is_compacted).await;
            self.pause(500..=3000).await;
        }
    }

    async fn read_through(&self, topic: Topic, route: Route, is_compacted: bool) -> Option<()> {
        let (mut consumer, mut connection) = (Consumer::new(self, topic), self.connect(route.node).await?);
        consumer.position = self.earliest(topic, route).await?;
        let mut start = consumer.position;
        loop {
            let response =
                connection.call(&consumer.fetch_request(Some(route.epoch), 0), TIMEOUT).await.ok()?;
            let data = response.responses.into_iter().next()?.partitions.pop()?;
            let (told, position) = (data.log_start_offset?, consumer.position);
            assert!(
                (start..=position).contains(&told),
                "the start went from {start} to {told}, at {position}"
            );
            let (_, end, mut found) = parse(&data.records.into_bytes())?;
            found.retain(|&(offset, _)| offset >= position);
            assert!(end > position && Some(end) <= data.high_watermark, "a read at {position} reached {end}");
            assert!(is_compacted || found.len() as i64 == end - position, "a read at {position} has holes");
            for (offset, value) in found {
                self.checker.lock().told(topic.id, Sighting { offset, value, epoch: route.epoch });
            }
            (start, consumer.position) = (told, end);
        }
    }

    /// A replica's records in a range, whatever its role. `None` if it cannot give them all undamaged.
    pub fn read_copy(
        &self,
        topic: Topic,
        node: NodeId,
        (start, end): (Offset, Offset),
    ) -> impl Future<Output = Option<BTreeMap<Offset, String>>> + Send + use<> {
        let client = self.clone();
        async move {
            let (mut connection, mut held, mut from) = (client.connect(node).await?, BTreeMap::new(), start);
            while from < end {
                let request = ReadCopyRequest { partition: topic.id, from };
                let copy = connection.call(&request, TIMEOUT).await.ok()?.records.into_bytes();
                let (_, next, found) = parse(&copy).filter(|it| (it.0..it.1).contains(&from))?;
                held.extend(found.into_iter().filter(|&(offset, _)| offset >= from));
                from = next;
            }
            Some(held)
        }
    }
}
