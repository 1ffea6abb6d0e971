//! The rules that decide one partition's leader, ISR and eligible leader replicas (ELR, KIP-966).
//!
//! Invariant: every member of the ISR and of the ELR holds every committed record. Nothing commits while the
//! ISR is below its minimum, so a replica whose departure leaves the ISR below the minimum misses nothing,
//! and joins the ELR. An unclean restart may lose unsynced records, so it moves a replica from the ELR to the
//! last known ELR. A leader is chosen from the ISR, then from the ELR, then by comparing the logs of the last
//! known ELR and of the departed, and last, if allowed, by an unclean election.
//!
//! Example, with replicas `[1,2,3]`, leader 1 and `min.insync.replicas=2`. Broker 3 lags and leaves the ISR.
//! Commits go on without it, so it is not eligible. Broker 2 lags next: the ISR is `[1]`, commits stop, and
//! the ELR is `[2]`. If broker 1 now loses power, broker 2 is elected and no committed record is lost.
//!
//! A commit is synced on only some members of the ISR. So a replica that leaves all three sets is kept among the
//! departed, until the leader confirms that the ISR has synced every commit.

mod copies;
mod impaired;
mod moves;

use cluster::metadata::{BrokerState, Election, Impairment, Partition, Spread};
use wire::peer::{LogReport, Proposed};
use wire::{BrokerEpoch, LeaderEpoch, NodeId, Offset};

/// What the rules need to know of a partition's brokers.
pub trait Surroundings {
    fn state(&self, broker: NodeId) -> BrokerState;

    fn epoch(&self, broker: NodeId) -> Option<BrokerEpoch>;

    /// Whether the broker has sent a heartbeat very recently.
    fn is_fresh(&self, broker: NodeId) -> bool;

    /// What the broker's current process last reported about its log of this partition.
    fn log(&self, broker: NodeId) -> Option<LogReport>;

    /// Whether the broker's current process has reported that its log of this partition is unusable.
    fn has_failed(&self, broker: NodeId) -> bool;

    fn allows_unclean_election(&self) -> bool;

    /// Whether the metadata format can store the departed, and that a move awaits a sync.
    fn tracks_syncs(&self) -> bool;

    /// The minimum ISR that the partition would have on these replicas.
    fn min_isr_on(&self, replicas: &[NodeId]) -> u16;

    fn rack(&self, _broker: NodeId) -> Option<String> {
        None
    }

    /// Whether an operator has drained the broker in order to stop it.
    fn is_drained(&self, _broker: NodeId) -> bool {
        false
    }

    fn impairment(&self, _broker: NodeId) -> Impairment {
        Impairment::None
    }

    /// Whether leaderships may be handed to the broker.
    fn is_fit(&self, broker: NodeId) -> bool {
        self.is_active(broker) && !self.is_drained(broker) && !self.impairment(broker).is_some()
    }

    fn is_active(&self, broker: NodeId) -> bool {
        self.state(broker) == BrokerState::Active
    }
}

/// The next state of a partition, while it is being worked out.
pub struct Transition<'a> {
    old: &'a Partition,
    next: Partition,
    around: &'a dyn Surroundings,
    /// The leader has just cancelled a handover, and must accept writes for a while before another begins.
    is_called_off: bool,
    /// The leader has just confirmed that the target of the move has synced every commit.
    is_target_synced: bool,
}

impl<'a> Transition<'a> {
    pub fn new(old: &'a Partition, around: &'a dyn Surroundings) -> Self {
        Self { old, next: old.clone(), around, is_called_off: false, is_target_synced: false }
    }

    /// Removes a replica that may have lost records from the ISR and the ELR.
    pub fn distrust(&mut self, broker: NodeId) {
        self.remove_from_isr(|id| id == broker);
        self.demote_from_elr(|id| id == broker);
    }

    /// As `distrust`, for a replica that has lost even records that it had synced.
    pub fn deplete(&mut self, broker: NodeId) {
        self.distrust(broker);
        if self.around.tracks_syncs() {
            self.next.depleted =
                self.next.replicas_where(|&id| id == broker || self.next.depleted.contains(&id));
        }
    }

