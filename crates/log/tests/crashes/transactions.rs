//! Transactions in one log, compared with the list of its batches.

use std::collections::BTreeMap;

use highwater_log::sim::{Crash, SimDisk, compare, push_record, records};
use highwater_log::{Log, LogConfig, Sequence, Verification};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use wire::batch::{BatchBuilder, CheckedBatch, Codec, Sieve, batches};
use wire::kafka::AbortedTransaction;
use wire::peer::{CoordinatorPosition, Identity, TransactionResult};
use wire::{ErrorCode, Offset, ProducerId};

use super::compaction::{SMALL, compact_fully, compact_once, follow};
use super::rig::{self, CONFIG, EPOCH, NOW, ReportSeed, checked};

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Write,
    Commit,
    Abort,
}

/// One entry for each offset.
#[derive(Default)]
struct History(Vec<(i64, Event)>);

fn value(offset: usize) -> String {
    format!("k{}:{offset}", offset % 7)
}

fn batch(producer: i64, sequence: i32, values: &[String]) -> CheckedBatch {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.producer(ProducerId(producer), 0, sequence).transactional();
    values.iter().for_each(|value| push_record(&mut builder, value));
    checked(&builder)
}

impl History {
    async fn add(&mut self, log: &mut Log, id: i64, event: Event) {
        let coordinator_position = CoordinatorPosition { epoch: EPOCH, offset: log.end() };
        let result = TransactionResult {
            producer: Identity { id: ProducerId(id), epoch: 0 },
            is_commit: event == Event::Commit,
            coordinator_position,
        };
        let sequence = self.0.iter().filter(|&&it| it == (id, Event::Write)).count() as i32;
        let batch = match event {
            Event::Write => batch(id, sequence, &[value(self.0.len())]),
            _ => log.producers().marker(result, log.end()).batch(NOW),
        };
        log.append(&batch, EPOCH, NOW).await.unwrap();
        self.0.push((id, event));
    }

    async fn add_random(&mut self, log: &mut Log, count: usize, random: &mut StdRng) {
        for _ in 0..count {
            let event = [Event::Write, Event::Write, Event::Commit, Event::Abort, Event::Abort]
                [random.random_range(0..5)];
            // The last producer seldom acts, so its transactions span many others.
            self.add(log, random.random_range(0..61) / 20, event).await;
        }
    }

    /// How the transaction of the record there ends, below `end`.
    fn fate(&self, offset: usize, end: usize) -> Option<Event> {
        self.0[offset..end].iter().find(|it| it.0 == self.0[offset].0 && it.1 != Event::Write).map(|it| it.1)
    }

    fn last_stable(&self, end: usize) -> Offset {
        Offset((0..end).find(|&offset| self.fate(offset, end).is_none()).unwrap_or(end) as i64)
    }

    fn committed(&self) -> BTreeMap<Offset, String> {
        let (end, stable) = (self.0.len(), self.last_stable(self.0.len()).0 as usize);
        let is_shown = |&offset: &usize| {
            self.0[offset].1 == Event::Write && self.fate(offset, end) == Some(Event::Commit)
        };
        (0..stable).filter(is_shown).map(|offset| (Offset(offset as i64), value(offset))).collect()
    }

    async fn check(&self, log: &mut Log, random: &mut StdRng) {
        assert_eq!(log.end().0 as usize, self.0.len());
        for mark in [log.end().0, random.random_range(log.stored_high_watermark().0..=log.end().0)] {
            assert_eq!(
                last_stable(log, Offset(mark)),
                self.last_stable(mark as usize),
                "with the watermark at {mark}"
            );
        }
        assert_eq!(visible(log, random.random_range(1..2000)).await, self.committed());
    }
}

fn last_stable(log: &Log, high_watermark: Offset) -> Offset {
    log.producers().open_transactions(high_watermark).last_stable(high_watermark)
}

async fn visible(log: &mut Log, max_bytes: usize) -> BTreeMap<Offset, String> {
    let (mut shown, mut from) = (BTreeMap::new(), log.start());
    while let Some(slice) =
        log.read_for_consumer(from, last_stable(log, log.end()), max_bytes, true).await.unwrap()
    {
        let aborted = log.aborted_in(&slice).await.unwrap().into_iter();
        let aborted =
            aborted.map(|(first_offset, producer_id)| AbortedTransaction { producer_id, first_offset });
        let (mut sieve, bytes) = (Sieve::new(Some(aborted.collect())), slice.range.read().await.unwrap());
        for batch in batches(&bytes).map(Result::unwrap) {
            shown.extend(sieve.passes(&batch.header).then(|| records(&batch)).into_iter().flatten());
            from = batch.header.end_offset();
        }
    }
    shown
}

#[tokio::test]
async fn readers_see_the_same_after_any_truncation_and_restart() {
    for seed in rig::seeds(12) {
        let (_report, disk, random) =
            (ReportSeed(seed), SimDisk::new(seed), &mut StdRng::seed_from_u64(seed));
        // One large segment gets more abort markers than it remembers one by one.
        let config = if seed % 2 == 0 { CONFIG } else { SMALL };
        let (mut log, mut history) = (rig::open(&disk, config).await, History::default());
        for _ in 0..25 {
            history.add_random(&mut log, random.random_range(1..120), random).await;
            match random.random_range(0..4) {
                0 => rig::checkpoint(&mut log).await,
                1 => {
                    history.0.truncate(history.0.len().saturating_sub(random.random_range(0..80)));
                    log.truncate(Offset(history.0.len() as i64)).await.unwrap();
                }
                2 => {
                    disk.crash(Crash::Kill);
                    log = rig::open(&disk, config).await;
                }
                _ => {}
            }
            history.check(&mut log, random).await;
        }
    }
}

