//! Known ways in which tiered storage loses records, or leaks objects.

use broker::tiering::Fault;
use cluster::metadata::CATALOG_TOPIC;
use wire::inspect::DescribeBrokerRequest;
use wire::kafka::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use wire::tiering::{CreateBackupRequest, Manifest, PointEnd};

use super::*;
use crate::check::archives::Archives;
use crate::world::bucket::{Mood, SimBucket};

const URL: &str = "file:///bucket";
const VALUES: [&str; 4] = ["a", "b", "c", "d"];

struct Tiered<'a> {
    story: &'a mut Story,
    bucket: SimBucket,
    since: u64,
}

/// The story's topic is tiered, and has a segment for each record. The catalog is on C alone.
fn tell(replicas: &[NodeId], settings: &[(&'static str, &str)], plot: impl Fn(&mut Tiered)) {
    let stage = stage()
        .node_setting("remote.log.storage.system.enable", true)
        .node_setting("remote.storage.url", URL)
        .node_setting("remote.log.manager.task.interval.ms", 100)
        .node_setting("remote.storage.upload.interval.ms", 500)
        .node_setting("remote.storage.request.timeout.ms", 500)
        .node_setting("log.retention.check.interval.ms", 300)
        .node_setting("offsets.topic.replication.factor", 1);
    stage.tell(|story| {
        story.create_topic(CATALOG_TOPIC, &[C], &[]);
        let own = [
            ("remote.storage.enable", "true"),
            ("internal.segment.bytes", "1"),
            ("local.retention.bytes", "0"),
        ];
        let settings =
            Vec::from_iter(own.iter().chain(settings).map(|&(name, value)| (name, value.to_owned())));
        let (plain, topic) = (story.topic, story.create_topic("ledger", replicas, &settings));
        let (bucket, since) = (SimBucket::named(URL), story.image().topics[&topic.id.topic].tiered_since);
        story.topic = topic;
        plot(&mut Tiered { story, bucket, since });
        story.topic = plain;
    });
}

impl Tiered<'_> {
    fn archives(&self) -> Archives {
        Archives(self.bucket.objects())
    }

    fn manifest(&self) -> Manifest {
        self.archives().manifests(self.story.topic.id, self.since).pop_last().unwrap().1
    }

    /// Returns once the records are only in the bucket.
    #[track_caller]
    fn archive(&mut self, values: &[&str]) {
        self.story.commit(values);
        self.await_eviction();
    }

    #[track_caller]
    fn await_eviction(&mut self) {
        let (topic, leader) = (self.story.topic, self.story.await_any_leader());
        self.story.run_until("the disks are freed", |it| {
            it.view(topic, leader).start == it.view(topic, leader).history.end()
        });
    }

    /// `None` if a read fails.
    fn read(&mut self) -> Option<Vec<String>> {
        let read = self.story.client.clone().read_tiered(self.story.topic);
        Some(self.story.perform("the topic is read", read)?.all.into_values().collect())
    }

    #[track_caller]
    fn expect(&mut self, values: &[&str]) {
        let read = (0..20).find_map(|_| self.read().or_else(|| (self.story.run_for(A_WHILE), None).1));
        assert_eq!(read.expect("the topic cannot be read"), values);
    }

    fn back_up(&mut self) -> PointEnd {
        let creation = self.story.client.insist(CreateBackupRequest {}, |mut it| it.newest.topics.pop());
        self.story.perform("a restore point is taken", creation).partitions[0]
    }

    fn troubles(&mut self, node: NodeId) -> Vec<String> {
        let troubles = self.story.ask(node, DescribeBrokerRequest {}).tiering.troubles;
        troubles.into_iter().map(|trouble| trouble.cause).collect()
    }

    fn orphans(&self) -> usize {
        let (archives, archive) = (self.archives(), (self.story.topic.id, self.since));
        archives.object_names(archive.0, archive.1).len()
            - archives.listed(archive, &self.manifest()).unwrap().0.len()
    }
}

#[test]
fn nothing_leaves_the_disks_while_the_bucket_hangs_and_its_late_objects_are_collected() {
    tell(&[A, B], &[], |it| {
        it.archive(&VALUES[..2]);
        it.bucket.set_mood(Mood::Hung);
        it.story.commit(&VALUES[2..]);
        it.story.run_for(15_000);
        assert_eq!(it.story.view(it.story.topic, A).start, Offset(2));
        assert!(it.troubles(A)[0].contains("does not answer"));

        it.bucket.set_mood(Mood::Well);
        it.await_eviction();
        let name = it.archives().object_names(it.story.topic.id, it.since).pop_first().unwrap();
        it.bucket.set(&format!("{}-1", name.rsplit_once('-').unwrap().0), Some("a late upload".into()));
        assert!(it.orphans() > 0);
        it.story.run_for(75_000);
        assert_eq!((it.orphans(), it.troubles(A)), (0, Vec::new()));
        it.expect(&VALUES);
    });
}

#[test]
fn a_failover_counts_no_byte_twice() {
    // Each batch takes 69 bytes, and the new leader has all of them both on its disk and in the bucket.
    tell(
        &[A, B],
        &[("local.retention.bytes", "-2"), ("retention.bytes", "250"), ("min.insync.replicas", "1")],
        |it| {
            it.story.commit(&VALUES);
            it.back_up();
            it.story.kill(A);
            it.story.await_leader(B);
            it.story.run_for(3000);
            it.expect(&VALUES);
            it.story.commit(&["e"]);
            it.story.run_for(3000);
            it.expect(&["b", "c", "d", "e"]);
        },
    );
}

#[test]
fn a_lost_catalog_takes_no_record_with_it() {
    tell(&[A, B], &[], |it| {
        it.archive(&VALUES[..3]);
        it.story.wipe(C);
        it.story.bring_back(C);
        it.story.stop(A);
        it.story.recover();
        it.archive(&VALUES[3..]);
        it.story.run_for(10_000);
        it.expect(&VALUES);
    });
}

#[test]
fn a_leader_that_outlives_the_catalog_goes_on_from_the_buckets_manifest() {
    tell(&[A, B], &[("local.retention.bytes", "-1")], |it| {
        it.story.commit(&VALUES[..3]);
        it.back_up();
        let before = it.manifest();
        it.story.wipe(C);
        it.story.bring_back(C);
        it.story.commit(&VALUES[3..]);
        let point = it.back_up();
        assert!(it.manifest().sequence > before.sequence);
        assert!(it.archives().restored(it.since, &point).unwrap().committed.values().eq(VALUES));
    });
}

#[test]
fn a_restore_point_outlasts_the_loss_of_every_replica() {
    tell(&[A], &[], |it| {
        it.archive(&VALUES);
        let point = it.back_up();
        it.story.wipe(A);
        it.story.bring_back(A);
        it.archive(&["x"]);
        it.expect(&["x"]);
        it.story.run_for(75_000);
        assert!(it.archives().restored(it.since, &point).unwrap().committed.values().eq(VALUES));
    });
}

#[test]
fn a_restore_point_keeps_a_deleted_topic_but_not_beyond_its_retention() {
    let settings = [
        ("retention.ms", "30000"),
        ("message.timestamp.type", "LogAppendTime"),
        ("deletion.grace.ms", "1000"),
    ];
    tell(&[A, B], &settings, |it| {
        it.archive(&VALUES);
        let (point, topic) = (it.back_up(), it.story.topic);
        let deletion = it.story.client.delete_topic(topic);
        it.story.perform("the topic is deleted", deletion);
        it.story.run_for(20_000);
        assert!(it.archives().restored(it.since, &point).unwrap().committed.values().eq(VALUES));
        it.story.run_for(20_000);
        assert_eq!(it.archives().restored(it.since, &point).unwrap().offsets, Offset(4)..Offset(4));
        assert_eq!(it.archives().object_names(topic.id, it.since).len(), 0);
    });
}

#[test]
fn a_deleted_topic_that_is_restored_has_its_records_in_the_bucket_and_uploads_again() {
    tell(&[A, B], &[], |it| {
        it.archive(&VALUES[..2]);
        let topic = it.story.topic;
        let deletion = it.story.client.delete_topic(topic);
        it.story.perform("the topic is deleted", deletion);
        // The catalog and the bucket are swept meanwhile.
        it.story.run_for(90_000);
        let restore = it.story.client.restore_topic(topic, topic.name);
        assert_eq!(it.story.perform("the topic is restored", restore), wire::ErrorCode::NONE);
        it.story.converge();
        it.archive(&VALUES[2..]);
        let point = it.back_up();
        assert!(it.archives().restored(it.since, &point).unwrap().committed.values().eq(VALUES));
    });
}

#[test]
fn a_bucket_that_is_emptied_or_claimed_by_another_cluster_is_left_alone() {
    tell(&[A, B], &[], |it| {
        it.archive(&VALUES[..1]);
        let own = it.bucket.objects().into_keys().find(|name| name.starts_with("owner/")).unwrap();
        let other = format!("owner/{:032x}", 7);
        for (value, name, fault) in
            [("b", &own, Fault::Unmarked(own.clone())), ("c", &other, Fault::Foreign(other.clone()))]
        {
            let before = it.bucket.objects().get(name).cloned();
            it.bucket.set(name, before.is_none().then(Default::default));
            it.story.run_for(6000);
            let changes = it.bucket.changes();
            it.story.commit(&[value]);
            it.story.run_for(15_000);
            assert_eq!(it.bucket.changes(), changes);
            assert!(it.troubles(A)[0].ends_with(&fault.to_string()));
            it.bucket.set(name, before);
            it.await_eviction();
        }
        it.expect(&VALUES[..3]);
    });
}

#[test]
fn a_consumer_learns_where_an_epoch_ends_that_only_the_bucket_has() {
    tell(&[A, B], &[("min.insync.replicas", "1")], |it| {
        it.archive(&VALUES[..2]);
        for (value, leaving) in [("c", A), ("d", B)] {
            it.story.stop(leaving);
            it.archive(&[value]);
            it.story.recover();
        }
        let partitions =
            vec![OffsetForLeaderPartition { leader_epoch: Some(LeaderEpoch(0)), ..Default::default() }];
        let topics = vec![OffsetForLeaderTopic { topic: "ledger".into(), partitions }];
        let leader = it.story.await_any_leader();
        it.expect(&VALUES);
        let answer = it.story.ask(leader, OffsetForLeaderEpochRequest { replica_id: -1, topics });
        let EpochEndOffset { leader_epoch, end_offset, .. } = answer.topics[0].partitions[0];
        assert_eq!((leader_epoch, end_offset), (Some(LeaderEpoch(0)), Some(Offset(2))));
    });
}

#[test]
fn neither_a_slow_upload_nor_stopping_it_holds_up_a_deletion_or_the_restore_points() {
    tell(&[A, B], &[("local.retention.bytes", "-2")], |it| {
        it.story.edit_file(A, "remote.log.manager.copy.max.bytes.per.second", "1");
        it.story.stop(A);
        it.story.recover();
        let election = it.story.client.elect(it.story.topic, false);
        it.story.perform("the preferred leader is elected", election);
        it.story.await_leader(A);
        it.story.commit(&VALUES);
        it.story.run_for(2000);
        let deletion = it.story.client.delete_records(it.story.topic, A, 1, 2000);
        assert_eq!(it.story.perform("the record is deleted", deletion), Some(Ok(Offset(1))));
        assert!(it.manifest().end() < Offset(4));

        it.story.configure("remote.log.copy.disable", "true");
        it.story.run_for(10_000);
        assert!(it.archives().points().pop().unwrap().1.uncovered.iter().any(|it| it.topic == "ledger"));
    });
}