    pub fn depleted(&self) -> Vec<NodeId> {
        self.next.replicas_where(|&id| self.next.depleted.contains(&id) && self.next.relies_on(id))
    }

    pub fn set_min_isr(&mut self, min_isr: u16) {
        if min_isr != self.next.min_isr {
            let copies = self.next.synced_copies();
            self.next.min_isr = min_isr;
            self.note_copies(copies);
            self.apply_new_minimum();
        }
    }

    /// Earlier commits may be synced on only this many replicas.
    fn note_copies(&mut self, copies: u16) {
        let is_short = copies < self.next.min_isr && self.around.tracks_syncs();
        self.next.fewest_copies = if is_short { copies } else { 0 };
    }

    pub fn set_min_racks(&mut self, min_racks: u16) {
        if min_racks.max(1) != self.next.spread.min_racks.max(1) {
            self.next.spread = Spread::of(min_racks, &self.next.replicas, |id| self.around.rack(id));
            self.apply_new_minimum();
        }
    }

    fn apply_new_minimum(&mut self) {
        self.set_isr(self.next.isr.clone());
        // As in Kafka, a new minimum empties the ELR. With an empty ISR the ELR stays, because it holds the
        // only safe candidates.
        if !self.next.isr.is_empty() {
            self.demote_from_elr(|_| true);
        }
    }

    /// Refreshes the replicas' racks. This cannot weaken the ISR: a broker changes its rack only by a
    /// restart, which first removes it from the ISR.
    fn update_racks(&mut self) {
        let Partition { spread, replicas, .. } = &mut self.next;
        *spread = Spread::of(spread.min_racks, replicas, |id| self.around.rack(id));
    }

    /// The leader stays. Without a leader, the election that is to come raises the epoch.
    pub fn continue_in_new_epoch(&mut self) {
        if self.next.leader.is_some() {
            self.renew_epoch(LeaderEpoch(0));
        }
    }

    /// Starts a handover to the preferred replica. Returns whether the preferred replica is able to lead.
    pub fn prefer_first_replica(&mut self) -> bool {
        let first = self.next.replicas[0];
        let can_lead = self.next.isr.contains(&first) && self.around.is_fit(first);
        if can_lead && self.next.leader != Some(first) {
            self.next.successor = Some(first);
        }
        can_lead
    }

    /// Applies a proposal that the leader made on the current partition epoch, or returns why it is refused.
    pub fn consider(&mut self, change: &Proposed) -> Result<(), String> {
        // A refusal raises the partition epoch too. The new epoch tells the leader that no delayed copy of
        // the proposal can be accepted any more.
        self.next.epoch = self.old.epoch.next();
        let leader = self.old.leader.expect("a proposal comes from the leader");
        // A leader that sends proposals has already stored this log start offset.
        self.next.least_start = Offset(0);
        match change {
            Proposed::Expand(members) => {
                let is_eligible = |&(id, epoch): &(NodeId, BrokerEpoch)| {
                    self.around.is_active(id) && self.around.epoch(id) == Some(epoch)
                };
                if let Some((id, _)) = members.iter().find(|member| !is_eligible(member)) {
                    return Err(format!("broker {id} has stopped or restarted since"));
                }
                let joins = |id: &NodeId| members.iter().any(|(member, _)| member == id);
                self.set_isr(self.old.replicas_where(|id| self.old.isr.contains(id) || joins(id)));
            }
            Proposed::Shrink(members) => self.remove_from_isr(|id| id != leader && members.contains(&id)),
            &Proposed::HandOver(successor) => {
                self.next.successor = None;
                self.is_called_off = successor == leader;
                if successor != leader {
                    if !self.old.isr.contains(&successor) || !self.around.is_active(successor) {
                        return Err(format!("broker {successor} cannot lead"));
                    }
                    self.install(successor, Election::Handover);
                }
            }
            &Proposed::StepDown(successor) => {
                self.next.successor = Some(successor).filter(|&id| id != leader)
            }
            Proposed::Copy(_) | Proposed::Cut(_) if !self.old.lineage.is_copy() => {
                return Err("the partition is no copy".into());
            }
            Proposed::Copy(point) => self.record_copy(point),
            &Proposed::Cut(from) => self.cut_copy(from),
            Proposed::ConfirmSync => {
                self.is_target_synced = self.old.reassignment.awaits_sync;
                if !self.old.is_under_min_isr() {
                    self.next.departed.clear();
                    self.next.fewest_copies = 0;
                }
            }
            Proposed::Resign => {
                // If a follower has also stopped sending heartbeats, the fault is probably the follower's and
                // not the leader's. The follower is about to be fenced.
                if let Some(id) = self.old.isr.iter().find(|&&id| id != leader && !self.around.is_fresh(id)) {
                    return Err(format!("broker {id} has stopped sending heartbeats"));
                }
                let can_lead =
                    |&id: &NodeId| id != leader && self.around.is_active(id) && self.around.is_fresh(id);
                let (candidates, election) = match self.old.isr.len() {
                    1 => (&self.old.elr, Election::Eligible),
                    _ => (&self.old.isr, Election::InSync),
                };
                let successor = candidates
                    .iter()
                    .copied()
                    .find(can_lead)
                    .ok_or("no other complete replica is running")?;
                self.remove_from_isr(|id| id == leader);
                self.install(successor, election);
            }
        }
        Ok(())
    }

