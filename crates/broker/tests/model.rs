//! Checks every order of events on one partition, within bounds, against the
//! production rules for leaders, followers and elections. docs/testing.md says what it leaves out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::metadata::{BrokerState, Durability, Election, Impairment, Partition};
use control::controller::election::{Surroundings, Transition};
use highwater_broker::replication::rules::follower::{self, Action, Epochs, Standpoint};
use highwater_broker::replication::rules::leader::{Ends, Leader, Limits};
use highwater_broker::replication::rules::peers::Peers;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use stateright::{Checker, Expectation, Model, Property};
use wire::peer::{Compaction, LogReport, Proposal};
use wire::{BrokerEpoch, LeaderEpoch, NodeId, Offset};

const LIMITS: Limits = Limits { lag: Duration::from_secs(30), session: Duration::from_secs(2) };

fn node(broker: usize) -> NodeId {
    NodeId(broker as i32)
}

/// Each record is its leader epoch and a number that no other record has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Log(Vec<(LeaderEpoch, u8)>);

impl Log {
    fn end(&self) -> Offset {
        Offset(self.0.len() as i64)
    }

    fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|record| record.0)
    }
}

impl Epochs for Log {
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        let end = self.0.partition_point(|record| record.0 <= epoch);
        (self.0[..end].last().map(|record| record.0), Offset(end as i64))
    }
}

/// One version of the metadata.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct View {
    partition: Arc<Partition>,
    epochs: [BrokerEpoch; 5],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Broker {
    view: View,
    log: Log,
    /// How much of the log a power cut leaves.
    synced: usize,
    high_watermark: usize,
    leader: Option<Leader>,
    /// What it last proposed. The controller may get it at any later time.
    sent: Option<Proposal>,
    /// The leader of its epoch has counted its position.
    is_counted: bool,
}

impl Broker {
    fn ends(&self) -> Ends {
        Ends { end: self.log.end(), synced: Offset(self.synced as i64) }
    }

    fn truncate(&mut self, length: usize) {
        self.log.0.truncate(length);
        self.synced = self.synced.min(length);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    controller: View,
    brokers: Vec<Broker>,
    /// All that any leader's high watermark has covered.
    committed: Log,
    written: u8,
    faults: u8,
    has_lost_a_log: bool,
    has_truncated: bool,
    has_discarded: bool,
    tracks_syncs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Write(usize),
    Sync(usize),
    /// The follower acknowledges what it holds, and gets the next record or a diverging epoch.
    Fetch(usize),
    /// As `Fetch`, for a follower that cannot keep its log: damage hides the point to which it must truncate, or the
    /// leader has removed tombstones that it lacks.
    FetchWithUnfitLog(usize),
    LagLimitPasses(usize),
    ProposalArrives(usize),
    MetadataArrives(usize),
    /// The broker is fenced and unfenced, and does not know it yet.
    Stall(usize),
    /// The controller finds the broker slow or silent, and at once well again.
    Impair(usize, Impairment),
    /// For a moment, the leader finds that replica's disk full.
    DiskFills {
        leader: usize,
        replica: usize,
    },
    Crash(usize, Loss),
    LogsAreCompared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    Nothing,
    Unsynced,
    Disk,
}

struct Rules {
    brokers: usize,
    /// If set, the partition begins on the first three brokers, and is being moved to the last three.
    moves: bool,
    /// Whether brokers can be slow or full. That has too many orders to try them all.
    limps: bool,
    durability: Durability,
    now: Instant,
    records: u8,
    faults: u8,
    /// How far the partition epoch may rise.
    changes: i32,
    /// Off only to show that the check can fail.
    distrusts_after_crash: bool,
    tracks_syncs: bool,
}

struct Around<'a> {
    world: &'a World,
    fenced: Option<usize>,
    impaired: Option<(usize, Impairment)>,
    /// The replicas that have reported their logs.
    reporters: &'a [NodeId],
}

