//! What keeps an operator from losing data: drains, racks, receipts and the history.

use cluster::metadata::{Event, MaintenanceState, OFFSETS_TOPIC};
use wire::ErrorCode;
use wire::kafka::{OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use wire::peer::{Order, PlannedMove};

use super::*;

impl Story {
    /// The reason, if it is refused.
    fn operate(&mut self, order: Order) -> Result<(), String> {
        let outcome = self.client.order(order);
        self.perform("the order is answered", outcome).message().map_or(Ok(()), Err)
    }

    fn set_aside(&mut self, node: NodeId) -> Vec<String> {
        let bytes = self.ask(node, self.topic.set_aside_request()).bytes;
        batches(&bytes).flat_map(|batch| records(&batch.unwrap())).map(|(_, value)| value).collect()
    }
}

#[test]
fn of_two_operators_who_drain_at_once_only_one_gets_a_yes() {
    stage().controllers(&VOTERS).tell(|story| {
        story.append("paid");
        let asked = [A, B].map(|node| {
            let order = story.client.order(Order::Drain(node));
            story.spawn(order)
        });
        let outcomes = asked.map(|it| story.finish("the drain is answered", it));
        let [(drained, _)] =
            Vec::from_iter([A, B].into_iter().zip(&outcomes).filter(|it| it.1.message().is_none()))[..]
        else {
            panic!("{outcomes:?}");
        };
        assert!(outcomes.iter().any(|it| it.error_message.contains("orders:0")));
        assert_ne!(story.partition().leader, Some(drained));

        // It outlasts the controller, and the node's stop.
        let controller = story.active_controller().unwrap();
        story.kill(controller);
        assert!(story.operate(Order::Drain(C)).unwrap_err().contains("drained already"));
        story.stop(drained);
        assert!(story.operate(Order::Drain(C)).is_err());
        story.recover();
        assert_eq!(story.operate(Order::Drain(C)), Ok(()));
        assert_eq!(story.log(C), ["paid"]);
    });
}

#[test]
fn a_drain_that_would_cost_the_quorum_is_refused() {
    stage().controllers(&VOTERS).tell(|story| {
        let [first, second, _] = VOTERS;
        assert_eq!(story.operate(Order::Drain(first)), Ok(()));
        assert!(story.operate(Order::Drain(second)).unwrap_err().contains("no quorum"));

        story.stop(first);
        story.start(first);
        story.run_until("the drain has ended", |it| {
            it.image().maintenance_state_of(first) == MaintenanceState::InService
        });
        story.kill(first);
        story.run_for(SESSION);
        assert!(story.operate(Order::Drain(second)).unwrap_err().contains("1 of 3 voters"));
    });
}

#[test]
fn a_drained_broker_leads_only_if_no_other_can() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.operate(Order::Drain(A)).unwrap();
        story.kill(B);
        story.await_leader(C);
        story.kill(C);
        story.await_leader(A);

        story.recover();
        story.await_state("A has handed over again", |it| it.leader != Some(A));
    });
}

#[test]
fn a_full_leader_and_a_drained_broker_do_not_hand_the_partition_back_and_forth() {
    stage().tell(|story| {
        story.operate(Order::Drain(B)).unwrap();
        story.fill_disk(A);
        story.await_leader(C);
        story.commit(&["paid"]);
        assert_eq!(story.partition().isr, [B, C]);
    });
}

