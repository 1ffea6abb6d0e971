//! The start of a log, raised by retention and by clients.

use wire::ErrorCode;
use wire::peer::{Position, ReplicaFetchRequest};

use super::*;
use crate::clients::Route;

/// Each batch has a segment of its own.
fn checked_often() -> Stage {
    stage().node_setting("log.retention.check.interval.ms", 100).setting("internal.segment.bytes", 1)
}

impl Story {
    pub(super) fn delete(&mut self, node: NodeId, offset: i64) -> Option<Result<Offset, ErrorCode>> {
        let deletion = self.client.delete_records(self.topic, node, offset, A_WHILE);
        self.perform("the deletion is answered", deletion)
    }

    fn earliest(&mut self) -> i64 {
        let route = Route { node: self.await_any_leader(), epoch: self.partition().leader_epoch };
        let (client, topic) = (self.client.clone(), self.topic);
        self.perform("the start is told", async move { client.earliest(topic, route).await }).unwrap().0
    }

    #[track_caller]
    fn await_start(&mut self, node: NodeId, start: i64) {
        let topic = self.topic;
        self.run_until("the log starts there", |it| it.view(topic, node).start == Offset(start));
    }

    #[track_caller]
    fn await_stored(&mut self, node: NodeId, count: usize) {
        let topic = self.topic;
        self.run_until("the files are gone", |it| batches(&it.stored(topic, node)).count() == count);
    }
}

fn three_in_one() -> Write {
    Write { values: ["paid", "shipped", "billed"].map(String::from).into(), ..record("") }
}

#[test]
fn a_followers_late_position_does_not_hold_up_an_idle_partition() {
    stage().tell(|story| {
        story.commit(&["paid", "shipped"]);
        assert_eq!(story.delete(A, 1), Some(Ok(Offset(1))));
        story.run_for(A_WHILE);

        // What C said before the deletion arrives now, on a connection that C has given up.
        let (leader_epoch, end) = (story.partition().leader_epoch, Offset(2));
        let stale = Position {
            leader_epoch,
            last_epoch: Some(leader_epoch),
            end,
            synced_end: end,
            high_watermark: end,
            ..Position::default()
        };
        let (broker_epoch, positions) = (story.image().brokers[&C].epoch, vec![(story.topic.id, stale)]);
        story.ask(A, ReplicaFetchRequest { follower: C, broker_epoch, positions, ..Default::default() });
        assert_eq!(story.delete(A, 1), Some(Ok(Offset(1))));
    });
}

