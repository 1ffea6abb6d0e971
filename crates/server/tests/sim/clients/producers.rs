//! Producers: one that retries under a producer id, and one that never retries.

use std::collections::VecDeque;
use std::time::Duration;

use cluster::client::Frames;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::timeout;
use wire::batch::{BatchBuilder, Codec};
use wire::kafka::{PartitionProduceData, ProduceRequest, TopicProduceData};
use wire::platform::Sink;
use wire::{ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId, Records, frame};

use super::{Client, Route, TIMEOUT, address};
use crate::check::Sighting;
use crate::check::cleaning::push_record;
use crate::world::{Millis, Topic, trace};

const VERSION: i16 = 13;
/// The errors that say that nothing was appended.
const REFUSALS: [ErrorCode; 5] = [
    ErrorCode::LEADER_NOT_AVAILABLE,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
    ErrorCode::UNKNOWN_TOPIC_ID,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
];
/// The errors that leave it open. Clients retry them.
const DOUBTS: [ErrorCode; 4] = [
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode::KAFKA_STORAGE_ERROR,
];

/// One batch.
#[derive(Clone, Debug)]
pub struct Write {
    pub values: Vec<String>,
    pub acks: i16,
    /// An idempotent producer, and the first sequence number.
    pub producer: Option<(ProducerId, i32)>,
    pub timeout: Millis,
}

/// `None` if no answer came.
pub type Outcome = Option<Result<Offset, ErrorCode>>;

/// What the simulator wants of its producers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Write after a pause of up to this long, and at once whenever told so again.
    Every(Millis),
    /// Send nothing, not even a retry.
    Hold,
    /// End after one more acknowledged write.
    Finish,
}

impl Write {
    pub fn request(&self, topic: Topic) -> ProduceRequest {
        let mut batch = BatchBuilder::new(Codec::None);
        if let Some((id, sequence)) = self.producer {
            batch.producer(id, 0, sequence);
        }
        self.values.iter().for_each(|value| push_record(&mut batch, value));
        let partition_data = vec![PartitionProduceData { index: 0, records: Records::Memory(batch.build()) }];
        ProduceRequest {
            transactional_id: None,
            acks: self.acks,
            timeout_ms: self.timeout as i32,
            topic_data: vec![TopicProduceData {
                topic_id: topic.id.topic,
                partition_data,
                ..Default::default()
            }],
        }
    }
}

/// A connection with several requests in flight.
struct Pipeline {
    route: Route,
    frames: Frames,
    sink: Box<dyn Sink>,
}

impl Client {
    async fn open_pipeline(&self, route: Route) -> Option<Pipeline> {
        let opened = timeout(TIMEOUT, self.network.connect(&address(route.node))).await.ok()?.ok()?;
        Some(Pipeline { route, frames: Frames::new(opened.source, 1 << 20), sink: opened.sink })
    }

    async fn find_pipeline(&self, topic: Topic) -> Pipeline {
        loop {
            match self.open_pipeline(self.locate(topic, LeaderEpoch(0)).await).await {
                Some(pipeline) => return pipeline,
                None => self.back_off().await,
            }
        }
    }

    /// Sends all the writes, and returns the answers up to the first that does not come.
    async fn exchange(
        &self,
        pipeline: &mut Pipeline,
        topic: Topic,
        writes: &[Write],
    ) -> Vec<Result<Offset, ErrorCode>> {
        let (mut are_first, mut answers, is_due) = (Vec::new(), Vec::new(), self.is_answer_due());
        for write in writes {
            let news = self.ledger(topic, |it| write.values.iter().filter(|value| it.sending(value)).count());
            are_first.push(news > 0);
            _ = pipeline
                .sink
                .write_all(&frame::encode_request(&write.request(topic), VERSION, 0, "sim"))
                .await;
        }
        for (write, is_first) in writes.iter().zip(are_first) {
            let limit = Duration::from_millis(write.timeout) + TIMEOUT;
            let answer = timeout(limit, pipeline.frames.next()).await;
            assert!(answer.is_ok() || !is_due, "{write:?} got no answer");
            let Ok(Ok(frame)) = answer else { break };
            let (_, response) = frame::decode_response::<ProduceRequest>(frame, VERSION).unwrap();
            let answer = &response.responses[0].partition_responses[0];
            let (code, offset) = (answer.error_code, answer.base_offset);
            assert!(
                code.is_error() == offset.is_none(),
                "a write was answered with {code} and offset {offset:?}"
            );
            assert!(
                offset.is_some() || REFUSALS.contains(&code) || DOUBTS.contains(&code),
                "a write got {code}"
            );
            if let Some(base) = offset.filter(|_| write.acks == -1) {
                trace::reach(if is_first { "acknowledgement" } else { "acknowledgement of a retry" });
                for (value, index) in write.values.iter().cloned().zip(0..) {
                    let sighting = Sighting { offset: base + index, value, epoch: pipeline.route.epoch };
                    self.checker.lock().told(topic.id, sighting);
                }
            } else if is_first && REFUSALS.contains(&code) {
                trace::reach("refused write");
                self.ledger(topic, |it| write.values.iter().for_each(|value| it.refused(value)));
            }
            answers.push(offset.ok_or(code));
        }
        answers
    }