    /// Brings the leader, the ISR and the ELR in line with the brokers' states. Returns the new state if it differs.
    pub fn reconcile(mut self) -> Option<Partition> {
        let (around, leader) = (self.around, self.next.leader);
        self.remove_from_isr(|id| match around.state(id) {
            BrokerState::Active => false,
            BrokerState::Stopping => Some(id) != leader,
            BrokerState::Fenced => true,
        });
        self.leave_out_impaired();
        if self.next.leader.is_none()
            && let Some((winner, election)) = self.choose()
        {
            self.install(winner, election);
        }
        self.next.successor = self.next.successor.filter(|id| self.next.isr.contains(id));
        self.advance_move();
        self.update_racks();
        if let Some(leader) = self.next.leader.filter(|_| self.next.successor.is_none()) {
            let successor = self.fittest(self.next.isr.iter().copied().filter(|&id| id != leader));
            if around.state(leader) == BrokerState::Stopping {
                self.next.successor = successor;
            } else if (around.is_drained(leader) || around.impairment(leader).gives_up_leading())
                && !self.is_called_off
            {
                self.next.successor = successor.filter(|&id| around.is_fit(id));
            }
        }
        let to_compare = self.next.to_compare();
        self.next.depleted.retain(|id| to_compare.contains(id));
        if self.next == *self.old {
            return None;
        }
        self.next.epoch = self.old.epoch.next();
        Some(self.next)
    }

    /// Sets the ISR and updates the ELR. Departing members join the ELR only if the new ISR is below the
    /// minimum, because then nothing can commit without them.
    fn set_isr(&mut self, isr: Vec<NodeId>) {
        let next = &mut self.next;
        let relied_on = next.replicas_where(|&id| next.relies_on(id));
        let former = std::mem::replace(&mut next.isr, isr);
        if next.is_under_min_isr() {
            let was_complete = |id: &NodeId| former.contains(id) || next.elr.contains(id);
            next.elr = next.replicas_where(|id| was_complete(id) && !next.isr.contains(id));
            next.last_known.retain(|id| !next.isr.contains(id));
        } else {
            next.elr.clear();
            next.last_known.clear();
        }
        if self.around.tracks_syncs() {
            next.departed.clear();
            next.departed = relied_on.into_iter().filter(|&id| !next.relies_on(id)).collect();
        }
        if next.leader.is_some_and(|leader| !next.isr.contains(&leader)) {
            self.set_leader(None);
        }
    }

    fn remove_from_isr(&mut self, leaves: impl Fn(NodeId) -> bool) {
        self.set_isr(self.next.isr.iter().copied().filter(|&id| !leaves(id)).collect());
    }

    fn demote_from_elr(&mut self, leaves: impl Fn(NodeId) -> bool) {
        let next = &mut self.next;
        next.last_known =
            next.replicas_where(|id| next.last_known.contains(id) || next.elr.contains(id) && leaves(*id));
        next.elr.retain(|&id| !leaves(id));
    }

    fn set_leader(&mut self, leader: Option<NodeId>) {
        self.next.leader = leader;
        self.next.leader_epoch = self.next.leader_epoch.max(self.old.leader_epoch.next());
        self.next.successor = None;
    }

