//! Keeps one partition's archive level with its log, for as long as one leadership lasts.
//!
//! The order of each change is what makes it safe: objects are uploaded, the catalog commits the manifest that lists them,
//! the manifest is published in the bucket, and only then is anything deleted, there or on the disks.

mod branch;
mod expiry;
mod upload;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cluster::config::{TieredTopic, TopicConfig};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
pub use upload::UPLOAD_ROOM_BYTES;
use wire::platform::{self, Task};
use wire::tiering::{ArchiveId, CatalogOrder, CatalogRequest, CatalogResponse, Manifest};
use wire::{LeaderEpoch, Offset};

use super::fault::Streak;
use super::{Fault, Host, catalog, garbage};
use crate::replication::{Archive, Replica, Snapshot};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const CATALOG_PATIENCE: Duration = Duration::from_secs(10);
/// During a long upload. The disks are freed only of what a published manifest lists.
const COMMITS_BETWEEN_PUBLICATIONS: u64 = 8;
const PUBLICATIONS_BETWEEN_COLLECTIONS: u32 = 32;
/// Small garbage waits for this many upload intervals, since looking for it costs three calls.
const INTERVALS_BETWEEN_COLLECTIONS: u32 = 10;
/// The whole archive is searched for orphans once in this many task intervals: 6 hours by default.
const INTERVALS_BETWEEN_SEARCHES: u32 = 720;

/// What an archiver shares with the rest of the broker.
#[derive(Default)]
pub struct Desk {
    pub wake: Arc<Notify>,
    /// A restore point waits for the records below this offset.
    pub wanted_end: Mutex<Offset>,
    /// The latest manifest that is in the bucket, and matches this leader's log.
    pub published: watch::Sender<Option<Arc<Manifest>>>,
    /// The committed bytes that the bucket lacked at the last look.
    pub pending_bytes: AtomicU64,
    pub streak: Streak,
}

pub struct Handle {
    pub archive: ArchiveId,
    pub epoch: LeaderEpoch,
    pub desk: Arc<Desk>,
    _task: Task,
}

impl Handle {
    /// The work runs away from the threads that serve sockets, since it checks and signs every byte.
    pub(super) fn start(
        host: &Arc<Host>,
        replica: Arc<Replica>,
        archive: ArchiveId,
        epoch: LeaderEpoch,
    ) -> Self {
        let (desk, now) = (Arc::<Desk>::default(), platform::now());
        let search_interval = host.config.task_interval * INTERVALS_BETWEEN_SEARCHES;
        let archiver = Archiver {
            host: host.clone(),
            replica,
            archive,
            epoch,
            desk: desk.clone(),
            token: None,
            manifest: Arc::default(),
            has_seen_bucket: false,
            is_matched: false,
            level_ms: 0,
            garbage: Garbage::default(),
            tail_due: now + host.config.upload_interval,
            retention_due: now,
            collection_due: now,
            search_due: now + search_interval.mul_f64(host.random() as f64 / u64::MAX as f64),
            pause: FIRST_PAUSE,
        };
        Self { archive, epoch, desk, _task: Task::spawn_on(&host.platform.background, archiver.run()) }
    }
}

struct Archiver {
    host: Arc<Host>,
    replica: Arc<Replica>,
    archive: ArchiveId,
    epoch: LeaderEpoch,
    desk: Arc<Desk>,
    /// `None` while it is not certain that `manifest` is the catalog's.
    token: Option<u64>,
    manifest: Arc<Manifest>,
    /// The bucket's newest manifest is known not to be ahead of the catalog's.
    has_seen_bucket: bool,
    /// The manifest is known to describe this leader's log.
    is_matched: bool,
    /// When the archive last held all that was committed.
    level_ms: i64,
    garbage: Garbage,
    tail_due: Instant,
    retention_due: Instant,
    collection_due: Instant,
    search_due: Instant,
    pause: Duration,
}

/// Where the archive may have objects that no manifest lists.
#[derive(Default)]
struct Garbage {
    below_start: bool,
    from: Option<Offset>,
    bytes: u64,
    /// Each publication outdates the one before.
    manifests: u32,
}

