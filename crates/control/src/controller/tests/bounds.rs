//! What keeps the metadata small enough to be read back.

use cluster::metadata::{Batch, OFFSETS_TOPIC};

use super::*;
use crate::controller::administer::MAX_TEXT_BYTES;
use crate::controller::topics::MAX_PARTITIONS;

fn create(cluster: &mut Cluster, name: &str, partitions: i32) -> ErrorCode {
    let id = TopicId(Uuid(1000 + cluster.image.topics.len() as u128));
    cluster.administer(Change::CreateTopic(NewTopic { id, name: name.into(), ..new_topic(partitions, 1) }))
}

#[test]
fn a_cluster_at_its_limit_of_partitions_gets_only_its_internal_topics() {
    let mut cluster = Cluster::new("abc");
    for number in 0..MAX_PARTITIONS / 10_000 {
        assert_eq!(create(&mut cluster, &format!("topic{number}"), 10_000), ErrorCode::NONE);
    }
    assert_eq!(create(&mut cluster, "more", 1), ErrorCode::POLICY_VIOLATION);
    assert_eq!(create(&mut cluster, OFFSETS_TOPIC, 50), ErrorCode::NONE);
}

#[test]
fn values_are_stored_as_they_are_meant() {
    let mut cluster = Cluster::new("abc");
    let padded = format!("+007{}", " ".repeat(30_000));
    let topic = NewTopic { settings: [("retention.ms".into(), padded.clone())].into(), ..new_topic(1, 1) };
    assert_eq!(cluster.administer(Change::CreateTopic(topic)), ErrorCode::NONE);
    assert_eq!(cluster.configure("segment.ms", &padded), ErrorCode::NONE);
    assert!(cluster.image.topics_by_name["orders"].settings.values().eq(["7", "7"]));
}

#[test]
fn a_full_cluster_refuses_to_grow_but_not_to_shrink() {
    let mut cluster = Cluster::with_partition();
    let group = |number: usize, edit| {
        let (subject, edits) =
            (Subject::Group(format!("{number:032000}")), vec![("consumer.session.timeout.ms".into(), edit)]);
        Change::Configure(Configuration { subject, replaces_all: false, edits })
    };
    let refused = (0..)
        .find(|&it| cluster.administer(group(it, Edit::Set("50000".into()))) != ErrorCode::NONE)
        .unwrap();
    assert!((MAX_TEXT_BYTES..MAX_TEXT_BYTES + 40_000).contains(&cluster.image.text_bytes()));
    assert_eq!(cluster.configure("retention.ms", "5"), ErrorCode::POLICY_VIOLATION);
    assert_eq!(create(&mut cluster, OFFSETS_TOPIC, 1), ErrorCode::NONE);
    let snapshot = cluster.image.snapshot().encode();
    assert!(snapshot.len() < MAX_TEXT_BYTES + (5 << 20));
    assert_eq!(
        Image::from_snapshot(Batch::decode(snapshot).unwrap()).text_bytes(),
        cluster.image.text_bytes()
    );

    assert_eq!(cluster.administer(group(refused - 1, Edit::Delete)), ErrorCode::NONE);
    assert_eq!(cluster.configure("retention.ms", "5"), ErrorCode::NONE);
}

/// The first release accepted this much.
#[test]
fn what_was_committed_is_read_whatever_its_size() {
    let settings = cluster::config::Settings::from([("retention.ms".into(), " ".repeat(32_000))]);
    let topic = std::sync::Arc::new(cluster::metadata::Topic { settings, ..Default::default() });
    let batch = Batch { version: 1, records: vec![cluster::metadata::Record::Topic(topic); 8500] };
    assert_eq!(Batch::decode(batch.encode()).unwrap().records.len(), 8500);
}
