//! What each mix of settings survives, and what it does not. docs/durability.md is the table.

use highwater::wire::ErrorCode;

use super::*;

const TOO_FEW: Outcome = Some(Err(ErrorCode::NOT_ENOUGH_REPLICAS));

/// The kernel has written none of the records back.
fn black_out(story: &mut Story) {
    story.partition().replicas.into_iter().for_each(|node| story.cut_power_keeping(node, 0));
    story.settle();
}

#[test]
fn followers_sync_at_once_if_only_their_leaders_file_asks_for_it() {
    stage().tell(|story| {
        story.stop(A);
        story.edit_file(A, "log.flush.interval.messages", "1");
        story.bring_back(A);
        story.await_isr(&[A, B, C]);
        story.stop(B);
        story.await_leader(A);
        story.commit(&["paid"]);
        assert_eq!(story.view(story.topic, C).synced, Offset(1));
    });
}

#[test]
fn one_replica_survives_a_kill_but_not_a_power_cut() {
    stage().replicas(&[A]).tell(|story| {
        story.commit(&["paid"]);
        story.kill(A);
        story.settle();
        assert_eq!(story.log(A), ["paid"]);

        black_out(story);
        assert!(story.log(A).is_empty());
    });
}

#[test]
fn one_flushed_replica_survives_a_power_cut_but_not_a_lost_disk() {
    stage().replicas(&[A]).setting("flush.messages", 1).tell(|story| {
        story.append("paid");
        story.cut_power(A);
        story.settle();
        assert_eq!(story.log(A), ["paid"]);

        story.wipe(A);
        story.settle();
        assert!(story.log(A).is_empty());
    });
}

#[test]
fn a_minimum_of_one_writes_on_alone_and_can_lose_those_writes() {
    stage().replicas(&[A, B]).tell(|story| {
        story.commit(&["paid"]);
        story.stop(B);
        story.commit(&["shipped"]);
        story.wipe(A);
        story.settle();
        assert_eq!(story.log(A), ["paid"]);
    });
}

#[test]
fn two_replicas_that_must_both_be_in_sync_survive_a_lost_disk_by_refusing_writes() {
    stage().replicas(&[A, B]).setting("min.insync.replicas", 2).tell(|story| {
        story.commit(&["paid"]);
        story.wipe(A);
        story.await_leader(B);
        assert_eq!(story.attempt(B, record("shipped")), TOO_FEW);
        story.settle();
        assert_eq!(story.log(A), ["paid"]);
    });
}

#[test]
fn the_defaults_write_on_without_one_broker_and_survive_a_lost_disk_besides() {
    stage().tell(|story| {
        story.kill(C);
        story.await_isr(&[A, B]);
        story.commit(&["paid"]);
        story.wipe(A);
        story.await_leader(B);
        assert_eq!(story.attempt(B, record("shipped")), TOO_FEW);
        story.settle();
        assert_eq!([story.log(A), story.log(C)], [["paid"]; 2]);
    });
}

#[test]
fn the_defaults_survive_a_kill_of_every_node_but_not_a_power_cut_of_all() {
    stage().controllers(&[A, B, C]).tell(|story| {
        story.commit(&["paid"]);
        [A, B, C].into_iter().for_each(|node| story.kill(node));
        story.settle();
        assert_eq!(story.log(A), ["paid"]);

        black_out(story);
        assert!(story.log(A).is_empty());
    });
}

#[test]
fn five_replicas_with_a_minimum_of_three_write_on_after_two_lost_disks() {
    let mut stage = stage().setting("min.insync.replicas", 3);
    stage.layout.brokers = (1..=5).map(NodeId).collect();
    stage.replicas = stage.layout.brokers.clone();
    stage.tell(|story| {
        story.commit(&["paid"]);
        [A, B].into_iter().for_each(|node| story.wipe(node));
        story.await_state("the other three go on", |it| it.isr.len() == 3);
        story.commit(&["shipped"]);
        story.settle();
        assert_eq!(story.log(A), ["paid", "shipped"]);
    });
}

#[test]
fn acks_1_loses_what_only_a_crashed_leader_held_even_if_it_was_flushed() {
    stage().setting("flush.messages", 1).tell(|story| {
        story.strand("paid");
        story.kill(A);
        story.await_leader(B);
        story.settle();
        assert!(story.log(A).is_empty());
    });
}

#[test]
fn with_two_racks_a_commit_can_lie_in_one_and_be_lost_with_it() {
    let mut stage = stage();
    stage.layout.racks = 2;
    stage.tell(|story| {
        assert_eq!(story.layout.rack_of(A), story.layout.rack_of(C));
        story.commit(&["paid"]);
        story.stop(B);
        story.commit(&["shipped"]);
        [A, C].into_iter().for_each(|node| story.wipe(node));
        story.await_isr(&[]);
        story.bring_back(B);
        story.bring_back(A);
        story.bring_back(C);
        story.settle();
        assert_eq!(story.log(B), ["paid"]);
    });
}
