//! What happens past each limit on connections, and that others carry on.

use std::io::Write;
use std::time::{Duration, Instant};

use wire::batch::Codec;
use wire::kafka::*;
use wire::{ErrorCode, TopicId, frame};

use super::raw::Raw;
use super::{PLAIN, Secured, batch, fetch, plain, produce};
use crate::harness::kafka::{Sender, values};
use crate::harness::{Cluster, wait_for, wait_until};

fn served(address: &str) -> Option<Raw> {
    let mut raw = Raw::connect(address);
    raw.try_call(0, &ApiVersionsRequest::default()).map(|_| raw)
}

#[test]
fn a_connection_past_a_limit_is_closed_and_its_place_comes_back() {
    for (settings, remedy) in [
        ("max.connections=3", "raise max.connections,"),
        ("max.connections.per.ip=1\nmax.connections.per.ip.overrides=127.0.0.1:30", "has 30 open"),
    ] {
        let mut cluster = Cluster::start_combined(1, &[settings]);
        let (address, count) = (cluster.node(1).address(), if settings.ends_with("30") { 30 } else { 3 });
        let mut open = Vec::from_iter((0..count).map(|_| wait_for("a place", || served(&address))));
        assert!(served(&address).is_none());
        cluster.node(1).process().await_output(remedy);
        open.pop();
        wait_until("the place to come back", || served(&address).is_some());
        open[0].call(&MetadataRequest::default());
    }
}

#[test]
fn before_its_login_a_client_has_little_time_and_room() {
    let mut cluster = Secured::start(1, &[PLAIN, "connections.max.handshake.ms=3000"], &plain("admin"));
    let (address, mut admitted) = (cluster.node(1).address(), cluster.connect("bob"));
    let mut silent = Raw::connect(&address);
    assert_eq!(Raw::connect(&address).exchange(&40_000u32.to_be_bytes()), None);
    cluster.node(1).process().await_output("the limit is 32768 (sasl.server.max.receive.size)");
    let mut chatty = Raw::connect(&address);
    assert!((0..11).any(|_| chatty.try_call(0, &ApiVersionsRequest::default()).is_none()));
    assert!(silent.is_closed());
    admitted.call_at(12, &produce("orders", TopicId::ZERO, &batch(Codec::None, &[7; 40_000])));
}

#[test]
fn connections_that_never_log_in_give_way_to_those_that_do() {
    let limits = "max.connections=20\nmax.connections.per.ip=30\nconnections.max.handshake.ms=600000";
    let mut cluster = Secured::start(1, &[PLAIN, limits], &plain("admin"));
    let mut admitted = cluster.connect("bob");
    admitted.call(&MetadataRequest::default());
    for address in [cluster.node(1).address(), cluster.node(1).controller_address()] {
        let mut strangers = Vec::from_iter((0..100).map(|_| served(&address).expect("a place is made")));
        assert!(strangers[0].is_closed());
        Raw::logged_in(&address, "node").call(&ApiVersionsRequest::default());
    }
    admitted.call(&MetadataRequest::default());
}

/// Sends as much as the node takes without blocking for long.
fn push(raw: &mut Raw, bytes: &[u8]) {
    raw.0.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
    _ = raw.0.write_all(bytes);
}

#[test]
#[cfg(target_os = "linux")]
fn a_node_under_siege_serves_a_normal_client_within_a_gibibyte() {
    wire::platform::os::raise_open_file_limit();
    let mut cluster = Cluster::start_combined(1, &[]);
    cluster.run("topics create orders").succeeds();
    cluster.run("topics create junk").succeeds();
    cluster.run_with("produce junk", "x".repeat(900_000)).succeeds();
    let address = cluster.node(1).address();
    let crowd = |count, bytes: &[u8]| {
        let mut crowd = Vec::from_iter((0..count).map(|_| Raw::connect(&address)));
        crowd.iter_mut().for_each(|raw| push(raw, bytes));
        crowd
    };
    let (sender, mut written) = (Sender::new(&cluster, &[("enable.idempotence", "true")]), Vec::new());
    let (process, began) = (cluster.node(1).process().id(), Instant::now());
    let peak_mib = || super::memory::peak_mib(process);
    let mut write = || {
        let asked = Instant::now();
        for size in [10, 500_000] {
            written.push(format!("{}-{}", written.len(), "x".repeat(size)));
            assert_eq!(sender.send("orders", written.last().unwrap()), Ok(written.len() as i64 - 1));
        }
        println!(
            "at {:.1?}: two writes took {:.1?}; peak memory {} MiB",
            began.elapsed(),
            asked.elapsed(),
            peak_mib()
        );
    };

    let mut idle = Vec::from_iter((0..5000).map(|_| served(&address).expect("5,000 connections are taken")));
    write();
    // Between them, they ask for more than a gibibyte of settings and records.
    let resources = vec![DescribeConfigsResource {
        resource_type: 4,
        resource_name: "1".into(),
        configuration_keys: None,
    }];
    let describe = DescribeConfigsRequest { resources, include_documentation: true, ..Default::default() };
    let asks = [
        frame::encode_request(&describe, 4, 0, ""),
        frame::encode_request(&fetch("junk", TopicId::ZERO), 12, 0, ""),
    ];
    let _deaf = [crowd(200, &asks[0].repeat(300)), crowd(100, &asks[1].repeat(100))];
    write();
    let claim = |size: u32, sent: usize| [&size.to_be_bytes()[..], &vec![0; sent]].concat();
    let _boasters = [
        crowd(500, &claim(100 << 20, 100)),
        crowd(500, &claim(100 << 20, 30_000)),
        crowd(20, &claim(100 << 20, 99 << 20)),
    ];
    assert!(crowd(10, &claim(i32::MAX as u32, 0)).iter_mut().all(Raw::is_closed));
    write();

    let bombs =
        [(200 << 20, ErrorCode::NONE), (400 << 20, ErrorCode::MESSAGE_TOO_LARGE)].map(|(size, code)| {
            let bomb = batch(Codec::Zstd, &vec![0; size]);
            assert!(bomb.build().len() * 1000 < size);
            (frame::encode_request(&produce("junk", TopicId::ZERO, &bomb), 12, 0, ""), code)
        });
    std::thread::scope(|scope| {
        for (bomb, code) in bombs.iter().cycle().take(8) {
            scope.spawn(|| {
                let answer = frame::decode_response::<ProduceRequest>(
                    Raw::connect(&address).exchange(bomb).unwrap(),
                    12,
                );
                assert_eq!(answer.unwrap().1.responses[0].partition_responses[0].error_code, *code);
            });
        }
        write();
    });

    // Each key takes one byte to ask about, and a hundred to answer.
    let is_served = |count| {
        let request =
            FindCoordinatorRequest { coordinator_keys: vec![String::new(); count], ..Default::default() };
        Raw::connect(&address).try_call(4, &request).is_some()
    };
    // A large reply is dropped while memory is short, until those who hold it have given way.
    wait_until("the most keys to be served", || is_served(250_000));
    wait_until("more to be refused for their number", || {
        assert!(!is_served(11_000_000));
        cluster.node(1).process().stderr().contains("more than 250000 items")
    });

    assert!(values(&cluster, "orders", written.len()) == written);
    idle.iter_mut().for_each(|raw| _ = raw.call(&ApiVersionsRequest::default()));
    println!("in the end: peak memory {} MiB", peak_mib());
    assert!(peak_mib() < 1024);
}
