//! Partitions move between brokers, and lose nothing on the way.

use std::time::Duration;

use wire::ErrorCode;
use wire::kafka::ListPartitionReassignmentsRequest;
use wire::peer::FetchMetadataRequest;

use super::*;

const D: NodeId = NodeId(4);

fn stage_with_spare() -> Stage {
    let mut stage = stage();
    stage.layout.brokers.push(D);
    stage
}

impl Story {
    #[track_caller]
    pub(super) fn reassign(&mut self, to: &[NodeId]) {
        let order = self.client.reassign(self.topic, Some(to.into()));
        assert_eq!(self.perform("the move is ordered", order), ErrorCode::NONE);
    }

    fn cancel_move(&mut self) -> ErrorCode {
        let order = self.client.reassign(self.topic, None);
        self.perform("the move is cancelled", order)
    }

    #[track_caller]
    pub(super) fn await_replicas(&mut self, replicas: &[NodeId]) {
        self.await_state(&format!("it rests on {replicas:?}"), |it| {
            it.replicas == replicas && !it.is_moving()
        });
    }

    fn throttle(&mut self, side: &str, rate: u64) {
        let change = self.client.throttle(self.topic, side, rate);
        self.perform("the throttle is set", change);
        self.run_for(100);
    }

    /// What a broker lists as being added and removed.
    fn listed(&mut self, node: NodeId) -> Vec<[Vec<NodeId>; 2]> {
        let topics = self.ask(node, ListPartitionReassignmentsRequest::default()).topics;
        topics
            .into_iter()
            .flat_map(|it| it.partitions)
            .map(|it| [it.adding_replicas, it.removing_replicas])
            .collect()
    }

    fn commit_kilobytes(&mut self, names: std::ops::Range<usize>) {
        names.for_each(|name| self.commit(&[&format!("{name:01000}")]));
    }
}

#[test]
fn a_move_deletes_no_replica_until_those_that_stay_have_synced_every_commit() {
    stage().tell(|story| {
        story.disk(B).slow_down_syncs(std::time::Duration::from_secs(5));
        story.commit(&["paid"]);
        story.reassign(&[A, B]);
        story.run_for(SESSION);
        assert_eq!((story.view(story.topic, B).synced, story.partition().isr), (Offset(0), vec![A, B, C]));
        story.await_replicas(&[A, B]);
        assert_eq!(story.view(story.topic, B).synced, Offset(1));
    });
}

#[test]
fn a_move_does_not_thin_the_isr() {
    stage_with_spare().tell(|story| {
        story.commit(&["paid"]);
        story.kill(B);
        story.kill(C);
        story.await_isr(&[A]);
        story.reassign(&[B, C, D]);
        story.await_isr(&[D, A]);
        story.await_sync_confirmed();
        story.expect_calm(5 * SESSION);
        story.commit(&["shipped"]);
        assert_eq!(story.listed(A), [[[D], [A]]]);

        story.bring_back(C);
        story.await_replicas(&[B, C, D]);
        assert_eq!(story.partition().isr, [C, D]);
        story.recover();
        assert_eq!(story.log(B), ["paid", "shipped"]);
        assert!(story.listed(A).is_empty());
    });
}

#[test]
fn a_leader_that_is_moved_away_first_hands_over_what_only_it_holds() {
    stage().tell(|story| {
        let starved = story.strand("paid");
        story.reassign(&[B, C]);
        story.run_for(A_WHILE);
        assert_eq!(story.partition().leader, Some(A));
        assert_eq!(story.attempt(A, record("late")), Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)));

        story.mend(&starved);
        story.await_replicas(&[B, C]);
        assert_eq!(story.log(B), ["paid"]);
    });
}

#[test]
fn a_leader_whose_successor_cannot_catch_up_takes_writes_again_and_tries_later() {
    stage().node_setting("replica.lag.time.max.ms", 60_000).tell(|story| {
        story.starve(&[B], A);
        story.append("paid");
        story.reassign(&[B, C]);
        story.await_state("the handover is off", |it| it.successor.is_none());
        story.append("shipped");
        story.recover();
        assert_eq!(story.partition().replicas, [B, C]);
        assert_eq!(story.log(B), ["paid", "shipped"]);
    });
}

#[test]
fn a_write_that_waits_while_a_follower_is_removed_is_acknowledged() {
    stage().tell(|story| {
        story.starve(&[C], A);
        let write = story.send(A, record("paid"));
        story.await_end(B, 1);
        story.reassign(&[A, B]);
        assert_eq!(story.outcome(write), Some(Ok(Offset(0))));
    });
}

