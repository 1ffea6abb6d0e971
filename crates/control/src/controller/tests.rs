mod bounds;
mod deletion;
mod impairments;
mod members;
mod moves;
mod plans;
mod tiering;

use std::collections::BTreeSet;

use cluster::config::Sources;
use cluster::metadata::{BrokerState, Election, Image, Partition};
use wire::peer::*;
use wire::{ErrorCode, LeaderEpoch, Offset, Uuid};

use super::*;

const FIRST: PartitionId = PartitionId { topic: TopicId(Uuid(1)), index: 0 };

struct Cluster {
    controller: Controller,
    image: Image,
    now: Instant,
    /// The brokers that send heartbeats.
    running: BTreeMap<i32, Wish>,
    /// What those heartbeats carry, by sender.
    complaints: Vec<(i32, Complaint)>,
}

fn ids(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|id| id.0).collect()
}

impl Cluster {
    /// Brokers are numbered from 1, one for each letter, which names its rack.
    fn new(racks: &str) -> Self {
        let (mut image, now) = (Image::default(), wire::platform::now());
        image.cluster.format = cluster::metadata::FORMAT;
        let controller = Controller::new(NodeConfig::load(&Sources::default()).unwrap().0, &image, now);
        let mut cluster = Self { controller, image, now, running: BTreeMap::new(), complaints: Vec::new() };
        for (id, rack) in (1..).zip(racks.chars()) {
            cluster.register(id, |it| it.rack = Some(rack.into())).unwrap();
        }
        cluster
    }

    /// Three brokers, and one partition on 1, 2 and 3.
    fn with_partition() -> Self {
        let mut cluster = Self::new("abc");
        let topic = NewTopic { assignments: vec![(1..=3).map(NodeId).collect()], ..new_topic(-1, -1) };
        assert_eq!(cluster.administer(Change::CreateTopic(topic)), ErrorCode::NONE);
        cluster
    }

    fn decide<T>(&mut self, rules: impl FnOnce(&mut Controller, &mut Draft, Instant) -> T) -> T {
        let mut draft = Draft::new(self.image.clone(), 0);
        let answer = rules(&mut self.controller, &mut draft, self.now);
        assert!(draft.finish().is_none_or(|(batch, _)| self.image.replay(batch)));
        answer
    }

    fn register(&mut self, id: i32, adjust: impl FnOnce(&mut RegisterRequest)) -> Result<(), ErrorCode> {
        let (node, incarnation) = (NodeId(id), Uuid(self.image.version.into()));
        let mut request =
            RegisterRequest { node, incarnation, replaces: self.image.epoch_of(node), ..Default::default() };
        request.format = self.image.cluster.format;
        adjust(&mut request);
        self.decide(|controller, draft, now| controller.register(draft, &request, now))
            .map_err(|it| it.code)?;
        self.running.insert(id, Wish::Serve);
        self.pass(100);
        Ok(())
    }

    fn crash_and_restart(&mut self, id: i32) {
        self.register(id, |_| ()).unwrap();
    }

    fn pass(&mut self, ms: u64) {
        for _ in 0..ms / 100 {
            self.now += Duration::from_millis(100);
            for (&id, &wish) in &self.running {
                let (node, version) = (NodeId(id), self.image.version);
                let complaints = self.complaints.iter().filter(|it| it.0 == id).map(|it| it.1).collect();
                let request = HeartbeatRequest {
                    node,
                    epoch: self.image.epoch_of(node).unwrap(),
                    version,
                    wish,
                    complaints,
                };
                self.controller.heartbeat(&self.image, &request, self.now).unwrap();
            }
            self.decide(|controller, draft, now| controller.tick(draft, now));
        }
    }

    fn silence(&mut self, brokers: &[i32]) {
        self.running.retain(|id, _| !brokers.contains(id));
        self.pass(2100);
    }

    fn administer(&mut self, change: Change) -> ErrorCode {
        let request = AdministerRequest { changes: vec![change], validate_only: false };
        self.decide(|controller, draft, _| controller.administer(draft, &request, &Voters::default()))[0]
            .error_code
    }

    fn configure(&mut self, name: &str, value: &str) -> ErrorCode {
        let edits = vec![(name.into(), Edit::Set(value.into()))];
        self.administer(Change::Configure(Configuration {
            subject: Subject::Topic("orders".into()),
            replaces_all: false,
            edits,
        }))
    }