#[test]
fn deleted_records_stay_deleted_through_failover_and_power_cuts() {
    stage().tell(|story| {
        story.write_with(three_in_one());
        assert_eq!(story.delete(A, 2), Some(Ok(Offset(2))));
        story.cut_power(A);
        story.await_leader(B);
        assert_eq!(story.earliest(), 2);

        [B, C].into_iter().for_each(|node| story.cut_power(node));
        story.recover();
        let (leader, deleted, kept) = (story.await_any_leader(), story.consumer_at(1), story.consumer_at(2));
        assert_eq!(story.earliest(), 2);
        assert_eq!(story.fetch(leader, &deleted, None).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
        assert!(!story.fetch(leader, &kept, None).records.is_empty());
    });
}

#[test]
fn a_deletion_waits_for_every_replica_that_could_be_elected() {
    stage().tell(|story| {
        story.commit(&["paid", "shipped"]);
        let starved = story.starve(&[C], A);
        assert_eq!(story.delete(A, 1), Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        assert_eq!(story.earliest(), 0);
        story.mend(&starved);
        story.await_start(A, 1);

        story.stop(B);
        story.stop(C);
        assert_eq!(story.partition().elr, [C]);
        assert_eq!(story.delete(A, -1), Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        assert_eq!(story.earliest(), 1);
    });
}

#[test]
fn a_replica_joins_the_isr_only_with_the_start_on_its_disk() {
    stage().tell(|story| {
        story.commit(&["paid", "shipped"]);
        story.stop(C);
        assert_eq!(story.delete(A, 1), Some(Ok(Offset(1))));
        story.disk(C).slow_down(std::time::Duration::from_millis(30));
        story.bring_back(C);
        story.await_isr(&[A, B, C]);
        assert_eq!(story.view(story.topic, C).start, Offset(1));
    });
}

#[test]
fn a_deletion_is_refused_as_kafka_refuses_it() {
    stage().tell(|story| {
        story.commit(&["a:paid", "b:shipped"]);
        assert_eq!(story.delete(A, 3), Some(Err(ErrorCode::OFFSET_OUT_OF_RANGE)));
        assert_eq!(story.delete(A, -2), Some(Err(ErrorCode::OFFSET_OUT_OF_RANGE)));
        assert_eq!(story.delete(B, 1), Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)));
        let internal = story.create_topic(cluster::metadata::OFFSETS_TOPIC, &[A], &[]);
        let deletion = story.client.delete_records(internal, A, 0, A_WHILE);
        assert_eq!(story.perform("it is answered", deletion), Some(Err(ErrorCode::INVALID_TOPIC_EXCEPTION)));

        assert_eq!(story.delete(A, -1), Some(Ok(Offset(2))));
        assert_eq!(story.delete(A, 1), Some(Ok(Offset(2))));
        story.configure("cleanup.policy", "compact");
        story.run_for(A_WHILE);
        assert_eq!(story.delete(A, 1), Some(Err(ErrorCode::POLICY_VIOLATION)));
    });
}

#[test]
fn retention_stops_at_a_stalled_watermark() {
    checked_often().tell(|story| {
        story.commit(&["paid", "shipped"]);
        let starved = story.starve(&[C], A);
        story.configure("retention.ms", "1");
        let write = story.send(A, record("billed"));
        story.await_start(B, 2);
        story.run_for(A_WHILE);
        assert_eq!([story.log(A), story.log(B)], [vec!["paid", "shipped", "billed"], vec!["billed"]]);

        story.mend(&starved);
        assert_eq!(story.outcome(write), Some(Ok(Offset(2))));
        [A, B, C].into_iter().for_each(|node| story.await_stored(node, 0));
        assert_eq!(story.attempt(A, record("refunded")), Some(Ok(Offset(3))));
    });
}

#[test]
fn a_follower_behind_the_start_starts_over_and_knows_the_deleted_producers() {
    checked_often().tell(|story| {
        story.commit(&["ordered"]);
        story.stop(C);
        let id = story.client.producer_id();
        let first = Write { producer: Some((story.perform("an id is given", id), 0)), ..record("once") };
        story.write_with(first.clone());
        story.write_with(three_in_one());
        assert_eq!(story.delete(A, 3), Some(Ok(Offset(3))));

        story.recover();
        assert_eq!(trace::times_logged(C, "starting over at offset 2"), 1);
        assert_eq!((story.view(story.topic, C).start, story.watermark(C)), (Offset(3), 5));
        story.stop(A);
        story.stop(B);
        story.bring_back(A);
        story.await_leader(C);
        story.await_isr(&[A, C]);
        assert_eq!(story.attempt(C, first), Some(Ok(Offset(1))));
    });
}

#[test]
fn offsets_go_on_after_a_power_cut_of_an_emptied_log() {
    checked_often().replicas(&[C, A]).setting("min.insync.replicas", 1).tell(|story| {
        story.commit(&["paid"]);
        story.stop(C);
        story.commit(&["shipped"]);
        assert_eq!(story.delete(A, -1), Some(Ok(Offset(2))));
        story.await_stored(A, 0);
        story.cut_power(A);
        story.recover();
        assert_eq!((story.earliest(), story.watermark(A), story.watermark(C)), (2, 2, 2));
    });
}

#[test]
fn retention_frees_disks_that_have_no_room_for_a_checkpoint() {
    let stage = stage().node_setting("log.retention.check.interval.ms", 100);
    stage.setting("internal.segment.bytes", 6000).setting("index.interval.bytes", 0).tell(|story| {
        (0..200).for_each(|number| story.commit(&[&format!("order {number}")]));
        [A, B, C].into_iter().for_each(|node| story.bad_disk(node).leave_room(0));
        story.await_log_line(A, "is full");
        assert_eq!(story.attempt(A, record("refused")), Some(Err(ErrorCode::KAFKA_STORAGE_ERROR)));

        story.configure("retention.bytes", "0");
        [A, B, C].into_iter().for_each(|node| story.await_stored(node, 0));
        story.await_log_line(A, "has space again");
    });
}

#[test]
fn a_replica_that_was_away_and_wins_a_comparison_of_logs_shows_no_deleted_record() {
    stage().tell(|story| {
        story.write_with(three_in_one());
        story.run_for(A_WHILE);
        story.stop(A);
        story.await_leader(B);
        assert_eq!(story.delete(B, 2), Some(Ok(Offset(2))));
        [B, C].into_iter().for_each(|node| story.cut_power(node));
        story.await_state("nobody leads", |it| it.leader.is_none());
        story.bring_back(A);
        story.run_for(A_WHILE);
        [B, C].into_iter().for_each(|node| story.start(node));

        let topic = story.topic;
        story.run_until("the replica that was away leads", |it| it.view(topic, A).is_leader);
        assert_eq!(story.view(topic, A).start, Offset(2));
    });
}
