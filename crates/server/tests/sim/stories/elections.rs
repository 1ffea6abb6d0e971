//! Who may lead after crashes, power cuts and planned stops.

use cluster::metadata::Election;
use wire::ErrorCode;
use wire::peer::{HeartbeatRequest, RegisterRequest};

use super::*;

/// A leads alone, and B is eligible. B cannot fetch its way back into the ISR.
fn make_b_eligible(story: &mut Story) {
    story.kill(C);
    story.await_isr(&[A, B]);
    story.commit(&["paid"]);
    story.stop(B);
    story.separate(&[A], &[B]);
    assert_eq!((story.partition().isr, story.partition().elr), (vec![A], vec![B]));
}

#[test]
fn the_last_replica_standing_does_not_lead_after_losing_its_tail() {
    stage().caching().tell(|story| {
        make_b_eligible(story);
        story.cut_power_keeping(A, 0);
        story.bring_back(A);
        story.expect_calm(3 * SESSION);
        assert_eq!(story.partition().leader, None);

        story.bring_back(B);
        story.await_leader(B);
        assert_eq!(story.partition().election, Election::Eligible);
        story.recover();
        assert_eq!(story.log(A), ["paid"]);
    });
}

#[test]
fn the_watermark_passes_an_eligible_replica_only_once_it_is_eligible_no_more() {
    stage().tell(|story| {
        make_b_eligible(story);
        story.append("shipped");
        story.run_for(2 * LAG);
        assert_eq!(story.watermark(A), 1);

        story.configure("min.insync.replicas", "1");
        assert_eq!(story.partition().elr, []);
        story.await_watermark(A, 2);
    });
}

#[test]
fn after_a_total_power_cut_the_most_complete_log_wins() {
    stage().caching().tell(|story| {
        story.commit(&["paid", "shipped", "billed"]);
        story.cut_power(CONTROLLER);
        [(A, 1), (B, 3), (C, 2)].into_iter().for_each(|(node, kept)| story.cut_power_keeping(node, kept));
        story.start(CONTROLLER);
        story.await_isr(&[]);

        story.bring_back(A);
        story.bring_back(C);
        story.expect_calm(3 * SESSION);
        assert!(story.partition().trouble().unwrap().contains("waiting for one of brokers [2]"));

        story.bring_back(B);
        story.await_leader(B);
        assert_eq!(story.partition().election, Election::MostComplete);
        story.recover();
        assert_eq!(story.log(A), ["paid", "shipped", "billed"]);
    });
}

#[test]
fn with_flush_messages_1_a_power_cut_of_every_node_loses_nothing() {
    stage().controllers(&[A, B, C]).setting("flush.messages", 1).tell(|story| {
        let mut acknowledged = Vec::new();
        for round in 0..5 {
            let value = format!("payment {round}");
            story.commit(&[&value]);
            acknowledged.push(value);
            [A, B, C].into_iter().for_each(|node| story.cut_power(node));
            story.recover();
            assert_eq!(story.log(A), acknowledged);
        }
    });
}

#[test]
fn a_clean_stop_is_forgotten_once_the_next_start_has_touched_the_logs() {
    stage().tell(|story| {
        make_b_eligible(story);
        story.bring_back(B);
        assert_eq!(story.partition().elr, [B]);
        story.stop(B);

        let registration = story.hold(Requests(RegisterRequest::KEY), &[B], &[CONTROLLER]);
        story.start(B);
        story.run_for(A_WHILE);
        story.cut_power(B);
        story.mend(&registration);
        story.bring_back(B);
        assert_eq!(story.partition().elr, []);
    });
}

#[test]
fn a_clean_stop_does_not_vouch_for_an_empty_disk() {
    stage().tell(|story| {
        make_b_eligible(story);
        story.wipe(B);
        story.bring_back(B);
        assert_eq!(story.partition().elr, []);
        story.recover();
        assert_eq!(story.log(B), ["paid"]);
    });
}

#[test]
fn the_last_known_leader_is_not_elected_while_it_is_down() {
    stage().replicas(&[A, B]).tell(|story| {
        story.kill(B);
        story.await_isr(&[A]);
        story.commit(&["paid"]);
        story.kill(A);
        story.await_isr(&[]);

        // It registers and reports its log, and never shows a heartbeat.
        let heartbeats = story.hold(Requests(HeartbeatRequest::KEY), &[A], &[CONTROLLER]);
        story.start(A);
        story.bring_back(B);
        story.await_state("only A's log can decide", |it| it.elr.is_empty() && it.last_known == [A]);
        story.expect_calm(3 * SESSION);
        assert_eq!(story.partition().leader, None);

        story.mend(&heartbeats);
        story.await_leader(A);
    });
}

