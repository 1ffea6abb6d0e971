//! Transactions whose messages come late, and whose brokers fail.

use std::time::Duration;

use cluster::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use parking_lot::Mutex;
use wire::kafka::TxnOffsetCommitResponse;
use wire::peer::{CoordinatorPosition, TransactionResult, VerifyTransactionRequest, WriteMarkersRequest};
use wire::{ErrorCode, Request};

use super::*;
use crate::clients::Connection;
use crate::clients::transactor::Protocol::{self, TransactionV1, TransactionV2};
use crate::clients::transactor::{Reading, Transactor};

/// A leads the output, B coordinates the transaction, and C the group.
struct Play<'a> {
    story: &'a mut Story,
    output: Topic,
    coordinators: (Topic, Topic),
    producer: Transactor,
}

impl<'a> Play<'a> {
    fn new(story: &'a mut Story, protocol: Protocol, settings: &[(&str, &str)]) -> Self {
        let settings = Vec::from_iter(settings.iter().map(|&(name, value)| (name, value.into())));
        let output = story.create_topic("entries", &[A, B, C], &settings);
        let coordinators = (
            story.create_topic(TRANSACTIONS_TOPIC, &[B, C, A], &[]),
            story.create_topic(OFFSETS_TOPIC, &[C, A, B], &[]),
        );
        story.converge();
        let producer = Transactor::new(&story.client, protocol, coordinators);
        story.perform("the id is claimed", producer.clone().claim()).unwrap();
        Self { story, output, coordinators, producer }
    }

    fn another(&self) -> Transactor {
        Transactor::new(&self.story.client, self.producer.protocol, self.coordinators)
    }

    /// The producer as it is now, for a request that will arrive later.
    fn ghost(&self) -> Transactor {
        let mut ghost = self.producer.clone();
        ghost.memory = Mutex::new(self.producer.memory.lock().clone()).into();
        ghost
    }

    fn run<T: Send + 'static>(&mut self, step: impl Future<Output = T> + Send + 'static) -> T {
        self.story.perform("the producer has its answer", step)
    }

    #[track_caller]
    fn write(&mut self, value: &str) {
        assert_eq!(self.run(self.producer.clone().write(self.output, value.into())), Ok(()));
    }

    #[track_caller]
    fn end(&mut self, commits: bool) {
        assert_eq!(self.run(self.producer.clone().end(commits)), Ok(()));
    }

    /// The first answer of that broker, which may close connections.
    fn commit_at(&mut self, node: NodeId, producer: &Transactor) -> ErrorCode {
        let (client, request) = (self.story.client.clone(), producer.end_request(true));
        let (version, limit) =
            (if producer.protocol == TransactionV1 { 3 } else { 5 }, Duration::from_secs(30));
        self.run(async move {
            loop {
                if let Some(mut connection) = client.connect(node).await
                    && let Ok(answer) = connection.call_at(version, &request, limit).await
                {
                    return answer.error_code;
                }
                client.back_off().await;
            }
        })
    }

    fn connect(&mut self, node: NodeId) -> Connection {
        let client = self.story.client.clone();
        let connection = self.run(async move { client.connect(node).await }).unwrap();
        self.story.run_for(100);
        connection
    }

    /// Sends a request of the older protocol, and gives the connection back.
    fn call<R: Request>(&mut self, mut connection: Connection, request: R) -> (R::Response, Connection) {
        let limit = Duration::from_secs(30);
        self.run(async move { (connection.call_at(3, &request, limit).await.unwrap(), connection) })
    }

    fn read(&mut self, node: NodeId) -> Option<Reading> {
        self.run(self.story.client.clone().read_all_committed(self.output, node))
    }

    /// Waits until nothing is open on that replica, and it shows these.
    #[track_caller]
    fn await_visible(&mut self, node: NodeId, values: &[&str]) {
        let shows = |it: &Reading| it.last_stable == it.high_watermark && it.records.values().eq(values);
        for _ in 0..300 {
            if self.read(node).is_some_and(|it| shows(&it)) {
                return;
            }
            self.story.run_for(100);
        }
        panic!("node {node} shows {:?}, not {values:?}", self.read(node));
    }

    #[track_caller]
    fn expect_held_back(&mut self, node: NodeId, at: i64) {
        let reading = self.read(node).expect("the log can be read");
        assert!(reading.last_stable == Offset(at) && reading.high_watermark > Offset(at), "{reading:?}");
    }

    fn await_output_leader(&mut self, node: NodeId) {
        let output = self.output;
        self.story.run_until("it leads the output", |it| it.view(output, node).is_leader);
    }
}

