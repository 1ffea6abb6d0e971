//! Checks every order of events on one partition of three replicas, within bounds, against the
//! production rules for leaders, followers and elections. docs/testing.md says what it leaves out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cluster::metadata::{BrokerState, Election, Partition};
use control::controller::election::{Surroundings, Transition};
use highwater_broker::replication::rules::follower::{self, Action, Epochs, Standpoint};
use highwater_broker::replication::rules::leader::{Ends, Leader, Limits};
use highwater_broker::replication::rules::peers::Peers;
use stateright::{Checker, Model, Property};
use wire::peer::{Compaction, LogReport, Proposal};
use wire::{BrokerEpoch, LeaderEpoch, NodeId, Offset};

const BROKERS: [usize; 3] = [0, 1, 2];
const LIMITS: Limits = Limits { lag: Duration::from_secs(30), session: Duration::from_secs(2) };

fn node(broker: usize) -> NodeId {
    NodeId(broker as i32)
}

/// Each record is its leader epoch and a number that no other record has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Log(Vec<(LeaderEpoch, u8)>);

impl Log {
    fn ends(&self) -> Ends {
        Ends { end: Offset(self.0.len() as i64), synced: Offset(0) }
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
    epochs: [BrokerEpoch; 3],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Broker {
    view: View,
    log: Log,
    high_watermark: usize,
    leader: Option<Leader>,
    /// What it last proposed. The controller may get it at any later time.
    sent: Option<Proposal>,
    /// The leader of its epoch has counted its position.
    is_counted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    controller: View,
    brokers: [Broker; 3],
    /// All that any leader's high watermark has covered.
    committed: Log,
    written: u8,
    faults: u8,
    has_lost_a_log: bool,
    has_truncated: bool,
    has_discarded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Write(usize),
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
    Crash {
        broker: usize,
        loses_log: bool,
    },
    LogsAreCompared,
}

struct Rules {
    now: Instant,
    records: u8,
    faults: u8,
    /// How far the partition epoch may rise.
    changes: i32,
    /// Off only to show that the check can fail.
    distrusts_after_crash: bool,
}

struct Around<'a> {
    world: &'a World,
    fenced: Option<usize>,
    has_logs: bool,
}

impl Surroundings for Around<'_> {
    fn state(&self, broker: NodeId) -> BrokerState {
        if self.fenced.map(node) == Some(broker) { BrokerState::Fenced } else { BrokerState::Active }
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
        (self.has_logs && view.partition.leader.is_none()).then_some(LogReport {
            start: Default::default(),
            leader_epoch,
            last_epoch,
            end: log.ends().end,
        })
    }

    fn has_failed(&self, _: NodeId) -> bool {
        false
    }

    fn allows_unclean_election(&self) -> bool {
        false
    }
}

