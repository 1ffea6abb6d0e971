//! A share of a broker's replicas, with its own connections, timers and dirty set. There is one for each worker, so
//! that no task or lock has all of the broker's replication pass through it.

use std::collections::BTreeMap;
use std::sync::Arc;

use cluster::evidence::Trouble;
use log::LogDir;
use parking_lot::Mutex;
use tokio::time::sleep;
use wire::peer::Symptom;
use wire::platform::{self, Task};
use wire::{BrokerEpoch, NodeId, PartitionId};

use super::fetcher::Fetcher;
use super::rules::stalls::Readings;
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

    /// Ticks the replicas that need it, and complains of the followers that hold up commits.
    pub async fn keep_time(&self) -> ! {
        let config = &self.shared.config;
        let (limit, step) = (config.stall.limit, config.stall.step());
        // The last two steps before the limit are watched closely. If this broker has just been paused, they give it
        // time to read the acknowledgements that have arrived.
        let unwatched = limit - step * 2;
        let longest_pause = (config.session_timeout.min(config.replica_lag_time_max) / 8).min(unwatched);
        let mut pause = longest_pause;
        let mut awake_since = platform::now();
        loop {
            if self.signals.needs_tick.is_empty() {
                self.signals.needs_tick.filled().await;
                pause = longest_pause;
            }
            let due_at = platform::now() + pause;
            sleep(pause).await;
            let now = platform::now();
            if now > due_at + step * 2 {
                awake_since = now;
            }
            let readings = self.tick().await;
            let judgement = self.shared.stalls.lock().judge(readings, now - awake_since, limit, now);
            for (follower, wait) in judgement.blamed {
                let trouble = Trouble { is_lasting: true, wait };
                self.shared.complaints.set(follower, Symptom::HoldsUpCommits, Some(trouble));
            }
            pause = unwatched.saturating_sub(judgement.longest_stall).max(step).min(longest_pause);
        }
    }

    pub async fn tick(&self) -> Readings {
        let mut readings = Readings::default();
        for replica in self.signals.needs_tick.take().into_iter().filter_map(|id| self.get(id)) {
            replica.tick();
            readings.extend(replica.read_pace());
            tokio::task::consume_budget().await;
        }
        readings
    }
}
