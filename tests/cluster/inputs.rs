//! What people and clients really give a node.

use crate::harness::Cluster;

#[test]
fn any_text_is_a_cluster_id_and_comes_back_unchanged() {
    let mut cluster = Cluster::start_combined(
        1,
        &["cluster.id=Zürich's cluster", "metadata.log.max.batches.between.snapshots=1"],
    );
    cluster.node(1).stop();
    cluster.node(1).start();
    cluster.await_healthy();
    assert_eq!(cluster.run("status --json").json()["cluster_id"], "Zürich's cluster");
    cluster.node(1).stop();
    cluster.node(1).set("cluster.id=another");
    assert!(cluster.node(1).refuses_to_run().contains("belongs to cluster"));
}

#[test]
fn lines_are_read_as_editors_save_them() {
    let cluster = Cluster::start_combined(1, &[]);
    cluster.run_with("produce orders --key-separator :", "\u{feff}tea:1\r\n\r\n").succeeds();
    cluster
        .run_with("produce orders --format json", "\u{feff}{\"key\":\"rice\",\"value\":\"2\"}\n\n")
        .succeeds();
    cluster.run_with("produce orders", b"3\nZ\xfcrich\n").fails(1, &["line 2", "not UTF-8", "1 record "]);
    let read = cluster.run("consume orders --from-beginning --until-end --json").succeeds();
    let keys = read.lines().map(|it| serde_json::from_str::<serde_json::Value>(it).unwrap()["key"].take());
    assert_eq!(serde_json::Value::from_iter(keys), serde_json::json!(["tea", "rice", null]));
}