#[test]
fn with_min_insync_racks_no_commit_lies_in_one_rack() {
    // A and C share a rack.
    stage().racks(2).setting("min.insync.racks", 2).tell(|story| {
        story.commit(&["paid"]);
        story.kill(B);
        story.await_isr(&[A, C]);
        story.await_any_leader();
        assert_eq!(story.attempt(A, record("refused")), Some(Err(ErrorCode::NOT_ENOUGH_REPLICAS)));
        story.append("hidden");
        story.await_end(C, 2);
        assert_eq!((story.watermark(A), story.partition().elr), (1, vec![B]));

        story.bring_back(B);
        story.await_watermark(A, 2);
        story.await_isr(&[A, B, C]);
        story.kill(B);
        story.await_isr(&[A, C]);
        story.append("never committed");
        [A, C].into_iter().for_each(|node| story.wipe(node));
        story.recover();
        assert_eq!(story.log(A), ["paid", "hidden"]);

        let (partition, from) = (story.topic.id, story.partition().replicas);
        let narrowed = story.operate(Order::Move(PlannedMove { partition, from, to: vec![A, C], rate: 0 }));
        assert!(narrowed.unwrap_err().contains("min.insync.racks is 2"));
    });
}

#[test]
fn an_unclean_election_leaves_a_receipt_and_the_records_that_it_cut() {
    stage().replicas(&[A, B]).tell(|story| {
        story.create_topic(OFFSETS_TOPIC, &[C], &[]);
        story.commit(&["paid"]);
        story.kill(B);
        story.await_isr(&[A]);
        story.commit(&["shipped", "billed"]);
        for (group, offset) in [("billing", 3), ("audit", 1)] {
            let partitions =
                vec![OffsetCommitRequestPartition { committed_offset: Offset(offset), ..Default::default() }];
            let topics = vec![OffsetCommitRequestTopic {
                topic_id: story.topic.id.topic,
                partitions,
                ..Default::default()
            }];
            let request = OffsetCommitRequest {
                group_id: group.into(),
                generation_id_or_member_epoch: -1,
                topics,
                ..Default::default()
            };
            assert_eq!(story.ask(C, request).topics[0].partitions[0].error_code, ErrorCode::NONE);
        }
        story.kill(A);
        story.bring_back(B);
        story.run_for(A_WHILE);
        let election = story.client.elect(story.topic, true);
        assert_eq!(story.perform("the election is answered", election), ErrorCode::NONE);
        story.commit(&["refunded"]);

        story.recover();
        story.run_for(A_WHILE);
        let image = story.image();
        let [loss] = Vec::from_iter(image.losses.values())[..] else { panic!("{:?}", image.losses) };
        assert_eq!((loss.from, loss.to, &loss.set_aside_on[..]), (Offset(1), Some(Offset(3)), &[A][..]));
        assert_eq!(loss.groups, [("billing".into(), Offset(3))].into());
        story.cut_power(A);
        story.recover();
        assert_eq!(story.set_aside(A), ["shipped", "billed"]);

        story.operate(Order::ForgetLosses(story.topic.id)).unwrap();
        story.run_for(A_WHILE);
        assert!(story.image().losses.is_empty() && story.set_aside(A).is_empty());
    });
}

#[test]
fn a_comparison_of_logs_leaves_a_receipt_only_if_commits_may_be_gone() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        for (wiped, has_receipt) in [(&[A][..], false), (&[A, B, C], true)] {
            [A, B, C].into_iter().for_each(|node| story.cut_power(node));
            wiped.iter().for_each(|&node| story.wipe(node));
            story.recover();
            assert_eq!(story.image().losses.len(), usize::from(has_receipt));
        }
        assert!(story.events(Event::LOSS)[0].contains("from offset 0 on may be LOST"));
    });
}

#[test]
fn a_receipt_goes_by_the_minimum_under_which_records_were_committed() {
    for (syncs_meanwhile, has_receipt) in [(false, true), (true, false)] {
        stage().tell(move |story| {
            story.kill(C);
            story.await_isr(&[A, B]);
            story.commit(&["paid"]);
            story.await_sync_confirmed();
            story.configure("min.insync.replicas", "3");
            if syncs_meanwhile {
                story.recover();
                story.await_sync_confirmed();
            }
            [A, B, C].into_iter().for_each(|node| story.cut_power(node));
            [A, B].into_iter().for_each(|node| story.wipe(node));
            story.recover();
            assert_eq!(story.image().losses.len(), usize::from(has_receipt));
        });
    }
}