    fn install(&mut self, winner: NodeId, election: Election) {
        if matches!(election, Election::MostComplete | Election::Unclean) {
            // Keep the earlier `least_start`: the previous winner may have crashed before storing it.
            let won = self.log_of(winner).filter(|_| election == Election::MostComplete);
            let earlier = won.map(|log| self.old.least_start.min(log.end));
            self.next.least_start = self.start_known_to_others(winner).max(earlier).unwrap_or_default();
        }
        if election == Election::Unclean {
            // The other replicas will truncate to the winner's log, so they are no longer candidates.
            self.next.elr.clear();
            self.next.last_known.clear();
            self.next.departed.clear();
            self.note_copies(1);
        }
        if self.next.isr.is_empty() {
            self.set_isr(vec![winner]);
        }
        self.set_leader(Some(winner));
        self.next.election = election;
    }

    /// The highest log start offset among the replicas, if it is above the winner's. Only logs that are known
    /// not to diverge from the winner's count, because a divergent log has other records at the same offsets.
    fn start_known_to_others(&self, winner: NodeId) -> Option<Offset> {
        let won = self.log_of(winner)?;
        let start = |&id: &NodeId| {
            let is_akin =
                |log: &LogReport| log.last_epoch == won.last_epoch || self.next.last_known.contains(&id);
            self.log_of(id).filter(is_akin).map(|log| log.start.min(won.end))
        };
        self.next.replicas.iter().filter_map(start).max().filter(|&start| start > won.start)
    }

    /// The first active broker, preferring brokers that are neither impaired nor drained.
    fn fittest(&self, brokers: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        brokers
            .filter(|&id| self.around.is_active(id))
            .min_by_key(|&id| (self.around.impairment(id), self.around.is_drained(id)))
    }

    /// Picks a leader by the safest kind of election that is possible now.
    fn choose(&self) -> Option<(NodeId, Election)> {
        let first_active = |set: &[NodeId]| self.fittest(set.iter().copied());
        let by = |election| move |winner| (winner, election);
        (first_active(&self.next.isr).map(by(Election::InSync)))
            .or_else(|| first_active(&self.next.elr).map(by(Election::Eligible)))
            .or_else(|| self.most_complete_of_last_known().map(by(Election::MostComplete)))
            .or_else(|| self.most_complete_of_the_living().map(by(Election::Unclean)))
    }

    /// Elects by comparing logs, once the ELR is empty. Any of the replicas to compare may hold the only
    /// copy of a committed record, so each of them must have reported its log.
    fn most_complete_of_last_known(&self) -> Option<NodeId> {
        if !self.next.elr.is_empty() {
            return None;
        }
        let (_, best) = self.most_complete(&self.next.to_compare())?;
        // Any other replica may have a higher epoch on a divergent log, so it can win only
        // if its log extends the best log.
        let extends = |log: LogReport| {
            best.last_epoch.is_none() || log.last_epoch == best.last_epoch && log.end >= best.end
        };
        let candidates =
            self.next.replicas_where(|&id| self.around.is_active(id) && self.log_of(id).is_some_and(extends));
        self.most_complete(&candidates).map(|(winner, _)| winner)
    }

    fn most_complete_of_the_living(&self) -> Option<NodeId> {
        let living = self.next.replicas_where(|&id| self.around.is_active(id) && !self.around.has_failed(id));
        self.most_complete(&living)
            .filter(|_| self.around.allows_unclean_election())
            .map(|(winner, _)| winner)
    }

    /// The candidate with the highest last epoch and then the highest log end offset; the first wins a tie.
    /// `None` until every candidate has reported its log.
    fn most_complete(&self, candidates: &[NodeId]) -> Option<(NodeId, LogReport)> {
        let logs: Option<Vec<_>> = candidates.iter().map(|&id| Some((id, self.log_of(id)?))).collect();
        logs?.into_iter().rev().max_by_key(|(_, log)| (log.last_epoch, log.end))
    }

    fn log_of(&self, broker: NodeId) -> Option<LogReport> {
        self.around.log(broker).filter(|log| log.leader_epoch == self.next.leader_epoch)
    }
}
