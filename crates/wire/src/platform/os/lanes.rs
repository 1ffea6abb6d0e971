//! Limits the threads that blocking calls on one directory's device may use.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use crate::platform::watchdog;

type Job = Box<dyn FnOnce() + Send>;

/// A device merges the syncs that are in progress together, so many are worth having at once.
const SYNC_THREADS: usize = 32;

/// Syncs have threads of their own, so that a sync never queues behind cold reads or deletions.
pub struct Lanes {
    /// `None` for the files outside every directory that has lanes.
    pub directory: Option<PathBuf>,
    syncs: Arc<Semaphore>,
    others: Arc<Semaphore>,
    /// Feeds the thread for commits, once that has been started.
    commits: Mutex<Option<mpsc::Sender<Job>>>,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            directory: None,
            syncs: Arc::new(Semaphore::new(SYNC_THREADS)),
            others: Arc::new(Semaphore::new(other_threads())),
            commits: Mutex::default(),
        }
    }
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn other_threads() -> usize {
    (cores() * 4).max(16)
}

/// The most threads that one directory's calls can occupy.
pub fn threads() -> usize {
    SYNC_THREADS + other_threads()
}

impl Lanes {
    pub fn of(directory: PathBuf) -> Self {
        Self { directory: Some(directory), ..Self::default() }
    }

    pub async fn sync(&self, call: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
        run(&self.syncs, call).await
    }

    /// For the syncs that commits wait for, which come one after the other. They all run on one thread. The pool would
    /// wake another thread for each, whose caches are cold, and would make that thread wait for the pool's lock.
    pub async fn commit(&self, call: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
        let (done, outcome) = oneshot::channel();
        let watch = watchdog::keep_watching();
        self.send_to_commit_thread(Box::new(move || {
            let result = call();
            drop(watch);
            _ = done.send(result);
        }))?;
        outcome.await.map_err(io::Error::other)?
    }

    fn send_to_commit_thread(&self, call: Box<dyn FnOnce() + Send>) -> io::Result<()> {
        let commits = match &mut *self.commits.lock() {
            Some(commits) => commits.clone(),
            unstarted => {
                let (commits, calls) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
                std::thread::Builder::new()
                    .name("commit".into())
                    .spawn(|| calls.into_iter().for_each(|call| call()))?;
                unstarted.insert(commits).clone()
            }
        };
        commits.send(call).map_err(|_| io::Error::other("the thread for commits has ended"))
    }

    pub async fn other<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        run(&self.others, call).await
    }
}

async fn run<T: Send + 'static>(
    lane: &Arc<Semaphore>,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let thread = match lane.clone().try_acquire_owned() {
        Ok(thread) => thread,
        Err(_) => watchdog::unwatched(lane.clone().acquire_owned()).await.expect("a lane is never closed"),
    };
    // The call continues if its caller gives up, so the call itself holds the permit and the
    // watchdog's guard.
    let watch = watchdog::keep_watching();
    let call = move || {
        let _held = (thread, watch);
        call()
    };
    tokio::task::spawn_blocking(call).await.map_err(io::Error::other)?
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_sync_passes_other_calls_that_occupy_all_their_threads() {
        let lanes = Lanes::default();
        let gate = Arc::new(parking_lot::RwLock::new(()));
        let closed = gate.write();
        for _ in 0..other_threads() {
            let gate = gate.clone();
            let stuck = move || {
                drop(gate.read());
                Ok(())
            };
            assert!(lanes.other(stuck).now_or_never().is_none());
        }
        assert_eq!(lanes.others.available_permits(), 0);
        let synced = lanes.sync(|| Ok(()));
        let synced = std::thread::scope(|scope| {
            let runtime = tokio::runtime::Handle::current();
            scope.spawn(move || runtime.block_on(synced)).join().unwrap()
        });
        assert!(synced.is_ok());
        drop(closed);
    }
}
