//! Runs the controller's rules while this node leads the quorum: one committed batch at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::{Controller, Draft};
use crate::client::{CallError, Connection};
use crate::config::NodeConfig;
use crate::metadata::{Broker, BrokerState, Cluster, FORMAT, Record};
use crate::platform::{self, Platform};
use crate::quorum::Quorum;
use crate::wire::peer::{
    Acknowledgement, AdministerRequest, AdministerResponse, AllocateProducerIdsRequest,
    AllocateProducerIdsResponse, AlterPartitionsRequest, Change, DescribeVotersResponse,
    FetchMetadataRequest, FetchMetadataResponse, HeartbeatRequest, HeartbeatResponse, MetadataFollower,
    ProbeRequest, ProbeResponse, RegisterRequest, RegisterResponse,
};
use crate::wire::{ErrorCode, NodeId, Uuid};

/// How often a broker without a connection is probed.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// Its methods return `None` unless this node is the active controller.
pub struct Driver {
    platform: Platform,
    config: NodeConfig,
    pub quorum: Quorum,
    /// Held from a decision until its batch is committed.
    turn: tokio::sync::Mutex<()>,
    /// With the term for which it was made.
    controller: Mutex<Option<(u64, Controller)>>,
    is_active: watch::Sender<bool>,
    /// How many open connections each broker has sent heartbeats on.
    present: Mutex<BTreeMap<NodeId, usize>>,
    must_tick: Notify,
    must_probe: Notify,
}

/// Lives as long as the connection on which a broker sends heartbeats.
pub struct Presence {
    driver: Arc<Driver>,
    broker: NodeId,
}

impl Drop for Presence {
    fn drop(&mut self) {
        let mut present = self.driver.present.lock();
        *present.entry(self.broker).or_default() -= 1;
        present.retain(|_, connections| *connections > 0);
        self.driver.must_probe.notify_one();
    }
}

impl Driver {
    pub fn new(platform: Platform, config: NodeConfig, quorum: Quorum) -> Self {
        Self {
            platform,
            config,
            quorum,
            turn: tokio::sync::Mutex::default(),
            controller: Mutex::default(),
            is_active: watch::Sender::default(),
            present: Mutex::default(),
            must_tick: Notify::new(),
            must_probe: Notify::new(),
        }
    }

    pub async fn run(&self) -> ! {
        tokio::join!(biased; self.keep_time(), self.probe_absent_brokers()).0
    }

    async fn keep_time(&self) -> ! {
        let mut applied = self.quorum.applied();
        loop {
            self.follow_term();
            let is_active = self.decide(|controller, draft, now| controller.tick(draft, now)).await.is_some();
            self.is_active.send_if_modified(|was| std::mem::replace(was, is_active) != is_active);
            tokio::select! {
                biased;
                () = self.must_tick.notified() => {}
                Ok(()) = applied.changed() => {}
                () = sleep(self.config.session_timeout / 20) => {}
            }
        }
    }

    /// Makes a new controller for each term, because what an old one has heard is out of date.
    fn follow_term(&self) {
        let term = self.quorum.active_term();
        if term != self.controller.lock().as_ref().map(|(term, _)| *term) {
            let make =
                |term| (term, Controller::new(self.config.clone(), &self.quorum.image(), platform::now()));
            *self.controller.lock() = term.map(make);
            match term {
                Some(term) => tracing::info!("this node is the active controller, in term {term}"),
                None => tracing::info!("this node is no longer the active controller"),
            }
            self.must_probe.notify_one();
        }
    }

    fn found_cluster(&self, draft: &mut Draft) {
        if draft.image().version == 0 {
            let random = || Uuid::random(&*self.platform.host);
            let id = self.config.cluster_id.unwrap_or_else(random);
            draft.write(Record::Cluster(Cluster { id, origin: random(), format: FORMAT }));
            draft.explain(format!("founded cluster {id}"));
        }
    }

    /// Asks the rules, and returns their answer once what they wrote is committed.
    async fn decide<T>(&self, rules: impl FnOnce(&mut Controller, &mut Draft, Instant) -> T) -> Option<T> {
        let _turn = self.turn.lock().await;
        let term = self.quorum.active_term()?;
        let mut draft = Draft::new(self.quorum.image());
        self.found_cluster(&mut draft);
        let answer = match &mut *self.controller.lock() {
            Some((made_for, controller)) if *made_for == term => {
                rules(controller, &mut draft, platform::now())
            }
            _ => return None,
        };
        if let Some((batch, events)) = draft.finish() {
            self.quorum.commit(&batch).await.then_some(())?;
            events.iter().for_each(|event| tracing::info!("{event}"));
        }
        Some(answer)
    }

    fn consult<T>(&self, question: impl FnOnce(&mut Controller) -> T) -> Option<T> {
        self.controller.lock().as_mut().map(|(_, controller)| question(controller))
    }

