//! What is really committed in one partition, and the invariants that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use cluster::metadata::{Durability, Election, Image, Partition, Stretch};
use wire::{LeaderEpoch, NodeId, Offset, PartitionId};

use super::budget::{Harm, Harms};
use super::cleaning::Starts;
use super::{History, Ledger, Sighting, View};
use crate::world::trace;

#[derive(Default)]
pub struct Truth {
    name: String,
    pub durability: Durability,
    pub is_deleted: bool,
    is_compacted: bool,
    /// As the controller last decided it.
    state: Partition,
    /// All that any leader has put below its high watermark.
    pub committed: History,
    pub views: BTreeMap<NodeId, View>,
    /// How each replica's earlier processes were last seen.
    former: Vec<(NodeId, View)>,
    /// The most that each replica has been seen to have synced, of what is committed. A restart forgets its own.
    synced: BTreeMap<NodeId, History>,
    pub ledger: Ledger,
    pub starts: Starts,
    leaders: BTreeMap<LeaderEpoch, NodeId>,
    /// Epochs whose leading process has ended.
    spent: BTreeSet<LeaderEpoch>,
    /// What comes before each epoch's first record.
    origins: BTreeMap<LeaderEpoch, History>,
    /// Replicas whose disks may have lost records, and which have not been refilled since.
    suspects: BTreeSet<NodeId>,
    /// Replicas that were moved out, and have not been in sync since. Tombstones did not wait for them.
    outcasts: BTreeSet<NodeId>,
    /// Its disk flips bits, so any recovery or truncation may keep less than it should.
    pub rotting: Option<NodeId>,
    /// How many replicas every commit is promised to be on: the lowest `min.insync.replicas` so far.
    copies: usize,
    /// The topic's `min.insync.racks`, and where its brokers are.
    min_racks: usize,
    racks: BTreeMap<NodeId, Option<String>>,
    /// An unclean election has left the winner's log as the only copy.
    is_single_copy: bool,
    /// A replica may have synced records while it could not be seen.
    has_blind_spot: bool,
    /// The leader of this epoch may have committed records unseen, and no later leader has committed its own yet.
    blind_epoch: Option<LeaderEpoch>,
    /// How far a leader may have committed in the very step in which it was moved out.
    parting_commit: Offset,
    /// A mirror has cut the log, and no leader has served since. One that has cleaned beyond the cut drops everything.
    may_start_over: bool,
}

/// Fails the run, and shows every replica.
macro_rules! demand {
    ($truth:expr, $holds:expr, $($why:tt)*) => {
        if !$holds {
            $truth.describe();
            panic!("{}: {}", $truth.name, format_args!($($why)*));
        }
    };
}

impl Truth {
    pub fn new(image: &Image, id: PartitionId) -> Self {
        let settings = &image.topics[&id.topic].settings;
        let first = &image.brokers[&image.partitions[&id].replicas[0]];
        let durability = image.topic_config(&image.topics[&id.topic], first.id, &first.defaults).durability;
        let is_compacted = settings.get("cleanup.policy").is_some_and(|it| it.contains("compact"));
        let (name, state) = (image.name_of(id), Partition::clone(&image.partitions[&id]));
        Self {
            ledger: Ledger::new(&name),
            name,
            durability,
            is_compacted,
            copies: usize::MAX,
            min_racks: settings.get("min.insync.racks").map_or(1, |it| it.parse().unwrap()),
            state,
            ..Self::default()
        }
    }

    pub fn describe(&self) {
        let Self { name, committed, state, suspects, .. } = self;
        trace::note(format_args!(
            "{name} has committed {committed:?}; disks of {suspects:?} may have lost some"
        ));
        trace::note(format_args!("  controller: {state:?}"));
        self.views.iter().for_each(|(node, view)| trace::note(format_args!("  node {node}: {view:?}")));
    }

    /// What precedes a record of `epoch` at `offset`.
    pub fn history_before(&self, epoch: Option<LeaderEpoch>, offset: Offset) -> History {
        epoch.and_then(|it| self.origins.get(&it).cloned()).unwrap_or_else(|| self.committed.below(offset))
    }

