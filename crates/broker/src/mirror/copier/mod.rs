//! Keeps one partition's copy level with its source, for as long as one leadership lasts.

mod matching;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cluster::metadata::{Image, Topic};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{sleep, timeout};
use wire::batch::Malformed;
use wire::mirror::CopyPoint;
use wire::peer::Proposed;
use wire::platform::{self, Task};
use wire::{ErrorCode, LeaderEpoch, Offset, PartitionEpoch, PartitionId, TopicId};

use super::client::Route;
use super::lane::Fetched;
use super::progress::Progress;
use super::run::Run;
use super::trouble::Trouble;
use super::worker::Worker;
use crate::replication::{Copied, Replica, Snapshot};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A trouble that needs an operator is tried again this seldom.
const OPERATOR_PAUSE: Duration = Duration::from_secs(3);
/// How long the copier waits for a commit or for the controller, before it calls that a trouble.
const LOCAL_PATIENCE: Duration = Duration::from_secs(3);
/// The metadata hears at most this often that a compacted partition is level.
const LEAST_LEVEL_INTERVAL_MS: i64 = 60_000;

/// What all copiers of a broker may have appended and not committed. A longer queue would delay the commits of other
/// topics, and make a follower look slow.
pub const FLIGHT_BYTES: usize = 8 << 20;
/// Partitions that cannot commit must not stop the others, so a copier waits for its share only this long.
const FLIGHT_PATIENCE: Duration = Duration::from_secs(1);

pub struct Handle {
    pub epoch: LeaderEpoch,
    pub progress: Arc<Mutex<Progress>>,
    _task: Option<Task>,
}

impl Handle {
    /// `before` is the copier of the same broker's previous leadership. A paused mirror only keeps the progress.
    pub fn start(
        worker: &Arc<Worker>,
        topic: &Topic,
        id: PartitionId,
        epoch: LeaderEpoch,
        before: Option<Self>,
    ) -> Self {
        let progress = before.map(|before| before.progress).unwrap_or_default();
        progress.lock().stop_listening();
        progress.lock().matches = None;
        let copier = Copier {
            worker: worker.clone(),
            id,
            topic: topic.name.clone(),
            source_topic: topic.source.topic,
            epoch,
            progress: progress.clone(),
            began_ms: 0,
            uncommitted: None,
            flight: None,
            pause: FIRST_PAUSE,
        };
        Self { epoch, progress, _task: worker.is_running().then(|| Task::spawn(copier.run())) }
    }
}

struct Copier {
    worker: Arc<Worker>,
    id: PartitionId,
    topic: String,
    source_topic: TopicId,
    epoch: LeaderEpoch,
    progress: Arc<Mutex<Progress>>,
    /// When this copier last found the copy without any record.
    began_ms: i64,
    /// Hears when the latest append is committed.
    uncommitted: Option<oneshot::Receiver<()>>,
    flight: Option<OwnedSemaphorePermit>,
    pause: Duration,
}

impl Copier {
    async fn run(mut self) {
        let mut since = platform::now() - FIRST_PAUSE;
        loop {
            let Err(trouble) = self.copy(since).await;
            since = platform::now();
            self.flight = None;
            let longest = if trouble.needs_operator { OPERATOR_PAUSE } else { LONGEST_PAUSE };
            let (text, needs_operator) = (trouble.cause.clone(), trouble.needs_operator);
            if self.progress.lock().fail(trouble, since) && needs_operator {
                tracing::error!(
                    "{}:{}: mirror {} has stopped: {text}",
                    self.topic,
                    self.id.index,
                    self.worker.name()
                );
            }
            sleep(self.pause).await;
            self.pause = (self.pause * 2).min(longest);
        }
    }

    fn now_ms(&self) -> i64 {
        self.worker.host.platform.host.wall_clock_ms()
    }

