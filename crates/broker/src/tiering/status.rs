//! What `check` and the metrics learn of a broker's tiering.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use wire::tiering::{TieringStatus, TieringTrouble};
use wire::{ErrorCode, PartitionId};

use super::{Fault, Host, Tiering};

/// A fault counts once it has lasted longer than a failover does.
const PATIENCE: Duration = Duration::from_secs(10);
/// A read that has failed counts for this long, unless a later one fails too.
const READ_FAULT_MEMORY: Duration = Duration::from_secs(60);
const MAX_TROUBLES: usize = 20;
const MAX_PARTITIONS: usize = 100;

pub struct Figures {
    pub troubles: usize,
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
    pub pending_bytes: u64,
    /// Set on the curator, once it knows.
    pub point_age: Option<Duration>,
}

impl Host {
    /// Consumers retry the error. It is no reason for alarm if retention has just deleted the object.
    pub(super) fn finish_read<T>(&self, outcome: Result<T, Fault>) -> Result<T, ErrorCode> {
        // A good read says nothing of another object that is missing or damaged.
        if outcome.is_ok() && matches!(self.reads.lasting(Duration::ZERO), Some(Fault::Bucket(_))) {
            self.reads.end();
        }
        outcome.map_err(|fault| {
            self.forget_old_read_faults();
            if self.reads.fail(fault.clone()) {
                tracing::warn!("a consumer cannot read old records: {fault}");
            }
            ErrorCode::KAFKA_STORAGE_ERROR
        })
    }

    fn forget_old_read_faults(&self) {
        self.reads.end_if_still_for(READ_FAULT_MEMORY);
    }
}

impl Tiering {
    pub fn describe(&self) -> TieringStatus {
        let Some(host) = &self.host else { return TieringStatus::default() };
        let (followed, mut faults) = (self.follow_metadata(), BTreeMap::<Fault, Vec<PartitionId>>::new());
        for (&id, archiver) in &followed.archivers {
            let fault = archiver.desk.streak.lasting(PATIENCE);
            fault.into_iter().for_each(|fault| faults.entry(fault).or_default().push(id));
        }
        host.forget_old_read_faults();
        let mut troubles =
            Vec::from_iter(faults.into_iter().take(MAX_TROUBLES).map(|(fault, mut partitions)| {
                partitions.truncate(MAX_PARTITIONS);
                TieringTrouble { partitions, ..trouble("records cannot go to the bucket", &fault) }
            }));
        troubles
            .extend(host.reads.lasting(PATIENCE).map(|fault| trouble("old records cannot be read", &fault)));
        if let Some(curator) = followed.curator.as_ref().map(|handle| &handle.curator) {
            let points = curator.taking.lasting(PATIENCE);
            troubles.extend(points.map(|fault| trouble("no restore point can be taken", &fault)));
            let sweeps = curator.sweeping.lasting(PATIENCE);
            troubles.extend(sweeps.map(|fault| trouble("old backups cannot be deleted", &fault)));
        }
        TieringStatus { is_enabled: true, troubles }
    }

    /// `None` if the broker has no bucket.
    pub fn figures(&self) -> Option<Figures> {
        let (host, troubles) = (self.host.as_ref()?, self.describe().troubles.len());
        let followed = self.follow_metadata();
        let newest_ms = followed.curator.as_ref().and_then(|handle| *handle.curator.newest_ms.lock());
        Some(Figures {
            troubles,
            uploaded_bytes: host.store.uploaded_bytes.load(Ordering::Relaxed),
            downloaded_bytes: host.store.downloaded_bytes.load(Ordering::Relaxed),
            pending_bytes: followed
                .archivers
                .values()
                .map(|it| it.desk.pending_bytes.load(Ordering::Relaxed))
                .sum(),
            point_age: newest_ms.map(|at_ms| Duration::from_millis((host.now_ms() - at_ms).max(0) as u64)),
        })
    }
}

fn trouble(what: &str, fault: &Fault) -> TieringTrouble {
    TieringTrouble {
        partitions: Vec::new(),
        cause: format!("{what}: {fault}"),
        remedy: fault.remedy().into(),
    }
}
