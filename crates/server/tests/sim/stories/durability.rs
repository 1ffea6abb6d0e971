//! What each mix of settings survives, and what it does not. docs/durability.md is the table.

use std::time::Duration;

use wire::ErrorCode;

use super::*;

const TOO_FEW: Outcome = Some(Err(ErrorCode::NOT_ENOUGH_REPLICAS));
const SLOW_SYNC: Duration = Duration::from_millis(200);
/// Long enough for a whole story, and not so long that the disk counts as hung.
const STUCK_SYNC: Duration = Duration::from_secs(9);

/// The kernel has written none of the records back.
fn black_out(story: &mut Story) {
    story.partition().replicas.into_iter().for_each(|node| story.cut_power_keeping(node, 0));
    story.recover();
}

/// Removes what a power cut may have spared of a replica that has synced nothing.
fn lose_power_and_everything_unsynced(story: &mut Story, node: NodeId) {
    story.cut_power_keeping(node, 0);
    story.disk(node).heal();
}

#[test]
fn a_commit_waits_for_two_syncs_and_never_for_the_slowest_disk() {
    for slow in [A, C] {
        stage().tell(|story| {
            story.disk(slow).slow_down_syncs(STUCK_SYNC);
            let began_at = story.now();
            story.commit(&["paid", "shipped"]);
            assert!(story.now() - began_at < 100 && story.view(story.topic, slow).synced == Offset(0));

            story.disk(B).slow_down_syncs(SLOW_SYNC);
            let write = story.send(A, record("billed"));
            [A, B, C].into_iter().for_each(|node| story.await_end(node, 3));
            story.run_for(100);
            assert_eq!(story.watermark(A), 2, "consumers see nothing that a power cut could take back");
            assert_eq!(story.outcome(write), Some(Ok(Offset(2))));
        });
    }
}

#[test]
fn the_defaults_survive_a_power_cut_of_every_node_together_with_a_lost_disk() {
    for wiped in [A, B] {
        stage().tell(|story| {
            story.disk(C).slow_down_syncs(STUCK_SYNC);
            story.commit(&["paid"]);
            lose_power_and_everything_unsynced(story, C);
            [A, B, CONTROLLER].into_iter().for_each(|node| story.cut_power(node));
            story.wipe(wiped);
            story.recover();
            assert_eq!([story.log(A), story.log(B), story.log(C)], [["paid"]; 3]);
        });
    }
}

#[test]
fn an_election_waits_for_a_departed_replica_whose_sync_a_commit_counted_on() {
    stage().tell(|story| {
        story.disk(C).slow_down_syncs(STUCK_SYNC);
        story.commit(&["paid"]);
        story.cut_power(B);
        story.await_isr(&[A, C]);
        story.run_for(A_WHILE);
        assert_eq!(story.partition().departed, [B]);

        story.wipe(A);
        lose_power_and_everything_unsynced(story, C);
        story.await_isr(&[]);
        [A, C].into_iter().for_each(|node| story.bring_back(node));
        story.run_for(2 * SESSION);
        assert_eq!(story.partition().leader, None);
        story.bring_back(B);
        story.await_leader(B);
        story.recover();
        assert_eq!(story.log(A), ["paid"]);
    });
}

#[test]
fn a_departed_replica_is_forgotten_once_the_isr_has_synced_every_commit() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.kill(B);
        story.await_state("B is forgotten", |it| it.isr == [A, C] && it.departed.is_empty());
        [A, C].into_iter().for_each(|node| story.cut_power(node));
        story.await_isr(&[]);
        [A, C].into_iter().for_each(|node| story.bring_back(node));
        story.await_isr(&[A, C]);
        assert_eq!(story.log(C), ["paid"]);
    });
}

