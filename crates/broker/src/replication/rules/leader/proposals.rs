//! What a leader asks of the controller, one change at a time.

use std::time::{Duration, Instant};

use cluster::metadata::Partition;
use wire::NodeId;
use wire::peer::{Proposal, Proposed};

use super::{Leader, Progress};
use crate::replication::rules::peers::Peers;

/// A change and its reason.
pub(super) type Wanted = Option<(Proposed, String)>;

impl Leader {
    /// The proposal that is awaiting its outcome, which may be one made just now.
    pub fn propose(&mut self, peers: &Peers, now: Instant) -> Option<&Proposal> {
        if self.pending.is_none() {
            // A full follower leaves first, so that it is not handed the partition.
            let (change, reason) = (self.leave_out_full_followers())
                .or_else(|| self.hand_over(peers, now))
                .or_else(|| self.resign(peers, now))
                .or_else(|| self.expand(peers, now))
                .or_else(|| self.step_down_if_full())
                .or_else(|| self.shrink(now))
                .or_else(|| self.confirm_sync())
                .or_else(|| self.take_for_mirror())?;
            if change == Proposed::Resign {
                self.resigned_at = Some(now);
            }
            self.pending = Some(Proposal { epoch: self.partition.epoch, change, reason });
        }
        self.pending.as_ref()
    }

    fn expand(&self, peers: &Peers, now: Instant) -> Wanted {
        let committed = self.possibly_committed();
        // Below the minimum ISR the high watermark is frozen, so reaching it is no proof of keeping up.
        let keeps_up = |it: &Progress| {
            !self.partition.is_under_min_isr() || !it.lags(self.log.end, self.limits.lag, now)
        };
        // A replica syncs its copy first, because that copy may take the place of a lost disk. With write caching
        // only a newcomer does, because the replicas that it replaces are about to be deleted.
        let has_synced = |id, it: &Progress| {
            !(self.durability.is_synced() || self.partition.is_newcomer(id))
                || it.ends.zip(it.arrived_at).is_some_and(|(ends, at)| ends.synced >= at)
        };
        let joins = |id: &NodeId, it: &Progress| {
            !self.partition.isr.contains(id)
                && it.ends.is_some_and(|ends| self.held(ends) >= committed)
                && self.may_join(*id, it, peers, now)
                && keeps_up(it)
                && has_synced(*id, it)
        };
        let members: Vec<_> = self
            .followers
            .iter()
            .filter(|(id, it)| joins(id, it))
            .map(|(id, it)| (*id, it.broker_epoch))
            .collect();
        let ids: Vec<_> = members.iter().map(|(id, _)| *id).collect();
        (!ids.is_empty()).then(|| (Proposed::Expand(members), format!("brokers {ids:?} have caught up")))
    }

    fn shrink(&self, now: Instant) -> Wanted {
        let lags = |id: &&NodeId| {
            self.followers.get(id).is_some_and(|it| it.lags(self.log.end, self.limits.lag, now))
        };
        let ids: Vec<_> = self.partition.isr.iter().filter(lags).copied().collect();
        let evidence = |id: &NodeId| {
            let follower = &self.followers[id];
            let seconds = follower.caught_up_at.map_or(self.limits.lag, |at| now - at).as_secs_f64();
            let records = follower.end().map(|end| format!(", {} records", self.log.end - end));
            format!(
                "broker {id} is {seconds:.1} s behind{}",
                records.as_deref().unwrap_or(", and has not fetched")
            )
        };
        let reason = || Vec::from_iter(ids.iter().map(evidence)).join(" and ");
        (!ids.is_empty()).then(|| (Proposed::Shrink(ids.clone()), reason()))
    }

    fn confirm_sync(&self) -> Wanted {
        self.can_confirm_sync().then(|| (Proposed::ConfirmSync, "the ISR has synced every commit".into()))
    }

    /// The successor first gets the whole log, so that even acks=1 writes survive.
    fn hand_over(&self, peers: &Peers, now: Instant) -> Wanted {
        let (successor, since) = self.partition.successor.zip(self.draining_since)?;
        let is_level = |id| self.ends_of(id).is_some_and(|ends| ends.end == self.log.end);
        let all_answered = self.high_watermark == self.log.end || self.partition.is_under_min_isr();
        let is_late = now > since + self.limits.session;
        let (winner, reason) = if is_level(successor) && (all_answered || is_late) {
            (successor, "the successor holds the whole log")
        } else if !is_late {
            return None;
        } else if peers.get(self.me).is_active {
            (self.me, "the successor did not catch up, so the handover is off")
        } else {
            let others = self.partition.isr.iter().copied().filter(|&id| id != self.me);
            (
                others.max_by_key(|&id| self.ends_of(id).map(|it| it.end))?,
                "the leader can wait no longer to stop",
            )
        };
        Some((Proposed::HandOver(winner), reason.into()))
    }

    /// When most followers fall silent at once, the fault is more likely the leader's than theirs.
    fn resign(&self, peers: &Peers, now: Instant) -> Wanted {
        let patience: Duration = self.limits.lag.min(self.limits.session * 2);
        let Partition { replicas, isr, elr, .. } = &*self.partition;
        let is_active = |id: &&NodeId| **id != self.me && peers.get(**id).is_active;
        let has_successor = isr.len() > 1 || elr.iter().any(|id| is_active(&id));
        if !has_successor || self.resigned_at.is_some_and(|at| now < at + patience) {
            return None;
        }
        if self.is_unfit {
            return Some((Proposed::Resign, "the leader's log is damaged above the high watermark".into()));
        }
        let is_heard = |id: &&NodeId| self.is_heard(**id, patience, peers, now);
        let heard = replicas.iter().filter(is_heard).count();
        let is_cut_off = if isr.len() == 1 {
            // Resigning helps only if the other replicas are enough to commit without this leader.
            heard == 1 && self.partition.can_commit_with(replicas.iter().filter(is_active).copied())
        } else {
            let silent = isr.iter().filter(|id| !is_heard(id)).count();
            silent > 0 && !self.partition.can_commit_with(replicas.iter().filter(is_heard).copied())
                || silent > heard
        };
        is_cut_off.then(|| (Proposed::Resign, "the leader does not hear from its followers".into()))
    }
}
