//! Reassignment.

use super::*;

impl Cluster {
    /// Five brokers, and one partition on those named.
    pub(super) fn with_replicas(replicas: &[i32]) -> Self {
        let mut cluster = Self::new("abcde");
        let topic = NewTopic { assignments: vec![nodes(replicas)], ..new_topic(-1, -1) };
        assert_eq!(cluster.administer(Change::CreateTopic(topic)), ErrorCode::NONE);
        cluster
    }

    pub(super) fn reassign(&mut self, to: &[i32]) {
        assert_eq!(self.administer(Change::Reassign(order(Some(to)))), ErrorCode::NONE);
    }

    fn cancel(&mut self) -> ErrorCode {
        self.administer(Change::Reassign(order(None)))
    }

    pub(super) fn catch_up(&mut self, brokers: &[i32]) {
        let members = nodes(brokers).into_iter().map(|id| (id, self.image.epoch_of(id).unwrap())).collect();
        self.propose(self.partition().leader.unwrap().0, Proposed::Expand(members));
    }

    /// The move has stopped short of its end, and ends when the leader confirms the sync.
    #[track_caller]
    pub(super) fn confirm_sync(&mut self) {
        assert!(self.partition().reassignment.awaits_sync);
        self.propose(self.partition().leader.unwrap().0, Proposed::ConfirmSync);
    }

    fn evict(&mut self, brokers: &[i32]) {
        self.propose(self.partition().leader.unwrap().0, Proposed::Shrink(nodes(brokers)));
    }

    /// The replicas, those being added, and those being removed.
    pub(super) fn plan(&self) -> [Vec<i32>; 3] {
        let partition = self.partition();
        assert_eq!(self.image.moving.contains(&FIRST), partition.is_moving());
        [ids(&partition.replicas), ids(&partition.adding()), ids(&partition.removing())]
    }