impl Surroundings for Around<'_> {
    fn state(&self, broker: NodeId) -> BrokerState {
        if self.fenced.map(node) == Some(broker) { BrokerState::Fenced } else { BrokerState::Active }
    }

    fn impairment(&self, broker: NodeId) -> Impairment {
        self.impaired
            .filter(|&(id, _)| node(id) == broker)
            .map_or(Impairment::None, |(_, impairment)| impairment)
    }

    fn epoch(&self, broker: NodeId) -> Option<BrokerEpoch> {
        Some(self.world.controller.epochs[broker.0 as usize])
    }

    fn min_isr_on(&self, _: &[NodeId]) -> u16 {
        self.world.controller.partition.min_isr
    }

    fn is_fresh(&self, _: NodeId) -> bool {
        true
    }

    fn log(&self, broker: NodeId) -> Option<LogReport> {
        let Broker { view, log, .. } = &self.world.brokers[broker.0 as usize];
        let (leader_epoch, last_epoch) = (view.partition.leader_epoch, log.last_epoch());
        (self.reporters.contains(&broker) && view.partition.leader.is_none()).then_some(LogReport {
            start: Default::default(),
            leader_epoch,
            last_epoch,
            end: log.end(),
        })
    }

    fn has_failed(&self, _: NodeId) -> bool {
        false
    }

    fn tracks_syncs(&self) -> bool {
        self.world.tracks_syncs
    }

    fn allows_unclean_election(&self) -> bool {
        false
    }
}

impl World {
    fn decide(
        &mut self,
        fenced: Option<usize>,
        reporters: &[NodeId],
        change: impl FnOnce(&mut Transition<'_>),
    ) {
        let around = Around { world: self, fenced, impaired: None, reporters };
        let mut transition = Transition::new(&self.controller.partition, &around);
        change(&mut transition);
        if let Some(next) = transition.reconcile() {
            self.controller.partition = Arc::new(next);
        }
    }

    fn holds_committed(&self, broker: NodeId) -> bool {
        self.brokers[broker.0 as usize].log.0.starts_with(&self.committed.0)
    }

    /// Cuts the power of every broker now, and perhaps wipes one. The election must find every commit, whether it hears
    /// from all replicas or only from those that it waits for.
    fn survives_a_blackout(&self, wiped: Option<usize>) -> bool {
        let mut world = self.clone();
        for id in 0..world.brokers.len() {
            let kept = if Some(id) == wiped { 0 } else { world.brokers[id].synced };
            world.brokers[id].truncate(kept);
        }
        let replicas = world.controller.partition.replicas.clone();
        world.decide(None, &[], |next| replicas.iter().for_each(|&id| next.distrust(id)));
        let View { partition, .. } = world.controller.clone();
        world.brokers.iter_mut().for_each(|broker| broker.view.partition = partition.clone());
        [partition.to_compare(), replicas].iter().all(|reporters| {
            world.controller.partition = partition.clone();
            world.decide(None, reporters, |_| ());
            world.controller.partition.leader.is_some_and(|winner| world.holds_committed(winner))
        })
    }
}

impl Rules {
    /// Lets a leader commit and propose, as it does after every event.
    fn reconcile(&self, world: &mut World, id: usize, now: Instant) {
        let broker = &mut world.brokers[id];
        let ends = broker.ends();
        let Some(leader) = &mut broker.leader else { return };
        let mut peers = Peers::default();
        for other in 0..self.brokers {
            let peer = peers.enter(node(other));
            (peer.epoch, peer.is_active, peer.fetched_at) = (broker.view.epochs[other], true, Some(now));
        }
        leader.durability = self.durability;
        leader.log_changed(ends, self.now);
        broker.high_watermark = leader.advance(&peers, now).0 as usize;
        broker.sent = leader.propose(&peers, now).cloned().or(broker.sent.take());
        let known = world.committed.0.len().min(broker.high_watermark);
        world.committed.0.extend(&broker.log.0[known..broker.high_watermark]);
    }

    fn learn(&self, world: &mut World, id: usize) {
        let broker = &mut world.brokers[id];
        let old = std::mem::replace(&mut broker.view, world.controller.clone());
        let partition = broker.view.partition.clone();
        broker.is_counted &= old.partition.leader_epoch == partition.leader_epoch;
        let ends = broker.ends();
        match &mut broker.leader {
            Some(leader) if old.partition.leader_epoch == partition.leader_epoch => {
                leader.update(partition, self.now)
            }
            leader => {
                let mark = Offset(broker.high_watermark as i64);
                *leader = (partition.leader == Some(node(id)))
                    .then(|| Leader::new(partition, ends, mark, LIMITS, self.now));
            }
        }
        if broker.leader.is_none() {
            // Forgetting what a follower never reads makes many states one.
            let Partition { leader, leader_epoch, .. } = *broker.view.partition;
            let isr = Vec::from_iter(broker.view.partition.trusts(node(id)).then_some(node(id)));
            broker.view.partition = Arc::new(Partition { leader, leader_epoch, isr, ..Partition::default() });
            broker.view.epochs = Default::default();
        }
        self.reconcile(world, id, self.now);
    }