    /// Sends one write to one node, once.
    pub fn produce(
        &self,
        topic: Topic,
        node: NodeId,
        write: Write,
    ) -> impl Future<Output = Outcome> + Send + use<> {
        let client = self.clone();
        let epoch =
            self.checker.lock().view(topic.id, node).map(|it| it.state.leader_epoch).unwrap_or_default();
        async move {
            let mut pipeline = client.open_pipeline(Route { node, epoch }).await?;
            client.exchange(&mut pipeline, topic, &[write]).await.pop()
        }
    }

    /// Waits for the time to write, and says whether the write is the last.
    pub(super) async fn await_turn(&self, pace: &mut watch::Receiver<Pace>) -> bool {
        let wanted = *pace.borrow_and_update();
        if let Pace::Every(longest) = wanted {
            _ = timeout(Duration::from_millis(self.draw(1..=longest)), pace.changed()).await;
        }
        *pace.wait_for(|it| *it != Pace::Hold).await.expect("the run goes on") == Pace::Finish
    }

    fn next_values(&self, writer: &str, written: &mut i32) -> Vec<String> {
        let mut next = || {
            *written += 1;
            // Keys fall out of use, so that no later write covers up a value that was lost or came back.
            let (key, sign) =
                (*written as u64 / 4 + self.draw(0..=2), ["", "", "-"][self.draw(0..=2) as usize]);
            format!("k{key}:{sign}{writer}-{written}{}", ".".repeat(self.draw(0..=40) as usize))
        };
        (0..self.draw(1..=3)).map(|_| next()).collect()
    }

    /// Writes with acks=all and up to five batches in flight, and repeats each until it is acknowledged.
    pub async fn produce_exactly_once(self, topic: Topic, mut pace: watch::Receiver<Pace>) {
        let (mut id, mut written, mut window) = (self.producer_id().await, 0, VecDeque::new());
        let (mut pipeline, mut is_last) = (None, false);
        while !(is_last && window.is_empty()) {
            if window.is_empty() {
                is_last = self.await_turn(&mut pace).await;
                // A partition takes an unknown producer's word for where its sequence begins.
                let batches = if written > 0 && self.draw(0..=3) == 0 { self.draw(2..=5) } else { 1 };
                for _ in 0..batches {
                    let producer = Some((id, written));
                    let values = self.next_values(&id.to_string(), &mut written);
                    window.push_back(Write { values, acks: -1, producer, timeout: self.draw(200..=3000) });
                }
            }
            let mut open = match pipeline.take() {
                Some(open) => open,
                None => self.find_pipeline(topic).await,
            };
            _ = pace.wait_for(|it| *it != Pace::Hold).await;
            let answers = self.exchange(&mut open, topic, window.make_contiguous()).await;
            let is_answered = answers.len() == window.len();
            window.drain(..answers.iter().take_while(|it| it.is_ok()).count());
            if window.is_empty() {
                pipeline = Some(open);
                continue;
            }
            let error = answers.iter().find_map(|it| it.err());
            // A renamed topic refuses each connection's first writes.
            pipeline = Some(open).filter(|_| error == Some(ErrorCode::LEADER_NOT_AVAILABLE) && is_answered);
            if error == Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
                && self.ledger(topic, |it| it.has_losses())
            {
                (id, written, is_last) = (self.producer_id().await, 0, false);
                window.clear();
            }
            self.back_off().await;
        }
    }

    /// Writes with acks=1 or acks=all, and sends nothing twice.
    pub async fn produce_at_most_once(self, topic: Topic, mut pace: watch::Receiver<Pace>) {
        let mut written = 0;
        loop {
            let mut pipeline = self.find_pipeline(topic).await;
            loop {
                let is_last = self.await_turn(&mut pace).await;
                let (values, acks) =
                    (self.next_values("plain", &mut written), [1, 1, -1][self.draw(0..=2) as usize]);
                let write = Write { values, acks, producer: None, timeout: self.draw(200..=3000) };
                match self.exchange(&mut pipeline, topic, &[write]).await.pop() {
                    Some(Ok(_)) if is_last => return,
                    Some(Ok(_)) => {}
                    Some(Err(ErrorCode::LEADER_NOT_AVAILABLE)) => self.back_off().await,
                    _ => break,
                }
            }
            self.back_off().await;
        }
    }
}
