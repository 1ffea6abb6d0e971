//! Restore points. The curator, which is the leader of the catalog's first partition, takes them and thins them out.

mod listing;
mod steps;
mod sweep;
mod take;
mod thinning;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, sleep_until};
use wire::peer::CoordinatorPosition;
use wire::platform::{self, Task};
use wire::tiering::PointId;
use wire::{ApiError, LeaderEpoch, PartitionId};

use super::fault::Streak;
use super::{Catalog, Fault, Host};
use crate::coordinator::WriteBatch;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const INTERVALS_BETWEEN_SWEEPS: u32 = 10;

pub struct Curator {
    host: Arc<Host>,
    /// The catalog's first partition, and the epoch in which this broker leads it.
    pub office: (PartitionId, LeaderEpoch),
    /// One point is taken at a time.
    turn: tokio::sync::Mutex<()>,
    pub newest_ms: Mutex<Option<i64>>,
    pub taking: Streak,
    pub sweeping: Streak,
}

pub struct Handle {
    pub curator: Arc<Curator>,
    _task: Task,
}

impl Curator {
    pub(super) fn start(host: Arc<Host>, office: (PartitionId, LeaderEpoch)) -> Handle {
        let (turn, newest_ms, taking, sweeping) = Default::default();
        let curator = Arc::new(Self { host, office, turn, newest_ms, taking, sweeping });
        let own = curator.clone();
        let work = async move {
            tokio::join!(biased; own.keep_taking(), own.keep_sweeping());
        };
        Handle { _task: Task::spawn_on(&curator.host.platform.background, work), curator }
    }

    async fn keep_taking(&self) {
        // A point has the tails uploaded. It comes a little early, so that they need no upload of their own as well.
        let interval = self.host.config.upload_interval.mul_f64(0.9);
        let mut pause = FIRST_PAUSE;
        loop {
            let began_at = platform::now();
            match self.take(false).await {
                Ok(_) => {
                    pause = FIRST_PAUSE;
                    sleep_until((began_at + interval).into()).await;
                }
                Err(_) => {
                    // Each attempt can hold up the commits of transactions.
                    sleep(pause).await;
                    pause = (pause * 2).min(interval).max(FIRST_PAUSE);
                }
            }
        }
    }

    async fn take(&self, is_manual: bool) -> Result<PointId, Fault> {
        let _turn = self.turn.lock().await;
        let outcome = async {
            self.open_bucket().await?;
            self.write_point(is_manual).await
        };
        let outcome = outcome.await;
        match &outcome {
            Ok(id) => {
                self.taking.end();
                *self.newest_ms.lock() = Some(id.time_ms);
            }
            Err(fault) if self.taking.fail(fault.clone()) => {
                tracing::info!("a restore point is put off: {fault}")
            }
            Err(_) => {}
        }
        outcome
    }

    /// Marks the bucket as this cluster's, the first time.
    async fn open_bucket(&self) -> Result<(), Fault> {
        let Host { store, ownership, replicas, .. } = &*self.host;
        if !self.ask(|catalog, _| Ok(catalog.has_marked_bucket())).await? {
            ownership.mark(store, replicas.image().cluster.origin).await?;
        }
        self.host.check_owner().await?;
        if self.newest_ms.lock().is_none() {
            self.ask(Catalog::note_mark).await?;
            *self.newest_ms.lock() = store.points().await?.pop().map(|newest| newest.time_ms);
        }
        Ok(())
    }

    async fn keep_sweeping(&self) {
        let mut suspects = Default::default();
        loop {
            sleep(self.host.config.upload_interval * INTERVALS_BETWEEN_SWEEPS).await;
            match self.sweep(&mut suspects).await {
                Ok(()) => self.sweeping.end(),
                Err(fault) => _ = self.sweeping.fail(fault),
            }
        }
    }

    async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Catalog, &mut WriteBatch) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, Fault> {
        self.host
            .catalog
            .ask_at(self.office.0, job)
            .await
            .await
            .map_err(|error| Fault::Cluster(error.message))
    }

    /// Fails if another broker may have been the curator since this one began.
    async fn confirm(&self) -> Result<CoordinatorPosition, Fault> {
        let position = self.ask(Catalog::confirm).await?;
        if position.epoch == self.office.1 {
            Ok(position)
        } else {
            Err(Fault::cluster("the curator has changed"))
        }
    }
}
