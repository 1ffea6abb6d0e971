//! The platform of a real process.

#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "this is the door itself")]

mod cgroup;
mod disk;
mod lanes;
mod net;
mod resolver;
mod sectors;

use std::fs::read_to_string;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

pub use cgroup::memory_limit;
pub use disk::OsDisk;
use lanes::cores;
pub use net::OsNetwork;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

use super::{Host, Platform, Usage};

/// The threads of a node: those that serve clients, one for the control plane, one to watch the disk, and those for
/// long work on logs.
pub struct Runtimes {
    pub data: Runtime,
    control: Runtime,
    sentry: Runtime,
    background: Runtime,
    disk: Arc<OsDisk>,
}

impl Runtimes {
    /// Each of `directories` gets its own threads for calls that wait for its device.
    pub fn start(workers: Option<usize>, cleaners: usize, directories: &[PathBuf]) -> io::Result<Self> {
        // Syncs and background work need a core too, and workers that share few cores waste a quarter of their
        // time waking each other.
        let workers = workers.unwrap_or((cores() - 1).max(1));
        // The lanes impose the real limits. Tokio starts a blocking thread only when none is idle.
        let blocking_threads = lanes::threads() * (directories.len() + 1) + OTHER_BLOCKING_THREADS;
        let runtime = |name: &str, builder: &mut Builder| {
            builder.thread_name(name).max_blocking_threads(blocking_threads).enable_all().build()
        };
        // With a single worker, it is cheaper to run the tasks on the thread that calls `block_on`.
        let data = match workers {
            1 => runtime("data", &mut Builder::new_current_thread())?,
            _ => runtime("data", Builder::new_multi_thread().worker_threads(workers))?,
        };
        Ok(Self {
            data,
            control: runtime("control", Builder::new_multi_thread().worker_threads(1))?,
            sentry: runtime("sentry", Builder::new_multi_thread().worker_threads(1))?,
            // One thread more than the cleaners, so that a repair does not wait for a compaction.
            background: runtime("background", Builder::new_multi_thread().worker_threads(cleaners + 1))?,
            disk: Arc::new(OsDisk::with_lanes_for(directories)),
        })
    }

    pub fn platform(&self) -> Platform {
        Platform {
            disk: self.disk.clone(),
            control: self.control.handle().clone(),
            sentry: self.sentry.handle().clone(),
            background: self.background.handle().clone(),
            ..self.data.block_on(async { platform() })
        }
    }

    /// Does not wait for threads that are stuck in a system call.
    pub fn abandon(self) {
        self.data.shutdown_background();
        self.control.shutdown_background();
        self.sentry.shutdown_background();
        self.background.shutdown_background();
    }
}

/// Threads for long computations and other blocking work, whose callers limit their own concurrency.
const OTHER_BLOCKING_THREADS: usize = 512;

/// A platform whose control plane shares the current runtime, as suits tools and tests.
pub fn platform() -> Platform {
    Platform {
        network: Arc::new(OsNetwork),
        disk: Arc::new(OsDisk::default()),
        host: Arc::new(OsHost),
        control: tokio::runtime::Handle::current(),
        sentry: tokio::runtime::Handle::current(),
        background: tokio::runtime::Handle::current(),
    }
}

/// Every partition and connection holds a file, and the usual soft limit is 1,024.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // macOS reports no hard limit, yet refuses more than this.
    let current = maximum.or(Some(10_240));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!("could not raise the open-file limit ({error}); raise it with `ulimit -n`");
    }
}

/// Reads a config file, or a file that a setting names. The size limit refuses a path such as
/// /dev/zero at once.
pub fn read_small_file(path: &Path) -> io::Result<Vec<u8>> {
    const MAX_BYTES: usize = 4 << 20;
    let mut bytes = Vec::new();
    match std::fs::File::open(path)?.take(MAX_BYTES as u64).read_to_end(&mut bytes)? {
        MAX_BYTES => Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 4 MiB")),
        _ => Ok(bytes),
    }
}

struct OsHost;

impl Host for OsHost {
    fn wall_clock_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("the operating system gives random bytes");
    }

    fn name(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    fn usage(&self) -> Option<Usage> {
        // `/proc` reports CPU time in USER_HZ, whatever the kernel's own tick rate is.
        const TICKS_PER_SECOND: f64 = 100.0;
        let (stat, status) =
            (read_to_string("/proc/self/stat").ok()?, read_to_string("/proc/self/status").ok()?);
        let ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).flat_map(str::parse::<f64>);
        let kibibytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()?;
        Some(Usage {
            cpu_seconds: ticks.sum::<f64>() / TICKS_PER_SECOND,
            resident_bytes: kibibytes << 10,
            open_files: std::fs::read_dir("/proc/self/fd").ok()?.count(),
            max_files: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        })
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        read_small_file(path)
    }

    fn cores(&self) -> usize {
        cores()
    }

    fn open_file_limit(&self) -> Option<usize> {
        getrlimit(Resource::Nofile).current?.try_into().ok()
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}