#[test]
fn followers_sync_at_once_if_only_their_leaders_file_asks_for_it() {
    stage().caching().tell(|story| {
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
fn one_caching_replica_survives_a_kill_but_not_a_power_cut() {
    stage().caching().replicas(&[A]).tell(|story| {
        story.commit(&["paid"]);
        story.kill(A);
        story.recover();
        assert_eq!(story.log(A), ["paid"]);

        black_out(story);
        assert!(story.log(A).is_empty());
    });
}

#[test]
fn with_flush_messages_1_even_acks_1_waits_for_the_leaders_sync() {
    stage().replicas(&[A]).setting("flush.messages", 1).tell(|story| {
        story.disk(A).slow_down_syncs(SLOW_SYNC);
        story.append("paid");
        story.cut_power(A);
        story.recover();
        assert_eq!(story.log(A), ["paid"]);
    });
}

#[test]
fn one_replica_survives_a_power_cut_but_not_a_lost_disk() {
    stage().replicas(&[A]).tell(|story| {
        story.disk(A).slow_down_syncs(SLOW_SYNC);
        story.commit(&["paid"]);
        story.cut_power(A);
        story.recover();
        assert_eq!(story.log(A), ["paid"]);

        story.wipe(A);
        story.recover();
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
        story.recover();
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
        story.recover();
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
        story.recover();
        assert_eq!([story.log(A), story.log(C)], [["paid"]; 2]);
    });
}

#[test]
fn write_caching_survives_a_kill_of_every_node_but_not_a_power_cut_of_all() {
    stage().caching().controllers(&[A, B, C]).tell(|story| {
        story.commit(&["paid"]);
        [A, B, C].into_iter().for_each(|node| story.kill(node));
        story.recover();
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
        story.recover();
        assert_eq!(story.log(A), ["paid", "shipped"]);
    });
}

#[test]
fn acks_1_loses_what_only_a_crashed_leader_held_even_if_it_was_flushed() {
    stage().setting("flush.messages", 1).tell(|story| {
        story.strand("paid");
        story.kill(A);
        story.await_leader(B);
        story.recover();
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
        story.recover();
        assert_eq!(story.log(B), ["paid"]);
    });
}

#[test]
fn a_follower_tells_of_its_sync_without_hearing_from_the_leader_again() {
    stage().setting("flush.messages", 1).tell(|story| {
        story.disk(B).slow_down(Duration::from_millis(100));
        let write = story.send(A, record("paid"));
        story.await_end(B, 1);
        story.starve(&[B], A);
        assert_eq!(story.view(story.topic, B).synced, Offset(0));
        assert_eq!(story.outcome(write), Some(Ok(Offset(0))));
        assert_eq!((story.view(story.topic, B).synced, story.partition().isr), (Offset(1), vec![A, B, C]));
    });
}

#[test]
fn a_crowd_of_slow_logs_is_synced_in_every_round_and_checkpointed_in_few() {
    const ROUND: Millis = 200;
    let stage = stage().replicas(&[A]).node_setting("log.write.caching", true);
    let stage = stage.node_setting("replica.high.watermark.checkpoint.interval.ms", ROUND);
    stage.tell(|story| {
        let topics =
            Vec::from_iter((0..260).map(|it| story.create_topic(format!("t{it}").leak(), &[A], &[])));
        let orders = story.topic;
        let syncs_for_a_record_each = |story: &mut Story, end| {
            // A round that has just ended leaves time to write to them all before the next.
            story.commit(&[&format!("tick {end}")]);
            story.run_until("a round has ended", |it| it.view(orders, A).synced == Offset(end));
            let before = story.disk(A).counts().syncs;
            let writes =
                topics.iter().map(|&topic| story.client.produce(topic, A, record(&format!("paid {end}"))));
            let writes = futures_util::future::join_all(writes);
            story.perform("every write is answered", writes);
            story.run_for(2 * ROUND);
            assert!(topics.iter().all(|&topic| story.view(topic, A).synced == Offset(end)));
            story.disk(A).counts().syncs - before
        };
        assert!(syncs_for_a_record_each(story, 1) >= 3 * 260);
        assert_eq!(syncs_for_a_record_each(story, 2), 260);

        let before = story.disk(A).counts().syncs;
        story.run_for(12 * ROUND);
        assert_eq!(story.disk(A).counts().syncs - before, 2 * 260);
    });
}

#[test]
fn a_paused_leader_commits_what_a_rack_acknowledged_before_it_lost_its_disk() {
    let stage = stage().racks(2).replicas(&[A, B]).setting("min.insync.replicas", 2);
    stage.setting("min.insync.racks", 2).tell(|story| {
        let acknowledgements = story.hold(Requests(ReplicaFetchRequest::KEY), &[B], &[A]);
        let write = story.send(A, record("paid"));
        story.await_end(B, 1);
        story.pause(A);
        story.mend(&acknowledgements);
        story.run_for(100);
        story.wipe(B);
        story.bring_back(B);
        story.hold(crate::world::net::Traffic::All, &[CONTROLLER], &[A]);
        story.resume(A);
        story.await_watermark(A, 1);
        drop(write);
        story.recover();
        assert_eq!(story.log(B), ["paid"]);
    });
}

#[test]
fn a_lone_replica_shows_a_write_with_acks_1_in_its_end_offset_at_once() {
    stage().replicas(&[A]).tell(|story| {
        story.disk(A).slow_down_syncs(std::time::Duration::from_millis(100));
        story.append("paid");
        assert_eq!(story.watermark(A), 0);
        let partitions = vec![wire::kafka::ListOffsetsPartition { timestamp: -1, ..Default::default() }];
        let topics = vec![wire::kafka::ListOffsetsTopic { name: story.topic.name.into(), partitions }];
        let response = story.ask(A, wire::kafka::ListOffsetsRequest { topics, ..Default::default() });
        assert_eq!(response.topics[0].partitions[0].offset, Some(Offset(1)));
    });
}
