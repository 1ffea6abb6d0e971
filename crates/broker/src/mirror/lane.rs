//! One connection to one of the source's brokers. It gathers the questions of many copiers into few requests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cluster::client::{Cluster, Connection};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::time::{sleep, timeout_at};
use wire::kafka::{FetchRequest, PartitionData};
use wire::platform::{self, Task};
use wire::{LeaderEpoch, NodeId, Offset};

use super::Host;
use super::client::{Client, Edge, Route};
use super::progress::Pulse;
use super::session::{FIRST_BY_ID, Key, Session};
use super::trouble::Trouble;
use crate::replication::Throttle;

const MAX_BYTES: usize = 8 << 20;
/// What all lanes of a broker may have handed to copiers that have not appended it. Each lane holds one more response.
pub const ROOM_BYTES: usize = 32 << 20;
const QUEUED_QUESTIONS: usize = 1024;
/// How long the source may hold a fetch. A new question waits as long.
const LONG_WAIT: Duration = Duration::from_millis(500);
/// How long the next fetch waits for the copiers that have got records. It is also how long the source may hold a fetch
/// just after one of them was late, so that this copier is soon served again.
const SHORT_WAIT: Duration = Duration::from_millis(10);
const LATENESS_MEMORY: Duration = Duration::from_secs(1);
/// A copier whose partition is idle hears this often that the source still answers.
const REMINDER_INTERVAL: Duration = Duration::from_secs(5);
/// The time for a full response on a slow link.
const TRANSFER: Duration = Duration::from_secs(15);
const LONGEST_THROTTLE: Duration = Duration::from_secs(60);

type Answer<T> = oneshot::Sender<Result<T, Trouble>>;

enum Question {
    Start(Route, Answer<Offset>),
    EpochEnd(Route, LeaderEpoch, Answer<(LeaderEpoch, Offset)>),
    Records(Route, Offset, Answer<Fetched>),
}

pub struct Fetched {
    pub data: PartitionData,
    /// When the fetch was sent. Its answer may have been under way for long, and shows nothing of that time.
    pub asked_ms: i64,
    /// The partitions of one response share its memory.
    pub room: Arc<OwnedSemaphorePermit>,
}

pub struct Lane {
    pub pulse: Pulse,
    questions: mpsc::Sender<Question>,
    _task: Task,
}

impl Lane {
    /// `has_ids` says whether the lane's topics have ids on the source.
    pub fn start(
        host: Arc<Host>,
        client: Arc<Client>,
        leader: NodeId,
        has_ids: bool,
        throttle: Arc<Mutex<Throttle>>,
    ) -> Self {
        let (questions, receiver) = mpsc::channel(QUEUED_QUESTIONS);
        let (pulse, waiting) = (Pulse::default(), BTreeMap::new());
        let driver = Driver {
            host,
            client,
            leader,
            has_ids,
            throttle,
            pulse: pulse.clone(),
            questions: receiver,
            waiting,
        };
        Self { pulse, questions, _task: Task::spawn(driver.run()) }
    }

    pub async fn log_start(&self, route: &Route) -> Result<Offset, Trouble> {
        self.ask(|answer| Question::Start(route.clone(), answer)).await
    }

    pub async fn end_of_epoch(
        &self,
        route: &Route,
        epoch: LeaderEpoch,
    ) -> Result<(LeaderEpoch, Offset), Trouble> {
        self.ask(|answer| Question::EpochEnd(route.clone(), epoch, answer)).await
    }

    /// Waits until the partition has news, or else for a few seconds.
    pub async fn fetch(&self, route: &Route, offset: Offset) -> Result<Fetched, Trouble> {
        self.ask(|answer| Question::Records(route.clone(), offset, answer)).await
    }

    async fn ask<T>(&self, question: impl FnOnce(Answer<T>) -> Question) -> Result<T, Trouble> {
        let (answer, receiver) = oneshot::channel();
        _ = self.questions.send(question(answer)).await;
        receiver.await.unwrap_or_else(|_| Err(Trouble::passing("the source has not answered")))
    }
}

struct Driver {
    host: Arc<Host>,
    pulse: Pulse,
    client: Arc<Client>,
    leader: NodeId,
    has_ids: bool,
    throttle: Arc<Mutex<Throttle>>,
    questions: mpsc::Receiver<Question>,
    waiting: BTreeMap<Key, Answer<Fetched>>,
}

impl Driver {
    async fn run(mut self) {
        while let Some(first) = self.questions.recv().await {
            let mut gathered = vec![first];
            let Err(trouble) = self.serve(&mut gathered).await else { return };
            gathered.extend(std::iter::from_fn(|| self.questions.try_recv().ok()));
            std::mem::take(&mut self.waiting)
                .into_values()
                .for_each(|answer| _ = answer.send(Err(trouble.clone())));
            for question in gathered {
                match question {
                    Question::Start(_, answer) => _ = answer.send(Err(trouble.clone())),
                    Question::EpochEnd(.., answer) => _ = answer.send(Err(trouble.clone())),
                    Question::Records(.., answer) => _ = answer.send(Err(trouble.clone())),
                }
            }
        }
    }

