//! The controllers never forget what they have agreed on.

use std::time::Duration;

use wire::peer::AdministerRequest;

use super::*;

/// Commits a change on two voters only. Returns the leader, its helper, and the one that missed it.
fn decide_without_one_voter(story: &mut Story) -> [NodeId; 3] {
    let (mut voters, leader) = (VOTERS, story.active_controller());
    voters.sort_by_key(|&id| Some(id) != leader);
    story.kill(voters[2]);
    story.configure("min.insync.replicas", "3");
    voters
}

fn elections() -> usize {
    VOTERS.iter().map(|&id| trace::times_logged(id, "is the active controller, in term")).sum()
}

#[test]
fn a_voter_that_loses_power_remembers_what_it_acknowledged() {
    stage().controllers(&VOTERS).tell(|story| {
        let [leader, helper, absent] = decide_without_one_voter(story);
        story.cut_power(helper);
        story.cut_power(leader);
        story.start(helper);
        story.start(absent);

        story.configure("retention.ms", "1000000");
        assert_eq!(story.active_controller(), Some(helper));
        assert_eq!(story.partition().min_isr, 3);
    });
}

#[test]
fn a_wiped_voter_cannot_help_an_outdated_one_to_win() {
    stage().controllers(&VOTERS).tell(|story| {
        let [leader, helper, absent] = decide_without_one_voter(story);
        let before = elections();
        story.kill(leader);
        story.wipe(helper);
        story.start(helper);
        story.start(absent);
        story.run_for(5 * SESSION);
        assert_eq!(elections(), before);
        story.commit(&["paid while there is no controller"]);

        story.recover();
        assert_eq!(story.partition().min_isr, 3);
    });
}

#[test]
fn a_voter_that_comes_back_from_isolation_disturbs_nobody() {
    stage().controllers(&VOTERS).tell(|story| {
        let (leader, before) = (story.active_controller(), elections());
        story.isolate(VOTERS.into_iter().find(|&id| Some(id) != leader).unwrap());
        story.run_for(3 * SESSION);
        story.recover();
        story.run_for(SESSION);
        assert_eq!(elections(), before);
    });
}

#[test]
fn every_disk_can_be_replaced_in_turn_as_soon_as_the_isr_is_full() {
    stage().controllers(&[A, B, C]).tell(|story| {
        story.commit(&["paid"]);
        for node in [A, B, C] {
            story.wipe(node);
            story.await_state("it has left the ISR", |it| !it.isr.contains(&node));
            story.commit(&[&format!("without {node}")]);
            story.bring_back(node);
            story.await_isr(&[A, B, C]);
        }
        assert_eq!(
            [story.log(A), story.log(B), story.log(C)],
            [["paid", "without 1", "without 2", "without 3"]; 3]
        );
    });
}

#[test]
fn a_controller_that_was_paused_fences_nobody_for_that_time() {
    stage().tell(|story| {
        let before = story.image();
        story.pause(CONTROLLER);
        story.run_for(3 * SESSION);
        story.resume(CONTROLLER);
        story.run_for(2 * SESSION);
        assert_eq!(story.image(), before);
    });
}

#[test]
fn a_broker_with_a_new_disk_outwaits_its_former_self_however_often_the_controller_changes() {
    stage().tell(|story| {
        story.wipe(C);
        story.start(C);
        for _ in 0..8 {
            story.run_for(SESSION / 2);
            story.kill(CONTROLLER);
            story.start(CONTROLLER);
        }
        assert!(story.is_running(C) && !story.is_ready(C));
        story.run_until("C is up", |it| it.is_ready(C));
    });
}

#[test]
fn leaders_leave_a_vanished_node_within_three_seconds_though_it_was_the_controller() {
    stage().controllers(&[A, B, C]).tell(|story| {
        for _ in 0..5 {
            let victim = story.active_controller().unwrap();
            story.cut_power(victim);
            let has_left = |it: &Cluster| !it.image().is_active(victim);
            assert!(story.run_at_most(3000, has_left));
            story.commit(&[&format!("paid at {}", story.now())]);
            story.recover();
        }
    });
}

