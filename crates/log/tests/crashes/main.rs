//! Random work on a log, with a fault at any disk call, compared with a list of batches.
//!
//! `LOG_SEED=7` replays one seed, and `LOG_SEEDS=100000` tries more than usual.

mod compaction;
mod costs;
mod cuts;
mod damage;
mod directories;
mod model;
mod producers;
mod redo;
mod relocation;
mod retention;
mod rig;
mod splices;
mod summaries;
mod transactions;
mod views;

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join;
use highwater_log::sim::{Crash, SimDisk};
use highwater_log::{DataDirs, Flush, Flushed, Log, LogConfig, Origin, Tail};
use model::Model;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rig::{NOW, PARTITION, try_open};
use wire::{LeaderEpoch, Offset};

const STEPS: usize = 150;

/// A state that a crash may leave the log in: some prefix of `model`.
#[derive(Clone)]
struct Outcome {
    model: Model,
    /// The least end after a kill.
    written: Offset,
    /// The least end after a power cut.
    synced: Offset,
}

struct Run {
    random: StdRng,
    disk: SimDisk,
    config: LogConfig,
    dirs: DataDirs,
    log: Log,
    model: Model,
    epoch: LeaderEpoch,
    /// The most that the log has claimed to have synced.
    synced: Offset,
    /// What the disk may hold instead of `model`, since a change failed or was dropped.
    doubts: Vec<Outcome>,
    begun: Vec<Flush>,
    ran: Vec<Flushed>,
    /// Tails that were taken, perhaps long ago, and have not been handed to the redo file.
    tails: Vec<Tail>,
    crashes_seen: u64,
    planned_crash: Crash,
}

/// Whether `work` succeeded within `patience`. If not, it is dropped wherever it stands.
async fn succeeds<T, E>(patience: Duration, work: impl Future<Output = Result<T, E>>) -> bool {
    matches!(tokio::time::timeout(patience, work).await, Ok(Ok(_)))
}

impl Run {
    async fn new(seed: u64) -> Self {
        let (mut random, disk) = (StdRng::seed_from_u64(seed), SimDisk::new(seed));
        let config = LogConfig {
            segment_bytes: *[1, 600, 3000, 30_000, 1 << 30].choose(&mut random).unwrap(),
            index_interval_bytes: *[0, 0, 300, 4096].choose(&mut random).unwrap(),
            ..rig::CONFIG
        };
        let (dirs, log) = try_open(&disk, config).await.unwrap();
        Self {
            random,
            disk,
            config,
            dirs,
            log,
            model: Model::default(),
            epoch: LeaderEpoch(0),
            synced: Offset(0),
            doubts: Vec::new(),
            begun: Vec::new(),
            ran: Vec::new(),
            tails: Vec::new(),
            crashes_seen: 0,
            planned_crash: Crash::Kill,
        }
    }

    async fn step(&mut self) {
        let calls = self.random.random_range(0..40) >> self.random.random_range(0..4);
        let (mut patience, mut is_faulty) = (Duration::from_secs(3600), true);
        self.planned_crash = *[Crash::Kill, Crash::PowerCut].choose(&mut self.random).unwrap();
        match self.random.random_range(0..16) {
            0..3 => self.disk.crash_after(calls, self.planned_crash),
            3 => self.disk.fail_after(calls),
            4 => self.disk.leave_room(calls * 20),
            5 => {
                self.disk.slow_down(Duration::from_millis(2));
                patience = Duration::from_millis(calls * 3);
            }
            _ => is_faulty = false,
        }
        let failed_syncs = self.disk.counts().failed_syncs;
        let is_ok = self.operate(patience).await;
        assert!(is_ok || is_faulty, "an operation failed on a healthy disk");
        self.disk.heal();

        if self.disk.counts().crashes > self.crashes_seen {
            self.restart(self.planned_crash).await;
        } else if self.disk.counts().failed_syncs > failed_syncs {
            assert!(self.log.dir().is_failed(), "a failed sync went unnoticed");
            self.crash(Crash::PowerCut).await;
        } else if self.log.dir().is_failed() || self.random.random_ratio(1, 25) {
            self.crash(self.planned_crash).await;
        }
        self.synced = self.synced.max(self.log.synced_end());
        self.model.check_summary(&self.log);
        self.model.check_some_lookups(&mut self.log, &mut self.random).await;
    }

    async fn operate(&mut self, patience: Duration) -> bool {
        match self.random.random_range(0..100) {
            0..30 => self.append(patience).await,
            30..50 => self.copy(patience).await,
            50..60 => {
                self.begin_flush();
                true
            }
            60..80 => {
                if self.random.random() {
                    self.begin_flush();
                }
                if let Some(tail) = self.tails.pop() {
                    let sync = tokio::time::timeout(patience, self.log.dir().sync_tails(vec![tail]));
                    return sync.await.is_ok() && !self.log.dir().is_failed();
                }
                let Some(flush) = self.take_flush() else { return true };
                let Ok(Ok(flushed)) = tokio::time::timeout(patience, flush.run()).await else { return false };
                self.ran.push(flushed);
                while !self.ran.is_empty() && self.random.random_ratio(3, 4) {
                    let any = self.random.random_range(0..self.ran.len());
                    self.log.finish_flush(self.ran.swap_remove(any));
                }
                true
            }
            80..84 => {
                self.epoch.0 += self.random.random_range(1..3);
                true
            }
            84..86 => succeeds(patience, self.log.dir().drain_redo()).await,
            _ => self.cut(patience).await,
        }
    }