    fn report(&mut self, id: i32, fill: impl FnOnce(&mut AlterPartitionsRequest)) {
        let node = NodeId(id);
        let mut request =
            AlterPartitionsRequest { node, epoch: self.image.epoch_of(node).unwrap(), ..Default::default() };
        fill(&mut request);
        assert_eq!(
            self.decide(|controller, draft, _| controller.alter_partitions(draft, &request)),
            ErrorCode::NONE
        );
    }

    fn propose(&mut self, id: i32, change: Proposed) {
        let proposal = Proposal { epoch: self.partition().epoch, change, reason: String::new() };
        self.report(id, |it| it.proposals = vec![(FIRST, proposal)]);
    }

    fn report_log(&mut self, id: i32, last_epoch: i32, end: i64) {
        let (leader_epoch, last_epoch) = (self.partition().leader_epoch, Some(LeaderEpoch(last_epoch)));
        self.report(id, |it| {
            it.logs =
                vec![(FIRST, LogReport { leader_epoch, last_epoch, end: Offset(end), start: Offset(0) })]
        });
    }

    fn partition(&self) -> &Partition {
        &self.image.partitions[&FIRST]
    }

    /// The leader, the ISR and the ELR.
    fn roles(&self) -> (Option<i32>, Vec<i32>, Vec<i32>) {
        let partition = self.partition();
        (partition.leader.map(|id| id.0), ids(&partition.isr), ids(&partition.elr))
    }
}

fn new_topic(partitions: i32, replication_factor: i16) -> NewTopic {
    NewTopic { id: FIRST.topic, name: "orders".into(), partitions, replication_factor, ..NewTopic::default() }
}

#[test]
fn a_refused_port_fences_at_once_and_silence_only_after_a_session() {
    let mut cluster = Cluster::with_partition();
    cluster.running.retain(|&id, _| id == 3);
    cluster.pass(100);
    cluster.controller.refused(&cluster.image, &cluster.image.brokers[&NodeId(1)], cluster.now);
    cluster.pass(1800);
    assert_eq!(cluster.roles(), (Some(2), vec![2, 3], vec![]));
    cluster.pass(200);
    assert_eq!(cluster.roles(), (Some(3), vec![3], vec![2]));
}

#[test]
fn a_controller_that_was_paused_fences_nobody_for_that_time() {
    let mut cluster = Cluster::with_partition();
    cluster.now += Duration::from_secs(60);
    cluster.decide(|controller, draft, now| controller.tick(draft, now));
    assert_eq!(cluster.roles(), (Some(1), vec![1, 2, 3], vec![]));
}

#[test]
fn the_last_replica_standing_loses_its_place_to_the_elr_when_it_crashes() {
    let mut cluster = Cluster::with_partition();
    cluster.silence(&[3]);
    cluster.silence(&[2]);
    cluster.crash_and_restart(1);
    assert_eq!(cluster.roles(), (None, vec![], vec![2]));
    cluster.running.insert(2, Wish::Serve);
    cluster.pass(100);
    assert_eq!(
        (cluster.roles(), cluster.partition().election),
        ((Some(2), vec![2], vec![]), Election::Eligible)
    );
}

#[test]
fn a_clean_stop_keeps_a_replica_eligible_unless_its_log_has_changed() {
    for (changed, leader) in [(vec![], Some(1)), (vec![FIRST], None)] {
        let mut cluster = Cluster::with_partition();
        cluster.silence(&[1, 2, 3]);
        cluster.register(1, |it| (it.clean_epoch, it.changed) = (it.replaces, changed)).unwrap();
        assert_eq!(cluster.roles().0, leader);
    }
}

#[test]
fn after_all_have_crashed_the_most_complete_log_wins_once_all_have_answered() {
    let mut cluster = Cluster::with_partition();
    cluster.silence(&[1, 2, 3]);
    (1..=3).for_each(|id| cluster.crash_and_restart(id));
    cluster.report_log(1, 0, 900);
    cluster.report_log(2, 1, 20);
    assert_eq!(cluster.roles().0, None);
    cluster.report_log(3, 1, 10);
    assert_eq!((cluster.roles().0, cluster.partition().election), (Some(2), Election::MostComplete));
}

