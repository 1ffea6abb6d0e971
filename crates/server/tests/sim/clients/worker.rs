//! The workers of a share group. They stall, crash and refuse jobs, and enter what they are told in a book.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use wire::batch::batches;
use wire::kafka::*;
use wire::share::header;
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset};

use super::{Client, Connection, Consumer, TIMEOUT};
use crate::check::queue::{Book, Job, Letter};
use crate::check::records;
use crate::world::{Millis, Topic, trace};

pub const GROUP: &str = "workers";
pub const LOCK: Millis = 1000;
const GROUP_RESOURCE: i8 = 32;
const WAIT: Duration = Duration::from_millis(400);
/// The brokers' `share.coordinator.write.timeout.ms`.
pub const STORE: Duration = Duration::from_millis(1500);

pub const ACCEPT: i8 = AcknowledgementBatch::ACCEPT;
pub const RELEASE: i8 = AcknowledgementBatch::RELEASE;
pub const REJECT: i8 = AcknowledgementBatch::REJECT;

pub fn node_settings() -> [(&'static str, String); 4] {
    [
        ("group.share.record.lock.duration.ms", LOCK.to_string()),
        ("group.share.heartbeat.interval.ms", "500".into()),
        ("group.share.session.timeout.ms", "3000".into()),
        ("share.coordinator.write.timeout.ms", STORE.as_millis().to_string()),
    ]
}

pub fn configuring(settings: Vec<(&'static str, String)>) -> IncrementalAlterConfigsRequest {
    let set = |(name, value): (&str, String)| IncrementalAlterableConfig {
        name: name.into(),
        config_operation: 0,
        value: Some(value),
    };
    let configs = settings.into_iter().map(set).collect();
    let resources = vec![IncrementalAlterConfigsResource {
        resource_type: GROUP_RESOURCE,
        resource_name: GROUP.into(),
        configs,
    }];
    IncrementalAlterConfigsRequest { resources, validate_only: false }
}

#[derive(Clone)]
pub struct Queue {
    pub client: Client,
    pub jobs: Topic,
    pub offsets: Topic,
    pub book: Arc<Mutex<Book>>,
}

pub struct Worker {
    queue: Queue,
    id: String,
    epoch: i32,
    /// The connection, and the epoch of the session's next request.
    session: Option<(Connection, i32)>,
}

impl Queue {
    pub async fn configure(self, settings: Vec<(&'static str, String)>) {
        let request = configuring(settings);
        self.client.insist(request, |it| (!it.responses[0].error_code.is_error()).then_some(())).await;
    }

    pub fn worker(&self) -> Worker {
        Worker {
            queue: self.clone(),
            id: self.client.draw(0..=u64::MAX).to_string(),
            epoch: 0,
            session: None,
        }
    }

    pub async fn coordinator(&self) -> NodeId {
        self.client.locate(self.offsets, LeaderEpoch(0)).await.node
    }

    /// The group's start offset and its lag, if its coordinator can tell.
    pub async fn position(self) -> Option<(Offset, i64)> {
        let groups = vec![ShareOffsetsQuestion { group_id: GROUP.into(), topics: None }];
        let response = self
            .client
            .call(self.coordinator().await, &DescribeShareGroupOffsetsRequest { groups }, STORE * 5)
            .await?;
        let partition = response.groups[0].topics.first()?.partitions.first()?;
        partition.start_offset.zip(Some(partition.lag).filter(|&lag| lag >= 0))
    }

    /// All that `topic` has committed. `None` if a read fails.
    pub async fn dead_letters(self, topic: Topic) -> Option<Vec<Letter>> {
        let route = self.client.locate(topic, LeaderEpoch(0)).await;
        let (mut consumer, mut letters) = (Consumer::new(&self.client, topic), Vec::new());
        let end = self.client.checker.lock().committed_end(topic.id);
        while consumer.position < end {
            let response =
                self.client.call(route.node, &consumer.fetch_request(Some(route.epoch), 0), WAIT).await?;
            let bytes = response.responses.into_iter().next()?.partitions.pop()?.records.into_bytes();
            consumer.position = batches(&bytes).last()?.unwrap().header.end_offset();
            for batch in batches(&bytes) {
                for record in batch.unwrap().records().unwrap().iter().map(Result::unwrap) {
                    let headers = BTreeMap::from_iter(record.headers);
                    let text = |name: &str| str::from_utf8(headers[name.as_bytes()].unwrap()).unwrap();
                    assert_eq!(
                        [header::TOPIC, header::PARTITION, header::GROUP].map(text),
                        [self.jobs.name, "0", GROUP]
                    );
                    letters.push(Letter {
                        offset: Offset(text(header::OFFSET).parse().unwrap()),
                        deliveries: text(header::DELIVERY_COUNT).parse().unwrap(),
                        is_rejected: text(header::MESSAGE).contains("rejected"),
                        value: record.value.map(Vec::from),
                    });
                }
            }
        }
        Some(letters)
    }

    /// One process after another, for ever.
    pub async fn run(self) {
        loop {
            let mut worker = self.worker();
            while worker.work().await.is_some() {}
            self.client.back_off().await;
        }
    }
}

impl Worker {
    /// `None` unless the worker is a member afterwards. With epoch -1 it leaves.
    pub async fn heartbeat(&mut self, leaves: bool) -> Option<()> {
        let request = ShareGroupHeartbeatRequest {
            group_id: GROUP.into(),
            member_id: self.id.clone(),
            member_epoch: if leaves { -1 } else { self.epoch },
            subscribed_topic_names: Some(vec![self.queue.jobs.name.into()]),
            ..Default::default()
        };
        let response = self.queue.client.call(self.queue.coordinator().await, &request, WAIT).await?;
        self.epoch = if response.error_code.is_error() { 0 } else { response.member_epoch.max(0) };
        (self.epoch > 0).then_some(())
    }

    /// The same member, without a connection.
    pub fn twin(&self) -> Self {
        Self { queue: self.queue.clone(), id: self.id.clone(), epoch: self.epoch, session: None }
    }

    /// Later requests go to `node`, in a new session.
    pub async fn connect(&mut self, node: NodeId) -> Option<()> {
        self.session = Some((self.queue.client.connect(node).await?, 0));
        Some(())
    }

    fn topics(&self, verdicts: &[(Job, i8)]) -> Vec<ShareTopic> {
        let book = &mut *self.queue.book.lock();
        let batch = |(job, verdict): &(Job, i8)| {
            book.maybe_accepted.extend((*verdict == ACCEPT).then(|| job.clone()));
            book.maybe_rejected.extend((*verdict == REJECT).then_some(job.0));
            AcknowledgementBatch {
                first_offset: job.0,
                last_offset: job.0,
                acknowledge_types: vec![*verdict],
            }
        };
        let acknowledgement_batches = verdicts.iter().map(batch).collect();
        let partitions = vec![SharePartitionAcknowledgements {
            partition_index: self.queue.jobs.id.index,
            acknowledgement_batches,
        }];
        vec![ShareTopic { topic_id: self.queue.jobs.id.topic, partitions }]
    }

    fn hear(&self, verdicts: &[(Job, i8)], code: ErrorCode) {
        for (job, verdict) in verdicts {
            trace::reach(&format!("acknowledgement {verdict}: {code}"));
            if !code.is_error() && [ACCEPT, REJECT].contains(verdict) {
                self.queue.book.lock().settle(job.clone());
            }
        }
    }

    pub async fn acknowledge(&mut self, verdicts: &[(Job, i8)]) -> Option<ErrorCode> {
        let (mut connection, epoch) = self.session.take()?;
        let request = ShareAcknowledgeRequest {
            group_id: Some(GROUP.into()),
            member_id: Some(self.id.clone()),
            share_session_epoch: epoch,
            is_renew_ack: verdicts.iter().any(|(_, verdict)| *verdict == AcknowledgementBatch::RENEW),
            topics: self.topics(verdicts),
        };
        let response = connection.call(&request, STORE + TIMEOUT).await.ok()?;
        let code = response.responses.first()?.partitions[0].error_code;
        self.hear(verdicts, code);
        self.session = Some((connection, epoch + 1));
        Some(code)
    }

    /// The jobs with their delivery counts. `None` if the session is of no more use.
    pub async fn fetch(&mut self, verdicts: &[(Job, i8)], max_records: i32) -> Option<Vec<(Job, i16)>> {
        let min_bytes = [1, 1, 1, 150][self.queue.client.draw(0..=3) as usize];
        self.fetch_at_least(min_bytes, verdicts, max_records).await
    }

    pub async fn fetch_at_least(
        &mut self,
        min_bytes: i32,
        verdicts: &[(Job, i8)],
        max_records: i32,
    ) -> Option<Vec<(Job, i16)>> {
        let (mut connection, epoch) = self.session.take()?;
        let request = ShareFetchRequest {
            group_id: Some(GROUP.into()),
            member_id: Some(self.id.clone()),
            share_session_epoch: epoch,
            max_wait_ms: WAIT.as_millis() as i32,
            min_bytes,
            max_records,
            share_acquire_mode: (max_records < 3).into(),
            topics: self.topics(verdicts),
            ..Default::default()
        };
        let asked = self.queue.book.lock().step();
        let response = connection
            .call(&request, WAIT + STORE + TIMEOUT)
            .await
            .ok()
            .filter(|it| !it.error_code.is_error())?;
        let data = response.responses.into_iter().flat_map(|topic| topic.partitions).next();
        assert!(data.is_some() || verdicts.is_empty(), "an acknowledgement has no answer");
        let data = data.unwrap_or_default();
        self.hear(verdicts, data.acknowledge_error_code);
        let bytes = data.records.into_bytes();
        let sound =
            batches(&bytes).map(|it| it.ok().filter(|it| it.has_valid_crc()).expect("a batch is damaged"));
        let values = BTreeMap::from_iter(sound.flat_map(|batch| records(&batch)));
        let acquired = data.acquired_records.iter().flat_map(|acquired| {
            let offsets = (acquired.first_offset.0..=acquired.last_offset.0).map(Offset);
            offsets.map(|offset| ((offset, values[&offset].clone()), acquired.delivery_count))
        });
        let jobs = Vec::from_iter(acquired);
        assert!(request.share_acquire_mode == 0 || jobs.len() <= max_records as usize);
        self.queue.book.lock().deliver(asked, &jobs);
        self.session = (!data.error_code.is_error()).then_some((connection, epoch + 1));
        self.session.as_ref().map(|_| jobs)
    }

    /// Works on one connection for a while. `None` if the process has crashed.
    async fn work(&mut self) -> Option<()> {
        let (client, mut verdicts) = (self.queue.client.clone(), Vec::new());
        self.heartbeat(false).await?;
        self.connect(client.locate(self.queue.jobs, LeaderEpoch(0)).await.node).await?;
        for round in 1.. {
            let Some(jobs) = self.fetch(&std::mem::take(&mut verdicts), client.draw(1..=6) as i32).await
            else {
                client.back_off().await;
                break;
            };
            // A worker that cannot reach its coordinator goes on.
            if round % 3 == 0 {
                self.heartbeat(false).await;
            }
            match client.draw(0..=19) {
                _ if jobs.is_empty() => continue,
                0 => {
                    trace::reach("worker crashed");
                    return None;
                }
                1 => client.pause(LOCK / 2..=LOCK * 2).await,
                2 => {
                    let renewals = Vec::from_iter(
                        jobs.iter().map(|(job, _)| (job.clone(), AcknowledgementBatch::RENEW)),
                    );
                    self.acknowledge(&renewals).await;
                }
                _ => client.pause(0..=30).await,
            }
            for (job, count) in jobs {
                (count > 1).then(|| trace::reach("job delivered again"));
                let verdict = match (crc32c::crc32c(job.1.as_bytes()) % 12, client.draw(0..=7)) {
                    (0, _) => REJECT,
                    (1, _) | (_, 0) => RELEASE,
                    _ => ACCEPT,
                };
                verdicts.push((job, verdict));
            }
            if client.draw(0..=2) == 0 {
                self.acknowledge(&std::mem::take(&mut verdicts)).await;
            }
        }
        Some(())
    }
}
