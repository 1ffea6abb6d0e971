//! What requests may hold of a node's memory while they wait, and in their answers.

#![cfg(target_os = "linux")]

use std::io::Write;

use wire::batch::{BatchBuilder, Codec};
use wire::kafka::*;
use wire::{ErrorCode, Offset, TopicId, frame};

use super::raw::Raw;
use super::{batch, fetch, produce};
use crate::harness::{Cluster, wait_for, wait_until};

pub fn peak_mib(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

/// A lone node with 32 MiB for requests, its address and its process.
fn node_with(topic: &str) -> (Cluster, String, u32) {
    let settings = ["queued.max.request.bytes=33554432", "offsets.topic.num.partitions=1"];
    let mut cluster = Cluster::start_combined(1, &settings);
    cluster.run(&format!("topics create orders {topic}")).succeeds();
    let (address, process) = (cluster.node(1).address(), cluster.node(1).process().id());
    (cluster, address, process)
}

fn await_coordinator(cluster: &Cluster) {
    cluster.run("consume orders --group first --until-end").succeeds();
}

#[test]
fn waiting_fetches_take_turns_and_end_with_their_connections() {
    let (_cluster, address, process) = node_with("--partitions 1000");
    let sockets = || std::fs::read_dir(format!("/proc/{process}/fd")).unwrap().count();
    let mut request = FetchRequest { min_bytes: 1, max_wait_ms: 60_000, ..fetch("orders", TopicId::ZERO) };
    let first = request.topics[0].partitions[0].clone();
    request.topics[0].partitions =
        Vec::from_iter((0..1000).map(|partition| FetchPartition { partition, ..first.clone() }));
    let (request, before) = (frame::encode_request(&request, 12, 0, ""), sockets());
    let mut waiting = Vec::from_iter((0..400).map(|_| Raw::connect(&address)));
    waiting.iter_mut().for_each(|raw| raw.0.write_all(&request).unwrap());
    // Any of them may have been the first to get memory. It gives way long before its own time is up.
    let began = std::time::Instant::now();
    waiting.iter().for_each(|raw| raw.0.set_nonblocking(true).unwrap());
    wait_until("a fetch to give way", || waiting.iter().any(|raw| matches!(raw.0.peek(&mut [0]), Ok(1))));
    assert!(began.elapsed().as_secs() < 50, "it only timed out");
    assert!(peak_mib(process) < 200, "{} MiB", peak_mib(process));
    drop(waiting);
    wait_until("the fetches to end", || sockets() <= before + 10);
}

#[test]
fn large_requests_that_arrive_together_take_turns() {
    let (_cluster, address, process) = node_with("--config max.message.bytes=30000000");
    let request = produce("orders", TopicId::ZERO, &batch(Codec::None, &vec![7; 20 << 20]));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let answer = Raw::connect(&address).call_at(12, &request);
                assert_eq!(answer.responses[0].partition_responses[0].error_code, ErrorCode::NONE);
            });
        }
    });
    assert!(peak_mib(process) < 160, "{} MiB", peak_mib(process));
}

#[test]
fn a_search_by_time_takes_no_more_than_the_batch_that_it_looks_into() {
    let (_cluster, address, process) = node_with("--config max.message.bytes=30000000");
    let mut batch = BatchBuilder::new(Codec::Zstd);
    (0..3_000_000).for_each(|time| _ = batch.push(time, None, None, &[]));
    Raw::connect(&address).call_at(12, &produce("orders", TopicId::ZERO, &batch));
    let before = peak_mib(process);
    let partitions = vec![ListOffsetsPartition { timestamp: 2_999_999, ..Default::default() }];
    let topics = vec![ListOffsetsTopic { name: "orders".into(), partitions }];
    let found = Raw::connect(&address).call(&ListOffsetsRequest { topics, ..Default::default() });
    assert_eq!(found.topics[0].partitions[0].offset, Some(Offset(2_999_999)));
    assert!(peak_mib(process) < before + 50, "{before} MiB became {}", peak_mib(process));
}

#[test]
fn large_answers_of_offsets_take_turns() {
    let (cluster, address, process) = node_with("--partitions 2000");
    await_coordinator(&cluster);
    for first in (0..2000).step_by(200) {
        let partition = |partition_index| OffsetCommitRequestPartition {
            partition_index,
            committed_metadata: Some("x".repeat(4000)),
            ..Default::default()
        };
        let partitions = (first..first + 200).map(partition).collect();
        let topics =
            vec![OffsetCommitRequestTopic { name: "orders".into(), partitions, ..Default::default() }];
        let commit = OffsetCommitRequest { group_id: "billing".into(), topics, ..Default::default() };
        assert_eq!(
            Raw::connect(&address).call_at(8, &commit).topics[0].partitions[0].error_code,
            ErrorCode::NONE
        );
    }
    let request = OffsetFetchRequest { group_id: "billing".into(), topics: None, ..Default::default() };
    std::thread::scope(|scope| {
        for _ in 0..40 {
            scope.spawn(|| {
                assert_eq!(Raw::connect(&address).call_at(7, &request).topics[0].partitions.len(), 2000)
            });
        }
    });
    assert!(peak_mib(process) < 200, "{} MiB", peak_mib(process));
}

#[test]
fn subscriptions_are_bounded_in_all_and_ordinary_ones_still_find_room() {
    let (cluster, address, _) = node_with("");
    await_coordinator(&cluster);
    let (mut raw, mut groups) = (Raw::connect(&address), 0);
    let mut join = |names: usize| {
        groups += 1;
        let request = ConsumerGroupHeartbeatRequest {
            group_id: format!("group-{groups}"),
            member_id: "member".into(),
            rebalance_timeout_ms: 60_000,
            subscribed_topic_names: Some((0..names).map(|it| format!("{it:0200}")).collect()),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        };
        raw.call(&request).error_code
    };
    assert_eq!(join(4000), ErrorCode::NONE);
    let mut admitted = 1;
    wait_for("a refusal", || {
        let code = join(4000);
        admitted += usize::from(code == ErrorCode::NONE);
        (code == ErrorCode::GROUP_MAX_SIZE_REACHED).then_some(())
    });
    assert!(admitted < 16, "{admitted} were admitted");
    assert_eq!(join(10), ErrorCode::NONE);
}

#[test]
fn a_request_that_waits_for_the_controller_ends_with_its_connection() {
    let mut cluster = Cluster::start_combined(2, &[]);
    cluster.node(2).kill();
    let topics = vec![CreatableTopic { name: "orders".into(), ..Default::default() }];
    let request = CreateTopicsRequest { topics, timeout_ms: 120_000, ..Default::default() };
    let mut raw = Raw::connect(&cluster.node(1).address());
    raw.0.write_all(&frame::encode_request(&request, 5, 0, "")).unwrap();
    drop(raw);
    // The audit line is written as the request ends, which its timeout alone would put beyond this wait.
    wait_until("the request to end", || cluster.node(1).process().stderr().contains("may have done Create"));
}
