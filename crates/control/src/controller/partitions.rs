//! Applies the election rules to the cluster's partitions, and explains each change.

use std::collections::BTreeMap;
use std::sync::Arc;

use cluster::config::{Settings, TopicConfig};
use cluster::metadata::{
    BrokerState, Election, Event, Image, Impairment, Loss, MaintenanceState, Partition, Record,
};
use wire::peer::{AlterPartitionsRequest, LogReport, Proposed};
use wire::{BrokerEpoch, ErrorCode, NodeId, PartitionId};

use super::election::{Surroundings, Transition};
use super::{Controller, Draft, explain};

/// One partition's view of the cluster.
struct View<'a> {
    controller: &'a Controller,
    image: &'a Image,
    id: PartitionId,
    /// An operator has asked for an unclean election.
    forced: bool,
}

impl View<'_> {
    fn report(&self, broker: NodeId) -> Option<Option<LogReport>> {
        let &(epoch, log) = self.controller.logs.get(&self.id)?.get(&broker)?;
        (self.epoch(broker) == Some(epoch)).then_some(log)
    }
}

impl Surroundings for View<'_> {
    fn state(&self, broker: NodeId) -> BrokerState {
        self.image.state_of(broker)
    }

    fn epoch(&self, broker: NodeId) -> Option<BrokerEpoch> {
        self.image.epoch_of(broker)
    }

    fn is_fresh(&self, broker: NodeId) -> bool {
        self.controller.sessions.was_heard_within(broker, self.controller.freshness())
    }

    fn log(&self, broker: NodeId) -> Option<LogReport> {
        let log = self.report(broker).flatten().filter(|_| self.image.recovery.awaited.is_empty())?;
        // Metadata format 1 cannot store `least_start`, so the reported log start offsets are ignored.
        Some(if self.image.cluster.format < 2 { LogReport { start: Default::default(), ..log } } else { log })
    }

    fn has_failed(&self, broker: NodeId) -> bool {
        self.report(broker) == Some(None)
    }

    fn allows_unclean_election(&self) -> bool {
        self.forced || self.controller.allows_unclean_election(self.image, self.id)
    }

    fn tracks_syncs(&self) -> bool {
        self.image.cluster.format >= 2
    }

    fn rack(&self, broker: NodeId) -> Option<String> {
        self.image.rack_of(broker).map(String::from)
    }

    fn is_drained(&self, broker: NodeId) -> bool {
        self.image.maintenance_state_of(broker) == MaintenanceState::Drained
    }

    fn impairment(&self, broker: NodeId) -> Impairment {
        self.image.impairment_of(broker)
    }

    fn min_isr_on(&self, replicas: &[NodeId]) -> u16 {
        self.controller.min_isr(self.image, &self.image.topics[&self.id.topic].settings, replicas)
    }
}

impl Controller {
    pub fn alter_partitions(&mut self, draft: &mut Draft, request: &AlterPartitionsRequest) -> ErrorCode {
        let sender = request.node;
        if request.version > draft.image().version {
            return ErrorCode::NOT_CONTROLLER;
        }
        if draft.image().epoch_of(sender) != Some(request.epoch) {
            return ErrorCode::STALE_BROKER_EPOCH;
        }
        for &id in &request.leaves_isr_and_elr {
            self.logs.entry(id).or_default().insert(sender, (request.epoch, None));
            self.change(draft, id, &format!("the disk of broker {sender} has failed it"), |next| {
                next.distrust(sender)
            });
        }
        for (id, proposal) in &request.proposals {
            let is_current = |it: &Arc<Partition>| it.epoch == proposal.epoch && it.leader == Some(sender);
            if !draft.image().partitions.get(id).is_some_and(is_current) {
                continue;
            }
            match (
                self.change(draft, *id, &proposal.reason, |next| next.consider(&proposal.change)),
                &proposal.change,
            ) {
                (Some(Err(why)), _) => {
                    let text = format!("its leader's proposal ({}) was refused: {why}", proposal.reason);
                    draft.explain(draft.event_of(*id, Event::ISR, vec![sender], &text));
                }
                (_, &Proposed::Cut(from)) => Self::report_cut(draft, *id, from),
                _ => {}
            }
        }
        self.logs.retain(|id, _| draft.image().partitions.get(id).is_some_and(|it| it.leader.is_none()));
        for &(id, log) in &request.logs {
            let is_current = |it: &Arc<Partition>| it.leader.is_none() && it.leader_epoch == log.leader_epoch;
            if draft.image().partitions.get(&id).is_some_and(is_current) {
                self.logs.entry(id).or_default().insert(sender, (request.epoch, Some(log)));
                self.change(draft, id, "its replicas have compared their logs", |_| ());
            }
        }
        request.notes.iter().for_each(|note| Self::take_note(draft, sender, note));
        ErrorCode::NONE
    }