    /// A port that refuses shows at once what silence would show only after a session.
    async fn probe_absent_brokers(&self) -> ! {
        loop {
            let image = self.quorum.image();
            let is_absent = |it: &&Arc<Broker>| {
                it.state != BrokerState::Fenced && !self.present.lock().contains_key(&it.id)
            };
            let absent: Vec<_> = image.brokers.values().filter(is_absent).collect();
            if absent.is_empty() || self.consult(|_| ()).is_none() {
                _ = timeout(self.config.heartbeat_interval, self.must_probe.notified()).await;
                continue;
            }
            join_all(absent.into_iter().map(|broker| self.probe(broker))).await;
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn probe(&self, broker: &Broker) {
        let (at, limit) = (platform::now(), self.config.heartbeat_interval);
        if let Err(CallError::Refused) =
            Connection::open(&*self.platform.network, &broker.peer_address, limit).await
        {
            let image = self.quorum.image();
            self.consult(|controller| controller.refused(&image, broker, at));
            self.must_tick.notify_one();
        }
    }

    pub fn presence(self: &Arc<Self>, broker: NodeId) -> Presence {
        *self.present.lock().entry(broker).or_default() += 1;
        Presence { driver: self.clone(), broker }
    }

    pub async fn describe(&self, request: ProbeRequest) -> ProbeResponse {
        let wait = Duration::from_millis(request.wait_ms.into());
        let is_active = timeout(wait, self.is_active.subscribe().wait_for(|it| *it)).await.is_ok();
        ProbeResponse { is_active, ..self.quorum.describe() }
    }

    pub async fn register(&self, request: RegisterRequest) -> Option<RegisterResponse> {
        let registered = self.decide(|controller, draft, now| {
            // Then a full ISR tells the operator that the quorum is whole too.
            if self.quorum.is_unseated(request.node, request.store) {
                return Err(ErrorCode::INVALID_VOTER_KEY.because("it does not vote in the quorum again yet"));
            }
            controller.register(draft, &request, now)
        });
        Some(match registered.await? {
            Ok(epoch) => RegisterResponse { epoch, ..RegisterResponse::default() },
            Err(error) => RegisterResponse {
                error_code: error.code,
                error_message: error.message,
                ..RegisterResponse::default()
            },
        })
    }

    /// Waits for no commit, so a slow disk costs no broker its session.
    pub fn heartbeat(&self, request: &HeartbeatRequest) -> Option<HeartbeatResponse> {
        let image = self.quorum.image();
        let heard = self.consult(|controller| controller.heartbeat(&image, request, platform::now()))?;
        if heard == Ok(true) {
            self.must_tick.notify_one();
        }
        let interval_ms = self.config.heartbeat_interval.as_millis() as u32;
        Some(HeartbeatResponse { error_code: heard.err().unwrap_or(ErrorCode::NONE), interval_ms })
    }

    pub async fn fetch_metadata(&self, request: FetchMetadataRequest) -> Option<FetchMetadataResponse> {
        let (mut applied, mut is_active) = (self.quorum.applied(), self.is_active.subscribe());
        let is_foreign = |origin| request.origin != Uuid::ZERO && request.origin != origin;
        let members = applied.borrow().members_version();
        let news = applied.wait_for(|it| {
            it.image.version != request.version
                || is_foreign(it.image.cluster.origin)
                || it.members_version() != members
        });
        tokio::select! {
            biased;
            _ = is_active.wait_for(|it| !it) => return None,
            _ = timeout(Duration::from_millis(request.wait_ms.into()), news) => {}
        }
        let mut response =
            FetchMetadataResponse { voters: self.quorum.voters(), ..FetchMetadataResponse::default() };
        let (image, batches) = {
            let applied = applied.borrow();
            (applied.image.clone(), applied.batches_since(request.version).filter(|_| request.version > 0))
        };
        if is_foreign(image.cluster.origin) {
            response.error_code = ErrorCode::INCONSISTENT_CLUSTER_ID;
        } else if request.version > image.version {
            return None;
        } else {
            response.is_snapshot = batches.is_none();
            response.batches = batches.unwrap_or_else(|| vec![image.snapshot().encode()]);
        }
        Some(response)
    }

    /// Brokers count batches, not entries, so a broker's position is the leader's less the batches it lacks.
    pub fn describe_voters(&self) -> Option<DescribeVotersResponse> {
        let (mut response, image) = (self.quorum.describe_members()?, self.quorum.image());
        response.listener = self.config.listeners.iter().find(|it| it.is_controller)?.name.clone();
        for (node, version, heard_at) in self.consult(|controller| controller.followers(&image))? {
            if response.followers.iter().all(|it| it.node != node) {
                response.followers.push(MetadataFollower {
                    node,
                    store: image.brokers[&node].directory,
                    end: response
                        .committed
                        .saturating_sub(image.version.saturating_sub(version))
                        .cast_signed(),
                    silence_ms: (platform::now() - heard_at).as_millis() as i64,
                    ..MetadataFollower::default()
                });
            }
        }
        Some(response)
    }

    pub async fn alter_partitions(&self, request: AlterPartitionsRequest) -> Option<Acknowledgement> {
        let error_code =
            self.decide(|controller, draft, _| controller.alter_partitions(draft, &request)).await?;
        Some(Acknowledgement { error_code })
    }

    pub async fn allocate_producer_ids(
        &self,
        request: AllocateProducerIdsRequest,
    ) -> Option<AllocateProducerIdsResponse> {
        let first =
            self.decide(|_, draft, _| Controller::allocate_producer_ids(draft, request.count)).await?;
        Some(AllocateProducerIdsResponse { error_code: ErrorCode::NONE, first })
    }

    pub async fn administer(&self, request: AdministerRequest) -> Option<AdministerResponse> {
        let takes_default = |change: &Change| matches!(change, Change::CreateTopic(topic) if topic.replication_factor == -1 && topic.assignments.is_empty());
        // A topic made while the first brokers register would get too few copies for good.
        while request.changes.iter().any(takes_default)
            && self.consult(|controller| controller.awaits_brokers(&self.quorum.image(), platform::now()))?
        {
            sleep(PROBE_INTERVAL).await;
        }
        let outcomes = self.decide(|controller, draft, _| controller.administer(draft, &request)).await?;
        Some(AdministerResponse {
            error_code: ErrorCode::NONE,
            version: self.quorum.image().version,
            outcomes,
        })
    }
}
