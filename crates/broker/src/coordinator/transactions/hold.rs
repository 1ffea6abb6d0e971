//! Holds back the markers of new commits for a moment, so that a restore point can split no transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::metadata::{Image, OFFSETS_TOPIC};
use wire::peer::NamedPartition;
use wire::{ApiError, ErrorCode};

use super::Transactions;
use super::marker_sender::topics_named;
use super::record::State;
use crate::coordinator::{Promise, WriteBatch};

/// A hold ends by itself, in case its holder has died.
pub const LONGEST_HOLD: Duration = Duration::from_secs(2);
/// A commit that takes longer waits for some failover, and the others should not wait with it.
const LONGEST_DRAIN: Duration = Duration::from_millis(500);

pub struct Hold {
    token: u64,
    pub(super) until: Instant,
    /// The ids whose commits were under way when the hold began, and still lack a marker.
    draining: BTreeSet<Arc<str>>,
    /// It is answered once `draining` is empty.
    promise: Option<Promise<()>>,
    held: BTreeSet<Arc<str>>,
}

impl Hold {
    /// Whether the markers of this id's commit must wait.
    pub(super) fn takes(&mut self, id: &Arc<str>) -> bool {
        let waits = !self.draining.contains(id);
        self.held.extend(waits.then(|| id.clone()));
        waits
    }

    pub(super) fn note_attempt(&mut self, id: &str, unmarked: &[NamedPartition], image: &Image) {
        if !concerns_a_point(unmarked, image) {
            self.draining.remove(id);
        }
    }
}

/// A partition that no restore point covers must not hold the points up, if it is offline.
fn concerns_a_point(partitions: &[NamedPartition], image: &Image) -> bool {
    let is_tiered = |name| {
        let mut topics = topics_named(image, name, 0).into_iter().filter_map(|id| image.topics.get(&id));
        topics.any(|topic| topic.tiered_since > 0)
    };
    partitions.iter().any(|(name, _)| name == OFFSETS_TOPIC || is_tiered(name))
}

impl Transactions {
    /// The promise is kept once every commit has all its markers or none, in the partitions that a point covers.
    pub(crate) fn hold_commits(&mut self, batch: &mut WriteBatch, token: u64, promise: Promise<()>) {
        self.end_hold(batch);
        let is_under_way = self.by_id.iter().filter(|(_, it)| {
            it.stored.state == State::PrepareCommit && concerns_a_point(&it.unmarked, &batch.image)
        });
        let draining = is_under_way.map(|(id, _)| id.clone()).collect();
        let (until, promise) = (batch.now + LONGEST_DRAIN, Some(promise));
        self.hold = Some(Hold { token, until, draining, promise, held: BTreeSet::new() });
    }

    /// Succeeds if the hold has lasted until now, and no other coordinator has taken over meanwhile.
    pub(crate) fn release_commits(&mut self, batch: &mut WriteBatch, token: u64) -> Result<(), ApiError> {
        if self.hold.as_ref().is_none_or(|hold| hold.token != token) {
            return Err(ErrorCode::REQUEST_TIMED_OUT.because("a transaction coordinator has stopped waiting"));
        }
        self.end_hold(batch);
        batch.confirm_leadership()
    }

    pub(super) fn advance_hold(&mut self, batch: &mut WriteBatch) {
        let Some(hold) = &mut self.hold else { return };
        if let Some(promise) = hold.promise.take_if(|_| hold.draining.is_empty()) {
            hold.until = batch.now + LONGEST_HOLD;
            batch.answer(promise, Ok(()));
        }
        if hold.until <= batch.now {
            self.end_hold(batch);
        }
    }

    fn end_hold(&mut self, batch: &mut WriteBatch) {
        let Some(Hold { promise, held, .. }) = self.hold.take() else { return };
        if let Some(promise) = promise {
            batch.answer(
                promise,
                Err(ErrorCode::REQUEST_TIMED_OUT.because("a transaction is slow to commit")),
            );
        }
        held.iter().for_each(|id| self.set_alarm(id, Some(batch.now)));
    }
}
