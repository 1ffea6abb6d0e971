//! A disk in memory that keeps only the promises of [`wire::platform::Disk`].
//!
//! Make one [`SimDisk`] for each machine, and give each process its own [`SimDisk::mount`].

mod calls;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tokio::sync::watch;
use tree::Node;
use wire::platform::Disk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The process ends. What it wrote stays, and stays unsynced.
    Kill,
    /// Unsynced writes are lost, torn or holed, and unsynced directory changes are lost, in any mix.
    PowerCut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    Change,
    Sync,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub calls: u64,
    /// Of files and directories.
    pub syncs: u64,
    /// Of files. Each dropped what it should have written.
    pub failed_syncs: u64,
    pub bytes_read: u64,
    pub crashes: u64,
    /// Segments that were closed with unsynced writes, whose failure the kernel could forget.
    pub closed_unsynced: u64,
}

#[derive(Clone)]
pub struct SimDisk {
    state: Arc<Mutex<State>>,
    is_hung: watch::Sender<bool>,
    /// Reads hang in the files whose paths contain this.
    hung_reads: watch::Sender<Option<String>>,
    /// How many crashes came before this handle's process. The machine's own handle has none.
    process: Option<u64>,
}

struct State {
    random: StdRng,
    root: Node,
    locks: BTreeMap<PathBuf, Weak<()>>,
    /// Each open file holds a clone.
    handles: Arc<()>,
    counts: Counts,
    capacity: Option<u64>,
    max_delay: Duration,
    sync_time: Duration,
    failing: Vec<Call>,
    failure_rate: f64,
    /// The number of a call that is to fail, and the crash that comes with it.
    planned: Option<(u64, Option<Crash>)>,
    /// The crash that the current call ends in.
    dying: Option<Crash>,
}

fn broken() -> io::Error {
    rustix::io::Errno::IO.into()
}

