//! The right to change a replica's log.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use log::{Log, View};
use tokio::sync::MutexGuard;

use super::{Cleaning, Replica, Role, State};

/// Holds the log lock. Until it publishes, everyone else sees the log as it was. It publishes when it is dropped, so
/// no error and no cancellation can leave the state behind the log.
pub struct Writer<'a> {
    pub(super) replica: &'a Arc<Replica>,
    log: MutexGuard<'a, Log>,
    /// Bytes appended since the last publication.
    pub(super) appended: usize,
    may_have_changed: bool,
}

impl Replica {
    pub(in crate::replication) async fn writer(self: &Arc<Self>) -> Writer<'_> {
        let mut log = self.log.lock().await;
        self.state.lock().decided.apply(&mut log);
        Writer { replica: self, log, appended: 0, may_have_changed: false }
    }

    /// Reads state that no view has, such as the producers. Waits for the log lock.
    pub async fn with_log<T>(&self, look: impl FnOnce(&Log) -> T) -> T {
        look(&*self.log.lock().await)
    }
}

impl Cleaning {
    pub(super) fn apply(&self, log: &mut Log) {
        log.raise_start(self.start.min(log.end()));
        log.raise_tombstone_removal(self.tombstone_removal);
    }
}

impl Writer<'_> {
    /// Puts a view of the log in the state and lets `change` work on the state, in one step.
    pub(super) fn publish<T>(&mut self, change: impl FnOnce(&mut State) -> T) -> T {
        let Self { replica, log, appended, .. } = self;
        self.may_have_changed = false;
        replica.update(|state| {
            std::mem::take(&mut state.decided).apply(log);
            let before = std::mem::replace(&mut state.log, Arc::new(View::clone(log)));
            state.transactions = log.producers().open_transactions(state.high_watermark);
            state.has_segments_to_delete = log.has_segments_to_delete();
            if *appended > 0 {
                replica.note_growth(state, std::mem::take(appended));
                state.followers.wake(replica.id);
            }
            if log.start() != before.start() {
                state.consumers.wake(replica.id);
            }
            let stored = |log: &View| (log.start(), log.stored_cleaner_checkpoint());
            if let Role::Follower(following) = &state.role
                && stored(log) != stored(&before)
            {
                following.fetcher.post(replica.id);
            }
            change(state)
        })
    }

    /// False if the node is stopping, or no longer has this replica.
    pub fn is_open(&self) -> bool {
        !matches!(self.replica.state.lock().role, Role::Closed)
    }
}

impl Deref for Writer<'_> {
    type Target = Log;

    fn deref(&self) -> &Log {
        &self.log
    }
}

impl DerefMut for Writer<'_> {
    fn deref_mut(&mut self) -> &mut Log {
        self.may_have_changed = true;
        &mut self.log
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if self.may_have_changed && !std::thread::panicking() {
            self.publish(|_| ());
        }
    }
}
