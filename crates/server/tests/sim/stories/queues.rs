//! Share groups, while their leaders and coordinators fail, and while operators change them.

use std::sync::Arc;

use cluster::metadata::{OFFSETS_TOPIC, SHARE_STATE_TOPIC};
use parking_lot::Mutex;
use wire::kafka::*;
use wire::share::DescribeShareStateRequest;
use wire::{ErrorCode, PartitionId};

use super::*;
use crate::check::queue::{Book, Job};
use crate::clients::worker::{self, ACCEPT, GROUP, LOCK, Queue, REJECT, Worker};

fn with_workers() -> Stage {
    worker::node_settings().into_iter().fold(stage(), |stage, (name, value)| stage.node_setting(name, value))
}

/// A leads the jobs, B coordinates the group, and C stores its state.
fn queue(story: &mut Story, settings: &[(&'static str, &str)]) -> Queue {
    let offsets = story.create_topic(OFFSETS_TOPIC, &[B, C, A], &[]);
    story.create_topic(SHARE_STATE_TOPIC, &[C, B, A], &[]);
    let book = Arc::new(Mutex::new(Book::new(5, false)));
    let queue = Queue { client: story.client.clone(), jobs: story.topic, offsets, book };
    let settings = settings.iter().map(|&(name, value)| (name, value.into())).collect();
    story.perform("the group has its settings", queue.clone().configure(settings));
    story.converge();
    queue
}

const EARLIEST: (&str, &str) = ("share.auto.offset.reset", "earliest");

fn worker_at(story: &mut Story, queue: &Queue, node: NodeId) -> Worker {
    let (mut worker, client) = (queue.worker(), story.client.clone());
    story.perform("the worker has joined", async move {
        while worker.heartbeat(false).await.is_none() {
            client.back_off().await;
        }
        worker.connect(node).await.unwrap();
        worker
    })
}

/// Fetches three times, or until jobs come, and answers each with `verdict`.
fn take(story: &mut Story, mut worker: Worker, verdict: Option<i8>) -> (Worker, Vec<(String, i16)>) {
    story.perform("the worker has fetched", async move {
        let mut jobs = Vec::new();
        for _ in 0..3 {
            if jobs.is_empty() {
                jobs = worker.fetch(&[], 10).await.unwrap_or_default();
            }
        }
        if let Some(verdict) = verdict.filter(|_| !jobs.is_empty()) {
            let verdicts = Vec::<(Job, i8)>::from_iter(jobs.iter().map(|(job, _)| (job.clone(), verdict)));
            assert_eq!(worker.acknowledge(&verdicts).await, Some(ErrorCode::NONE));
        }
        (worker, jobs.into_iter().map(|((_, value), count)| (value, count)).collect())
    })
}

fn once(value: &str) -> Vec<(String, i16)> {
    vec![(value.into(), 1)]
}

#[test]
fn an_accepted_job_stays_done_through_a_power_cut_of_every_node() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        story.commit(&["done"]);
        let worker = worker_at(story, &queue, A);
        let (worker, jobs) = take(story, worker, Some(ACCEPT));
        assert_eq!(jobs, once("done"));
        story.commit(&["begun"]);
        let (_worker, jobs) = take(story, worker, None);
        assert_eq!(jobs, once("begun"));

        story.nodes().into_iter().for_each(|node| story.cut_power(node));
        story.recover();
        let leader = story.await_any_leader();
        let worker = worker_at(story, &queue, leader);
        assert_eq!(take(story, worker, None).1, once("begun"));
    });
}

#[test]
fn a_deposed_leader_does_not_deliver_what_its_successor_has_seen_accepted() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        let stale = worker_at(story, &queue, A);
        let (stale, _) = take(story, stale, None);
        story.commit(&["job"]);
        story.hold(Answers(wire::peer::FetchMetadataRequest::KEY), &[CONTROLLER], &[A]);
        story.hold(Requests(wire::peer::HeartbeatRequest::KEY), &[A], &[CONTROLLER]);
        story.await_leader(B);
        let worker = worker_at(story, &queue, B);
        assert_eq!(take(story, worker, Some(ACCEPT)).1, once("job"));

        assert_eq!(story.view(story.topic, A).state.leader, Some(A));
        assert_eq!(take(story, stale, None).1, []);
    });
}