    #[track_caller]
    pub(super) fn expect_at_rest_on(&self, replicas: &[i32]) {
        assert_eq!(
            (ids(&self.partition().replicas), self.partition().is_moving()),
            (replicas.to_vec(), false)
        );
    }
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn order(to: Option<&[i32]>) -> MoveOrder {
    MoveOrder { topic: "orders".into(), index: 0, to: to.map(nodes), may_change_count: true }
}

#[test]
fn old_replicas_go_only_when_every_new_one_is_in_sync_and_then_in_a_new_leader_epoch() {
    let mut cluster = Cluster::with_replicas(&[1, 2, 3]);
    cluster.reassign(&[4, 5, 1]);
    cluster.catch_up(&[4]);
    assert_eq!(cluster.plan(), [vec![4, 5, 1, 2, 3], vec![4, 5], vec![2, 3]]);
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(0));
    cluster.catch_up(&[5]);
    cluster.confirm_sync();
    cluster.expect_at_rest_on(&[4, 5, 1]);
    assert_eq!(cluster.roles(), (Some(1), vec![4, 5, 1], vec![]));
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_move_waits_rather_than_leave_fewer_than_the_minimum_in_sync() {
    let mut cluster = Cluster::with_replicas(&[1, 2, 3]);
    cluster.evict(&[2, 3]);
    cluster.reassign(&[2, 3, 4]);
    cluster.catch_up(&[4]);
    assert_eq!((cluster.roles(), cluster.partition().successor), ((Some(1), vec![4, 1], vec![]), None));
    cluster.catch_up(&[3]);
    assert_eq!(cluster.partition().successor, Some(NodeId(3)));
    cluster.propose(1, Proposed::HandOver(NodeId(3)));
    cluster.confirm_sync();
    cluster.expect_at_rest_on(&[2, 3, 4]);
    assert_eq!(cluster.roles(), (Some(3), vec![3, 4], vec![]));
}

#[test]
fn a_handover_that_was_called_off_is_tried_again_only_later() {
    let mut cluster = Cluster::with_replicas(&[1, 2]);
    cluster.reassign(&[2]);
    cluster.propose(1, Proposed::HandOver(NodeId(1)));
    assert_eq!((cluster.partition().successor, cluster.plan()[2].clone()), (None, vec![1]));
    cluster.pass(8000);
    assert_eq!(cluster.partition().successor, Some(NodeId(2)));
}

#[test]
fn a_leader_that_dies_instead_of_handing_over_is_dropped_once_its_successor_has_synced() {
    let mut cluster = Cluster::with_replicas(&[1, 2]);
    cluster.reassign(&[2]);
    cluster.silence(&[1]);
    assert_eq!((cluster.roles().0, cluster.partition().election), (Some(2), Election::InSync));
    cluster.confirm_sync();
    cluster.expect_at_rest_on(&[2]);
}

#[test]
fn the_default_minimum_follows_the_count_only_once_the_move_is_complete() {
    let mut cluster = Cluster::with_replicas(&[1]);
    cluster.reassign(&[1, 2, 3]);
    cluster.catch_up(&[2]);
    cluster.configure("retention.ms", "1000");
    assert_eq!(cluster.partition().min_isr, 1);
    cluster.catch_up(&[3]);
    assert_eq!(cluster.partition().min_isr, 2);

    cluster.silence(&[2, 3]);
    cluster.reassign(&[1, 2]);
    cluster.confirm_sync();
    cluster.expect_at_rest_on(&[1, 2]);
    assert_eq!((cluster.roles(), cluster.partition().min_isr), ((Some(1), vec![1], vec![]), 1));
}

#[test]
fn a_partition_without_a_leader_keeps_every_replica_that_may_hold_its_commits() {
    let mut cluster = Cluster::with_replicas(&[1, 2, 3]);
    cluster.silence(&[1, 2, 3]);
    cluster.crash_and_restart(1);
    cluster.reassign(&[2]);
    assert_eq!(cluster.plan(), [vec![2, 1, 3], vec![], vec![1, 3]]);
    assert_eq!(
        (cluster.roles(), ids(&cluster.partition().last_known)),
        ((None, vec![], vec![2, 3]), vec![1])
    );
    cluster.reassign(&[3, 2, 1]);
    cluster.expect_at_rest_on(&[3, 2, 1]);
    assert_eq!(
        (cluster.roles(), ids(&cluster.partition().last_known)),
        ((None, vec![], vec![3, 2]), vec![1])
    );
}

#[test]
fn a_new_target_drops_what_the_last_one_added_and_a_cancellation_returns_to_the_start() {
    let mut cluster = Cluster::with_replicas(&[1, 2]);
    assert_eq!(cluster.cancel(), ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);
    cluster.reassign(&[3, 4]);
    cluster.catch_up(&[3]);
    cluster.reassign(&[5, 2]);
    assert_eq!(cluster.plan(), [vec![5, 2, 3, 1], vec![5], vec![3, 1]]);
    assert_eq!(cluster.cancel(), ErrorCode::NONE);
    cluster.confirm_sync();
    cluster.expect_at_rest_on(&[1, 2]);
    assert_eq!(cluster.roles(), (Some(1), vec![1, 2], vec![]));
}

#[test]
fn a_cancellation_never_drops_a_copy_that_the_partition_rests_on() {
    let mut cluster = Cluster::with_replicas(&[1, 2, 3]);
    cluster.reassign(&[3, 4, 5]);
    cluster.catch_up(&[4]);
    cluster.silence(&[2, 3]);
    cluster.silence(&[1]);
    let before = cluster.image.clone();
    assert_eq!(cluster.cancel(), ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    assert_eq!(cluster.image, before);

    cluster.running.extend([(1, Wish::Serve), (2, Wish::Serve)]);
    cluster.pass(100);
    cluster.catch_up(&[1]);
    assert_eq!(cluster.cancel(), ErrorCode::NONE);
    assert_eq!(cluster.plan(), [vec![1, 2, 3, 4], vec![], vec![4]]);
    cluster.catch_up(&[2]);
    cluster.propose(4, Proposed::HandOver(NodeId(1)));
    cluster.confirm_sync();
    cluster.expect_at_rest_on(&[1, 2, 3]);
}

#[test]
fn a_move_to_a_dead_broker_can_be_cancelled_below_the_minimum() {
    let mut cluster = Cluster::with_replicas(&[1, 2, 3]);
    cluster.silence(&[2, 3, 4]);
    cluster.reassign(&[1, 2, 4]);
    assert_eq!(cluster.cancel(), ErrorCode::NONE);
    cluster.expect_at_rest_on(&[1, 2, 3]);
    assert_eq!(cluster.roles(), (Some(1), vec![1], vec![2, 3]));
}

#[test]
fn an_impossible_move_is_refused_and_changes_nothing() {
    let mut cluster = Cluster::with_replicas(&[1, 2]);
    let before = cluster.image.clone();
    for (order, code) in [
        (order(Some(&[])), ErrorCode::INVALID_REPLICA_ASSIGNMENT),
        (order(Some(&[3, 3])), ErrorCode::INVALID_REPLICA_ASSIGNMENT),
        (order(Some(&[3, 9])), ErrorCode::INVALID_REPLICA_ASSIGNMENT),
        (MoveOrder { may_change_count: false, ..order(Some(&[3])) }, ErrorCode::INVALID_REPLICATION_FACTOR),
        (MoveOrder { index: 1, ..order(Some(&[3])) }, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        (order(Some(&[1, 2])), ErrorCode::NONE),
    ] {
        assert_eq!(cluster.administer(Change::Reassign(order.clone())), code, "{order:?}");
    }
    assert_eq!(cluster.image, before);
}

#[test]
fn a_topic_that_is_moving_can_gain_partitions_and_be_deleted() {
    let mut cluster = Cluster::with_replicas(&[1, 2]);
    cluster.reassign(&[3, 4]);
    cluster.administer(Change::AddPartitions(Growth {
        topic: "orders".into(),
        partitions: 2,
        assignments: None,
    }));
    assert_eq!(cluster.image.partitions[&PartitionId { index: 1, ..FIRST }].replicas.len(), 2);
    cluster.administer(Change::DeleteTopic(FIRST.topic));
    assert!(cluster.image.without_deleted().moving.is_empty());
    cluster.administer(Change::Operate(Order::PurgeTopic(FIRST.topic)));
    assert!(cluster.image.moving.is_empty());
}
