//! A share of a broker's replicas, with its own connections, timers and dirty set. There is one for each worker, so
//! that no task or lock has all of the broker's replication pass through it.

use std::collections::BTreeMap;
use std::sync::Arc;

use log::LogDir;
use parking_lot::Mutex;
use tokio::time::sleep;
use wire::platform::Task;
use wire::{BrokerEpoch, NodeId, PartitionId};

use super::fetcher::Fetcher;
use super::shared::{Shared, Signals};
use super::syncer::Syncer;
use super::{Inbox, Replica, ReplicaMap};

pub struct Shard {
    pub shared: Arc<Shared>,
    pub replicas: Arc<ReplicaMap>,
    pub signals: Arc<Signals>,
    /// One for each log directory, so that a slow disk holds up no other.
    pub syncers: Vec<Arc<Syncer>>,
    /// For each leader, the task that fetches from it, and that task's inbox.
    fetchers: Mutex<BTreeMap<NodeId, (Arc<Inbox>, Task)>>,
}

impl Shard {
    pub fn new(shared: Arc<Shared>, dirs: &[Arc<LogDir>]) -> Arc<Self> {
        Arc::new(Self {
            shared,
            replicas: Arc::default(),
            signals: Arc::default(),
            syncers: dirs.iter().map(|dir| Arc::new(Syncer::new(dir.clone()))).collect(),
            fetchers: Mutex::default(),
        })
    }

    pub fn get(&self, id: PartitionId) -> Option<Arc<Replica>> {
        self.replicas.read().get(&id).cloned()
    }

    pub fn syncer_of(&self, dir: &Arc<LogDir>) -> &Arc<Syncer> {
        self.syncers
            .iter()
            .find(|syncer| Arc::ptr_eq(&syncer.dir, dir))
            .expect("a log is in one of the directories")
    }

    /// The inbox of the task that fetches this shard's partitions from `leader`. The first call starts that task.
    pub fn fetcher(&self, leader: NodeId, epoch: BrokerEpoch) -> Arc<Inbox> {
        let start = || {
            let inbox = Arc::<Inbox>::default();
            (
                inbox.clone(),
                Task::spawn(
                    Fetcher::new(self.shared.clone(), Arc::downgrade(&self.replicas), leader, epoch, inbox)
                        .run(),
                ),
            )
        };
        self.fetchers.lock().entry(leader).or_insert_with(start).0.clone()
    }

    pub fn stop_fetching(&self) {
        self.fetchers.lock().clear();
    }

    pub async fn keep_time(&self) -> ! {
        let config = &self.shared.config;
        loop {
            self.signals.needs_tick.filled().await;
            sleep(config.session_timeout.min(config.replica_lag_time_max) / 8).await;
            self.tick().await;
        }
    }

    pub async fn tick(&self) {
        for replica in self.signals.needs_tick.take().into_iter().filter_map(|id| self.get(id)) {
            replica.tick();
            tokio::task::consume_budget().await;
        }
    }
}