impl Garbage {
    fn add(&mut self, from: Offset, bytes: u64) {
        self.from = Some(self.from.map_or(from, |known| known.min(from)));
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

impl Archiver {
    async fn run(mut self) {
        loop {
            let Err(fault) = self.keep_level().await;
            if self.desk.streak.fail(fault.clone()) {
                tracing::debug!("{}: tiering is held up: {fault}", self.replica.name);
            }
            sleep(self.pause).await;
            self.pause =
                (self.pause * 2).min(LONGEST_PAUSE.min(self.host.config.task_interval)).max(FIRST_PAUSE);
        }
    }

    async fn keep_level(&mut self) -> Result<Infallible, Fault> {
        loop {
            // Most partitions are idle most of the time, and should not keep the memory for a round.
            let has_more = Box::pin(self.round()).await?;
            self.desk.streak.end();
            self.pause = FIRST_PAUSE;
            if has_more {
                continue;
            }
            let until_tail = self.tail_due.saturating_duration_since(platform::now());
            _ = timeout(self.host.config.task_interval.min(until_tail), self.desk.wake.notified()).await;
        }
    }

    /// Uploads at most one object, so that deletions keep pace with a long backlog. Returns whether more is due.
    async fn round(&mut self) -> Result<bool, Fault> {
        self.own()?;
        if self.token.is_none() {
            self.claim().await?;
        }
        // What needs no bucket comes first, and so goes on while the bucket is away.
        self.is_matched = self.is_matched || self.shared_end()?.is_none();
        if self.is_matched {
            self.take_wanted_start().await?;
            self.evict().await?;
        }
        self.measure_backlog().await?;

        self.host.check_owner().await?;
        self.catch_up_with_bucket().await?;
        self.branch_if_due().await?;
        if platform::now() >= self.retention_due {
            self.apply_retention().await?;
            self.retention_due = platform::now() + self.host.replicas.config().retention_check_interval;
        }
        let has_uploaded = self.upload().await?;
        if !has_uploaded || self.is_awaited() {
            self.publish().await?;
            self.evict().await?;
            self.collect_garbage().await?;
        }
        Ok(has_uploaded)
    }

    fn own(&self) -> Result<Snapshot, Fault> {
        let own = self.replica.snapshot();
        own.check_leader(Some(self.epoch))
            .map_err(|_| Fault::cluster("the partition's leader is not ready"))?;
        Ok(own)
    }

    fn settings(&self) -> Result<(TopicConfig, TieredTopic), Fault> {
        let config = self.replica.config();
        let tiered = config.tiered.filter(|tiered| tiered.since == self.archive.since);
        Ok((config, tiered.ok_or_else(|| Fault::cluster("the topic is no longer tiered"))?))
    }

    async fn ask_catalog(&self, order: CatalogOrder) -> Result<CatalogResponse, Fault> {
        let image = self.host.replicas.image();
        let leader =
            catalog::home_of(&image, Some(self.archive)).and_then(|home| image.partitions[&home].leader);
        let request = CatalogRequest { archive: self.archive, leader_epoch: self.epoch, order };
        let answer = async { self.host.calls.call(leader?, &request, CATALOG_PATIENCE).await.ok() }.await;
        let answer = answer.filter(|answer| !answer.error_code.is_error());
        answer.ok_or_else(catalog_is_away)
    }

    async fn claim(&mut self) -> Result<(), Fault> {
        let CatalogResponse { token, manifest, .. } = self.ask_catalog(CatalogOrder::Claim).await?;
        (self.token, self.has_seen_bucket) = (Some(token), false);
        if manifest.sequence == 0 {
            self.manifest = Arc::default();
            // If the catalog has lost the archive, a new one would send consumers past the old records. But a bucket
            // that is away must not keep consumers from a topic that has only just become tiered.
            if self.own()?.log.start() > Offset(0) {
                _ = self.catch_up_with_bucket().await;
            }
            return match self.token {
                None => Err(catalog_is_away()),
                Some(_) if self.manifest.sequence > 0 => Ok(()),
                Some(_) => self.commit(self.new_branch(&manifest)?).await,
            };
        }
        // An earlier leader may have left objects that it had just replaced, or was about to commit.
        let last_sealed = manifest.sealed.last().map_or(manifest.start, |last| last.start);
        self.garbage.add(last_sealed, 0);
        self.garbage.below_start = true;
        self.show(manifest);
        Ok(())
    }

    /// If this fails, the change may still have been made, which the next claim shows.
    async fn commit(&mut self, manifest: Manifest) -> Result<(), Fault> {
        let sequence = manifest.sequence.max(self.manifest.sequence) + 1;
        let written_in = if self.is_matched { self.epoch } else { manifest.written_in };
        let manifest =
            Manifest { sequence, written_in, level_ms: manifest.level_ms.max(self.level_ms), ..manifest };
        let token = self.token.take().expect("a round begins with a claim, and ends at a failure");
        self.token = Some(self.ask_catalog(CatalogOrder::Commit((token, manifest.clone()))).await?.token);
        self.show(manifest);
        Ok(())
    }

    fn show(&mut self, manifest: Manifest) {
        self.manifest = Arc::new(manifest);
        let archive = Archive { id: self.archive, manifest: self.manifest.clone() };
        self.replica.show_archive(self.epoch, archive, self.desk.wake.clone());
    }

    /// Whether the manifest should be published although more uploads may follow.
    fn is_awaited(&self) -> bool {
        let published = self.desk.published.borrow();
        let Some(published) = published.as_ref() else { return true };
        let wanted_end = *self.desk.wanted_end.lock();
        published.end() < wanted_end && wanted_end <= self.manifest.end()
            || self.manifest.sequence >= published.sequence + COMMITS_BETWEEN_PUBLICATIONS
    }

    async fn publish(&mut self) -> Result<(), Fault> {
        if self.desk.published.borrow().as_ref() != Some(&self.manifest) {
            self.host.store.publish(self.archive, &self.manifest).await?;
            self.garbage.add(self.manifest.sealed_end(), 0);
            self.garbage.manifests += 1;
            self.desk.published.send_replace(Some(self.manifest.clone()));
        }
        Ok(())
    }

    async fn measure_backlog(&self) -> Result<(), Fault> {
        let own = self.own()?;
        let bytes = own.bytes_between(self.manifest.end()..own.high_watermark).await.map_err(unreadable)?;
        self.desk.pending_bytes.store(bytes, Ordering::Relaxed);
        Ok(())
    }

    async fn collect_garbage(&mut self) -> Result<(), Fault> {
        let (cache, config, now) = (&self.host.reader.cache, &self.host.config, platform::now());
        if now >= self.search_due {
            self.garbage.add(Offset(0), u64::MAX);
            self.search_due = now + config.task_interval * INTERVALS_BETWEEN_SEARCHES;
        }
        if self.garbage.below_start && self.manifest.start > Offset(0) {
            garbage::collect(cache, self.archive, Offset(0)..self.manifest.start, false).await?;
        }
        self.garbage.below_start = false;
        let is_due = self.garbage.bytes >= upload::OBJECT_BYTES
            || self.garbage.manifests >= PUBLICATIONS_BETWEEN_COLLECTIONS
            || now >= self.collection_due;
        if let Some(from) = self.garbage.from.filter(|_| is_due) {
            garbage::collect(cache, self.archive, from..garbage::EVERYWHERE.end, false).await?;
            self.garbage = Garbage::default();
            self.collection_due = now + config.upload_interval * INTERVALS_BETWEEN_COLLECTIONS;
        }
        Ok(())
    }
}

fn unreadable(code: wire::ErrorCode) -> Fault {
    Fault::cluster(format!("the leader cannot read its log ({code})"))
}

fn catalog_is_away() -> Fault {
    Fault::cluster("the topic that lists the bucket's objects takes no writes")
}