    pub fn suspect(&mut self, node: NodeId) {
        self.suspects.extend(self.state.replicas.contains(&node).then_some(node));
    }

    /// Whether these harms would force a comparison of logs that may lose commits, if one of `victims` has a replica.
    pub fn would_exceed_budget(&self, victims: &[NodeId], harms: &Harms) -> bool {
        let Partition { replicas, isr, elr, .. } = &self.state;
        let least_loss =
            if self.durability.is_synced() { Harm::LossOfAnything } else { Harm::LossOfUnsyncedData };
        let loses_data = |id: &&NodeId| {
            self.suspects.contains(id) || self.rotting == Some(**id) || harms.get(id) >= Some(&least_loss)
        };
        victims.iter().any(|id| replicas.contains(id))
            && isr.iter().chain(elr).all(|id| harms.contains_key(id))
            && replicas.iter().filter(loses_data).count() >= self.copies
    }

    /// The epochs in which a replica may have led since it was last seen, if it is too busy to be looked at.
    fn unseen_terms(&self, node: NodeId) -> Vec<LeaderEpoch> {
        let Some(view) = self.views.get(&node).filter(|it| it.is_stale) else { return Vec::new() };
        let terms = self.leaders.range(view.state.leader_epoch..).filter(|&(_, &leader)| leader == node);
        terms.map(|(&epoch, _)| epoch).collect()
    }

    pub fn process_ended(&mut self, node: NodeId) {
        self.blind_epoch = self.blind_epoch.max(self.unseen_terms(node).pop());
        if self.rotting == Some(node) {
            self.suspect(node);
        }
        self.has_blind_spot |= self.views.get(&node).is_some_and(|it| it.is_stale);
        if let Some(view) = self.views.remove(&node) {
            self.spent.extend(view.is_leader.then_some(view.state.leader_epoch));
            self.former.push((node, view));
        }
    }

    /// A replica is gone from a node that still runs.
    pub fn departed(&mut self, node: NodeId) {
        if let Some(leader) = self.views.get(&node).filter(|it| it.is_leader) {
            let isr = self.state.isr.iter().filter_map(|id| self.views.get(id));
            self.parting_commit =
                isr.map(|it| it.history.shared_with(&leader.history)).min().unwrap_or_default();
            if self.ledger.is_deposed(leader.state.leader_epoch) {
                self.ledger.lose();
            }
        }
        self.process_ended(node);
    }

    /// A replica was too busy to be looked at.
    pub fn missed(&mut self, node: NodeId) {
        match self.views.get_mut(&node) {
            Some(view) => view.is_stale = true,
            None => {
                self.has_blind_spot = true;
                if self.state.leader == Some(node) {
                    self.blind_epoch = Some(self.state.leader_epoch);
                }
            }
        }
        if self.unseen_terms(node).into_iter().any(|epoch| self.ledger.is_deposed(epoch)) {
            self.ledger.lose();
        }
    }

    /// A client hears of a record only once it is committed, even if it would have been later.
    pub fn told(&mut self, sighting: Sighting) {
        let is_certain = self.blind_epoch.is_none()
            && !self.ledger.has_losses()
            && !self.views.values().any(|it| it.is_stale);
        let end = self.committed.end().max(self.parting_commit);
        demand!(self, sighting.offset < end || !is_certain, "{sighting:?} is not committed");
        self.ledger.saw(sighting);
    }

