use cluster::metadata::{Batch, Record, Topic};

use super::super::recovery;
use super::super::topics::MAX_PARTITIONS;
use super::*;

const SECOND: TopicId = TopicId(Uuid(2));
const HOUR_MS: i64 = 3_600_000;

impl Cluster {
    fn delete(&mut self, id: TopicId) -> ErrorCode {
        self.administer(Change::DeleteTopic(id))
    }

    fn restore_as(&mut self, name: &str) -> ErrorCode {
        self.administer(Change::Operate(Order::RestoreTopic((FIRST.topic, name.into()))))
    }

    fn create_named(&mut self, id: TopicId, name: &str, partitions: i32) -> ErrorCode {
        self.administer(Change::CreateTopic(NewTopic { id, name: name.into(), ..new_topic(partitions, 1) }))
    }

    fn deleted(&self) -> Vec<TopicId> {
        self.image.deleted.oldest_first().iter().map(|topic| topic.id).collect()
    }
}

#[test]
fn a_deleted_topic_is_hidden_and_comes_back_under_a_free_name() {
    let mut cluster = Cluster::with_partition();
    cluster.configure("retention.ms", "5");
    assert_eq!(cluster.delete(FIRST.topic), ErrorCode::NONE);
    let shown = cluster.image.without_deleted();
    assert!(shown.topics.is_empty() && shown.topics_by_name.is_empty() && shown.partitions.is_empty());
    assert_eq!(cluster.delete(FIRST.topic), ErrorCode::UNKNOWN_TOPIC_ID);

    assert_eq!(cluster.create_named(SECOND, "orders", 1), ErrorCode::NONE);
    let snapshot = Batch::decode(cluster.image.snapshot().encode()).unwrap();
    assert_eq!(Image::from_snapshot(snapshot), cluster.image);
    assert_eq!(cluster.restore_as("orders"), ErrorCode::TOPIC_ALREADY_EXISTS);
    assert_eq!(cluster.restore_as("__consumer_offsets"), ErrorCode::INVALID_TOPIC_EXCEPTION);
    for _attempt in 0..2 {
        assert_eq!(cluster.restore_as("orders-old"), ErrorCode::NONE);
    }
    assert_eq!(cluster.image.topics_by_name["orders"].id, SECOND);
    assert_eq!(cluster.image.topics_by_name["orders-old"].settings["retention.ms"], "5");
    assert_eq!(cluster.deleted(), []);
}

#[test]
fn a_topic_counts_as_renamed_for_ten_minutes_whatever_the_wall_clock_says() {
    let mut cluster = Cluster::with_partition();
    cluster.delete(FIRST.topic);
    assert_eq!(cluster.restore_as("orders-old"), ErrorCode::NONE);
    let Cluster { mut controller, image, now, .. } = cluster;
    for (seconds, wall_ms, is_renamed) in [(0, 9 * HOUR_MS, true), (599, i64::MAX, true), (600, 0, false)] {
        let mut draft = Draft::new(image.clone(), wall_ms);
        controller.end_renamings(&mut draft, now + Duration::from_secs(seconds));
        assert_eq!(draft.image().topics_by_name["orders-old"].renamed_ms != 0, is_renamed);
    }
}

#[test]
fn a_deleted_topic_is_purged_when_controllers_have_counted_its_grace_whatever_their_wall_clocks_say() {
    for wall_ms in [9 * HOUR_MS, -9 * HOUR_MS] {
        let mut cluster = Cluster::with_partition();
        cluster.delete(FIRST.topic);
        let Cluster { mut controller, mut image, now, .. } = cluster;
        let half_ms = HOUR_MS / 2;
        for (is_new_controller, passed_ms, is_kept) in [
            (true, 0, true),
            (false, half_ms, true),
            (true, 0, true),
            (false, half_ms - 1, true),
            (false, half_ms, false),
        ] {
            if is_new_controller {
                controller = Controller::new(controller.config, &image, now);
            }
            let mut draft = Draft::new(image, wall_ms);
            controller.purge_expired(&mut draft, now + Duration::from_millis(passed_ms as u64));
            image = draft.image().clone();
            assert_eq!(image.partitions.contains_key(&FIRST), is_kept);
        }
    }
}