    fn begin_flush(&mut self) {
        let high_watermark = self.model.any_offset(&mut self.random);
        self.begun.extend(match self.random.random_range(0..5) {
            0..2 => self.log.begin_flush(Some(high_watermark)),
            2 => self.log.begin_flush(None),
            _ => return self.tails.extend(self.log.unsynced_tail()),
        });
    }

    fn take_flush(&mut self) -> Option<Flush> {
        (!self.begun.is_empty())
            .then(|| self.begun.swap_remove(self.random.random_range(0..self.begun.len())))
    }

    async fn append(&mut self, patience: Duration) -> bool {
        let mut goal = self.model.clone();
        let batch = goal.push_random(self.epoch, &mut self.random);
        let outcome = tokio::time::timeout(patience, self.log.append(&batch, self.epoch, NOW)).await;
        let base_offset = outcome.ok().and_then(Result::ok);
        match base_offset {
            Some(offset) => assert_eq!(offset, self.model.end()),
            None => assert_eq!(self.log.end(), self.model.end(), "a failed append changed the log"),
        }
        self.note_growth(goal, base_offset.is_some())
    }

    async fn copy(&mut self, patience: Duration) -> bool {
        let mut goal = self.model.clone();
        for _ in 0..*[1, 3, 10, 80].choose(&mut self.random).unwrap() {
            goal.push_random(self.epoch, &mut self.random);
        }
        let bytes: Bytes = goal.bytes_from(self.model.end());
        let is_ok = succeeds(patience, self.log.append_copied(bytes, self.epoch, NOW)).await;
        self.note_growth(goal, is_ok)
    }

    fn note_growth(&mut self, goal: Model, is_ok: bool) -> bool {
        assert!(self.log.end() >= self.model.end() && (!is_ok || self.log.end() == goal.end()));
        if self.log.end() > self.model.end() {
            self.doubts.clear();
        }
        self.model = goal.up_to(self.log.end());
        if !is_ok {
            self.doubts.push(Outcome { model: goal, ..self.outcome() });
        }
        is_ok
    }

    /// Truncates or resets, with a flush running alongside.
    async fn cut(&mut self, patience: Duration) -> bool {
        let (before, flush) = (self.outcome(), self.take_flush());
        let is_reset = self.random.random_ratio(1, 8);
        let offset = if is_reset {
            Offset(self.random.random_range(0..self.model.end().0 + 50))
        } else {
            self.model.any_offset(&mut self.random).max(self.model.any_offset(&mut self.random))
        };
        let goal = if is_reset { Model::starting_at(offset) } else { self.model.up_to(offset) };
        self.disk.slow_down(Duration::from_millis(2));
        let cut = async {
            if is_reset { self.log.reset(Origin::at(offset)).await } else { self.log.truncate(offset).await }
        };
        let flush = async { flush?.run().await.ok() };
        let (is_ok, flushed) = join(succeeds(patience, cut), flush).await;
        self.ran.extend(flushed);

        if (self.log.start(), self.log.end()) == (goal.start, goal.end()) {
            self.synced = if is_reset { offset } else { self.synced.min(goal.end()) };
            self.model = goal;
        }
        if !is_ok {
            self.doubts.push(before);
        } else if is_reset || offset < before.model.end() {
            assert_eq!(self.log.synced_end(), self.model.end(), "a cut returned unsynced");
            self.doubts.clear();
        }
        is_ok
    }

    fn outcome(&self) -> Outcome {
        Outcome { model: self.model.clone(), written: self.model.end(), synced: self.synced }
    }

    async fn crash(&mut self, crash: Crash) {
        self.disk.crash(crash);
        self.restart(crash).await;
    }

    async fn restart(&mut self, mut crash: Crash) {
        self.begun.clear();
        self.ran.clear();
        self.tails.clear();
        // Recovery can crash too.
        (self.dirs, self.log) = loop {
            let (next, crashes) = (
                *[Crash::Kill, Crash::PowerCut].choose(&mut self.random).unwrap(),
                self.disk.counts().crashes,
            );
            if self.random.random_ratio(1, 3) {
                self.disk.crash_after(self.random.random_range(0..60), next);
            }
            match try_open(&self.disk, self.config).await {
                Ok(opened) => break opened,
                Err(error) => assert!(self.disk.counts().crashes > crashes, "recovery failed: {error}"),
            }
            if next == Crash::PowerCut {
                crash = next;
            }
        };
        self.disk.heal();
        self.crashes_seen = self.disk.counts().crashes;
        assert!(!self.log.lost_synced_data());
        assert!(self.dirs.stored() == [PARTITION] || self.log.end() == Offset(0));

        let (end, bytes) = (self.log.end(), rig::read_all(&mut self.log).await);
        let fits = |outcome: &&Outcome| {
            outcome.model.start == self.log.start()
                && end >= if crash == Crash::Kill { outcome.written } else { outcome.synced }
                && outcome.model.bytes_from(outcome.model.start).starts_with(&bytes)
        };
        let expected = self.outcome();
        let Some(found) = std::iter::once(&expected).chain(&self.doubts).find(fits) else {
            panic!(
                "{crash:?} left {}..{end}; the model has {}..{}, synced to {}",
                self.log.start(),
                self.model.start,
                self.model.end(),
                self.synced
            );
        };
        (self.model, self.synced) = (found.model.up_to(end), found.synced.min(end));
        if crash == Crash::PowerCut {
            self.doubts.clear();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_matches_its_model_whatever_fails() {
    let mut crashes = 0;
    for seed in rig::seeds(300) {
        let _report = rig::ReportSeed(seed);
        let mut run = Run::new(seed).await;
        for _ in 0..STEPS {
            run.step().await;
        }
        assert_eq!(rig::scrub(&mut run.log, 1000).await, None);
        crashes += run.disk.counts().crashes;
    }
    assert!(crashes > 0);
}