    fn fetch(&self, world: &mut World, id: usize, is_unfit: bool) -> Option<()> {
        let source = world.brokers[id].view.partition.leader?.0 as usize;
        let [follower, leader] = world.brokers.get_disjoint_mut([id, source]).ok()?;
        let is_same_epoch = leader.view.partition.leader_epoch == follower.view.partition.leader_epoch;
        let (rules, ends) = (leader.leader.as_mut().filter(|_| is_same_epoch)?, follower.ends());
        let is_electable = follower.view.partition.trusts(node(id));
        let standpoint = Standpoint { end: ends.end, is_electable, ..Standpoint::default() };
        let action = match follower::find_divergence(&leader.log, follower.log.last_epoch(), ends.end) {
            Some(divergence) => {
                let point = follower::truncation_point(&follower.log, divergence);
                Some(follower::on_divergence(&standpoint, (point, point), is_unfit))
            }
            // A leader counts no position of a follower that lacks tombstones, and removes none that a counted one lacks.
            None if is_unfit && !follower.is_counted => {
                let compaction = Compaction { tombstone_removal: Offset(1), ..Compaction::default() };
                Some(follower::on_compaction(&standpoint, compaction, Offset(0))?)
            }
            None if is_unfit => return None,
            None => None,
        };
        if let Some(action) = action {
            self.carry_out(world, id, action, is_unfit);
            return Some(());
        }
        follower.is_counted = true;
        rules.acknowledge(node(id), world.controller.epochs[id], ends, self.now);
        follower.log.0.extend(leader.log.0.get(follower.log.0.len()));
        let [own, leaders] =
            [follower.high_watermark, leader.high_watermark].map(|offset| Offset(offset as i64));
        follower.high_watermark = follower::high_watermark(own, leaders, follower.log.end()).0 as usize;
        self.reconcile(world, source, self.now);
        Some(())
    }

    fn carry_out(&self, world: &mut World, id: usize, action: Action, is_unfit: bool) {
        let broker = &mut world.brokers[id];
        match action {
            Action::Truncate(point) if !is_unfit => {
                broker.truncate(point.0 as usize);
                world.has_truncated = true;
            }
            // At worst, the damage reaches back to the first record.
            Action::Truncate(_) | Action::StartOver | Action::Discard(_) => {
                broker.truncate(0);
                broker.high_watermark = 0;
                world.has_lost_a_log |= is_unfit;
                world.has_discarded = true;
            }
            Action::LeaveIsr => {
                world.decide(None, &[], |next| next.distrust(node(id)));
                self.learn(world, id);
            }
        }
        world.faults += u8::from(is_unfit);
    }

    fn fail(&self, world: &mut World, id: usize, is_crash: bool) {
        world.faults += 1;
        world.decide(Some(id), &[], |next| {
            if is_crash && self.distrusts_after_crash {
                next.distrust(node(id));
            }
        });
        world.decide(None, &[], |_| ());
    }
}

impl Model for Rules {
    type State = World;
    type Action = Event;

    fn init_states(&self) -> Vec<World> {
        let all = Vec::from_iter((0..self.brokers).map(node));
        let replicas = if self.moves { all[..3].to_vec() } else { all.clone() };
        let start = |isr: &[NodeId]| {
            let (replicas, isr, leader) = (replicas.clone(), isr.to_vec(), Some(node(0)));
            let partition = Arc::new(Partition { replicas, isr, leader, min_isr: 2, ..Partition::default() });
            let view = View { partition, epochs: Default::default() };
            let broker = Broker {
                view: view.clone(),
                log: Log::default(),
                synced: 0,
                high_watermark: 0,
                leader: None,
                sent: None,
                is_counted: false,
            };
            let mut world = World {
                controller: view,
                brokers: vec![broker; self.brokers],
                committed: Log::default(),
                written: 0,
                faults: 0,
                has_lost_a_log: false,
                has_truncated: false,
                has_discarded: false,
                tracks_syncs: self.tracks_syncs,
            };
            if self.moves {
                world.decide(None, &[], |next| next.move_to(all[self.brokers - 3..].to_vec()));
            }
            (0..self.brokers).for_each(|id| self.learn(&mut world, id));
            world
        };
        vec![start(&replicas), start(&replicas[..2])]
    }

