use std::collections::BTreeMap;
use std::time::Duration;

use cluster::config::OffsetReset;
use futures_util::FutureExt;
use proptest::prelude::*;
use wire::batch::{self, Batch, BatchBuilder, Codec, Inline, Levels, Shape};
use wire::share::ShareState;
use wire::{LeaderEpoch, platform};

use super::Acknowledgement::*;
use super::*;
use crate::share::page::Batches;

const LOCK: Duration = Duration::from_secs(30);

struct Rig {
    deliveries: Deliveries,
    policy: SharePolicy,
    now: Instant,
    log: Vec<Vec<u8>>,
}

/// Each text is a batch, and each letter a record with that key. `-` has no key, and `.` has been compacted away.
fn rig(batches: &[&str]) -> Rig {
    let policy = SharePolicy {
        session_timeout: LOCK,
        heartbeat_interval: LOCK,
        lock_duration: LOCK,
        delivery_limit: 3,
        max_locks: 100,
        offset_reset: OffsetReset::Earliest,
        reads_committed: false,
        may_renew: true,
        first_delay: Duration::ZERO,
        max_delay: LOCK,
        is_ordered_by_key: false,
        dead_letter_topic: None,
        copies_dead_records: false,
    };
    let mut next = Offset(0);
    let encode = |keys: &&str| {
        let mut builder = BatchBuilder::new(Codec::Lz4);
        keys.bytes()
            .for_each(|key| _ = builder.push(0, (key != b'-').then_some(&[key][..]), Some(b"job"), &[]));
        let mut bytes = builder.build().to_vec();
        batch::place(&mut bytes, next, LeaderEpoch(0));
        next = next + keys.len() as i64;
        let whole = Batch::first(&bytes).unwrap().unwrap();
        let records = whole.records().unwrap();
        Shape::of(&whole.header)
            .fill(records.iter().flatten().filter(|it| it.key != Some(b".")), Levels::DEFAULT)
    };
    let (log, now) = (batches.iter().map(encode).collect(), platform::now());
    Rig {
        deliveries: Deliveries::restore(&ShareState::default(), Offset(0), &policy, now, 0),
        policy,
        now,
        log,
    }
}

impl Rig {
    /// The offsets and delivery counts of one response.
    fn fetch_with(&mut self, member: &str, records: i64, is_strict: bool) -> Vec<(i64, i16)> {
        while let Some(from) = self.deliveries.wanted(&self.policy) {
            let ahead =
                self.log.iter().filter(|it| Batch::first(it).unwrap().unwrap().header.end_offset() > from);
            let bytes = Vec::from_iter(ahead.take(3).flatten().copied());
            if bytes.is_empty() {
                break;
            }
            let batches = Batches { from, bytes: bytes.into(), aborted: Vec::new() };
            let page =
                batches.into_page(self.deliveries.keys_from(&self.policy), &Inline).now_or_never().unwrap();
            let before = self.deliveries.clone();
            self.deliveries.take_in(&page, &self.policy);
            let room = Room { records, is_strict, is_response_empty: true };
            let reserved = self.deliveries.reserve(&page, &member.into(), &room, &self.policy).records;
            assert_ne!(self.deliveries, before, "a fetch would spin");
            self.deliveries.deliver(&reserved, &self.policy, self.now);
            let got = reserved
                .iter()
                .flat_map(|it| (it.first_offset.0..=it.last_offset.0).map(|at| (at, it.delivery_count)));
            let got = Vec::from_iter(got);
            let sent = page.batches_for(&reserved);
            let sent = batch::batches(&sent)
                .flatten()
                .flat_map(|it| Vec::from_iter(it.records().unwrap().iter().flatten().map(|it| it.offset.0)));
            let sent = Vec::from_iter(sent);
            assert!(
                got.iter().all(|(offset, _)| sent.contains(offset)),
                "{got:?} are not all among {sent:?}"
            );
            if !got.is_empty() {
                return got;
            }
        }
        Vec::new()
    }

    fn fetch(&mut self, member: &str, records: i64) -> Vec<i64> {
        self.fetch_with(member, records, true).into_iter().map(|(offset, _)| offset).collect()
    }

    fn answer(
        &mut self,
        member: &str,
        offsets: Range<i64>,
        acknowledgement: Acknowledgement,
    ) -> Result<(), ErrorCode> {
        let all = [(Offset(offsets.start)..Offset(offsets.end), acknowledgement)];
        self.deliveries.acknowledge(member, &all, &self.policy, self.now).map_err(|error| error.code)
    }

    fn pass(&mut self, span: Duration) {
        self.now += span;
        self.deliveries.wake(&self.policy, self.now);
    }

    fn fail_over(&mut self, shared_end: i64) {
        let stored = self.deliveries.to_store(LeaderEpoch(0), self.now, 1000);
        self.deliveries = Deliveries::restore(&stored, Offset(shared_end), &self.policy, self.now, 1000);
    }
}

