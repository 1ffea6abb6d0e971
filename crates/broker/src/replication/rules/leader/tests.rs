use wire::PartitionEpoch;

use super::*;

const A: NodeId = NodeId(1);
const B: NodeId = NodeId(2);
const C: NodeId = NodeId(3);
const LIMITS: Limits = Limits { lag: Duration::from_secs(30), session: Duration::from_secs(2) };

/// A leads B and C, with `min.insync.replicas=2`.
struct Story {
    leader: Leader,
    peers: Peers,
    now: Instant,
}

impl Story {
    fn new(isr: &[NodeId], end: i64, high_watermark: i64) -> Self {
        let (replicas, isr) = (vec![A, B, C], isr.to_vec());
        let partition = Partition { replicas, leader: Some(A), isr, min_isr: 2, ..Partition::default() };
        let (mut peers, now) = (Peers::default(), wire::platform::now());
        for id in [A, B, C] {
            peers.enter(id).is_active = true;
        }
        let mut leader = Leader::new(Arc::new(partition), unsynced(end), Offset(high_watermark), LIMITS, now);
        leader.durability = Durability::Cached;
        Self { leader, peers, now }
    }

    fn append(&mut self, records: i64) {
        self.leader.log_changed(unsynced(self.leader.log.end.0 + records), self.now);
    }

    fn fetch(&mut self, follower: NodeId, end: i64) {
        self.peers.enter(follower).fetched_at = Some(self.now);
        self.leader.acknowledge(follower, self.peers.get(follower).epoch, unsynced(end), self.now);
    }

    fn by_default(isr: &[NodeId], end: i64, high_watermark: i64) -> Self {
        let mut story = Self::new(isr, end, high_watermark);
        story.leader.durability = Durability::default();
        story
    }

    /// The replica holds the leader's whole log, and has synced this much of it.
    fn sync(&mut self, id: NodeId, synced: i64) {
        let ends = Ends { end: self.leader.log.end, synced: Offset(synced) };
        match id {
            A => self.leader.log_changed(ends, self.now),
            _ => self.leader.acknowledge(id, BrokerEpoch(0), ends, self.now),
        }
    }

    /// Time passes while these followers keep their connections alive.
    fn wait(&mut self, seconds: u64, heard: &[NodeId]) {
        self.now += Duration::from_secs(seconds);
        heard.iter().for_each(|&id| self.peers.enter(id).fetched_at = Some(self.now));
    }

    fn controller_commits(&mut self, change: impl FnOnce(&mut Partition)) {
        let mut partition = Partition::clone(&self.leader.partition);
        partition.epoch = partition.epoch.next();
        change(&mut partition);
        self.leader.update(Arc::new(partition), self.now);
    }

    fn high_watermark(&mut self) -> i64 {
        self.leader.advance(&self.peers, self.now).0
    }

    fn proposal(&mut self) -> Option<Proposed> {
        self.leader.propose(&self.peers, self.now).map(|it| it.change.clone())
    }

    fn refusal(&self, awaits_commit: bool) -> Option<ErrorCode> {
        self.leader.admit(awaits_commit, &self.peers, self.now).err().map(|it| it.code)
    }
}

fn unsynced(end: i64) -> Ends {
    Ends { end: Offset(end), synced: Offset(0) }
}

fn expand(id: NodeId) -> Option<Proposed> {
    Some(Proposed::Expand(vec![(id, BrokerEpoch(0))]))
}

#[test]
fn a_commit_needs_the_whole_isr_and_not_a_majority() {
    let mut story = Story::new(&[A, B, C], 0, 0);
    story.append(10);
    story.fetch(B, 10);
    assert_eq!(story.high_watermark(), 0);
    story.fetch(C, 7);
    assert_eq!(story.high_watermark(), 7);
}