    pub(super) fn restore_preferred_leaders(&self, draft: &mut Draft) {
        for (id, partition) in draft.image().partitions.clone() {
            if partition.leader != Some(partition.replicas[0]) {
                self.change(draft, id, "its preferred leader is back", |next| next.prefer_first_replica());
            }
        }
    }

    /// Applies `change` to a partition, and then reconciles the partition with the brokers' states. Returns
    /// `None` if the partition does not exist.
    pub(super) fn change<T>(
        &self,
        draft: &mut Draft,
        id: PartitionId,
        why: &str,
        change: impl FnOnce(&mut Transition<'_>) -> T,
    ) -> Option<T> {
        self.transition(draft, id, why, false, change)
    }

    pub(super) fn elect_uncleanly(&self, draft: &mut Draft, id: PartitionId) {
        self.transition(draft, id, "an operator asked for an unclean election", true, |_| ());
    }

    fn transition<T>(
        &self,
        draft: &mut Draft,
        id: PartitionId,
        why: &str,
        forced: bool,
        change: impl FnOnce(&mut Transition<'_>) -> T,
    ) -> Option<T> {
        let old = draft.image().partitions.get(&id)?.clone();
        let view = View { controller: self, image: draft.image(), id, forced };
        let mut transition = Transition::new(&old, &view);
        let outcome = change(&mut transition);
        let depleted = transition.depleted();
        if let Some(new) = transition.reconcile() {
            let recovery = &draft.image().recovery;
            let is_in_doubt =
                old.leader_epoch == recovery.first_epoch && recovery.in_doubt.binary_search(&id).is_ok();
            let may_lose = old.leader.is_none() && (new.election == Election::Unclean || is_in_doubt);
            let winners_log = new.leader.filter(|_| may_lose).and_then(|winner| view.log(winner));
            let compared =
                new.leader.filter(|_| old.leader.is_none() && new.election == Election::MostComplete);
            let compared_log = compared.filter(|_| !may_lose).and_then(|winner| view.log(winner));
            explain::change_of(draft, id, (&old, &new), why).into_iter().for_each(|it| draft.explain(it));
            if let Some(log) = winners_log {
                let loss =
                    Loss { partition: id, leader_epoch: new.leader_epoch, from: log.end, ..Loss::default() };
                Self::open_receipt(draft, loss);
            }
            compared_log
                .into_iter()
                .for_each(|log| Self::audit_comparison(draft, id, &new, &depleted, log.end));
            draft.write(Record::Partition((id, Arc::new(new))));
        }
        Some(outcome)
    }

    /// Brings these partitions in line with the settings that now apply to them.
    pub(super) fn apply_settings(&self, draft: &mut Draft, partitions: Vec<PartitionId>) {
        let mut known = BTreeMap::new();
        for id in partitions {
            let image = draft.image();
            let replicas = image.partitions[&id].assignment();
            let min_isr = *known
                .entry((id.topic, replicas[0], replicas.len()))
                .or_insert_with(|| self.min_isr(image, &image.topics[&id.topic].settings, replicas));
            let min_racks = min_racks(&image.topics[&id.topic].settings);
            self.change(draft, id, "its settings changed", |next| {
                next.set_min_isr(min_isr);
                next.set_min_racks(min_racks);
            });
        }
    }

    pub(super) fn min_isr(&self, image: &Image, topic: &Settings, replicas: &[NodeId]) -> u16 {
        let copies = u16::try_from(replicas.len()).unwrap_or(u16::MAX);
        let default = if copies >= 3 { 2 } else { 1 };
        self.setting(image, topic, replicas, |config| config.min_insync_replicas)
            .unwrap_or(default)
            .min(copies)
    }

    pub(super) fn allows_unclean_election(&self, image: &Image, id: PartitionId) -> bool {
        let (topic, partition) = (&image.topics[&id.topic], &image.partitions[&id]);
        let setting = |config: TopicConfig| config.unclean_leader_election;
        self.setting(image, &topic.settings, partition.assignment(), setting) == Some(true)
    }

    /// Resolves a topic setting. Falls back to the config file of the first replica's broker, so that a
    /// default that is set only on the brokers is not silently ignored.
    fn setting<T>(
        &self,
        image: &Image,
        topic: &Settings,
        replicas: &[NodeId],
        pick: impl Fn(TopicConfig) -> Option<T>,
    ) -> Option<T> {
        let with = |file| pick(TopicConfig::resolve(&image.layers(topic, None, file)));
        with(&self.config.explicit).or_else(|| with(&image.brokers.get(&replicas[0])?.defaults))
    }
}

pub(super) fn min_racks(topic: &Settings) -> u16 {
    topic.get("min.insync.racks").and_then(|it| it.trim().parse().ok()).unwrap_or(1)
}
