//! The invariants. They are checked each time that a node has run, from outside the nodes.

pub mod archives;
pub mod budget;
pub mod cleaning;
pub mod copies;
mod history;
mod ledger;
mod moves;
pub mod producers;
pub mod queue;
pub mod transactions;
mod truth;

use std::collections::BTreeMap;

use broker::replication::Replicas;
use broker::replication::rules::leader::Leader;
use budget::Harms;
use cluster::metadata::{Batch, Image, Partition, Record};
use control::controller::Driver;
use highwater_server::node::Parts;
pub use history::History;
pub use ledger::{Ledger, Sighting, records};
use log::Log;
use truth::Truth;
use wire::{NodeId, Offset, PartitionId};

use crate::world::trace;

/// What a running replica holds and believes.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub history: History,
    pub start: Offset,
    next_start: Offset,
    pub synced: Offset,
    pub high_watermark: Offset,
    pub state: Partition,
    pub is_leader: bool,
    /// The ISR, and those that the leader has proposed for it.
    pub maximal_isr: Vec<NodeId>,
    pub has_failed: bool,
    pub is_damaged: bool,
    /// The replica was busy when its node last ran, and may have moved on.
    is_stale: bool,
}

impl View {
    /// Whether a mirror has voided some of its records.
    pub fn has_void(&self) -> bool {
        self.state.lineage.void_from(|epoch| self.history.end_before(epoch)).is_some()
    }

    fn maximal_isr<'a>(state: &'a Partition, leader: Option<&'a Leader>) -> impl Iterator<Item = &'a NodeId> {
        state.replicas.iter().filter(move |&&id| leader.is_some_and(|it| it.maximal_isr_holds(id)))
    }

    fn of(
        log: &Log,
        state: &Partition,
        high_watermark: Offset,
        leader: Option<&Leader>,
        truth: &Truth,
    ) -> Self {
        Self {
            history: History::of(log, |epoch, offset| truth.history_before(epoch, offset)),
            start: log.start(),
            next_start: log.next_start(),
            synced: log.synced_end(),
            high_watermark,
            state: state.clone(),
            is_leader: leader.is_some(),
            maximal_isr: Self::maximal_isr(state, leader).copied().collect(),
            has_failed: log.dir().is_failed(),
            is_damaged: log.damage().is_some(),
            is_stale: false,
        }
    }

    fn is_current(
        &self,
        log: &Log,
        state: &Partition,
        high_watermark: Offset,
        leader: Option<&Leader>,
    ) -> bool {
        !self.is_stale
            && (self.history.end(), self.history.last_epoch()) == (log.end(), log.last_epoch())
            && (self.synced, self.high_watermark) == (log.synced_end(), high_watermark)
            && (self.has_failed, self.is_damaged) == (log.dir().is_failed(), log.damage().is_some())
            && (self.start, self.next_start) == (log.start(), log.next_start())
            && self.state == *state
            && Self::maximal_isr(state, leader).eq(&self.maximal_isr)
    }
}

#[derive(Default)]
pub struct Checker {
    /// Every version of the metadata so far, from the first.
    images: Vec<Image>,
    blank: Image,
    /// The version that each running broker acts on, and that each running controller has applied.
    versions: BTreeMap<(NodeId, Role), u64>,
    /// The node that was first to apply the latest version.
    active_controller: Option<NodeId>,
    partitions: BTreeMap<PartitionId, Truth>,
    tenants: moves::Tenants,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Broker,
    Controller,
}

impl Checker {
    pub fn image(&self) -> &Image {
        self.images.last().unwrap_or(&self.blank)
    }

    pub fn view(&self, partition: PartitionId, node: NodeId) -> Option<&View> {
        self.partitions.get(&partition)?.views.get(&node)
    }

    pub fn committed_end(&self, partition: PartitionId) -> Offset {
        self.partitions[&partition].committed.end()
    }

    pub fn active_controller(&self) -> Option<NodeId> {
        self.active_controller
    }

    pub fn ledger(&mut self, partition: PartitionId) -> &mut Ledger {
        &mut self.partitions.get_mut(&partition).expect("the partition was created").ledger
    }

    pub fn starts(&mut self, partition: PartitionId) -> &mut cleaning::Starts {
        &mut self.partitions.get_mut(&partition).expect("the partition was created").starts
    }

    pub fn told(&mut self, partition: PartitionId, sighting: Sighting) {
        self.partitions.get_mut(&partition).expect("the partition was created").told(sighting);
    }

    pub fn observe(&mut self, node: NodeId, parts: &Parts) {
        parts.driver.get().into_iter().for_each(|driver| self.observe_controller(node, driver));
        parts.replicas.get().into_iter().for_each(|replicas| self.observe_broker(node, replicas));
    }

