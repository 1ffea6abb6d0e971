//! The transactional ids of one partition of `__transaction_state`. docs/transactions.md explains them.
//!
//! This file advances each id's state as timeouts pass and markers are written. `requests` handles the
//! producers' requests, and `marker_sender` sends the markers.

mod hold;
mod inspect;
mod marker_sender;
mod record;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use cluster::config::{NodeConfig, TransactionConfig};
use cluster::metadata::TRANSACTIONS_TOPIC;
use hold::Hold;
pub(crate) use hold::LONGEST_HOLD;
pub use inspect::Filter;
pub use marker_sender::MarkerSender;
use marker_sender::Markers;
use record::{State, Transaction};
pub use requests::{Grant, Protocol};
use wire::peer::{CoordinatorPosition, Identity, NamedPartition, TransactionResult};
use wire::{DecodeError, Reader, Wire};

use super::stored::Stored;
use super::{Machine, WriteBatch};

/// Between attempts to write a marker, or a record that cannot be committed.
const RETRY: Duration = Duration::from_millis(100);

pub struct Transactions {
    config: TransactionConfig,
    by_id: BTreeMap<Arc<str>, Entry>,
    /// Each id's `alarm`: in `busy` if the id has a transaction, and otherwise in `idle`.
    busy: BTreeSet<(Instant, Arc<str>)>,
    idle: BTreeSet<(Instant, Arc<str>)>,
    effects: Vec<(Arc<str>, Markers)>,
    hold: Option<Hold>,
}

#[derive(Default)]
struct Entry {
    stored: Transaction,
    /// When the id entered its state, or this coordinator took over.
    entered_at: Option<Instant>,
    /// When the transaction times out, its markers are sent, or the id expires. `None` while markers are in
    /// flight, or held back.
    alarm: Option<Instant>,
    /// While the transaction is ending: the position of that decision. `unmarked` still need their markers.
    coordinator_position: CoordinatorPosition,
    unmarked: Vec<NamedPartition>,
}

impl Transactions {
    /// Writes an id's record, and starts what its state calls for.
    fn store(&mut self, id: &str, mut stored: Transaction, batch: &mut WriteBatch) {
        stored.updated_ms = batch.now_ms;
        Transaction::write_under(&id.into(), Some(&stored), batch);
        match self.by_id.get_mut(id) {
            Some(entry) if (entry.stored.state, stored.state) == (State::Ongoing, State::Ongoing) => {
                entry.stored = stored;
            }
            _ => self.enter(id, stored, batch),
        }
    }

    fn enter(&mut self, id: &str, stored: Transaction, batch: &WriteBatch) {
        // The wall clock may have jumped, so it may shorten a timeout but never extend it.
        let rest = |since_ms: i64, limit: Duration| {
            limit.saturating_sub(Duration::from_millis(batch.now_ms.saturating_sub(since_ms).max(0) as u64))
        };
        let (wait, unmarked) = match stored.state {
            State::Ongoing => {
                (rest(stored.started_ms, Duration::from_millis(stored.timeout_ms as u64)), Vec::new())
            }
            state if state.is_ending() => (Duration::ZERO, stored.all_partitions()),
            _ => (rest(stored.updated_ms, self.config.id_expiration), Vec::new()),
        };
        self.set_alarm(id, None);
        let (entered_at, coordinator_position) = (Some(batch.now), batch.coordinator_position);
        self.by_id
            .insert(id.into(), Entry { stored, entered_at, alarm: None, coordinator_position, unmarked });
        self.set_alarm(id, Some(batch.now + wait));
    }

    fn set_alarm(&mut self, id: &str, alarm: Option<Instant>) {
        let Some((id, entry)) = self.by_id.get_key_value(id) else { return };
        let (id, alarms) =
            (id.clone(), if entry.stored.state.is_idle() { &mut self.idle } else { &mut self.busy });
        entry.alarm.into_iter().for_each(|at| _ = alarms.remove(&(at, id.clone())));
        alarms.extend(alarm.map(|at| (at, id.clone())));
        self.by_id.get_mut(&id).expect("it was just found").alarm = alarm;
    }

    fn forget(&mut self, id: &str, batch: &mut WriteBatch) {
        Transaction::write_under(&id.into(), None, batch);
        self.set_alarm(id, None);
        self.by_id.remove(id);
    }

    /// Aborts an open transaction and raises the epoch. Only the producer `may_resume` can learn the new epoch.
    fn fence(&mut self, id: &str, may_resume: Option<Identity>, batch: &mut WriteBatch) {
        let mut stored = self.by_id[id].stored.clone();
        (stored.state, stored.epoch) = (State::PrepareAbort, stored.epoch.saturating_add(1));
        stored.set_previous(may_resume);
        self.store(id, stored, batch);
    }

