//! The quick rules: a slow or silent node costs a moment, and no other node is blamed for it.

use std::time::Duration;

use cluster::metadata::{Event, Impairment};
use tokio::sync::watch;
use wire::kafka::ApiVersionsRequest;

use super::*;
use crate::clients::Pace;

const STALL: Millis = 200;

fn quick() -> Stage {
    stage().node_setting("replica.stall.time.max.ms", STALL)
}

impl Story {
    /// Writes until `work` has returned.
    fn under_load(&mut self, work: impl FnOnce(&mut Self)) {
        let pace = watch::Sender::new(Pace::Every(50));
        let writes = self.client.clone().produce_exactly_once(self.topic, pace.subscribe());
        let producer = self.spawn(writes);
        self.run_for(2 * A_WHILE);
        work(self);
        self.heal();
        pace.send_replace(Pace::Finish);
        self.finish("the producer has written again", producer);
    }

    #[track_caller]
    fn await_impairment(&mut self, node: NodeId, impairment: Impairment) {
        self.run_until(&format!("broker {node} is {impairment}"), |it| {
            it.image().impairment_of(node) == impairment
        });
    }
}

/// The controller that leads the quorum, leaving out one that may not know of its successor.
fn quorum_leader(cluster: &Cluster, former: Option<NodeId>) -> Option<NodeId> {
    let leads = |&id: &NodeId| {
        cluster.parts(id).and_then(|it| it.driver.get()).is_some_and(|it| it.quorum.is_leader())
    };
    cluster.nodes().into_iter().filter(|&id| Some(id) != former).find(leads)
}

#[test]
fn a_frozen_follower_holds_up_a_commit_for_little_more_than_the_stall_limit() {
    quick().tell(|story| {
        story.commit(&["paid"]);
        story.pause(C);
        let since = story.now();
        story.commit(&["shipped"]);
        assert!((STALL..STALL + 100).contains(&(story.now() - since)), "it took {} ms", story.now() - since);
        assert!(story.events(Event::SLOW)[0].starts_with("broker 3 is slow to follow: it took 2"));
    });
}

#[test]
fn a_frozen_leader_is_replaced_within_a_second_even_if_it_is_the_active_controller() {
    quick().controllers(&[A, B, C]).tell(|story| {
        let victim = quorum_leader(story, None).unwrap();
        let others = [A, B, C].into_iter().filter(|&id| id != victim);
        story.topic = story.create_topic("refunds", &Vec::from_iter([victim].into_iter().chain(others)), &[]);
        story.run_for(2 * A_WHILE);
        story.commit(&["paid"]);
        story.pause(victim);
        let since = story.now();
        story.await_state("another broker leads", |it| it.leader != Some(victim));
        story.commit(&["shipped"]);
        assert!(story.now() < since + 1000, "it took {} ms", story.now() - since);
    });
}

#[test]
fn a_follower_that_keeps_stopping_stays_out() {
    quick().tell(|story| {
        story.under_load(|story| {
            for round in 0..8 {
                story.pause(C);
                story.run_for(3000);
                story.resume(C);
                if round < 2 {
                    story.run_for(1000);
                } else {
                    story.expect_calm(1000);
                    assert_eq!(story.partition().isr, [A, B]);
                }
            }
        });
    });
}

#[test]
fn a_slow_follower_stays_if_the_isr_would_be_too_small_or_in_one_rack() {
    // A and C share a rack.
    quick().racks(2).setting("min.insync.replicas", 1).tell(|story| {
        story.under_load(|story| {
            story.stutter(B);
            story.expect_calm(LAG);
            story.kill(C);
            story.await_isr(&[A, B]);
            story.await_sync_confirmed();
            story.expect_calm(LAG);
        });
    });
}

#[test]
fn nobody_is_blamed_if_all_followers_are_slow() {
    quick().tell(|story| {
        story.net.set_max_backoff(20);
        for round in 0..5 {
            let starved = story.starve(&[B, C], A);
            let write = story.send(A, record(&format!("payment {round}")));
            story.run_for(A_WHILE);
            story.mend(&starved);
            assert!(matches!(story.outcome(write), Some(Ok(_))));
        }
        assert_eq!(story.events(Event::SLOW), [""; 0]);
    });
}

#[test]
fn a_leader_that_was_paused_blames_no_follower() {
    quick().tell(|story| {
        story.under_load(|story| {
            for round in 0..20 {
                story.run_for(A_WHILE + round * 7);
                story.pause(A);
                story.run_for(STALL + 50);
                story.resume(A);
            }
        });
        assert!(story.events(Event::SLOW).iter().all(|text| text.starts_with("broker 1 ")));
    });
}

#[test]
fn a_follower_that_is_steadily_far_away_stays_in_the_isr() {
    quick().tell(|story| {
        story.stop(C);
        story.net.move_away(C, 300);
        story.recover();
        story.under_load(|story| story.expect_calm(4 * LAG));
        assert_eq!(story.events(Event::SLOW), [""; 0]);
    });
}

#[test]
fn a_leader_with_a_slow_disk_hands_over_and_gets_its_partition_back() {
    quick().tell(|story| {
        story.under_load(|story| {
            story.disk(A).slow_down_syncs(Duration::from_millis(300));
            story.await_leader(B);
            assert_eq!(story.events(Event::SLOW), ["broker 1 is slow to sync: its syncs take 300 ms"]);
            story.expect_calm(2 * LAG);
            story.mend_disk(A);
            story.await_leader(A);
        });
    });
}

#[test]
fn a_slow_disk_is_noticed_under_writes_that_are_too_large_for_the_redo_file() {
    quick().tell(|story| {
        story.disk(A).slow_down_syncs(Duration::from_millis(300));
        for count in 0..100 {
            story.attempt(A, record(&format!("{count:7}").repeat(10_000)));
            story.run_for(50);
        }
        assert_eq!(story.partition().leader, Some(B));
    });
}

#[test]
fn a_leader_that_sends_heartbeats_and_answers_nothing_is_replaced() {
    quick().tell(|story| {
        story.under_load(|story| {
            let since = story.now();
            story.hold(Requests(ApiVersionsRequest::KEY), &[B, C], &[A]);
            story.starve(&[B, C], A);
            story.await_impairment(A, Impairment::Silent);
            assert!(story.now() < since + SESSION && story.image().is_active(A));
            assert_eq!(story.partition().leader, Some(B));
        });
    });
}

#[test]
fn a_slow_active_controller_lets_another_take_over() {
    quick().controllers(&VOTERS).tell(|story| {
        story.run_for(2 * A_WHILE);
        let slow = quorum_leader(story, None);
        story.net.move_away(slow.unwrap(), 150);
        story.run_until("another controller is active", |it| quorum_leader(it, slow).is_some());
        assert!(story.events(Event::SLOW)[0].contains("hands over to controller"));
        assert_eq!(story.parts(slow.unwrap()).unwrap().driver.get().unwrap().step_downs(), 1);
    });
}

#[test]
fn timeouts_that_an_operator_has_set_decide_alone() {
    stage().node_setting("broker.session.timeout.ms", 4000).tell(|story| {
        story.under_load(|story| {
            story.stutter(C);
            story.expect_calm(LAG);
            story.end_stutter(C);
            story.pause(A);
            story.expect_calm(3500);
            story.await_leader(B);
        });
    });
}
