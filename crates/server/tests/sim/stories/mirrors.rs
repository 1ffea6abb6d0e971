//! A second cluster copies the first.

use cluster::metadata::OFFSETS_TOPIC;
use wire::peer::FetchMetadataRequest;

use super::*;
use crate::clients::transactor::Protocol::TransactionV1;
use crate::clients::transactor::Transactor;

const TARGET: NodeId = NodeId(11);

#[test]
fn a_promotion_waits_for_the_offsets_of_a_group_whose_coordinator_is_moving() {
    stage().tell(|story| {
        let (source, orders) = (story.client.clone(), story.topic);
        let offsets = story.create_topic(OFFSETS_TOPIC, &[B, C, A], &[]);
        story.commit(&["one"]);
        story.add_other(Layout { brokers: vec![TARGET], controllers: vec![TARGET], ..Layout::default() });
        story.turn();
        story.await_brokers();
        let (target, copied_offsets) =
            (story.client.clone(), story.create_topic(OFFSETS_TOPIC, &[TARGET], &[]));
        story
            .perform("the mirror is created", target.clone().create_mirror("move", source.clone(), false, 0));
        story.run_for(5 * A_WHILE);
        let copy = Topic { id: story.image().partition_named(orders.name, 0).unwrap().0, ..orders };

        story.turn();
        let application = Transactor::new(&source, TransactionV1, (offsets, offsets));
        story.perform("the offset is committed", application.set_offset(orders, Offset(1))).unwrap();
        story.hold(Answers(FetchMetadataRequest::KEY), &[CONTROLLER], &[C]);
        story.kill(B);
        story.run_until("C coordinates, and does not know it", |it| it.state(offsets).leader == Some(C));
        let promotion = story.spawn(target.clone().promote("move", false));
        story.run_for(8 * A_WHILE);
        story.recover();

        story.turn();
        story.finish("the mirror is promoted", promotion);
        let application = Transactor::new(&target, TransactionV1, (copied_offsets, copied_offsets));
        assert_eq!(
            story.perform("the offset is read", application.stable_offset(copy)).unwrap().0,
            Offset(1)
        );
        story.turn();
    });
}