    /// The controller has committed a new state.
    pub fn decided(&mut self, state: &Partition, image: &Image, id: PartitionId) {
        let old = std::mem::replace(&mut self.state, state.clone());
        let Partition { replicas, leader, leader_epoch, isr, elr, .. } = state;
        let is_assigned = isr.iter().chain(elr).all(|id| replicas.contains(id));
        demand!(
            self,
            is_assigned && !isr.iter().any(|id| elr.contains(id)),
            "the ISR and the ELR are malformed"
        );
        demand!(self, elr.is_empty() || state.is_under_min_isr(), "the ELR has members at the minimum ISR");
        demand!(self, leader.is_none_or(|id| isr.contains(&id)), "the leader is outside the ISR");
        demand!(self, *state == old || state.epoch > old.epoch, "the state changed within its epoch");
        let is_same_term = (*leader_epoch, *leader) == (old.leader_epoch, old.leader);
        demand!(self, is_same_term || *leader_epoch > old.leader_epoch, "a leader epoch was used again");

        self.follow_lineage(&old, image, id);
        self.outcasts.extend(old.replicas.iter().filter(|id| !replicas.contains(id)));
        self.outcasts.retain(|id| !isr.contains(id));
        self.suspects.retain(|id| replicas.contains(id));
        self.racks.extend(replicas.iter().map(|&id| (id, image.rack_of(id).map(String::from))));
        self.copies = self.copies.min(state.min_isr.into());
        self.leaders.extend(leader.map(|id| (*leader_epoch, id)));
        if let Some(winner) = leader.filter(|_| !is_same_term) {
            let has_receipt = image.losses.contains_key(&(id, *leader_epoch));
            demand!(
                self,
                has_receipt || state.election != Election::Unclean,
                "an unclean election left no receipt"
            );
            self.elected(winner, image.losses_of(id).next().is_some());
        }
        for (what, has_happened) in [
            ("ISR shrink", isr.len() < old.isr.len()),
            ("sync confirmed", state.departed.len() < old.departed.len() && *isr == old.isr),
            ("move that awaits a sync", state.reassignment.awaits_sync),
            ("ISR expansion", isr.len() > old.isr.len() && is_same_term),
            ("under the minimum ISR", state.is_under_min_isr() && !old.is_under_min_isr()),
        ] {
            has_happened.then(|| trace::reach(what));
        }
        if !state.is_under_min_isr() && *state != old {
            let has_joined =
                |id: &NodeId| isr.contains(id) && (!old.isr.contains(id) || old.is_under_min_isr());
            self.suspects.retain(|id| !(has_joined(id) && self.views.contains_key(id)));
            self.is_single_copy &= state.election == Election::Unclean && !is_same_term;
        }
        self.check();
    }

    /// A copy may lose commits only by a cut, and one that takes committed records leaves a receipt.
    fn follow_lineage(&mut self, old: &Partition, image: &Image, id: PartitionId) {
        let Partition { lineage, leader_epoch, .. } = &self.state;
        let is_new = |it: &&Stretch| it.epoch > old.leader_epoch && it.source_epoch.is_none();
        let Some(&Stretch { from, .. }) = lineage.stretches.last().filter(is_new) else { return };
        if from < self.committed.end() {
            trace::reach("copy cut back");
            // A failback learns of the latest writes only when it sets them aside.
            let has_receipt = image.losses.contains_key(&(id, *leader_epoch)) || !old.lineage.is_copy();
            demand!(self, has_receipt, "a cut left no receipt");
        }
        self.ledger.cut(*leader_epoch, from);
        self.committed = self.committed.below(from);
        self.starts.promised = self.starts.promised.min(from);
        self.may_start_over = true;
    }