#[test]
fn under_min_isr_nothing_commits_and_only_acks_all_is_refused() {
    let mut story = Story::new(&[A], 0, 0);
    assert_eq!((story.refusal(true), story.refusal(false)), (Some(ErrorCode::NOT_ENOUGH_REPLICAS), None));
    story.append(10);
    story.fetch(B, 10);
    assert_eq!((story.proposal(), story.high_watermark()), (expand(B), 0));
    story.controller_commits(|it| it.isr = vec![A, B]);
    assert_eq!(story.high_watermark(), 10);
}

#[test]
fn a_follower_is_waited_for_until_its_removal_is_committed() {
    let mut story = Story::new(&[A, B, C], 0, 0);
    story.append(10);
    story.fetch(B, 10);
    story.wait(30, &[B, C]);
    assert_eq!(story.proposal(), None);
    story.wait(1, &[B, C]);
    assert_eq!((story.proposal(), story.high_watermark()), (Some(Proposed::Shrink(vec![C])), 0));
    story.controller_commits(|it| it.isr = vec![A, B]);
    assert_eq!((story.proposal(), story.high_watermark()), (None, 10));
}

#[test]
fn a_proposed_member_is_waited_for_until_the_partition_epoch_moves() {
    let mut story = Story::new(&[A, B], 10, 10);
    story.fetch(C, 10);
    assert_eq!(story.proposal(), expand(C));
    story.append(5);
    story.fetch(B, 15);
    story.wait(100, &[B]);
    assert_eq!((story.proposal(), story.high_watermark()), (expand(C), 10));
    story.controller_commits(|_refused| ());
    assert_eq!((story.proposal(), story.high_watermark()), (None, 15));
}

#[test]
fn a_follower_cannot_join_at_a_stale_high_watermark() {
    let mut story = Story::new(&[A, B], 100, 80);
    story.fetch(C, 80);
    assert_eq!(story.proposal(), None);
    assert!(!story.leader.knows_high_watermark());
    story.fetch(C, 100);
    assert_eq!(story.proposal(), expand(C));
}

#[test]
fn what_a_former_process_fetched_does_not_admit_its_successor() {
    let mut story = Story::new(&[A, B], 10, 10);
    story.fetch(C, 10);
    story.peers.enter(C).epoch = BrokerEpoch(7);
    assert_eq!(story.proposal(), None);
    story.fetch(C, 0);
    story.leader.acknowledge(C, BrokerEpoch(0), unsynced(10), story.now);
    assert_eq!((story.proposal(), story.leader.ends_of(C)), (None, Some(unsynced(0))));
}

#[test]
fn a_stopping_follower_neither_joins_nor_holds_the_watermark() {
    let mut story = Story::new(&[A, B], 10, 10);
    story.peers.enter(C).is_active = false;
    story.fetch(C, 10);
    story.append(5);
    story.fetch(B, 15);
    assert_eq!((story.proposal(), story.high_watermark()), (None, 15));
}

#[test]
fn neither_constant_writes_nor_idleness_look_like_lag() {
    let mut story = Story::new(&[A, B, C], 0, 0);
    for round in 0..100 {
        story.append(1);
        [B, C].into_iter().for_each(|id| story.fetch(id, round));
        story.wait(1, &[]);
        assert_eq!(story.proposal(), None);
    }
    [B, C].into_iter().for_each(|id| story.fetch(id, 100));
    story.wait(1000, &[B, C]);
    assert!(story.leader.is_at_rest(&story.peers, story.now));
    story.append(1);
    assert_eq!(story.proposal(), None);
}

#[test]
fn reaching_a_frozen_watermark_is_not_enough_to_join() {
    let mut story = Story::new(&[A], 10, 10);
    story.append(1000);
    story.fetch(B, 10);
    assert_eq!(story.proposal(), None);
    story.fetch(B, 1010);
    assert_eq!(story.proposal(), expand(B));
}

