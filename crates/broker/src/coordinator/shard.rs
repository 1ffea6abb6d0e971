//! The task that runs one partition's machine for as long as one leadership lasts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cluster::config::NodeConfig;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};
use wire::batch::{self, Batch, Malformed, Rules};
use wire::platform::{self, Host};
use wire::{ErrorCode, Offset};

use super::{Machine, WriteBatch};
use crate::replication::{CoordinatorLog, Replicas};

/// Up to this many waiting jobs share one write batch, and so one append.
pub const QUEUED_JOBS: usize = 256;
const RELOAD_PAUSE: Duration = Duration::from_millis(500);

pub type Job<M> = Box<dyn FnOnce(&mut M, &mut WriteBatch) + Send>;

/// Carries out a post-commit effect, and returns the job that tells the machine the outcome.
pub type Runner<M> = Arc<dyn Fn(<M as Machine>::Effect) -> BoxFuture<'static, Job<M>> + Send + Sync>;

pub struct Shard<M: Machine> {
    pub log: CoordinatorLog,
    pub config: Arc<NodeConfig>,
    pub host: Arc<dyn Host>,
    pub replicas: Arc<Replicas>,
    pub jobs: mpsc::Receiver<Job<M>>,
    pub is_loaded: watch::Sender<bool>,
    pub runner: Runner<M>,
    pub effects: JoinSet<Option<Job<M>>>,
}

impl<M: Machine> Shard<M> {
    /// Returns once the job queue is closed. Never cancel this future, since it may be halfway through an
    /// append.
    pub async fn run(mut self) {
        // After a failed append the machine is ahead of its log, so the machine is loaded again.
        while let Err(code) = self.serve().await {
            tracing::debug!("{}: the coordinator has dropped its state: {code}", self.log.replica.name);
            self.is_loaded.send_replace(false);
            while self.jobs.try_recv().is_ok() {}
            if self.jobs.is_closed() {
                break;
            }
            sleep(RELOAD_PAUSE).await;
        }
        // Effects are awaited and not cancelled, because an effect may be appending too.
        while self.effects.join_next().await.is_some() {}
    }

    async fn serve(&mut self) -> Result<(), ErrorCode> {
        let mut machine = self.load().await?;
        let mut jobs: Vec<Job<M>> = vec![Box::new(M::begin)];
        loop {
            self.run_jobs(&mut machine, &mut jobs).await?;
            self.is_loaded.send_if_modified(|it| !std::mem::replace(it, true));
            tokio::select! {
                biased;
                Some(done) = self.effects.join_next() => jobs.extend(done.ok().flatten()),
                count = self.jobs.recv_many(&mut jobs, QUEUED_JOBS) => if count == 0 { return Ok(()) },
                () = until(machine.next_alarm()) => {}
            }
            jobs.extend(std::iter::from_fn(|| self.effects.try_join_next()).flatten().flatten());
        }
    }

    async fn load(&mut self) -> Result<M, ErrorCode> {
        let (mut machine, mut next, mut unreadable) = (M::new(&self.config), Offset(0), 0);
        while let Some(bytes) = self.log.read(next).await? {
            for batch in batch::batches(&bytes).flatten() {
                unreadable += replay(&mut machine, &batch, next).unwrap_or(1);
                next = batch.header.end_offset();
            }
            tokio::task::yield_now().await;
        }
        if unreadable > 0 {
            let name = &self.log.replica.name;
            tracing::warn!("{name}: {unreadable} records were not written by a coordinator, and are ignored");
        }
        Ok(machine)
    }

    async fn run_jobs(&mut self, machine: &mut M, jobs: &mut Vec<Job<M>>) -> Result<(), ErrorCode> {
        let (can_commit, coordinator_position) = self.log.writable_position().await;
        let mut batch = WriteBatch::new(
            platform::now(),
            self.host.wall_clock_ms(),
            self.replicas.image(),
            can_commit,
            coordinator_position,
        );
        for job in jobs.drain(..) {
            job(machine, &mut batch);
            batch.part();
        }
        // Timeouts are checked after the jobs, so that a heartbeat that waited in the queue still counts.
        machine.wake(&mut batch);
        batch.close(M::write_blank);
        let effects = machine.take_effects();
        if batch.record_batches.is_empty() && batch.replies.is_empty() && effects.is_empty() {
            return Ok(());
        }
        let check = |bytes| batch::check(bytes, &Rules::LENIENT, batch.now_ms).expect("it was built here");
        let batches: Vec<_> = batch.record_batches.iter().map(|it| check(it.build())).collect();
        let commit = self.log.append(&batches).await?.shared();
        batch.replies.into_iter().for_each(|reply| reply(commit.clone()));
        for effect in effects {
            let (commit, runner) = (commit.clone(), self.runner.clone());
            self.effects.spawn(async move {
                commit.await.ok()?;
                Some(runner(effect).await)
            });
        }
        Ok(())
    }
}

/// Returns how many of the batch's records the machine could not read.
pub(super) fn replay(machine: &mut impl Machine, batch: &Batch, from: Offset) -> Result<usize, Malformed> {
    let mut unreadable = 0;
    for record in batch.records()?.iter() {
        let record = record?;
        let key = Bytes::copy_from_slice(record.key.unwrap_or_default());
        if record.offset >= from && machine.replay(key, record.value.map(Bytes::copy_from_slice)).is_err() {
            unreadable += 1;
        }
    }
    Ok(unreadable)
}

async fn until(alarm: Option<Instant>) {
    match alarm {
        Some(at) => sleep_until(at.into()).await,
        None => std::future::pending().await,
    }
}