    /// Takes the outcome of an attempt to write markers.
    fn hear_of_markers(
        &mut self,
        batch: &WriteBatch,
        id: &str,
        coordinator_position: CoordinatorPosition,
        unmarked: Vec<NamedPartition>,
    ) {
        if let Some(entry) = self
            .by_id
            .get_mut(id)
            .filter(|it| it.coordinator_position == coordinator_position && it.alarm.is_none())
        {
            let wait = if unmarked.is_empty() { Duration::ZERO } else { RETRY };
            self.hold.iter_mut().for_each(|hold| hold.note_attempt(id, &unmarked, &batch.image));
            entry.unmarked = unmarked;
            self.set_alarm(id, Some(batch.now + wait));
        }
    }

    fn ring(&mut self, id: Arc<str>, batch: &mut WriteBatch) {
        let Entry { stored, coordinator_position, unmarked, .. } = &self.by_id[&id];
        let is_commit = stored.state == State::PrepareCommit;
        if is_commit && !unmarked.is_empty() && self.hold.as_mut().is_some_and(|hold| hold.takes(&id)) {
            self.set_alarm(&id, None);
        } else if !unmarked.is_empty() {
            let producer = Identity { id: stored.producer_id, epoch: stored.epoch };
            let result =
                TransactionResult { producer, is_commit, coordinator_position: *coordinator_position };
            let markers = Markers { result, partitions: unmarked.clone(), started_in: stored.started_in };
            self.effects.push((id.clone(), markers));
            self.set_alarm(&id, None);
        } else if !batch.can_commit {
            self.set_alarm(&id, Some(batch.now + RETRY * 10));
        } else if stored.state.is_idle() {
            self.forget(&id, batch);
        } else if stored.state == State::Ongoing {
            let (limit_ms, owner) = (stored.timeout_ms, stored.owner());
            tracing::info!("aborting the transaction of {id:?}, which has been open for over {limit_ms} ms");
            self.fence(&id, Some(owner), batch);
        } else {
            let Identity { id: producer_id, epoch } = stored.owner();
            let state = if is_commit { State::CompleteCommit } else { State::CompleteAbort };
            let (partitions, next_producer_id) = (BTreeMap::new(), None);
            self.store(
                &id,
                Transaction { producer_id, epoch, state, partitions, next_producer_id, ..*stored },
                batch,
            );
        }
    }

    fn first_alarm(&self) -> Option<&(Instant, Arc<str>)> {
        self.busy.first().into_iter().chain(self.idle.first()).min()
    }
}

impl Machine for Transactions {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Effect = (Arc<str>, Markers);

    fn new(config: &NodeConfig) -> Self {
        let (busy, idle) = Default::default();
        Self {
            config: config.transactions.clone(),
            by_id: BTreeMap::new(),
            busy,
            idle,
            effects: Vec::new(),
            hold: None,
        }
    }

    fn replay(&mut self, key: Bytes, value: Option<Bytes>) -> Result<(), DecodeError> {
        let key = &mut Reader::new(key, 0, false);
        if i16::read(key)? != Transaction::KIND {
            return Err(DecodeError::Invalid("kind of record"));
        }
        match Transaction::decode(key, value)? {
            (id, Some(stored)) => self.by_id.insert(id.into(), Entry { stored, ..Entry::default() }),
            (id, None) => self.by_id.remove(&*id),
        };
        Ok(())
    }

    /// A transaction's timeout keeps running through a failover. Otherwise repeated failovers could hold back
    /// the last stable offset for ever.
    fn begin(&mut self, batch: &mut WriteBatch) {
        for (id, entry) in std::mem::take(&mut self.by_id) {
            self.enter(&id, entry.stored, batch);
        }
    }

    fn next_alarm(&self) -> Option<Instant> {
        self.first_alarm()
            .map(|&(at, _)| at)
            .into_iter()
            .chain(self.hold.as_ref().map(|hold| hold.until))
            .min()
    }

    fn wake(&mut self, batch: &mut WriteBatch) {
        self.advance_hold(batch);
        while let Some((_, id)) = self.first_alarm().filter(|(at, _)| *at <= batch.now).cloned() {
            self.ring(id, batch);
            batch.part();
        }
    }

    /// Writes a tombstone for the empty transactional id, which no producer can have.
    fn write_blank(batch: &mut WriteBatch) {
        Transaction::write_under(&String::new(), None, batch);
    }

    fn take_effects(&mut self) -> Vec<Self::Effect> {
        std::mem::take(&mut self.effects)
    }
}
