//! Counts each thread's memory, and ends the process if a case hangs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Refused outright, which aborts: the machine must survive the bug that a test finds.
const ABSURD: usize = 1 << 30;
const HANG: Duration = Duration::from_secs(20);

thread_local! {
    /// Now, and at its highest.
    static MEMORY: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let (now, peak) = MEMORY.get();
    MEMORY.set((now + change, peak.max(now + change)));
}

// SAFETY: every block comes from `System` and goes back to it with the same layout.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        if layout.size() >= ABSURD { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn peak_memory<T>(work: impl FnOnce() -> T) -> (T, usize) {
    MEMORY.set((0, 0));
    (work(), MEMORY.get().1 as usize)
}

/// A thread's CPU time, so that a busy machine neither shortens a run nor looks like a hang.
#[derive(Clone)]
pub struct Clock {
    statistics: Option<PathBuf>,
    began: Instant,
}

impl Clock {
    pub fn of_this_thread() -> Self {
        Self { statistics: std::fs::canonicalize("/proc/thread-self/stat").ok(), began: Instant::now() }
    }

    /// Where there is no `/proc`, the time that has passed.
    pub fn used(&self) -> Duration {
        let text = self.statistics.as_ref().and_then(|it| std::fs::read_to_string(it).ok());
        let ticks = text.and_then(|text| {
            let fields = text.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
            fields.map(|it| it.parse::<u64>().ok()).sum::<Option<u64>>()
        });
        ticks.map_or_else(|| self.began.elapsed(), |ticks| Duration::from_millis(ticks * 10))
    }
}

/// Also prints the input on which a test panics.
pub struct Watchdog(Arc<Mutex<(String, Vec<u8>)>>);

impl Watchdog {
    pub fn start(clock: Clock) -> Self {
        let current = Arc::<Mutex<(String, Vec<u8>)>>::default();
        let watched = Arc::downgrade(&current);
        std::thread::spawn(move || {
            let mut last = (String::new(), Duration::ZERO);
            while let Some((case, input)) = watched.upgrade().map(|it| it.lock().clone()) {
                if case != last.0 {
                    last = (case, clock.used());
                } else if clock.used() > last.1 + HANG {
                    let report = format!("{case} hangs: {}\n", input.escape_ascii());
                    _ = std::io::Write::write_all(&mut std::io::stderr(), report.as_bytes());
                    std::process::abort();
                }
                std::thread::sleep(Duration::from_secs(1));
            }
        });
        Self(current)
    }

    pub fn begin(&self, case: std::fmt::Arguments, input: &[u8]) {
        *self.0.lock() = (case.to_string(), input.to_vec());
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let (case, input) = &*self.0.lock();
            eprintln!("{case} failed: {}", input.escape_ascii());
        }
    }
}

#[test]
fn memory_is_counted_at_its_peak() {
    let ((), peak) = peak_memory(|| drop(std::hint::black_box(vec![1u8; 100_000])));
    assert!((100_000..101_000).contains(&peak), "{peak}");
}
