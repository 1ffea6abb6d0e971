//! Runs a test once for each seed, each time in a process of its own.
//!
//! Tokio wakes the waiters of a `watch` channel in an order drawn from the process's hash keys and a
//! global counter. Only a fresh process with fixed keys repeats exactly.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, thread};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, setrlimit};

use super::counts::{Counts, Journal, Reached};
use super::trace;

/// Tells a process that it is the one to run this seed.
const CHILD: &str = "HIGHWATER_SIM_CHILD";
const REACHED: &str = "reached: ";
const PASSED: &str = "the seed passed";
/// Ends a task that spins while simulated time stands still.
const CPU_SECONDS: u64 = 60;
const SHOWN_LINES: usize = 120;
const SHOWN_FAILURES: usize = 20;

/// The standard library takes its hash keys from this function, and prefers ours to the C library's.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    // SAFETY: the caller lends `length` bytes at `buffer`.
    unsafe { buffer.write_bytes(0x5a, length) };
    length.cast_signed()
}

/// Boxed, so that the code around it is compiled once and not for every test.
pub type Simulation<'a> = Box<dyn FnOnce(u64) + 'a>;

pub struct Run {
    pub has_passed: bool,
    pub trace: String,
}

/// In a seed's process, runs `simulate` and exits. In the test's own, returns the test's name.
pub fn enter(simulate: Simulation<'_>) -> String {
    let Ok(seed) = env::var(CHILD) else {
        return thread::current().name().expect("a test's thread has its name").into();
    };
    // Tokio would swallow a task's panic.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        println!("FAILED: {} ({place})", panic.payload_as_str().unwrap_or_default());
        std::process::exit(1);
    }));
    setrlimit(Resource::Cpu, Rlimit { current: Some(CPU_SECONDS), maximum: Some(CPU_SECONDS) })
        .expect("a limit can be lowered");
    trace::capture_logs();
    simulate(seed.parse().expect("a seed is a number"));
    trace::reached().iter().for_each(|(what, count)| println!("{REACHED}{count} {what}"));
    println!("{PASSED}");
    std::process::exit(0)
}

pub fn run(test: &str, seed: u64) -> Run {
    let output = Command::new(env::current_exe().expect("the test knows its binary"))
        .args([test, "--exact", "--nocapture", "--include-ignored", "--quiet"])
        .env(CHILD, seed.to_string())
        .output()
        .expect("the test can run itself");
    let mut trace = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.code().is_none() {
        trace += &format!("FAILED: the process ended by {}\n", output.status);
    }
    Run { has_passed: output.status.success() && trace.contains(PASSED), trace }
}

/// `SEEDS=7` or `SEEDS=0..1000`.
fn requested() -> Option<Range<u64>> {
    let text = env::var("SEEDS").ok()?;
    let number = |it: &str| it.parse::<u64>().expect("SEEDS is a number, or a range such as 0..1000");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

/// Runs the seeds that `SEEDS` names, or else the usual ones, on every core. One seed shows its trace.
pub fn for_each(usual: Vec<u64>, simulate: Simulation<'_>) -> Counts {
    let test = enter(simulate);
    let mut seeds = requested().map_or(usual, Iterator::collect);
    let shows_every_trace = seeds.len() == 1;
    let mut counts = Counts::default();
    let (journal, passed) = Journal::open(&test).unzip();
    let mut passed = passed.unwrap_or_default();
    seeds.retain(|seed| passed.remove(seed).map(|reached| counts.add(reached)).is_none());

    let (next, counts, failures) = (AtomicU64::new(0), Mutex::new(counts), Mutex::new(BTreeMap::new()));
    let work = || {
        while failures.lock().len() < SHOWN_FAILURES
            && let Some(&seed) = seeds.get(next.fetch_add(1, Ordering::Relaxed) as usize)
        {
            let Run { has_passed, trace } = run(&test, seed);
            if shows_every_trace {
                println!("{trace}");
            }
            if has_passed {
                let reached = reached_in(&trace);
                journal.iter().for_each(|journal| journal.append(seed, &reached));
                counts.lock().add(reached);
            } else {
                // At once, since a long run may have half an hour to go.
                println!(
                    "seed {seed} {}",
                    trace.lines().find(|it| it.starts_with("FAILED")).unwrap_or("FAILED")
                );
                failures.lock().insert(seed, trace);
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work));
    });
    report(&test, &failures.into_inner(), !shows_every_trace);
    counts.into_inner()
}

fn reached_in(trace: &str) -> Reached {
    let counts = trace.lines().filter_map(|line| line.strip_prefix(REACHED)?.split_once(' '));
    counts.map(|(count, what)| (what.into(), count.parse().expect("a count is a number"))).collect()
}

fn report(test: &str, failures: &BTreeMap<u64, String>, shows_trace: bool) {
    let Some((first, trace)) = failures.first_key_value() else { return };
    if shows_trace {
        let lines: Vec<_> = trace.lines().collect();
        println!(
            "the end of seed {first}:\n{}\n",
            lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
        );
    }
    panic!(
        "seed {first} failed; for its whole trace, run\n  \
         SEEDS={first} cargo test -p highwater-server --test sim {test} -- --exact --include-ignored --nocapture"
    );
}
