//! Deleting a topic by mistake, and getting it back.

use std::collections::BTreeSet;

use cluster::client::Connection;
use serde_json::json;
use wire::batch::{BatchBuilder, Codec};
use wire::kafka::{
    MetadataRequest, OffsetFetchRequest, OffsetFetchRequestTopic, PartitionProduceData, ProduceRequest,
    TopicProduceData,
};
use wire::platform::os::OsNetwork;
use wire::{ErrorCode, Records};

use crate::harness::{Cluster, PATIENCE, Process, wait_for, wait_until};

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
fn a_decommission_moves_the_deleted_topics_that_can_move_and_names_the_others() {
    let mut cluster = Cluster::prepare(&[1, 2], &[100], &[]).started();
    cluster.run("topics create lone --partitions 2 --replication-factor 1").succeeds();
    cluster.run("topics create wide --replication-factor 2").succeeds();
    for (partition, line) in ["one\n", "two\n"].into_iter().enumerate() {
        cluster.run_with(&format!("produce lone --partition {partition}"), line).succeeds();
    }
    cluster.run("topics delete lone --yes").succeeds();
    cluster.run("topics delete wide --yes").succeeds();
    assert!(cluster.run("nodes decommission 2 --dry-run").stderr.contains("lone"));
    let said = cluster.run("nodes decommission 2 --yes").succeeds();
    assert!(said.contains("could not move") && said.contains("wide") && !said.contains("lone"), "{said}");

    cluster.node(2).kill();
    cluster.run("topics restore lone").succeeds();
    let read = cluster.run("consume lone --from-beginning --max-messages 2").succeeds();
    assert_eq!(BTreeSet::from_iter(read.lines()), ["one", "two"].into());
}

#[tokio::test]
async fn clients_that_missed_a_deletion_neither_reset_their_offsets_nor_write_to_the_renamed_topic() {
    let mut cluster = Cluster::start_combined(1, &[]);
    cluster.run("topics create orders --partitions 1").succeeds();
    cluster.run_with("produce orders", "one\n").succeeds();
    cluster.run("consume orders --group billing --from-beginning --max-messages 1").succeeds();
    let address = cluster.node(1).address().parse().unwrap();
    let mut client = Connection::open(&OsNetwork, &address, PATIENCE).await.unwrap();
    let topics = client.call_at(13, &MetadataRequest::default(), PATIENCE).await.unwrap().topics;
    let topic_id = topics.iter().find(|it| it.name.as_deref() == Some("orders")).unwrap().topic_id;
    cluster.run("topics delete orders --yes").succeeds();

    for (group, version, require_stable, expected) in [
        ("billing", 1, false, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        ("billing", 6, false, ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        ("billing", 7, false, ErrorCode::UNSTABLE_OFFSET_COMMIT),
        ("billing", 7, true, ErrorCode::UNSTABLE_OFFSET_COMMIT),
        ("other", 7, false, ErrorCode::NONE),
    ] {
        let asked = OffsetFetchRequestTopic {
            name: "orders".into(),
            partition_indexes: vec![0],
            ..Default::default()
        };
        let topics = Some(vec![asked]);
        let request =
            OffsetFetchRequest { group_id: group.into(), topics, require_stable, ..Default::default() };
        let response = client.call_at(version, &request, PATIENCE).await.unwrap();
        let code =
            response.topics.first().map_or(response.error_code, |topic| topic.partitions[0].error_code);
        assert_eq!(code, expected, "{group} at version {version}");
    }

    cluster.run("topics restore orders --as orders-old").succeeds();
    let records = Records::Memory(BatchBuilder::new(Codec::None).push(0, None, Some(b"stale"), &[]).build());
    let partition_data = vec![PartitionProduceData { index: 0, records }];
    let topic_data = vec![TopicProduceData { topic_id, partition_data, ..Default::default() }];
    let write = ProduceRequest { acks: -1, timeout_ms: 60_000, topic_data, transactional_id: None };
    // A producer that knows the new name gets through, and that does not open the way for the other.
    cluster.run_with("produce orders-old", "two\n").succeeds();
    let response = client.call_at(13, &write, PATIENCE).await.unwrap();
    assert_eq!(response.responses[0].partition_responses[0].error_code, ErrorCode::LEADER_NOT_AVAILABLE);
}
