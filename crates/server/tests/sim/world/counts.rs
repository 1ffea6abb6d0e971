//! What the seeds that passed have reached. With `COUNTS=DIR` that is kept on disk, so that a long run can be made in
//! pieces, and goes on after an interruption.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "the counts outlast the simulation")]

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::{env, fmt};

/// How often one seed has reached each event.
pub type Reached = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Counts {
    seeds: u64,
    events: BTreeMap<String, Count>,
}

#[derive(Default)]
struct Count {
    times: u64,
    seeds: u64,
}

impl Counts {
    pub fn add(&mut self, reached: Reached) {
        self.seeds += 1;
        for (event, times) in reached {
            let count = self.events.entry(event).or_default();
            count.times += times;
            count.seeds += 1;
        }
    }

    /// The share of the seeds that have reached the event.
    pub fn percent(&self, event: &str) -> f64 {
        self.events.get(event).map_or(0.0, |count| 100.0 * count.seeds as f64 / self.seeds as f64)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>10} {:>7}", "times", "seeds")?;
        for (event, Count { times, seeds }) in &self.events {
            writeln!(f, "{times:>10} {seeds:>7} {:>6.1}%  {event}", self.percent(event))?;
        }
        write!(f, "{} seeds passed", self.seeds)
    }
}

/// A line for each seed that has passed. Its name has the binary's checksum, since a seed proves nothing of other code.
pub struct Journal(File);

impl Journal {
    /// Also returns the seeds that have passed so far. `None` without `COUNTS`.
    pub fn open(test: &str) -> Option<(Self, BTreeMap<u64, Reached>)> {
        let dir = env::var_os("COUNTS")?;
        fs::create_dir_all(&dir).expect("COUNTS names a directory");
        let binary = env::current_exe().and_then(fs::read).expect("the test can read its binary");
        let path = Path::new(&dir).join(format!("{test}-{:08x}.jsonl", crc32c::crc32c(&binary)));
        let file = File::options().create(true).append(true).open(&path).expect("COUNTS is writable");
        let text = fs::read_to_string(&path).expect("COUNTS is readable");
        // The seed of a torn line runs again.
        Some((Self(file), text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()))
    }

    /// In one write, so that several runs can share the file.
    pub fn append(&self, seed: u64, reached: &Reached) {
        let line = format!("{}\n", serde_json::json!([seed, reached]));
        (&self.0).write_all(line.as_bytes()).expect("COUNTS is writable");
    }
}
