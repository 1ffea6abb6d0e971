//! The state of each record of one share partition. It is pure: pages of the log, acknowledgements and the time go in.
//!
//! A record below `next` is finished, or else in some [`Phase`]. Only the unfinished records are kept, and `next` moves on
//! only while they are fewer than the group's locks. So one slow record holds up no others.
//!
//! The invariant: a finished record never becomes unfinished, since records enter only at `next`, and `next` only rises.
//! For example, with `next` at 9 and only offsets 4 and 7 kept, the group has finished 0 to 3, 5, 6 and 8.

mod stored;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::config::SharePolicy;
use wire::kafka::AcquiredRecords;
use wire::share::Stage;
use wire::{ApiError, ErrorCode, Offset};

use super::page::{Key, Page};

pub type MemberId = Arc<str>;

#[derive(Clone, Debug, PartialEq)]
pub struct Deliveries {
    next: Offset,
    /// The unfinished records, by the first offset of each run.
    runs: BTreeMap<Offset, Run>,
}

/// Consecutive records that are alike.
#[derive(Clone, Debug, PartialEq)]
struct Run {
    end: Offset,
    deliveries: i16,
    phase: Phase,
    key: Key,
    /// The last delivery may have crashed its worker, since it ended without an acknowledgement.
    is_suspect: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Phase {
    Available,
    /// Available again at this time.
    Delayed(Instant),
    /// Chosen for a response that has not left yet. This does not count as a delivery, and the lock does not run.
    Reserved(MemberId),
    Acquired(MemberId, Instant),
    /// Given up, for the reason that the stage names. It is finished once its dead letter is written.
    Dead(Stage),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acknowledgement {
    Accept,
    Release,
    Reject,
    Renew,
}

/// What one response may take from the partition.
pub struct Room {
    pub records: i64,
    /// Whether `records` holds even in the middle of a batch.
    pub is_strict: bool,
    pub is_response_empty: bool,
}

#[derive(Debug, Default)]
pub struct Reservation {
    pub records: Vec<AcquiredRecords>,
    /// The response may hold nothing else.
    pub is_alone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeadLetter {
    pub offset: Offset,
    pub deliveries: i16,
    pub cause: Stage,
}

impl Run {
    /// Ends a delivery without success.
    fn release(&mut self, policy: &SharePolicy, now: Instant, is_acknowledged: bool) -> Fate {
        self.is_suspect = !is_acknowledged;
        if self.deliveries >= policy.delivery_limit {
            return self.give_up(policy, Stage::Exhausted);
        }
        self.phase = Phase::after(policy.delay_after(self.deliveries), now);
        Fate::Stays
    }

    fn give_up(&mut self, policy: &SharePolicy, cause: Stage) -> Fate {
        self.phase = Phase::Dead(cause);
        if policy.dead_letter_topic.is_some() { Fate::Stays } else { Fate::Finished }
    }

    /// A record that crashes its worker would take every record beside it to the limit. So a last chance comes alone.
    fn must_go_alone(&self, policy: &SharePolicy) -> bool {
        self.is_suspect && self.deliveries + 1 >= policy.delivery_limit
    }
}

impl Phase {
    fn after(delay: Duration, now: Instant) -> Self {
        if delay.is_zero() { Self::Available } else { Self::Delayed(now + delay) }
    }
}

#[derive(PartialEq)]
enum Fate {
    Stays,
    Finished,
}

const EVERYTHING: Range<Offset> = Offset(0)..Offset(i64::MAX);

impl Deliveries {
    fn unfinished(&self) -> i64 {
        self.runs.iter().map(|(&first, run)| run.end - first).sum()
    }

    fn split_at(&mut self, at: Offset) {
        if let Some((_, run)) = self.runs.range_mut(..at).next_back().filter(|(_, run)| run.end > at) {
            let rest = run.clone();
            run.end = at;
            self.runs.insert(at, rest);
        }
    }

    /// Applies `change` to the unfinished records among `offsets`.
    fn change(&mut self, offsets: Range<Offset>, mut change: impl FnMut(&mut Run) -> Fate) {
        if !offsets.is_empty() {
            self.split_at(offsets.start);
            self.split_at(offsets.end);
            self.runs.extract_if(offsets, |_, run| change(run) == Fate::Finished).for_each(drop);
        }
    }

    /// The log has no records at these offsets. A member that still holds one may acknowledge it.
    fn pass_over(&mut self, offsets: Range<Offset>) {
        self.change(offsets.clone(), |run| {
            if run.key == Key::Unread {
                run.key = Key::None;
            }
            if matches!(run.phase, Phase::Available | Phase::Delayed(_)) {
                Fate::Finished
            } else {
                Fate::Stays
            }
        });
        if offsets.contains(&self.next) {
            self.next = offsets.end;
        }
    }

    /// Every record below this offset is finished.
    fn start(&self) -> Offset {
        self.runs.keys().next().copied().unwrap_or(self.next)
    }

    /// Retention has deleted the records below `log_start`. Returns whether that moves the group's start.
    pub fn forget_below(&mut self, log_start: Offset) -> bool {
        let start = self.start();
        self.pass_over(start..log_start);
        self.start() > start
    }

    /// The runs that may be delivered now.
    fn eligible(&self, policy: &SharePolicy) -> impl Iterator<Item = (Offset, &Run)> {
        let (is_ordered, mut earlier) = (policy.is_ordered_by_key, BTreeSet::new());
        let known = self.runs.iter().take_while(move |(_, run)| !is_ordered || run.key != Key::Unread);
        let mut is_first_of_key = move |run: &Run| match run.key {
            Key::Hash(hash) if is_ordered => earlier.insert(hash),
            _ => true,
        };
        known
            .filter(move |(_, run)| is_first_of_key(run) && run.phase == Phase::Available)
            .map(|(&first, run)| (first, run))
    }

    /// From this offset on, a page must show the keys.
    pub fn keys_from(&self, policy: &SharePolicy) -> Option<Offset> {
        let unread = || {
            self.runs.iter().find(|(_, run)| run.key == Key::Unread).map_or(self.next, |(&first, _)| first)
        };
        policy.is_ordered_by_key.then(unread)
    }

    /// Where the next page should begin. `None` if nothing can be delivered, whatever the log holds.
    pub fn wanted(&self, policy: &SharePolicy) -> Option<Offset> {
        (self.eligible(policy).next().map(|(first, _)| first))
            .or_else(|| self.keys_from(policy).filter(|&first| first < self.next))
            .or_else(|| (self.unfinished() < policy.max_locks).then_some(self.next))
    }

    /// Learns which offsets of the page have records, and makes new records available as far as the locks allow.
    pub fn take_in(&mut self, page: &Page, policy: &SharePolicy) {
        let (mut from, mut room) = (page.offsets.start, policy.max_locks - self.unfinished());
        for span in &page.spans {
            self.pass_over(from..span.offsets.start);
            from = span.offsets.end;
            if span.key != Key::Unread {
                self.change(span.offsets.clone(), |run| {
                    run.key = span.key;
                    Fate::Stays
                });
            }
            if span.offsets.contains(&self.next) && room > 0 {
                let end = span.offsets.end.min(self.next + room);
                let new =
                    Run { end, deliveries: 0, phase: Phase::Available, key: span.key, is_suspect: false };
                self.runs.insert(self.next, new);
                room -= end - self.next;
                self.next = end;
            }
        }
        self.pass_over(from..page.offsets.end);
    }

    /// Chooses records of a page that `take_in` has seen. `deliver` or `unreserve` must follow.
    pub fn reserve(
        &mut self,
        page: &Page,
        member: &MemberId,
        room: &Room,
        policy: &SharePolicy,
    ) -> Reservation {
        let (mut reservation, mut left, mut below) = (Reservation::default(), room.records, page.offsets.end);
        for (first, run) in self.eligible(policy).filter(|(_, run)| run.end > page.offsets.start) {
            let first = first.max(page.offsets.start);
            if first >= below {
                break;
            }
            if run.must_go_alone(policy) {
                if reservation.records.is_empty() && room.is_response_empty {
                    push(&mut reservation.records, first..first.next(), run.deliveries + 1);
                    reservation.is_alone = true;
                }
                break;
            }
            if (1..=run.end.min(below) - first).contains(&left) {
                let last = first + (left - 1);
                below = if room.is_strict { last.next() } else { page.end_of_batch(last).min(below) };
            }
            let end = run.end.min(below);
            push(&mut reservation.records, first..end, run.deliveries + 1);
            left -= end - first;
        }
        for records in &reservation.records {
            self.change(offsets_of(records), |run| {
                run.phase = Phase::Reserved(member.clone());
                Fate::Stays
            });
        }
        reservation
    }

    /// The response leaves now.
    pub fn deliver(&mut self, records: &[AcquiredRecords], policy: &SharePolicy, now: Instant) {
        for records in records {
            self.change(offsets_of(records), |run| {
                let Phase::Reserved(member) = &run.phase else {
                    panic!("a delivered record was not reserved")
                };
                run.phase = Phase::Acquired(member.clone(), now + policy.lock_duration);
                run.deliveries += 1;
                Fate::Stays
            });
        }
    }

    /// The response will never leave.
    pub fn unreserve(&mut self, records: &[AcquiredRecords]) {
        for records in records {
            self.change(offsets_of(records), |run| {
                assert!(matches!(run.phase, Phase::Reserved(_)), "the record was not reserved");
                run.phase = Phase::Available;
                Fate::Stays
            });
        }
    }

    /// Applies all of the acknowledgements, or none. Their offsets ascend, and do not overlap.
    pub fn acknowledge(
        &mut self,
        member: &str,
        acknowledgements: &[(Range<Offset>, Acknowledgement)],
        policy: &SharePolicy,
        now: Instant,
    ) -> Result<(), ApiError> {
        // As in Kafka, it is no fault to acknowledge what lies below the start offset.
        let start = self.start();
        for (offsets, acknowledgement) in acknowledgements {
            if *acknowledgement == Acknowledgement::Renew && !policy.may_renew {
                return Err(ErrorCode::INVALID_RECORD_STATE
                    .because("the group has share.renew.acknowledge.enable=false"));
            }
            let mut offset = offsets.start.max(start);
            while offset < offsets.end {
                match self.runs.range(..=offset).next_back().map(|(_, run)| (run.end, &run.phase)) {
                    Some((end, Phase::Acquired(holder, _))) if end > offset && **holder == *member => {
                        offset = end
                    }
                    _ => return Err(not_held(offset)),
                }
            }
        }
        for (offsets, acknowledgement) in acknowledgements {
            self.change(offsets.clone(), |run| match (acknowledgement, &mut run.phase) {
                (Acknowledgement::Accept, _) => Fate::Finished,
                (Acknowledgement::Release, _) => run.release(policy, now, true),
                (Acknowledgement::Reject, _) => run.give_up(policy, Stage::Rejected),
                (Acknowledgement::Renew, Phase::Acquired(_, until)) => {
                    *until = now + policy.lock_duration;
                    Fate::Stays
                }
                (Acknowledgement::Renew, _) => unreachable!("the member holds the record"),
            });
        }
        Ok(())
    }

    /// The member's session has ended. Returns whether it held any record.
    pub fn release_all(&mut self, member: &str, policy: &SharePolicy, now: Instant) -> bool {
        let mut held_any = false;
        self.change(EVERYTHING, |run| match &run.phase {
            Phase::Acquired(holder, _) if **holder == *member => {
                held_any = true;
                run.release(policy, now, false)
            }
            _ => Fate::Stays,
        });
        held_any
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        let alarm = |run: &Run| match run.phase {
            Phase::Delayed(at) | Phase::Acquired(_, at) => Some(at),
            _ => None,
        };
        self.runs.values().filter_map(alarm).min()
    }

    /// Ends the locks and the delays that have run out.
    pub fn wake(&mut self, policy: &SharePolicy, now: Instant) {
        self.change(EVERYTHING, |run| match run.phase {
            Phase::Acquired(_, until) if until <= now => run.release(policy, now, false),
            Phase::Delayed(until) if until <= now => {
                run.phase = Phase::Available;
                Fate::Stays
            }
            _ => Fate::Stays,
        });
    }

    /// The records that await their dead letters, oldest first.
    pub fn dead_letters(&self) -> impl Iterator<Item = DeadLetter> {
        let dead = self.runs.iter().filter_map(|(first, run)| match run.phase {
            Phase::Dead(cause) => Some((first.0..run.end.0, run.deliveries, cause)),
            _ => None,
        });
        dead.flat_map(|(offsets, deliveries, cause)| {
            offsets.map(move |at| DeadLetter { offset: Offset(at), deliveries, cause })
        })
    }

    /// These dead letters are committed in their topic.
    pub fn bury(&mut self, letters: &[DeadLetter]) {
        for letter in letters {
            self.change(letter.offset..letter.offset.next(), |run| {
                assert!(matches!(run.phase, Phase::Dead(_)), "a record has come back to life");
                Fate::Finished
            });
        }
    }
}

pub fn not_held(offset: Offset) -> ApiError {
    ErrorCode::INVALID_RECORD_STATE.because(format!(
        "the member does not hold offset {offset}; its lock has run out, or the leader has changed"
    ))
}

pub fn offsets_of(records: &AcquiredRecords) -> Range<Offset> {
    records.first_offset..records.last_offset.next()
}

fn push(list: &mut Vec<AcquiredRecords>, offsets: Range<Offset>, delivery_count: i16) {
    let last_offset = offsets.end + -1;
    match list.last_mut() {
        Some(last) if last.last_offset.next() == offsets.start && last.delivery_count == delivery_count => {
            last.last_offset = last_offset;
        }
        _ => list.push(AcquiredRecords { first_offset: offsets.start, last_offset, delivery_count }),
    }
}
