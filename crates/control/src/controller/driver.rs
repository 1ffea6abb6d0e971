//! Runs the controller's rules while this node leads the quorum: one committed batch at a time.

mod answers;
mod commits;
mod snapshots;
mod stepping_down;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use cluster::client::{CallError, Connection};
use cluster::config::NodeConfig;
use cluster::metadata::{Broker, BrokerState, Cluster, Event, FORMAT, Impairment, Record};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use wire::platform::{self, Platform};
use wire::{NodeId, Uuid};

use super::{Controller, Draft};
use crate::quorum::Quorum;

/// How often a broker without a connection is probed.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// Connects the controller's rules to the quorum, the clock and the network. A request handler that returns
/// an `Option` returns `None` unless this node is the active controller.
pub struct Driver {
    platform: Platform,
    pub config: NodeConfig,
    pub quorum: Quorum,
    requests: commits::Queue,
    /// Ticks have their own queue, so that a backlog of requests cannot delay a failover.
    ticks: commits::Queue,
    /// The controller's state, and the Raft term for which it was created.
    controller: Mutex<Option<(u64, Controller)>>,
    is_active: watch::Sender<bool>,
    /// For each broker, the number of open connections that have carried its heartbeats.
    present: Mutex<BTreeMap<NodeId, usize>>,
    offer: tokio::sync::Mutex<Option<snapshots::Offer>>,
    must_tick: Notify,
    must_probe: Notify,
    may_be_slow: Notify,
    step_downs: AtomicU64,
}

/// Held while a broker's heartbeat connection is open. When a broker's last `Presence` is dropped, the driver
/// starts to probe the broker's port.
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
            requests: commits::Queue::new(),
            ticks: commits::Queue::new(),
            controller: Mutex::default(),
            is_active: watch::Sender::default(),
            present: Mutex::default(),
            offer: tokio::sync::Mutex::default(),
            must_tick: Notify::new(),
            must_probe: Notify::new(),
            may_be_slow: Notify::new(),
            step_downs: AtomicU64::new(0),
        }
    }

    pub async fn run(&self) -> ! {
        tokio::join!(biased; self.keep_time(), self.commit_batches(), self.probe_absent_brokers(), self.step_down_when_slow()).0
    }

    /// How often this node has given a broker each mark, since it last became the active controller.
    pub fn impairments_found(&self) -> BTreeMap<Impairment, u64> {
        self.consult(|controller| controller.impairments_found.clone()).unwrap_or_default()
    }

    async fn keep_time(&self) -> ! {
        let mut applied = self.quorum.applied();
        loop {
            self.drop_idle_snapshot();
            let is_new = self.follow_term();
            let node = self.config.node_id;
            let tick = move |controller: &mut Controller, draft: &mut Draft, now| {
                if is_new {
                    draft.explain(Event::of_node(
                        Event::CONTROLLER,
                        node,
                        format!("controller {node} is active"),
                    ));
                }
                controller.tick(draft, now);
            };
            let is_active = self.ticks.decide(tick).await.is_some();
            self.is_active.send_if_modified(|was| std::mem::replace(was, is_active) != is_active);
            if self.unfitness().is_some() {
                self.may_be_slow.notify_one();
            }
            // A follower can sleep longer: winning an election applies an entry, which wakes this loop.
            let has_duties = self.quorum.is_leader() || self.controller.lock().is_some();
            let pause = self.config.session_timeout / if has_duties { 20 } else { 1 };
            tokio::select! {
                biased;
                () = self.must_tick.notified() => {}
                Ok(()) = applied.changed() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Creates a new `Controller` for each term, because the old sessions are out of date. Returns whether
    /// the active term changed.
    fn follow_term(&self) -> bool {
        let term = self.quorum.active_term();
        let is_new = term != self.controller.lock().as_ref().map(|(term, _)| *term);
        if is_new {
            let make = |term| {
                let mut controller =
                    Controller::new(self.config.clone(), &self.quorum.image(), platform::now());
                let former = self.quorum.applied().borrow().former_leader;
                former
                    .filter(|&it| it != self.config.node_id)
                    .into_iter()
                    .for_each(|it| controller.succeed(it));
                (term, controller)
            };
            *self.controller.lock() = term.map(make);
            match term {
                Some(term) => tracing::info!("this node is the active controller, in term {term}"),
                None => tracing::info!("this node is no longer the active controller"),
            }
            self.must_probe.notify_one();
        }
        is_new
    }

    fn found_cluster(&self, draft: &mut Draft) {
        if draft.image().version == 0 {
            let random = || Uuid::random(&*self.platform.host);
            let id = self.config.cluster_uuid().unwrap_or_else(random);
            let cluster = Cluster { id, origin: random(), format: FORMAT, ..Cluster::default() };
            draft.write(Record::Cluster(cluster));
            draft.write(Record::NextProducerId(cluster.first_producer_id()));
            if let Some(given) = self.config.cluster_id.as_ref().filter(|it| it.text != id.to_string()) {
                draft.write(Record::ClusterName(given.text.clone()));
            }
            draft.explain(Event::new(
                Event::CONTROLLER,
                format!("founded cluster {}", draft.image().cluster_id()),
            ));
        }
    }

    fn consult<T>(&self, question: impl FnOnce(&mut Controller) -> T) -> Option<T> {
        self.controller.lock().as_mut().map(|(_, controller)| question(controller))
    }

    /// Probes the brokers that have no heartbeat connection. A refused connection shows at once that the
    /// process is dead, without waiting for the session timeout.
    async fn probe_absent_brokers(&self) -> ! {
        let mut applied = self.quorum.applied();
        loop {
            let image = self.quorum.image();
            let is_absent = |it: &&Arc<Broker>| {
                it.state != BrokerState::Fenced && !self.present.lock().contains_key(&it.id)
            };
            let absent: Vec<_> = image.brokers.values().filter(is_absent).collect();
            if absent.is_empty() || self.consult(|_| ()).is_none() {
                tokio::select! {
                    biased;
                    () = self.must_probe.notified() => {}
                    Ok(()) = applied.changed() => {}
                }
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
}