    fn actions(&self, world: &World, events: &mut Vec<Event>) {
        let may_change = world.controller.partition.epoch.0 < self.changes;
        let is_replica = |&(id, _): &(usize, _)| world.controller.partition.replicas.contains(&node(id));
        for (id, broker) in world.brokers.iter().enumerate().filter(is_replica) {
            let is_unsynced = broker.synced < broker.log.0.len() && self.durability.is_synced();
            let (leads, may_fail) = (broker.leader.is_some(), may_change && world.faults < self.faults);
            let is_in_old_epoch =
                broker.view.partition.leader_epoch != world.controller.partition.leader_epoch;
            let possible = [
                (leads && world.written < self.records, Event::Write(id)),
                (is_unsynced, Event::Sync(id)),
                (!leads, Event::Fetch(id)),
                (!leads && may_fail && !world.has_lost_a_log, Event::FetchWithUnfitLog(id)),
                (leads && may_change, Event::LagLimitPasses(id)),
                (broker.sent.is_some() && may_change, Event::ProposalArrives(id)),
                // A follower acts on nothing but the leader epoch.
                (
                    if leads { broker.view != world.controller } else { is_in_old_epoch },
                    Event::MetadataArrives(id),
                ),
                (may_fail, Event::Stall(id)),
                (may_fail, Event::Crash(id, Loss::Nothing)),
                (may_fail && is_unsynced, Event::Crash(id, Loss::Unsynced)),
                // With min.insync.replicas=2, one replica may lose its data.
                (may_fail && !world.has_lost_a_log, Event::Crash(id, Loss::Disk)),
            ];
            if self.limps && may_change {
                events.extend(
                    [Impairment::Slow, Impairment::Silent].map(|impairment| Event::Impair(id, impairment)),
                );
                events.extend(
                    (0..self.brokers)
                        .filter(|_| leads)
                        .map(|replica| Event::DiskFills { leader: id, replica }),
                );
            }
            events
                .extend(possible.into_iter().filter_map(|(is_possible, event)| is_possible.then_some(event)));
        }
        events.extend(world.controller.partition.leader.is_none().then_some(Event::LogsAreCompared));
    }

