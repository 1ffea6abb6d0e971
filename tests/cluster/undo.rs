//! Deleting a topic by mistake, and getting it back.

use serde_json::json;

use crate::harness::{Cluster, Process, wait_for, wait_until};

#[test]
fn a_deleted_topic_comes_back_beside_its_successor_or_is_purged() {
    let mut cluster = Cluster::start_combined(3, &[]);
    cluster.run("topics create orders --config retention.ms=90d").succeeds();
    cluster.run_with("produce orders", "one\ntwo\nthree\n").succeeds();
    let reader = Process::start(&mut cluster.command("consume orders --group billing --from-beginning"));
    wait_for("the reader to be named", || {
        let in_use = cluster.run("topics delete orders --dry-run --json").json()["in_use"].take();
        let is_named = |list: &str| in_use[list].as_array().is_some_and(|names| !names.is_empty());
        (in_use["groups"] == json!(["billing"]) && is_named("producers") && is_named("consumers"))
            .then_some(())
    });
    let offset_in = |cluster: &Cluster, topic: &str| {
        let partitions = cluster.run("groups describe billing --json").json()[0]["partitions"].take();
        partitions.as_array().unwrap().iter().find(|it| it["topic"] == topic).map(|it| it["offset"].clone())
    };
    wait_until("the commit", || offset_in(&cluster, "orders") == Some(json!(3)));
    drop(reader);
    assert!(cluster.run("topics delete orders --dry-run").succeeds().contains("would be kept for"));
    assert!(
        cluster.run("topics delete orders --purge --dry-run").succeeds().contains("could not be restored")
    );
    cluster.run("topics alter orders --config deletion.protection=true").succeeds();
    for flags in ["--yes", "--purge --yes", "--dry-run", ""] {
        cluster.run(&format!("topics delete orders {flags}")).fails(1, &["deletion.protection=false"]);
    }
    cluster.run("topics alter orders --config deletion.protection=false").succeeds();
    assert!(cluster.run("topics delete orders --yes").succeeds().contains("topics restore orders"));
    assert_eq!(cluster.run("topics list").succeeds(), "");

    (1..=3).for_each(|id| cluster.node(id).kill());
    (1..=3).for_each(|id| cluster.node(id).start());
    cluster.await_healthy();
    cluster.run("topics create orders").succeeds();
    cluster.run("topics restore orders").fails(1, &["already exists", "--as orders-restored"]);
    cluster.run("topics delete orders --yes").succeeds();
    cluster.run("topics restore orders").fails(1, &["--id"]);
    cluster.run("topics delete orders --purge --yes").fails(1, &["--id"]);
    let ids = cluster.run("topics list --deleted --json").json();
    let [first, second] = [0, 1].map(|place| ids[place]["id"].as_str().unwrap().to_owned());
    cluster.run(&format!("topics restore orders --id {first} --as ledger")).succeeds();
    cluster.await_healthy();
    assert_eq!(cluster.run("consume ledger --from-beginning --until-end").succeeds(), "one\ntwo\nthree\n");
    assert_eq!(
        cluster.run("topics describe ledger --json").json()[0]["settings"]["retention.ms"],
        "7776000000"
    );
    wait_until("the offset", || offset_in(&cluster, "ledger") == Some(json!(3)));

    cluster.run(&format!("topics delete orders --purge --id {second} --yes")).succeeds();
    cluster.run("topics delete ledger --purge --yes").succeeds();
    cluster.run("topics restore ledger").fails(1, &["highwater events"]);
    assert_eq!(cluster.run("topics list --deleted --json").json(), json!([]));
}

#[test]
fn a_decommission_names_the_deleted_topics_that_the_broker_still_holds() {
    let cluster = Cluster::prepare(&[1, 2], &[100], &[]).started();
    cluster.run("topics create lone --partitions 2 --replication-factor 1").succeeds();
    cluster.run_with("produce lone", "one\n").succeeds();
    cluster.run("topics delete lone --yes").succeeds();
    let said = cluster.run("nodes decommission 2 --yes").succeeds();
    assert!(said.contains("replicas of deleted topics") && said.contains("lone"), "{said}");
}