    fn replica(&self) -> Result<(Arc<Replica>, Snapshot), Trouble> {
        let replica = self.worker.host.replicas.get(self.id);
        let both = replica.map(|replica| (replica.clone(), replica.snapshot()));
        let leading = both.filter(|(_, own)| own.check_leader(Some(self.epoch)).is_ok());
        leading.ok_or_else(|| Trouble::local("the copy's leader is not ready"))
    }

    fn broken_off(&self, cause: impl Into<String>) -> Trouble {
        Trouble::broken_off(cause, self.worker.name(), &self.topic)
    }

    /// Copies from one leader of the source, which is looked up in metadata that is newer than `since`.
    async fn copy(&mut self, since: Instant) -> Result<Infallible, Trouble> {
        let route = self.route(since).await?;
        let feed = self.worker.feed(&route)?;
        self.match_source(&feed, &route).await?;
        self.progress.lock().matches = Some(route.epoch);
        // Only a copy that begins from nothing may skip what the source has deleted.
        let mut first_offset = Offset(0);
        loop {
            let end = self.replica()?.1.log.end();
            self.progress.lock().listen(feed.pulse(), self.now_ms());
            // The next fetch overlaps with the replication of the last.
            let (fetched, committed) =
                tokio::join!(biased; feed.fetch(&route, end.max(first_offset)), self.await_commit());
            self.progress.lock().stop_listening();
            let fetched = committed.and(fetched)?;
            match fetched.data.error_code {
                ErrorCode::NONE => self.take(fetched, &route).await?,
                ErrorCode::OFFSET_OUT_OF_RANGE => match feed.log_start(&route).await? {
                    start if end == Offset(0) && start > first_offset => first_offset = start,
                    start if start > end => {
                        let lost = format!("offsets {end} to {}", start + -1);
                        return Err(
                            self.broken_off(format!("the source has deleted {lost} before they were copied"))
                        );
                    }
                    _ => {
                        return Err(self.broken_off(format!(
                            "the source ends before offset {end}, where the copy ends"
                        )));
                    }
                },
                code => return Err(Trouble::refused("to send records", code)),
            }
        }
    }

    async fn take(
        &mut self,
        Fetched { data, asked_ms, room }: Fetched,
        route: &Route,
    ) -> Result<(), Trouble> {
        let (source_start, source_end) =
            (data.log_start_offset.unwrap_or_default(), data.high_watermark.unwrap_or_default());
        let (replica, own) = self.replica()?;
        self.progress.lock().hear(source_end, own.high_watermark, asked_ms);
        if own.log.start() == own.log.end() {
            self.began_ms = asked_ms;
        }
        let mut bytes = data.records.into_bytes();
        self.worker.copied_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        let mut end = own.log.end();
        let share = self.worker.host.flight.clone().acquire_many_owned(bytes.len().min(FLIGHT_BYTES) as u32);
        self.flight = timeout(FLIGHT_PATIENCE, share).await.ok().and_then(Result::ok);
        while let Some(run) = self.next_run(&mut bytes, end..source_end).await? {
            end = run.end;
            self.append(run, route).await?;
        }
        drop((bytes, room));
        if end == Offset(0) && source_start > end && source_start == source_end {
            self.append(Run::filler(end..source_start, self.epoch).map_err(unfit)?, route).await?;
        }
        if source_start > own.start().unwrap_or_default() {
            self.await_commit().await?;
            replica.expire(source_start);
        }
        self.record_level(route).await?;
        self.progress.lock().succeed();
        self.pause = FIRST_PAUSE;
        Ok(())
    }

    async fn await_commit(&mut self) -> Result<(), Trouble> {
        let _flight = self.flight.take();
        if let Some(commit) = &mut self.uncommitted {
            let late = |_| Trouble::local("this cluster does not commit what has been copied");
            _ = timeout(LOCAL_PATIENCE, commit).await.map_err(late)?;
        }
        self.uncommitted = None;
        Ok(())
    }