#[test]
fn a_log_start_that_an_election_found_outlasts_the_next_but_never_passes_the_winners_end() {
    let mut cluster = Cluster::with_partition();
    let mut elect = |start_of_second, end| {
        cluster.silence(&[1, 2, 3]);
        (1..=3).for_each(|id| cluster.crash_and_restart(id));
        let log = LogReport {
            leader_epoch: cluster.partition().leader_epoch,
            last_epoch: Some(LeaderEpoch(0)),
            end: Offset(end),
            start: Offset(0),
        };
        let second = LogReport { start: Offset(start_of_second), end: Offset(end - 1), ..log };
        for (id, log) in [(1, log), (2, second), (3, log)] {
            cluster.report(id, |it| it.logs = vec![(FIRST, log)]);
        }
        assert_eq!(cluster.partition().election, Election::MostComplete);
        cluster.partition().least_start
    };
    assert_eq!(elect(50, 100), Offset(50));
    assert_eq!(elect(0, 100), Offset(50));
    assert_eq!(elect(0, 30), Offset(30));
}

#[test]
fn an_unclean_election_needs_the_setting_and_takes_the_most_complete_living_log() {
    let mut cluster = Cluster::with_partition();
    cluster.configure("min.insync.replicas", "1");
    cluster.propose(1, Proposed::Shrink(vec![NodeId(2), NodeId(3)]));
    cluster.silence(&[1]);
    cluster.report_log(2, 0, 5);
    cluster.report_log(3, 0, 6);
    assert_eq!(cluster.roles(), (None, vec![], vec![1]));
    cluster.configure("unclean.leader.election.enable", "true");
    assert_eq!(
        (cluster.roles(), cluster.partition().election),
        ((Some(3), vec![3], vec![]), Election::Unclean)
    );
}

#[test]
fn a_replica_whose_disk_has_failed_does_not_hold_up_an_unclean_election() {
    let mut cluster = Cluster::with_partition();
    cluster.configure("min.insync.replicas", "1");
    cluster.configure("unclean.leader.election.enable", "true");
    cluster.propose(1, Proposed::Shrink(vec![NodeId(2), NodeId(3)]));
    cluster.silence(&[1]);
    cluster.report_log(3, 0, 6);
    assert_eq!(cluster.roles().0, None);
    cluster.report(2, |it| it.leaves_isr_and_elr = vec![FIRST]);
    assert_eq!(cluster.roles().0, Some(3));
}

#[test]
fn a_leader_resigns_in_favour_of_the_isr_or_else_of_the_elr() {
    let mut cluster = Cluster::with_partition();
    for (leader, roles) in [
        (1, (Some(2), vec![2, 3], vec![])),
        (2, (Some(3), vec![3], vec![2])),
        (3, (Some(2), vec![2], vec![3])),
    ] {
        cluster.propose(leader, Proposed::Resign);
        assert_eq!(cluster.roles(), roles);
    }
}

#[test]
fn a_leader_does_not_resign_for_a_follower_that_is_dying() {
    let mut cluster = Cluster::with_partition();
    cluster.running.remove(&2);
    cluster.pass(1500);
    cluster.propose(1, Proposed::Resign);
    assert_eq!(cluster.roles(), (Some(1), vec![1, 2, 3], vec![]));
}

#[test]
fn a_refused_proposal_moves_the_epoch_so_that_no_late_copy_is_accepted() {
    let mut cluster = Cluster::with_partition();
    let caught_up = Proposed::Expand(vec![(NodeId(3), cluster.image.epoch_of(NodeId(3)).unwrap())]);
    cluster.crash_and_restart(3);
    let before = cluster.partition().epoch;
    cluster.propose(1, caught_up);
    assert_eq!((cluster.roles().1, cluster.partition().epoch), (vec![1, 2], before.next()));
    cluster.propose(2, Proposed::Shrink(vec![NodeId(1)]));
    assert_eq!(cluster.partition().epoch, before.next(), "only the leader proposes");
}

#[test]
fn lowering_min_isr_empties_the_elr_in_the_same_record() {
    let mut cluster = Cluster::with_partition();
    cluster.silence(&[2, 3]);
    assert_eq!(cluster.roles(), (Some(1), vec![1], vec![2, 3]));
    assert_eq!(cluster.configure("min.insync.replicas", "1"), ErrorCode::NONE);
    assert_eq!((cluster.roles(), cluster.partition().min_isr), ((Some(1), vec![1], vec![]), 1));
}