#[test]
fn a_response_ends_with_a_whole_batch_unless_the_limit_is_strict() {
    let mut rig = rig(&["aaa", "aaa", "aaa"]);
    assert_eq!(rig.fetch("one", 2), [0, 1]);
    assert_eq!(rig.fetch_with("two", 2, false), [(2, 1), (3, 1), (4, 1), (5, 1)]);
}

#[test]
fn a_slow_record_takes_one_lock_and_holds_up_no_others() {
    let mut rig = rig(&["aaaa", "aaaa"]);
    rig.policy.max_locks = 3;
    assert_eq!((rig.fetch("one", 9), rig.fetch("two", 9)), (vec![0, 1, 2], vec![]));
    rig.answer("one", 1..3, Accept).unwrap();
    assert_eq!(rig.fetch("two", 9), [3, 4]);
    assert_eq!(rig.deliveries.start(), Offset(0));
}

#[test]
fn only_the_holder_of_a_running_lock_may_acknowledge_and_a_refusal_changes_nothing() {
    let mut rig = rig(&["aaaa"]);
    assert_eq!((rig.fetch("one", 2), rig.fetch("two", 2)), (vec![0, 1], vec![2, 3]));
    let before = rig.deliveries.clone();
    assert_eq!(rig.answer("one", 0..3, Accept), Err(ErrorCode::INVALID_RECORD_STATE));
    assert_eq!(rig.deliveries, before);

    rig.pass(LOCK / 2);
    rig.answer("one", 1..2, Renew).unwrap();
    rig.pass(LOCK / 2);
    assert_eq!(rig.answer("one", 0..1, Accept), Err(ErrorCode::INVALID_RECORD_STATE));
    assert_eq!(rig.answer("one", 1..2, Accept), Ok(()));
    assert_eq!(rig.fetch_with("one", 9, true), [(0, 2), (2, 2), (3, 2)]);
}

#[test]
fn a_record_that_crashes_its_workers_takes_no_other_with_it() {
    let (mut rig, mut done) = (rig(&["aaaa"]), Vec::new());
    rig.policy.dead_letter_topic = Some("dlq.jobs".into());
    while let got @ [first, ..] = &rig.fetch("one", 9)[..] {
        if got.contains(&2) {
            rig.deliveries.release_all("one", &rig.policy, rig.now);
        } else {
            rig.answer("one", *first..first + got.len() as i64, Accept).unwrap();
            done.extend_from_slice(got);
        }
    }
    assert_eq!(done, [0, 1, 3]);
    let letter = DeadLetter { offset: Offset(2), deliveries: 3, cause: Stage::Exhausted };
    assert_eq!(Vec::from_iter(rig.deliveries.dead_letters()), [letter]);
}

#[test]
fn the_delay_grows_with_each_delivery_and_a_failover_does_not_prolong_it() {
    let mut rig = rig(&["a"]);
    rig.policy.first_delay = Duration::from_secs(1);
    rig.fetch("one", 1);
    for seconds in [1, 2] {
        rig.answer("one", 0..1, Release).unwrap();
        rig.pass(Duration::from_millis(seconds * 1000 - 1));
        rig.fail_over(1);
        assert_eq!(rig.fetch("one", 1), [0; 0]);
        rig.pass(Duration::from_millis(1));
        assert_eq!(rig.fetch("one", 1), [0]);
    }
}

#[test]
fn a_key_waits_for_its_earlier_record_even_after_a_failover() {
    let mut rig = rig(&["aba-", "-b"]);
    rig.policy.is_ordered_by_key = true;
    assert_eq!(rig.fetch("one", 9), [0, 1, 3, 4]);
    rig.answer("one", 1..2, Accept).unwrap();
    rig.fail_over(6);
    assert_eq!(rig.fetch("two", 9), [0, 3, 4, 5]);
    rig.answer("two", 0..1, Reject).unwrap();
    assert_eq!(rig.fetch("two", 9), [2]);
}

#[test]
fn a_key_waits_for_a_held_record_that_retention_has_deleted() {
    let mut rig = rig(&["a", "a"]);
    rig.policy.is_ordered_by_key = true;
    assert_eq!(rig.fetch("one", 9), [0]);
    rig.deliveries.forget_below(Offset(1));
    assert_eq!(rig.fetch("two", 9), [0; 0]);
}

#[test]
fn a_page_shows_the_keys_of_only_part_of_a_huge_batch() {
    let rig = rig(&[&"a".repeat(40_000)]);
    let batches = Batches { from: Offset(20_000), bytes: rig.log[0].clone().into(), aborted: Vec::new() };
    let page = batches.into_page(Some(Offset(20_000)), &Inline).now_or_never().unwrap();
    assert!(page.offsets.start == Offset(20_000) && page.offsets.end < Offset(40_000), "{:?}", page.offsets);
    assert_eq!(page.spans.len() as i64, page.offsets.end - page.offsets.start);
}