#[test]
fn a_job_that_takes_the_offset_of_a_lost_one_is_delivered() {
    with_workers().setting("min.insync.replicas", 1).tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        story.commit(&["kept"]);
        story.hold(Answers(wire::peer::ReplicaFetchRequest::KEY), &[A], &[B, C]);
        story.write_with(Write { acks: 1, ..record("lost") });
        story.await_isr(&[A]);
        let worker = worker_at(story, &queue, A);
        assert_eq!(take(story, worker, Some(ACCEPT)).1, [once("kept"), once("lost")].concat());

        story.kill(A);
        story.run_for(SESSION + A_WHILE);
        let election = story.client.elect(story.topic, true);
        assert_eq!(story.perform("the election is held", election), ErrorCode::NONE);
        let leader = story.await_any_leader();
        story.commit(&["new"]);
        // The book would take the new job for the accepted one.
        *queue.book.lock() = Book::new(5, false);
        let worker = worker_at(story, &queue, leader);
        assert_eq!(take(story, worker, None).1, once("new"));
    });
}

#[test]
fn idle_workers_take_turns() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        let counts = Arc::new(Mutex::new([0; 3]));
        for place in 0..3 {
            let (mut worker, counts) = (worker_at(story, &queue, A), counts.clone());
            story.spawn(async move {
                while let Some(jobs) = worker.fetch_at_least(1, &[], 10).await {
                    counts.lock()[place] += jobs.len();
                }
            });
        }
        story.run_for(100);
        for job in 0..9 {
            story.commit(&[&job.to_string()]);
            story.run_for(30);
        }
        assert!(counts.lock().iter().all(|&count| count >= 2), "{counts:?}");
    });
}

#[test]
fn a_closed_connection_frees_its_jobs_at_once_and_a_silent_worker_after_its_lock() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        story.commit(&["job"]);
        let [crashing, silent, last] = [(); 3].map(|()| worker_at(story, &queue, A));
        drop(take(story, crashing, None));
        let began = story.now();
        let (_silent, jobs) = take(story, silent, None);
        assert!(jobs == [("job".into(), 2)] && story.now() < began + LOCK, "{jobs:?}");
        let jobs = take(story, last, None).1;
        assert!(jobs == [("job".into(), 3)] && story.now() >= began + LOCK, "{jobs:?}");
    });
}

#[test]
fn a_fetch_for_one_byte_gets_a_whole_batch_and_a_fetch_for_no_bytes_gets_none() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        let worker = worker_at(story, &queue, A);
        let _worker = take(story, worker, None);
        story.commit(&["job"]);
        for max_bytes in [0, 1] {
            let partitions = vec![SharePartitionAcknowledgements::default()];
            let request = ShareFetchRequest {
                group_id: Some(GROUP.into()),
                member_id: Some("other".into()),
                max_bytes,
                max_records: 10,
                topics: vec![ShareTopic { topic_id: story.topic.id.topic, partitions }],
                ..Default::default()
            };
            let response = story.ask(A, request);
            assert_eq!(
                (response.error_code, response.responses.len()),
                (ErrorCode::NONE, max_bytes as usize)
            );
        }
    });
}

#[test]
fn a_job_is_not_given_up_until_its_dead_letter_is_written() {
    with_workers().tell(|story| {
        let copies = ("errors.deadletterqueue.copy.record.enable", "true");
        let queue = queue(story, &[EARLIEST, ("errors.deadletterqueue.topic.name", "dlq.jobs"), copies]);
        let dead = story.create_topic("dlq.jobs", &[B, C, A], &[]);
        story.commit(&["bad"]);
        let worker = worker_at(story, &queue, A);
        let _worker = take(story, worker, Some(REJECT));
        story.run_for(A_WHILE);
        let state = story.ask(B, DescribeShareStateRequest { group_id: GROUP.into() }).partitions.remove(0);
        assert_eq!((state.start, state.dead_letters), (Offset(0), 1));
        assert!(state.problem.contains("errors.deadletterqueue.group.enable=true"), "{}", state.problem);

        story.kill(A);
        let enabling = story.client.configure(dead, "errors.deadletterqueue.group.enable", "true");
        story.perform("the topic takes dead letters", enabling);
        story.await_leader(B);
        let worker = worker_at(story, &queue, B);
        assert_eq!(take(story, worker, None).1, []);
        let letters = story.perform("the letters are read", queue.clone().dead_letters(dead)).unwrap();
        assert_eq!(
            Vec::from_iter(letters.iter().map(|it| (it.offset, it.value.as_deref()))),
            [(Offset(0), Some(&b"bad"[..]))]
        );
        assert_eq!(story.perform("the group is described", queue.position()), Some((Offset(1), 0)));
    });
}

