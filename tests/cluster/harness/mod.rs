//! What the tests share: clusters, the command line, and librdkafka.

mod cluster;
mod command;
pub mod http;
pub mod issuer;
pub mod kafka;
#[path = "../../../src/dev/ports.rs"]
mod ports;
mod process;
mod writer;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cluster::{Cluster, DEFAULT_STALL_LIMIT, Node};
pub use command::{Finished, HIGHWATER, highwater, run};
pub use ports::Port;
pub use process::Process;
pub use writer::Writer;

/// Only a failing test waits this long, so it is generous enough for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Every file below `dir`, in order. One that a running node has just removed is left out.
pub fn contents(dir: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths = Vec::from_iter(fs::read_dir(dir).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    let files = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => Vec::from_iter(fs::read(&path).map(|bytes| (path, bytes))),
    };
    paths.into_iter().flat_map(files).collect()
}

pub fn number_in(variable: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number"));
    std::env::var(variable).map_or(default, parse)
}
