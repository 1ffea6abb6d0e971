//! Mirrors: this cluster's copies of another cluster's topics, at the same offsets. docs/mirrors.md is the manual.
//!
//! - The leader of each mirrored partition runs a `copier`, which fetches through a `lane` to the source's leader.
//! - One broker copies the list of `topics` with their settings, and the ACLs and quotas (`access`).
//! - Each group coordinator copies the offsets of its own `groups`.
//! - The `source` is a cluster, or a `backup` in a bucket.
//! - A `worker` is one broker's share of all that, for one mirror.

mod access;
mod backup;
mod client;
mod compare;
mod copier;
pub(crate) mod ends;
mod failback;
mod groups;
mod lane;
mod plan;
mod progress;
mod run;
mod selection;
mod session;
mod source;
mod topics;
mod trouble;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;

use cluster::membership::Controllers;
use cluster::metadata::{Image, MirrorState};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use wire::mirror::{MirrorStatus, VerifyMirrorResponse};
use wire::platform::{Platform, Task};
use wire::{ApiError, ErrorCode, Offset, PartitionId};
use worker::Worker;

pub use self::run::Run;
use crate::coordinator::Coordinator;
use crate::coordinator::groups::Groups;
use crate::replication::{Calls, Replicas};
use crate::share::Shares;

/// The parts of a broker that mirrors work with.
struct Host {
    /// Its network is the plain one, since each mirror has a login of its own.
    platform: Platform,
    replicas: Arc<Replicas>,
    groups: Arc<Coordinator<Groups>>,
    shares: Arc<Shares>,
    controllers: Arc<Controllers>,
    calls: Calls,
    /// Bounds the bytes that are fetched and not yet appended.
    room: Arc<Semaphore>,
    /// Bounds the bytes that are appended and not yet committed.
    flight: Arc<Semaphore>,
}

pub struct Mirrors {
    host: Arc<Host>,
    followed: Mutex<Followed>,
}

#[derive(Default)]
struct Followed {
    /// The metadata that the workers reflect.
    image: Arc<Image>,
    crews: BTreeMap<String, Crew>,
}

/// A worker and its tasks, which end with it.
struct Crew {
    worker: Arc<Worker>,
    _rounds: Option<Task>,
    copiers: BTreeMap<PartitionId, copier::Handle>,
}

impl Mirrors {
    pub fn new(
        platform: Platform,
        replicas: Arc<Replicas>,
        groups: Arc<Coordinator<Groups>>,
        shares: Arc<Shares>,
        controllers: Arc<Controllers>,
    ) -> Self {
        let calls = Calls::new(replicas.clone());
        let [room, flight] =
            [lane::ROOM_BYTES, copier::FLIGHT_BYTES].map(|bytes| Arc::new(Semaphore::new(bytes)));
        Self {
            host: Arc::new(Host { platform, replicas, groups, shares, controllers, calls, room, flight }),
            followed: Mutex::default(),
        }
    }

    pub async fn run(&self) -> ! {
        let mut images = self.host.replicas.images();
        loop {
            drop(self.follow_metadata());
            images.changed().await.expect("the replicas outlive their mirrors");
        }
    }

    fn follow_metadata(&self) -> parking_lot::MutexGuard<'_, Followed> {
        let mut followed = self.followed.lock();
        let image = self.host.replicas.image();
        let old = std::mem::replace(&mut followed.image, image.clone());
        if old.version == image.version {
            return followed;
        }
        let crews = &mut followed.crews;
        let is_outdated = |name: &String, crew: &mut Crew| {
            !image.mirrors.get(name).is_some_and(|it| crew.worker.serves(it))
        };
        let mut former = BTreeMap::from_iter(crews.extract_if(.., is_outdated));
        if !crews.is_empty() {
            let changed = image.changed_since(&old);
            for crew in crews.values_mut() {
                changed.iter().for_each(|&id| crew.follow(&image, id, None));
            }
        }
        for mirror in image.mirrors.values().filter(|mirror| mirror.state != MirrorState::Promoted) {
            crews.entry(mirror.name.clone()).or_insert_with(|| {
                let worker = Arc::new(Worker::new(self.host.clone(), mirror.clone()));
                // A pause or a new setting leaves true what was known of the lag.
                let former = former.remove(&mirror.name).filter(|crew| crew.worker.mirror.id == mirror.id);
                let mut copiers = former.map(|crew| crew.copiers).unwrap_or_default();
                let _rounds = worker.is_running().then(|| Task::spawn(worker.clone().keep_copying()));
                let mut crew = Crew { worker, _rounds, copiers: BTreeMap::new() };
                let partitions =
                    image.copies_of(&mirror.name).flat_map(|topic| image.partitions_of(topic.id));
                partitions.for_each(|(id, _)| crew.follow(&image, id, copiers.remove(&id)));
                crew
            });
        }
        followed
    }

    /// This broker's part in each mirror. For the mirror `refresh`, the broker first asks the source.
    pub async fn describe(&self, refresh: Option<&str>) -> Vec<MirrorStatus> {
        let crew = |crew: &Crew| {
            let watched = crew.copiers.iter().map(|(&id, copier)| (id, copier.progress.clone()));
            (crew.worker.clone(), Vec::from_iter(watched))
        };
        let crews = Vec::from_iter(self.follow_metadata().crews.values().map(crew));
        let mut statuses = Vec::new();
        for (worker, copiers) in crews {
            statuses.push(match refresh == Some(worker.name()) && worker.is_running() {
                true => worker.refresh(&copiers).await,
                false => worker.describe(&copiers),
            });
        }
        statuses
    }

    /// Compares some batches of a partition that this broker leads with the source's.
    pub async fn verify(&self, id: PartitionId, from: Offset) -> Result<VerifyMirrorResponse, ApiError> {
        let leads = |crew: &&Crew| crew.copiers.contains_key(&id);
        let worker = self.follow_metadata().crews.values().find(leads).map(|crew| crew.worker.clone());
        let why = "this broker does not lead a copy of that partition";
        compare::step(&*worker.ok_or_else(|| ErrorCode::NOT_LEADER_OR_FOLLOWER.because(why))?, id, from).await
    }
}

impl Crew {
    /// Keeps one copier for each leadership of one of the mirror's partitions. `former` is an earlier worker's.
    fn follow(&mut self, image: &Image, id: PartitionId, former: Option<copier::Handle>) {
        let Host { replicas, .. } = &*self.worker.host;
        let led =
            image.partitions.get(&id).filter(|partition| partition.leader == Some(replicas.config().node_id));
        let topic =
            image.topics.get(&id.topic).filter(|topic| topic.source.mirror() == Some(self.worker.name()));
        let before = self.copiers.remove(&id);
        let Some((partition, topic)) = led.zip(topic) else { return };
        let copier = match before {
            Some(copier) if copier.epoch == partition.leader_epoch => copier,
            before => {
                copier::Handle::start(&self.worker, topic, id, partition.leader_epoch, before.or(former))
            }
        };
        self.copiers.insert(id, copier);
    }
}