#[test]
fn a_stopping_broker_is_let_go_only_when_it_has_handed_over() {
    let mut cluster = Cluster::with_partition();
    cluster.running.insert(1, Wish::Stop);
    cluster.pass(5000);
    assert_eq!(
        (cluster.image.state_of(NodeId(1)), cluster.partition().successor),
        (BrokerState::Stopping, Some(NodeId(2)))
    );
    cluster.propose(1, Proposed::HandOver(NodeId(2)));
    cluster.pass(200);
    assert_eq!(
        (cluster.image.state_of(NodeId(1)), cluster.roles()),
        (BrokerState::Fenced, (Some(2), vec![2, 3], vec![]))
    );
}

#[test]
fn a_node_id_is_taken_over_only_from_the_same_directory_or_from_the_dead() {
    let mut cluster = Cluster::with_partition();
    let elsewhere = |it: &mut RegisterRequest| it.directory = Uuid(9);
    assert_eq!(cluster.register(1, elsewhere), Err(ErrorCode::DUPLICATE_BROKER_REGISTRATION));
    assert_eq!(cluster.register(1, |it| it.replaces = None), Err(ErrorCode::STALE_BROKER_EPOCH));
    cluster.silence(&[1]);
    assert_eq!(cluster.register(1, elsewhere), Ok(()));
}

#[test]
fn replicas_are_spread_over_racks_and_leaders_over_brokers() {
    for racks in ["abc", "aabbcc", "aaaabc", "abcde"] {
        let mut cluster = Cluster::new(racks);
        cluster.administer(Change::CreateTopic(new_topic(60, -1)));
        let mut leaders = BTreeMap::new();
        for partition in cluster.image.partitions.values() {
            let used: BTreeSet<_> =
                partition.replicas.iter().map(|id| &cluster.image.brokers[id].rack).collect();
            assert_eq!((partition.replicas.len(), used.len(), partition.min_isr), (3, 3, 2), "{racks}");
            *leaders.entry(partition.leader).or_insert(0) += 1;
        }
        assert_eq!(leaders.into_values().collect::<Vec<_>>(), vec![60 / racks.len(); racks.len()]);
    }
}

#[test]
fn a_broker_that_is_down_still_gets_its_copy_but_no_leadership() {
    let mut cluster = Cluster::new("abc");
    cluster.silence(&[1]);
    cluster.administer(Change::CreateTopic(new_topic(1, -1)));
    assert_eq!((cluster.partition().replicas.len(), cluster.roles()), (3, (Some(2), vec![2, 3], vec![])));
}

#[test]
fn names_that_differ_only_in_dots_and_underscores_collide() {
    let mut cluster = Cluster::new("abc");
    let names = ["a.b_c", "a_b.c", "a.b.d", "ab", "_x", ".x"];
    let codes = (1..).zip(names).map(|(id, name)| {
        cluster.administer(Change::CreateTopic(NewTopic {
            id: TopicId(Uuid(id)),
            name: name.into(),
            ..new_topic(1, 3)
        }))
    });
    let refused: Vec<_> =
        codes.zip(names).filter(|(code, _)| code.is_error()).map(|(_, name)| name).collect();
    assert_eq!(refused, ["a_b.c", ".x"]);
}

#[test]
fn an_impossible_topic_is_refused_and_leaves_nothing() {
    let mut cluster = Cluster::new("abc");
    let assigned = |ids: &[i32]| NewTopic {
        assignments: vec![ids.iter().copied().map(NodeId).collect()],
        ..new_topic(-1, -1)
    };
    for (topic, code) in [
        (new_topic(0, 3), ErrorCode::INVALID_PARTITIONS),
        (new_topic(1, 4), ErrorCode::INVALID_REPLICATION_FACTOR),
        (NewTopic { name: "no spaces".into(), ..new_topic(1, 3) }, ErrorCode::INVALID_TOPIC_EXCEPTION),
        (
            NewTopic { settings: [("retention".into(), "1".into())].into(), ..new_topic(1, 3) },
            ErrorCode::INVALID_CONFIG,
        ),
        (assigned(&[1, 1]), ErrorCode::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[1, 9]), ErrorCode::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[]), ErrorCode::INVALID_REPLICA_ASSIGNMENT),
    ] {
        assert_eq!(cluster.administer(Change::CreateTopic(topic.clone())), code, "{topic:?}");
    }
    assert!(cluster.image.topics.is_empty() && cluster.image.partitions.is_empty());
}