#[test]
fn a_killed_controller_is_replaced_before_its_lease_ends_even_in_a_new_cluster() {
    let simulate = |seed| {
        let mut cluster = Cluster::new(stage().controllers(&[A, B, C]).layout, seed);
        cluster.await_brokers();
        let victim = cluster.active_controller().unwrap();
        cluster.kill(victim);
        assert!(cluster.run_at_most(400, |it| it.active_controller().is_some_and(|id| id != victim)));
    };
    seeds::for_each((0..16).collect(), Box::new(simulate));
}

/// The active controller is killed, and then its successor vanishes. Each is replaced by one that stays.
fn replace_controllers(sync_ms: Millis, round_trip: Millis, setup: Millis) {
    stage().controllers(&VOTERS).tell(|story| {
        story.client.admin_wait = Duration::from_secs(10);
        for (round, end) in [Cluster::kill, Cluster::cut_power].into_iter().enumerate() {
            VOTERS.iter().for_each(|&id| story.disk(id).slow_down_syncs(Duration::from_millis(sync_ms)));
            story.net.set_distance(round_trip, setup);
            story.run_for(SESSION);
            let victim = story.active_controller().unwrap();
            end(story, victim);
            assert!(story.run_at_most(20_000, |it| it.active_controller().is_some_and(|id| id != victim)));
            story.configure("retention.ms", &format!("{round}1000000"));
            let before = elections();
            story.configure("retention.ms", &format!("{round}2000000"));
            story.run_for(5 * SESSION);
            assert_eq!(elections(), before);
            story.net.set_distance(0, 0);
            story.recover();
        }
    });
}

#[test]
fn a_controller_is_elected_and_stays_while_syncs_take_300_ms() {
    replace_controllers(300, 0, 0);
}

#[test]
fn a_controller_is_elected_and_stays_while_syncs_take_two_seconds() {
    replace_controllers(2000, 0, 0);
}

/// A connection needs a look-up of 300 ms, then TLS and SCRAM.
#[test]
fn a_controller_is_elected_and_stays_while_connections_are_slow_to_open() {
    replace_controllers(0, 45, 300 + 5 * 45);
}

#[test]
fn a_controller_is_elected_and_stays_over_a_round_trip_of_300_ms() {
    replace_controllers(0, 300, 300 + 5 * 300);
}

#[test]
fn a_controller_is_elected_and_stays_while_disks_and_links_are_both_slow() {
    replace_controllers(2000, 300, 300 + 5 * 300);
}

#[test]
fn a_follower_joins_though_a_handshake_takes_longer_than_a_session() {
    stage().tell(|story| {
        story.kill(C);
        story.commit(&["paid"]);
        story.net.set_distance(300, SESSION + 500);
        story.bring_back(C);
        story.await_isr(&[A, B, C]);
        story.net.set_distance(0, 0);
    });
}

#[test]
fn a_controller_whose_disk_hangs_is_replaced() {
    stage().controllers(&VOTERS).tell(|story| {
        let victim = story.active_controller().unwrap();
        story.disk(victim).hang();
        story.configure("retention.ms", "1000000");
        story.run_until("another is active", |it| it.active_controller().is_some_and(|id| id != victim));
    });
}

#[test]
fn voters_that_can_elect_nobody_say_why() {
    stage().controllers(&VOTERS).tell(|story| {
        story.kill(VOTERS[1]);
        story.kill(VOTERS[2]);
        story.await_log_line(VOTERS[0], "no leader: at node-102:9093 the connection was refused");
    });
}

#[test]
fn the_shortest_election_timeout_works() {
    stage().node_setting("controller.quorum.election.timeout.ms", 10).tell(|story| story.commit(&["paid"]));
}

#[test]
fn an_admin_request_that_cannot_connect_costs_no_broker_its_session() {
    stage().tell(|story| {
        let before = story.image().brokers;
        // As when look-ups hang: what is open works, and nothing new opens.
        story.net.set_distance(0, 600_000);
        story.hold(Requests(AdministerRequest::KEY), &[A, B, C], &[CONTROLLER]);
        let change = story.client.configure(story.topic, "retention.ms", "1000000");
        let change = story.spawn(change);
        story.run_for(25 * SESSION);
        assert_eq!(story.image().brokers, before);
        story.net.set_distance(0, 0);
        story.heal();
        story.finish("the setting is changed", change);
    });
}
