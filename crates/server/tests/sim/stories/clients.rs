//! What producers and consumers are told around a failover.

use std::time::Duration;

use wire::ErrorCode;
use wire::kafka::{
    ApiVersionsRequest, MetadataRequest, OffsetForLeaderEpochRequest, OffsetForLeaderPartition,
    OffsetForLeaderTopic, ProduceRequest,
};
use wire::peer::Order;

use super::*;
use crate::clients::Connection;
use crate::world::net::CLIENTS;

/// Makes the writes of one idempotent producer, from their values and sequence numbers.
fn idempotent(story: &mut Story) -> impl Fn(&str, i32) -> Write + use<> {
    let request = story.client.producer_id();
    let id = story.perform("the producer has an id", request);
    move |value, sequence| Write { producer: Some((id, sequence)), ..record(value) }
}

fn latest(story: &mut Story, node: NodeId) -> Result<Offset, ErrorCode> {
    let request = story.consumer_at(0).end_request(None);
    let answer = story.ask(node, request).topics.remove(0).partitions.remove(0);
    answer.offset.ok_or(answer.error_code)
}

#[test]
fn the_end_of_a_partition_never_moves_back_across_a_failover() {
    stage().tell(|story| {
        story.commit_unbeknown_to(&[B, C], "paid");
        assert_eq!(latest(story, A), Ok(Offset(1)));
        let fetches = story.hold(Requests(ReplicaFetchRequest::KEY), &[C], &[B]);
        story.kill(A);
        story.await_leader(B);

        assert_eq!(latest(story, B), Err(ErrorCode::OFFSET_NOT_AVAILABLE));
        let consumer = story.consumer_at(1);
        let read = story.fetch(B, &consumer, None);
        assert_eq!((read.error_code, read.records.len()), (ErrorCode::NONE, 0));

        story.mend(&fetches);
        story.await_watermark(B, 1);
        assert_eq!(latest(story, B), Ok(Offset(1)));
    });
}

#[test]
fn a_reader_learns_where_an_unclean_election_rewrote_the_log() {
    stage().replicas(&[A, B]).setting("unclean.leader.election.enable", true).tell(|story| {
        story.commit(&["paid"]);
        story.stop(B);
        story.commit(&["shipped", "billed"]);
        let (mut consumer, old_epoch) = (story.consumer_at(3), Some(story.partition().leader_epoch));
        consumer.last_epoch = old_epoch;

        story.kill(A);
        story.bring_back(B);
        story.commit(&["refunded", "closed", "archived"]);
        let new_epoch = Some(story.partition().leader_epoch);

        assert_eq!(story.fetch(B, &consumer, old_epoch).error_code, ErrorCode::FENCED_LEADER_EPOCH);
        let read = story.fetch(B, &consumer, new_epoch);
        assert_eq!((read.diverging_epoch.end_offset, read.records.len()), (Some(Offset(1)), 0));
        let partitions = vec![OffsetForLeaderPartition {
            partition: 0,
            current_leader_epoch: new_epoch,
            leader_epoch: old_epoch,
        }];
        let topics = vec![OffsetForLeaderTopic { topic: "orders".into(), partitions }];
        let answer = story.ask(B, OffsetForLeaderEpochRequest { replica_id: -1, topics });
        assert_eq!(answer.topics[0].partitions[0].end_offset, Some(Offset(1)));
    });
}

#[test]
fn a_retry_on_the_next_leader_gets_the_first_offset_once_that_is_committed() {
    stage().tell(|story| {
        let batch = idempotent(story);
        story.hold(Answers(ProduceRequest::KEY), &[A], &[CLIENTS]);
        story.hold(Requests(ReplicaFetchRequest::KEY), &[B, C], &[A]);
        story.send(A, batch("paid", 0));
        [B, C].into_iter().for_each(|node| story.await_end(node, 1));
        let fetches = story.hold(Requests(ReplicaFetchRequest::KEY), &[C], &[B]);
        story.kill(A);
        story.await_leader(B);

        let retry = story.send(B, batch("paid", 0));
        story.run_for(A_WHILE);
        assert!(!retry.is_done());
        story.mend(&fetches);
        assert_eq!(story.outcome(retry), Some(Ok(Offset(0))));
        assert_eq!(story.attempt(B, batch("shipped", 1)), Some(Ok(Offset(1))));
        assert_eq!(story.log(B), ["paid", "shipped"]);
    });
}

