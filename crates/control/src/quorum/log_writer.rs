//! Writes the log store's file in a task of its own, so that openraft goes on answering during a sync.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cluster::evidence::{SyncTimes, Trouble};
use parking_lot::Mutex;
use tokio::sync::Notify;
use wire::platform::{self, Disk, File};

use super::frames;
use super::log_changes::Change;

/// A write that takes longer than this means that the disk hangs.
const STALLED: Duration = Duration::from_secs(10);

pub enum Job {
    Record(Change),
    /// Replaces the whole file.
    Replace(Vec<u8>),
}

type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

/// The queue needs no bound, because its jobs hold only what the log store has in memory anyway.
#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    has_work: Notify,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<(Job, Vec<Done>)>,
    syncs: SyncTimes,
}

impl Queue {
    /// Jobs are synced in order. Entries that wait together share a sync.
    pub fn push(&self, job: Job, done: Done) {
        let jobs = &mut self.state.lock().jobs;
        match (jobs.back_mut(), job) {
            (Some((Job::Record(Change::Append(waiting)), all)), Job::Record(Change::Append(entries))) => {
                waiting.extend(entries);
                all.push(done);
            }
            (_, job) => jobs.push_back((job, vec![done])),
        }
        self.has_work.notify_one();
    }

    /// How long the last write took, or how long the present write has taken if that is longer.
    pub fn sync_time(&self) -> Duration {
        self.state.lock().syncs.latest(platform::now())
    }

    pub fn slowness(&self, stall_limit: Duration) -> Option<Trouble> {
        self.state.lock().syncs.slowness(stall_limit, platform::now())
    }

    pub fn is_stalled(&self) -> bool {
        self.state.lock().syncs.running(platform::now()) > STALLED
    }

    async fn next(&self) -> (Job, Vec<Done>) {
        loop {
            if let Some(job) = self.state.lock().jobs.pop_front() {
                return job;
            }
            self.has_work.notified().await;
        }
    }
}

pub struct LogWriter {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Arc<dyn File>,
    size: usize,
}

impl LogWriter {
    pub async fn create(disk: Arc<dyn Disk>, path: PathBuf, contents: &[u8]) -> io::Result<Self> {
        disk.write_atomically(&path, contents).await?;
        let log_writer = Self { file: disk.open(&path).await?, size: contents.len(), disk, path };
        log_writer.write(&Change::Seal).await?;
        Ok(log_writer)
    }

    /// Runs the queued jobs. After a failure every later job fails too, because the file may have a hole.
    pub async fn run(mut self, queue: Arc<Queue>) {
        let mut outcome = Ok(());
        loop {
            let (job, waiting) = queue.next().await;
            if outcome.is_ok() {
                queue.state.lock().syncs.begin(platform::now());
                outcome = self.perform(job).await;
                queue.state.lock().syncs.finish(platform::now());
            }
            let copy =
                |error: &io::Error| io::Error::new(error.kind(), format!("{}: {error}", self.path.display()));
            waiting.into_iter().for_each(|done| done(outcome.as_ref().copied().map_err(copy)));
        }
    }

    async fn perform(&mut self, job: Job) -> io::Result<()> {
        match job {
            Job::Record(change) => {
                let size = self.write(&change).await?;
                self.file.sync().await?;
                self.size += size;
                self.write(&Change::Seal).await?;
            }
            Job::Replace(contents) => {
                *self = Self::create(self.disk.clone(), self.path.clone(), &contents).await?
            }
        }
        Ok(())
    }

    async fn write(&self, change: &Change) -> io::Result<usize> {
        let frame = frames::encode(change, self.size);
        self.file.write_at(self.size as u64, &[IoSlice::new(&frame)]).await.map(|()| frame.len())
    }
}
