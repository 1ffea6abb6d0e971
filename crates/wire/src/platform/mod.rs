//! The only door to the operating system: network, disk, wall clock, randomness and threads.
//!
//! A node is handed one [`Platform`] and uses nothing else, so the simulator can run the production
//! code on a network and disks of its own. `clippy.toml` forbids the ways around it.

mod bucket;
mod clock;
mod disk;
mod net;
pub mod os;
mod page_cache;
mod watchdog;

use std::future::Future;
use std::io;
use std::path::Path;
use std::sync::Arc;

pub use bucket::{Bucket, LISTED_AT_ONCE, MAX_OBJECT_BYTES};
pub use clock::now;
pub use disk::{BadSector, DirEntry, DirLock, Disk, File, FileRange, Space};
pub use net::{Address, COPY_STEP, Connection, Listener, Network, Sink};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
pub use watchdog::Watchdog;

#[derive(Clone)]
pub struct Platform {
    pub network: Arc<dyn Network>,
    pub disk: Arc<dyn Disk>,
    pub host: Arc<dyn Host>,
    /// Runs the quorum and the heartbeats, where clients' load cannot starve them.
    pub control: Handle,
    /// Runs the work that must continue when a hung disk has blocked every other thread.
    pub sentry: Handle,
    /// Runs compaction and other long work on logs, away from the threads that serve sockets.
    pub background: Handle,
}

/// What a process asks of its machine, besides network and disk.
pub trait Host: Send + Sync {
    /// Milliseconds since 1970. It can jump, so no timeout may use it.
    fn wall_clock_ms(&self) -> i64;

    fn fill_random(&self, bytes: &mut [u8]);

    fn name(&self) -> String;

    /// `None` where the system does not tell.
    fn usage(&self) -> Option<Usage> {
        None
    }

    /// A small file that a setting names, such as a certificate. It may be read-only, on any disk.
    fn read_file(&self, _path: &Path) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The bucket at `url`, if the machine itself has it, as the simulator's does. Others are reached over the network.
    fn bucket(&self, _url: &str) -> Option<Arc<dyn Bucket>> {
        None
    }

    fn cores(&self) -> usize {
        1
    }

    fn open_file_limit(&self) -> Option<usize> {
        None
    }

    /// Runs a long computation where it holds up no connection.
    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }
}

impl Platform {
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, result) = tokio::sync::oneshot::channel();
        self.host.offload(Box::new(move || _ = done.send(work())));
        match result.await {
            Ok(result) => result,
            // The work was dropped, because the process is ending.
            Err(_) => std::future::pending().await,
        }
    }
}

/// This process's resource usage.
pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub open_files: usize,
    pub max_files: u64,
}

/// A spawned task that ends when its owner drops it.
#[derive(Debug)]
#[must_use = "dropping a task aborts it"]
pub struct Task<T = ()>(JoinHandle<T>);

impl<T: Send + 'static> Task<T> {
    pub fn spawn(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    pub fn spawn_on(runtime: &Handle, work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(runtime.spawn(work))
    }

    /// Waits for the task's result. Once it has returned, it must not be called again.
    pub async fn join(&mut self) -> T {
        match (&mut self.0).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and will drop the caller next.
            Err(_) => std::future::pending().await,
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
