//! Notices a disk call that does not return.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;

use super::disk::{DirEntry, DirLock, Disk, File, Space};

/// Counts the running calls in two generations, so that a call needs neither a clock nor a lock.
#[derive(Default)]
struct Calls {
    young: AtomicUsize,
    running: [AtomicUsize; 2],
    on_sync: OnceLock<Box<dyn Fn(Duration) + Send + Sync>>,
}

/// One disk call and the generation that counts it. A call that waits for a thread is not counted.
struct Running {
    calls: Arc<Calls>,
    generation: Cell<Option<usize>>,
}

tokio::task_local! {
    static RUNNING: Running;
}

impl Running {
    fn start(&self) {
        let young = self.calls.young.load(Ordering::Relaxed);
        self.calls.running[young].fetch_add(1, Ordering::Relaxed);
        self.generation.set(Some(young));
    }

    fn stop(&self) {
        if let Some(generation) = self.generation.take() {
            self.calls.running[generation].fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Calls {
    async fn count<T>(self: &Arc<Self>, call: impl Future<Output = T>) -> T {
        let running = Running { calls: self.clone(), generation: Cell::new(None) };
        running.start();
        RUNNING.scope(running, call).await
    }

    async fn time_sync<T>(self: &Arc<Self>, sync: impl Future<Output = T>) -> T {
        let timer = self.on_sync.get().map(|report| (report, super::clock::now()));
        let outcome = self.count(sync).await;
        if let Some((report, began_at)) = timer {
            report(super::clock::now() - began_at);
        }
        outcome
    }
}

/// Keeps the current disk call counted until the returned guard is dropped, even if the caller gives up.
pub(super) fn keep_watching() -> Option<impl Send + use<>> {
    let running = Running {
        calls: RUNNING.try_with(|running| running.calls.clone()).ok()?,
        generation: Cell::new(None),
    };
    running.start();
    Some(running)
}

/// Stops counting the current disk call during `wait`. A long queue means a busy disk, not a hung disk.
pub(super) async fn unwatched<T>(wait: impl Future<Output = T>) -> T {
    _ = RUNNING.try_with(Running::stop);
    let outcome = wait.await;
    _ = RUNNING.try_with(Running::start);
    outcome
}

pub struct Watchdog {
    calls: Arc<Calls>,
    /// Every call of the old generation began before this.
    aged_at: Instant,
}

impl Watchdog {
    /// Wraps `disk`. Only the calls through the returned disk are watched.
    pub fn over(disk: Arc<dyn Disk>) -> (Self, Arc<dyn Disk>) {
        let calls = Arc::<Calls>::default();
        (
            Self { calls: calls.clone(), aged_at: super::clock::now() },
            Arc::new(Watched { inner: disk, calls }),
        )
    }

    /// From now on, `report` is told how long each sync of a file took.
    pub fn time_syncs(&self, report: impl Fn(Duration) + Send + Sync + 'static) {
        self.calls.on_sync.get_or_init(|| Box::new(report));
    }

    /// A lower bound on the age of the oldest running call. Calling this more often tightens the bound.
    pub fn longest_call(&mut self, now: Instant) -> Duration {
        let old = 1 - self.calls.young.load(Ordering::Relaxed);
        if self.calls.running[old].load(Ordering::Relaxed) == 0 {
            self.calls.young.store(old, Ordering::Relaxed);
            self.aged_at = now;
        }
        now - self.aged_at
    }
}

struct Watched<T: ?Sized> {
    inner: Arc<T>,
    calls: Arc<Calls>,
}

impl Watched<dyn Disk> {
    fn watch(&self, file: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(Watched { inner: file, calls: self.calls.clone() })
    }
}

#[async_trait]
impl Disk for Watched<dyn Disk> {
    async fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.watch(self.calls.count(self.inner.open(path)).await?))
    }

    async fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.watch(self.calls.count(self.inner.create(path)).await?))
    }

    async fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        self.calls.count(self.inner.create_dir_all(path)).await
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.calls.count(self.inner.list(dir)).await
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.calls.count(self.inner.rename(from, to)).await
    }

    async fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.calls.count(self.inner.remove_file(path)).await
    }

    /// Not counted: a large folder takes long on a healthy disk.
    async fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.inner.remove_dir_all(path).await
    }

    async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.calls.count(self.inner.sync_dir(dir)).await
    }

    async fn lock(&self, path: &Path) -> io::Result<DirLock> {
        self.calls.count(self.inner.lock(path)).await
    }

    async fn space(&self, dir: &Path) -> io::Result<Space> {
        self.calls.count(self.inner.space(dir)).await
    }
}

#[async_trait]
impl File for Watched<dyn File> {
    async fn size(&self) -> io::Result<u64> {
        self.calls.count(self.inner.size()).await
    }

    async fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        self.calls.count(self.inner.read_at(position, length)).await
    }

    async fn write_at(&self, position: u64, parts: &[IoSlice<'_>]) -> io::Result<()> {
        self.calls.count(self.inner.write_at(position, parts)).await
    }

    async fn truncate(&self, size: u64) -> io::Result<()> {
        self.calls.count(self.inner.truncate(size)).await
    }

    async fn sync(&self) -> io::Result<()> {
        self.calls.time_sync(self.inner.sync()).await
    }

    async fn write_and_sync(&self, position: u64, bytes: Bytes) -> io::Result<()> {
        self.calls.time_sync(self.inner.write_and_sync(position, bytes)).await
    }

    fn distrust_cache(&self, position: u64) -> io::Result<()> {
        self.inner.distrust_cache(position)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inner.descriptor()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn only_a_call_that_lasts_is_reported() {
        let (calls, start) = (Arc::<Calls>::default(), crate::platform::now());
        let mut watchdog = Watchdog { calls: calls.clone(), aged_at: start };
        let mut longest_at = |second| watchdog.longest_call(start + Duration::from_secs(second)).as_secs();
        let begin = || {
            let mut call = Box::pin(calls.count(std::future::pending::<()>()));
            assert_eq!((&mut call).now_or_never(), None);
            call
        };

        let mut call = begin();
        for second in 1..10 {
            assert_eq!(longest_at(second), 0, "overlapping short calls");
            call = begin();
        }
        assert_eq!([10, 11, 15].map(&mut longest_at), [0, 1, 5]);
        drop(call);
        assert_eq!(longest_at(16), 0);

        let (thread, granted) = tokio::sync::oneshot::channel::<()>();
        let mut queued = Box::pin(calls.count(async {
            _ = unwatched(granted).await;
            std::future::pending::<()>().await;
        }));
        assert_eq!((&mut queued).now_or_never(), None);
        assert_eq!([17, 18, 30].map(&mut longest_at), [0, 0, 0], "the call is still in the queue");
        drop(thread);
        assert_eq!((&mut queued).now_or_never(), None);
        assert_eq!([31, 35].map(&mut longest_at), [0, 4]);
        drop(queued);

        let on_a_thread = calls.count(async { keep_watching() }).await;
        assert_eq!([36, 40].map(&mut longest_at), [0, 4], "the caller has gone, and the call has not");
        drop(on_a_thread);
        assert_eq!(longest_at(41), 0);
    }
}