#[test]
fn a_retry_of_a_batch_that_was_truncated_is_appended_afresh() {
    stage().tell(|story| {
        let batch = idempotent(story);
        story.write_with(batch("paid", 0));
        story.isolate(A);
        assert_eq!(story.attempt(A, batch("shipped", 1)), Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        story.net.reset_connections(A);
        story.await_leader(B);
        story.commit(&["another's"]);
        story.recover();

        story.stop(B);
        story.await_leader(A);
        assert_eq!(story.attempt(A, batch("shipped", 1)), Some(Ok(Offset(2))));
        assert_eq!(story.log(A), ["paid", "another's", "shipped"]);
    });
}

#[test]
fn a_batch_that_overtakes_the_first_of_a_new_partition_is_refused() {
    stage().tell(|story| {
        let batch = idempotent(story);
        assert_eq!(story.attempt(B, batch("paid", 0)), Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)));
        assert_eq!(story.attempt(A, batch("shipped", 1)), Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)));

        story.write_with(batch("paid", 0));
        story.write_with(batch("shipped", 1));
        assert_eq!(story.log(A), ["paid", "shipped"]);
    });
}

/// Sends writes through one connection, and returns the error code of each.
fn connection_to(story: &mut Story, node: NodeId) -> impl FnMut(&mut Story, Write) -> ErrorCode + use<> {
    let client = story.client.clone();
    let mut connection = story.perform("the node accepts", async move { client.connect(node).await });
    move |story, write| {
        story.client.ledger(story.topic, |it| write.values.iter().for_each(|value| _ = it.sending(value)));
        let (mut open, request) = (connection.take().unwrap(), write.request(story.topic));
        let call = async move { (open.call_at(13, &request, Duration::from_secs(30)).await, open) };
        let (answer, open) = story.perform("the write is answered", call);
        connection = Some(open);
        answer.unwrap().responses[0].partition_responses[0].error_code
    }
}

/// Told of a gap, librdkafka takes a new epoch, in which "shipped" would be written again.
#[test]
fn batches_that_reach_a_new_leader_before_an_unanswered_one_are_retried() {
    stage().tell(|story| {
        let batch = idempotent(story);
        story.write_with(batch("paid", 0));
        story.hold(Answers(ProduceRequest::KEY), &[A], &[CLIENTS]);
        story.send(A, batch("shipped", 1));
        [B, C].into_iter().for_each(|node| story.await_end(node, 2));
        story.kill(A);
        story.await_leader(B);

        let mut send = connection_to(story, B);
        let early = [("closed", 3), ("archived", 4)];
        assert_eq!(early.map(|it| send(story, batch(it.0, it.1))), [ErrorCode::NOT_LEADER_OR_FOLLOWER; 2]);
        for (value, sequence) in [("shipped", 1), ("billed", 2)].into_iter().chain(early) {
            story.write_with(batch(value, sequence));
        }
        assert_eq!(story.log(B), ["paid", "shipped", "billed", "closed", "archived"]);
    });
}

#[test]
fn a_gap_is_reported_once_it_has_lasted_without_any_progress() {
    stage().tell(|story| {
        let [insists, repeats, goes_on] = [(); 3].map(|()| idempotent(story));
        for (batch, value) in [(&insists, "paid"), (&repeats, "shipped"), (&goes_on, "billed")] {
            story.write_with(batch(value, 0));
        }
        story.kill(A);
        story.await_leader(B);
        let early = |story: &mut Story| {
            [&insists, &repeats, &goes_on].map(|it| story.attempt(B, it("early", 5)).unwrap())
        };
        let (retry, gap) =
            (Err(ErrorCode::NOT_LEADER_OR_FOLLOWER), Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));

        assert_eq!(early(story), [retry; 3]);
        story.run_for(GAP - A_WHILE);
        assert_eq!(early(story), [retry; 3]);
        story.write_with(repeats("shipped", 0));
        story.write_with(goes_on("closed", 1));
        story.run_for(A_WHILE);
        assert_eq!(early(story), [gap, retry, retry]);
        story.run_for(GAP);
        assert_eq!(early(story), [gap; 3]);
    });
}

