//! One machine, and the process that runs on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use cluster::config::NodeConfig;
use highwater_server::node::{self, NodeError, Parts};
/// The wall clock when a run begins.
use log::sim::EPOCH_MS;
use log::sim::SimDisk;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::time::{Instant, advance, sleep_until};
use wire::NodeId;
use wire::platform::{Bucket, Host, Network, Platform};

use super::Millis;

/// A runtime whose clock moves only when it is told to run.
pub struct Executor {
    pub runtime: Runtime,
    /// What its clock would have shown when the run began.
    zero: Instant,
    reached: Millis,
}

impl Executor {
    pub fn new(now: Millis) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let zero = runtime.block_on(async { Instant::now() });
        let mut executor = Self { runtime, zero, reached: 0 };
        executor.skip_to(now);
        executor
    }

    /// Runs its tasks until all wait for something after the millisecond `now`.
    pub fn run(&mut self, now: Millis) {
        if self.reached <= now {
            self.reached = now + 1;
            let deadline = self.zero + Duration::from_millis(self.reached);
            self.runtime.block_on(async { sleep_until(deadline).await });
        }
    }

    /// Lets time pass in which no task has run.
    pub fn skip_to(&mut self, now: Millis) {
        self.runtime.block_on(advance(Duration::from_millis(now.saturating_sub(self.reached))));
        self.reached = self.reached.max(now);
    }
}

pub struct Machine {
    pub config: NodeConfig,
    pub disk: SimDisk,
    /// How far its wall clock is off, in milliseconds.
    pub skew: Arc<AtomicI64>,
    pub process: Option<Process>,
    /// Its disk has misbehaved since the process began, which is a reason for that to give up.
    pub has_bad_disk: bool,
    /// Since when its process has been stopping for 300 ms in every 400.
    pub stutters_since: Option<Millis>,
    /// The disk's count of failed syncs at the last start or power cut.
    pub forgotten_syncs: u64,
}

pub struct Process {
    pub executor: Executor,
    pub parts: Arc<Parts>,
    pub stop: Option<oneshot::Sender<()>>,
    pub exit: oneshot::Receiver<Result<(), NodeError>>,
    pub is_paused: bool,
    /// The disk's count of crashes when it began.
    pub crashes: u64,
}

impl Machine {
    pub fn launch(&mut self, network: Arc<dyn Network>, now: Millis, seed: u64) {
        let executor = Executor::new(now);
        let host = SimHost {
            id: self.config.node_id,
            zero: executor.zero,
            skew: self.skew.clone(),
            random: Mutex::new(StdRng::seed_from_u64(seed)),
        };
        let control = executor.runtime.handle().clone();
        let platform = Platform {
            network,
            disk: self.disk.mount(),
            host: Arc::new(host),
            sentry: control.clone(),
            background: control.clone(),
            control,
        };
        let ((stop, stopped), (exited, exit)) = (oneshot::channel(), oneshot::channel());
        let (config, parts) = (self.config.clone(), Arc::<Parts>::default());
        let own = parts.clone();
        executor.runtime.spawn(async move {
            _ = exited.send(node::run(platform, config, async { _ = stopped.await }, &own).await);
        });
        let crashes = self.disk.counts().crashes;
        self.process = Some(Process { executor, parts, stop: Some(stop), exit, is_paused: false, crashes });
    }
}

struct SimHost {
    id: NodeId,
    zero: Instant,
    skew: Arc<AtomicI64>,
    random: Mutex<StdRng>,
}

impl Host for SimHost {
    fn wall_clock_ms(&self) -> i64 {
        EPOCH_MS + (Instant::now() - self.zero).as_millis() as i64 + self.skew.load(Ordering::Relaxed)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        self.random.lock().fill_bytes(bytes);
    }

    fn bucket(&self, url: &str) -> Option<Arc<dyn Bucket>> {
        Some(super::bucket::open(url, self.id))
    }

    fn name(&self) -> String {
        format!("node-{}", self.id)
    }
}