#[test]
fn offsets_that_the_log_has_lost_are_delivered_when_new_records_get_them() {
    let mut rig = rig(&["aa", "aa"]);
    rig.fetch("one", 9);
    rig.answer("one", 0..3, Accept).unwrap();
    rig.fail_over(2);
    assert_eq!(rig.fetch_with("one", 9, true), [(2, 1), (3, 1)]);
}

#[test]
fn retention_ends_what_is_waiting_and_spares_what_is_held() {
    let mut rig = rig(&["aa", "aa", "aa"]);
    rig.fetch("one", 2);
    rig.answer("one", 0..1, Release).unwrap();
    assert!(rig.deliveries.forget_below(Offset(4)));
    assert_eq!((rig.fetch("two", 9), rig.answer("one", 1..2, Accept)), (vec![4, 5], Ok(())));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Known {
    Free,
    Held(&'static str),
    Dying,
    Finished,
}

proptest! {
    /// A model follows each record on its own, through whatever workers, timers and failovers do.
    #[test]
    fn every_record_is_finished_once_and_none_is_skipped(
        batches in prop::collection::vec("[abc.-]{1,5}", 1..10),
        steps in prop::collection::vec((0..9u8, 0..40usize), 0..120),
        max_locks in 1..12i64,
        is_ordered: bool,
    ) {
        let mut rig = rig(&Vec::from_iter(batches.iter().map(String::as_str)));
        (rig.policy.max_locks, rig.policy.is_ordered_by_key) = (max_locks, is_ordered);
        rig.policy.dead_letter_topic = Some("dlq.jobs".into());
        let keys = batches.concat().into_bytes();
        let mut model = BTreeMap::from_iter((0..keys.len()).filter(|&at| keys[at] != b'.').map(|at| (at, (Known::Free, 0))));
        // In the end, one worker accepts all that is left.
        let draining = (0..keys.len()).flat_map(|_| [(0, 0), (7, 0), (9, 0)]);
        for (step, number) in steps.into_iter().chain([(6, 0)]).chain(draining) {
            let member = ["one", "two"][number % 2];
            let release = |(known, count): &mut (Known, i16)| *known = if *count >= 3 { Known::Dying } else { Known::Free };
            let held = Vec::from_iter(model.iter().filter(|(_, it)| it.0 == Known::Held(member)).map(|(&at, _)| at));
            match step {
                0 | 1 => {
                    for (offset, count) in rig.fetch_with(member, number as i64 % 4 + 1, step == 0) {
                        let at = offset as usize;
                        prop_assert_eq!(model.insert(at, (Known::Held(member), count)), Some((Known::Free, count - 1)));
                        let mut earlier = model.range(..at).filter(|&(&other, _)| keys[other] == keys[at] && keys[at] != b'-');
                        prop_assert!(!is_ordered || earlier.all(|(_, it)| it.0 == Known::Finished));
                    }
                }
                2..=4 if !held.is_empty() => {
                    let (at, acknowledgement) = (held[number % held.len()], [Accept, Release, Reject][step as usize - 2]);
                    prop_assert_eq!(rig.answer(member, at as i64..at as i64 + 1, acknowledgement), Ok(()));
                    let record = model.get_mut(&at).unwrap();
                    match acknowledgement {
                        Accept => record.0 = Known::Finished,
                        Reject => record.0 = Known::Dying,
                        _ => release(record),
                    }
                }
                5 => {
                    rig.deliveries.release_all(member, &rig.policy, rig.now);
                    held.iter().for_each(|at| release(model.get_mut(at).unwrap()));
                }
                6 => {
                    rig.pass(LOCK);
                    model.values_mut().filter(|it| matches!(it.0, Known::Held(_))).for_each(release);
                }
                7 => {
                    let letters = Vec::from_iter(rig.deliveries.dead_letters());
                    let dying = Vec::from_iter(model.iter().filter(|(_, it)| it.0 == Known::Dying).map(|(&at, _)| at));
                    prop_assert_eq!(Vec::from_iter(letters.iter().map(|it| it.offset.0 as usize)), dying.clone());
                    rig.deliveries.bury(&letters);
                    dying.iter().for_each(|at| model.get_mut(at).unwrap().0 = Known::Finished);
                }
                8 => {
                    rig.fail_over(keys.len() as i64);
                    model.values_mut().filter(|it| matches!(it.0, Known::Held(_))).for_each(|it| *it = (Known::Free, it.1 - 1));
                }
                9 => {
                    for at in held {
                        prop_assert_eq!(rig.answer(member, at as i64..at as i64 + 1, Accept), Ok(()));
                        model.get_mut(&at).unwrap().0 = Known::Finished;
                    }
                }
                _ => {}
            }
            prop_assert!(rig.deliveries.unfinished() <= max_locks);
        }
        prop_assert!(model.values().all(|it| it.0 == Known::Finished), "{model:?}");
    }
}
