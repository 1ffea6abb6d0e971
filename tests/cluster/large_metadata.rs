//! Metadata that is as large as requests can make it.

use crate::harness::{Cluster, wait_until};

/// The longest value that a topic can be given.
fn long_setting(name: &str) -> String {
    format!("--config {name}.replication.throttled.replicas={}", ["10000:1"; 4000].join(","))
}

#[test]
fn a_snapshot_of_several_pieces_reaches_a_blank_node_and_the_journal_stays_small() {
    let mut cluster = Cluster::start_combined(3, &[]);
    let settings = [long_setting("leader"), long_setting("follower")].join(" ");
    (0..40).for_each(|it| _ = cluster.run(&format!("topics create large-{it} {settings}")).succeeds());
    // Each change stores the topic's settings anew.
    (0..260).for_each(|it| {
        _ = cluster.run(&format!("topics alter large-0 --config retention.ms={}", 1_000_000 + it)).succeeds()
    });
    for id in 1..=3 {
        let journal = cluster.node(id).data.join("metadata/journal");
        wait_until("the journal to be replaced", || std::fs::metadata(&journal).unwrap().len() < 16 << 20);
    }
    cluster.node(3).wipe();
    cluster.node(3).start();
    cluster.await_healthy();
    let address = cluster.node(3).address();
    let described = cluster.run(&format!("topics describe large-39 --json --bootstrap-server {address}"));
    assert_eq!(
        described.json()[0]["settings"]["leader.replication.throttled.replicas"].as_str().unwrap().len(),
        31_999
    );
}