#[test]
fn a_waiting_dead_letter_is_written_even_after_the_last_worker_has_gone() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST, ("errors.deadletterqueue.topic.name", "dlq.jobs")]);
        story.commit(&["bad"]);
        let worker = worker_at(story, &queue, A);
        drop(take(story, worker, Some(REJECT)));
        story.run_for(3000);
        story.create_topic("dlq.jobs", &[B, C, A], &[("errors.deadletterqueue.group.enable", "true".into())]);
        story.run_for(3000);
        assert_eq!(story.perform("the group is described", queue.position()), Some((Offset(1), 0)));
    });
}

#[test]
fn a_fetch_of_a_replaced_session_takes_nothing_from_the_new_one() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        let former = worker_at(story, &queue, A);
        let (mut former, _) = take(story, former, None);
        let mut worker = former.twin();
        let waiting = story.spawn(async move { former.fetch(&[], 1).await.unwrap_or_default() });
        story.run_for(20);
        let fetching = story.spawn(async move {
            worker.connect(A).await;
            (worker.fetch(&[], 1).await.unwrap(), worker)
        });
        story.run_for(20);
        story.commit(&["job"]);
        assert_eq!(story.finish("the former fetch has ended", waiting), []);
        let (jobs, mut worker) = story.finish("the job has come", fetching);
        let accepting = async move { worker.acknowledge(&[(jobs[0].0.clone(), ACCEPT)]).await };
        assert_eq!(story.perform("the job is accepted", accepting), Some(ErrorCode::NONE));
    });
}

#[test]
fn a_reset_needs_an_empty_group_and_reaches_a_leader_that_still_has_a_session() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        story.commit(&["job"]);
        let worker = worker_at(story, &queue, A);
        let _frozen = take(story, worker, Some(ACCEPT));
        let partitions = vec![NewShareOffset { partition_index: 0, start_offset: Offset(0) }];
        let topics = vec![NewShareOffsets { topic_name: "orders".into(), partitions }];
        let reset = AlterShareGroupOffsetsRequest { group_id: GROUP.into(), topics };
        assert_eq!(story.ask(B, reset.clone()).error_code, ErrorCode::NON_EMPTY_GROUP);

        story.run_for(4000);
        assert_eq!(story.ask(B, reset).error_code, ErrorCode::NONE);
        let worker = worker_at(story, &queue, A);
        assert_eq!(take(story, worker, None).1, once("job"));
    });
}

#[test]
fn a_deleted_group_leaves_no_state_even_if_a_former_member_goes_on_fetching() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        let worker = worker_at(story, &queue, A);
        let (mut worker, _) = take(story, worker, None);
        let worker = story.perform("the worker has left", async move {
            worker.heartbeat(true).await;
            worker
        });
        let deleted = story.ask(B, DeleteGroupsRequest { groups_names: vec![GROUP.into()] });
        assert_eq!(deleted.results[0].error_code, ErrorCode::NONE);
        story.commit(&["job"]);
        assert_eq!(take(story, worker, None).1, []);
        assert_eq!(story.ask(B, DescribeShareStateRequest { group_id: GROUP.into() }).partitions, []);
        assert_eq!(story.ask(B, ListGroupsRequest::default()).groups, []);
    });
}

