//! A consumer that reads from the beginning, from the leader or from a follower in its rack.

use std::time::Duration;

use tokio::sync::watch;
use wire::batch::batches;
use wire::kafka::{
    FetchPartition, FetchRequest, FetchTopic, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
    PartitionData,
};
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset, Records};

use super::{Client, Connection, Route, TIMEOUT};
use crate::check::{Sighting, records};
use crate::world::{Topic, trace};

const LATEST: i64 = -1;

#[derive(Clone)]
pub struct Consumer {
    client: Client,
    topic: Topic,
    pub rack: Option<String>,
    pub position: Offset,
    /// Of the last batch that it has read.
    pub last_epoch: Option<LeaderEpoch>,
    /// The highest end of the partition that it has been told of.
    known_end: Offset,
}

impl Consumer {
    pub fn new(client: &Client, topic: Topic) -> Self {
        let (position, known_end) = (Offset(0), Offset(0));
        Self { client: client.clone(), topic, rack: None, position, last_epoch: None, known_end }
    }

    pub fn fetch_request(&self, epoch: Option<LeaderEpoch>, max_wait_ms: i32) -> FetchRequest {
        let partitions = vec![FetchPartition {
            current_leader_epoch: epoch,
            fetch_offset: self.position,
            last_fetched_epoch: self.last_epoch,
            partition_max_bytes: 1 << 20,
            ..Default::default()
        }];
        FetchRequest {
            max_wait_ms,
            min_bytes: 1,
            topics: vec![FetchTopic { topic_id: self.topic.id.topic, partitions, ..Default::default() }],
            rack_id: self.rack.clone().unwrap_or_default(),
            ..Default::default()
        }
    }

    pub fn end_request(&self, epoch: Option<LeaderEpoch>) -> ListOffsetsRequest {
        let partitions =
            vec![ListOffsetsPartition { partition_index: 0, current_leader_epoch: epoch, timestamp: LATEST }];
        let topics = vec![ListOffsetsTopic { name: self.topic.name.into(), partitions }];
        ListOffsetsRequest { replica_id: -1, topics, ..Default::default() }
    }

    /// Reads for ever, and publishes its position.
    pub async fn run(mut self, progress: watch::Sender<Offset>) {
        let mut epoch = LeaderEpoch(0);
        loop {
            let leader = self.client.locate(self.topic, epoch).await;
            epoch = leader.epoch;
            if let Some(follower) = self.read_from(leader, true, &progress).await {
                self.read_from(Route { node: follower, epoch }, false, &progress).await;
            }
            self.client.back_off().await;
        }
    }

    /// Returns when it must go elsewhere, with the replica that it was sent to.
    async fn read_from(
        &mut self,
        route: Route,
        is_leader: bool,
        progress: &watch::Sender<Offset>,
    ) -> Option<NodeId> {
        let mut connection = self.client.connect(route.node).await?;
        if is_leader {
            self.check_end(&mut connection, route).await?;
        }
        loop {
            let request = self.fetch_request(Some(route.epoch), 2000);
            let response = connection.call(&request, Duration::from_secs(2) + TIMEOUT).await.ok()?;
            let data = response.responses.into_iter().next()?.partitions.pop()?;
            if data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE || data.diverging_epoch.end_offset.is_some()
            {
                self.demand(false, route, "its position is gone from the log");
                trace::reach("consumer told of a truncation");
                (self.position, self.last_epoch) = (Offset(0), None);
                continue;
            }
            if data.error_code.is_error() || data.preferred_read_replica.is_some() {
                return data.preferred_read_replica;
            }
            if !data.records.is_empty() {
                trace::reach(if is_leader { "read from a leader" } else { "read from a follower" });
            }
            self.take(route, data);
            progress.send_replace(self.position);
            self.client.pause(0..=150).await;
        }
    }

    /// The end of a partition never moves back.
    async fn check_end(&mut self, connection: &mut Connection, route: Route) -> Option<()> {
        let response = connection.call(&self.end_request(Some(route.epoch)), TIMEOUT).await.ok()?;
        if let Some(end) = response.topics[0].partitions[0].offset {
            self.demand(end >= self.known_end, route, "the end of the partition moved back");
            self.known_end = end;
        }
        Some(())
    }

    fn take(&mut self, route: Route, data: PartitionData) {
        let Records::Memory(bytes) = data.records else { unreachable!("a response is read into memory") };
        let high_watermark = data.high_watermark.expect("a read tells the watermark");
        self.known_end = self.known_end.max(high_watermark);
        for batch in batches(&bytes) {
            // A default librdkafka consumer checks no CRC, so this one never discards a batch and asks again.
            let batch =
                batch.ok().filter(|it| it.has_valid_crc()).expect("a broker has served a damaged batch");
            let header = batch.header;
            self.demand(header.base_offset == self.position, route, "the next batch is not at its position");
            assert!(header.end_offset() <= high_watermark, "node {} served beyond its watermark", route.node);
            for (offset, value) in records(&batch) {
                self.client
                    .checker
                    .lock()
                    .told(self.topic.id, Sighting { offset, value, epoch: route.epoch });
            }
            (self.position, self.last_epoch) = (header.end_offset(), Some(header.leader_epoch));
        }
    }

    /// For what must hold unless committed records were lost beyond the fault budget.
    fn demand(&self, holds: bool, route: Route, otherwise: &str) {
        let (name, position) = (self.topic.name, self.position);
        let holds = holds || self.client.ledger(self.topic, |it| it.has_losses());
        assert!(holds, "a consumer of {name} at offset {position} asked {route:?}, and {otherwise}");
    }
}