    async fn next_run(
        &self,
        bytes: &mut Bytes,
        offsets: std::ops::Range<Offset>,
    ) -> Result<Option<Run>, Trouble> {
        let epoch = self.epoch;
        if !Run::begins_inside(bytes, offsets.start) {
            return Run::take(bytes, offsets, epoch).map_err(unfit);
        }
        let mut rest = bytes.clone();
        let run;
        (run, *bytes) =
            self.worker.host.platform.compute(move || (Run::take(&mut rest, offsets, epoch), rest)).await;
        run.map_err(unfit)
    }

    fn point(&self, own: &Snapshot, source_epoch: Option<LeaderEpoch>, route: &Route) -> CopyPoint {
        let seen_ms = self.progress.lock().level_ms(own.high_watermark).unwrap_or_default();
        let level_ms = own.partition.lineage.level_ms.max(seen_ms).max(self.began_ms);
        CopyPoint { from: own.log.end(), source_epoch, source_leader_epoch: route.epoch, level_ms }
    }

    async fn append(&mut self, run: Run, route: &Route) -> Result<(), Trouble> {
        loop {
            let (replica, own) = self.replica()?;
            let point = self.point(&own, run.source_epoch, route);
            // The cleaner keeps a tombstone or a marker for delete.retention.ms. Those that the copy needs were all
            // written, or first cleaned, after the copy was last level. A clock that has gone back by that much
            // hides how long ago that was.
            let config = replica.config();
            let is_late = (self.worker.source_now_ms() - point.level_ms).abs() > config.delete_retention_ms;
            if config.compacted && run.has_holes && is_late && own.log.start() < own.log.end() {
                return Err(self.broken_off(
                    "the copy has trailed for longer than delete.retention.ms, and the source has compacted meanwhile, so \
                     deletions and the ends of transactions may be missing",
                ));
            }
            if !self.worker.may_append() {
                return Err(Trouble::local("the mirror is being paused or changed"));
            }
            match replica.append_copy(self.epoch, point, &run.pieces, run.end).await {
                Ok(Copied::Appended(commit)) => {
                    self.uncommitted = Some(commit);
                    return Ok(());
                }
                Ok(Copied::AwaitsController(epoch)) => self.await_controller(epoch).await?,
                Err(error) if error.code == ErrorCode::INVALID_TXN_STATE => {
                    return Err(self.broken_off(error.message));
                }
                Err(error) if error.code == ErrorCode::CORRUPT_MESSAGE => return Err(damaged(error.message)),
                Err(error) => return Err(Trouble::local(error.message)),
            }
        }
    }

    async fn await_controller(&self, epoch: PartitionEpoch) -> Result<(), Trouble> {
        let mut images = self.worker.host.replicas.images();
        let has_moved = |image: &Arc<Image>| image.partitions.get(&self.id).is_none_or(|it| it.epoch > epoch);
        let moved = timeout(LOCAL_PATIENCE, images.wait_for(has_moved)).await.map(drop);
        moved.map_err(|_| Trouble::local("no controller records the source's new leader epoch"))
    }

    /// The next leader of a compacted copy must know how long ago the copy was level.
    async fn record_level(&self, route: &Route) -> Result<(), Trouble> {
        let (replica, own) = self.replica()?;
        let (config, lineage, end) = (replica.config(), &own.partition.lineage, own.log.end());
        let point = self.point(&own, lineage.source_epoch_before(end), route);
        let interval_ms = (config.delete_retention_ms / 8).max(LEAST_LEVEL_INTERVAL_MS);
        if config.compacted && end > own.log.start() && point.level_ms - lineage.level_ms > interval_ms {
            replica.propose_for_copy(self.epoch, end, Proposed::Copy(point)).await;
        }
        Ok(())
    }
}

fn unfit(error: Malformed) -> Trouble {
    match error {
        Malformed::Magic(0 | 1) => Trouble::lasting(
            format!("the source holds records that Highwater cannot store: {error}"),
            "delete those records on the source, or leave the topic out with --topics",
        ),
        _ => damaged(error),
    }
}

fn damaged(why: impl std::fmt::Display) -> Trouble {
    Trouble::lasting(
        format!("the source sends damaged records: {why}"),
        "have another replica lead the partition there",
    )
}