    pub fn process_ended(&mut self, node: NodeId) {
        self.versions.retain(|&(id, _), _| id != node);
        self.partitions.values_mut().for_each(|truth| truth.process_ended(node));
    }

    pub fn may_have_lost_unsynced_data(&mut self, node: NodeId) {
        self.partitions
            .values_mut()
            .filter(|it| !it.durability.is_synced())
            .for_each(|truth| truth.suspect(node));
    }

    pub fn may_have_lost_anything(&mut self, node: NodeId) {
        self.partitions.values_mut().for_each(|truth| truth.suspect(node));
    }

    pub fn has_flipped_bit(&mut self, node: NodeId) {
        self.may_have_lost_anything(node);
        self.partitions.values_mut().for_each(|truth| truth.rotting = Some(node));
    }

    /// Whether these harms would entitle an election to lose commits, in a partition that one of `victims` has.
    pub fn would_exceed_budget(&self, victims: &[NodeId], harms: &Harms) -> bool {
        let mut stored = self.partitions.iter().filter(|&(id, _)| self.image().partitions.contains_key(id));
        stored.any(|(_, truth)| truth.would_exceed_budget(victims, harms))
    }

    pub fn audit(&mut self, partition: PartitionId, stored: &[u8]) {
        let truth = &self.partitions[&partition];
        truth.ledger.audit(stored, &truth.committed);
    }

    pub fn describe(&self) {
        trace::note(format_args!(
            "metadata version {}; nodes are at {:?}",
            self.image().version,
            self.versions
        ));
        self.partitions.values().for_each(Truth::describe);
    }

    fn observe_controller(&mut self, node: NodeId, driver: &Driver) {
        let applied = driver.quorum.applied();
        let applied = applied.borrow();
        if self.versions.get(&(node, Role::Controller)) == Some(&applied.image.version) {
            return;
        }
        if applied.image.version > self.image().version {
            if self.active_controller.replace(node).is_some_and(|former| former != node) {
                trace::reach("controller failover");
            }
            for batch in applied.batches_since(self.image().version).expect("a new version is replayed") {
                self.advance(Batch::decode(batch).unwrap());
            }
        }
        self.compare(node, Role::Controller, &applied.image);
    }

    fn advance(&mut self, batch: Batch) {
        let mut image = self.image().clone();
        assert!(image.replay(batch.clone()), "metadata versions skip");
        // Several requests can share a batch, and so change one partition in several steps.
        let mut states = self.image().partitions.clone();
        for record in batch.records {
            if let Record::Broker(broker) = &record
                && broker.impairment > self.image().impairment_of(broker.id)
            {
                trace::reach(&format!("broker found {:?}", broker.impairment));
            }
            if let Record::Partition((id, new)) = record
                && let Some(old) = states.insert(id, new.clone())
                && let Some(truth) =
                    self.partitions.get_mut(&id).filter(|_| image.partitions.contains_key(&id))
            {
                moves::check_step(&image.name_of(id), &old, &new);
                truth.decided(&new, &image, id);
            }
        }
        for id in image.changed_since(self.image()) {
            match image.partitions.get(&id) {
                Some(state) => self
                    .partitions
                    .entry(id)
                    .or_insert_with(|| Truth::new(&image, id))
                    .decided(state, &image, id),
                None => self.partitions.get_mut(&id).into_iter().for_each(|it| it.is_deleted = true),
            }
        }
        self.images.push(image);
    }

    /// Every node's metadata is a version of the one history, and never goes back.
    fn compare(&mut self, node: NodeId, role: Role, image: &Image) {
        let before = self.versions.insert((node, role), image.version);
        assert!(before <= Some(image.version), "the metadata of node {node} went back");
        if before != Some(image.version) && image.version > 0 {
            let known = self.images.get(image.version as usize - 1);
            let known = known.map(|it| if role == Role::Broker { it.without_deleted() } else { it.clone() });
            assert!(
                known.as_ref() == Some(image),
                "node {node} has its own metadata at version {}",
                image.version
            );
        }
    }

    fn observe_broker(&mut self, node: NodeId, replicas: &Replicas) {
        self.compare(node, Role::Broker, &replicas.image());
        for id in self.tenants.departed(node, replicas) {
            self.partitions.get_mut(&id).expect("a replica's partition was created").departed(node);
        }
        for replica in replicas.all() {
            let truth = self.partitions.get_mut(&replica.id).expect("a replica's partition was created");
            let known = truth.views.get(&node);
            let look = |log: &Log, state: &Partition, mark, leader: Option<&Leader>| {
                let is_known = known.is_some_and(|it| it.is_current(log, state, mark, leader));
                (!is_known).then(|| View::of(log, state, mark, leader, truth))
            };
            match replica.try_inspect(look) {
                Some(Some(view)) => truth.saw(node, view),
                Some(None) => {}
                None => truth.missed(node),
            }
        }
    }
}
