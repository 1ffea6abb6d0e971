//! Keeps a shard for each partition of a coordinator's topic that this broker leads, and routes requests to
//! it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cluster::config::NodeConfig;
use cluster::metadata::Image;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use wire::platform::Host;
use wire::{ApiError, ErrorCode, LeaderEpoch, PartitionId};

use super::shard::{Job, QUEUED_JOBS, Runner, Shard};
use super::{Machine, Promise, WriteBatch, partition_of};
use crate::replication::{CoordinatorLog, Replicas};

/// How long a request waits for its shard to load. Most loads end sooner than a refused client would retry.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);

/// The outcome of a queued job. It resolves once all records on which the outcome rests are committed.
pub type Answer<T> = BoxFuture<'static, Result<T, ApiError>>;

pub struct Coordinator<M: Machine> {
    config: Arc<NodeConfig>,
    host: Arc<dyn Host>,
    replicas: Arc<Replicas>,
    runner: Runner<M>,
    shards: Mutex<Shards<M>>,
}

struct Shards<M> {
    /// The version of the metadata that the shards reflect.
    version: u64,
    led: BTreeMap<PartitionId, Handle<M>>,
    tasks: JoinSet<()>,
}

struct Handle<M> {
    epoch: LeaderEpoch,
    jobs: mpsc::Sender<Job<M>>,
    is_loaded: watch::Receiver<bool>,
}

impl<M: Machine> Coordinator<M> {
    pub fn new(config: NodeConfig, host: Arc<dyn Host>, replicas: Arc<Replicas>, runner: Runner<M>) -> Self {
        let shards = Mutex::new(Shards { version: 0, led: BTreeMap::new(), tasks: JoinSet::new() });
        Self { config: Arc::new(config), host, replicas, runner, shards }
    }

    pub async fn run(&self) -> ! {
        let mut images = self.replicas.images();
        loop {
            self.follow_metadata(&mut self.shards.lock());
            images.changed().await.expect("the replicas outlive their coordinator");
        }
    }

    fn follow_metadata(&self, shards: &mut Shards<M>) {
        let image = self.replicas.image();
        if std::mem::replace(&mut shards.version, image.version) == image.version {
            return;
        }
        while shards.tasks.try_join_next().is_some() {}
        let mut before = std::mem::take(&mut shards.led);
        let Some(topic) = image.topics_by_name.get(M::TOPIC) else { return };
        for (id, partition) in image.partitions_of(topic.id) {
            let is_led = partition.leader == Some(self.config.node_id);
            let Some(replica) = self.replicas.get(id).filter(|_| is_led) else { continue };
            let epoch = partition.leader_epoch;
            let handle = before.remove(&id).filter(|it| it.epoch == epoch).unwrap_or_else(|| {
                let ((sender, jobs), (is_loaded, receiver)) =
                    (mpsc::channel(QUEUED_JOBS), watch::channel(false));
                let (config, host, replicas) =
                    (self.config.clone(), self.host.clone(), self.replicas.clone());
                let (log, runner, effects) =
                    (CoordinatorLog { replica, epoch }, self.runner.clone(), JoinSet::new());
                let shard = Shard { log, config, host, replicas, jobs, is_loaded, runner, effects };
                shards.tasks.spawn(shard.run());
                Handle { epoch, jobs: sender, is_loaded: receiver }
            });
            shards.led.insert(id, handle);
        }
    }