    /// Works on one connection until that fails. `gathered` holds the questions that have not been taken up.
    async fn serve(&mut self, gathered: &mut Vec<Question>) -> Result<(), Trouble> {
        let mut connection = self.client.cluster.connect(self.leader).await?;
        let newest = if self.has_ids { i16::MAX } else { FIRST_BY_ID - 1 };
        let version = connection.version::<FetchRequest>(newest).map_err(|error| self.failed(error))?;
        let mut session = Session::new(version);
        // The partitions that are in the session, and whose copiers have got an answer since they last asked.
        let mut away = BTreeSet::new();
        let mut expected = 0;
        let mut is_brisk_until = platform::now();
        let mut remind_at = platform::now() + REMINDER_INTERVAL;
        loop {
            let deadline = platform::now() + SHORT_WAIT;
            while gathered.len() < expected
                && let Ok(Some(question)) = timeout_at(deadline.into(), self.questions.recv()).await
            {
                gathered.push(question);
            }
            if gathered.len() < expected {
                is_brisk_until = platform::now() + LATENESS_MEMORY;
            }
            if gathered.is_empty() && self.waiting.is_empty() {
                let Some(question) = self.questions.recv().await else { return Ok(()) };
                gathered.push(question);
            }
            gathered.extend(std::iter::from_fn(|| self.questions.try_recv().ok()));
            expected = self.take_up(std::mem::take(gathered), &mut session).await;
            if expected > 0 {
                is_brisk_until = platform::now() + LATENESS_MEMORY;
            }
            if self.waiting.is_empty() {
                continue;
            }
            let absent = std::mem::take(&mut away).into_iter().filter(|key| !self.waiting.contains_key(key));
            absent.for_each(|key| session.forget(key));
            let wait = if platform::now() < is_brisk_until { SHORT_WAIT } else { LONG_WAIT };
            let asked_ms = self.host.platform.host.wall_clock_ms();
            let (mut news, is_held_back) = self.fetch(&mut connection, version, &mut session, wait).await?;
            let bytes: usize = news.iter().map(|(_, data)| data.records.len()).sum();
            let room = self.host.room.clone().acquire_many_owned(bytes.min(ROOM_BYTES) as u32).await;
            let room = Arc::new(room.expect("the semaphore is never closed"));
            if !is_held_back {
                let mut pulse = self.pulse.lock();
                *pulse = [pulse[1], asked_ms];
            }
            if platform::now() >= remind_at && !is_held_back {
                remind_at = platform::now() + REMINDER_INTERVAL;
                news.extend(self.waiting.keys().filter_map(|key| Some((key.clone(), session.told(key)?))));
            }
            for (key, data) in news {
                if let Some(answer) = self.waiting.remove(&key) {
                    expected += usize::from(!data.error_code.is_error() && !answer.is_closed());
                    _ = answer.send(Ok(Fetched { data, asked_ms, room: room.clone() }));
                    away.insert(key);
                }
            }
        }
    }

    /// Puts the questions for records into the session, and answers the others. Returns how many it has answered.
    async fn take_up(&mut self, questions: Vec<Question>, session: &mut Session) -> usize {
        let (mut starts, mut epoch_ends) = (Vec::new(), Vec::new());
        for question in questions {
            match question {
                Question::Start(route, answer) => starts.push((route, answer)),
                Question::EpochEnd(route, epoch, answer) => epoch_ends.push((route, epoch, answer)),
                Question::Records(route, offset, answer) => {
                    _ = self.waiting.insert(session.want(&route, offset), answer)
                }
            }
        }
        // A copier that has ended may have left its question behind, and a request may name a partition only once.
        starts.retain(|(_, answer)| !answer.is_closed());
        epoch_ends.retain(|(.., answer)| !answer.is_closed());
        let count = starts.len() + epoch_ends.len();
        let found =
            self.client.offsets(&Vec::from_iter(starts.iter().map(|(route, _)| route)), Edge::Start).await;
        starts.into_iter().zip(found).for_each(|((_, answer), found)| _ = answer.send(found));
        let (routes, epochs): (Vec<_>, Vec<_>) =
            epoch_ends.iter().map(|(route, epoch, _)| (route, *epoch)).unzip();
        let found = self.client.ends_of_epochs(&routes, &epochs).await;
        epoch_ends.into_iter().zip(found).for_each(|((.., answer), found)| _ = answer.send(found));
        count
    }

    /// Also says whether the source's quota may have kept some news back.
    async fn fetch(
        &self,
        connection: &mut Connection,
        version: i16,
        session: &mut Session,
        wait: Duration,
    ) -> Result<(Vec<(Key, PartitionData)>, bool), Trouble> {
        let max_bytes = self.allowance().await.min(MAX_BYTES) as i32;
        let request = FetchRequest {
            max_wait_ms: wait.as_millis() as i32,
            min_bytes: 1,
            max_bytes,
            ..session.request()
        };
        let response = connection.call_at(version, &request, wait + Cluster::ATTEMPT + TRANSFER).await;
        let response = response.map_err(|error| self.failed(error))?;
        let bytes = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partitions)
            .map(|data| data.records.len())
            .sum();
        self.throttle.lock().spend(bytes, platform::now());
        // The source's quota would leave the next request unread for this long.
        let is_held_back = response.throttle_time_ms > 0;
        if is_held_back {
            sleep(Duration::from_millis(response.throttle_time_ms as u64).min(LONGEST_THROTTLE)).await;
        }
        Ok((session.take(response).map_err(|code| Trouble::refused("to send records", code))?, is_held_back))
    }

    async fn allowance(&self) -> usize {
        loop {
            let now = platform::now();
            let (allowance, delay) = {
                let mut throttle = self.throttle.lock();
                (throttle.allowance(now), throttle.delay(now))
            };
            if allowance > 0 {
                return allowance;
            }
            sleep(delay.max(SHORT_WAIT)).await;
        }
    }

    fn failed(&self, error: impl std::fmt::Display) -> Trouble {
        Trouble::passing(format!("the source's broker {} does not send records: {error}", self.leader))
    }
}