#[tokio::test]
async fn compaction_keeps_each_last_committed_value_and_leaves_no_marker_or_open_transaction() {
    for seed in rig::seeds(8) {
        let (_report, disk, random) =
            (ReportSeed(seed), SimDisk::new(seed), &mut StdRng::seed_from_u64(seed));
        let config = LogConfig { segment_bytes: if seed % 2 == 0 { 1 << 20 } else { 2000 }, ..SMALL };
        let (mut log, mut history) = (rig::open(&disk, config).await, History::default());
        for count in [40, 1200, 40] {
            history.add_random(&mut log, count, random).await;
            log.roll().await.unwrap();
            compact_fully(&mut log, if count == 40 { 100 } else { 1 << 20 }).await.unwrap();
            compare(&visible(&mut log, 700).await, &history.committed(), Offset(0), true).unwrap();
        }
        for id in 0..4 {
            history.add(&mut log, id, Event::Abort).await;
        }
        log.roll().await.unwrap();
        compact_fully(&mut log, 1 << 20).await.unwrap();
        let mut copy = rig::open(&SimDisk::new(seed), config).await;
        while copy.end() < log.end() {
            follow(&mut copy, &mut log, 500).await;
        }
        let (stored, shown) = (rig::read_all(&mut copy).await, visible(&mut copy, 700).await);
        assert!(!batches(&stored).any(|it| it.unwrap().header.is_transactional));
        assert_eq!((last_stable(&copy, copy.end()), shown.len()), (copy.end(), 7));
        compare(&shown, &history.committed(), Offset(0), true).unwrap();
    }
}

#[tokio::test]
async fn a_truncation_reaches_back_to_a_transaction_that_was_cleaned_by_a_marker_beyond_it() {
    let (mut log, mut history) = (rig::open(&SimDisk::new(0), SMALL).await, History::default());
    history.add(&mut log, 0, Event::Write).await;
    log.roll().await.unwrap();
    for (id, event) in [(0, Event::Commit), (1, Event::Write), (1, Event::Commit)] {
        history.add(&mut log, id, event).await;
    }
    assert_eq!(log.reach_of_truncation(Offset(1)).await.unwrap(), Offset(1));

    compact_once(&mut log).await;
    assert_eq!(log.compaction().rewritten, Offset(1));
    assert_eq!(log.reach_of_truncation(Offset(1)).await.unwrap(), Offset(0));
    assert_eq!(log.reach_of_truncation(Offset(3)).await.unwrap(), Offset(3));
}

#[tokio::test]
async fn a_flood_of_producers_never_evicts_an_open_transaction_and_open_ones_are_limited() {
    let mut log = rig::open(&SimDisk::new(0), CONFIG).await;
    let verification =
        Some(Verification { coordinator_position: CoordinatorPosition::default(), is_new_epoch: false });
    let first = batch(0, 0, &[value(0)]);
    log.append(&first, EPOCH, NOW).await.unwrap();
    let too_late_for_retries = NOW + 300_000;
    for id in 1..=12_000 {
        let idempotent =
            checked(BatchBuilder::new(Codec::None).producer(ProducerId(id), 0, 0).push(NOW, None, None, &[]));
        // A producer is forgotten only once it can no longer retry.
        log.append(&idempotent, EPOCH, if id <= 11_000 { NOW } else { too_late_for_retries }).await.unwrap();
    }
    assert!(
        log.producers().describe(log.producers_expire_before(NOW)).len() <= 10_000
            && !log.producers().knows(ProducerId(1))
    );
    let a_year_on = NOW + 365 * 86_400_000;
    log.append(&rig::plain(1), EPOCH, a_year_on).await.unwrap();
    assert!(matches!(log.admit(&first, None, Offset(0), a_year_on), Ok(Sequence::Repeat { .. })));
    assert_eq!(last_stable(&log, log.end()), Offset(0));

    for id in 1..5000 {
        log.append(&batch(id, 0, &[value(0)]), EPOCH, a_year_on).await.unwrap();
    }
    let refusal = log.admit(&batch(5000, 0, &[value(0)]), verification, Offset(0), a_year_on).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::NOT_ENOUGH_REPLICAS);
}

#[tokio::test]
async fn the_rest_of_a_batch_that_a_peer_asks_for_stays_in_its_transaction() {
    let mut log = rig::open(&SimDisk::new(0), CONFIG).await;
    log.append(&batch(3, 10, &[value(0), value(1), value(2)]), EPOCH, NOW).await.unwrap();
    let rest = super::compaction::fetch(&mut log, Offset(1), 1000).await;
    let header = batches(&rest).next().unwrap().unwrap().header;
    assert_eq!(
        (header.is_transactional, header.producer_id, header.base_sequence),
        (true, Some(ProducerId(3)), 11)
    );
}

#[tokio::test]
async fn a_transaction_whose_abort_marker_has_vanished_from_the_disk_is_open_again() {
    let disk = SimDisk::new(0);
    let (mut log, mut history) = (rig::open(&disk, CONFIG).await, History::default());
    history.add(&mut log, 1, Event::Write).await;
    let kept = log.size();
    history.add(&mut log, 1, Event::Abort).await;
    rig::checkpoint(&mut log).await;
    disk.crash(Crash::Kill);
    disk.mount().open(&rig::files(&disk, "log")[0].0).await.unwrap().truncate(kept).await.unwrap();

    let log = rig::open(&disk, CONFIG).await;
    assert_eq!((log.end(), last_stable(&log, log.end())), (Offset(1), Offset(0)));
    assert_eq!(
        log.admit(&batch(1, 1, &[value(1)]), None, Offset(0), NOW).unwrap_err().code,
        ErrorCode::INVALID_TXN_STATE
    );
}