fn in_both_protocols(story: fn(&mut Play)) {
    stage()
        .tell(move |it| story(&mut Play::new(it, [TransactionV1, TransactionV2][it.seed as usize % 2], &[])));
}

#[test]
fn a_write_that_arrives_after_its_transaction_has_ended_is_refused() {
    in_both_protocols(|play| {
        let late = play.ghost();
        assert_eq!(play.run(play.producer.clone().add(play.output)), Ok(()));
        play.end(false);
        play.story.run_for(A_WHILE);
        let refusal = if late.protocol == TransactionV1 {
            ErrorCode::INVALID_TXN_STATE
        } else {
            ErrorCode::INVALID_PRODUCER_EPOCH
        };
        assert_eq!(play.run(late.send(play.output, "late".into())), Err(refusal));
        play.await_visible(A, &[]);
    });
}

#[test]
fn a_write_whose_permit_is_overtaken_by_the_marker_is_refused() {
    in_both_protocols(|play| {
        assert_eq!(play.run(play.producer.clone().add(play.output)), Ok(()));
        let (output, permits) =
            (play.output, play.story.hold(Answers(VerifyTransactionRequest::KEY), &[B], &[A]));
        let ghost = play.ghost();
        let write = play.story.spawn(ghost.send(output, "late".into()));
        play.story.run_for(100);
        play.end(false);
        play.story.run_until("the marker is written", |it| it.view(output, A).history.end() == Offset(1));
        play.story.mend(&permits);
        assert!(play.story.finish("the write is answered", write).is_err());
        play.await_visible(A, &[]);
    });
}

