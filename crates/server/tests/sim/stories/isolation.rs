//! One partition's trouble, or one round trip, delays no other record.

use super::*;

fn commit_to(story: &mut Story, topic: Topic, value: &str) {
    let write = story.client.produce(topic, A, record(value));
    let outcome = story.perform("the write is answered", write);
    assert!(matches!(outcome, Some(Ok(_))), "{value} came to {outcome:?}");
}

#[test]
fn while_one_partitions_reads_hang_the_others_keep_committing() {
    stage().tell(|story| {
        let refunds = story.create_topic("refunds", &[A, B, C], &[]);
        story.converge();
        story.commit(&["paid"]);
        story.bad_disk(A).hang_reads_of("orders");
        // Both followers' sessions now wait for a read of this record, on the connections that `refunds` uses too.
        // It is too large for the leader to keep in memory.
        let stuck = story.send(A, record(&"shipped".repeat(10_000)));
        let search = search_by_time(story.topic);
        let client = story.client.clone();
        let _search =
            story.spawn(async move { client.call(A, &search, std::time::Duration::from_secs(60)).await });
        story.run_for(100);

        let began_at = story.now();
        (0..10).for_each(|count| commit_to(story, refunds, &format!("refund {count}")));
        // Even the partition itself takes writes, and the metadata still reaches it.
        story.append("billed");
        let audit = story.create_topic("audit", &[A, B, C], &[]);
        story.run_for(100);
        commit_to(story, audit, "opened");
        assert!(story.now() < began_at + SESSION, "they waited for a timeout");
        assert!(!stuck.is_done());
        assert_eq!(story.log(B), ["paid"]);

        story.mend_disk(A);
        assert!(matches!(story.outcome(stuck), Some(Ok(_))));
    });
}

#[test]
fn a_topic_that_is_deleted_during_a_followers_read_leaves_the_leaders_memory() {
    stage().node_setting("log.deletion.grace.ms", 0).tell(|story| {
        let refunds = story.create_topic("refunds", &[A, B, C], &[]);
        story.converge();
        let replica_on = |it: &Cluster, node| it.parts(node)?.replicas.get()?.get(refunds.id);
        let replica = std::sync::Arc::downgrade(&replica_on(story, A).unwrap());
        story.bad_disk(A).hang_reads_of("refunds");
        let write = story.client.produce(refunds, A, record(&"refunded".repeat(10_000)));
        let _write = story.spawn(write);
        story.run_for(100);

        let deletion = story.client.delete_topic(refunds);
        story.perform("the topic is deleted", deletion);
        story.run_until("it is dropped", |it| [A, B, C].iter().all(|&node| replica_on(it, node).is_none()));
        story.run_for(100);
        story.disk(A).heal();
        story.run_for(A_WHILE);
        assert_eq!(replica.strong_count(), 0);
    });
}

fn search_by_time(topic: Topic) -> wire::kafka::ListOffsetsRequest {
    let partitions = vec![wire::kafka::ListOffsetsPartition { timestamp: 0, ..Default::default() }];
    let topics = vec![wire::kafka::ListOffsetsTopic { name: topic.name.into(), partitions }];
    wire::kafka::ListOffsetsRequest { topics, ..Default::default() }
}

#[test]
fn a_record_does_not_wait_for_the_acknowledgement_of_the_one_before() {
    stage().tell(|story| {
        story.hold(Requests(ReplicaFetchRequest::KEY), &[B], &[A]);
        for (end, value) in (1..).zip(["paid", "shipped", "billed"]) {
            story.append(value);
            story.await_end(B, end);
        }
        assert_eq!(story.watermark(A), 0);
    });
}

#[test]
fn a_follower_is_not_told_to_start_over_while_records_that_carry_it_past_the_start_are_on_their_way() {
    stage().node_setting("replica.lag.time.max.ms", 600).tell(|story| {
        let acknowledgements = story.hold(Requests(ReplicaFetchRequest::KEY), &[B], &[A]);
        let mut writes = Vec::new();
        for (end, value) in (1..).zip(["paid", "shipped", "billed"]) {
            writes.push(story.send(A, record(value)));
            story.await_end(B, end);
        }
        story.await_isr(&[A, C]);
        writes.into_iter().for_each(|write| assert!(matches!(story.outcome(write), Some(Ok(_)))));
        assert_eq!(story.delete(A, 2), Some(Ok(Offset(2))));

        // B's first acknowledgement is now below the start. If B started over, it would drop a record that its third
        // acknowledgement has the leader count.
        story.mend(&acknowledgements);
        story.await_isr(&[A, B, C]);
        assert_eq!(trace::times_logged(B, "starting over"), 0);
    });
}