#[test]
fn a_follower_that_keeps_lagging_waits_longer_each_time() {
    let mut story = Story::new(&[A, B, C], 0, 0);
    let mut waits = Vec::new();
    for end in 1..=8 {
        story.append(1);
        story.fetch(B, end);
        story.wait(31, &[B, C]);
        assert_eq!(story.proposal(), Some(Proposed::Shrink(vec![C])));
        story.controller_commits(|it| it.isr = vec![A, B]);
        story.fetch(C, end);
        let since = story.now;
        while story.proposal() != expand(C) {
            story.wait(1, &[B, C]);
        }
        waits.push((story.now - since).as_secs());
        story.controller_commits(|it| it.isr = vec![A, B, C]);
    }
    assert_eq!(waits, [0, 1, 2, 4, 8, 16, 30, 30]);
}

#[test]
fn flush_messages_1_commits_only_what_every_member_has_synced() {
    let mut story = Story::new(&[A, B], 0, 0);
    story.leader.durability = Durability::AllSynced;
    story.append(10);
    story.leader.acknowledge(B, BrokerEpoch(0), Ends { end: Offset(10), synced: Offset(8) }, story.now);
    assert_eq!(story.high_watermark(), 0);
    story.leader.log_changed(Ends { end: Offset(10), synced: Offset(10) }, story.now);
    assert_eq!(story.high_watermark(), 8);
}

#[test]
fn a_handover_closes_the_partition_and_waits_for_the_successor() {
    let mut story = Story::new(&[A, B], 0, 0);
    story.append(10);
    story.controller_commits(|it| it.successor = Some(B));
    story.fetch(B, 9);
    assert_eq!((story.refusal(false), story.proposal()), (Some(ErrorCode::NOT_LEADER_OR_FOLLOWER), None));
    story.fetch(B, 10);
    assert_eq!((story.high_watermark(), story.proposal()), (10, Some(Proposed::HandOver(B))));
    assert_eq!(story.leader.pending.as_ref().unwrap().epoch, PartitionEpoch(1));
}

#[test]
fn a_late_successor_is_passed_over_and_only_a_stopping_leader_gives_way_regardless() {
    for (is_stopping, winner) in [(false, A), (true, C)] {
        let mut story = Story::new(&[A, B, C], 10, 0);
        story.peers.enter(A).is_active = !is_stopping;
        story.controller_commits(|it| it.successor = Some(B));
        story.fetch(B, 3);
        story.fetch(C, 8);
        story.wait(3, &[B, C]);
        assert_eq!(story.proposal(), Some(Proposed::HandOver(winner)));
    }
}

#[test]
fn a_leader_that_hears_nobody_refuses_writes_and_then_resigns() {
    let mut story = Story::new(&[A, B, C], 0, 0);
    story.wait(5, &[B]);
    assert_eq!((story.refusal(true), story.proposal()), (None, None));
    story.wait(3, &[]);
    assert_eq!((story.refusal(true), story.proposal()), (Some(ErrorCode::NOT_ENOUGH_REPLICAS), None));
    story.wait(2, &[]);
    assert_eq!(story.proposal(), Some(Proposed::Resign));
    story.controller_commits(|_refused| ());
    assert_eq!(story.proposal(), None, "it does not ask again at once");
}

#[test]
fn a_leader_alone_in_its_isr_gives_way_to_the_elr_only_if_the_others_could_commit() {
    for (is_c_up, expected) in [(false, None), (true, Some(Proposed::Resign))] {
        let mut story = Story::new(&[A], 0, 0);
        story.controller_commits(|it| it.elr = vec![B]);
        story.peers.enter(C).is_active = is_c_up;
        story.wait(5, &[]);
        assert_eq!(story.proposal(), expected);
    }
}