#[test]
fn an_old_replica_is_not_deleted_until_the_new_one_would_survive_a_power_cut() {
    stage().replicas(&[A]).tell(|story| {
        story.commit(&["paid", "shipped"]);
        story.disk(B).slow_down(Duration::from_millis(100));
        story.reassign(&[B]);
        story.await_replicas(&[B]);
        assert_eq!(story.view(story.topic, B).synced, Offset(2));
        story.cut_power(B);
        story.recover();
        assert_eq!(story.log(B), ["paid", "shipped"]);
    });
}

#[test]
fn a_cancelled_move_leaves_the_partition_where_it_was_and_no_copy_behind() {
    stage_with_spare().replicas(&[A, B]).tell(|story| {
        story.commit(&["paid"]);
        story.kill(D);
        story.reassign(&[C, D]);
        story.await_isr(&[C, A, B]);
        assert_eq!(story.cancel_move(), ErrorCode::NONE);
        story.await_replicas(&[A, B]);
        story.commit(&["shipped"]);
        assert_eq!(story.cancel_move(), ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);
    });
}

#[test]
fn a_move_is_not_cancelled_while_only_its_new_replica_holds_the_commits() {
    stage_with_spare().replicas(&[A]).tell(|story| {
        story.kill(D);
        story.reassign(&[C, D]);
        story.await_isr(&[C, A]);
        story.kill(A);
        story.await_leader(C);
        story.commit(&["paid"]);
        assert_eq!(story.cancel_move(), ErrorCode::INVALID_REPLICA_ASSIGNMENT);

        story.bring_back(A);
        story.await_isr(&[C, A]);
        assert_eq!(story.cancel_move(), ErrorCode::NONE);
        story.await_replicas(&[A]);
        assert_eq!(story.log(A), ["paid"]);
    });
}

#[test]
fn a_replica_that_returns_while_its_log_is_being_deleted_gets_a_whole_new_one() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.disk(C).slow_down(Duration::from_millis(300));
        story.reassign(&[A, B]);
        let topic = story.topic;
        story.run_until("C has dropped it", |it| it.view(topic, C).state.replicas.is_empty());
        story.reassign(&[A, B, C]);
        story.await_replicas(&[A, B, C]);
        story.commit(&["shipped"]);
        story.recover();
        assert_eq!(story.log(C), ["paid", "shipped"]);
        assert_eq!(trace::times_logged(C, "is offline"), 0);
    });
}

#[test]
fn a_leader_that_missed_a_removal_does_not_count_on_the_deleted_log() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        let proposals = story.hold(Requests(wire::peer::AlterPartitionsRequest::KEY), &[A], &[CONTROLLER]);
        story.reassign(&[A, B]);
        let topic = story.topic;
        story.run_until("A confirms the sync", |it| it.view(topic, A).state.reassignment.awaits_sync);
        let news = story.hold(Answers(FetchMetadataRequest::KEY), &[CONTROLLER], &[A]);
        story.mend(&proposals);
        story.run_until("C has deleted its log", |it| it.files(topic, C, "").is_empty());
        story.starve(&[C], A);
        story.reassign(&[A, B, C]);
        story.mend(&news);
        story.run_for(SESSION);
        assert_eq!(story.partition().isr, [A, B]);
    });
}

#[test]
fn a_throttle_on_either_side_sets_the_pace_of_a_move_and_not_of_the_isr() {
    stage_with_spare().replicas(&[A, B]).tell(|story| {
        story.commit_kilobytes(0..40);
        for (side, spare) in [("leader", C), ("follower", D)] {
            story.throttle(side, 4000);
            let (start, size) = (story.now(), story.stored(story.topic, A).len() as u64);
            story.reassign(&[A, spare]);
            story.await_replicas(&[A, spare]);
            let (took, due) = (story.now() - start, size * 1000 / 4000);
            assert!(
                (due - A_WHILE..due + A_WHILE).contains(&took),
                "{side}: {took} ms, where {due} were due"
            );
            story.throttle(side, i64::MAX as u64);
        }

        story.throttle("leader", 0);
        story.throttle("follower", 0);
        story.reassign(&[A, B]);
        story.commit_kilobytes(40..50);
        story.expect_calm(2 * LAG);
        assert!(story.log(B).is_empty());
        story.configure("leader.replication.throttled.replicas", "0:2");
        story.configure("follower.replication.throttled.replicas", "");
        story.await_replicas(&[A, B]);
    });
}