#[test]
fn nothing_is_kept_without_a_grace_or_before_the_format_is_finalized() {
    let mut cluster = Cluster::with_partition();
    cluster.configure("deletion.grace.ms", "0");
    cluster.delete(FIRST.topic);
    assert!(cluster.image.topics.is_empty());

    let mut cluster = Cluster::with_partition();
    cluster.image.cluster.format = 1;
    assert_eq!(cluster.configure("deletion.protection", "true"), ErrorCode::UNSUPPORTED_VERSION);
    cluster.delete(FIRST.topic);
    assert!(cluster.image.topics.is_empty());
}

#[test]
fn protection_refuses_a_deletion_and_a_purge() {
    let mut cluster = Cluster::with_partition();
    let purge = || Change::Operate(Order::PurgeTopic(FIRST.topic));
    cluster.configure("deletion.protection", "true");
    assert_eq!(cluster.delete(FIRST.topic), ErrorCode::POLICY_VIOLATION);
    assert_eq!(cluster.administer(purge()), ErrorCode::POLICY_VIOLATION);
    cluster.configure("deletion.protection", "false");
    assert_eq!(cluster.administer(purge()), ErrorCode::NONE);
    assert_eq!(cluster.restore_as("orders"), ErrorCode::UNKNOWN_TOPIC_ID);
}

#[test]
fn a_filling_disk_never_purges_a_topic_that_was_restored_meanwhile() {
    let mut cluster = Cluster::with_partition();
    cluster.delete(FIRST.topic);
    cluster.restore_as("orders");
    cluster.administer(Change::Operate(Order::FreeSpace((FIRST.topic, NodeId(1)))));
    assert!(cluster.image.topics_by_name.contains_key("orders"));
}

#[test]
fn at_the_limit_on_partitions_the_oldest_deletion_gives_way_and_only_to_a_change_that_succeeds() {
    let mut cluster = Cluster::with_partition();
    cluster.create_named(SECOND, "refunds", 1);
    let (topic, state) = (TopicId(Uuid(9)), cluster.image.partitions[&FIRST].clone());
    let partitions = MAX_PARTITIONS as i32 - 2;
    for index in 0..partitions {
        cluster.image.apply(Record::Partition((PartitionId { topic, index }, state.clone())));
    }
    cluster.image.apply(Record::Topic(
        Topic { id: topic, name: "wide".into(), partitions, ..Topic::default() }.into(),
    ));
    cluster.delete(SECOND);
    cluster.delete(FIRST.topic);
    assert_eq!(cluster.create_named(TopicId(Uuid(3)), "new", 3), ErrorCode::POLICY_VIOLATION);
    assert_eq!(cluster.deleted(), [SECOND, FIRST.topic]);
    assert_eq!(cluster.create_named(TopicId(Uuid(3)), "new", 1), ErrorCode::NONE);
    assert_eq!(cluster.deleted(), [FIRST.topic]);
}

#[test]
fn a_broker_with_only_deleted_topics_can_leave_and_takes_along_those_that_need_it() {
    let mut cluster = Cluster::with_partition();
    let lone =
        NewTopic { id: SECOND, name: "lone".into(), assignments: vec![vec![NodeId(3)]], ..new_topic(-1, -1) };
    cluster.administer(Change::CreateTopic(lone));
    cluster.delete(FIRST.topic);
    cluster.delete(SECOND);
    cluster.administer(Change::Operate(Order::Retire(NodeId(3))));
    cluster.silence(&[3]);
    cluster.propose(1, Proposed::ConfirmSync);
    cluster.pass(20_000);
    assert_eq!(cluster.deleted(), [FIRST.topic, SECOND], "only an operator purges");

    assert_eq!(cluster.administer(Change::Unregister(NodeId(3))), ErrorCode::NONE);
    assert_eq!((cluster.deleted(), ids(&cluster.partition().replicas)), (vec![FIRST.topic], vec![1, 2]));
}

#[test]
fn a_recovered_quorum_purges_nothing_since_the_lost_metadata_may_have_restored_it() {
    let mut cluster = Cluster::with_partition();
    cluster.delete(FIRST.topic);
    cluster.create_named(SECOND, "orders", 1);
    let image = recovery::renew(&cluster.image, &[], Vec::new(), 2 * HOUR_MS);
    assert!(image.deleted.is_empty());
    assert_eq!(image.topics_by_name["orders-recovered-1"].id, FIRST.topic);
}