    /// Only an election by comparing logs may lose commits, and only beyond the fault budget.
    fn elected(&mut self, winner: NodeId, is_reported: bool) {
        let election = self.state.election;
        trace::reach(&format!("election: {election:?}"));
        if election < Election::MostComplete {
            return;
        }
        // It may have been away when the start rose. Its records count for more, and its followers tell it the start.
        let own_start = self.views.get(&winner).map(|it| it.start).unwrap_or_default();
        self.starts.promised = self.starts.promised.min(own_start);
        let may_lose =
            election == Election::Unclean || self.is_single_copy || self.suspects.len() >= self.copies;
        let kept_by = |node| Some(self.views.get(node)?.history.shared_with(&self.committed));
        // A winner that died at once shows no log, and will not lead in this epoch.
        let kept = kept_by(&winner);
        if election == Election::MostComplete && !self.ledger.has_losses() {
            let rivals = self.state.last_known.iter().chain(&self.state.departed).filter_map(kept_by);
            demand!(
                self,
                kept.is_none() || rivals.max() <= kept,
                "node {winner} won with a less complete log"
            );
        }
        if !may_lose {
            let is_at_edge = !self.suspects.is_empty() && self.suspects.len() + 1 == self.copies;
            is_at_edge.then(|| trace::reach("comparison of logs at the edge of the fault budget"));
            return;
        }
        trace::reach("election that was entitled to lose commits");
        let is_whole = kept.is_none_or(|kept| kept == self.committed.end());
        demand!(self, is_reported || is_whole, "the election lost commits, and no receipt says so");
        let kept = kept.unwrap_or_default();
        (kept < self.committed.end()).then(|| trace::reach("loss beyond the fault budget"));

        // A leader that could not be seen may have committed more than is known here.
        let is_blind =
            self.blind_epoch.is_some() || self.views.keys().any(|&id| !self.unseen_terms(id).is_empty());
        self.ledger.entitle(self.state.leader_epoch, kept);
        if kept < self.committed.end().max(std::mem::take(&mut self.parting_commit)) || is_blind {
            self.ledger.lose();
        }
        if own_start < self.starts.requested {
            self.starts.excuse();
        }
        self.committed = self.committed.below(kept);
        self.is_single_copy = true;
    }

    /// A replica has changed.
    pub fn saw(&mut self, node: NodeId, view: View) {
        let View { history, high_watermark, state, .. } = &view;
        let old = self.views.insert(node, view.clone());
        // A deposed leader can go on alone after an unclean election, and may hear of that in the same step.
        if self.ledger.is_deposed(old.as_ref().unwrap_or(&view).state.leader_epoch) {
            if old.as_ref().is_some_and(|old| old.is_leader && old.start < view.start) {
                self.starts.excuse();
            }
            if history.shared_with(&self.committed) < *high_watermark {
                self.ledger.lose();
            }
        }
        let old = old.unwrap_or_default();
        let (epoch, has_losses) = (state.leader_epoch, self.ledger.has_losses());
        demand!(self, *high_watermark <= history.end(), "the watermark of node {node} is beyond its log");
        demand!(self, view.start <= *high_watermark, "the log of node {node} starts above its watermark");
        demand!(self, epoch >= old.state.leader_epoch, "the leader epoch of node {node} fell");
        if let Some(last) = history.last_epoch() {
            let origin = self.origins.entry(last).or_insert_with(|| history.before_last_epoch()).clone();
            demand!(
                self,
                origin == history.before_last_epoch(),
                "epoch {last} began after {origin:?} elsewhere"
            );
        }
        if self.may_start_over && epoch >= self.ledger.last_excuse() && state.leader == Some(node) {
            if history.end() == Offset(0) && self.committed.end() > Offset(0) {
                trace::reach("copy started over");
                self.ledger.cut(epoch, Offset(0));
                (self.committed, self.starts.promised) = Default::default();
            }
            self.may_start_over = !view.is_leader || *high_watermark <= self.committed.end();
        }
        self.starts.saw(&old, &view);
        let synced = self.synced.entry(node).or_default();
        if synced.shared_with(history) < view.synced {
            *synced = history.below(view.synced);
        }
        let kept = history.shared_with(&old.history);
        if kept < old.history.end() {
            trace::reach("truncation");
            let starts_over =
                self.is_compacted && self.outcasts.contains(&node) && history.end() == Offset(0);
            let is_excused = has_losses || self.rotting == Some(node) || starts_over;
            demand!(self, kept >= old.high_watermark || is_excused, "node {node} cut below its watermark");
        }
        if old.is_damaged && !view.is_damaged && kept == old.history.end() {
            trace::reach("repair");
        }
        if view.is_leader {
            demand!(self, self.leaders.get(&epoch) == Some(&node), "node {node} leads in another's epoch");
            demand!(self, !self.spent.contains(&epoch), "node {node} leads in its former process's epoch");
            let is_same_term = old.is_leader && old.state.leader_epoch == epoch;
            demand!(self, !is_same_term || kept == old.history.end(), "leader {node} truncated its log");
            demand!(
                self,
                !is_same_term || *high_watermark >= old.high_watermark,
                "a leader's watermark fell"
            );
        }
        // After a loss, a replica's watermark speaks of the old history until it is in sync again.
        let is_in_step = epoch >= self.ledger.last_excuse() && state.isr.contains(&node);
        if is_in_step && !view.has_void() || !self.ledger.has_losses() {
            let (claimed, end) = (history.below(*high_watermark), self.committed.end());
            let agrees = claimed.shared_with(&self.committed) == end.min(*high_watermark);
            demand!(self, agrees, "below its watermark, node {node} differs from what was committed");
            if *high_watermark > end {
                self.committed = claimed;
                self.blind_epoch.take_if(|blind| self.committed.last_epoch() > Some(*blind));
                self.check_syncs();
                self.check_racks();
            }
        }
        self.check();
    }