#[test]
fn the_loss_of_an_unclean_winners_disk_leaves_a_receipt_of_its_own() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.kill(B);
        story.await_isr(&[A, C]);
        [A, C].into_iter().for_each(|node| story.cut_power(node));
        story.bring_back(B);
        story.await_state("no replica leads", |it| it.leader.is_none());
        story.run_for(A_WHILE);
        let election = story.client.elect(story.topic, true);
        assert_eq!(story.perform("the election is answered", election), ErrorCode::NONE);

        story.cut_power(B);
        story.wipe(B);
        story.bring_back(B);
        story.await_leader(B);
        assert_eq!(story.image().losses.len(), 2);
    });
}

#[test]
fn what_is_set_aside_has_a_limit() {
    let stage = stage().replicas(&[A, B]).setting("unclean.leader.election.enable", true);
    stage.node_setting("log.set.aside.max.bytes", 200).tell(|story| {
        story.kill(B);
        story.await_isr(&[A]);
        story.commit(&["first", "second", "third", "fourth"]);
        story.kill(A);
        story.bring_back(B);
        story.commit(&["other"]);

        story.recover();
        story.run_for(A_WHILE);
        assert_eq!(story.set_aside(A), ["first", "second"]);
        assert!(
            story.events(Event::LOSS)[0]
                .ends_with("offsets 0 to 3, which the new leader lacks; those below 2 are set aside")
        );
    });
}

#[test]
fn the_history_gives_reasons_and_outlasts_every_node() {
    stage().controllers(&VOTERS).node_setting("metadata.log.max.batches.between.snapshots", 3).tell(
        |story| {
            story.commit(&["paid"]);
            story.await_watermark(C, 1);
            let starved = story.starve(&[C], A);
            ["shipped", "billed"].into_iter().for_each(|value| story.append(value));
            story.await_isr(&[A, B]);
            story.mend(&starved);
            story.converge();
            story.strand("refunded");
            story.kill(A);
            story.await_leader(B);
            story.commit(&["closed"]);
            story.recover();
            story.run_for(A_WHILE);

            story.nodes().into_iter().for_each(|node| story.cut_power(node));
            story.recover();
            let survey = story.parts(C).unwrap().replicas.get().unwrap().image();
            let all = Vec::from_iter(
                survey
                    .history
                    .after(0)
                    .into_iter()
                    .map(|it| format!("{} {:?} {}", it.kind, it.nodes, it.text)),
            );
            for (start, evidence) in [
                ("lag [3] orders:0: ISR [1, 2, 3] -> [1, 2], because broker 3 is 5.", " s behind, 2 records"),
                ("broker [1] broker 1 is down", "refuses connections"),
                ("election [1, 2] orders:0: broker 2 leads in epoch 1", "because broker 1 is down"),
                ("truncation [1] orders:0: broker 1 truncated from offset 4 to 3", "differs"),
            ] {
                assert!(
                    all.iter().any(|it| it.starts_with(start) && it.contains(evidence)),
                    "{start} is not in {all:#?}"
                );
            }
        },
    );
}

#[test]
fn a_planned_move_keeps_its_throttle_through_a_change_of_controller() {
    stage().controllers(&VOTERS).replicas(&[A, B]).node_setting("replica.fetch.max.bytes", 1).tell(|story| {
        let value = |number| format!("{number:0930}");
        (0..20).for_each(|number| story.commit(&[&value(number)]));
        let planned = PlannedMove { partition: story.topic.id, from: vec![A, B], to: vec![A, C], rate: 2000 };
        let began = story.now();
        story.operate(Order::Move(planned.clone())).unwrap();
        let stale = story.operate(Order::Move(PlannedMove { to: vec![B, C], ..planned }));
        assert!(stale.unwrap_err().contains("has changed since the plan was made"));
        let controller = story.active_controller().unwrap();
        story.kill(controller);

        story.await_state("the move is over", |it| it.replicas == [A, C]);
        assert!(story.now() - began > 8000, "20 kB passed at 2 kB/s in {} ms", story.now() - began);
    });
}
