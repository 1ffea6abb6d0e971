//! When a record is committed, and who is in sync.

use wire::ErrorCode;
use wire::peer::{AlterPartitionsRequest, FetchMetadataRequest};

use super::*;

/// C falls out of the ISR by lagging, while the controller still counts it as up.
fn lag_out_c(story: &mut Story) -> Vec<Cut> {
    let starved = story.starve(&[C], A);
    story.append("paid");
    story.await_isr(&[A, B]);
    story.await_watermark(A, 1);
    story.await_sync_confirmed();
    starved
}

#[test]
fn a_deposed_leader_acknowledges_nothing_that_it_had_to_drop() {
    stage().tell(|story| {
        story.isolate(A);
        let stranded = story.send(A, record("refunded"));
        story.await_leader(B);
        story.commit(&["shipped", "billed"]);
        assert!(!stranded.is_done());

        story.recover();
        assert_eq!(story.outcome(stranded), Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)));
        assert_eq!(story.log(A), ["shipped", "billed"]);
    });
}

#[test]
fn an_isolated_leader_cannot_shrink_its_way_to_a_commit() {
    stage().setting("min.insync.replicas", 1).tell(|story| {
        story.isolate(A);
        assert_eq!(story.attempt(A, record("refunded")), Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        story.run_for(3 * LAG);

        assert_eq!(story.partition().leader, Some(B));
        assert!(story.view(story.topic, A).is_leader);
        assert_eq!(story.attempt(A, record("closed")), Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        assert_eq!(story.watermark(A), 0);
    });
}

#[test]
fn a_leader_that_hears_from_nobody_refuses_instead_of_timing_out() {
    stage().tell(|story| {
        story.isolate(A);
        story.run_for(SESSION + A_WHILE);
        assert_eq!(story.attempt(A, record("paid")), Some(Err(ErrorCode::NOT_ENOUGH_REPLICAS)));
    });
}

#[test]
fn a_leader_waits_for_a_proposed_member_until_it_learns_the_outcome() {
    stage().tell(|story| {
        let starved = lag_out_c(story);
        story.hold(Answers(FetchMetadataRequest::KEY), &[CONTROLLER], &[A]);
        story.mend(&starved);
        story.await_isr(&[A, B, C]);
        assert_eq!(story.view(story.topic, A).state.isr, [A, B]);

        story.starve(&[C], A);
        story.run_for(2 * SESSION);
        let write = story.send(A, record("shipped"));
        story.run_for(2 * LAG);
        assert!(!write.is_done());
        assert_eq!(story.log(B), ["paid", "shipped"]);
    });
}

#[test]
fn reaching_a_new_leaders_stale_watermark_is_not_enough_to_join() {
    reach_a_stale_watermark(stage());
}

/// Otherwise the wait for the follower's sync keeps it out too.
#[test]
fn reaching_a_stale_watermark_is_not_enough_to_join_with_write_caching_either() {
    reach_a_stale_watermark(stage().caching());
}

fn reach_a_stale_watermark(stage: Stage) {
    const D: NodeId = NodeId(4);
    let mut stage = stage.replicas(&[A, B, C, D]);
    stage.layout.brokers.push(D);
    stage.tell(|story| {
        story.commit(&["paid"]);
        story.stop(C);
        story.commit_unbeknown_to(&[B, D], "shipped");
        story.starve(&[C], A);
        story.starve(&[C], B);
        story.bring_back(C);

        // B cannot move its watermark until it hears from D.
        story.hold(Requests(ReplicaFetchRequest::KEY), &[D], &[B]);
        story.kill(A);
        story.await_leader(B);
        story.expect_calm(SESSION);
        assert_eq!((story.watermark(B), story.log(C).len()), (1, 1));
        assert_eq!(story.partition().isr, [B, D]);
    });
}

#[test]
fn a_delayed_proposal_cannot_add_a_follower_that_has_lost_its_disk() {
    stage().tell(|story| {
        let (starved, topic) = (lag_out_c(story), story.topic);
        let proposals = story.hold(Requests(AlterPartitionsRequest::KEY), &[A], &[CONTROLLER]);
        story.mend(&starved);
        story.run_until("A has proposed C", |it| it.view(topic, A).maximal_isr.contains(&C));

        story.starve(&[C], A);
        story.wipe(C);
        story.bring_back(C);
        story.mend(&proposals);
        story.await_log_line(CONTROLLER, "was refused: broker 3 has stopped or restarted since");
        assert_eq!(story.partition().isr, [A, B]);
        story.commit(&["shipped"]);
    });
}

#[test]
fn a_stopping_follower_neither_rejoins_nor_holds_up_commits() {
    stage().tell(|story| {
        // It goes on fetching, since it never hears that it may leave.
        story.hold(Answers(FetchMetadataRequest::KEY), &[CONTROLLER], &[C]);
        story.ask_to_stop(C);
        story.await_isr(&[A, B]);
        story.commit(&["paid"]);
        story.await_end(C, 1);
        story.expect_calm(A_WHILE);

        story.starve(&[C], A);
        story.commit(&["shipped"]);
        assert!(story.is_running(C));
    });
}

#[test]
fn a_follower_that_is_always_one_fetch_behind_or_idle_stays_in_sync() {
    const LAG: Millis = 1000;
    stage().node_setting("replica.lag.time.max.ms", LAG).tell(|story| {
        let (before, until) = (story.partition(), story.now() + 3 * LAG);
        story.net.slow_down(B, 100);
        while story.now() < until {
            let value = story.now().to_string();
            story.append(&value);
        }
        story.run_for(3 * LAG);
        assert_eq!(story.partition(), before);
    });
}

#[test]
fn a_shrink_sent_to_a_deposed_controller_still_releases_the_waiting_write() {
    stage().controllers(&VOTERS).tell(|story| {
        let deposed = story.active_controller().unwrap();
        story.hold(Requests(AlterPartitionsRequest::KEY), &[A], &[deposed]);
        story.starve(&[C], A);
        let write = story.send(A, record("paid"));
        story.run_for(LAG + A_WHILE);
        assert!(!write.is_done());

        story.separate(&[deposed], &VOTERS);
        story.net.mend(|cut| cut.traffic == Requests(AlterPartitionsRequest::KEY));
        assert_eq!(story.outcome(write), Some(Ok(Offset(0))));
        assert_eq!(story.partition().isr, [A, B]);
    });
}

#[test]
fn a_follower_that_only_reaches_a_frozen_watermark_does_not_flap() {
    stage().tell(|story| {
        story.kill(B);
        story.await_isr(&[A, C]);
        story.strand("paid");
        story.await_isr(&[A]);

        // C goes on fetching at offset 0, which is where the watermark stands.
        story.expect_calm(3 * LAG);
        assert_eq!(story.watermark(A), 0);
    });
}