impl World {
    fn decide(&mut self, fenced: Option<usize>, has_logs: bool, change: impl FnOnce(&mut Transition<'_>)) {
        let around = Around { world: self, fenced, has_logs };
        let mut transition = Transition::new(&self.controller.partition, &around);
        change(&mut transition);
        if let Some(next) = transition.reconcile() {
            self.controller.partition = Arc::new(next);
        }
    }

    fn holds_committed(&self, broker: NodeId) -> bool {
        self.brokers[broker.0 as usize].log.0.starts_with(&self.committed.0)
    }
}

impl Rules {
    /// Lets a leader commit and propose, as it does after every event.
    fn reconcile(&self, world: &mut World, id: usize, now: Instant) {
        let broker = &mut world.brokers[id];
        let Some(leader) = &mut broker.leader else { return };
        let mut peers = Peers::default();
        for other in BROKERS {
            let peer = peers.enter(node(other));
            (peer.epoch, peer.is_active, peer.fetched_at) = (broker.view.epochs[other], true, Some(now));
        }
        leader.log_changed(broker.log.ends(), self.now);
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
        match &mut broker.leader {
            Some(leader) if old.partition.leader_epoch == partition.leader_epoch => {
                leader.update(partition, self.now)
            }
            leader => {
                let (ends, mark) = (broker.log.ends(), Offset(broker.high_watermark as i64));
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
        let (rules, ends) = (leader.leader.as_mut().filter(|_| is_same_epoch)?, follower.log.ends());
        let is_electable = follower.view.partition.trusts(node(id));
        let standpoint = Standpoint { end: ends.end, is_electable, ..Standpoint::default() };
        let action = match follower::find_divergence(&leader.log, follower.log.last_epoch(), ends.end) {
            Some(divergence) => {
                let point = follower::truncation_point(&follower.log, divergence);
                Some(follower::on_divergence(&standpoint, point, is_unfit))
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
        follower.high_watermark = follower::high_watermark(own, leaders, follower.log.ends().end).0 as usize;
        self.reconcile(world, source, self.now);
        Some(())
    }

    fn carry_out(&self, world: &mut World, id: usize, action: Action, is_unfit: bool) {
        let broker = &mut world.brokers[id];
        match action {
            Action::Truncate(point) if !is_unfit => {
                broker.log.0.truncate(point.0 as usize);
                world.has_truncated = true;
            }
            // At worst, the damage reaches back to the first record.
            Action::Truncate(_) | Action::StartOver | Action::Discard(_) => {
                broker.log = Log::default();
                broker.high_watermark = 0;
                world.has_lost_a_log |= is_unfit;
                world.has_discarded = true;
            }
            Action::LeaveIsr => {
                world.decide(None, false, |next| next.distrust(node(id)));
                self.learn(world, id);
            }
        }
        world.faults += u8::from(is_unfit);
    }

    fn fail(&self, world: &mut World, id: usize, is_crash: bool) {
        world.faults += 1;
        world.decide(Some(id), false, |next| {
            if is_crash && self.distrusts_after_crash {
                next.distrust(node(id));
            }
        });
        world.decide(None, false, |_| ());
    }
}

impl Model for Rules {
    type State = World;
    type Action = Event;

    fn init_states(&self) -> Vec<World> {
        let replicas = BROKERS.map(node).to_vec();
        let start = |isr: &[NodeId]| {
            let (replicas, isr, leader) = (replicas.clone(), isr.to_vec(), Some(node(0)));
            let partition = Arc::new(Partition { replicas, isr, leader, min_isr: 2, ..Partition::default() });
            let view = View { partition, epochs: Default::default() };
            let broker = Broker {
                view: view.clone(),
                log: Log::default(),
                high_watermark: 0,
                leader: None,
                sent: None,
                is_counted: false,
            };
            let mut world = World {
                controller: view,
                brokers: BROKERS.map(|_| broker.clone()),
                committed: Log::default(),
                written: 0,
                faults: 0,
                has_lost_a_log: false,
                has_truncated: false,
                has_discarded: false,
            };
            BROKERS.into_iter().for_each(|id| self.learn(&mut world, id));
            world
        };
        vec![start(&replicas), start(&replicas[..2])]
    }

    fn actions(&self, world: &World, events: &mut Vec<Event>) {
        let may_change = world.controller.partition.epoch.0 < self.changes;
        for (id, broker) in world.brokers.iter().enumerate() {
            let (leads, may_fail) = (broker.leader.is_some(), may_change && world.faults < self.faults);
            let is_in_old_epoch =
                broker.view.partition.leader_epoch != world.controller.partition.leader_epoch;
            let possible = [
                (leads && world.written < self.records, Event::Write(id)),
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
                (may_fail, Event::Crash { broker: id, loses_log: false }),
                // With min.insync.replicas=2, one replica may lose its data.
                (may_fail && !world.has_lost_a_log, Event::Crash { broker: id, loses_log: true }),
            ];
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
            Event::Fetch(id) => self.fetch(&mut world, id, false)?,
            Event::FetchWithUnfitLog(id) => self.fetch(&mut world, id, true)?,
            Event::LagLimitPasses(id) => self.reconcile(&mut world, id, self.now + LIMITS.lag * 2),
            Event::ProposalArrives(id) => {
                let proposal = world.brokers[id].sent.clone()?;
                world.decide(None, false, |next| _ = next.consider(&proposal.change));
            }
            Event::MetadataArrives(id) => self.learn(&mut world, id),
            Event::Stall(id) => self.fail(&mut world, id, false),
            Event::Crash { broker: id, loses_log } => {
                let broker = &mut world.brokers[id];
                (broker.leader, broker.high_watermark, broker.sent) = (None, 0, None);
                if loses_log {
                    (broker.log, world.has_lost_a_log) = (Log::default(), true);
                }
                world.controller.epochs[id] = world.controller.epochs[id].next();
                self.fail(&mut world, id, true);
                self.learn(&mut world, id);
            }
            Event::LogsAreCompared => world.decide(None, true, |_| ()),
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
                BROKERS.into_iter().any(|id| world.holds_committed(node(id)))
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
            Property::sometimes("the ISR elects", |_, world| elected(world, Election::InSync)),
            Property::sometimes("the ELR elects", |_, world| elected(world, Election::Eligible)),
            Property::sometimes("the logs elect", |_, world| elected(world, Election::MostComplete)),
        ]
    }
}

const ELECTABLE_ARE_COMPLETE: &str = "every member of the ISR and the ELR holds every commit";

/// `HIGHWATER_MODEL=records,faults,changes` widens the bounds.
fn rules(usual: &str) -> Rules {
    let bounds = std::env::var("HIGHWATER_MODEL").unwrap_or_else(|_| usual.into());
    let bounds: Vec<u8> = bounds.split(',').map(|it| it.parse().unwrap()).collect();
    let (records, faults, changes) = (bounds[0], bounds[1], bounds[2].into());
    Rules { now: wire::platform::now(), records, faults, changes, distrusts_after_crash: true }
}

#[test]
fn no_order_of_events_loses_a_commit() {
    // It takes two records for two logs to differ at one offset.
    for bounds in ["1,2,3", "2,2,2"] {
        let checker = rules(bounds).checker().threads(2).spawn_dfs().join();
        println!("{} states", checker.unique_state_count());
        checker.assert_properties();
    }
}

#[test]
fn the_model_finds_the_loss_when_a_crashed_replica_stays_trusted() {
    let broken = Rules { distrusts_after_crash: false, ..rules("1,2,3") };
    let finish = stateright::HasDiscoveries::AnyOf([ELECTABLE_ARE_COMPLETE].into());
    broken.checker().finish_when(finish).spawn_bfs().join().assert_any_discovery(ELECTABLE_ARE_COMPLETE);
}
