//! The administrative requests that only describe, and `highwater settings`.

use cluster::client::Connection;
use serde_json::json;
use wire::kafka::*;
use wire::platform::os::OsNetwork;
use wire::{ErrorCode, Request};

use crate::harness::{Cluster, PATIENCE};

#[test]
fn settings_are_set_shown_and_unset_for_the_cluster_and_for_a_broker() {
    let cluster = Cluster::start_combined(1, &["log.retention.ms=1000"]);
    let retention = || cluster.run("settings get 1 --json").json()["settings"]["log.retention.ms"].take();
    let expected = |value, source| json!({"value": value, "source": source, "changeable": true});
    cluster.run("settings set --config log.retention.ms=2000 --dry-run").succeeds();
    cluster
        .run("settings set --config log.retention.ms=2000 --config log.segment.bytes=1")
        .fails(1, &["log.segment.bytes"]);
    assert_eq!(retention(), expected("1000", "file"));
    assert_eq!(cluster.run("settings get --json").json(), json!({"node": null, "settings": {}}));

    cluster.run("settings set --config log.retention.ms=2000").succeeds();
    cluster.run("settings set 1 --config log.retention.ms=3000").succeeds();
    assert_eq!(retention(), expected("3000", "broker"));
    assert!(cluster.run("settings get").succeeds().contains("2000"));
    cluster.run("settings set 1 --delete-config log.retention.ms").succeeds();
    assert_eq!(retention(), expected("2000", "cluster"));

    assert_eq!(
        cluster.run("settings get 1 --all --json").json()["settings"]["num.partitions"]["changeable"],
        false
    );
    cluster.run("settings set --config num.partitions=3").fails(1, &["restart"]);
    cluster.run("settings set --delete-config log.retension.ms").fails(1, &["log.retention.ms"]);
    cluster.run("settings set 7 --config log.retention.ms=1").fails(1, &["broker 7"]);
    cluster.run("settings get 7").fails(1, &["no broker 7"]);
    cluster.run("settings set").fails(2, &["--config"]);
}

async fn call<R: Request>(connection: &mut Connection, version: i16, request: &R) -> R::Response {
    connection.call_at(version, request, PATIENCE).await.unwrap()
}

#[tokio::test]
async fn directories_producers_resources_and_features_are_described_at_every_version() {
    let mut cluster = Cluster::start_combined(1, &[]);
    cluster.run("topics create orders --partitions 2").succeeds();
    cluster.run_with("produce orders --partition 1", "one\ntwo\nthree\n").succeeds();
    let address = cluster.node(1).address().parse().unwrap();
    let connection = &mut Connection::open(&OsNetwork, &address, PATIENCE).await.unwrap();

    for version in DescribeLogDirsRequest::VERSIONS {
        let asked = DescribableLogDirTopic { topic: "orders".into(), partitions: vec![1, 1, 9] };
        for (topics, expected) in [(None, &[(0, false), (1, true)][..]), (Some(vec![asked]), &[(1, true)])] {
            let dir = call(connection, version, &DescribeLogDirsRequest { topics }).await.results.remove(0);
            let held: Vec<_> = dir.topics[0]
                .partitions
                .iter()
                .map(|it| (it.partition_index, it.partition_size > 0))
                .collect();
            assert_eq!((&held[..], dir.usable_bytes > 0), (expected, version >= 4));
        }
    }

    let own = call(connection, 1, &DescribeLogDirsRequest::default()).await.results.remove(0).log_dir;
    for version in AlterReplicaLogDirsRequest::VERSIONS {
        for (path, code) in [(&*own, ErrorCode::NONE), ("/elsewhere", ErrorCode::LOG_DIR_NOT_FOUND)] {
            let topics = vec![AlterReplicaLogDirTopic { name: "orders".into(), partitions: vec![1] }];
            let dirs = vec![AlterReplicaLogDir { path: path.into(), topics }];
            let answer = call(connection, version, &AlterReplicaLogDirsRequest { dirs }).await;
            assert_eq!(answer.results[0].partitions[0].error_code, code);
        }
    }

    let topics = vec![DescribeProducersTopic { name: "orders".into(), partition_indexes: vec![0, 1, 2] }];
    let partitions =
        call(connection, 0, &DescribeProducersRequest { topics }).await.topics.remove(0).partitions;
    let sequences = |it: &DescribeProducersPartitionResult| {
        (it.error_code, it.active_producers.iter().map(|it| it.last_sequence).collect::<Vec<_>>())
    };
    assert_eq!(
        Vec::from_iter(partitions.iter().map(sequences)),
        [
            (ErrorCode::NONE, vec![]),
            (ErrorCode::NONE, vec![2]),
            (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, vec![])
        ]
    );

    for (version, resource_types, code, names) in [
        (0, vec![], ErrorCode::NONE, &[][..]),
        (1, vec![], ErrorCode::NONE, &["1", "1", "orders"]),
        (1, vec![8], ErrorCode::NONE, &["1"]),
        (1, vec![2, 16], ErrorCode::NONE, &["orders"]),
        (1, vec![0], ErrorCode::UNSUPPORTED_VERSION, &[]),
    ] {
        let listed = call(connection, version, &ListConfigResourcesRequest { resource_types }).await;
        let listed_names: Vec<_> = listed.config_resources.iter().map(|it| &*it.resource_name).collect();
        assert_eq!((listed.error_code, &listed_names[..]), (code, names));
    }

    for version in UpdateFeaturesRequest::VERSIONS {
        for (feature, max_version_level, code) in [
            ("group.version", 1, ErrorCode::NONE),
            ("group.version", 2, ErrorCode::INVALID_UPDATE_VERSION),
            ("no.such.version", 1, ErrorCode::INVALID_UPDATE_VERSION),
        ] {
            let feature_updates =
                vec![FeatureUpdateKey { feature: feature.into(), max_version_level, ..Default::default() }];
            let answer =
                call(connection, version, &UpdateFeaturesRequest { feature_updates, ..Default::default() })
                    .await;
            assert_eq!(
                (answer.error_code, answer.results.len()),
                (code, usize::from(version < 2 && !code.is_error()))
            );
        }
    }

    for version in DescribeQuorumRequest::VERSIONS {
        let partitions = vec![QuorumPartition { partition_index: 0 }];
        let topics = vec![QuorumTopic { topic_name: "__cluster_metadata".into(), partitions }];
        let answer = call(connection, version, &DescribeQuorumRequest { topics }).await;
        let quorum = &answer.topics[0].partitions[0];
        assert_eq!((quorum.current_voters.len(), quorum.observers.len()), (1, 0));
        assert_eq!(
            (quorum.leader_id, answer.nodes.len()),
            (Some(quorum.current_voters[0].replica_id), usize::from(version == 2))
        );
        let answer = call(connection, version, &DescribeQuorumRequest::default()).await;
        assert_eq!(answer.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    }
}

#[test]
fn compaction_lags_that_contradict_each_other_are_refused() {
    let cluster = Cluster::start_combined(1, &[]);
    let (create, least) =
        ("topics create prices --config max.compaction.lag.ms=10", "--config min.compaction.lag.ms=11");
    cluster.run(&format!("{create} {least}")).fails(1, &["above max.compaction.lag.ms"]);
    cluster.run(create).succeeds();
    cluster.run(&format!("topics alter prices {least}")).fails(1, &["above max.compaction.lag.ms"]);
}