    fn next_state(&self, before: &World, event: Event) -> Option<World> {
        let mut world = before.clone();
        match event {
            Event::Write(id) => {
                world.written += 1;
                let broker = &mut world.brokers[id];
                broker.log.0.push((broker.view.partition.leader_epoch, world.written));
                self.reconcile(&mut world, id, self.now);
            }
            Event::Sync(id) => {
                world.brokers[id].synced = world.brokers[id].log.0.len();
                self.reconcile(&mut world, id, self.now);
            }
            Event::Fetch(id) => self.fetch(&mut world, id, false)?,
            Event::FetchWithUnfitLog(id) => self.fetch(&mut world, id, true)?,
            Event::LagLimitPasses(id) => self.reconcile(&mut world, id, self.now + LIMITS.lag * 2),
            Event::ProposalArrives(id) => {
                let proposal = world.brokers[id].sent.clone()?;
                world.decide(None, &[], |next| _ = next.consider(&proposal.change));
            }
            Event::MetadataArrives(id) => self.learn(&mut world, id),
            Event::Stall(id) => self.fail(&mut world, id, false),
            Event::Impair(id, impairment) => {
                let around =
                    Around { world: before, fenced: None, impaired: Some((id, impairment)), reporters: &[] };
                world.controller.partition =
                    Arc::new(Transition::new(&before.controller.partition, &around).reconcile()?);
            }
            Event::DiskFills { leader, replica } => {
                for is_full in [true, false] {
                    let rules = world.brokers[leader].leader.as_mut()?;
                    rules.is_full = is_full && replica == leader;
                    rules.acknowledge_room(node(replica), is_full);
                    self.reconcile(&mut world, leader, self.now);
                }
            }
            Event::Crash(id, loss) => {
                let broker = &mut world.brokers[id];
                (broker.leader, broker.high_watermark, broker.sent) = (None, 0, None);
                match loss {
                    Loss::Nothing => {}
                    Loss::Unsynced => broker.truncate(broker.synced),
                    Loss::Disk => broker.truncate(0),
                }
                world.has_lost_a_log |= loss == Loss::Disk;
                world.controller.epochs[id] = world.controller.epochs[id].next();
                self.fail(&mut world, id, true);
                self.learn(&mut world, id);
            }
            Event::LogsAreCompared => world.decide(None, &before.controller.partition.replicas, |_| ()),
        }
        // The controller ignores a proposal that was made on another state.
        let epoch = world.controller.partition.epoch;
        world.brokers.iter_mut().for_each(|broker| _ = broker.sent.take_if(|it| it.epoch != epoch));
        (world != *before).then_some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        fn elected(world: &World, how: Election) -> bool {
            world.controller.partition.election == how && !world.committed.0.is_empty()
        }
        vec![
            Property::always(ELECTABLE_ARE_COMPLETE, |_, world: &World| {
                let partition = &world.controller.partition;
                partition.isr.iter().chain(&partition.elr).all(|&id| world.holds_committed(id))
            }),
            Property::always("some replica holds every commit", |_, world: &World| {
                world.controller.partition.replicas.iter().any(|&id| world.holds_committed(id))
            }),
            Property::always(SURVIVES_A_BLACKOUT, |rules: &Self, world: &World| {
                let mut holders = (0..rules.brokers).filter(|&id| world.brokers[id].synced > 0);
                !rules.durability.is_synced()
                    || world.committed.0.is_empty()
                    || world.survives_a_blackout(None)
                        && (world.has_lost_a_log || holders.all(|id| world.survives_a_blackout(Some(id))))
            }),
            Property::always("only commits are readable, and none is truncated", |_, world: &World| {
                let is_committed = |readable| world.committed.0.starts_with(readable);
                world.brokers.iter().all(|it| it.log.0.get(..it.high_watermark).is_some_and(is_committed))
            }),
            Property::always("an epoch has one leader", |_, world: &World| {
                let mut epochs = BTreeSet::new();
                let mut leaders = world.brokers.iter().filter(|it| it.leader.is_some());
                leaders.all(|it| epochs.insert(it.view.partition.leader_epoch))
            }),
            Property::sometimes("a follower truncates", |_, world: &World| world.has_truncated),
            Property::sometimes("a follower discards its log", |_, world: &World| world.has_discarded),
            Property::sometimes("a move completes", |rules: &Self, world: &World| {
                rules.moves && !world.controller.partition.is_moving() && !world.committed.0.is_empty()
            }),
            Property::sometimes("a leader hands over", |_, world| elected(world, Election::Handover)),
            Property::sometimes("the ISR elects", |_, world| elected(world, Election::InSync)),
            Property::sometimes("the ELR elects", |_, world| elected(world, Election::Eligible)),
            Property::sometimes("the logs elect", |_, world| elected(world, Election::MostComplete)),
        ]
    }
}

const ELECTABLE_ARE_COMPLETE: &str = "every member of the ISR and the ELR holds every commit";
const SURVIVES_A_BLACKOUT: &str = "a power cut of every broker loses no commit, even with one lost disk";

/// `HIGHWATER_MODEL=records,faults,changes` widens the bounds.
fn rules(brokers: usize, usual: &str) -> Rules {
    let bounds = std::env::var("HIGHWATER_MODEL").unwrap_or_else(|_| usual.into());
    let bounds: Vec<u8> = bounds.split(',').map(|it| it.parse().unwrap()).collect();
    Rules {
        brokers,
        moves: false,
        limps: false,
        durability: Durability::default(),
        now: wire::platform::now(),
        records: bounds[0],
        faults: bounds[1],
        changes: bounds[2].into(),
        distrusts_after_crash: true,
        tracks_syncs: true,
    }
}

/// Tries every order of events. Every invariant must hold, and the check must go through each of `reached`.
fn check(rules: Rules, reached: &[&'static str]) {
    let invariants = rules.properties().into_iter().filter(|it| it.expectation == Expectation::Always);
    let checker = rules.checker().threads(2).spawn_dfs().join();
    println!("{} states", checker.unique_state_count());
    invariants.for_each(|invariant| checker.assert_no_discovery(invariant.name));
    reached.iter().for_each(|name| _ = checker.assert_any_discovery(name));
}

/// Tries random orders, for bounds that hold too many. Returns the states that it has reached, or else the invariant
/// that it has broken and how. `HIGHWATER_MODEL_WALKS` asks for more walks.
fn walk(rules: &Rules) -> Result<BTreeSet<&'static str>, (&'static str, Vec<Event>)> {
    let walks = std::env::var("HIGHWATER_MODEL_WALKS").map_or(2000, |it| it.parse().unwrap());
    let (properties, mut reached) = (rules.properties(), BTreeSet::new());
    for seed in 0..walks {
        let mut random = StdRng::seed_from_u64(seed);
        let mut world = rules.init_states().choose(&mut random).unwrap().clone();
        let mut history = Vec::new();
        for _ in 0..400 {
            let mut events = Vec::new();
            rules.actions(&world, &mut events);
            let Ok(&event) = events.choose_weighted(&mut random, weight) else { break };
            let Some(next) = rules.next_state(&world, event) else { continue };
            world = next;
            history.push(event);
            for property in &properties {
                match (&property.expectation, (property.condition)(rules, &world)) {
                    (Expectation::Always, false) => return Err((property.name, history)),
                    (Expectation::Sometimes, true) => _ = reached.insert(property.name),
                    _ => {}
                }
            }
        }
    }
    Ok(reached)
}

/// With even chances, a walk would spend its faults before anything is committed.
fn weight(event: &Event) -> u32 {
    match event {
        Event::Crash(..) | Event::Stall(_) | Event::FetchWithUnfitLog(_) => 1,
        Event::Impair(..) | Event::DiskFills { .. } => 1,
        Event::LagLimitPasses(_) => 3,
        Event::Sync(_) | Event::Write(_) => 15,
        Event::Fetch(_) | Event::ProposalArrives(_) | Event::MetadataArrives(_) | Event::LogsAreCompared => {
            40
        }
    }
}

fn sample(rules: Rules, wanted: &[&'static str]) {
    let reached = walk(&rules).unwrap();
    assert!(wanted.iter().all(|name| reached.contains(name)), "it has reached only {reached:?}");
}

fn expect_a_loss(broken: Rules, invariant: &'static str) {
    assert_eq!(walk(&broken).unwrap_err().0, invariant);
}

const EVERY_ELECTION: [&str; 5] = [
    "a follower truncates",
    "a follower discards its log",
    "the ISR elects",
    "the ELR elects",
    "the logs elect",
];

#[test]
fn no_order_of_events_loses_a_commit() {
    // It takes two records for two logs to differ at one offset.
    for bounds in ["1,2,2", "2,1,2"] {
        check(rules(3, bounds), &["the ISR elects"]);
    }
}

#[test]
fn with_write_caching_only_a_second_lost_log_loses_a_commit() {
    for bounds in ["1,2,3", "2,2,2"] {
        check(Rules { durability: Durability::Cached, ..rules(3, bounds) }, &EVERY_ELECTION);
    }
}

#[test]
fn no_order_of_events_loses_a_commit_of_four_replicas() {
    check(rules(4, "1,1,1"), &[]);
}

#[test]
fn long_random_histories_of_three_to_five_replicas_lose_no_commit() {
    for brokers in 3..=5 {
        sample(rules(brokers, "5,8,25"), &EVERY_ELECTION);
    }
}

#[test]
fn long_random_histories_with_slow_and_full_brokers_lose_no_commit() {
    for brokers in 3..=4 {
        sample(Rules { limps: true, ..rules(brokers, "5,4,25") }, &["a leader hands over", "the logs elect"]);
    }
}

#[test]
fn long_random_histories_of_a_move_lose_no_commit() {
    for brokers in 4..=5 {
        sample(Rules { moves: true, ..rules(brokers, "5,4,25") }, &["a move completes"]);
    }
}

#[test]
fn the_model_finds_the_loss_when_a_crashed_replica_stays_trusted() {
    expect_a_loss(
        Rules { distrusts_after_crash: false, durability: Durability::Cached, ..rules(3, "5,8,25") },
        ELECTABLE_ARE_COMPLETE,
    );
}

#[test]
fn the_model_finds_the_loss_when_a_shrink_or_a_move_forgets_the_synced_copies() {
    expect_a_loss(Rules { tracks_syncs: false, ..rules(3, "5,8,25") }, SURVIVES_A_BLACKOUT);
    expect_a_loss(Rules { tracks_syncs: false, moves: true, ..rules(4, "5,0,25") }, SURVIVES_A_BLACKOUT);
}
