//! Clients that speak Kafka's protocol, and enter what they are told in the ledger.

mod admin;
mod cleaning;
mod consumer;
pub mod group;
pub mod mirrors;
mod moves;
mod operator;
mod producers;
pub mod relay;
mod tiering;
pub mod transactor;
pub mod worker;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cluster::client::CallError;
pub use consumer::Consumer;
use parking_lot::Mutex;
pub use producers::{Outcome, Pace, Write};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::sleep;
use wire::kafka::MetadataRequest;
use wire::platform::{Address, Network};
use wire::{LeaderEpoch, NodeId, Request};

use crate::check::{Checker, Ledger};
use crate::world::{Millis, Topic, trace};

/// How long an answer that needs no waiting may take.
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Client {
    network: Arc<dyn Network>,
    brokers: Vec<NodeId>,
    checker: Arc<Mutex<Checker>>,
    random: Arc<Mutex<StdRng>>,
    is_calm: Arc<AtomicBool>,
    /// How long an admin request may take before it is sent again.
    pub admin_wait: Duration,
}

pub struct Connection {
    inner: cluster::client::Connection,
    client: Client,
}

impl Connection {
    pub async fn call<R: Request>(&mut self, request: &R, limit: Duration) -> Result<R::Response, CallError> {
        self.call_at(*R::VERSIONS.end(), request, limit).await
    }

    pub async fn call_at<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        limit: Duration,
    ) -> Result<R::Response, CallError> {
        let is_due = self.client.is_answer_due();
        let outcome = self.inner.call_at(version, request, limit).await;
        assert!(
            outcome.is_ok() || !is_due || !matches!(outcome, Err(CallError::TimedOut)),
            "{} got no answer",
            R::NAME
        );
        outcome
    }
}

/// Whom a client takes for the leader, and in which epoch.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub node: NodeId,
    pub epoch: LeaderEpoch,
}

fn address(node: NodeId) -> Address {
    Address::new(format!("node-{node}"), 9092)
}

impl Client {
    pub fn new(
        network: Arc<dyn Network>,
        brokers: Vec<NodeId>,
        checker: Arc<Mutex<Checker>>,
        seed: u64,
    ) -> Self {
        let random = Arc::new(Mutex::new(StdRng::seed_from_u64(seed)));
        Self { network, brokers, checker, random, is_calm: Arc::default(), admin_wait: TIMEOUT }
    }

    /// From now on, a request that is not answered in time fails the run.
    pub fn demand_answers(&self) {
        self.is_calm.store(true, Ordering::Relaxed);
    }

    fn is_answer_due(&self) -> bool {
        let is_calm = self.is_calm.load(Ordering::Relaxed);
        is_calm.then(|| trace::reach("request that had to be answered"));
        is_calm
    }

    fn draw(&self, range: RangeInclusive<u64>) -> u64 {
        self.random.lock().random_range(range)
    }

    fn any_broker(&self) -> NodeId {
        self.brokers[self.draw(0..=self.brokers.len() as u64 - 1) as usize]
    }

    pub async fn pause(&self, range: RangeInclusive<Millis>) {
        sleep(Duration::from_millis(self.draw(range))).await;
    }

    pub async fn back_off(&self) {
        self.pause(10..=400).await;
    }

    pub fn ledger<T>(&self, topic: Topic, entry: impl FnOnce(&mut Ledger) -> T) -> T {
        entry(self.checker.lock().ledger(topic.id))
    }

    pub async fn connect(&self, node: NodeId) -> Option<Connection> {
        let inner = cluster::client::Connection::open(&*self.network, &address(node), TIMEOUT).await.ok()?;
        Some(Connection { inner, client: self.clone() })
    }

    /// Asks once, on a connection of its own.
    pub async fn call<R: Request>(&self, node: NodeId, request: &R, wait: Duration) -> Option<R::Response> {
        self.connect(node).await?.call(request, wait + TIMEOUT).await.ok()
    }

    /// Any broker is believed, so that deposed leaders get requests too.
    async fn locate(&self, topic: Topic, oldest: LeaderEpoch) -> Route {
        loop {
            let answer = self.call(self.any_broker(), &MetadataRequest::default(), Duration::ZERO).await;
            let route = answer.and_then(|answer| {
                let partition =
                    answer.topics.iter().find(|it| it.topic_id == topic.id.topic)?.partitions.first()?;
                Some(Route { node: partition.leader_id?, epoch: partition.leader_epoch? })
            });
            match route.filter(|it| it.epoch >= oldest) {
                Some(route) => return route,
                None => self.back_off().await,
            }
        }
    }
}