#[test]
fn a_leader_that_hears_late_of_a_groups_settings_skips_no_job() {
    with_workers().tell(|story| {
        let queue = queue(story, &[("share.auto.offset.reset", "latest")]);
        story.commit(&["early"]);
        let news = story.hold(Answers(wire::peer::FetchMetadataRequest::KEY), &[CONTROLLER], &[A]);
        let request = worker::configuring(vec![(EARLIEST.0, EARLIEST.1.into())]);
        assert_eq!(story.ask(B, request).responses[0].error_code, ErrorCode::NONE);
        let worker = worker_at(story, &queue, A);
        let (worker, jobs) = take(story, worker, None);
        assert_eq!(jobs, []);
        story.mend(&news);
        assert_eq!(take(story, worker, None).1, once("early"));
    });
}

#[test]
fn a_new_group_begins_while_no_controller_answers() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        story.commit(&["job"]);
        story.kill(CONTROLLER);
        let worker = worker_at(story, &queue, A);
        let (worker, early) = take(story, worker, None);
        story.run_for(worker::STORE.as_millis() as Millis);
        assert_eq!([early, take(story, worker, None).1].concat(), once("job"));
    });
}

#[test]
fn a_group_that_would_begin_at_the_end_waits_for_a_controller_and_skips_no_job_meanwhile() {
    with_workers().tell(|story| {
        let queue = queue(story, &[("share.auto.offset.reset", "latest")]);
        story.commit(&["old"]);
        story.kill(CONTROLLER);
        let worker = worker_at(story, &queue, A);
        let (mut worker, jobs) = take(story, worker, None);
        assert_eq!(jobs, []);
        story.commit(&["new"]);
        let until = story.now() + 3 * worker::STORE.as_millis() as Millis;
        while story.now() < until {
            worker = story.perform("the worker stays a member", async move {
                worker.heartbeat(false).await.unwrap();
                assert!(worker.fetch(&[], 10).await.unwrap_or_default().is_empty());
                worker
            });
        }
        story.recover();
        assert_eq!(take(story, worker, None).1, once("new"));
    });
}

#[test]
fn a_group_that_begins_at_the_end_skips_nothing_in_a_partition_that_is_added_later() {
    with_workers().tell(|story| {
        let queue = queue(story, &[("share.auto.offset.reset", "latest")]);
        story.commit(&["old"]);
        let worker = worker_at(story, &queue, A);
        assert_eq!(take(story, worker, None).1, []);

        let assignments = Some(vec![CreatePartitionsAssignment { broker_ids: vec![A, B, C] }]);
        let topics = vec![CreatePartitionsTopic { name: "orders".into(), count: 2, assignments }];
        story.ask(A, CreatePartitionsRequest { topics, timeout_ms: 1000, validate_only: false });
        story.converge();
        let jobs = Topic { id: PartitionId { index: 1, ..story.topic.id }, ..story.topic };
        let mut write = record("new").request(jobs);
        write.topic_data[0].partition_data[0].index = 1;
        assert_eq!(story.ask(A, write).responses[0].partition_responses[0].error_code, ErrorCode::NONE);
        let worker = worker_at(story, &Queue { jobs, ..queue }, A);
        assert_eq!(take(story, worker, None).1, once("new"));
    });
}

#[test]
fn a_share_group_and_a_consumer_group_never_share_an_id() {
    with_workers().tell(|story| {
        let queue = queue(story, &[EARLIEST]);
        worker_at(story, &queue, A);
        let join = ConsumerGroupHeartbeatRequest {
            group_id: GROUP.into(),
            member_id: "consumer".into(),
            rebalance_timeout_ms: 1000,
            subscribed_topic_names: Some(vec!["orders".into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        assert_eq!(story.ask(B, join.clone()).error_code, ErrorCode::GROUP_ID_NOT_FOUND);
        assert_eq!(
            story.ask(B, ConsumerGroupHeartbeatRequest { group_id: "other".into(), ..join }).error_code,
            ErrorCode::NONE
        );
        let subscribed_topic_names = Some(vec!["orders".into()]);
        let join = ShareGroupHeartbeatRequest {
            group_id: "other".into(),
            member_id: "worker".into(),
            subscribed_topic_names,
            ..Default::default()
        };
        assert_eq!(story.ask(B, join).error_code, ErrorCode::GROUP_ID_NOT_FOUND);
    });
}
