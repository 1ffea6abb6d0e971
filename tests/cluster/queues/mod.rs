//! Share groups from the command line. `tests/clients` has those of Kafka's clients.

mod commands;
mod member;
mod redrive;
mod worker;

pub use member::Member;
use serde_json::Value;

use crate::harness::Cluster;

pub const SMALL: [&str; 2] =
    ["offsets.topic.num.partitions=1", "share.coordinator.state.topic.num.partitions=1"];

fn lone_node_with_jobs(partitions: i32, settings: &[&str]) -> Cluster {
    let cluster = Cluster::start_combined(1, &[&SMALL, settings].concat());
    cluster.run(&format!("topics create jobs --partitions {partitions}")).succeeds();
    cluster
}

/// A line for each number.
fn numbers(range: std::ops::Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

fn describe(cluster: &Cluster) -> Value {
    cluster.run("groups describe mailers --json").json()[0].take()
}

fn column(cluster: &Cluster, name: &str) -> Value {
    describe(cluster)["partitions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|partition| partition[name].clone())
        .collect()
}