impl State {
    fn crash(&mut self, crash: Crash) {
        self.counts.crashes += 1;
        self.locks.clear();
        self.planned = None;
        if crash == Crash::PowerCut {
            let survival = *[0.0, 0.3, 0.7, 0.95].choose(&mut self.random).unwrap();
            self.root.cut_power(&mut self.random, survival);
        }
    }
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        let state = State {
            random: StdRng::seed_from_u64(seed),
            root: Node::Dir(Arc::default()),
            locks: BTreeMap::new(),
            handles: Arc::new(()),
            counts: Counts::default(),
            capacity: None,
            max_delay: Duration::ZERO,
            sync_time: Duration::ZERO,
            failing: Vec::new(),
            failure_rate: 0.0,
            planned: None,
            dying: None,
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            is_hung: watch::Sender::new(false),
            hung_reads: watch::Sender::new(None),
            process: None,
        }
    }

    /// The disk as one process sees it. After the next crash, all its calls fail and change nothing.
    pub fn mount(&self) -> Arc<dyn Disk> {
        Arc::new(Self { process: Some(self.counts().crashes), ..self.clone() })
    }

    pub fn crash(&self, crash: Crash) {
        self.state.lock().crash(crash);
    }

    /// Lets `calls` calls pass and crashes in the next. A write gets partly done.
    pub fn crash_after(&self, calls: u64, crash: Crash) {
        self.plan(calls, Some(crash));
    }

    /// Lets `calls` calls pass and fails the next. This replaces a planned crash, and the reverse.
    pub fn fail_after(&self, calls: u64) {
        self.plan(calls, None);
    }

    /// From now on, each call of these kinds fails with the probability `rate`.
    pub fn fail_calls(&self, kinds: &[Call], rate: f64) {
        let mut state = self.state.lock();
        (state.failing, state.failure_rate) = (kinds.to_vec(), rate);
    }

    /// Calls wait up to this long before they take effect, and again after.
    pub fn slow_down(&self, max_delay: Duration) {
        self.state.lock().max_delay = max_delay;
    }

    pub fn slow_down_syncs(&self, time: Duration) {
        self.state.lock().sync_time = time;
    }

    /// No call starts until [`Self::heal`].
    pub fn hang(&self) {
        self.is_hung.send_replace(true);
    }

    /// No read of a file whose path contains `part` starts until [`Self::heal`].
    pub fn hang_reads_of(&self, part: &str) {
        self.hung_reads.send_replace(Some(part.into()));
    }

    /// Leaves room for only `bytes` more bytes in files, and whatever is freed.
    pub fn leave_room(&self, bytes: u64) {
        let mut state = self.state.lock();
        state.capacity = Some(state.root.size() + bytes);
    }

    /// Ends every fault, planned or lasting.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        (state.planned, state.capacity, state.max_delay) = (None, None, Duration::ZERO);
        state.sync_time = Duration::ZERO;
        state.failing.clear();
        self.is_hung.send_replace(false);
        self.hung_reads.send_replace(None);
    }

    /// Ends the process and puts in an empty disk.
    pub fn wipe(&self) {
        let mut state = self.state.lock();
        state.crash(Crash::Kill);
        state.root = Node::Dir(Arc::default());
    }

    pub fn flip_bit(&self, path: &Path, position: u64, bit: u8) {
        let file = self.state.lock().find(path).and_then(Node::into_file).expect("the file exists");
        file.lock().flip(position as usize, bit);
    }

    /// Makes the page at `position` unreadable, for as long as the file has that page or until [`Self::mend_sectors`].
    pub fn spoil_sector(&self, path: &Path, position: u64) {
        let file = self.state.lock().find(path).and_then(Node::into_file).expect("the file exists");
        file.lock().bad_pages.insert(position as usize / tree::PAGE);
    }

    pub fn mend_sectors(&self) {
        for (path, _) in self.files() {
            let file = self.state.lock().find(&path).and_then(Node::into_file).expect("it was just listed");
            file.lock().bad_pages.clear();
        }
    }

    /// Flips a bit in a file that `may_hit` allows and says where, unless all those are empty.
    pub fn flip_random_bit(&self, may_hit: impl Fn(&Path) -> bool) -> Option<(PathBuf, u64)> {
        let files: Vec<_> = self.files().into_iter().filter(|(path, _)| may_hit(path)).collect();
        let mut state = self.state.lock();
        let (path, size) = files.choose_weighted(&mut state.random, |&(_, size)| size).ok()?;
        let (position, bit) = (state.random.random_range(0..*size), state.random.random_range(0..8));
        drop(state);
        self.flip_bit(path, position, bit);
        Some((path.clone(), position))
    }

    /// Every file and its size, in order.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        self.state.lock().root.files(Path::new("/"))
    }

    pub fn counts(&self) -> Counts {
        self.state.lock().counts
    }

    pub fn open_files(&self) -> usize {
        Arc::strong_count(&self.state.lock().handles) - 1
    }

    fn plan(&self, calls: u64, crash: Option<Crash>) {
        let mut state = self.state.lock();
        state.planned = Some((state.counts.calls + calls, crash));
    }

    /// A call that does nothing if it fails.
    async fn call<T>(&self, kind: Call, effect: impl FnOnce(&mut State) -> io::Result<T>) -> io::Result<T> {
        self.call_or_fail(kind, |state, fails| if fails { Err(broken()) } else { effect(state) }).await
    }

    async fn call_or_fail<T>(
        &self,
        kind: Call,
        effect: impl FnOnce(&mut State, bool) -> io::Result<T>,
    ) -> io::Result<T> {
        if *self.is_hung.borrow() {
            self.is_hung.subscribe().wait_for(|is_hung| !is_hung).await.expect("this holds a sender");
        }
        self.delay().await;
        let sync_time = self.state.lock().sync_time;
        if kind == Call::Sync && !sync_time.is_zero() {
            tokio::time::sleep(sync_time).await;
        }
        let outcome = {
            let state = &mut *self.state.lock();
            if self.process.is_some_and(|process| process != state.counts.crashes) {
                return Err(io::Error::other("the simulated process has ended"));
            }
            let planned = state.planned.take_if(|(call, _)| *call == state.counts.calls);
            let fails = planned.is_some()
                || (state.failing.contains(&kind) && state.random.random_bool(state.failure_rate));
            state.dying = planned.and_then(|(_, crash)| crash);
            state.counts.calls += 1;
            state.counts.syncs += u64::from(kind == Call::Sync);
            let outcome = effect(state, fails);
            if let Some(crash) = state.dying.take() {
                state.crash(crash);
            }
            outcome
        };
        self.delay().await;
        outcome
    }

    async fn delay(&self) {
        let delay = {
            let state = &mut *self.state.lock();
            if state.max_delay.is_zero() {
                return;
            }
            state.random.random_range(Duration::ZERO..=state.max_delay)
        };
        tokio::time::sleep(delay).await;
    }
}
