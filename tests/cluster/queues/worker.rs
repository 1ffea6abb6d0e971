//! `consume --share-group`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{SMALL, column, describe, lone_node_with_jobs, numbers};
use crate::harness::{Cluster, Process, wait_until};

const WORK: &str = "consume jobs --share-group mailers";

fn sorted(text: &str) -> Vec<usize> {
    let mut numbers = Vec::from_iter(text.lines().map(|line| line.parse().unwrap()));
    numbers.sort();
    numbers
}

fn sum(column: Value) -> Option<i64> {
    column.as_array()?.iter().map(Value::as_i64).sum()
}

#[test]
fn workers_divide_the_records_outlast_a_failover_and_leave() {
    let mut cluster = Cluster::start(&SMALL);
    cluster.run("topics create jobs --partitions 3 --replication-factor 3").succeeds();
    let fill = |cluster: &Cluster, first: usize| {
        for index in 0..3 {
            let some = numbers(first + index * 600..first + (index + 1) * 600);
            cluster.run_with(&format!("produce jobs --partition {index}"), some).succeeds();
        }
    };
    fill(&cluster, 0);
    let work = format!("{WORK} --from-beginning");

    // With three leaders, no record is fetched only to be released.
    let first = cluster.run(&format!("{work} --max-messages 7")).succeeds();
    assert_eq!(first.lines().count(), 7);
    assert_eq!(sum(column(&cluster, "lag")), Some(1793));
    assert!(column(&cluster, "deliveries").as_array().unwrap().iter().all(|counts| *counts == json!([])));

    let mut workers = [(); 2].map(|()| Process::start(&mut cluster.command(&work)));
    let printed = |workers: &[Process]| String::from_iter(workers.iter().map(Process::stdout)) + &first;
    wait_until("both to join", || describe(&cluster)["members"].as_array().unwrap().len() == 2);
    wait_until("all to be accepted", || sum(column(&cluster, "lag")) == Some(0));
    assert_eq!(sorted(&printed(&workers)), Vec::from_iter(0..1800));

    let coordinator = describe(&cluster)["coordinator"].as_i64().unwrap() as i32;
    cluster.node(coordinator).kill();
    fill(&cluster, 1800);
    wait_until("the rest to be accepted", || sum(column(&cluster, "lag")) == Some(0));
    let all = sorted(&printed(&workers));
    assert_eq!(all[..1801], Vec::from_iter(0..1801), "an accepted record came again");
    assert_eq!(BTreeSet::from_iter(all), BTreeSet::from_iter(0..3600));

    for worker in &mut workers {
        worker.signal(Signal::INT);
        assert_eq!(worker.wait().code(), Some(130), "{}", worker.stderr());
    }
    assert_eq!(describe(&cluster)["state"], "Empty");
}

#[test]
fn a_worker_honours_its_flags_and_refuses_those_that_make_no_sense() {
    let cluster = lone_node_with_jobs(1, &[]);
    cluster
        .run_with("produce jobs --key-separator : --compression-codec zstd", "k:a\nk:b\nk:c\nk:d\n")
        .succeeds();
    let work = |flags: &str| cluster.run(&format!("{WORK} {flags}"));
    for flag in ["--group billing", "--partition 0", "--offset 1", "--uncommitted"] {
        work(flag).fails(2, &["cannot be used with"]);
    }
    assert_eq!(work("--from-beginning --max-messages 1 --key-separator =").succeeds(), "k=a\n");
    let second = work("--from-beginning --max-messages 1 --json").json();
    assert!(second["offset"] == 1 && second["value"] == "b", "{second}");
    assert_eq!(work("--until-end").succeeds(), "c\nd\n");

    cluster.run("topics create others").succeeds();
    let mut running = Process::start(&mut cluster.command(WORK));
    cluster.run_with("produce jobs", "e\n").succeeds();
    running.await_output("e\n");
    let late = cluster.run("consume others --share-group mailers --from-beginning");
    late.fails(1, &["has members", "share.auto.offset.reset=earliest"]);
}

#[test]
fn a_worker_keeps_its_locks_for_a_slow_reader_and_accepts_nothing_that_it_could_not_print() {
    let locks = ["group.share.record.lock.duration.ms=3000", "group.share.min.record.lock.duration.ms=3000"];
    let cluster = lone_node_with_jobs(1, &locks);
    // No pipe holds a whole line.
    let long = |number| format!("{number}{}\n", " ".repeat(300_000));
    cluster.run_with("produce jobs", long(0) + &long(1) + &long(2)).succeeds();
    let mut command = cluster.command(&format!("{WORK} --from-beginning"));
    let mut worker = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(worker.stdout.take().unwrap());
    let mut first = String::new();
    output.read_line(&mut first).unwrap();
    assert!(first == long(0));
    output.read_exact(&mut [0]).unwrap();

    // The age tells that a lock without a renewal would have run out.
    let age = || column(&cluster, "lag_seconds")[0].as_f64().unwrap();
    let held_since = age();
    wait_until("the first lock's time to pass", || age() > held_since + 3.5);
    assert!(column(&cluster, "in_flight")[0].as_i64() > Some(0));
    drop(output);
    assert_eq!(worker.wait().unwrap().code(), Some(0));
    assert_eq!(column(&cluster, "in_flight"), json!([0]));
    assert!(cluster.run(&format!("{WORK} --until-end")).succeeds() == long(1) + &long(2));
}