#[test]
fn consumers_are_sent_only_to_a_member_in_their_rack_that_holds_the_offset() {
    let mut story = Story::new(&[A, B], 10, 10);
    for (id, rack) in [(A, "a"), (B, "b"), (C, "c")] {
        story.peers.enter(id).rack = Some(rack.into());
        story.fetch(id, 8);
    }
    let nearby = |story: &Story, rack, offset| {
        story.leader.nearby_replica(rack, Offset(offset), &story.peers, story.now)
    };
    assert_eq!(
        [("a", 5), ("b", 5), ("b", 9), ("c", 5)].map(|(rack, at)| nearby(&story, rack, at)),
        [None, Some(B), None, None]
    );
    story.wait(3, &[]);
    assert_eq!(nearby(&story, "b", 5), None);
}

#[test]
fn consumers_are_not_sent_to_a_follower_that_has_been_told_to_drop_their_offset() {
    let mut story = Story::new(&[A, B], 10, 10);
    story.peers.enter(B).rack = Some("b".into());
    story.fetch(B, 10);
    story.leader.want_start(Offset(6));
    let nearby = |offset| story.leader.nearby_replica("b", Offset(offset), &story.peers, story.now);
    assert_eq!([5, 6].map(nearby), [None, Some(B)]);
}

#[test]
fn a_follower_that_is_behind_by_its_open_fetches_does_not_lag_however_often_it_reports_a_sync() {
    let behind = crate::replication::rules::OPEN_FETCHES as i64;
    let mut story = Story::new(&[A, B], 0, 0);
    story.append(behind);
    for end in 0..60 {
        (0..10).for_each(|_| story.fetch(B, end));
        story.append(1);
        story.wait(1, &[B]);
        assert_eq!(story.proposal(), None);
    }
}

#[test]
fn by_default_a_commit_needs_the_syncs_of_the_minimum_and_not_the_leaders() {
    let mut story = Story::by_default(&[A, B, C], 0, 0);
    story.append(10);
    story.sync(B, 10);
    story.sync(C, 0);
    assert_eq!(story.high_watermark(), 0);
    story.sync(C, 7);
    assert_eq!(story.high_watermark(), 7);
}

#[test]
fn the_syncs_must_span_the_minimum_of_racks() {
    let mut story = Story::by_default(&[A, B, C], 0, 0);
    let rack = |id| Some(if id == C { "far" } else { "near" }.to_owned());
    story.controller_commits(|it| it.spread = cluster::metadata::Spread::of(2, &[A, B, C], rack));
    story.append(10);
    [(A, 10), (B, 10), (C, 4)].into_iter().for_each(|(id, synced)| story.sync(id, synced));
    assert_eq!(story.high_watermark(), 4);
}

#[test]
fn a_follower_syncs_its_copy_before_it_joins_and_its_syncs_count_only_once_it_has() {
    let mut story = Story::by_default(&[A, B], 10, 10);
    story.sync(C, 9);
    assert_eq!(story.proposal(), None);
    story.sync(C, 10);
    assert_eq!(story.proposal(), expand(C));
    story.append(5);
    [(A, 15), (B, 10), (C, 15)].into_iter().for_each(|(id, synced)| story.sync(id, synced));
    assert_eq!(story.high_watermark(), 10);
    story.controller_commits(|it| it.isr = vec![A, B, C]);
    assert_eq!(story.high_watermark(), 15);
}

#[test]
fn while_a_replica_is_departed_an_earlier_epoch_commits_only_with_a_record_of_this_one() {
    let mut story = Story::by_default(&[A, B], 10, 0);
    story.controller_commits(|it| it.departed = vec![C]);
    [(A, 10), (B, 9)].into_iter().for_each(|(id, synced)| story.sync(id, synced));
    assert_eq!((story.high_watermark(), story.proposal()), (0, None));
    story.sync(B, 10);
    assert_eq!((story.high_watermark(), story.proposal()), (0, Some(Proposed::ConfirmSync)));
    story.append(1);
    [A, B].into_iter().for_each(|id| story.sync(id, 11));
    assert_eq!(story.high_watermark(), 11);
}
