//! Checks every order of events between a source partition and its copy, within bounds, against the production rules for
//! lineages and for consumers that bring the source's leader epochs. docs/testing.md says what it leaves out.

use cluster::metadata::{BrokerState, Lineage, Partition};
use control::controller::election::{Surroundings, Transition};
use highwater_broker::replication::rules::follower::{Epochs, find_divergence};
use highwater_broker::replication::rules::foreign::consumers_divergence;
use stateright::{Checker, Model, Property};
use wire::mirror::CopyPoint;
use wire::peer::{LogReport, Proposed};
use wire::{BrokerEpoch, LeaderEpoch, NodeId, Offset};

const IS_A_PREFIX: &str = "a leader that has matched the source holds a prefix of it";
const GOES_ON: &str =
    "a consumer from the source is sent back only if the promoted copy lacks what it has read";
const HEEDS_THE_LEADER: &str = "a consumer from the source has seen no epoch above the copy's";

/// The source's leader epoch in which it was written, and a number that no other record has.
type Record = (LeaderEpoch, u8);

/// Each record comes with the leader epoch that it has in this log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Log(Vec<(LeaderEpoch, Record)>);

impl Log {
    fn end(&self) -> Offset {
        Offset(self.0.len() as i64)
    }

    fn records(&self) -> Vec<Record> {
        self.0.iter().map(|&(_, record)| record).collect()
    }
}

impl Epochs for Log {
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Offset) {
        let end = self.0.partition_point(|entry| entry.0 <= epoch);
        (self.0[..end].last().map(|entry| entry.0), Offset(end as i64))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    source: Log,
    source_epoch: LeaderEpoch,
    partition: Partition,
    replicas: [Log; 2],
    /// The copy's leader has compared its log with that of the source's present leader.
    has_matched: bool,
    writes: u8,
    source_elections: u8,
    elections: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Write,
    /// The new leader has this many records, and its epoch is this much higher.
    SourceElects(usize, i32),
    /// The other replica leads, whatever it holds.
    CopyElects,
    /// The leader cuts off void records, or compares its log with the source's, or copies a record.
    LeaderActs,
    FollowerFetches,
    Promote,
}

#[derive(Clone, Copy)]
struct Rules {
    /// The most writes, elections on the source, and elections on the copy.
    bounds: (u8, u8, u8),
    cuts_void_records: bool,
    knows_foreign_epochs: bool,
}

const RULES: Rules = Rules { bounds: (3, 2, 3), cuts_void_records: true, knows_foreign_epochs: true };

struct AllWell;

impl Surroundings for AllWell {
    fn state(&self, _: NodeId) -> BrokerState {
        BrokerState::Active
    }

    fn epoch(&self, _: NodeId) -> Option<BrokerEpoch> {
        None
    }

    fn is_fresh(&self, _: NodeId) -> bool {
        true
    }

    fn log(&self, _: NodeId) -> Option<LogReport> {
        None
    }

    fn has_failed(&self, _: NodeId) -> bool {
        false
    }

    fn allows_unclean_election(&self) -> bool {
        false
    }

    fn tracks_syncs(&self) -> bool {
        true
    }

    fn min_isr_on(&self, _: &[NodeId]) -> u16 {
        1
    }
}

impl World {
    fn leader(&self) -> usize {
        self.partition.leader.unwrap().0 as usize
    }

    fn log(&self) -> &Log {
        &self.replicas[self.leader()]
    }

    fn void_from(&self, rules: &Rules) -> Option<Offset> {
        let end_before = |epoch: LeaderEpoch| {
            let (earlier, end) = self.log().end_of_epoch(LeaderEpoch(epoch.0 - 1));
            earlier.map(|_| end)
        };
        self.partition
            .lineage
            .void_from(end_before)
            .map(|stretch| stretch.from)
            .filter(|_| rules.cuts_void_records)
    }

    /// A new leader epoch starts a new copier.
    fn decide(&mut self, change: impl FnOnce(&mut Transition)) {
        let mut transition = Transition::new(&self.partition, &AllWell);
        change(&mut transition);
        let next = transition.reconcile().unwrap();
        self.has_matched &= next.leader_epoch == self.partition.leader_epoch;
        self.partition = Partition { epoch: Default::default(), ..next };
    }

    fn match_source(&mut self) {
        let (lineage, mut shared) = (&self.partition.lineage, self.log().end());
        while let Some(asked) = lineage.epoch_to_ask(shared) {
            let (found, end) = self.source.end_of_epoch(asked);
            let lower = lineage.shared_end(shared, (found.unwrap_or(asked), end));
            if std::mem::replace(&mut shared, lower) == lower {
                break;
            }
        }
        match shared == self.log().end() {
            true => self.has_matched = true,
            false => self.decide(|it| it.consider(&Proposed::Cut(shared)).unwrap()),
        }
    }

    fn copy_a_record(&mut self) -> Option<()> {
        let from = self.log().end();
        let &(_, record) = self.source.0.get(from.0 as usize)?;
        let point = CopyPoint {
            from,
            source_epoch: Some(record.0),
            source_leader_epoch: Some(self.source_epoch),
            level_ms: 0,
        };
        match self.partition.lineage.covers(&point, from + 1) {
            true => self.replicas[self.leader()].0.push((self.partition.leader_epoch, record)),
            false => self.decide(|it| it.consider(&Proposed::Copy(point)).unwrap()),
        }
        Some(())
    }