#[test]
fn batches_behind_a_refused_one_are_retried_and_hear_of_the_gap_only_if_it_stays() {
    stage().tell(|story| {
        let batch = idempotent(story);
        story.write_with(batch("paid", 0));
        [B, C].into_iter().for_each(|node| story.stop(node));
        story.await_isr(&[A]);
        let mut send = connection_to(story, A);
        assert_eq!(send(story, batch("shipped", 1)), ErrorCode::NOT_ENOUGH_REPLICAS);
        story.recover();

        for code in [ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER] {
            assert_eq!([("billed", 2), ("closed", 3)].map(|it| send(story, batch(it.0, it.1))), [code; 2]);
            story.run_for(GAP);
        }
        assert_eq!(send(story, batch("shipped", 1)), ErrorCode::NONE);
        assert_eq!(story.log(A), ["paid", "shipped"]);
    });
}

#[test]
fn a_write_that_fails_after_its_append_gets_a_retriable_error_and_no_offset() {
    stage().tell(|story| {
        story.starve(&[C], A);
        // The client refuses any answer that has both an error and an offset.
        assert_eq!(story.attempt(A, record("paid")), Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        story.recover();
        assert_eq!(story.log(C), ["paid"]);
    });
}

#[test]
fn a_follower_that_is_cut_off_sends_its_consumers_back() {
    stage().tell(|story| {
        story.commit(&["paid"]);
        story.await_watermark(C, 1);
        let mut consumer = story.consumer_at(0);
        consumer.rack = Some("near".into());
        assert!(!story.fetch(C, &consumer, None).records.is_empty());

        story.isolate(C);
        story.run_for(SESSION + A_WHILE);
        // Only a consumer that has the leader's epoch is known to have come to a follower on purpose.
        for (epoch, sent_to) in [(None, None), (Some(wire::LeaderEpoch(0)), Some(A))] {
            let answer = story.fetch(C, &consumer, epoch);
            assert_eq!(answer.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
            assert_eq!(answer.preferred_read_replica, sent_to);
        }
    });
}

#[test]
fn a_topic_recreated_while_a_replica_is_down_keeps_nothing_of_the_old_one() {
    stage().tell(|story| {
        story.commit(&["old", "older"]);
        story.stop(C);
        let (old, deletion) = (story.topic, story.client.delete_topic(story.topic));
        story.perform("the topic is deleted", deletion);
        story.topic = story.create_topic("orders", &[A, B, C], &[]);
        story.commit(&["new"]);

        story.recover();
        assert_eq!(story.log(C), ["new"]);
        assert!(!story.files(old, C, "").is_empty());
        let purge = story.client.order(Order::PurgeTopic(old.id.topic));
        story.perform("the old topic is purged", purge);
        story.run_until("the old log is gone", |it| it.files(old, C, "").is_empty());
    });
}

#[test]
fn a_client_that_makes_up_producer_ids_is_slowed_to_the_rate() {
    stage().node_setting("producer.ids.per.second", 2).tell(|story| {
        let since = story.now();
        for id in 0..30 {
            let producer = Some((wire::ProducerId(1_000_000 + id), 0));
            story.write_with(Write { producer, ..record(&format!("payment {id}")) });
        }
        // The first twenty are its burst.
        assert!(story.now() - since >= 5000, "it took {} ms", story.now() - since);
        assert_eq!(trace::times_logged(A, "slowing down client \"sim\""), 1);
    });
}

#[test]
fn metadata_waits_only_briefly_for_a_failover_that_does_not_come() {
    let leader_by = |story: &mut Story, node| {
        let request = wire::kafka::MetadataRequest { topics: None, ..Default::default() };
        story.ask(node, request).topics[0].partitions[0].leader_id
    };
    stage().tell(|story| {
        story.pause(CONTROLLER);
        story.kill(A);
        story.run_for(20);
        let asked_at = story.now();
        assert_eq!(leader_by(story, C), Some(A));
        assert!((400..600).contains(&(story.now() - asked_at)));
    });
}

#[test]
fn metadata_waits_for_a_failover_that_is_under_way() {
    stage().tell(|story| {
        let delayed = story.cut_one_way(&[CONTROLLER], &[C]);
        story.kill(A);
        story.run_for(20);
        let client = story.client.clone();
        let request = wire::kafka::MetadataRequest { topics: None, ..Default::default() };
        let answer = story.spawn(async move { client.call(C, &request, std::time::Duration::ZERO).await });
        story.run_for(50);
        story.mend(&delayed);
        let answer = story.finish("the request is answered", answer).unwrap();
        assert_eq!(answer.topics[0].partitions[0].leader_id, Some(B));
    });
}

#[test]
fn a_leader_that_was_replaced_unawares_sends_clients_that_are_ahead_of_it_elsewhere() {
    const ELSEWHERE: ErrorCode = ErrorCode::NOT_LEADER_OR_FOLLOWER;
    stage().tell(|story| {
        let batch = idempotent(story);
        story.write_with(batch("ordered", 0));
        story.separate(&[A], &[B, C, CONTROLLER]);
        story.pause(A);
        story.await_leader(B);
        story.write_with(batch("paid", 1));
        let new_epoch = Some(story.partition().leader_epoch);
        story.resume(A);

        assert_eq!(story.attempt(A, Write { acks: 1, ..batch("shipped", 2) }), Some(Err(ELSEWHERE)));
        let mut consumer = story.consumer_at(2);
        for last_epoch in [None, new_epoch] {
            consumer.last_epoch = last_epoch;
            assert_eq!(story.fetch(A, &consumer, None).error_code, ELSEWHERE);
        }
        let partitions = vec![OffsetForLeaderPartition {
            partition: 0,
            current_leader_epoch: None,
            leader_epoch: new_epoch,
        }];
        let topics = vec![OffsetForLeaderTopic { topic: "orders".into(), partitions }];
        let answer = story.ask(A, OffsetForLeaderEpochRequest { replica_id: -1, topics });
        assert_eq!(answer.topics[0].partitions[0].error_code, ELSEWHERE);

        assert!(story.view(story.topic, A).is_leader);
        let behind = story.consumer_at(0);
        assert!(!story.fetch(A, &behind, None).records.is_empty());
    });
}

#[test]
fn a_reader_that_is_behind_waits_for_no_minimum_at_the_end_of_a_segment() {
    stage().setting("internal.segment.bytes", 1).tell(|story| {
        story.commit(&["paid", "shipped"]);
        let mut request = story.consumer_at(0).fetch_request(None, 0);
        (request.min_bytes, request.max_wait_ms) = (10_000, 600_000);
        let began = story.now();
        assert!(!story.ask(A, request).responses[0].partitions[0].records.is_empty());
        assert!(story.now() < began + A_WHILE);
    });
}

fn connect_as(story: &mut Story, node: NodeId, software: &str) -> Connection {
    let client = story.client.clone();
    let hello = ApiVersionsRequest { client_software_name: software.into(), ..Default::default() };
    story.perform("the client has connected", async move {
        let mut connection = client.connect(node).await.unwrap();
        connection.call(&hello, Duration::from_secs(1)).await.unwrap();
        connection
    })
}

/// `None` if the connection has been closed.
fn listed(story: &mut Story, mut connection: Connection) -> Option<Vec<NodeId>> {
    let ask = async move { connection.call(&MetadataRequest::default(), Duration::from_secs(1)).await };
    Some(story.perform("the brokers are listed", ask).ok()?.brokers.iter().map(|it| it.node_id).collect())
}

#[test]
fn a_broker_that_is_down_stays_listed_for_librdkafka_alone_and_not_for_long() {
    stage().tell(|story| {
        let ask = |story: &mut Story, software| {
            let connection = connect_as(story, B, software);
            listed(story, connection).unwrap()
        };
        story.kill(A);
        story.await_leader(B);
        story.commit(&["paid"]);
        assert_eq!(ask(story, "kafka-python"), [B, C]);
        assert_eq!(ask(story, "confluent-kafka-python"), [A, B, C]);
        story.run_for(3 * SESSION);
        assert_eq!(ask(story, "librdkafka"), [B, C]);
    });
}

#[test]
fn a_broker_that_has_just_started_wakes_a_silent_librdkafka_and_nobody_else() {
    stage().tell(|story| {
        let [silent, java] = ["librdkafka", "apache-kafka-java"].map(|it| connect_as(story, A, it));
        let mut busy = connect_as(story, A, "librdkafka");
        let busy = story.perform("the client has asked something", async move {
            busy.call(&MetadataRequest::default(), Duration::from_secs(1)).await.unwrap();
            busy
        });
        story.run_for(30_000);
        let late = connect_as(story, A, "librdkafka");
        story.run_for(30_000);
        assert_eq!(
            [silent, java, busy, late].map(|it| listed(story, it).is_some()),
            [false, true, true, true]
        );
    });
}
