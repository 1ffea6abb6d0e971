//! Brokers that join and leave, and their settings.

use cluster::config::OFFSETS_REPLICATION_FACTOR;
use cluster::metadata::OFFSETS_TOPIC;

use super::*;

fn with_offsets_topic(racks: &str) -> Cluster {
    let mut cluster = Cluster::new(racks);
    cluster.administer(Change::CreateTopic(NewTopic { name: OFFSETS_TOPIC.into(), ..new_topic(1, 1) }));
    cluster.administer(Change::CreateTopic(NewTopic { id: TopicId(Uuid(2)), ..new_topic(1, 1) }));
    cluster
}

fn configure_broker(cluster: &mut Cluster, id: i32, name: &str, value: &str) -> ErrorCode {
    let (subject, edits) = (Subject::Broker(NodeId(id)), vec![(name.into(), Edit::Set(value.into()))]);
    cluster.administer(Change::Configure(Configuration { subject, replaces_all: false, edits }))
}

#[test]
fn internal_topics_alone_grow_when_the_third_broker_joins() {
    let mut cluster = with_offsets_topic("a");
    cluster.crash_and_restart(2);
    cluster.expect_at_rest_on(&[1]);
    cluster.crash_and_restart(3);
    assert!(cluster.image.moving.iter().eq([&FIRST]));
    assert_eq!((cluster.plan()[1].len(), cluster.partition().min_isr), (2, 1));
    cluster.catch_up(&[2, 3]);
    assert_eq!((cluster.partition().is_moving(), cluster.partition().min_isr), (false, 2));
}

#[test]
fn internal_topics_grow_across_racks() {
    let mut cluster = with_offsets_topic("aaab");
    cluster.register(5, |it| it.rack = Some("c".into())).unwrap();
    assert_eq!(cluster.plan(), [vec![1, 4, 5], vec![4, 5], vec![]]);
}

#[test]
fn internal_topics_keep_a_count_that_any_brokers_file_asks_for() {
    let mut cluster = with_offsets_topic("ab");
    cluster.register(3, |it| it.defaults = [(OFFSETS_REPLICATION_FACTOR.into(), "1".into())].into()).unwrap();
    cluster.expect_at_rest_on(&[1]);
}

#[test]
fn a_broker_is_unregistered_only_when_it_is_empty_and_down_and_may_join_again() {
    let mut cluster = Cluster::with_replicas(&[1, 2]);
    let unregister = |cluster: &mut Cluster, id| cluster.administer(Change::Unregister(NodeId(id)));
    assert_eq!(configure_broker(&mut cluster, 2, "log.retention.ms", "1"), ErrorCode::NONE);
    assert_eq!(unregister(&mut cluster, 3), ErrorCode::INVALID_REQUEST);
    cluster.silence(&[2]);
    cluster.reassign(&[1, 3]);
    assert_eq!(unregister(&mut cluster, 2), ErrorCode::INVALID_REQUEST);
    cluster.catch_up(&[3]);
    cluster.confirm_sync();
    assert_eq!(unregister(&mut cluster, 2), ErrorCode::NONE);
    assert_eq!(unregister(&mut cluster, 2), ErrorCode::BROKER_ID_NOT_REGISTERED);

    cluster.crash_and_restart(2);
    assert!(cluster.image.is_active(NodeId(2)) && cluster.image.settings(Some(NodeId(2))).is_empty());
}

#[test]
fn a_brokers_bad_setting_gets_the_code_that_kafka_gives_and_changes_nothing() {
    let mut cluster = Cluster::new("a");
    let before = cluster.image.clone();
    for (name, value, code) in [
        ("log.retention.ms", "abc", ErrorCode::INVALID_REQUEST),
        ("num.partitions", "3", ErrorCode::INVALID_REQUEST),
        ("num.io.threads", "x", ErrorCode::INVALID_REQUEST),
        ("leader.replication.throttled.rate", "-1", ErrorCode::INVALID_REQUEST),
        ("min.insync.replicas", "1", ErrorCode::INVALID_CONFIG),
    ] {
        assert_eq!(configure_broker(&mut cluster, 1, name, value), code, "{name}");
    }
    assert_eq!(cluster.image, before);
    assert_eq!(configure_broker(&mut cluster, 1, "num.io.threads", "4"), ErrorCode::NONE);
}

#[test]
fn two_processes_of_a_broker_never_get_the_same_epoch_from_one_batch() {
    let process = |incarnation| RegisterRequest {
        node: NodeId(1),
        incarnation: Uuid(incarnation),
        format: cluster::metadata::FORMAT,
        ..Default::default()
    };
    Cluster::new("").decide(|controller, draft, now| {
        controller.register(draft, &process(1), now).unwrap();
        let beside_the_first = controller.register(draft, &process(2), now);
        assert_eq!(beside_the_first.unwrap_err().code, ErrorCode::STALE_BROKER_EPOCH);
        controller.unregister(draft, NodeId(1)).unwrap();
        let after_the_removal = controller.register(draft, &process(2), now);
        assert_eq!(after_the_removal.unwrap_err().code, ErrorCode::STALE_BROKER_EPOCH);
    });
}