    /// With `flush.messages=1`, a record is committed only once the whole ISR has synced it.
    fn check_syncs(&self) {
        if self.durability == Durability::AllSynced && !self.ledger.has_losses() {
            for (node, view) in
                self.views.iter().filter(|(id, it)| self.state.isr.contains(id) && !it.is_stale)
            {
                demand!(
                    self,
                    view.synced >= self.committed.end(),
                    "node {node} has not synced what is committed"
                );
            }
        }
    }

    /// Every commit is synced on the minimum of the replicas that an election would wait for after a power cut. A replica
    /// that has lost its disk since still counts, because the fault budget covers that.
    fn check_minimum_synced(&self) {
        let is_blind = self.has_blind_spot || self.ledger.has_losses() || self.is_deleted;
        if !self.durability.is_synced() || is_blind || self.committed.end() == Offset(0) {
            return;
        }
        let may_have_synced = |id: &NodeId| {
            self.suspects.contains(id)
                || self.views.get(id).is_some_and(|it| it.is_stale)
                || self
                    .synced
                    .get(id)
                    .is_some_and(|it| it.shared_with(&self.committed) == self.committed.end())
        };
        let holders = self.state.replicas_where(|id| self.state.relies_on(*id) && may_have_synced(id));
        demand!(
            self,
            holders.len() >= if self.is_single_copy { 1 } else { self.copies },
            "of those that an election waits for, only {holders:?} have synced"
        );
    }

    /// A replica that cannot be seen may hold the commit too. One that acknowledged it and then lost it still
    /// counts, since a paused leader hears the acknowledgement late.
    fn check_racks(&self) {
        if self.min_racks > 1 && !self.ledger.has_losses() {
            let held = |view: &View| view.history.shared_with(&self.committed) == self.committed.end();
            let may_hold = |id| {
                self.views.get(id).is_none_or(|it| it.is_stale || held(it))
                    || self.former.iter().any(|(node, view)| node == id && held(view))
            };
            let racks = BTreeSet::from_iter(
                self.state.replicas.iter().filter(|id| may_hold(id)).map(|id| &self.racks[id]),
            );
            demand!(self, racks.len() >= self.min_racks, "a commit lies in too few racks");
            trace::reach("commit that must span racks");
        }
    }

    /// Whoever could be elected without a comparison of logs holds every commit.
    fn check(&self) {
        self.check_minimum_synced();
        let (Partition { isr, elr, leader_epoch, .. }, end) = (&self.state, self.committed.end());
        let electable = || isr.iter().chain(elr);
        for (node, view) in
            self.views.iter().filter(|(_, it)| !it.is_stale && !it.has_failed && !self.is_deleted)
        {
            if electable().any(|id| id == node) {
                let holds = view.history.shared_with(&self.committed) == end;
                demand!(self, holds, "node {node} can be elected, but lacks committed records");
                let hides = self.starts.allow(view.start) || self.ledger.has_losses();
                demand!(self, hides, "node {node} can be elected, but has records that were deleted");
            }
            if view.is_leader && view.state.leader_epoch == *leader_epoch && !view.state.is_under_min_isr() {
                let awaits_all = electable().all(|id| view.maximal_isr.contains(id));
                demand!(self, awaits_all, "leader {node} does not wait for all that can be elected");
            }
        }
    }
}