    /// Queues a job for the machine that has `key`. The job may leave its promise for a later job to answer.
    pub async fn submit<T: Send + 'static>(
        &self,
        key: &str,
        job: impl FnOnce(&mut M, &mut WriteBatch, Promise<T>) + Send + 'static,
    ) -> Answer<T> {
        let image = self.replicas.image();
        let topic = image.topics_by_name.get(M::TOPIC);
        self.submit_to(
            topic.map(|it| PartitionId { topic: it.id, index: partition_of(key, it.partitions) }),
            job,
        )
        .await
    }

    /// As `submit`, for a job that returns its outcome directly.
    pub async fn ask<T: Send + 'static>(
        &self,
        key: &str,
        job: impl FnOnce(&mut M, &mut WriteBatch) -> Result<T, ApiError> + Send + 'static,
    ) -> Answer<T> {
        self.submit(key, at_once(job)).await
    }

    /// As `ask`, for the machine of one partition.
    pub async fn ask_at<T: Send + 'static>(
        &self,
        partition: PartitionId,
        job: impl FnOnce(&mut M, &mut WriteBatch) -> Result<T, ApiError> + Send + 'static,
    ) -> Answer<T> {
        self.submit_to(Some(partition), at_once(job)).await
    }

    /// Asks every machine on this broker for a list, and joins the lists.
    pub async fn collect<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut M, &mut WriteBatch) -> Vec<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>, ApiError> {
        let led = self.led_in_metadata();
        let mut questions = Vec::new();
        for &id in &led {
            let job = job.clone();
            questions.push(self.ask_at(id, move |machine, batch| Ok(job(machine, batch))));
        }
        let mut all = Vec::new();
        for (id, answer) in led.iter().zip(futures_util::future::join_all(questions).await) {
            match answer.await {
                Ok(list) => all.extend(list),
                Err(error) if error.code != ErrorCode::NOT_COORDINATOR => return Err(error),
                // The metadata still sends clients here, so they would take a list without these items for a whole one.
                Err(_) if self.led_in_metadata().contains(id) => {
                    return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.because("a coordinator is moving"));
                }
                // The partition has moved, and its new coordinator lists these items.
                Err(_) => {}
            }
        }
        Ok(all)
    }

    fn led_in_metadata(&self) -> Vec<PartitionId> {
        let image = self.replicas.image();
        let all = image.topics_by_name.get(M::TOPIC).into_iter().flat_map(|it| image.partitions_of(it.id));
        all.filter(|(_, it)| it.leader == Some(self.config.node_id)).map(|(id, _)| id).collect()
    }

    /// As `collect`, but leaves out the machines that fail, or do not answer within `limit`.
    pub async fn collect_within<T: Send + 'static>(
        &self,
        limit: Duration,
        look: fn(&M, &Image) -> Vec<T>,
    ) -> Vec<T> {
        let led: Vec<_> = self.shards.lock().led.keys().copied().collect();
        let ask = |id| {
            timeout(
                limit,
                async move { self.ask_at(id, move |it, batch| Ok(look(it, &batch.image))).await.await },
            )
        };
        let answers = futures_util::future::join_all(led.into_iter().map(ask)).await;
        answers.into_iter().flatten().flatten().flatten().collect()
    }

    /// As `submit`, for the machine of one partition.
    pub(crate) async fn submit_to<T: Send + 'static>(
        &self,
        partition: Option<PartitionId>,
        job: impl FnOnce(&mut M, &mut WriteBatch, Promise<T>) + Send + 'static,
    ) -> Answer<T> {
        let ((promise, reply), limit) = (Promise::new(), self.config.groups.commit_timeout);
        let queued = self.enqueue(partition, Box::new(|machine, batch| job(machine, batch, promise))).await;
        let answer = async move {
            queued?;
            let (outcome, commit) = reply.await.map_err(|_| moved())?;
            let why = "too few replicas have the coordinator's records; see `highwater status`";
            let commit = timeout(limit, commit).await;
            commit.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE.because(why))?.map_err(|_| moved())?;
            outcome
        };
        answer.boxed()
    }

    async fn enqueue(&self, partition: Option<PartitionId>, job: Job<M>) -> Result<(), ApiError> {
        let (jobs, mut is_loaded) = {
            let shards = &mut *self.shards.lock();
            self.follow_metadata(shards);
            let handle = partition.and_then(|id| shards.led.get(&id)).ok_or_else(moved)?;
            (handle.jobs.clone(), handle.is_loaded.clone())
        };
        if timeout(LOAD_PATIENCE, is_loaded.wait_for(|&it| it)).await.is_err() {
            return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.because("the coordinator is reading its log"));
        }
        jobs.send(job).await.map_err(|_| moved())
    }
}

fn at_once<M, T: Send + 'static>(
    job: impl FnOnce(&mut M, &mut WriteBatch) -> Result<T, ApiError> + Send + 'static,
) -> impl FnOnce(&mut M, &mut WriteBatch, Promise<T>) + Send + 'static {
    |machine, batch, promise| {
        let outcome = job(machine, batch);
        batch.answer(promise, outcome);
    }
}

fn moved() -> ApiError {
    ErrorCode::NOT_COORDINATOR.because("this broker is not the coordinator")
}
