//! What a share group's workers have been told, and whether all of it can be true.

use std::collections::{BTreeMap, BTreeSet};

use wire::Offset;

/// A record. After a loss, an offset can have had two.
pub type Job = (Offset, String);

#[derive(Clone, Debug)]
pub struct Letter {
    pub offset: Offset,
    pub deliveries: i16,
    pub is_rejected: bool,
    pub value: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Book {
    pub delivery_limit: i16,
    pub is_ordered: bool,
    /// Counts what workers hear, to say what came before what.
    step: u64,
    pub delivered: BTreeSet<Job>,
    /// The jobs for which some worker has sent that acknowledgement, whatever came of it.
    pub maybe_accepted: BTreeSet<Job>,
    pub maybe_rejected: BTreeSet<Offset>,
    /// The step from which each job is known to be beyond delivery, and why.
    settled: BTreeMap<Job, (u64, &'static str)>,
    /// For each key, the steps at which its jobs were delivered.
    by_key: BTreeMap<String, BTreeMap<Offset, u64>>,
    /// A loss of committed records excuses these.
    pub faults: Vec<String>,
}

pub fn key_of(value: &str) -> Option<&str> {
    Some(value.split_once(':')?.0)
}

impl Book {
    pub fn new(delivery_limit: i16, is_ordered: bool) -> Self {
        Self { delivery_limit, is_ordered, ..Self::default() }
    }

    pub fn step(&mut self) -> u64 {
        self.step += 1;
        self.step
    }

    /// A broker has confirmed that it has stored an acceptance or a rejection.
    pub fn settle(&mut self, job: Job) {
        let step = self.step();
        self.settled.entry(job).or_insert((step, "was acknowledged for good"));
    }

    /// A fetch that was sent at step `asked` has brought these jobs, with their delivery counts.
    pub fn deliver(&mut self, asked: u64, jobs: &[(Job, i16)]) {
        let step = self.step();
        for (job, count) in jobs {
            assert!((1..=self.delivery_limit).contains(count), "{job:?} is delivered for the {count}th time");
            if let Some((_, why)) = self.settled.get(job).filter(|(settled, _)| *settled < asked) {
                self.faults.push(format!("{job:?} {why}, and is delivered again"));
            }
            if let Some(key) = key_of(&job.1).filter(|_| self.is_ordered) {
                let of_key = self.by_key.entry(key.into()).or_default();
                let has_overtaken = |(&offset, &at): (&Offset, &u64)| {
                    offset > job.0 && at < asked || offset != job.0 && at == step
                };
                if let Some((other, _)) = of_key.iter().find(|&entry| has_overtaken(entry)) {
                    self.faults.push(format!(
                        "{job:?} is delivered after or beside offset {other}, which has its key"
                    ));
                }
                of_key.entry(job.0).or_insert(step);
            }
            self.delivered.insert(job.clone());
        }
    }

    /// The group says that it has finished all of `jobs`.
    pub fn audit(&self, jobs: &BTreeMap<Offset, String>, letters: &[Letter]) {
        for letter in letters {
            let has_cause = match letter.is_rejected {
                true => self.maybe_rejected.contains(&letter.offset),
                false => letter.deliveries == self.delivery_limit,
            };
            assert!(has_cause, "{letter:?} was given up without cause");
        }
        for job in jobs.clone() {
            let is_buried = letters.iter().any(|letter| letter.offset == job.0);
            assert!(is_buried || self.maybe_accepted.contains(&job), "{job:?} was skipped");
        }
    }
}
