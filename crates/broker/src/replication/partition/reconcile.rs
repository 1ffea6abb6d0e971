//! Everything that follows from a replica's state. Every change ends here, so no path can forget a consequence.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wire::peer::LogReport;
use wire::platform;

use super::{Replica, Role, State};
use crate::replication::reports::Report;
use crate::replication::rules::follower;
use crate::replication::rules::leader::Ends;

/// A new controller has not heard what the old one was told, so a report that still holds is repeated.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

impl Replica {
    /// Changes the role, the log or what the rules know, and then does all that follows from the change.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let outcome = change(state);
        self.reconcile(state, platform::now());
        outcome
    }

    /// Acts on the time that has passed.
    pub(in crate::replication) fn tick(self: &Arc<Self>) {
        self.update(|state| {
            state.needs_tick = false;
            if let Role::Leader(leadership) = &mut state.role {
                leadership.awaiting_commit.forget_abandoned();
            }
        });
    }

    fn reconcile(self: &Arc<Self>, state: &mut State, now: Instant) {
        if state.log.dir().is_failed() && matches!(state.role, Role::Leader(_) | Role::Follower(_)) {
            state.role = Role::Idle;
            state.wake_all(self.id);
        }
        let ends = state.ends();
        let is_full = state.log.dir().is_full();
        let has_synced = std::mem::replace(&mut state.synced_end, ends.synced) != ends.synced;
        let has_other_room = std::mem::replace(&mut state.is_full, is_full) != is_full;
        if (has_synced || has_other_room)
            && let Role::Follower(following) = &state.role
        {
            following.fetcher.post(self.id);
        }
        self.move_high_watermark(state, ends, now);
        if matches!(state.role, Role::Closed) {
            return;
        }
        self.report(state, now);
        self.advance_cleaning(state);
        self.sync_if_due(state);
    }

    /// The only place that changes the high watermark, and that answers the producers who wait for it.
    fn move_high_watermark(&self, state: &mut State, ends: Ends, now: Instant) {
        let before = state.high_watermark;
        // A truncation can lower the high watermark. A new log start can raise it, since only committed
        // records are deleted.
        let kept = before.clamp(state.next_start(), ends.end);
        let after = match &mut state.role {
            Role::Leader(leadership) => {
                assert!(
                    before <= ends.end,
                    "{}: a leader's log was truncated below its high watermark",
                    self.name
                );
                leadership.rules.durability = self.durability();
                // Only a controller of format 2 knows how a leader steps down.
                leadership.rules.is_full = state.is_full && self.shared.image.load().cluster.format >= 2;
                leadership.rules.log_changed(ends, now);
                let committed = leadership.rules.advance(&self.shared.peers.load(), now);
                leadership.pace.update(&leadership.rules, committed, ends.end, now);
                let waits = self.shared.meters.timings.as_ref().map(|timings| &timings.replication);
                leadership.awaiting_commit.release_timed(committed, waits);
                leadership.awaiting_sync.release(ends.synced);
                kept.max(committed)
            }
            Role::Follower(following) => {
                follower::high_watermark(kept, following.leader_high_watermark, ends.end)
            }
            Role::Idle | Role::Closed => kept,
        };
        assert!(after <= ends.end, "{}: the high watermark is beyond the log's end", self.name);
        assert!(ends.synced <= ends.end, "{}: more is synced than was written", self.name);
        assert!(state.log.start() <= after, "{}: an uncommitted record was deleted", self.name);
        if after != before {
            state.high_watermark = after;
            self.mark_dirty(state);
            state.wake_all(self.id);
        }
    }

    /// Tells the controller what it must hear, and asks for a tick if time alone could change that.
    fn report(&self, state: &mut State, now: Instant) {
        let mut is_at_rest = true;
        let report = match &mut state.role {
            // The next tick will look.
            Role::Leader(leadership) if state.needs_tick && leadership.rules.is_undisturbed() => return,
            Role::Leader(leadership) => {
                let peers = self.shared.peers.load();
                let proposal = leadership.rules.propose(&peers, now).cloned();
                is_at_rest = leadership.rules.is_at_rest(&peers, now);
                proposal.map(Report::Propose)
            }
            Role::Idle => self.report_when_idle(state),
            Role::Follower(_) | Role::Closed => None,
        };
        if (report.is_some() || !is_at_rest) && !std::mem::replace(&mut state.needs_tick, true) {
            self.signals.needs_tick.post(self.id);
        }
        let is_fresh =
            |(last, at): &(Report, Instant)| Some(last) == report.as_ref() && now < *at + REPORT_INTERVAL;
        if !state.reported.as_ref().is_some_and(is_fresh) {
            state.reported = report.clone().map(|report| (report, now));
            report.into_iter().for_each(|report| self.shared.outbox.post(self.id, report));
        }
    }

    fn report_when_idle(&self, state: &State) -> Option<Report> {
        let State { log, partition, .. } = state;
        if log.dir().is_failed() {
            return Report::of_failure(partition, self.shared.config.node_id);
        }
        // An election must not count on records that another power cut could take back.
        if self.durability().is_synced() && state.synced_end < log.end() {
            return None;
        }
        // Followers could not get past damage that may have no other copy, so only the records before it count.
        let end = log.damage_above(state.high_watermark).map_or(log.end(), |damage| damage.start);
        Some(Report::Log(LogReport {
            leader_epoch: partition.leader_epoch,
            last_epoch: log.epoch_at(end + -1),
            end,
            start: log.start(),
        }))
    }

    /// Raises a leader's start and its tombstone removal offset as far as the followers allow.
    fn advance_cleaning(&self, state: &mut State) {
        let next_start = state.next_start();
        let start = self.remote(state).start(state.log.start()).unwrap_or_default();
        let State { role, log, decided, .. } = state;
        if let Role::Leader(leadership) = role {
            let rules = &mut leadership.rules;
            if log.dir().is_full() || rules.has_full_follower() {
                self.shared.short_of_room.post(self.id);
            }
            decided.start = rules.take_start(next_start, log.dir().is_full());
            leadership.awaiting_start.release(rules.replicated_start().unwrap_or_default().min(start));
            let removable = rules.cleaned_by_all(log.stored_cleaner_checkpoint());
            if removable > log.compaction().tombstone_removal.max(decided.tombstone_removal) {
                decided.tombstone_removal = removable;
                state.followers.wake(self.id);
            }
        }
        let has_work = state.has_segments_to_delete || state.next_start() > state.log.start();
        if has_work && !state.log.dir().is_failed() {
            self.shared.deleting.post(self.id);
        }
    }
}