    /// Each consumer that has read the source up to some record: its position, and that record.
    fn consumers(&self) -> impl Iterator<Item = (Offset, Record)> {
        (1..).map(Offset).zip(self.source.records())
    }
}

impl Model for Rules {
    type State = World;
    type Action = Event;

    fn init_states(&self) -> Vec<World> {
        let (replicas, leader_epoch) = (vec![NodeId(0), NodeId(1)], Lineage::epoch_above(LeaderEpoch(0)));
        let lineage = Lineage { foreign_to: leader_epoch, ..Lineage::default() };
        let leader = Some(NodeId(0));
        let partition = Partition {
            isr: replicas.clone(),
            replicas,
            leader,
            leader_epoch,
            lineage,
            min_isr: 1,
            ..Partition::default()
        };
        let (source, replicas) = Default::default();
        let (source_epoch, has_matched) = (LeaderEpoch(0), false);
        vec![World {
            source,
            source_epoch,
            partition,
            replicas,
            has_matched,
            writes: 0,
            source_elections: 0,
            elections: 0,
        }]
    }

    fn actions(&self, world: &World, events: &mut Vec<Event>) {
        let (writes, source_elections, elections) = self.bounds;
        events.extend([Event::LeaderActs, Event::FollowerFetches]);
        events.extend((world.elections < elections).then_some(Event::CopyElects));
        if world.partition.lineage.is_copy() {
            events.push(Event::Promote);
            events.extend((world.writes < writes).then_some(Event::Write));
            // The second step takes the source past the epochs that the copy has left to it.
            for step in [1, 200_000].into_iter().filter(|_| world.source_elections < source_elections) {
                events.extend((0..=world.source.0.len()).map(|kept| Event::SourceElects(kept, step)));
            }
        }
    }

    fn next_state(&self, world: &World, event: Event) -> Option<World> {
        let (mut next, leader, void_from) = (world.clone(), world.leader(), world.void_from(self));
        match event {
            Event::Write => {
                next.source.0.push((world.source_epoch, (world.source_epoch, world.writes)));
                next.writes += 1;
            }
            Event::SourceElects(kept, step) => {
                next.source.0.truncate(kept);
                (next.source_epoch, next.has_matched) = (LeaderEpoch(world.source_epoch.0 + step), false);
                next.source_elections += 1;
            }
            Event::CopyElects => {
                next.decide(|it| it.consider(&Proposed::HandOver(NodeId(1 - leader as i32))).unwrap());
                next.elections += 1;
            }
            Event::LeaderActs => match void_from {
                Some(from) => next.replicas[leader].0.truncate(from.0 as usize),
                None if !world.partition.lineage.is_copy() => return None,
                None if world.has_matched => next.copy_a_record()?,
                None => next.match_source(),
            },
            Event::FollowerFetches => {
                void_from.is_none().then_some(())?;
                let (ours, theirs) = (&mut next.replicas[1 - leader].0, &world.log().0);
                // Replication knows a record only by its offset and its epoch in this log.
                let shared = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours.0 == theirs.0).count();
                if shared < ours.len() { ours.truncate(shared) } else { ours.push(*theirs.get(shared)?) }
            }
            Event::Promote => next.decide(|it| it.promote(Offset(0), 0)),
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::<Self>::always(IS_A_PREFIX, |_, world| {
                !world.has_matched || world.source.records().starts_with(&world.log().records())
            }),
            Property::<Self>::always(GOES_ON, |rules, world| {
                let (log, lineage) = (world.log(), &world.partition.lineage);
                let is_known = |&(_, record): &(Offset, Record)| {
                    record.0 < lineage.foreign_to || log.records().contains(&record)
                };
                world.consumers().filter(is_known).all(|(position, (epoch, _))| {
                    let divergence = match rules.knows_foreign_epochs {
                        true => consumers_divergence(log, lineage, Some(epoch), position),
                        false => find_divergence(log, Some(epoch), position),
                    };
                    divergence.is_some() == (!lineage.is_copy() && position > log.end())
                })
            }),
            Property::<Self>::always(HEEDS_THE_LEADER, |_, world| {
                world.log().records().iter().all(|record| record.0 < world.partition.leader_epoch)
            }),
            Property::<Self>::sometimes("a leader holds void records", |rules, world| {
                world.void_from(rules).is_some()
            }),
            Property::<Self>::sometimes("the copy's epochs make way", |_, world| {
                world.partition.lineage.foreign_to > Lineage::epoch_above(LeaderEpoch(0))
                    && world.log().end() > Offset(0)
            }),
        ]
    }
}

#[test]
fn no_order_of_events_lets_a_copy_differ_or_sends_a_consumer_back() {
    let checker = RULES.checker().threads(2).spawn_dfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn the_model_finds_the_fault_when_a_rule_is_left_out() {
    let breaks = [
        (Rules { cuts_void_records: false, ..RULES }, IS_A_PREFIX),
        (Rules { knows_foreign_epochs: false, ..RULES }, GOES_ON),
    ];
    for (rules, invariant) in breaks {
        let is_found = stateright::HasDiscoveries::AnyOf([invariant].into());
        rules.checker().finish_when(is_found).spawn_bfs().join().assert_any_discovery(invariant);
    }
}