#[test]
fn a_leader_that_its_followers_cannot_reach_hands_over() {
    stage().tell(|story| {
        let since = story.now();
        story.separate(&[A], &[B, C]);
        story.append("refunded");
        story.await_leader(B);
        assert!(story.now() < since + 2 * SESSION + A_WHILE);
        assert_eq!(story.partition().isr, [B, C]);
        story.commit(&["paid"]);
    });
}

#[test]
fn a_planned_handover_loses_nothing_even_at_acks_1() {
    stage().tell(|story| {
        let starved = story.strand("paid");
        story.ask_to_stop(A);
        story.run_for(SESSION / 2);
        let too_late = story.attempt(A, Write { acks: 1, ..record("refunded") });
        assert_eq!(too_late, Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)));
        assert_eq!(story.partition().leader, Some(A));

        story.mend(&starved);
        story.await_leader(B);
        assert_eq!(story.partition().election, Election::Handover);
        assert_eq!(story.log(B), ["paid"]);
    });
}

#[test]
fn what_if_warns_that_a_stale_replica_may_return_first_from_a_power_cut() {
    use control::controller::what_if::{Question, forecast};

    stage().setting("unclean.leader.election.enable", true).tell(|story| {
        let may_lose = |story: &Story| {
            let (nodes, voters) = ([A, B, C].into(), [(CONTROLLER, true)].into());
            let question = Question { nodes, voters, is_power_cut: true, ..Question::default() };
            forecast(&story.image(), &question).partitions[&story.topic.id].may_lose
        };
        assert!(!may_lose(story));
        story.stop(C);
        story.commit(&["paid"]);
        assert!(may_lose(story));

        [A, B].into_iter().for_each(|node| story.cut_power(node));
        story.bring_back(C);
        story.await_leader(C);
        story.recover();
        assert!(story.log(A).is_empty());
    });
}

#[test]
fn an_unclean_election_picks_the_most_complete_living_log() {
    stage().setting("min.insync.replicas", 1).tell(|story| {
        for (value, leaver, rest) in [("paid", B, &[A, C][..]), ("shipped", C, &[A])] {
            story.commit(&[value]);
            story.stop(leaver);
            story.await_isr(rest);
        }
        story.commit(&["billed"]);
        story.kill(A);
        story.bring_back(B);
        story.bring_back(C);
        story.expect_calm(SESSION);

        let election = story.client.elect(story.topic, true);
        assert_eq!(story.perform("the election is held", election), ErrorCode::NONE);
        story.await_leader(C);
        assert_eq!(trace::times_logged(CONTROLLER, "by UNCLEAN election"), 1);
        story.recover();
        assert_eq!(story.log(A), ["paid", "shipped"]);
    });
}

#[test]
fn a_whole_rack_can_be_lost() {
    let mut stage = stage().controllers(&[A, B, C]);
    (stage.layout.brokers, stage.layout.racks) = ((1..=6).map(NodeId).collect(), 3);
    // The controller places the replicas.
    stage.replicas(&[]).tell(|story| {
        story.commit(&["paid"]);
        let (layout, leader) = (story.layout.clone(), story.await_any_leader());
        let rack = layout.brokers.iter().filter(|&&id| layout.rack_of(id) == layout.rack_of(leader));
        rack.for_each(|&node| story.wipe(node));

        story.await_state("the other two racks go on", |it| it.isr.len() == 2 && it.leader != Some(leader));
        story.commit(&["shipped"]);
        story.recover();
        assert_eq!(story.log(leader), ["paid", "shipped"]);
    });
}

#[test]
fn a_leader_that_is_alone_and_unreachable_makes_way_for_an_eligible_replica() {
    stage().tell(|story| {
        make_b_eligible(story);
        story.separate(&[A], &[C]);
        story.bring_back(B);
        story.bring_back(C);

        story.await_leader(B);
        assert_eq!(story.partition().election, Election::Eligible);
        story.await_isr(&[B, C]);
        story.commit(&["shipped"]);
        assert_eq!(story.log(C), ["paid", "shipped"]);
    });
}