#[test]
fn a_second_batch_does_not_overtake_a_first_that_got_no_permit() {
    stage().tell(|story| {
        let play = &mut Play::new(story, TransactionV1, &[]);
        play.write("earlier");
        play.end(true);
        // The partition has never heard of this producer.
        let output = play.output;
        play.producer = play.another();
        play.producer.id = "newcomer";
        assert_eq!(play.run(play.producer.clone().claim()), Ok(()));
        assert_eq!(play.run(play.producer.clone().add(output)), Ok(()));

        let client = play.story.client.clone();
        let mut connection = play.run(async move { client.connect(A).await });
        let mut send = |play: &mut Play, sequence, value| {
            let (mut open, request) =
                (connection.take().unwrap(), play.producer.request(output, sequence, value));
            let limit = Duration::from_secs(30);
            let (answer, open) = play.run(async move { (open.call_at(10, &request, limit).await, open) });
            connection = Some(open);
            answer.unwrap().responses[0].partition_responses[0].error_code
        };
        let permits = play.story.hold(Answers(VerifyTransactionRequest::KEY), &[B], &[A]);
        assert_eq!(send(play, 0, "first"), ErrorCode::NOT_ENOUGH_REPLICAS);
        play.story.mend(&permits);
        assert_eq!(send(play, 1, "second"), ErrorCode::NOT_LEADER_OR_FOLLOWER);
        play.story.run_for(GAP);
        assert_eq!(send(play, 1, "second"), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        assert_eq!([send(play, 0, "first"), send(play, 1, "second")], [ErrorCode::NONE; 2]);
        play.end(true);
        play.await_visible(A, &["earlier", "first", "second"]);
    });
}

#[test]
fn a_commit_that_arrives_on_an_abandoned_connection_does_not_end_the_next_transaction() {
    stage().tell(|story| {
        let play = &mut Play::new(story, TransactionV1, &[]);
        play.write("first");
        let (abandoned, idle) = (play.connect(B), play.connect(B));
        play.end(true);
        play.await_visible(A, &["first"]);
        play.write("half");
        play.call(abandoned, play.producer.end_request(true));
        play.story.run_for(A_WHILE);
        play.expect_held_back(A, 2);

        let (refusal, idle) = play.call(idle, play.producer.end_request(false));
        assert_eq!(refusal.error_code, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        assert_eq!(play.call(idle, play.producer.end_request(false)).0.error_code, ErrorCode::NONE);
        play.await_visible(A, &["first"]);
    });
}

#[test]
fn an_offset_that_arrives_on_an_abandoned_connection_does_not_join_the_next_transaction() {
    stage().tell(|story| {
        let play = &mut Play::new(story, TransactionV1, &[]);
        let source = play.story.topic;
        let send = |play: &mut Play, offset| {
            let sent = play.producer.clone().commit_offset(source, Offset(offset), String::new());
            assert_eq!(play.run(sent), Ok(()));
        };
        let code_of = |answer: TxnOffsetCommitResponse| answer.topics[0].partitions[0].error_code;
        let stored = |play: &mut Play| play.run(play.another().stable_offset(source)).unwrap().0;
        let abandoned = play.connect(C);
        send(play, 5);
        play.end(true);
        send(play, 9);
        play.call(abandoned, play.producer.offset_request(source, Offset(5), String::new()));
        play.end(true);
        assert_eq!(stored(play), Offset(9));

        // The producer has given up on its request, and aborted.
        assert_eq!(play.run(play.producer.clone().add_offsets()), Ok(()));
        let idle = play.connect(C);
        play.end(false);
        assert_eq!(play.run(play.producer.clone().add_offsets()), Ok(()));
        let request = play.producer.offset_request(source, Offset(12), String::new());
        let (refusal, idle) = play.call(idle, request.clone());
        assert_eq!(code_of(refusal), ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        assert_eq!(code_of(play.call(idle, request).0), ErrorCode::NONE);
        play.end(true);
        assert_eq!(stored(play), Offset(12));
    });
}

#[test]
fn a_marker_that_arrives_again_does_not_end_the_next_transaction() {
    in_both_protocols(|play| {
        play.write("first");
        play.end(true);
        play.await_visible(A, &["first"]);
        let stored = play.story.stored(play.output, A);
        let result = batches(&stored).find_map(|it| it.unwrap().marker()).unwrap().result;
        play.write("second");
        let older = TransactionResult {
            coordinator_position: CoordinatorPosition { offset: Offset(0), ..result.coordinator_position },
            ..result
        };
        for result in [result, older] {
            let answer = play.story.ask(
                A,
                WriteMarkersRequest {
                    result,
                    partitions: vec![("entries".into(), 0)],
                    topic_ids: Vec::new(),
                },
            );
            assert_eq!(answer.unmarked, []);
            play.expect_held_back(A, 2);
        }
        play.end(false);
        play.await_visible(A, &["first"]);
    });
}

#[test]
fn a_new_coordinator_finishes_a_commit_that_was_acknowledged() {
    in_both_protocols(|play| {
        play.write("paid");
        play.story.hold(Requests(WriteMarkersRequest::KEY), &[B], &[A]);
        play.end(true);
        play.expect_held_back(A, 0);
        play.story.kill(B);
        play.await_visible(A, &["paid"]);
    });
}

#[test]
fn a_coordinator_that_was_replaced_unawares_neither_acknowledges_a_commit_nor_ends_a_producer() {
    in_both_protocols(|play| {
        let states = play.coordinators.0;
        play.write("paid");
        play.end(true);
        play.await_visible(A, &["paid"]);
        play.story.converge();
        play.story.separate(&[B], &[A, C, CONTROLLER]);
        play.story.pause(B);
        play.story.run_until("C coordinates", |it| it.view(states, C).is_leader);
        play.write("open");
        let (mut newcomer, heir) = (play.another(), play.another());
        newcomer.id = "newcomer";
        assert_eq!(play.run(newcomer.clone().claim()), Ok(()));
        play.story.resume(B);

        assert_eq!(play.commit_at(B, &play.ghost()), ErrorCode::COORDINATOR_NOT_AVAILABLE);
        assert_eq!(play.commit_at(B, &newcomer), ErrorCode::COORDINATOR_NOT_AVAILABLE);
        assert_eq!(play.run(heir.clone().claim()), Ok(()));
        assert_eq!(play.commit_at(B, &heir), ErrorCode::COORDINATOR_NOT_AVAILABLE);
        assert!(play.story.view(states, B).is_leader);
    });
}

#[test]
fn a_refusal_that_ends_a_producer_waits_for_the_coordinators_followers() {
    in_both_protocols(|play| {
        assert_eq!(play.run(play.another().claim()), Ok(()));
        play.story.converge();
        let fetches = play.story.starve(&[A], B);
        let refusal = play.story.spawn(play.producer.clone().end(true));
        play.story.run_for(300);
        assert!(!refusal.is_done());
        play.story.mend(&fetches);
        assert_eq!(play.story.finish("it is refused", refusal), Err(ErrorCode::PRODUCER_FENCED));
    });
}

#[test]
fn a_marker_that_is_not_committed_shows_nothing_and_is_written_again_after_its_truncation() {
    in_both_protocols(|play| {
        let output = play.output;
        play.write("refunded");
        play.story.starve(&[C], A);
        play.story.starve(&[B], A);
        play.end(false);
        play.story.run_until("the marker is written", |it| it.view(output, A).history.end() == Offset(2));
        play.expect_held_back(A, 0);
        play.story.kill(A);
        play.await_output_leader(B);
        play.write("paid");
        play.end(true);
        play.story.recover();
        [A, B, C].into_iter().for_each(|node| play.await_visible(node, &["paid"]));
    });
}

#[test]
fn a_transaction_is_open_again_on_a_replica_that_has_truncated_its_marker() {
    in_both_protocols(|play| {
        let output = play.output;
        // With B out of the ISR, the next leader is not the coordinator, and its marker can be held up.
        let starved = play.story.starve(&[B], A);
        play.write("refunded");
        play.story.hold(Requests(WriteMarkersRequest::KEY), &[B], &[C]);
        let starved = [starved, play.story.starve(&[C], A)].concat();
        play.end(false);
        play.story.run_until("the marker is written", |it| it.view(output, A).history.end() == Offset(2));
        play.story.kill(A);
        play.await_output_leader(C);
        play.story.mend(&starved);
        play.story.bring_back(A);
        play.story.converge();
        assert_eq!(play.story.view(output, A).history.end(), Offset(1));
        play.expect_held_back(A, 0);

        play.story.recover();
        [A, B, C].into_iter().for_each(|node| play.await_visible(node, &[]));
    });
}

#[test]
fn a_transaction_whose_marker_is_lost_hangs_until_it_is_aborted_by_hand() {
    in_both_protocols(|play| {
        let output = play.output;
        play.write("refunded");
        play.story.converge();
        // C misses the marker, but not the coordinator's record that the transaction has ended.
        play.story.starve(&[C], A);
        play.end(false);
        play.await_visible(A, &[]);
        play.story.run_for(A_WHILE);

        [A, B].into_iter().for_each(|node| play.story.cut_power(node));
        [A, B].into_iter().for_each(|node| play.story.wipe(node));
        play.story.recover();
        play.story.run_for(20_000);
        let leader = play.story.state(output).leader.unwrap();
        play.expect_held_back(leader, 0);

        assert!(play.run(play.story.client.clone().abort_by_hand(output, leader)).is_some());
        [A, B, C].into_iter().for_each(|node| play.await_visible(node, &[]));
    });
}

#[test]
fn an_open_transaction_outlasts_a_restart_of_every_broker() {
    in_both_protocols(|play| {
        play.write("aborted");
        play.end(false);
        play.write("open");
        [A, B, C].into_iter().for_each(|node| play.story.kill(node));
        play.story.recover();
        let leader = play.story.state(play.output).leader.unwrap();
        play.expect_held_back(leader, 2);
        play.end(true);
        play.await_visible(leader, &["open"]);
    });
}

#[test]
fn a_transaction_times_out_though_its_coordinator_changes_and_its_producer_can_start_afresh() {
    in_both_protocols(|play| {
        play.producer.timeout_ms = 5000;
        assert_eq!(play.run(play.producer.clone().claim()), Ok(()));
        play.write("slow");
        play.story.kill(B);
        play.await_visible(A, &[]);
        assert_eq!(play.run(play.producer.clone().end(true)), Err(ErrorCode::PRODUCER_FENCED));
        assert_eq!(play.run(play.producer.clone().claim()), Ok(()));
        play.write("quick");
        play.end(true);
        play.await_visible(A, &["quick"]);
    });
}

#[test]
fn a_fenced_producer_can_neither_write_nor_commit_nor_take_its_id_back() {
    in_both_protocols(|play| {
        play.write("zombie");
        let heir = play.another();
        assert_eq!(play.run(heir.clone().claim()), Ok(()));
        let zombie = std::mem::replace(&mut play.producer, heir);
        play.write("heir");
        assert_eq!(
            play.run(zombie.clone().send(play.output, "more".into())),
            Err(ErrorCode::INVALID_PRODUCER_EPOCH)
        );
        assert_eq!(play.run(zombie.clone().end(true)), Err(ErrorCode::PRODUCER_FENCED));
        assert_eq!(play.run(zombie.claim()), Err(ErrorCode::PRODUCER_FENCED));
        play.end(true);
        play.await_visible(A, &["heir"]);
    });
}

#[test]
fn an_offset_waits_for_its_transaction_through_a_failover() {
    in_both_protocols(|play| {
        let source = play.story.topic;
        for (offset, commits) in [(5, true), (9, false)] {
            assert_eq!(
                play.run(play.producer.clone().commit_offset(source, Offset(offset), String::new())),
                Ok(())
            );
            let coordinator = play.story.state(play.coordinators.1).leader.unwrap();
            play.story.kill(coordinator);
            play.story.recover();
            assert_eq!(play.run(play.another().stable_offset(source)), Err(ErrorCode::REQUEST_TIMED_OUT));
            play.end(commits);
            assert_eq!(play.run(play.another().stable_offset(source)), Ok((Offset(5), String::new())));
        }
    });
}

#[test]
fn a_replica_that_was_away_does_not_bring_aborted_records_back() {
    stage().node_setting("log.cleaner.backoff.ms", 100).tell(|story| {
        let settings = [
            ("cleanup.policy", "compact"),
            ("internal.segment.bytes", "1"),
            ("min.cleanable.dirty.ratio", "0"),
            ("delete.retention.ms", "0"),
        ];
        let play = &mut Play::new(story, TransactionV2, &settings);
        let output = play.output;
        let markers = |it: &Cluster, node| {
            batches(&it.stored(output, node)).flatten().filter(|it| it.header.is_control).count()
        };
        play.write("price:1");
        play.end(true);
        play.write("price:wrong");
        play.story.stop(C);
        play.end(false);
        play.write("other:1");
        play.end(true);
        play.story.run_for(5 * A_WHILE);
        assert!(markers(play.story, A) >= 2, "the abort marker and the last one must wait");

        play.story.recover();
        play.story.run_until("only the last marker is left", |it| {
            [A, B, C].iter().all(|&node| markers(it, node) == 1)
        });
        play.story.wipe(B);
        play.story.recover();
        [A, B, C].into_iter().for_each(|node| play.await_visible(node, &["price:1", "other:1"]));
    });
}
